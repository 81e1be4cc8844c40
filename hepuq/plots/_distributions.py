"""Stacked simulation against collision data, and the templates of a fit."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle

import mplhep
import numpy as np
from hist.intervals import poisson_interval
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepuq.frequentist import Channel
from hepuq.plots._style import COLOURS, GREY, RED, plain, ratio_canvas, styled
from hepuq.templates import Axis, Floats, StackedHistogram

POWERS = {1: "interference", 2: "quadratic"}
_histplot = partial(mplhep.histplot, flow="none")
_band = partial(_histplot, histtype="band", facecolor="none", edgecolor="0.25", hatch="////", linewidth=0, alpha=1)
_points = partial(_histplot, histtype="errorbar", color="black", marker="o", markersize=3.5)


@styled
def distributions(histograms: Sequence[StackedHistogram], title: str = "") -> Figure:
    """One panel per histogram, each above the ratio of data and of the uncertainty band to the prediction."""
    columns = 2 if len(histograms) == 4 else min(len(histograms), 3)
    rows = math.ceil(len(histograms) / columns)
    width, height = (6.4, 5.2) if len(histograms) == 1 else (4.2, 3.7)
    heading = 0.0 if len(histograms) == 1 else 0.25 / height  # a narrow panel has no room beside its power of ten
    figure = Figure(figsize=(width * columns, height * (rows + heading)))
    # Fixed margins in inches: solving a constrained layout for many panels takes seconds.
    left, right, bottom, top = 0.95 / width, 0.12 / width, 0.6 / height, 0.36 / height
    for n, histogram in enumerate(histograms):
        row, column = divmod(n, columns)
        box = {
            "left": (column + left) / columns,
            "right": (column + 1 - right) / columns,
            "bottom": (rows - row - 1 + bottom) / (rows + heading),
            "top": (rows - row - top) / (rows + heading),
        }
        ratios = (3, 1) if histogram.processes else (1,)
        panels = figure.subplots(
            len(ratios), sharex=True, squeeze=False, height_ratios=ratios, gridspec_kw={**box, "hspace": 0.08}
        )[:, 0]
        _distribution(histogram, *panels)
        panels[-1].set_xlabel(plain(histogram.label))
        if n == 0 and (entries := len(panels[0].get_legend_handles_labels()[0])):
            share = min(0.22 * math.ceil(entries / 2) / (0.7 * (height - 1)), 0.5)  # of the panel, for the legend
            panels[0].set_ylim(top=panels[0].get_ylim()[1] / (1 - share))
            panels[0].legend(loc="upper right", ncols=2, fontsize=10, columnspacing=1)
    baseline = 1 - 0.29 / figure.get_figheight()
    figure.text(1 - right / columns, baseline, plain(title), ha="right", va="baseline")
    return figure


def _distribution(histogram: StackedHistogram, main: Axes, ratio: Axes | None = None) -> None:
    edges, observed, band = histogram.edges, histogram.observed, np.array([histogram.error_down, histogram.error_up])
    total = _stack(main, edges, histogram.processes)
    top, scale = (total + band[1]).max(), np.where(total > 0, total, np.nan)
    if ratio is not None:
        _band(total, edges, yerr=band, ax=main, label="Uncertainty")
        _band(np.ones(len(total)), edges, yerr=np.nan_to_num(band / scale), ax=ratio)
        ratio.axhline(1, color=GREY, linewidth=1)
        ratio.set_ylabel("Ratio" if observed is None else "Data / MC", loc="center", fontsize=12)
    reach = 1.5 * band.max(axis=0)
    if observed is not None:
        errors = _data(main, edges, observed)
        top = max(top, (observed + errors[1]).max())
        reach = np.maximum(reach, 1.2 * (np.abs(observed - total) + errors[1]))
        if ratio is not None:
            _points(observed / scale, edges, yerr=errors / scale, ax=ratio)
    if ratio is not None:
        limit = np.clip(np.quantile(np.nan_to_num(reach / scale), 0.9), 1e-3, 2)
        ratio.set_ylim(max(1 - limit, 0), 1 + limit)
    if histogram.blind:
        main.text(0.15, 1.02, "Data blinded", transform=main.transAxes, va="bottom", fontsize=11)
    main.set(xlim=(edges[0], edges[-1]), ylim=(min(total.min(), 0), 1.15 * top or 1), ylabel="Events / bin")


@styled
def templates(channel: Channel, axis: Axis, parameters: Sequence[str], title: str) -> Figure:
    """The bins of a fit at equal width. Below, each EFT term and its error as a fraction of the Standard Model."""
    figure, main, ratio = ratio_canvas()
    steps = np.arange(len(channel.signs) + 1.0)
    total = _stack(main, steps, {template.name: template.yields for template in channel.nominal_templates})
    top, scale = total.max(), np.where(total > 0, total, np.nan)
    if channel.observed is not None:
        _data(main, steps, channel.observed)
        top = max(top, channel.observed.max())
    terms = sorted((k, name, power) for name in parameters for power, k in channel.parametrisation.powers(name).items())
    for n, (k, name, power) in enumerate(terms):
        colour, dashes = (RED, "black", *COLOURS[4:])[n % 8], ("-", "--")[n % 2]
        share, error = channel.yields[:, k] / scale, np.sqrt(channel.covariance[:, k, k]) / scale
        _histplot(share, steps, yerr=error, ax=ratio, edges=False, color=colour, linestyle=dashes, linewidth=1.6)
        main.plot([], [], label=plain(f"{name}, {POWERS[power]}"), color=colour, linestyle=dashes)
    ratio.axhline(0, color=GREY, linewidth=1)
    ticks = list(range(1, len(axis.edges) - 1, math.ceil(len(axis.edges) / 20)))
    labels = [*(f"{axis.edges[tick]:.3g}".replace("-", "−") for tick in ticks), *axis.extra]
    ratio.set_xticks([*ticks, *steps[len(axis.edges) :] - 0.5], labels, rotation=60, ha="right", fontsize=10)
    for panel in main, ratio:
        panel.tick_params(axis="x", which="minor", bottom=False, top=False)
    ratio.set(xlim=(0, steps[-1]), xlabel=plain(axis.label))
    ratio.set_ylabel("Term / SM", loc="center", fontsize=12)
    main.set(ylim=(0, 1.5 * top), ylabel="Events / bin")
    main.set_title(plain(title), loc="right")
    main.legend(loc="upper center", ncols=2, fontsize=10)
    return figure


def _stack(axes: Axes, edges: Floats, processes: Mapping[str, Floats]) -> Floats:
    """Gives the total. The first process goes on top, and keeps the first colour."""
    if layers := list(zip(processes.values(), map(plain, processes), cycle(COLOURS))):
        yields, labels, colours = map(list, zip(*reversed(layers), strict=True))
        _histplot(yields, edges, stack=True, histtype="fill", label=labels, color=colours, ax=axes)
    return sum(processes.values(), np.zeros(len(edges) - 1))


def _data(axes: Axes, edges: Floats, counts: Floats) -> Floats:
    """Gives the distances to the ends of each central 68.27% interval (Garwood, Biometrika 28 (1936) 437)."""
    errors = np.abs(poisson_interval(counts) - counts)
    _points(counts, edges, yerr=errors, ax=axes, label="Data")
    return errors
