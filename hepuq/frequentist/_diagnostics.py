"""What a fit did with its nuisance parameters, and what they cost the measurement."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hepuq.frequentist._fit import Fit, covariance, fit_many, on_bounds
from hepuq.frequentist._model import Model
from hepuq.frequentist._profile import Scan, best_fit
from hepuq.frequentist._specification import Data, Floats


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
    """With every constrained nuisance held at its best fit. Free normalisations still float."""
    systematic: tuple[float, float]
    """What `statistical` leaves of `total`, in quadrature."""
    groups: Mapping[str, tuple[float, float]]
    """What holding each group alone takes from `total`, in quadrature. Correlated groups do not add up."""
    at_bound: tuple[bool, bool]
    """Whether the parameter's bound cuts the total short, so that the parts on that side are not errors."""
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

    `diagnostics` saves repeating the free fit.
    """
    diagnostics = diagnostics or diagnose(model, data)
    best, target = diagnostics.best, model.index(parameter)
    widths, found = constraints(model, data)[1], []
    for estimate in (e for e in diagnostics.estimates if e.name != parameter):
        index = model.index(estimate.name)
        steps = np.outer([estimate.error, widths[index]], [1, -1]).ravel()
        starts = np.tile(best.values, (4, 1))
        starts[:, index] = np.clip(estimate.value + np.nan_to_num(steps), *model.limits[index])
        fits = fit_many(model, data[None][np.zeros(4, int)], starts, fixed=[estimate.name])
        shifts = np.where(
            fits.valid & np.isfinite(steps), fits.values[:, target] - best.values[target], np.nan
        ).tolist()
        found.append(Impact(estimate.name, (shifts[0], shifts[1]), (shifts[2], shifts[3])))
    return tuple(sorted(found, key=lambda impact: -np.nan_to_num(np.abs(impact.postfit)).max()))


def breakdown(model: Model, data: Data, parameter: str, groups: Mapping[str, Sequence[str]] | None = None) -> Breakdown:
    """Split the likelihood-scan error into its statistical and systematic parts, and into `groups` of nuisances.

    >>> from hepuq.frequentist import NormalConstraint, Parameter, Sample, Scale
    >>> parameters = [Parameter("mu", 1, (0, 5)), Parameter("lumi", 1, (0.5, 1.5), NormalConstraint(1, 0.02))]
    >>> model = Model(parameters, [Sample("signal", [10_000], [Scale("mu"), Scale("lumi")])])
    >>> result = breakdown(model, model.observe([10_000]), "mu")
    >>> round(result.statistical[1], 3), round(result.systematic[1], 3)
    (0.01, 0.02)
    """
    scan = Scan(model, data, parameter)
    total = _distances(scan, scan.best[parameter])
    best, scans = scan.best, [scan]

    def holding(names: Sequence[str]) -> Floats:
        held = {model.index(name) for name in names if name != parameter}
        parameters = [
            replace(p, initial=float(value), fixed=p.fixed or i in held)
            for i, (p, value) in enumerate(zip(model.parameters, best.values, strict=True))
        ]
        scans.append(Scan(Model(parameters, model.samples, model.bins), data, parameter))
        return _distances(scans[-1], best[parameter])

    def removed(rest: Floats) -> tuple[float, float]:
        return _pair(np.sqrt(np.maximum(total**2 - rest**2, 0.0)))

    statistical = holding([p.name for p in model.parameters if p.constraint])
    parts = {label: removed(holding(names)) for label, names in (groups or {}).items()}
    index = model.index(parameter)
    tolerance = 1e-9 * np.ptp(model.bounds[index])
    down, up = ends = np.isclose(best[parameter] + total * [-1, 1], scan.limits, rtol=1e-12, atol=tolerance)
    found = bool(np.isfinite([*total, *statistical]).all() and np.isfinite(list(parts.values())).all())
    valid = found and all(each.valid for each in scans) and not (ends & model.open[index]).any()
    return Breakdown(
        best[parameter], _pair(total), _pair(statistical), removed(statistical), parts, (bool(down), bool(up)), valid
    )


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
    jacobian = model.jacobian(values)
    variance = np.einsum("bp,bp->b", jacobian @ np.nan_to_num(matrix), jacobian)
    undetermined = (jacobian[:, np.isnan(np.diag(matrix))] != 0).any(axis=1)
    return np.where(undetermined, math.nan, np.sqrt(np.maximum(variance, 0.0)))


def _distances(scan: Scan, centre: float) -> Floats:
    """To the ends of the segment that holds the best fit. NaN if the scan does not get back down to that fit."""
    segments = scan.below(1.0) or [(math.nan, math.nan)]
    low, high = min(segments, key=lambda segment: max(segment[0] - centre, centre - segment[1]))
    return np.array([centre - low, high - centre])


def _pair(values: Floats) -> tuple[float, float]:
    return float(values[0]), float(values[1])
