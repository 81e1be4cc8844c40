"""Tests on the signs of an odd quantity. In a symmetric sample each is a fair coin, whatever else the event holds."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtr

Floats = NDArray[np.float64]

QUANTILES = 8
FEWEST_EVENTS = 12  # a window with fewer cannot be lopsided enough to matter


def lopsided_p_value(values: Floats, weights: Floats) -> float:
    """The chance that some range of |values| favours one sign as much as the worst one here does.

    It finds what bins are too coarse for, such as a cut on one tail. The ranges hold 1, 2, 4, ... distinct values.
    Those at either end get half of the false alarms, and those in between the other half.

    >>> values = np.random.default_rng(1).normal(size=4000)
    >>> lopsided_p_value(values, np.ones(4000)) > 0.01, lopsided_p_value(values, 1.0 * (values > -2.3)) < 1e-4
    (True, True)
    """
    _, position = np.unique(np.abs(values), return_inverse=True)
    signed = np.sign(values) * weights
    excess, variance, events = (
        np.append(0, np.bincount(position, w).cumsum()) for w in (signed, signed**2, signed != 0)
    )
    distinct = len(excess) - 1
    sizes = [min(2**power, distinct) for power in range(distinct.bit_length() + 1)]
    at_ends = [(np.array([0, distinct - size]), size) for size in sizes]
    inside = [(np.arange(0, distinct - size + 1, max(size // 2, 1)), size) for size in sizes]
    p_value = 1.0
    for windows in at_ends, inside:
        starts = np.concatenate([first for first, _ in windows])
        stops = np.concatenate([first + size for first, size in windows])
        noise = variance[stops] - variance[starts]
        usable = (events[stops] - events[starts] >= FEWEST_EVENTS) & (noise > 1e-9 * variance[-1])
        if usable.any():
            z = np.abs(excess[stops] - excess[starts])[usable] / np.sqrt(noise[usable])
            p_value = min(p_value, 4 * int(usable.sum()) * float(ndtr(-z.max())))
    return p_value


def even_p_value(quantity: Floats, odd: Floats, weights: Floats) -> float:
    """The chi-square probability that `quantity` says nothing of the sign of `odd`, as it must if it is even."""
    known = np.isfinite(quantity) & np.isfinite(odd)
    if not known.any():
        return 1.0
    quantity, signed = quantity[known], (np.sign(odd) * weights)[known]
    edges = np.quantile(quantity, np.arange(1, QUANTILES) / QUANTILES)
    groups = np.searchsorted(edges, quantity, "left") + np.searchsorted(edges, quantity, "right")
    return excess_p_value(np.bincount(groups, signed), np.bincount(groups, signed**2))


def excess_p_value(excess: NDArray[np.number], variance: NDArray[np.number], negligible: float = 0.0) -> float:
    """The chi-square probability of independent excesses. Those with a `negligible` variance do not count."""
    felt = variance > negligible
    return float(chdtrc(felt.sum(), np.sum(excess[felt] ** 2 / variance[felt]))) if felt.any() else 1.0
