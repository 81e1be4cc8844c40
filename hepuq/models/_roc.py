"""The ROC curve with signed weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError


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
