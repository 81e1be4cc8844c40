"""Averages, bins and the minimum of a log loss, for events with signed weights."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from hepuq.core import InputError, effective_size, lasting_sums
from hepuq.uncertainty._arrays import Floats, Indices, event_weights, finite


class Average(NamedTuple):
    """A weighted mean and its standard error."""

    value: float
    error: float


def average(values: ArrayLike, weights: ArrayLike | None = None) -> Average:
    """Mean m = sum w v / sum w, with the error sqrt(sum w^2 (v - m)^2) / sum w. Of booleans, it is a coverage.

    >>> average([True, True, True, False], [1, 1, 1, 1]).value
    0.75
    """
    v = finite(values, "values")
    w = event_weights(weights, len(v))
    mean = float(w @ v / w.sum())
    return Average(mean, math.sqrt(np.square(w * (v - mean)).sum()) / float(w.sum()))


def quantile_edges(values: Floats, weights: Floats, bins: int) -> Floats:
    """Inner edges of at most `bins` bins of equal weight, for `np.searchsorted(edges, values)`.

    Each edge lies midway between two distinct values, so rounding moves no plateau of a score across it.
    """
    distinct, sums = lasting_sums(values, weights)
    last = np.unique(np.searchsorted(sums, np.arange(1, bins) / bins * sums[-1]))
    last = np.unique(np.minimum(last, len(distinct) - 2))
    last = last[last >= 0]
    return np.asarray((distinct[last] + distinct[last + 1]) / 2)


def blocks_of(values: Floats, weights: Floats, edges: Floats) -> Indices:
    """Each event's bin, after merging neighbours until each has a positive weight."""
    cells = np.searchsorted(edges, values)
    return np.asarray(_merged(cells, weights, 1e-6)[cells])


def merged_for_means(cells: Indices, weights: Floats) -> Indices:
    """Block number of each cell. With signed weights a total must stand about three standard errors above zero."""
    return _merged(cells, weights, min(10.0, effective_size(weights)) if weights.min() < 0 else 0.0)


def _merged(cells: Indices, weights: Floats, least: float) -> Indices:
    return merge_sums(np.bincount(cells, weights).tolist(), np.bincount(cells, weights**2).tolist(), least)


def merge_sums(sums: list[float], squares: list[float], least: float) -> Indices:
    """Block number of each cell, after merging neighbours until each has a positive weight and N_eff >= `least`."""

    def enough(total: float, square: float) -> bool:
        return total > 0 and total**2 >= least * square * (1 - 1e-9)

    closed: list[tuple[int, float, float]] = []
    start, total, square = 0, 0.0, 0.0
    for cell, (cell_sum, cell_square) in enumerate(zip(sums, squares, strict=True)):
        total, square = total + cell_sum, square + cell_square
        if enough(total, square):
            closed.append((start, total, square))
            start, total, square = cell + 1, 0.0, 0.0
    while start < len(sums) and closed and not enough(total, square):
        start, earlier_sum, earlier_square = closed.pop()
        total, square = total + earlier_sum, square + earlier_square
    starts = [block[0] for block in closed] + [start]
    return np.searchsorted(starts, np.arange(len(sums)), side="right") - 1


# On standardised inputs a coefficient this large is a step function: the loss has no minimum.
_RUNAWAY = 200.0


def minimise_log_loss(loss: Callable[[Floats], tuple[float, Floats]], start: Floats, remedy: str) -> Floats:
    """The minimum of `loss`, which returns its value and gradient. Negative weights can make it unbounded."""
    bounds = [(-_RUNAWAY, _RUNAWAY)] * len(start)
    options = {"ftol": 1e-14, "gtol": 1e-9, "maxiter": 2000}
    result = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    if np.abs(result.x).max() >= _RUNAWAY or np.abs(result.jac).max() > 1e-4 or result.fun < 1e-7:
        raise InputError(
            f"The log loss has no minimum: the classes do not overlap, or negative weights dominate a tail. {remedy}"
        )
    return np.asarray(result.x)
