"""Likelihood scans, confidence belts, coverage, contours and validity scans, from their records in results.json."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hepuq.frequentist import Floats, ToyBelt, chi_squared
from hepuq.plots._style import BLUE, COLOURS, GREY, ORANGE, RED, canvas, plain, styled
from hepuq.plots._wording import METHODS, TERMS, percent
from hepuq.results import (
    ContourRecord,
    CoverageRecord,
    Failure,
    IntervalRecord,
    ScanRecord,
    ValidityRecord,
    failures_of,
)

FAILED = {
    "fit": "Fits failed: see the report",
    "scan": "Not bounded: widen the scan",
    "noise": "The interference is lost in noise: simulate more",
    "goodness_of_fit": "Poor fit: correct the model",
    "simulation": "Too little simulation: merge bins",
    "coverage": "It undercovers: see the report",
}
ORIGINS = {"model": "", "displaced": ", displaced nuisances", "events": ", held-out events"}


class _Look(TypedDict):
    color: str
    marker: str
    markerfacecolor: str


@styled
def likelihood_scan(
    scans: Sequence[ScanRecord],
    intervals: Sequence[Sequence[IntervalRecord]],
    parameter: str,
    failures: Sequence[Failure],
) -> Figure:
    """A panel for each scan: t against the parameter, the critical values from toys, and the accepted segments.

    `intervals` has the Feldman-Cousins records of each scan, by increasing confidence level.
    """
    figure, panels = _row(len(scans))
    for axes, scan, own in zip(panels, scans, intervals, strict=True):
        _draw_scan(axes, scan, own)
        axes.set(xlabel=plain(parameter), title=_title(scan))
        _stamp(axes, scan, failures)
    return figure


@styled
def confidence_belt(scans: Sequence[ScanRecord], parameter: str, failures: Sequence[Failure]) -> Figure:
    """A panel for each scan: the best-fit values of the accepted toys, against the value at which they were drawn."""
    figure, panels = _row(len(scans))
    for axes, scan in zip(panels, scans, strict=True):
        _draw_belt(axes, scan, plain(parameter))
        axes.set_title(_title(scan))
        _stamp(axes, scan, failures)
    return figure


@styled
def coverage_points(columns: Mapping[str, Sequence[CoverageRecord]], parameter: str) -> Figure:
    """Coverage against the true value: a column for each title, and a row for each confidence level."""
    levels = sorted({point.cl for points in columns.values() for point in points}, reverse=True)
    figure = Figure(figsize=(5.6 * len(columns) + 0.6, 2.3 * len(levels) + 1.6), layout="constrained")
    panels = figure.subplots(len(levels), len(columns), sharex="col", sharey="row", squeeze=False)
    series = sorted({_series(point) for points in columns.values() for point in points}, key=_series_order)
    for column, (title, points) in zip(panels.T, columns.items(), strict=True):
        column[0].set_title(plain(title))
        column[-1].set_xlabel(f"True {plain(parameter)}")
        for axes, cl in zip(column, levels, strict=True):
            _draw_coverage(axes, [point for point in points if point.cl == cl], series, cl)
    for axes, cl in zip(panels[:, 0], levels, strict=True):
        axes.set_ylabel(f"Coverage of {percent(cl)} [%]", fontsize=12, loc="center")
    handles = [Line2D([], [], linestyle="", label=_series_label(*each), **_series_style(*each)) for each in series]
    figure.legend(handles=handles, loc="outside lower center", ncols=1 + len(columns), fontsize=10)
    return figure


@styled
def confidence_regions(regions: Sequence[ContourRecord]) -> Figure:
    """A panel for each region, with the borders from toys and from Wilks' theorem."""
    figure, panels = _row(len(regions))
    for axes, region in zip(panels, regions, strict=True):
        handles = []
        for cl, colour, lines, wilks in zip(region.cls, COLOURS, region.lines, region.wilks, strict=False):
            for line in lines:
                axes.plot(*np.transpose(line), color=colour)
            for line in wilks:
                axes.plot(*np.transpose(line), color=colour, linestyle=":", linewidth=1.4)
            handles.append(Line2D([], [], color=colour, label=f"{percent(cl)}, toys"))
        handles.append(Line2D([], [], color=GREY, linestyle=":", label="Wilks"))
        handles += axes.plot(*region.best_fit, "k+", markersize=10, label="Best fit")
        axes.margins(0.08, 0.3)
        axes.set(xlabel=plain(region.parameters[0]), ylabel=plain(region.parameters[1]), title=_title(region))
        axes.legend(handles=handles, ncols=2, loc="upper center")
    return figure


