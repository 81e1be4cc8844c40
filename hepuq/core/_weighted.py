"""Statistics of events whose weights may be negative: the effective size, quantiles and the ROC curve."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core._errors import InputError


def effective_size(weights: NDArray[np.float64]) -> float:
    """N_eff = (sum w)^2 / sum w^2: the number of unweighted events that are as precise.

    >>> effective_size(np.array([2.0, 2.0, 2.0, -2.0]))
    1.0
    """
    return float(effective_size_of_sums(float(weights.sum()), float(weights @ weights)))


def effective_size_of_sums(total: ArrayLike, squares: ArrayLike) -> NDArray[np.float64]:
    """N_eff from sum w and sum w^2, element by element. It is 0 where there are no events."""
    return np.asarray(np.square(total) / np.where(squares, squares, np.inf))


def lasting_sums(
    values: NDArray[np.float64], weights: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Distinct sorted values, and the least that the cumulative weight is at or after each.

    A signed cumulative sum goes down as well as up. This envelope rises, and reaches a level where the sum crosses
    it for the last time.
    """
    distinct, inverse = np.unique(values, return_inverse=True)
    cumulative = np.cumsum(np.bincount(inverse, weights))
    return distinct, np.minimum.accumulate(cumulative[::-1])[::-1]


def weighted_quantiles(
    values: NDArray[np.float64], weights: NDArray[np.float64], levels: ArrayLike
) -> NDArray[np.float64]:
    """The values at which the signed distribution function last crosses `levels`. The total must be positive.

    >>> float(weighted_quantiles(np.arange(1.0, 8), np.array([1, 1, -1, -1, 1, 1, 1]), 0.5))
    6.0
    """
    distinct, sums = lasting_sums(values, weights)
    return np.asarray(distinct[np.searchsorted(sums, np.asarray(levels) * sums[-1])])


@dataclass(frozen=True)
class Roc:
    """The efficiencies of the cut `score >= threshold`, from the tightest cut to the loosest."""

    background: NDArray[np.float64]
    signal: NDArray[np.float64]
    area: float
    """P(signal score > background score), with ties counting half."""


def roc(score: ArrayLike, is_signal: ArrayLike, weight: ArrayLike) -> Roc:
    """Negative weights are kept, so the curve can step backwards.

    >>> roc([0.1, 0.4, 0.35, 0.8], [False, False, True, True], [1, 1, 1, 1]).area
    0.75
    """
    _, rank = np.unique(-np.asarray(score), return_inverse=True)
    chosen, weights = np.asarray(is_signal, dtype=bool), np.asarray(weight, dtype=np.float64)
    signal, background = (np.append(0, np.bincount(rank, weights * mask).cumsum()) for mask in (chosen, ~chosen))
    if not (signal[-1] > 0 and background[-1] > 0):
        raise InputError("A ROC curve needs a positive total weight in both classes.")
    signal, background = signal / signal[-1], background / background[-1]
    return Roc(background, signal, float(np.trapezoid(signal, background)))
