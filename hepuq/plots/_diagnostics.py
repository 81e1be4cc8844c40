"""Pulls, impacts and correlations of a fit, and scans of its parameter of interest."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepuq.frequentist import Estimate, Impact, Limit, chi_squared
from hepuq.plots._style import BLUE, COLOURS, GREY, ORANGE, RED, canvas, plain, shortened, styled
from hepuq.plots._wording import percent
from hepuq.results import Correlation, WilksScan

# A green and a yellow that differ in lightness, so that the bands survive colour blindness.
_ONE_SIGMA, _TWO_SIGMA = "#607641", "#f5bb54"
_LONGEST_NAME = 36


@styled
def nuisance_pulls(estimates: Sequence[Estimate], title: str = "") -> Figure:
    """Each constrained nuisance, in units of its constraint's width."""
    figure, axes = canvas(6.4, 1.4 + 0.26 * len(estimates))
    _pulls(axes, estimates)
    _name_rows(axes, estimates)
    axes.set_title(plain(title))
    return figure


@styled
def impact_ranking(impacts: Sequence[Impact], estimates: Sequence[Estimate], parameter: str, title: str = "") -> Figure:
    """The shift of the parameter of interest from each nuisance, beside that nuisance's pull."""
    figure = Figure(figsize=(7.6, 2.0 + 0.3 * len(impacts)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(1, 1.4))
    by_name = {estimate.name: estimate for estimate in estimates}
    _pulls(left, [by_name[impact.name] for impact in impacts])
    rows = np.arange(len(impacts))
    prefit, postfit = np.array([i.prefit for i in impacts]), np.array([i.postfit for i in impacts])
    for side, (sign, colour) in enumerate((("+", BLUE), ("−", ORANGE))):
        right.barh(rows, prefit[:, side], 0.8, fill=False, edgecolor=colour, label=f"{sign}1σ pre-fit")
        right.barh(rows, postfit[:, side], 0.8, color=colour, alpha=0.8, label=f"{sign}1σ post-fit")
    reach = 1.15 * np.abs(np.nan_to_num([prefit, postfit])).max() or 1.0
    right.axvline(0, color="black", linewidth=0.8)
    right.set(xlim=(-reach, reach), xlabel=f"Shift of {plain(parameter)}")
    right.locator_params(axis="x", nbins=4)
    right.xaxis.set_major_formatter(lambda value, _: f"{value:.3g}".replace("-", "−"))
    right.tick_params(axis="y", which="both", left=False, right=False)
    _name_rows(left, impacts)
    left.set_title(plain(title))
    figure.legend(loc="outside lower right", ncols=4, fontsize=10)
    return figure


@styled
def correlation_matrix(correlation: Correlation, title: str = "") -> Figure:
    """The correlation matrix, with the coefficients of 0.1 and more written in."""
    names, values = correlation.names, correlation.matrix
    size = 3.6 + 0.3 * len(names)
    figure, axes = canvas(size + 1, size)
    image = axes.imshow(values, cmap="RdBu_r", vmin=-1, vmax=1)
    for row, column in np.argwhere((np.abs(values) >= 0.1) & ~np.eye(len(names), dtype=bool)):
        value = values[row, column]
        colour = "white" if abs(value) > 0.6 else "black"
        axes.text(column, row, f"{value:.2f}".replace("-", "−"), ha="center", va="center", fontsize=8, color=colour)
    labels = [shortened(name, _LONGEST_NAME) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=10)
    axes.set_yticks(range(len(names)), labels, fontsize=10)
    axes.tick_params(which="both", length=0)
    axes.set_title(plain(title))
    figure.colorbar(image, label="Correlation", shrink=0.7)
    return figure


@styled
def wilks_scan(scan: WilksScan, parameter: str) -> Figure:
    """The profile likelihood ratio, and the asymptotic critical value of each confidence level."""
    figure, axes = canvas()
    axes.plot(scan.curve.values, scan.curve.t, color="black")
    for cl, colour in zip(scan.cls, COLOURS, strict=False):
        axes.axhline(chi_squared(cl), color=colour, linestyle=":", label=f"{percent(cl)}, Wilks")
    axes.set(xlabel=plain(parameter), ylabel=r"$-2\,\Delta \ln L$", ylim=(0, 1.9 * chi_squared(scan.cls[-1])))
    axes.legend(loc="upper center")
    return figure


@styled
def cls_scan(limit: Limit, parameter: str) -> Figure:
    """The observed CLs and the bands expected from background alone."""
    figure, axes = canvas()
    scan = limit.scan
    values, observed = np.array([(point.value, point.observed) for point in scan]).T
    # Where toys run out, the outer band has a higher floor than the inner one.
    expected = np.minimum.accumulate([point.expected[::-1] for point in scan], axis=1)[:, ::-1]
    axes.fill_between(values, expected[:, 0], expected[:, 4], color=_TWO_SIGMA, label="Expected ±2σ", linewidth=0)
    axes.fill_between(values, expected[:, 1], expected[:, 3], color=_ONE_SIGMA, label="Expected ±1σ", linewidth=0)
    axes.plot(values, expected[:, 2], "k--", label="Expected")
    errors = [point.errors[0] for point in scan] if limit.method == "toys" else None
    axes.errorbar(values, observed, errors, color="black", marker="o", markersize=3, label="Observed")
    alpha = 1 - limit.cl
    axes.axhline(alpha, color=RED, linewidth=1.2, label=f"{percent(limit.cl)} CL")
    axes.set(
        xlim=(0, values[-1]), xlabel=plain(parameter), ylabel=r"$\mathrm{CL_s}$", yscale="log", ylim=(alpha / 30, 1.5)
    )
    axes.set_title("Toys" if errors else "Asymptotic formulae")
    figure.legend(loc="outside lower center", ncols=3, fontsize=10)
    return figure


def _pulls(axes: Axes, estimates: Sequence[Estimate]) -> None:
    pull, width = np.array([(e.pull, e.constraint) for e in estimates]).T
    axes.axvspan(-1, 1, color=GREY, alpha=0.3, linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.errorbar(pull, range(len(estimates)), xerr=width, fmt="ko", markersize=4, linewidth=1.2)
    for row in np.flatnonzero(np.isnan(pull)).tolist():
        error = estimates[row].error
        text = f"free: {estimates[row].value:.3g}" + (f" ± {error:.2g}" if error > 0 else "")
        axes.text(0, row, text, ha="center", va="center", fontsize=9)
    reach = max(2.2, 1.1 * np.max(np.abs(np.nan_to_num(pull)) + np.nan_to_num(width)))
    axes.set(xlim=(-reach, reach), xlabel=r"$(\hat\theta - \theta_0)\,/\,\Delta\theta$")


def _name_rows(axes: Axes, rows: Sequence[Estimate | Impact]) -> None:
    axes.set_yticks(range(len(rows)), [shortened(row.name, _LONGEST_NAME) for row in rows], fontsize=10)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", which="both", left=False, right=False)
