"""CLs upper limits and discovery significances, with toys or asymptotically.

Toys follow the LHC convention: nuisances are set to their fit to the data under each hypothesis, and the auxiliary
measurements are drawn too. A toy whose fit failed is counted on the side that weakens the claim.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from hepuq.core import Executor, InputError, as_number, warn
from hepuq.frequentist._asymptotic_limits import (
    BANDS,
    CLs,
    Limit,
    SignalFits,
    Significance,
    asymptotic_limit,
    asymptotic_significance,
    curves,
)
from hepuq.frequentist._few_events import MANY_EVENTS, asymptotics_hold, effective_events, is_small
from hepuq.frequentist._fit import Fit
from hepuq.frequentist._model import Model
from hepuq.frequentist._specification import Data, Floats
from hepuq.frequentist._toys import TIE, Order, Toys, fill_orders, stream_key

_STEP = 1.2
"""The ratio between neighbouring signal strengths in a scan with toys."""
_EXTRA_STEPS = 8
_FAILING = 0.01
"""A result with a larger fraction of failed toys is not valid."""
_FEWEST_TOYS = 10
"""A limit needs this many toys with signal beyond its threshold."""
_TOYS = 20_000
_MOST_TOYS = 2_000_000
"""The most that a significance gets by default, which resolve 4.5 standard deviations with about 7 of them."""
_LIMIT_PRECISION = 0.025


def cls_test(
    model: Model,
    data: Data,
    parameter: str,
    value: float,
    *,
    toys: int | None = None,
    seed: int = 1,
    executor: Executor | None = None,
) -> CLs:
    """The CLs of one signal strength. `toys` chooses the method, as for `upper_limit`."""
    if not 0 < value < math.inf:
        raise InputError(f"CLs tests a positive signal strength, not {value:g}.")
    value = as_number(value, "value")
    fits = SignalFits(model, data, parameter, reach=value)
    holds = asymptotics_hold(model, fits.events)
    if toys == 0 or (toys is None and holds):
        result = fits.cls(value)
        return replace(result, valid=result.valid and holds)
    return _toy_scan(fits, [value], int(toys or _TOYS), seed, executor)[0]


def upper_limit(
    model: Model,
    data: Data,
    parameter: str,
    *,
    cl: float = 0.95,
    toys: int | None = None,
    seed: int = 1,
    executor: Executor | None = None,
) -> Limit:
    """The observed and expected CLs limits on a signal strength, with the statistic q-tilde.

    By default they are asymptotic where the test rests on enough events, and from toys elsewhere. `toys` sets the
    number of pseudo-experiments for each hypothesis and scanned value. With 0 the result is asymptotic, and not `valid`
    for few events.

    >>> from hepuq.frequentist._specification import Parameter, Sample, Scale
    >>> model = Model([Parameter("s", 1, (0, 100))], [Sample("signal", [1], [Scale("s")]), Sample("rest", [100])])
    >>> round(upper_limit(model, model.observe([100]), "s").observed, 1)
    20.9
    """
    guess = asymptotic_limit(model, data, parameter, as_number(cl, "cl"))
    holds = asymptotics_hold(model, guess.effective_events)
    if toys == 0 or (toys is None and holds):
        return replace(guess, valid=guess.valid and holds)
    drawn = int(toys or min(_TOYS * max(0.05 / (1 - guess.cl), 1), _MOST_TOYS))
    limit = _toy_limit(model, data, parameter, guess, drawn, seed, executor)
    # After a deficit, few toys of background alone reach the data.
    if toys is None and is_small(model) and not limit.errors[0] < _LIMIT_PRECISION * limit.observed:
        limit = _toy_limit(model, data, parameter, guess, drawn := 10 * drawn, seed, executor)
    if limit.scan and not np.isfinite([limit.observed, *limit.expected]).all():
        more = max(500 / (1 - guess.cl), 4 * drawn)
        warn(f"{drawn} toys do not resolve every CLs limit on {parameter}. Use {more:.0f} or more.")
    return limit


def _toy_limit(
    model: Model, data: Data, parameter: str, guess: Limit, toys: int, seed: int, executor: Executor | None
) -> Limit:
    cl, ends = guess.cl, np.array([guess.observed, *guess.expected])
    if not np.isfinite(ends).all():
        return Limit("toys", cl, math.nan, (math.nan,) * 5, False, (), guess.effective_events)
    fits = SignalFits(model, data, parameter, reach=ends.max() * _STEP ** (_EXTRA_STEPS + 1))
    steps = np.arange(-0.5, math.log(ends.max() / ends.min(), _STEP) + 1)
    scan = _toy_scan(fits, (ends.min() * _STEP**steps).tolist(), toys, seed, executor)
    for _ in range(_EXTRA_STEPS):
        lower = [scan[0].value / _STEP] if min(curves(scan[0])) <= 1 - cl else []
        higher = [scan[-1].value * _STEP] if max(scan[-1].observed, scan[-1].expected[-1]) > 1 - cl else []
        scan = sorted(scan + _toy_scan(fits, lower + higher, toys, seed, executor), key=lambda point: point.value)
    limits, errors = zip(*(_limit(scan, curve, 1 - cl) for curve in range(6)), strict=True)
    valid = math.isfinite(limits[0] + limits[3]) and all(point.valid for point in scan)
    return Limit("toys", cl, limits[0], limits[1:], valid, tuple(scan), guess.effective_events, errors)


def discovery_significance(
    model: Model,
    data: Data,
    parameter: str,
    *,
    toys: int | None = None,
    seed: int = 1,
    executor: Executor | None = None,
) -> Significance:
    """The test of background alone with the statistic q0. `toys` chooses the method, as for `upper_limit`."""
    fits = SignalFits(model, data, parameter)
    asymptotic = asymptotic_significance(fits)
    # For a large excess of many events over few, which no toys reach, sqrt(q0) is within 0.2 of the exact value.
    large = asymptotic.significance > 4.5 and effective_events(model, fits.best.values, parameter) >= MANY_EVENTS
    holds = large or asymptotics_hold(model, asymptotic.effective_events)
    if toys == 0 or (toys is None and holds):
        return replace(asymptotic, valid=asymptotic.valid and holds)
    most = _MOST_TOYS if is_small(model) else _TOYS
    sizes = [int(toys)] * 2 if toys else [int(np.clip(200 / max(asymptotic.p_value, 1e-300), _TOYS, most)), _TOYS]
    toys, truths = sizes[0], (fits.background, fits.at(1.0))
    orders = [Order({parameter: 0.0}, truth.values, sizes[i], (seed, i)) for i, truth in enumerate(truths)]
    null, signal = (drawn.t for drawn in fill_orders(fits.model, orders, executor, "Toys for the significance"))
    thresholds = np.array([asymptotic.q0, np.median(np.nan_to_num(signal, nan=0.0))])
    reached = _reaching(np.nan_to_num(null, nan=np.inf), thresholds)
    p_values = (1 + reached) / (1 + toys)
    observed, expected = np.maximum(-special.ndtri(p_values), 0.0).tolist()
    failed = int(np.isnan(null).sum() + np.isnan(signal).sum())
    return replace(
        asymptotic,
        method="toys",
        p_value=float(p_values[0]),
        significance=observed,
        expected=expected if math.isfinite(asymptotic.expected) else math.inf,
        valid=asymptotic.valid and failed <= _FAILING * toys,
        toys=toys,
        failed_toys=failed,
        p_error=math.sqrt(p_values[0] * (1 - p_values[0]) / toys),
        at_least=(bool(reached[0] == 0), bool(reached[1] == 0)),
    )


def _toy_scan(fits: SignalFits, values: Sequence[float], toys: int, seed: int, executor: Executor | None) -> list[CLs]:
    conditional = [fits.at(value) for value in values]
    orders = [
        Order({fits.parameter: value}, truth.values, toys, (seed, stream_key(value), hypothesis))
        for value, signal in zip(values, conditional, strict=True)
        for hypothesis, truth in enumerate((signal, fits.background))
    ]
    drawn = fill_orders(fits.model, orders, executor, "Toys for CLs")
    return [_toy_cls(fits, *parts) for parts in zip(conditional, drawn[::2], drawn[1::2], strict=True)]


def _toy_cls(fits: SignalFits, conditional: Fit, *hypotheses: Toys) -> CLs:
    value, toys = conditional[fits.parameter], len(hypotheses[0].t)
    observed, valid = fits.q_tilde(conditional)
    signal, background = (np.where((drawn.best[:, 0] > value) & ~drawn.failed, 0.0, drawn.t) for drawn in hypotheses)
    failed = int(np.isnan(signal).sum() + np.isnan(background).sum())
    signal, background = np.nan_to_num(signal, nan=np.inf), np.nan_to_num(background, nan=0.0)
    thresholds = np.append(observed, np.quantile(background, special.ndtr(-BANDS), method="inverted_cdf"))
    p_signal, p_background = ((1 + _reaching(q, thresholds)) / (1 + toys) for q in (signal, background))
    cls = np.minimum(p_signal / p_background, 1.0)
    errors = cls * np.sqrt((1 / p_signal + 1 / p_background - 2) / toys)
    valid = valid and fits.background.valid and failed <= _FAILING * toys
    return CLs(value, float(cls[0]), tuple(cls[1:].tolist()), valid, tuple(errors.tolist()), failed)


def _reaching(statistics: Floats, thresholds: Floats) -> Floats:
    return np.asarray((statistics[:, None] >= thresholds - TIE).sum(axis=0), dtype=float)


def _limit(scan: Sequence[CLs], curve: int, alpha: float) -> tuple[float, float]:
    """Where one curve first falls to alpha, and half the distance between where it does so plus and minus its error."""
    values, cls, errors = np.array([(p.value, curves(p)[curve], p.errors[curve]) for p in scan]).T
    excess, noise = np.log(cls / alpha), errors / cls
    limit = _crossing(values, excess)
    last = np.searchsorted(values, limit) - 1
    # The relative error of a count of toys grows as CLs falls: this is its size at the crossing.
    if math.isnan(limit) or noise[last] * math.exp(excess[last] / 2) > _FEWEST_TOYS**-0.5:
        return math.nan, math.nan
    ends = np.nan_to_num([_crossing(values, excess + sign * noise) for sign in (-1, 1)], nan=limit)
    return limit, float(np.abs(ends - limit).sum() / max(np.count_nonzero(ends - limit), 1))


def _crossing(values: Floats, excess: Floats) -> float:
    below = np.flatnonzero(excess <= 0)
    if not len(below) or below[0] == 0:
        return math.nan
    pair = [below[0], below[0] - 1]
    return float(np.interp(0.0, excess[pair], values[pair]))
