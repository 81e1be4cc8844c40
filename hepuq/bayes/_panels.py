"""Tabulating log densities that are costly to evaluate, over a range that may be far wider than their peaks.

Each axis is cut into panels of five evenly spaced nodes, through which a quartic passes. A panel is halved while it
could hold probability and its finite differences are large. A log likelihood is smooth on the scale of the distance
between its peaks, however narrow those are, so the differences give away a peak that lies between the nodes.

Arrays of values have the shape (rows, *axes): several densities share one set of nodes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hepuq.bayes._belief import Array

DEPTH = 14.0
"""How far below its peak a log density stops mattering: 5.3 standard deviations of a normal."""

_LARGEST_DIFFERENCES = (64.0, 16.0, 4.0, 0.5)
_NARROWEST = 2.0**-40
_STEPS_PER_WIDTH = 20  # of the interpolated grid, in one standard deviation; half as many in two dimensions
_MAX_NODES = 100_000

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Tabulated:
    """Log densities on a grid that is fine enough for the trapezoid rule. Each row peaks at 0."""

    axes: tuple[Array, ...]
    log_density: Array
    nodes: int
    """How many of its points were evaluated; the others are interpolated."""
    resolved: bool

    def window(self, depth: float = DEPTH) -> Array:
        """The box (axes, 2) outside which every row is more than `depth` below its peak."""
        found = np.nonzero((self.log_density > -depth).any(axis=0))
        ends = [(max(at.min() - 1, 0), min(at.max() + 1, len(x) - 1)) for x, at in zip(self.axes, found, strict=True)]
        return np.array([axis[list(end)] for axis, end in zip(self.axes, ends, strict=True)])


def tabulate(
    function: Callable[[Array], Array], bounds: Array, *, panels: int = 4, depth: float = DEPTH, cells: int = 1000
) -> Tabulated:
    """Tabulate `function`, from points (n, axes) to log densities (rows, n), where it matters in the box `bounds`.

    It starts from `panels` along each axis. A step or a wall is followed down to panels of which `cells` would fill
    the region that matters.
    """
    nodes = [np.linspace(lower, upper, 4 * panels + 1) for lower, upper in bounds]
    values = function(grid_points(nodes)).reshape(-1, *map(len, nodes))
    settled, axis = 0, 0
    while settled < len(nodes) and values[0].size <= _MAX_NODES:
        nodes[axis], values = _cropped(nodes[axis], values, axis, depth)
        split = _too_coarse(nodes[axis], values, axis, depth, cells)
        if split.any():
            nodes[axis], values = _halved(function, nodes, values, axis, split)
        settled, axis = 0 if split.any() else settled + 1, (axis + 1) % len(nodes)
    evaluated = values[0].size
    steps = [_steps(values, axis) for axis in range(len(nodes))]
    for axis in range(len(nodes)):
        nodes[axis], values = _interpolated(nodes[axis], values, axis, steps[axis])
    return Tabulated(tuple(nodes), _from_peak(values), evaluated, resolved=settled == len(nodes))


def grid_points(axes: Sequence[Array]) -> Array:
    """Every combination of the axes' values, as rows."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _from_peak(values: Array) -> Array:
    peak = values.max(axis=tuple(range(1, values.ndim)), keepdims=True)
    return np.asarray(values - np.where(np.isfinite(peak), peak, 0))


def _by_panel(values: NDArray[np.generic], axis: int) -> Array:
    """The lines along an axis, as (panels, 5, rows, other axes)."""
    lines = np.moveaxis(values, axis + 1, 0)
    return np.asarray(lines[np.arange(0, len(lines) - 1, 4)[:, None] + np.arange(5)])


def _differences(panels: Array) -> Array:
    """The largest finite differences of order 1 to 4 in each line of each panel."""
    with np.errstate(invalid="ignore"):
        orders = (np.nan_to_num(np.diff(panels, order, axis=1), posinf=0, neginf=0) for order in range(1, 5))
        return np.array([np.abs(differences).max(axis=1) for differences in orders])


