"""Posteriors and their checks, working points and process probabilities."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hepuq.bayes import Array, PredictiveCheck
from hepuq.plots._intervals import METHODS, TERMS, percent
from hepuq.plots._style import BLUE, COLOURS, GREY, ORANGE, RED, canvas, plain, ratio_canvas, styled
from hepuq.results import GraphRecord, IntervalRecord, MarginalRecord, PosteriorRecord, WorkingPointRecord

UTILITIES = {"measurement": "s / √(s + b)", "discovery": "Discovery significance", "costs": "Minus the cost"}
MARGINALISATIONS = {"nuts": "NUTS", "laplace": "Laplace"}


@styled
def plot_posterior(record: PosteriorRecord, marginal: MarginalRecord, confidence: Sequence[IntervalRecord]) -> Figure:
    """The density of a coupling with its credible regions. Below it are the intervals at the highest level: the
    Feldman-Cousins records in `confidence`, and the credible one under each prior."""
    cl = max(record.cls)
    bars = [(METHODS[each.method], each.segments, "black") for each in confidence if each.cl == cl]
    bars.append((f"Credible, {marginal.prior}", marginal.segments[record.cls.index(cl)], BLUE))
    bars += [(f"Credible, {each.prior}", each.segments, GREY) for each in marginal.sensitivity[1:] if each.valid]
    figure = Figure(figsize=(7.4, 4.2 + 0.3 * len(bars)), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3.2, 0.3 * len(bars)))
    _draw_density(top, marginal, record.cls)
    top.set(ylabel="Posterior density", title=_title(record), ylim=(0, 1.25 * max(marginal.curve.density)))
    top.legend(loc="upper right")
    for row, (_, segments, colour) in enumerate(bars):
        bottom.hlines([row] * len(segments), *np.reshape(segments, (-1, 2)).T, color=colour, linewidth=5)
    bottom.set_yticks(range(len(bars)), [plain(label) for label, _, _ in bars], fontsize=10)
    bottom.tick_params(axis="y", which="both", left=False, right=False)
    bottom.set(xlabel=plain(marginal.parameter), ylim=(len(bars) - 0.3, -0.7))
    bottom.text(0.015, 0.5, percent(cl), transform=bottom.transAxes, va="center", fontsize=10)
    return figure


@styled
def plot_corner(record: PosteriorRecord, corner: dict[str, Array]) -> Figure:
    """Draws of the couplings and of the nuisances most tied to them. Lines are the densities that intervals use."""
    names, draws, size = list(corner), list(corner.values()), len(corner)
    figure = Figure(figsize=(1.9 * size + 1.6, 1.9 * size + 1.5), layout="constrained")
    grid = figure.add_gridspec(size, size)
    panels = {(row, column): figure.add_subplot(grid[row, column]) for row in range(size) for column in range(row + 1)}
    for index, values in enumerate(draws):
        panels[index, index].hist(values, 30, density=True, histtype="stepfilled", color=BLUE, alpha=0.5)
    for index, marginal in enumerate(record.marginals):
        panels[index, index].plot(marginal.curve.values, marginal.curve.density, "k", linewidth=1.2)
    for column, row in combinations(range(size), 2):
        panels[row, column].plot(draws[column], draws[row], ".", color=BLUE, markersize=2, alpha=0.5, rasterized=True)
    if surface := record.surface:
        panels[1, 0].contour(
            *surface.axes, surface.density.T, np.unique(surface.levels), colors="black", linewidths=1.2
        )
    for (row, column), axes in panels.items():
        axes.minorticks_off()
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.tick_params(labelsize=10, length=4, labelbottom=row == size - 1, labelleft=column == 0 < row)
        axes.set_xlim(_span(draws[column]))
        if row > column:
            axes.set_ylim(_span(draws[row]))
        if row == size - 1:
            axes.set_xlabel(_wrapped(names[column]), fontsize=11, loc="center")
        if column == 0 < row:
            axes.set_ylabel(_wrapped(names[row]), fontsize=11, loc="center")
    figure.suptitle(_title(record), fontsize=12)
    return figure


@styled
def plot_predictive(record: PosteriorRecord, check: PredictiveCheck) -> Figure:
    """The data in each bin against replicas of the experiment drawn from the posterior."""
    observed, bands = check.observed, check.bands
    edges = np.arange(len(observed) + 1) + 0.5
    figure, main, pulls = ratio_canvas()
    width = np.maximum((bands[3] - bands[1]) / 2, 0.5)
    for axes, centre, unit in ((main, 0, 1), (pulls, bands[2], width)):
        for low, high, colour, label in ((0, 4, ORANGE, "95% of replicas"), (1, 3, BLUE, "68% of replicas")):
            upper, lower = (bands[high] - centre) / unit, (bands[low] - centre) / unit
            axes.stairs(upper, edges, baseline=lower, fill=True, color=colour, label=label)
        axes.plot(edges[:-1] + 0.5, (observed - centre) / unit, "ko", label=f"Data ({record.data or 'observed'})")
    main.stairs(bands[2], edges, baseline=None, color=BLUE, linewidth=1)
    main.set(ylabel="Events", title=_title(record), ylim=(0, 1.45 * max(bands.max(), observed.max(), 1)))
    main.legend(title=f"p = {check.p_value:.2g}", title_fontsize=11, ncols=2, loc="upper center")
    pulls.set(xlabel="Bin of the likelihood", ylabel="Pull", xlim=edges[[0, -1]])
    pulls.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@styled
def plot_working_point(record: WorkingPointRecord) -> Figure:
    """The posterior expected utility of each cut, and the one that was chosen."""
    thresholds, utilities, spreads = record.curve.thresholds, record.curve.utilities, record.curve.spreads
    figure, axes = canvas()
    label = "Certainty equivalent" if record.risk_aversion else "Posterior mean"
    axes.plot(thresholds, utilities, color=BLUE, label=label)
    band = "Posterior standard deviation"
    axes.fill_between(thresholds, utilities - spreads, utilities + spreads, color=BLUE, alpha=0.3, lw=0, label=band)
    axes.plot(record.threshold, record.expected_utility, "o", color=RED, label=f"Cut: {record.threshold:.4g}")
    best, margin = record.expected_utility, max(record.expected_utility - utilities[0], spreads.min())
    # The tightest cuts keep nothing, and their fall to zero would flatten the part that matters.
    floor = max(utilities.min() - margin / 2, best - 4 * margin)
    axes.set_ylim(floor, best + 1.5 * margin + 0.2 * (best - floor))
    if (last := np.flatnonzero(utilities >= floor)[-1] + 1) < len(thresholds):
        span = thresholds[last] - thresholds[0]
        axes.set_xlim(thresholds[0] - 0.04 * span, thresholds[last] + 0.04 * span)
    axes.set(xlabel=f"Cut on {plain(record.observable)}", ylabel=UTILITIES[record.utility])
    axes.legend(loc="upper left")
    return figure


@styled
def plot_graph_probabilities(record: GraphRecord) -> Figure:
    """For each category, the network's probability of each state of its target. Ticks mark the counted ones."""
    cases, states = record.cases, record.states
    labels = [", ".join(states[name][state] for name, state in case.given.items()) or "all" for case in cases]
    figure, axes = canvas(7.0, 1.9 + 0.28 * len(cases))
    network, counted = np.array([case.network for case in cases]), np.array([case.counted for case in cases])
    rows, starts = np.arange(len(cases)), network.cumsum(axis=1) - network
    for index, state in enumerate(states[record.target]):
        axes.barh(rows, network[:, index], left=starts[:, index], label=plain(state))
    borders = counted.cumsum(axis=1)[:, :-1]
    axes.plot(borders.ravel(), np.repeat(rows, borders.shape[1]), "k|", markersize=12, label="Counted")
    axes.set_yticks(rows, [plain(label) for label in labels], fontsize=10)
    axes.tick_params(axis="y", which="both", left=False, right=False)
    axes.set(xlabel=f"Probability of {plain(record.target)}", xlim=(0, 1), ylim=(len(cases) - 0.4, -0.6))
    axes.set_ylabel(plain(", ".join(cases[0].given)), fontsize=11, loc="center")
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def _title(record: PosteriorRecord) -> str:
    terms = record.terms and TERMS[record.terms]
    parts = record.observable, terms, record.data, MARGINALISATIONS[record.marginalisation]
    return plain(", ".join(filter(None, parts)) + ("" if record.valid else ": NOT VALID"))


def _draw_density(axes: Axes, marginal: MarginalRecord, cls: Sequence[float]) -> None:
    values, density = marginal.curve.values, marginal.curve.density
    regions = sorted(zip(cls, marginal.segments, strict=True))
    for (cl, segments), colour in reversed(list(zip(regions, COLOURS, strict=False))):
        for index, (low, high) in enumerate(segments):
            x = np.r_[low, values[(values > low) & (values < high)], high]
            label = "" if index else f"{percent(cl)} credible"
            axes.fill_between(x, np.interp(x, values, density), color=colour, linewidth=0, label=label)
    axes.plot(values, density, color="black", linewidth=1.4)


def _span(values: np.ndarray) -> tuple[float, float]:
    margin = 0.08 * np.ptp(values) or 1.0
    return values.min() - margin, values.max() + margin


def _wrapped(name: str) -> str:
    return plain(name if len(name) < 20 else name.replace("[", "\n[", 1))
