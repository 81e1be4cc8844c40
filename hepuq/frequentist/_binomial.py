"""Intervals on a fraction, and the sign test."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from hepuq.core import InputError, as_floats, effective_size_of_sums


@dataclass(frozen=True)
class Interval:
    """An interval on a fraction. The ends are floats for scalar counts and arrays otherwise."""

    lower: Any
    upper: Any
    cl: float
    guarantee: Literal["exact", "approximate"]
    """`exact` covers at least `cl` for every true fraction; `approximate` does so only for large counts."""

    def contains(self, value: ArrayLike) -> Any:
        """Whether `value` is inside, ends included."""
        return (self.lower <= np.asarray(value)) & (np.asarray(value) <= self.upper)


@dataclass(frozen=True)
class SignTest:
    """The asymmetry (N+ - N-) / (N+ + N-), its Clopper-Pearson interval, and its test against no signal."""

    positive: int
    negative: int
    asymmetry: float
    lower: float
    upper: float
    cl: float
    p_value: float
    """Two-sided, and exact unless the asymmetry without a signal is uncertain."""
    significance: float
    """The number of Gaussian standard deviations with the same two-sided p-value."""
    expected: float = 0.0
    """The asymmetry without a signal."""
    uncertainty: float = 0.0
    """The standard deviation of `expected`."""


def check_cl(cl: float) -> None:
    """Refuse a confidence level that is not a probability."""
    if not 0 < cl < 1:
        remedy = f" For {cl:g}%, give {cl / 100:g}." if 1 < cl < 100 else ""
        raise InputError(f"The confidence level must lie between 0 and 1, not {cl:g}.{remedy}")


def clopper_pearson(successes: ArrayLike, trials: ArrayLike, *, cl: float = 0.6827) -> Interval:
    """Central binomial interval that covers at least `cl` for every true fraction.

    Inverts two one-sided binomial tests (Clopper and Pearson, Biometrika 26 (1934) 404): the ends are the
    quantiles (1 - cl)/2 of Beta(k, n - k + 1) and (1 + cl)/2 of Beta(k + 1, n - k). No trials give [0, 1].

    >>> round(clopper_pearson(0, 10, cl=0.95).upper, 4)
    0.3085
    """
    k, n = _counts(successes, trials, cl)
    return _interval(*_beta_quantiles(k, n, cl), cl, "exact")


def wilson(successes: ArrayLike, trials: ArrayLike, *, cl: float = 0.6827) -> Interval:
    """The fractions p with |k/n - p| <= z sqrt(p (1 - p) / n) (Wilson, JASA 22 (1927) 209).

    Its coverage averages close to `cl`, and dips below it.

    >>> round(wilson(0, 10, cl=0.95).upper, 4)
    0.2775
    """
    k, n = _counts(successes, trials, cl)
    z = -special.ndtri((1 - cl) / 2)
    centre = (k + z**2 / 2) / (n + z**2)
    half = z * np.sqrt(k * (n - k) / np.maximum(n, 1) + z**2 / 4) / (n + z**2)
    return _interval(np.where(k > 0, centre - half, 0), np.where(k < n, centre + half, 1), cl, "approximate")


def wald(successes: ArrayLike, trials: ArrayLike, *, cl: float = 0.6827) -> Interval:
    """The textbook p +- z sqrt(p (1 - p) / n), cut to [0, 1]. It has no width at k = 0 and k = n, and undercovers.

    >>> wald(0, 10).upper
    0.0
    """
    k, n = _counts(successes, trials, cl)
    fraction = k / np.maximum(n, 1)
    half = np.where(n > 0, -special.ndtri((1 - cl) / 2) * np.sqrt(fraction * (1 - fraction) / np.maximum(n, 1)), 1)
    return _interval(np.maximum(fraction - half, 0), np.minimum(fraction + half, 1), cl, "approximate")


def weighted_clopper_pearson(passed: ArrayLike, failed: ArrayLike, *, cl: float = 0.6827) -> Interval:
    """Interval on the fraction of weight that passes, from the weights of the passing and the failing events.

    Weighted counts are not binomial, so no interval on them is exact. This one is Clopper-Pearson for the
    number of unweighted trials with the same variance, n = p (1 - p) / var(p), where
    var(p) = [(1 - p)^2 sum_passed w^2 + p^2 sum_failed w^2] / (sum w)^2
    (Korn and Graubard, Survey Methodology 24 (1998) 193). n is capped at (sum w)^2 / sum w^2, because a class
    with few events has probably not shown its large weights yet. Equal weights give `clopper_pearson`.

    >>> round(weighted_clopper_pearson([], [0.5] * 10, cl=0.95).upper, 4)
    0.3085
    """
    check_cl(cl)
    good, bad = as_floats(passed, "passed"), as_floats(failed, "failed")
    total = good.sum() + bad.sum()
    if not (np.isfinite(total) and total > 0 and good.sum() >= 0 and bad.sum() >= 0):
        raise InputError(
            f"The weights sum to {good.sum():g} (passed) and {bad.sum():g} (failed), which gives no fraction "
            "between 0 and 1. Use more events, or merge categories."
        )
    fraction = good.sum() / total
    trials = float(effective_size_of_sums(total, np.sum(good**2) + np.sum(bad**2)))
    variance = ((1 - fraction) ** 2 * np.sum(good**2) + fraction**2 * np.sum(bad**2)) / total**2
    if 0 < fraction < 1:
        trials = min(trials, fraction * (1 - fraction) / variance)
    return _interval(*_beta_quantiles(np.asarray(fraction * trials), np.asarray(trials), cl), cl, "approximate")


def sign_test(
    positive: int, negative: int, *, cl: float = 0.6827, expected: float = 0.0, uncertainty: float = 0.0
) -> SignTest:
    """Test whether an odd observable is positive as often as negative. Leave out events where it is zero.

    If the null hypothesis is symmetric, N+ is binomial with p = 1/2 whatever the observable, so no simulation
    enters: the p-value is min(1, 2 P(N <= min(N+, N-))). Where the detector or the selection gives an asymmetry
    `expected` +- `uncertainty` of its own, that variance is added to the binomial one, in the normal approximation.

    >>> result = sign_test(9, 1)
    >>> result.asymmetry, round(result.p_value, 5)
    (0.8, 0.02148)
    >>> round(sign_test(51_000, 49_000, uncertainty=0.02).significance, 2)
    0.99
    """
    if min(positive, negative) < 0 or max(positive, negative) == 0:
        raise InputError(f"A sign test needs at least one event and no negative count, not {positive} and {negative}.")
    if not (abs(expected) <= 1 and uncertainty >= 0):
        raise InputError(f"An asymmetry of {expected:g} ± {uncertainty:g} is impossible. Give fractions, not percent.")
    fraction = clopper_pearson(positive, float(positive) + float(negative), cl=cl)
    positive, negative = int(positive), int(negative)
    total, fewer = positive + negative, min(positive, negative)
    asymmetry = (positive - negative) / total
    if expected or uncertainty:
        error = np.sqrt(max(1 - expected**2, 1 / total) / total + uncertainty**2)
        significance = max(abs(asymmetry - expected) - 1 / total, 0) / error  # half a count nearer, as counts are whole
        p_value = 2 * float(special.ndtr(-significance))
    else:
        p_value = min(1.0, 2 * float(special.betainc(total - fewer, fewer + 1, 0.5)))
        # Beyond 37 standard deviations the p-value underflows; the likelihood ratio then gives the significance.
        deviance = 2 * special.kl_div([positive, negative], total / 2).sum()
        significance = abs(special.ndtri(p_value / 2)) if p_value > 1e-300 else np.sqrt(deviance)
    return SignTest(
        positive=positive,
        negative=negative,
        asymmetry=asymmetry,
        lower=2 * fraction.lower - 1,
        upper=2 * fraction.upper - 1,
        cl=float(cl),
        p_value=p_value,
        significance=float(significance),
        expected=float(expected),
        uncertainty=float(uncertainty),
    )


def _counts(successes: ArrayLike, trials: ArrayLike, cl: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    check_cl(cl)
    k, n = np.broadcast_arrays(as_floats(successes, "successes"), as_floats(trials, "trials"))
    impossible = ~((k >= 0) & (k <= n) & np.isfinite(n))
    if impossible.any():
        raise InputError(
            f"{k[impossible][0]:.15g} successes in {n[impossible][0]:.15g} trials is impossible: "
            "give 0 <= successes <= trials."
        )
    fractional = (k != np.rint(k)) | (n != np.rint(n))
    if fractional.any():
        raise InputError(
            f"{k[fractional][0]:.15g} successes in {n[fractional][0]:.15g} trials are not whole numbers. "
            "For weighted events use weighted_clopper_pearson."
        )
    return k, n


def _beta_quantiles(
    k: NDArray[np.float64], n: NDArray[np.float64], cl: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    tail = (1 - cl) / 2
    lower = np.where(k > 0, special.betaincinv(k, n - k + 1, tail), 0.0)
    upper = np.where(k < n, special.betainccinv(k + 1, n - k, tail), 1.0)
    return lower, upper


def _interval(lower: Any, upper: Any, cl: float, guarantee: Literal["exact", "approximate"]) -> Interval:
    if np.ndim(lower) == 0:
        lower, upper = float(lower), float(upper)
    return Interval(lower, upper, cl, guarantee)
