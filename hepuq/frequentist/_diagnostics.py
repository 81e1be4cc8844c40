"""What a fit did with its nuisance parameters, and what they cost the measurement."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hepuq.frequentist._fit import Fit, covariance, on_bounds, solve
from hepuq.frequentist._linearised import inverse
from hepuq.frequentist._model import Model
from hepuq.frequentist._profile import Scan, best_fit
from hepuq.frequentist._specification import Data, Floats

_IMPACT_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Estimate:
    """One free parameter at the best fit."""

    name: str
    value: float
    error: float
    """From the Hessian. NaN if the data do not determine the parameter."""
    pull: float
    """(value - auxiliary measurement) / its width. NaN without a constraint."""
    constraint: float
    """`error` / that width: below 1 where the data add to the auxiliary measurement."""
    at_bound: bool
    """If so, `error` only describes the curvature there."""


@dataclass(frozen=True)
class Impact:
    """How far the parameter of interest moves when one nuisance is held above, and below, its best fit."""

    name: str
    postfit: tuple[float, float]
    """For a step of the fitted error."""
    prefit: tuple[float, float]
    """For a step of the constraint's width. NaN without one."""


@dataclass(frozen=True)
class Diagnostics:
    """The best fit in detail."""

    best: Fit
    estimates: tuple[Estimate, ...]
    covariance: Floats
    """Among all the model's parameters; zero for fixed ones."""

    @property
    def correlation(self) -> Floats:
        """Among `estimates`."""
        matrix = self.covariance[np.ix_(self.best.free, self.best.free)]
        return np.asarray(matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix))))


@dataclass(frozen=True)
class Breakdown:
    """The distances (down, up) from the best fit to where -2 ln L has risen by 1, and their parts."""

    value: float
    total: tuple[float, float]
    statistical: tuple[float, float]
    """From the fluctuations of the counts, in control regions too. That includes what free normalisations cost."""
    systematic: tuple[float, float]
    """From those of the auxiliary measurements. It adds to `statistical` in quadrature."""
    groups: Mapping[str, tuple[float, float]]
    """From those of each group of nuisances. All groups add up to `systematic`, in quadrature."""
    at_bound: tuple[bool, bool]
    """Whether the parameter's bound or period cuts the total short, so that the parts on that side are not errors."""
    valid: bool


def diagnose(model: Model, data: Data) -> Diagnostics:
    """Fit, and give each free parameter's error, pull and correlations."""
    best = best_fit(model, data, [])
    matrix = covariance(model, data, best)
    errors, (centres, widths) = np.sqrt(np.diag(matrix)), constraints(model, data)
    at_bound = on_bounds(model, best.values)
    columns = best.values, errors, (best.values - centres) / widths, errors / widths, at_bound
    rows = zip(model.names, *(column.tolist() for column in columns), strict=True)
    return Diagnostics(best, tuple(Estimate(*row) for row, free in zip(rows, best.free, strict=True) if free), matrix)


def constraints(model: Model, data: Data) -> tuple[Floats, Floats]:
    """The value and width that its auxiliary measurement gives each parameter; NaN where there is none."""
    centres, widths = np.full((2, len(model.names)), np.nan)
    centres[model.normal], widths[model.normal] = data.auxiliary[model.normal], model.precision[model.normal] ** -0.5
    centres[model.poisson], widths[model.poisson] = data.auxiliary[model.poisson] / model.tau, model.tau**-0.5
    return centres, widths


def impacts(model: Model, data: Data, parameter: str, diagnostics: Diagnostics | None = None) -> tuple[Impact, ...]:
    """Refit with each nuisance moved in turn, and rank them by their post-fit impact. A failed refit gives NaN.

    Each refit follows the minimum of the best fit, and looks for no other. `diagnostics` saves repeating the free fit.
    """
    diagnostics = diagnostics or diagnose(model, data)
    best, target = diagnostics.best, model.index(parameter)
    widths, found = constraints(model, data)[1], []
    rows, stay = data[None][np.zeros(4, int)], np.full((1, len(model.names)), np.nan)
    for estimate in (e for e in diagnostics.estimates if e.name != parameter):
        index = model.index(estimate.name)
        steps = np.outer([estimate.error, widths[index]], [1, -1]).ravel()
        starts = np.tile(best.values, (4, 1))
        starts[:, index] += np.nan_to_num(steps)
        starts = np.clip(model.wrapped(starts), *model.limits.T)
        fits = solve(model, rows, starts, model.free([estimate.name]), stay, _IMPACT_TOLERANCE)
        moves = short_way(fits.values[:, target] - best.values[target], model.periods[target])
        shifts = np.where(fits.valid & np.isfinite(steps), moves, np.nan).tolist()
        found.append(Impact(estimate.name, (shifts[0], shifts[1]), (shifts[2], shifts[3])))
    return tuple(sorted(found, key=lambda impact: -np.nan_to_num(np.abs(impact.postfit)).max()))


