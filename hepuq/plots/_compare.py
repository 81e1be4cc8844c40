"""The race of equivariant against unconstrained networks."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hepuq.models import Race, Standing
from hepuq.plots._style import COLOURS, canvas, styled


@styled
def race_losses(race: Race, against: str) -> Figure:
    figure, axes = canvas()
    entries, target, lowest = race.entries, race.target_loss, 1.0
    for n, entry in enumerate(entries):
        x, y = (np.array([getattr(run, key) for run in entry.runs]) for key in (against, "validation_loss"))
        _band(axes, n, entry, np.median(x, axis=0), *np.quantile(y / target, [0.5, 0, 1], axis=0))
        lowest = min(lowest, y.min() / target)
    start = max(np.median([run.validation_loss[0] for run in entry.runs]) for entry in entries) / target
    top = min(start, 1 + 3 * (1 - lowest)) if lowest < 0.99 else start
    axes.axhline(1, color="black", linestyle=":", linewidth=1, label="target")
    axes.set(xscale="log", ylim=(lowest - 0.05 * (top - lowest), top + 0.4 * (top - lowest)))
    axes.set(xlabel="Iterations" if against == "step" else "Wall time [s]", ylabel="Validation loss / target")
    axes.legend(ncols=2, loc="upper right")
    return figure


@styled
def race_asymmetries(entries: list[Standing]) -> Figure:
    figure, axes = canvas()
    for n, entry in enumerate(entries):
        values = 100 * np.abs([run.asymmetry for run in entry.runs])
        _band(axes, n, entry, entry.runs[0].asymmetry_step, *np.quantile(values, [0.5, 0, 1], axis=0))
    noise = 100 * entries[0].runs[0].asymmetry_error
    axes.axhline(noise, color="black", linestyle=":", linewidth=1, label="simulation noise")
    axes.set(yscale="log", ylim=(noise / 10, 1000), xlabel="Iterations", ylabel="|False asymmetry| [%]")
    axes.legend(ncols=2, loc="upper right")
    return figure


@styled
def race_sizes(entries: list[Standing]) -> Figure:
    figure, axes = canvas()
    for n, entry in enumerate(entries):
        spread = ([getattr(size.information, key) for size in entry.sizes] for key in ("median", "low", "high"))
        _band(axes, n, entry, [size.events for size in entry.sizes], *spread, marker="o")
    axes.set(xscale="log", xlabel="Training events", ylabel="Information per event")
    axes.set_ylim(0, 1.35 * abs(axes.get_ylim()[1]))
    axes.legend(ncols=2, loc="upper left")
    return figure


def _band(axes: Axes, n: int, entry: Standing, x: ArrayLike, *spread: ArrayLike, marker: str = "") -> None:
    median, low, high = spread
    line = "--" if entry.symmetry == "none" else "-"
    axes.plot(x, median, line, color=COLOURS[n], marker=marker, label=entry.name)
    axes.fill_between(x, low, high, color=COLOURS[n], alpha=0.2, linewidth=0)
