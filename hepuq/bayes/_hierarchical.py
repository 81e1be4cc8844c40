"""One efficiency per run period, drawn from a common distribution that is learnt from all of them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from hepuq.bayes._belief import Array, Belief, Estimate
from hepuq.bayes._conjugate import Beta, checked_trials
from hepuq.core import InputError, as_floats, weighted_quantiles

_NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False)
class BetaMixture(Belief):
    """Beta distributions averaged over the posterior of their parameters."""

    a: Array = field(repr=False)
    b: Array = field(repr=False)
    weights: Array = field(repr=False)

    @property
    def mean(self) -> float:
        return float(self.weights @ (self.a / (self.a + self.b)))

    @property
    def std(self) -> float:
        means = self.a / (self.a + self.b)
        return float(np.sqrt(self.weights @ (means * (1 - means) / (self.a + self.b + 1) + (means - self.mean) ** 2)))

    def cdf(self, value: ArrayLike) -> Array:
        return np.asarray(
            special.betainc(self.a, self.b, np.clip(as_floats(value, "value"), 0, 1)[..., None]) @ self.weights
        )

    def quantile(self, probability: ArrayLike) -> Array:
        def invert(p: float) -> float:
            if p >= self.cdf(1.0):
                return 1.0
            return float(optimize.brentq(lambda x: self.cdf(x) - p, 0, 1, xtol=1e-7 * self.std))

        return np.asarray(np.vectorize(invert)(as_floats(probability, "probability")))


@dataclass(frozen=True)
class HierarchicalEfficiency:
    """The posterior of `hierarchical_efficiency`."""

    periods: tuple[Belief, ...]
    """The efficiency in each period, pulled towards the others as far as their agreement warrants."""
    new_period: Belief
    """The efficiency in a period that was not measured."""
    scatter: float
    """The posterior median of the standard deviation of the true efficiency between periods."""


@dataclass(frozen=True)
class PeriodEfficiency(Estimate):
    """The partly pooled efficiency of one run period, and the one from its events `alone`."""

    period: float
    events: int
    alone: Estimate


def period_efficiencies(passed: Array, weights: Array, periods: Array) -> tuple[list[PeriodEfficiency], float | None]:
    """From weighted events and the period of each, with the `scatter`. A single period gives neither."""
    names, index = np.unique(periods, return_inverse=True)
    if len(names) < 2:
        return [], None
    alone = [Beta().update_weighted(passed[index == i], weights[index == i]) for i in range(len(names))]
    successes, failures = np.array([(beta.a - 1, beta.b - 1) for beta in alone]).T
    pooled = _partly_pooled(successes, successes + failures)
    rows = zip(pooled.periods, names.tolist(), np.bincount(index).tolist(), alone, strict=True)
    found = [PeriodEfficiency(*shrunk.estimate, p, n, Estimate(*own.estimate)) for shrunk, p, n, own in rows]
    return found, pooled.scatter


def hierarchical_efficiency(successes: ArrayLike, trials: ArrayLike) -> HierarchicalEfficiency:
    """Partially pool the efficiencies of several run periods.

    The model is k_i ~ Binomial(n_i, e_i) with e_i ~ Beta(a, b). The mean m = a / (a + b) and the relative spread
    s = (a + b + 1)^(-1/2) have flat priors on (0, 1); the periods scatter by s sqrt(m (1 - m)). The e_i integrate out
    exactly, and m and s by quadrature, so there is no chain to converge.

    >>> result = hierarchical_efficiency([910, 895, 902, 2], [1000, 1000, 1000, 3])
    >>> round(result.periods[3].median, 1)
    0.9
    """
    return _partly_pooled(*checked_trials(successes, trials))


def _partly_pooled(passed: Array, total: Array) -> HierarchicalEfficiency:
    """The same from effective counts, which need not be whole numbers."""
    if passed.ndim != 1 or np.count_nonzero(total) < 2:
        raise InputError("A hierarchical efficiency needs at least two periods with trials. For one, use Beta.")
    mean, spread, log_volume = _nodes(passed[total > 0], total[total > 0])
    strength = spread**-2 - 1
    a, b = special.expit(mean) * strength, special.expit(-mean) * strength
    counts = list(zip(passed, total - passed, strict=True))
    weights = special.softmax(log_volume + sum(special.betaln(a + k, b + f) - special.betaln(a, b) for k, f in counts))
    kept = weights > _NEGLIGIBLE
    a, b, weights = a[kept], b[kept], weights[kept] / weights[kept].sum()
    return HierarchicalEfficiency(
        periods=tuple(BetaMixture(a + k, b + f, weights) for k, f in counts),
        new_period=BetaMixture(a, b, weights),
        scatter=float(weighted_quantiles(spread[kept] * np.sqrt(a * b) / (a + b), weights, 0.5)),
    )


def _nodes(passed: Array, total: Array) -> tuple[Array, Array, Array]:
    """Quadrature nodes in logit m and s, with the logarithm of the prior mass that each stands for.

    The posterior is a funnel: m is known the better the smaller s is. So each s has its own nodes in m, scaled to
    the error of the weighted mean there. Both are spaced by sinh, which is fine near zero and reaches far.
    """
    finest = 1 / np.sqrt(total.max())
    end = np.arcsinh(1 / finest)
    steps = int(end * max(12, 3 * np.sqrt(len(total))))
    t = (np.arange(steps) + 0.5)[:, None] * end / steps
    spread = finest * np.sinh(t)

    worth = 1 / (spread**2 + (1 - spread**2) / total)
    information = worth.sum(axis=1, keepdims=True) + 1
    centre = ((worth * passed / total).sum(axis=1, keepdims=True) + 0.5) / information
    width = np.minimum(1 / np.sqrt(information * centre * (1 - centre)), 1.0)
    u = np.linspace(-4.5, 4.5, 91)
    mean = special.logit(centre) + width * np.sinh(u)

    log_volume = np.log(np.cosh(t) * width * np.cosh(u)) + special.log_expit(mean) + special.log_expit(-mean)
    return mean.ravel(), np.broadcast_to(spread, mean.shape).ravel(), log_volume.ravel()
