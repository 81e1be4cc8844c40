"""CLs upper limits and discovery significances from asymptotic formulae.

The statistics and their distributions are those of Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554.
CLs = p(signal + background) / p(background) is from Read, J. Phys. G 28 (2002) 2693. The parameter is a signal
strength: zero means background only, and negative values are not allowed, whatever its declared bounds.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize, special

from hepuq.core import InputError, warn
from hepuq.frequentist._binomial import check_cl
from hepuq.frequentist._few_events import effective_events, events_near
from hepuq.frequentist._fit import Fit, fit, on_bounds
from hepuq.frequentist._model import FURTHEST, Model
from hepuq.frequentist._profile import best_fit
from hepuq.frequentist._specification import Data, DefaultBounds

BANDS = np.arange(-2.0, 3.0)
"""The fluctuations of the background, in standard deviations, at which expected results are given."""
_NOTHING = 1e-20
"""The fitter keeps a factor just off zero, so a smaller count stands for none."""


@dataclass(frozen=True)
class CLs:
    """The CLs of one signal strength."""

    value: float
    observed: float
    expected: tuple[float, ...]
    """For background alone, at -2, -1, 0, +1 and +2 standard deviations."""
    valid: bool
    """Whether the fits to the data converged, and hardly any toy failed."""
    errors: tuple[float, ...] = (0.0,) * 6
    """The toy errors of `observed` and `expected`."""
    failed_toys: int = 0


@dataclass(frozen=True)
class Limit:
    """Upper limits on a signal strength. One that could not be found is NaN."""

    method: Literal["asymptotic", "toys"]
    cl: float
    observed: float
    expected: tuple[float, ...]
    """For background alone, at -2, -1, 0, +1 and +2 standard deviations."""
    valid: bool
    """Whether the method holds, the fits converged, and the observed and the median limit were found."""
    scan: tuple[CLs, ...]
    effective_events: float
    """The number of events on which the test rests. Asymptotic formulae need several."""
    errors: tuple[float, ...] = (0.0,) * 6
    """The toy errors of `observed` and `expected`."""


@dataclass(frozen=True)
class Significance:
    """The one-sided test of a signal strength of zero."""

    method: Literal["asymptotic", "toys"]
    q0: float
    p_value: float
    significance: float
    expected: float
    """The median significance for a signal strength of 1. Infinite if a bin has signal and no background."""
    valid: bool
    effective_events: float
    """The number of background events on which the test rests. Asymptotic formulae need several."""
    at_bound: tuple[str, ...]
    """The parameters that a bound other than zero holds in one of the two fits to the data."""
    toys: int = 0
    failed_toys: int = 0
    p_error: float = 0.0
    at_least: tuple[bool, bool] = (False, False)
    """Whether no toy reached the observed, or the expected, statistic: that significance is then a lower bound."""


class SignalFits:
    """The fits that all tests of one signal strength share."""

    def __init__(self, model: Model, data: Data, parameter: str, reach: float = 0.0) -> None:
        declared = model.parameters[model.index(parameter)]
        if declared.fixed or declared.constraint or declared.bounds[1] <= 0:
            raise InputError(
                f"Limits and significances need a free signal strength, but {parameter!r} is fixed, constrained or "
                "cannot be positive. Choose a normfactor that is not fixed."
            )
        self.top = max(declared.bounds[1], reach)
        self.bounded = not isinstance(declared.bounds, DefaultBounds)
        bounds = (0.0, self.top) if self.bounded else DefaultBounds(0.0, self.top)
        self.model = model.with_parameter(parameter, bounds=bounds, initial=max(declared.initial, 0.0))
        self.data, self.parameter = data, parameter
        self.background = self.at(0.0)
        self.best = best_fit(self.model, data, [parameter])

    def at(self, value: float, data: Data | None = None) -> Fit:
        model = self.model.with_parameter(self.parameter, bounds=(0.0, value)) if value > self.top else self.model
        return fit(model, self.data if data is None else data, fixed={self.parameter: value})

    @functools.cached_property
    def events(self) -> float:
        """The effective number of events behind a limit."""
        return events_near(self.model, self.background.values, self.parameter)

    def t(self, conditional: Fit) -> tuple[float, bool]:
        """The likelihood-ratio statistic of a fit to the data, and whether it can be trusted."""
        t = conditional.deviance - self.best.deviance
        return max(t, 0.0), bool(conditional.valid and self.best.valid and t > -1e-4)

    def q_tilde(self, conditional: Fit) -> tuple[float, bool]:
        """The statistic for upper limits: an excess over the tested value is no evidence against it."""
        t, valid = self.t(conditional)
        return t if self.best[self.parameter] < conditional[self.parameter] else 0.0, valid

    def cls(self, value: float) -> CLs:
        """The asymptotic CLs, with the variance from the Asimov data for the background fitted to the data."""
        q, valid = self.q_tilde(self.at(value))
        asimov = self.at(value, self.model.asimov(self.background.values))
        root, root_asimov = math.sqrt(q), math.sqrt(max(asimov.deviance, 1e-300))
        deficit = root - root_asimov if root <= root_asimov else (q - root_asimov**2) / (2 * root_asimov)
        fluctuation = np.append(-deficit, BANDS)
        observed, *expected = np.exp(
            special.log_ndtr(fluctuation - root_asimov) - special.log_ndtr(fluctuation)
        ).tolist()
        return CLs(value, observed, tuple(expected), valid and asimov.valid and self.background.valid)


def asymptotic_limit(model: Model, data: Data, parameter: str, cl: float) -> Limit:
    """The signal strengths at which CLs falls to 1 - cl. The upper bound is raised if they lie beyond it."""
    check_cl(cl)
    fits = SignalFits(model, data, parameter)
    declared = fits.top if fits.bounded else math.inf
    while 10 * fits.top <= FURTHEST and not max(curves(fits.cls(fits.top))) < 1 - cl:
        fits = SignalFits(model, data, parameter, reach=10 * fits.top)
    cls = functools.cache(fits.cls)
    limits = [_crossing(cls, curve, 1 - cl, fits.top) for curve in range(6)]
    found = [limit for limit in limits if math.isfinite(limit)]
    if len(found) < len(limits):
        warn(f"CLs stays above {1 - cl:.3g} up to {parameter} = {fits.top:g}: the data hardly constrain it.")
    elif max(limits[0], limits[3]) > declared:
        warn(f"The limit on {parameter} lies above its bound {declared:g}, which was raised to find it.")
    end = min(1.2 * max(found, default=math.inf), fits.top)
    scan = tuple(map(cls, np.linspace(end / 24, end, 24).tolist()))
    valid = math.isfinite(limits[0] + limits[3]) and all(cls(limit).valid for limit in found)
    return Limit("asymptotic", cl, limits[0], tuple(limits[1:]), valid, scan, fits.events)


def asymptotic_significance(fits: SignalFits) -> Significance:
    """Z = sqrt(q0). The expected Z is that of Asimov data at the conditional fit for a strength of 1."""
    no_background = fits.model.expected(fits.background.values) < _NOTHING
    for i in np.flatnonzero(no_background & (fits.data.counts > 0))[:1]:
        raise InputError(
            f"There are events but no background in {fits.model.bins[i]}, which would make the significance infinite. "
            "Give that bin a background estimate, or merge it with a neighbour."
        )
    q0, valid = fits.t(fits.background)
    signal = fits.at(1.0)
    mean = fits.model.asimov(signal.values)
    expected = math.inf
    if not (mean.counts[no_background] >= _NOTHING).any():
        asimov = fits.at(0.0, mean)
        expected, valid = math.sqrt(max(asimov.deviance, 0.0)), valid and asimov.valid
    z = math.sqrt(q0)
    events = effective_events(
        fits.model, fits.model.point({fits.parameter: 0.0}, fits.background.values), fits.parameter
    )
    held = [f.free & on_bounds(fits.model, f.values) & (np.abs(f.values) > 1e-6) for f in (fits.best, fits.background)]
    at_bound = tuple(itertools.compress(fits.model.names, held[0] | held[1]))
    return Significance(
        "asymptotic", q0, float(special.ndtr(-z)), z, expected, valid and signal.valid, events, at_bound
    )


def curves(point: CLs) -> tuple[float, ...]:
    """The observed CLs, then the expected ones."""
    return point.observed, *point.expected


def _crossing(cls: Callable[[float], CLs], curve: int, alpha: float, top: float) -> float:
    """The highest value below `top` at which one of the curves passes alpha."""

    def excess(value: float) -> float:
        return curves(cls(value))[curve] - alpha

    if not excess(top) < 0:
        return math.nan
    for _ in range(40):
        if excess(top / 3) > 0:
            return float(optimize.brentq(excess, top / 3, top, xtol=1e-300, rtol=1e-6))
        top /= 3
    return math.nan
