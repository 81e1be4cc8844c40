"""Confidence regions for two parameters at once, from toys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import contourpy
import numpy as np
from scipy import interpolate

from hepuq.core import Executor, InputError, warn
from hepuq.frequentist._fit import Fit
from hepuq.frequentist._intervals import first_toys
from hepuq.frequentist._model import Model
from hepuq.frequentist._profile import Profile, Scan, chi_squared, profile
from hepuq.frequentist._specification import Data, Floats
from hepuq.frequentist._toys import Order, fill_orders

GRID = 49  # values of each parameter, in each range that might be accepted

Lines = Mapping[float, Sequence[Floats]]


@dataclass(frozen=True)
class Contours:
    """The borders of the accepted region by confidence level, each a list of lines (points, 2)."""

    best: Fit
    lines: Lines
    wilks: Lines
    tested: Floats
    """(points, 2): where toys were drawn."""
    critical: Floats
    """(levels, points): the largest accepted t there."""
    toys: int
    failed_toys: int
    valid: bool
    """False if a fit to the data failed, over 0.1% of the toys did, or a critical value lies beyond the grid."""


def confidence_contours(
    model: Model,
    data: Data,
    parameters: Sequence[str],
    *,
    cls: Sequence[float] = (0.6827, 0.95),
    seed: int,
    toys: int | None = None,
    points: int = 60,
    executor: Executor | None = None,
) -> Contours:
    """The Feldman-Cousins region for two parameters, with Wilks' beside it.

    t is computed on a fine grid. Its critical values vary slowly: they come from `toys` toys at each of `points` places
    spread over the band in which a border can lie, and are interpolated between them.
    """
    if len(set(parameters)) != 2:
        raise InputError(f"A contour needs two different parameters, not {list(parameters)}.")
    levels = sorted(set(cls))
    toys = first_toys(levels, toys)
    ceiling = (np.sqrt(chi_squared(levels[-1], 2)) + 1) ** 2
    x, y = (_axis(Scan(model, data, name), ceiling) for name in parameters)
    grid = profile(model, data, parameters, np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2))
    scaled = grid.values / [np.ptp(x), np.ptp(y)]
    chosen = _far_apart(scaled, (grid.t > chi_squared(levels[0], 2) / 4) & (grid.t < 0.8 * ceiling), points)
    drawn = fill_orders(model, [_order(grid, parameters, i, toys, seed) for i in chosen], executor, "contour toys")
    critical = np.array([[each.critical(cl) for each in drawn] for cl in levels])
    everywhere = _interpolated(scaled[chosen], critical, scaled)
    failed = sum(int(each.failed.sum()) for each in drawn)
    if failed:
        warn(f"{failed} of {toys * len(chosen)} toys for the contour failed, and are left out of its critical values.")

    def border(limit: Floats | float) -> list[Floats]:
        excess = np.sqrt(np.minimum(grid.t, 1e3)) - np.sqrt(limit)
        return [np.asarray(line) for line in contourpy.contour_generator(x, y, excess.reshape(len(y), -1)).lines(0.0)]

    lines = {cl: border(limit) for cl, limit in zip(levels, everywhere, strict=True)}
    wilks = {cl: border(chi_squared(cl, 2)) for cl in levels}
    valid = bool(grid.valid.all() and critical.max() < ceiling and failed <= 1e-3 * toys * len(chosen))
    return Contours(grid.best, lines, wilks, grid.values[chosen], critical, toys * len(chosen), failed, valid)


def _axis(scan: Scan, ceiling: float) -> Floats:
    """A grid over the region's shadow on one parameter, which is where that parameter's own profile is low."""
    return np.concatenate([np.linspace(low, high, GRID) for low, high in scan.below(ceiling)])


def _order(grid: Profile, parameters: Sequence[str], index: int, toys: int, seed: int) -> Order:
    return Order(
        dict(zip(parameters, grid.values[index].tolist(), strict=True)), grid.points[index], toys, (seed, index)
    )


def _far_apart(places: Floats, allowed: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the allowed places, each as far as it can be from those before it."""
    if not allowed.any():
        raise InputError("The data do not constrain these two parameters within their bounds: there is no contour.")
    distance = np.where(allowed, np.inf, -1.0)
    chosen = []
    for _ in range(min(count, int(allowed.sum()))):
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, np.linalg.norm(places - places[chosen[-1]], axis=1))
    return chosen


def _interpolated(known: Floats, critical: Floats, places: Floats) -> Floats:
    """Piecewise close to linear, and never beyond the values that were measured."""
    surface = interpolate.RBFInterpolator(known, critical.T, kernel="linear", smoothing=0.02)
    return np.asarray(np.clip(surface(places), critical.min(axis=1), critical.max(axis=1)).T)