@styled
def validity_scan(points: Sequence[ValidityRecord], uncut: Sequence[IntervalRecord], mass: str) -> Figure:
    """The interval against the upper cut on `mass`, and without a cut. A triangle marks an end that is not bounded."""
    figure, axes = canvas()
    cuts = sorted({point.cut for point in points})
    gap = np.ptp(cuts) / max(len(cuts) - 1, 1) or abs(cuts[0]) / 10 or 1.0
    shown = [*points, *(ValidityRecord(**vars(interval), cut=cuts[-1] + gap) for interval in uncut)]
    closed = [abs(end) for point in shown if point.valid for segment in point.segments for end in segment]
    reach = 1.25 * max(closed, default=1.0)
    for (terms, label), colour, side in zip(TERMS.items(), (BLUE, ORANGE), (-1, 1), strict=True):
        for point in (point for point in shown if point.terms == terms):
            x = point.cut + side * gap / 12
            for ends, flags in zip(np.clip(point.segments, -reach, reach), np.array(point.at_scan_end), strict=True):
                axes.plot([x, x], ends, color=colour, linewidth=4, solid_capstyle="butt", label=label)
                label = ""
                for end, marker in zip(ends[flags], np.array(["v", "^"])[flags], strict=True):
                    axes.plot(x, end, marker, color=colour, markersize=9)
    axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    axes.set_xticks([*cuts, cuts[-1] + gap], [*(f"{cut:g}" for cut in cuts), "none"])
    axes.tick_params(axis="x", which="minor", bottom=False, top=False)
    axes.set(xlabel=f"Upper cut on {plain(mass)}", ylim=(-1.08 * reach, 1.4 * reach))
    axes.set_ylabel(f"{plain(points[0].parameter)}, {percent(points[0].cl)} interval")
    axes.set_title(plain(f"{points[0].observable}, {points[0].data}"))
    axes.legend(ncols=2, loc="upper right")
    return figure


def _row(count: int) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(5.6 * count + 0.6, 4.6), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _title(record: ScanRecord | ContourRecord) -> str:
    return plain(", ".join(filter(None, [record.observable, TERMS.get(record.terms), record.data])))


def _stamp(axes: Axes, scan: ScanRecord, failures: Sequence[Failure]) -> None:
    """Write across the panel which checks the scan failed, if any."""
    if failed := dict.fromkeys(each.check for each in failures_of(scan, failures, method="feldman_cousins")):
        text = "\n".join(["NOT VALID", *(FAILED.get(check, plain(check)) for check in failed)])
        box = {"facecolor": "white", "edgecolor": RED, "alpha": 0.9}
        axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=RED, bbox=box, zorder=10)


def _pooled(belt: ToyBelt, measured: Floats) -> tuple[Floats, Floats]:
    """The tested values and what was `measured` with those as its last axis, averaged where they crowd at an edge.

    A NaN breaks the lines where no toys were drawn between two distant minima.
    """
    values, toys = belt.values, belt.toys
    used, cells = np.unique(np.round(48 * (values - values[0]) / (np.ptp(values) or 1)), return_inverse=True)
    shares = np.eye(len(used))[cells] * toys[:, None]
    shares = np.insert(shares / shares.sum(axis=0), np.flatnonzero(np.diff(used) > 6) + 1, np.nan, axis=1)
    return values @ shares, np.moveaxis(measured, 1, -1) @ shares


