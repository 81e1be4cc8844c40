"""Stacked simulation against collision data, and the templates of a fit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray
from scipy.stats import chi2

from hepuq.plots._style import COLOURS, GREY, RED, plain, ratio_canvas, styled
from hepuq.templates import StackedHistogram

_BAND: dict[str, Any] = {"fill": True, "facecolor": "none", "edgecolor": "0.25", "hatch": "////", "linewidth": 0}


@styled
def distributions(histograms: Sequence[StackedHistogram], title: str = "") -> Figure:
    """One panel per histogram, each above the ratio of data and of the uncertainty band to the prediction."""
    histograms = [StackedHistogram(**h) if isinstance(h, dict) else h for h in histograms]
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
    edges = np.array(histogram.edges)
    total = _stack(main, edges, histogram.processes)
    low, high = total - histogram.error_down, total + histogram.error_up
    centres, top = (edges[1:] + edges[:-1]) / 2, high.max()
    if ratio is not None:
        scale = np.where(total > 0, total, np.nan)
        main.stairs(high, edges, baseline=low, label="Uncertainty", **_BAND)
        ratio.stairs(np.nan_to_num(high / scale, nan=1), edges, baseline=np.nan_to_num(low / scale, nan=1), **_BAND)
        ratio.axhline(1, color=GREY, linewidth=1)
        ratio.set_ylabel("Ratio" if histogram.observed is None else "Data / MC", loc="center", fontsize=12)
        reach = 1.5 * np.nan_to_num(np.maximum(high - total, total - low) / scale)
    if histogram.observed is not None:
        observed = np.array(histogram.observed)
        errors = _poisson_errors(observed)
        main.errorbar(centres, observed, errors, fmt="ko", markersize=3.5, linewidth=1, label="Data")
        top = max(top, (observed + errors[1]).max())
        if ratio is not None:
            ratio.errorbar(centres, observed / scale, errors / scale, fmt="ko", markersize=3.5, linewidth=1)
            reach = np.maximum(reach, 1.2 * np.nan_to_num((np.abs(observed - total) + errors[1]) / scale))
    if ratio is not None:
        limit = np.clip(np.quantile(reach, 0.9), 1e-3, 2)
        ratio.set_ylim(max(1 - limit, 0), 1 + limit)
    if histogram.blind:
        main.text(0.15, 1.02, "Data blinded", transform=main.transAxes, va="bottom", fontsize=11)
    main.set(xlim=(edges[0], edges[-1]), ylim=(min(total.min(), 0), 1.15 * top or 1), ylabel="Events / bin")


@styled
def templates(
    label: str,
    edges: Sequence[float],
    extra: Sequence[str],
    processes: Mapping[str, ArrayLike],
    terms: Mapping[str, tuple[ArrayLike, ArrayLike]],
    observed: ArrayLike | None,
    title: str,
) -> Figure:
    """The bins of a fit at equal width. Below, each EFT term and its error as a fraction of the Standard Model."""
    figure, main, ratio = ratio_canvas()
    steps = np.arange(len(edges) + len(extra), dtype=float)
    centres = steps[:-1] + 0.5
    total = _stack(main, steps, processes)
    top = total.max()
    if observed is not None:
        counts = np.asarray(observed)
        main.errorbar(centres, counts, _poisson_errors(counts), fmt="ko", linewidth=1, label="Data")
        top = max(top, counts.max())
    scale = np.where(total > 0, total, np.nan)
    for n, (name, (yields, errors)) in enumerate(terms.items()):
        look: dict[str, Any] = {"color": (RED, "black", *COLOURS[4:])[n % 8], "linestyle": ("-", "--")[n % 2]}
        ratio.stairs(yields / scale, steps, baseline=None, linewidth=1.6, **look)
        ratio.errorbar(centres, yields / scale, errors / scale, fmt="none", color=look["color"], linewidth=1)
        main.plot([], [], label=plain(name), **look)
    ratio.axhline(0, color=GREY, linewidth=1)
    ticks = list(range(1, len(edges) - 1, math.ceil(len(edges) / 20)))
    labels = [f"{edges[tick]:.3g}".replace("-", "−") for tick in ticks]
    ratio.set_xticks([*ticks, *centres[len(edges) - 1 :]], [*labels, *extra], rotation=60, ha="right", fontsize=10)
    ratio.tick_params(axis="x", which="minor", bottom=False, top=False)
    main.tick_params(axis="x", which="minor", bottom=False, top=False)
    ratio.set(xlim=(0, steps[-1]), xlabel=plain(label))
    ratio.set_ylabel("Term / SM", loc="center", fontsize=12)
    main.set(ylim=(0, 1.5 * top), ylabel="Events / bin")
    main.set_title(plain(title), loc="right")
    main.legend(loc="upper center", ncols=2, fontsize=10)
    return figure


def _stack(axes: Axes, edges: NDArray[np.float64], processes: Mapping[str, ArrayLike]) -> NDArray[np.float64]:
    """The first process goes on top, and keeps the first colour."""
    total = np.zeros(len(edges) - 1)
    for n, (name, yields) in reversed(list(enumerate(processes.items()))):
        colour = COLOURS[n % len(COLOURS)]
        below, total = total, total + np.asarray(yields)
        axes.stairs(total, edges, baseline=below, fill=True, color=colour, label=plain(name))
    return total


def _poisson_errors(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Distances to the ends of the central 68.27% interval (Garwood, Biometrika 28 (1936) 437)."""
    low = np.nan_to_num(chi2.ppf(0.158655, 2 * counts) / 2)
    return np.array([counts - low, chi2.isf(0.158655, 2 * counts + 2) / 2 - counts])
