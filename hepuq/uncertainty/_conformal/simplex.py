"""Quantile regression on the indicators of slices, by a compiled dual simplex method.

The linear program is: maximise sum_i S_i a_i, with 0 <= a_i <= w_i and sum_i a_i phi_i = b. Here phi_i marks the slices
of event i, and a_i is the part of its weight that lies above the fit phi_i . beta. An event's slices are a row of
`members`, padded with the number of slices.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from hepuq.uncertainty._arrays import Flags, Floats

_Function = TypeVar("_Function", bound=Callable[..., Any])
# The inverse of a matrix of indicators holds simple fractions, so anything smaller is rounding.
_ZERO = 1e-9


class Vertex(NamedTuple):
    """A fit that passes through one event for each slice."""

    beta: Floats
    """With a last entry of 0, for the padding."""
    basis: NDArray[np.int64]
    """Those events. -1 stands in where the slices are not independent, and has no weight."""
    inverse: Floats
    """Of the matrix whose columns are their indicators."""
    rest: Floats
    """b, less the indicators times the weights of the events above the fit."""
    residuals: Floats
    side: NDArray[np.int8]
    """1 above the fit, -1 below it and 0 in the basis."""


def _compiled(function: _Function) -> _Function:
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc"}, "no_cfunc_wrapper": True}
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # numba has no folder that it may write to
        return cast(_Function, numba.njit(**options)(function))


@_compiled
def _weighted_select(steps: Floats, gains: Floats, order: NDArray[np.int64], count: int, needed: float) -> int:
    """Where the `gains` add up to `needed`, by rising `steps`, or -1. `order` has the smaller before that place."""
    low, high = 0, count
    while low < high:
        pivot = order[(low + high) // 2]
        order[(low + high) // 2] = order[high - 1]
        place, smaller = low, 0.0
        for j in range(low, high - 1):
            i = order[j]
            if steps[i] < steps[pivot]:
                order[j], order[place] = order[place], i
                place, smaller = place + 1, smaller + gains[i]
        order[high - 1], order[place] = order[place], pivot
        if place > low and smaller >= needed:
            high, needed = place, min(needed, smaller * (1 - 1e-12))
        elif smaller + gains[pivot] >= needed:
            return place
        else:
            low, needed = place + 1, needed - smaller - gains[pivot]
    return -1


@_compiled
def descend(at: Vertex, members: NDArray[np.uint16], w: Floats, events: int, tolerance: float) -> bool:
    """Move `at` to the best fit, counting only the first `events` as free to change side. False if there is none.

    Each step lets go of the basis event whose a_i is most steeply out of range, and moves the fit until enough weight
    has changed side to mend that.
    """
    beta, basis, inverse, rest, residuals, side = at
    slices, most = len(basis), members.shape[1]
    direction, column = np.zeros(slices + 1), np.zeros(slices + 1)
    slopes, steps, gains, order = np.zeros(events), np.zeros(events), np.zeros(events), np.zeros(events, np.int64)
    for _ in range(1000 + 200 * slices):
        leaving, worst, steepest, sign = -1, 0.0, 0.0, 0
        for p in range(slices):
            a, norm = 0.0, 0.0
            for j in range(slices):
                a, norm = a + inverse[p, j] * rest[j], norm + inverse[p, j] ** 2
            excess = max(-a, a - (w[basis[p]] if basis[p] >= 0 else 0.0))
            if excess > tolerance and excess**2 > steepest * norm:
                leaving, worst, steepest, sign = p, excess, excess**2 / norm, 1 if a < 0 else -1
        if leaving < 0:
            return True
        for j in range(slices):
            direction[j] = sign * inverse[leaving, j]
        count = 0
        for i in range(events):
            slope = 0.0
            for k in range(most):
                slope += direction[members[i, k]]
            slopes[i] = slope
            if slope * side[i] > _ZERO:
                steps[i], gains[i], order[count] = max(residuals[i] / slope, 0.0), w[i] * abs(slope), i
                count += 1
        place = _weighted_select(steps, gains, order, count, worst - tolerance)
        if place < 0:
            return False
        entering, left = order[place], basis[leaving]
        for i in range(events):
            residuals[i] -= steps[entering] * slopes[i]
        for j in range(slices):
            beta[j] += steps[entering] * direction[j]
        for j in range(place + 1 + (left >= 0)):
            i = order[j] if j <= place else left
            new = 0 if i == entering else -sign if i == left else -side[i]
            for k in range(most):
                rest[members[i, k]] -= w[i] * (max(new, 0) - max(side[i], 0))
            side[i] = new
        for p in range(slices):
            column[p] = 0.0
            for k in range(most):
                column[p] += inverse[p, members[entering, k]]
        for j in range(slices):
            inverse[leaving, j] /= column[leaving]
        for p in range(slices):
            if p != leaving and column[p] != 0:
                for j in range(slices):
                    inverse[p, j] -= column[p] * inverse[leaving, j]
        basis[leaving], residuals[entering] = entering, 0.0
    return False


@_compiled
def pulled_fits(
    best: Vertex, at: Vertex, members: NDArray[np.uint16], w: Floats, cells: NDArray[np.uint16], pulls: Floats
) -> Floats:
    """The fit in each of the `cells` after an event at +infinity has joined it there, with the force `pulls`.

    The events are ordered by their distance from the `best` fit, and only the nearest are tried at first. Each cell
    starts from that fit, in the scratch copy `at`, so no result depends on another.
    """
    slices, found = len(best.basis), np.zeros(len(cells))
    for cell in range(len(cells)):
        events, found[cell] = min(3 * slices, len(w)), np.inf
        while True:
            for j in range(slices):
                at.beta[j], at.basis[j], at.rest[j] = best.beta[j], best.basis[j], best.rest[j]
                for k in range(slices):
                    at.inverse[j, k] = best.inverse[j, k]
            for i in range(events):
                at.residuals[i], at.side[i] = best.residuals[i], best.side[i]
            for j in cells[cell]:
                at.rest[j] -= pulls[cell]
            solved = descend(at, members, w, events, _ZERO * (pulls[cell] + 1e-3))
            if solved and not _crosses(best, at.beta, members, events):
                found[cell] = 0.0
                for j in cells[cell]:
                    found[cell] += at.beta[j]
                break
            if events == len(w):
                break
            events = min(4 * events, len(w))
    return found


@_compiled
def _crosses(best: Vertex, beta: Floats, members: NDArray[np.uint16], start: int) -> bool:
    """Whether the move from the `best` fit to `beta` passes an event from `start` on."""
    reach = 0.0
    for j in range(len(beta)):
        reach = max(reach, members.shape[1] * abs(beta[j] - best.beta[j]))
    for i in range(start, len(members)):
        if abs(best.residuals[i]) > reach:
            break
        residual = best.residuals[i]
        for j in members[i]:
            residual -= beta[j] - best.beta[j]
        if residual * best.side[i] < 0:
            return True
    return False


def listed(masks: Flags) -> NDArray[np.uint16]:
    """The `members` of an (events, slices) array of indicators."""
    rows, columns = np.nonzero(masks)
    counts = masks.sum(axis=1)
    members = np.full((len(masks), counts.max(initial=1)), masks.shape[1], dtype=np.uint16)
    members[rows, np.arange(len(rows)) - (counts.cumsum() - counts)[rows]] = columns
    return members