def _draw_scan(axes: Axes, scan: ScanRecord, intervals: Sequence[IntervalRecord]) -> None:
    values, critical = _pooled(scan.belt, scan.belt.critical)
    top = 1.9 * max(np.nanmax(critical), chi_squared(scan.cls[-1]))
    axes.plot(scan.curve.values, scan.curve.t, color="black", label="Profile likelihood")
    axes.plot([], [], color=GREY, linestyle=":", label="Wilks")
    for row, (cl, colour, interval) in enumerate(zip(scan.cls, COLOURS, intervals, strict=False)):
        axes.plot(values, critical[row], ".-", color=colour, linewidth=1, label=f"{percent(cl)}, toys")
        axes.axhline(chi_squared(cl), color=GREY, linestyle=":", linewidth=1.4, zorder=0)
        for low, high in interval.segments if interval.valid else ():
            axes.plot([low, high], [-0.04 * top * (row + 1)] * 2, color=colour, linewidth=5, solid_capstyle="butt")
    axes.set(ylim=(-0.04 * top * (len(critical) + 1), top), ylabel=r"$-2\,\Delta \ln L$")
    axes.legend(ncols=2, loc="upper center", columnspacing=1, frameon=True, edgecolor="none", framealpha=0.9)


def _draw_belt(axes: Axes, scan: ScanRecord, parameter: str) -> None:
    values, estimates = _pooled(scan.belt, scan.belt.estimates)
    for row, (cl, colour) in reversed(list(enumerate(zip(scan.cls, COLOURS, strict=False)))):
        axes.fill_between(values, *estimates[row, :2], color=colour, linewidth=0.8, label=f"{percent(cl)} belt")
        axes.fill_between(values, *estimates[row, 2:], color=colour, linewidth=0.8)
    axes.axhline(scan.best_fit, color="black", linewidth=1.2, label="This experiment")
    axes.margins(0, 0.16)
    axes.set(xlabel=f"True {parameter}", ylabel=f"Best-fit {parameter}")
    axes.legend(loc="upper center", ncols=3, columnspacing=1, fontsize=10)


def _series(point: CoverageRecord) -> tuple[str, str]:
    return point.method, "displaced" if point.displaced else point.source or "model"


def _series_order(series: tuple[str, str]) -> tuple[int, str]:
    return list(ORIGINS).index(series[1]), series[0]


def _series_label(method: str, origin: str) -> str:
    return plain(METHODS.get(method, method) + ORIGINS[origin])


def _series_style(method: str, origin: str) -> _Look:
    colour = COLOURS[list(METHODS).index(method) if method in METHODS else len(METHODS)]
    marker = {"model": "o", "displaced": "^", "events": "s"}[origin]
    return {"color": colour, "marker": marker, "markerfacecolor": colour if origin == "model" else "white"}


def _draw_coverage(axes: Axes, points: Sequence[CoverageRecord], series: Sequence[tuple[str, str]], cl: float) -> None:
    """Series that share a true value are set side by side."""
    values = np.unique([point.true_value for point in points])
    spacing = (np.ptp(values) or 1.0) / 60
    if len(values) == 1:
        axes.set_xticks(values, [f"{values[0]:g}"])
    for position, each in enumerate(series):
        if own := [point for point in points if _series(point) == each]:
            x, y, low, high = np.array([(p.true_value, p.covered / p.trials, p.lower, p.upper) for p in own]).T
            x += spacing * (position - (len(series) - 1) / 2)
            errors = 100 * np.array([y - low, high - y])
            axes.errorbar(x, 100 * y, errors, linestyle="", elinewidth=1.1, **_series_style(*each))
    axes.axhline(100 * cl, color="black", linewidth=1, zorder=0)
    axes.margins(y=0.15)