def breakdown(model: Model, data: Data, parameter: str, groups: Mapping[str, Sequence[str]] | None = None) -> Breakdown:
    """Split the likelihood-scan error into its statistical and systematic parts, and into `groups` of nuisances.

    The estimate scatters because the counts do and because the auxiliary measurements do. Moving the measurement of
    nuisance k by its width s_k moves the estimate by V_pk / s_k, where V is the covariance of the fit (Pinto et al.,
    arXiv:2307.04007). Each side of the error is shared out as the squares of those moves are, for data at that
    end of the interval. Fixing nuisances would not do: with the luminosity fixed, a rate measures a coupling's square,
    and the error that is left belongs to another measurement.

    >>> from hepuq.frequentist import NormalConstraint, Parameter, Sample, Scale
    >>> parameters = [Parameter("mu", 1, (0, 5)), Parameter("lumi", 1, (0.5, 1.5), NormalConstraint(1, 0.02))]
    >>> model = Model(parameters, [Sample("signal", [10_000], [Scale("mu"), Scale("lumi")])])
    >>> result = breakdown(model, model.observe([10_000]), "mu")
    >>> round(result.statistical[1], 3), round(result.systematic[1], 3)
    (0.01, 0.02)
    """
    scan, index = Scan(model, data, parameter), model.index(parameter)
    segments, period = scan.below(1.0), float(model.periods[index])
    value = scan.best[parameter]
    total = _distances(segments, value, period)
    ends = value + total * [-1, 1]
    shares = np.full((2, len(model.names)), np.nan)
    if np.isfinite(ends).all():
        inside = np.clip(model.wrapped(model.point({parameter: ends}, [model.initial] * 2))[:, index], *scan.limits)
        shares = np.array([_auxiliary_shares(model, point, index) for point in scan.at(inside).points])

    def part(share: Floats) -> tuple[float, float]:
        return _pair(total * np.sqrt(np.clip(share, 0.0, 1.0)))

    parts = {label: part(shares[:, np.isin(model.names, names)].sum(axis=1)) for label, names in (groups or {}).items()}
    cut = np.isclose(ends, scan.limits, rtol=1e-12, atol=1e-9 * np.ptp(model.bounds[index]))
    down, up = cut = np.full(2, total.sum() > period * (1 - 1e-9)) if period else cut
    valid = bool(np.isfinite(shares).all() and scan.valid and not (cut & model.open[index]).any())
    systematic = shares.sum(axis=1)
    return Breakdown(value, _pair(total), part(1 - systematic), part(systematic), parts, (bool(down), bool(up)), valid)


def _auxiliary_shares(model: Model, point: Floats, index: int) -> Floats:
    """The share of each auxiliary measurement in the variance of one estimate, for data at `point`."""
    free, precision = model.free(), model.precision.copy()
    precision[model.poisson] = model.tau / np.maximum(point[model.poisson], 1e-300)
    row = inverse(np.nan_to_num(model.information(point) * np.outer(free, free)))[index]
    shares = row**2 * precision / row[index] if row[index] > 0 else np.zeros(len(row))
    # The parameter's own auxiliary measurement is data on it, as the counts are.
    return np.where(np.arange(len(row)) == index, 0.0, shares)


def arcs(segments: Sequence[tuple[float, float]], period: float) -> list[tuple[float, float]]:
    """The segments of an interval, where two that meet across the end of a period are one that reaches beyond it.

    >>> arcs([(-2.0, -1.5), (0.0, 0.5), (1.0, 2.0)], period=4.0)
    [(0.0, 0.5), (1.0, 2.5)]
    """
    if period and len(segments) > 1 and segments[-1][1] - segments[0][0] > period * (1 - 1e-9):
        return [*segments[1:-1], (segments[-1][0], segments[0][1] + period)]
    return list(segments)


def with_room(model: Model, data: Data, parameter: str) -> Model:
    """The model with its default bounds moved to where the likelihood is negligible, for methods that integrate it."""
    diagnostics = diagnose(model, data)
    # A free factor has a Poisson tail, which reaches further than a constraint's.
    sigmas = np.where(np.isnan(constraints(model, data)[1]), 10.0, 5.0)
    steps = sigmas * np.nan_to_num(np.sqrt(np.diag(diagnostics.covariance)))
    lows, highs = diagnostics.best.values - steps, diagnostics.best.values + steps
    if model.open[index := model.index(parameter)].any():
        lows[index], highs[index] = np.ravel(Scan(model, data, parameter).below(25.0))[[0, -1]]
    return model.reaching(lows, highs)


def yield_errors(model: Model, values: Floats, matrix: Floats) -> Floats:
    """The error on each bin's total, propagated linearly from the covariance `matrix` of the parameters."""
    return propagated(model.jacobian(values), matrix)


def propagated(jacobian: Floats, matrix: Floats) -> Floats:
    """The error of each row's quantity, or NaN if it depends on a parameter whose variance is."""
    variance = np.einsum("bp,bp->b", jacobian @ np.nan_to_num(matrix), jacobian)
    undetermined = (jacobian[:, np.isnan(np.diag(matrix))] != 0).any(axis=1)
    return np.where(undetermined, math.nan, np.sqrt(np.maximum(variance, 0.0)))


def _distances(segments: Sequence[tuple[float, float]], centre: float, period: float) -> Floats:
    """To the ends of the segment that holds the best fit. NaN if the scan does not get back down to that fit."""
    found = np.array(arcs(segments, period) or [(math.nan, math.nan)])
    half, offset = np.ptp(found, axis=1) / 2, short_way(centre - found.mean(axis=1), period)
    own = np.argmin(np.abs(offset) - half)
    whole = period and half[own] > period / 2 * (1 - 1e-9)
    return np.asarray(half[own] + (0.0 if whole else offset[own]) * np.array([1, -1]))


def short_way(differences: Floats, period: float) -> Floats:
    """Differences of angles, between minus and plus half a period. A period of 0 is none."""
    return np.asarray(differences - period * np.round(differences / period)) if period else differences


def _pair(values: Floats) -> tuple[float, float]:
    return float(values[0]), float(values[1])
