"""The conformal quantile of a set of scores, and the guarantee that it carries."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from hepuq.core import InputError, lasting_sums
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._storage import Stored


@dataclass(frozen=True)
class Guarantee(Stored):
    """What is promised about the fraction of new events that are covered, on average over calibration sets."""

    kind: Literal["finite_sample", "asymptotic", "none"]
    coverage: float | None
    """The promised lower bound."""
    condition: str

    def __str__(self) -> str:
        if self.coverage is None:
            return f"none: {self.condition}"
        return f"at least {100 * self.coverage:.4g}%, {self.kind.replace('_', '-')}: {self.condition}"


def guarantee_for(weights: Floats, cl: float, *, bound: float | None = None, shifted: bool = False) -> Guarantee:
    """The guarantee of a split conformal threshold fitted with `weights`."""
    if weights.min() < 0:
        return Guarantee("asymptotic", cl, "negative weights void the theorem; the signed distribution converges")
    if shifted:
        return Guarantee("asymptotic", cl, "the density ratio is right, and the target given the inputs is unchanged")
    if np.ptp(weights[weights != 0]) == 0:
        return Guarantee("finite_sample", cl, "new events are exchangeable with the calibration events")
    bound = float(weights.max()) if bound is None else bound
    condition = f"new events follow the weighted distribution, and no simulation weight can exceed {bound:.4g}"
    return Guarantee("finite_sample", cl, condition)


def conformal_rank(n: int, cl: float) -> int:
    """k = ceil((n + 1) cl) in exact arithmetic.

    >>> conformal_rank(99, 0.55), math.ceil(100 * 0.55)
    (55, 56)
    """
    return math.ceil((n + 1) * Fraction(cl).limit_denominator(10**9))


@dataclass(frozen=True, eq=False)
class Ranks(Stored):
    """Calibration scores with their cumulative weight, in units of the weight that a new event is given."""

    scores: Floats
    sums: Floats
    equal_weights: bool

    @classmethod
    def of(cls, scores: Floats, weights: Floats, bound: float | None = None) -> "Ranks":
        """`bound` is the most that a new event can weigh; by default the largest weight here."""
        scores, weights = scores[weights != 0], weights[weights != 0]
        if weights.sum() <= 0:
            return cls(np.empty(0), np.empty(0), equal_weights=False)
        if bound is not None and bound <= 0:
            raise InputError(f"weight_bound is {bound}; give the largest weight that an event can have.")
        relative = weights / (weights.max() if bound is None else bound)
        return cls(*lasting_sums(scores, relative), equal_weights=bool((relative == 1).all()))

    @property
    def total(self) -> float:
        """Weight of all calibration events."""
        return float(self.sums[-1]) if len(self.sums) else 0.0

    def needed(self, cl: float, ratio: Floats | None = None) -> Floats:
        """Cumulative weight that the threshold must reach, with the new event's weight at +infinity."""
        if self.equal_weights and ratio is None:
            return np.asarray(conformal_rank(round(self.total), cl), dtype=np.float64)
        return np.asarray(cl * (self.total + (1.0 if ratio is None else ratio)) * (1 - 1e-12))

    def threshold(self, cl: float, ratio: Floats | None = None) -> Floats:
        """The inclusive threshold; infinite when the calibration events are too few.

        With `ratio` there is one per new event (Tibshirani et al., arXiv:1904.06019).
        """
        return np.asarray(np.append(self.scores, np.inf)[np.searchsorted(self.sums, self.needed(cl, ratio))])
