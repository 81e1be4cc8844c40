"""Conjugate models: beta-binomial for efficiencies and asymmetries, gamma-Poisson for rates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from hepuq.bayes._belief import Array, Belief, IntervalKind
from hepuq.bayes._effective import effective_counts, event_weights, sums_of_weights, unequal
from hepuq.core import InputError, as_floats, as_number, as_vector


@dataclass(frozen=True)
class Beta(Belief):
    """Belief about an efficiency, with density proportional to x^(a - 1) (1 - x)^(b - 1). `Beta()` is flat.

    >>> efficiency = Beta().update(9, 12)
    >>> efficiency.a, efficiency.b, round(efficiency.probability(above=0.5), 6)
    (10.0, 4.0, 0.953857)
    """

    a: float = 1.0
    b: float = 1.0
    pseudo: bool = False
    """Whether unequal weights went in, which makes this a pseudo-posterior."""

    def __post_init__(self) -> None:
        _hold_floats(self, "a", "b")
        _check_positive(a=self.a, b=self.b)

    @classmethod
    def from_mean(cls, mean: float, std: float) -> Self:
        """The prior with this mean and standard deviation."""
        if not (0 < mean < 1 and 0 < std < np.sqrt(mean * (1 - mean))):
            raise InputError(
                f"No efficiency has mean {mean:g} and standard deviation {std:g}. "
                "The mean lies between 0 and 1, and the deviation between 0 and sqrt(mean (1 - mean))."
            )
        strength = mean * (1 - mean) / std**2 - 1
        return cls(mean * strength, (1 - mean) * strength)

    @classmethod
    def from_quantiles(cls, quantiles: Mapping[float, float]) -> Self:
        """The prior with two stated quantiles: `{0.05: 0.8, 0.95: 0.9}` is 90% sure of 0.8 to 0.9."""
        (p, x), (q, y) = _two_quantiles(quantiles, largest=1.0)

        def b_given(a: float) -> float:
            return _positive_root(lambda b: special.betainc(a, b, x) - p, reach=300)

        a = _positive_root(lambda a: special.betainc(a, b_given(a), y) - q)
        return cls(a, b_given(a))

    def update(self, successes: ArrayLike, trials: ArrayLike) -> Self:
        """The posterior after `successes` in `trials`; arrays of batches are added up."""
        passed, total = checked_trials(successes, trials)
        return replace(self, a=self.a + float(passed.sum()), b=self.b + float((total - passed).sum()))

    def update_weighted(self, passed: ArrayLike, weights: ArrayLike) -> Self:
        """The pseudo-posterior from simulated events, whose signed weights are rescaled to add up to N_eff."""
        outcome = as_vector(as_floats(passed, "passed"))
        if outcome.ndim != 1 or not np.isin(outcome, (0, 1)).all():
            raise InputError("`passed` must hold one true or false value per event.")
        w = event_weights(weights, len(outcome))
        sums, squares = sums_of_weights((outcome == 0).astype(np.intp), w, (2,))
        successes, failures = effective_counts(sums, squares, what="the efficiency").tolist()
        return replace(self, a=self.a + successes, b=self.b + failures, pseudo=self.pseudo or unequal(w))

    @property
    def mean(self) -> float:
        return self.a / (self.a + self.b)

    @property
    def std(self) -> float:
        return float(np.sqrt(self.mean * (1 - self.mean) / (self.a + self.b + 1)))

    @property
    def mode(self) -> float:
        """The most probable value; NaN for a flat or U-shaped density, which has no single one."""
        if self.a == self.b == 1 or max(self.a, self.b) < 1:
            return np.nan
        if min(self.a, self.b) <= 1:
            return float(self.a > self.b)
        return (self.a - 1) / (self.a + self.b - 2)

    def cdf(self, value: ArrayLike) -> Array:
        return np.asarray(stats.beta.cdf(as_floats(value, "value"), self.a, self.b))

    def quantile(self, probability: ArrayLike) -> Array:
        return np.asarray(special.betaincinv(self.a, self.b, as_floats(probability, "probability")))

    def asymmetry(self, cl: float = 0.6827, *, kind: IntervalKind = "central") -> tuple[float, float]:
        """The credible interval on A = 2 x - 1, when x is the fraction of events on the positive side."""
        lower, upper = self.interval(cl, kind=kind)
        return 2 * lower - 1, 2 * upper - 1

    def predict(self, trials: int) -> Any:
        """The beta-binomial distribution of the successes in further trials, as a frozen `scipy.stats` object."""
        checked_trials(0, trials)
        return stats.betabinom(int(trials), self.a, self.b)

    def bayes_factor(self, value: float, successes: int, trials: int) -> float:
        """How much the data favour an efficiency of exactly `value` over this prior."""
        checked_trials(successes, trials)
        value, successes, trials = as_number(value, "value"), int(successes), int(trials)
        if not 0 <= value <= 1:
            raise InputError(f"The efficiency {value:g} is not between 0 and 1.")
        return float(np.exp(stats.binom.logpmf(successes, trials, value) - self.predict(trials).logpmf(successes)))

    def _tail_of_shortest(self, cl: float) -> float:
        if max(self.a, self.b) < 1:
            raise InputError(f"{self} is U-shaped, so its densest region is not one interval. Use kind='central'.")
        return super()._tail_of_shortest(cl)


@dataclass(frozen=True)
class Gamma(Belief):
    """Belief about a Poisson rate per unit exposure, with density proportional to x^(shape - 1) exp(-rate x).

    `Gamma()` is flat. It cannot be normalised, so it answers questions only after an update.

    >>> round(Gamma().update(0).probability(below=2.302585), 4)
    0.9
    """

    shape: float = 1.0
    rate: float = 0.0

    def __post_init__(self) -> None:
        _hold_floats(self, "shape", "rate")
        _check_positive(shape=self.shape)
        if self.rate != 0:
            _check_positive(rate=self.rate)

    @classmethod
    def from_mean(cls, mean: float, std: float) -> Self:
        """The prior with this mean and standard deviation."""
        _check_positive(mean=mean, std=std)
        return cls((mean / std) ** 2, mean / std**2)

    @classmethod
    def from_quantiles(cls, quantiles: Mapping[float, float]) -> Self:
        """The prior with two stated quantiles: `{0.5: 3, 0.95: 10}` has median 3 and is 95% sure of less than 10."""
        (p, x), (q, y) = _two_quantiles(quantiles, largest=np.inf)
        shape = _positive_root(lambda shape: special.gammainc(shape, special.gammaincinv(shape, p) * y / x) - q)
        return cls(shape, float(special.gammaincinv(shape, p)) / x)

    def update(self, counts: ArrayLike, exposure: ArrayLike = 1.0) -> Self:
        """The posterior after `counts` in `exposure` (a luminosity, say); arrays of batches are added up."""
        seen, exposed = np.broadcast_arrays(_checked_counts(counts), as_vector(as_floats(exposure, "exposure")))
        _check_positive(exposure=exposed)
        return replace(self, shape=self.shape + float(seen.sum()), rate=self.rate + float(exposed.sum()))

    @property
    def mean(self) -> float:
        return self.shape * self._scale

    @property
    def std(self) -> float:
        return float(np.sqrt(self.shape)) * self._scale

    @property
    def mode(self) -> float:
        return max(self.shape - 1, 0) * self._scale

    def cdf(self, value: ArrayLike) -> Array:
        return np.asarray(stats.gamma.cdf(as_floats(value, "value"), self.shape, scale=self._scale))

    def quantile(self, probability: ArrayLike) -> Array:
        return np.asarray(special.gammaincinv(self.shape, as_floats(probability, "probability")) * self._scale)

    def predict(self, exposure: float = 1.0) -> Any:
        """The negative binomial distribution of the count in a further exposure, as a frozen `scipy.stats` object."""
        _check_positive(exposure=exposure)
        return stats.nbinom(self.shape, 1 / (1 + exposure * self._scale))

    @property
    def _scale(self) -> float:
        if self.rate == 0:
            raise InputError("A gamma prior with rate 0 cannot be normalised. Update it with a count first.")
        return 1 / self.rate


def checked_trials(successes: ArrayLike, trials: ArrayLike) -> tuple[Array, Array]:
    passed, total = _checked_counts(successes), _checked_counts(trials)
    if total.ndim and passed.shape != total.shape:
        raise InputError(f"There are {passed.size} counts of successes for {total.size} counts of trials.")
    if (passed > total).any():
        raise InputError(f"There are more successes ({passed}) than trials ({total}). Are the two swapped?")
    return passed, np.broadcast_to(total, passed.shape)


def _checked_counts(counts: ArrayLike) -> Array:
    values = as_vector(as_floats(counts, "counts"))
    if not (np.isfinite(values) & (values >= 0) & (values == np.round(values))).all():
        raise InputError(
            f"Counts are whole numbers, zero or more, but got {values}. "
            "Sums of weights are not counts: for an efficiency, use Beta.update_weighted."
        )
    return values


def _hold_floats(belief: Belief, *names: str) -> None:
    """The sum of two small integer types would wrap round."""
    for name in names:
        object.__setattr__(belief, name, as_number(getattr(belief, name), name))


def _check_positive(**values: ArrayLike) -> None:
    for name, value in values.items():
        if not (np.isfinite(value) & np.greater(value, 0)).all():
            raise InputError(f"`{name}` must be positive and finite, but is {value!s}.")


def _two_quantiles(quantiles: Mapping[float, float], *, largest: float) -> list[tuple[float, float]]:
    pairs = sorted(quantiles.items())
    if len(pairs) != 2 or not (0 < pairs[0][0] < pairs[1][0] < 1 and 0 < pairs[0][1] < pairs[1][1] < largest):
        raise InputError(
            f"{dict(quantiles)} does not define a prior. Give two entries probability: value, "
            f"with probabilities that rise within (0, 1) and values that rise within (0, {largest:g})."
        )
    return pairs


def _positive_root(function: Callable[[float], float], *, reach: float = 30) -> float:
    """The root of a monotonic function of a positive number, bracketed outwards from 1 up to exp(+-reach)."""
    at_one = function(1.0)
    for step in np.arange(1.0, reach):
        for end in (step, -step):
            if function(np.exp(end)) * at_one <= 0:
                return float(np.exp(optimize.brentq(lambda t: function(np.exp(t)), 0, end, xtol=1e-13)))
    raise InputError("These quantiles are too close together, or too far apart, to define a prior.")
