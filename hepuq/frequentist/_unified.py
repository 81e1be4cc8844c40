"""Feldman-Cousins intervals for a Poisson count and a bounded Gaussian, solved without a grid or toys.

Feldman and Cousins, Phys. Rev. D 57 (1998) 3873, call them unified intervals.

For a count n with mean s + b, the log of the ratio R(k) = P(k | s + b) / P(k | max(k, b)) is concave in k. So the
counts that outrank n form one run next to n, and that run gains or loses a count only at signals known in closed
form. Between two such signals the p-value, 1 - P(run), has at most one turning point, also known. Each monotonic
piece then holds at most one edge of the accepted set, which a bracketing root finder cannot miss.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special
from scipy.optimize import elementwise

from hepuq.core import InputError, as_number
from hepuq.frequentist._binomial import check_cl
from hepuq.frequentist._neyman import BeltInterval
from hepuq.frequentist._specification import Floats

_LARGEST_COUNT = 1e10
"""Time and memory grow as the square root of the count."""
_TEETH = 64
"""How many jumps of the upper limit to search, each about one event of background after the last."""


@dataclass(frozen=True, kw_only=True)
class PoissonInterval(BeltInterval):
    """The signals that the plain construction accepts, and the upper limit of the published tables."""

    upper_monotone: float
    """The largest `upper` at this or any larger background, so that more background never weakens the limit."""


def feldman_cousins_poisson(observed: int, background: float = 0.0, *, cl: float = 0.6827) -> PoissonInterval:
    """The interval on a signal s >= 0 from a count n ~ Poisson(s + b) with known b.

    >>> result = feldman_cousins_poisson(0, 3.0, cl=0.9)
    >>> round(result.upper, 3), round(result.upper_monotone, 3)
    (0.953, 1.078)
    """
    check_cl(cl := as_number(cl, "cl"))
    n, b, alpha = as_number(observed, "observed"), as_number(background, "background"), 1 - cl
    if not (0 <= n <= _LARGEST_COUNT and n.is_integer()):
        raise InputError(f"The observed count must be a whole number from 0 to {_LARGEST_COUNT:g}, not {observed}.")
    if not 0 <= b <= _LARGEST_COUNT:
        raise InputError(f"The background must be a number from 0 to {_LARGEST_COUNT:g}, not {background}.")
    start, stop, first, last = _accepted_pieces(n, b, alpha)
    gaps = np.flatnonzero(start[1:] > stop[:-1])
    segments = list(zip(start[np.r_[0, gaps + 1]].tolist(), stop[np.r_[gaps, -1]].tolist(), strict=True))
    monotone = max(segments[-1][1], _highest_tooth(n, b, alpha, max(last[-1], first[-1])))
    return PoissonInterval(tuple(segments), cl, upper_monotone=monotone)


def feldman_cousins_gaussian(observed: float, sigma: float = 1.0, *, cl: float = 0.6827) -> BeltInterval:
    """The interval on a mean mu >= 0 from one measurement x ~ Normal(mu, sigma).

    >>> round(feldman_cousins_gaussian(-1.0, cl=0.9).upper, 2)
    0.81
    """
    check_cl(cl := as_number(cl, "cl"))
    observed, sigma = as_number(observed, "observed"), as_number(sigma, "sigma")
    if not (math.isfinite(observed) and 0 < sigma < math.inf):
        raise InputError(f"The measurement must be finite and its width positive, not {observed} and {sigma}.")
    x, alpha = observed / sigma, 1 - cl
    z = -float(special.ndtri(alpha / 2))

    def edge(outer: float) -> float:
        """Where the p-value crosses alpha between zero and `outer`."""
        return float(optimize.brentq(lambda mu: _gaussian_p_value(x, mu) - alpha, 0, outer, xtol=1e-300, rtol=1e-13))

    zero_is_interior = _gaussian_p_value(x, 0.0) > alpha
    if x >= 0:
        lower = x - z if x >= 2 * z else 0.0 if zero_is_interior or x == 0 else edge(x)
        upper = x + z
    else:
        lower, upper = 0.0, edge(2 * z / max(1, -x / z)) if zero_is_interior else 0.0
    return BeltInterval(((lower * sigma, upper * sigma),), cl)


def _gaussian_p_value(x: float, mu: float) -> float:
    """P(t >= t(x)) for t = (x - mu)^2 - min(x, 0)^2; at mu = 0, its limit from above."""
    if x < 0:
        return float(special.ndtr(-math.sqrt(mu * (mu - 2 * x))) + special.ndtr(x - mu))
    distance = abs(x - mu)
    if distance <= mu:
        return 2 * float(special.ndtr(-distance))
    left = special.ndtr(-(mu**2 + distance**2) / (2 * mu)) if mu > 0 else 0.0
    return float(special.ndtr(-distance) + left)


def _tie(k: Any, n: float, b: Any) -> Floats:
    """The signal at which the counts k and n rank equally."""
    best, best_k = np.maximum(n, b), np.maximum(k, b)
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = (special.xlog1py(k, (best_k - best) / best) - (best_k - best)) / (k - n)
        # With n = b = 0 the general form is 0 times infinity.
        signal = np.where(best > 0, best - b + best * np.expm1(slope), k / np.e)
    return np.maximum(signal, 0.0)


def _p_value(mean: Any, first: Any, last: Any) -> Floats:
    """The probability outside the run of counts from `first` to `last`."""
    below = np.where(first > 0, special.gammaincc(first, mean), 0.0)
    return np.asarray(below + _at_least(*np.broadcast_arrays(last + 1, mean)))


def _at_least(count: Floats, mean: Floats) -> Floats:
    """P(N >= count).

    SciPy cuts its series short far out in the tail of a large count. The saddlepoint formula (Lugannani and Rice,
    Adv. Appl. Prob. 12 (1980) 475) has a relative error below 1e-8 there.
    """
    far = (count > 1e5) & (count - mean > 4 * np.sqrt(count))
    tail = np.empty(count.shape)
    tail[~far] = special.gammainc(count[~far], mean[~far])
    deficit = (mean[far] - count[far]) / count[far]
    w, u = np.sqrt(2 * count[far] * (deficit - special.log1p(deficit))), -deficit * np.sqrt(count[far])
    tail[far] = special.ndtr(-w) + np.exp(-(w**2) / 2) / math.sqrt(2 * math.pi) * (1 / u - 1 / w)
    return tail


def _likeliest_mean(first: Floats, last: Floats) -> Floats:
    """The mean at which a run is most probable: the geometric mean of its counts."""
    return np.asarray(np.exp((special.gammaln(last + 1) - special.gammaln(first)) / np.maximum(last - first + 1, 1)))


def _reach(mean: float, alpha: float) -> float:
    """A distance from `mean` beyond which the Poisson tail is negligible beside alpha (Chernoff's bound)."""
    log_odds = 25 - math.log(alpha)
    return math.sqrt(2 * log_odds * mean) + 2 * log_odds


def _pieces(n: float, b: float, alpha: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Ranges of the signal in which the p-value is monotonic: start, stop, and the run of counts that outrank n."""
    best = max(n, b)
    reach = _reach(best, alpha)
    lower = np.arange(max(0, math.floor(n - 2 * reach)), n) if n > b else np.empty(0)
    higher = np.arange(math.floor(best) + 1, best + reach + _reach(best + reach, alpha))
    edges = np.concatenate([[0.0], _tie(lower, n, b), _tie(higher, n, b)])
    first = np.concatenate([lower, np.full(len(higher), n + 1)])
    last = np.concatenate([np.full(len(lower), n - 1), higher - 1])
    if len(lower):
        first[0] = 0
    turning = np.clip(_likeliest_mean(first, last) - b, edges[:-1], edges[1:])
    start, stop = np.column_stack([edges[:-1], turning]).ravel(), np.column_stack([turning, edges[1:]]).ravel()
    wide = stop > start
    return start[wide], stop[wide], np.repeat(first, 2)[wide], np.repeat(last, 2)[wide]


def _accepted_pieces(n: float, b: float, alpha: float) -> tuple[Floats, Floats, Floats, Floats]:
    start, stop, first, last = _pieces(n, b, alpha)
    at_start, at_stop = _p_value(start + b, first, last) > alpha, _p_value(stop + b, first, last) > alpha
    cut = at_start != at_stop
    roots = elementwise.find_root(
        lambda s, *run: _p_value(s + b, *run) - alpha, (start[cut], stop[cut]), args=(first[cut], last[cut])
    ).x
    start[cut], stop[cut] = np.where(at_start[cut], start[cut], roots), np.where(at_stop[cut], stop[cut], roots)
    pieces = np.array([start, stop, first, last])[:, at_start | at_stop]
    if n <= b:
        # Without signal nothing outranks a count below the background, however low the confidence level.
        pieces = np.column_stack([[0, 0, n + 1, math.floor(b)], pieces])
    return pieces[0], pieces[1], pieces[2], pieces[3]


def _highest_tooth(n: float, b: float, alpha: float, outermost: float) -> float:
    """The highest upper limit just after one of its upward jumps at a background above b.

    Between jumps the limit falls as the background grows. A jump is the birth of a segment: the piece with the run
    n + 1 ... k reaches the mean at which that run's probability has fallen back to the confidence level.
    """
    last = np.arange(outermost - 1, outermost + _TEETH)
    first = np.full_like(last, n + 1)
    peak = _likeliest_mean(first, last)
    rejects = (last > n) & (_p_value(peak, first, last) < alpha)
    first, last, peak = first[rejects], last[rejects], peak[rejects]
    beyond = last + _reach(outermost + _TEETH, 1 - alpha)
    mean = elementwise.find_root(lambda m, *run: _p_value(m, *run) - alpha, (peak, beyond), args=(first, last)).x
    unborn = _tie(last + 1, n, b) + b < mean
    mean, last = mean[unborn], last[unborn]
    birth = elementwise.find_root(
        lambda background, k, m: _tie(k, n, background) + background - m, (b, mean), args=(last + 1, mean)
    ).x
    return float(np.max(mean - birth, initial=0.0))