def _live_lines(values: Array, axis: int, depth: float) -> Mask:
    """Which lines of each panel could come within `depth` of the peak, at their nodes or between them."""
    reach = _from_peak(values)
    for other in range(values.ndim - 1):
        overshoot = _differences(_by_panel(values, other))[1:].sum(axis=0) / 4
        panel = np.minimum(np.arange(values.shape[other + 1]) // 4, len(overshoot) - 1)
        reach = reach + np.moveaxis(overshoot[panel], 0, other + 1)
    return np.asarray(_by_panel(reach, axis).max(axis=1) > -depth)


def _anywhere(lines: Mask) -> Mask:
    return np.asarray(lines.reshape(len(lines), -1).any(axis=1))


def _cropped(nodes: Array, values: Array, axis: int, depth: float) -> tuple[Array, Array]:
    """Without the negligible panels at either end."""
    live = np.flatnonzero(_anywhere(_live_lines(values, axis, depth)))
    kept = np.arange(4 * live[0], 4 * live[-1] + 5) if live.size else np.arange(len(nodes))
    return nodes[kept], values.take(kept, axis=axis + 1)


def _too_coarse(nodes: Array, values: Array, axis: int, depth: float, cells: int) -> Mask:
    panels, live, widths = _by_panel(values, axis), _live_lines(values, axis, depth), np.diff(nodes[::4])
    orders = zip(_differences(panels), _LARGEST_DIFFERENCES, strict=True)
    slope, curvature, third, fourth = (_anywhere(live & (differences > largest)) for differences, largest in orders)
    # A step, or a wall beyond which the density is 0, never becomes smooth. It is enough to know where it is.
    walled = _anywhere(live & np.isinf(panels).any(axis=1))
    located = widths < widths[_anywhere(live)].sum() / cells ** (1 / (values.ndim - 1))
    coarse = ((slope | curvature) & ~walled) | ((walled | third | fourth) & ~located)
    return np.asarray(coarse & (widths > _NARROWEST * np.abs(nodes).max()))


def _halved(
    function: Callable[[Array], Array], nodes: list[Array], values: Array, axis: int, split: Mask
) -> tuple[Array, Array]:
    old = nodes[axis]
    new = ((old[:-1] + old[1:]) / 2)[np.repeat(split, 4)]
    added = [new if other == axis else along for other, along in enumerate(nodes)]
    more = function(grid_points(added)).reshape(-1, *map(len, added))
    order = np.argsort(np.concatenate([old, new]))
    return np.concatenate([old, new])[order], np.concatenate([values, more], axis=axis + 1).take(order, axis=axis + 1)


def _steps(values: Array, axis: int) -> NDArray[np.int64]:
    """Into how many steps to divide the space between nodes, for each panel. Low densities need fewer."""
    panels = _by_panel(_from_peak(values), axis)
    with np.errstate(invalid="ignore"):
        slope = np.nan_to_num(np.abs(np.diff(panels, axis=1)).min(axis=1), posinf=0)
    curvature = _differences(panels)[1]
    height = np.exp(np.minimum(panels.max(axis=1) + curvature / 8, 0) / 4)
    needed = (np.maximum(slope / 2, np.sqrt(curvature)) * height).reshape(len(panels), -1).max(axis=1)
    return np.ceil(np.clip(_STEPS_PER_WIDTH / (values.ndim - 1) * needed, 1, 256)).astype(np.int64)


def _interpolated(nodes: Array, values: Array, axis: int, steps: NDArray[np.int64]) -> tuple[Array, Array]:
    panels = _by_panel(values, axis)
    positions: list[Array] = []
    pieces = []
    for index in range(len(panels)):
        t = np.linspace(0, 4, 4 * steps[index] + 1)[bool(positions) :]
        positions.append(np.interp(t, np.arange(5), nodes[4 * index : 4 * index + 5]))
        pieces.append(_quartic(panels[index], t))
    return np.concatenate(positions), np.moveaxis(np.concatenate(pieces), 0, axis + 1)


def _quartic(panel: Array, t: Array) -> Array:
    """The lines (5, ...) at the positions t from 0 to 4. A line that meets a wall takes its nearest node."""
    finite = np.isfinite(panel).all(axis=0)
    basis = np.vander(t, 5) @ np.linalg.inv(np.vander(np.arange(5.0), 5))
    return np.where(finite, np.tensordot(basis, np.where(finite, panel, 0), axes=1), panel[np.rint(t).astype(int)])
