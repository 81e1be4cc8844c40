"""What can be asked of any distribution over one number, given its distribution and quantile functions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import integrate, optimize, special

from hepuq.core import InputError, as_number

Array = NDArray[np.float64]
IntervalKind = Literal["central", "highest_density"]


@dataclass(frozen=True)
class Estimate:
    """A posterior median, with the ends of its central 68.27% credible interval."""

    median: float
    lower: float
    upper: float


class Belief(ABC):
    """A prior or posterior distribution of one quantity."""

    @property
    @abstractmethod
    def mean(self) -> float: ...

    @property
    @abstractmethod
    def std(self) -> float: ...

    @abstractmethod
    def cdf(self, value: ArrayLike) -> Array:
        """The probability that the quantity is at most `value`."""

    @abstractmethod
    def quantile(self, probability: ArrayLike) -> Array:
        """The inverse of `cdf`."""

    @property
    def median(self) -> float:
        return float(self.quantile(0.5))

    @property
    def estimate(self) -> tuple[float, float, float]:
        """The fields of an `Estimate`."""
        return self.median, *self.interval()

    def probability(self, *, above: float = -np.inf, below: float = np.inf) -> float:
        """The probability of the hypothesis `above` < quantity < `below`."""
        return max(float(self.cdf(below) - self.cdf(above)), 0.0)

    def interval(self, cl: float = 0.6827, *, kind: IntervalKind = "central") -> tuple[float, float]:
        """The credible interval with equal tails, or the shortest one."""
        cl = checked_level(cl)
        if kind not in ("central", "highest_density"):
            raise InputError(f"There is no interval of kind {kind!r}. Use 'central' or 'highest_density'.")
        tail = (1 - cl) / 2 if kind == "central" else self._tail_of_shortest(cl)
        lower, upper = self.quantile([tail, min(tail + cl, 1.0)])
        return float(lower), float(upper)

    def exceeds(self, other: "Belief") -> float:
        """The probability that this quantity is at least the independent quantity `other`."""
        # Over the quantiles of the narrower one, the integrand has no step for the quadrature to miss.
        if other.std < self.std:
            return 1 - other.exceeds(self)
        return float(integrate.quad(lambda u: other.cdf(self.quantile(u)), 0, 1, epsabs=1e-8, limit=200)[0])

    def _tail_of_shortest(self, cl: float) -> float:
        def width(tail: float) -> float:
            return float(np.diff(self.quantile([tail, min(tail + cl, 1.0)]))[0])

        inside = optimize.minimize_scalar(width, bounds=(0, 1 - cl), method="bounded", options={"xatol": 1e-10}).x
        return float(min((0.0, 1 - cl, inside), key=width))


def checked_level(cl: float) -> float:
    cl = as_number(cl, "cl")
    if not 0 < cl < 1:
        raise InputError(f"The credibility {cl!r} is not between 0 and 1. Write 95% as 0.95.")
    return cl


def quadrature(points: int) -> tuple[Array, Array]:
    """Probabilities u and weights w such that E[f(X)] = sum of w f(quantile(u)).

    The points are evenly spaced in standard deviations of a normal, which reaches far into both tails.
    """
    z = np.linspace(-7, 7, points)
    return special.ndtr(z), special.softmax(-(z**2) / 2)
