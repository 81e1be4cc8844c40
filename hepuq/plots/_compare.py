"""The race of equivariant against unconstrained networks."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hepuq.models import Race, Standing, TrialResult
from hepuq.plots._style import COLOURS, canvas, styled


@styled
def race_information(race: Race, against: str) -> Figure:
    figure, axes = canvas()
    for n, entry in enumerate(race.entries):
        if runs := _finished(entry):
            x, y = (np.array([getattr(run, key) for run in runs]) for key in (against, "information_so_far"))
            _band(axes, n, entry, np.median(x, axis=0), *np.quantile(y, [0.5, 0, 1], axis=0))
    for level in race.entries[0].levels:
        axes.axhline(level.information, color="black", linestyle=":", linewidth=1)
    axes.set(xscale="log", xlabel="Iterations" if against == "step" else "CPU time [s]", ylabel="Information per event")
    axes.set_ylim(0, 1.45 * abs(axes.get_ylim()[1]))
    axes.legend(ncols=2, loc="upper left")
    return figure


@styled
def race_asymmetries(entries: list[Standing]) -> Figure:
    figure, axes = canvas()
    for n, entry in enumerate(entries):
        if runs := _finished(entry):
            values = 100 * np.abs([run.asymmetry for run in runs])
            _band(axes, n, entry, runs[0].asymmetry_step, *np.quantile(values, [0.5, 0, 1], axis=0))
    noise = 100 * entries[0].runs[0].asymmetry_error
    axes.axhline(noise, color="black", linestyle=":", linewidth=1, label="simulation noise")
    axes.set(xscale="log", yscale="log", xlabel="Iterations", ylabel="|False asymmetry| [%]")
    axes.set_ylim(noise / 10, 5000)
    axes.legend(ncols=2, loc="upper right")
    return figure


@styled
def race_sizes(entries: list[Standing]) -> Figure:
    figure, axes = canvas()
    for n, entry in enumerate(entries):
        spread = ([getattr(size.information, key) for size in entry.sizes] for key in ("median", "low", "high"))
        _band(axes, n, entry, [size.events for size in entry.sizes], *spread, marker="o")
    axes.set(xscale="log", xlabel="Training events", ylabel="Information per event")
    axes.set_ylim(0, 1.45 * abs(axes.get_ylim()[1]))
    axes.legend(ncols=2, loc="upper left")
    return figure


def _band(axes: Axes, n: int, entry: Standing, x: ArrayLike, *spread: ArrayLike, marker: str = "") -> None:
    median, low, high = spread
    line = "--" if entry.symmetry == "none" else "-"
    axes.plot(x, median, line, color=COLOURS[n], marker=marker, label=entry.name)
    axes.fill_between(x, low, high, color=COLOURS[n], alpha=0.2, linewidth=0)


def _finished(entry: Standing) -> list[TrialResult]:
    """The runs that did not diverge."""
    return [run for run in entry.runs if run.asymmetry]
