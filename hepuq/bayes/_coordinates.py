"""Coordinates in which a posterior is nearly a standard normal around each of its modes.

They only make sampling cheap. Each map is one-to-one and its Jacobian is counted, so a poor choice changes no answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from hepuq.bayes._belief import Array
from hepuq.bayes._density import volumes
from hepuq.bayes._marginal import Laplace, Target
from hepuq.bayes._panels import grid_points
from hepuq.frequentist import Data, compiled_descent

_DEGREE = 4
_ANCHORS = 128
_PINNED = 5.0  # how many times narrower than its prior the data must make a nuisance, with all others held


@dataclass(frozen=True, eq=False)
class SoftBounds:
    """Maps all real numbers into (lower, upper). It is the identity except within a few `scale` of a bound."""

    lower: Array
    upper: Array
    scale: Array

    def __call__(self, y: Array) -> tuple[Array, Array, Array]:
        """The bounded values, the logarithm of their slope, and its derivative."""
        below, above = (self.lower - y) / self.scale, (y - self.upper) / self.scale
        soft_below, soft_above = np.logaddexp(0, below), np.logaddexp(0, above)
        log_slope = np.log1p(-np.exp(below + above)) - soft_below - soft_above
        values = np.clip(y + self.scale * (soft_below - soft_above), self.lower, self.upper)
        return values, log_slope, (special.expit(below) - special.expit(above)) / self.scale

    def inverse(self, x: Array) -> Array:
        gaps = np.maximum(np.array([x - self.lower, self.upper - x]) / self.scale, 1e-15)
        above_lower, below_upper = np.log(-np.expm1(-gaps))
        return np.asarray(x + self.scale * (above_lower - below_upper))


@dataclass(frozen=True, eq=False)
class Ridge:
    """The best nuisances as polynomials in the couplings.

    A term in c^2 bends the valley of the likelihood, and tilts it in opposite ways at two modes. Measuring the
    nuisances from this ridge undoes both.
    """

    origin: Array
    unit: Array
    powers: Array
    coefficients: Array

    @classmethod
    def through(cls, couplings: Array, nuisances: Array) -> Self:
        powers = np.array([p for p in product(range(_DEGREE + 1), repeat=couplings.shape[1]) if sum(p) <= _DEGREE])
        origin, unit = couplings.mean(axis=0), couplings.std(axis=0)
        terms = (((couplings - origin) / unit)[:, None] ** powers).prod(axis=-1)
        return cls(origin, unit, powers, np.linalg.lstsq(terms, nuisances, rcond=1e-8)[0])

    def __call__(self, couplings: Array) -> Array:
        t = (couplings - self.origin) / self.unit
        return np.asarray((t[..., None, :] ** self.powers).prod(axis=-1) @ self.coefficients)

    def slopes(self, couplings: Array) -> Array:
        """The derivatives (couplings, nuisances) at one point."""
        lowered = np.maximum(self.powers - np.eye(len(couplings))[:, None], 0)
        terms = (((couplings - self.origin) / self.unit) ** lowered).prod(axis=-1)
        return np.asarray((terms * self.powers.T / self.unit[:, None]) @ self.coefficients)


class Place(NamedTuple):
    values: Array
    """All the model's parameters."""
    log_slope: Array
    """Of the nuisances' soft bounds, as is its `derivative`."""
    derivative: Array
    sheet: Array | None
    """The parameters with the pinned nuisances at their best values, if there are any."""


@dataclass(frozen=True, eq=False)
class Coordinates:
    """couplings = soft(coupling_root v) and nuisances = soft(ridge(couplings) + nuisance_root u).

    Data that fix a rate far better than its normalisations do confine the posterior to a thin, curved sheet. Then some
    nuisances are `pinned`: each is measured from its best value given all the others, in place of the ridge. That lays
    the sheet flat, and changes no volume.
    """

    target: Target
    data: Data
    coupling_root: Array
    coupling_bounds: SoftBounds
    ridge: Ridge
    nuisance_root: Array
    nuisance_bounds: SoftBounds
    pinned: NDArray[np.bool_]
    """Among the nuisances."""

    @classmethod
    def around(cls, target: Target, data: Data, marginal: Laplace, tolerance: float) -> "Coordinates":
        """Pinning costs a fit for each point. It is tried if the log density is off a normal's by the `tolerance`."""
        points = _spread_over(marginal)
        anchors, bounds = target.best_values(data, points), target.model.bounds[target.nuisances]
        informations = np.array([_information(target, data, point) + _flat(bounds) for point in anchors[8::16]])
        ridge = Ridge.through(points, anchors[:, target.nuisances])
        couplings = _softened(_root(_sharpness(marginal) + _flat(target.bounds)), target.bounds)

        def pinning(pinned: NDArray[np.bool_]) -> Coordinates:
            return cls(target, data, *couplings, ridge, *_softened(_split_root(informations, pinned), bounds), pinned)

        plain = pinning(np.zeros(len(bounds), bool))
        if (scatter := plain._scatter(points)) < tolerance:
            return plain
        choices = [pinning(pinned) for pinned in np.unique([_pinned(target, each) for each in informations], axis=0)]
        scatters = [choice._scatter(points) for choice in choices]
        return choices[np.argmin(scatters)] if min(scatters) < scatter / 2 else plain

    def v_of(self, couplings: Array) -> Array:
        return np.asarray(np.linalg.solve(self.coupling_root, self.coupling_bounds.inverse(couplings)), dtype=float)

    def couplings_of(self, v: Array) -> Array:
        return self.coupling_bounds(v @ self.coupling_root.T)[0]

    def place(self, couplings: Array, u: Array) -> Place:
        """Leading axes broadcast."""
        centre, offset, sheet = self.ridge(couplings), u @ self.nuisance_root.T, None
        if self.pinned.any():
            start = self._values(couplings, self.nuisance_bounds(centre + offset * ~self.pinned)[0])
            sheet = self._descent(start)
            centre = np.where(self.pinned, sheet[..., self.target.nuisances], centre)
        nuisances, log_slope, derivative = self.nuisance_bounds(centre + offset)
        return Place(self._values(couplings, nuisances), log_slope, derivative, sheet)

    def log_density(self, couplings: Array, u: Array) -> Array:
        """The log posterior density in (couplings, u), up to a constant. Leading axes broadcast."""
        place = self.place(couplings, u)
        deviance = self.target.model.deviance(place.values, self.data)
        return np.asarray(self.target.log_prior(couplings) - deviance / 2 + place.log_slope.sum(axis=-1))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_descent"}

    @cached_property
    def _descent(self) -> Callable[[Array], Array]:
        model = self.target.model
        return compiled_descent(
            model, self.data, np.isin(np.arange(len(model.names)), self.target.nuisances[self.pinned])
        )

    def _values(self, couplings: Array, nuisances: Array) -> Array:
        values = np.empty((*nuisances.shape[:-1], len(self.target.model.names)))
        values[...] = self.target.model.initial
        values[..., self.target.couplings] = couplings
        values[..., self.target.nuisances] = nuisances
        return values

    def _scatter(self, points: Array) -> float:
        """How far the log density in u is from a standard normal's, at these couplings and somewhat wide draws."""
        u = np.random.default_rng(0).normal(0, 1.3, (len(points), len(self.pinned)))
        best = self.target.model.deviance(self.target.best_values(self.data, points), self.data)
        with np.errstate(invalid="ignore"):
            excess = self.log_density(points, u) - self.target.log_prior(points) + (best + (u * u).sum(axis=1)) / 2
        excess = excess[np.isfinite(excess)]
        return float(np.quantile(np.abs(excess - np.median(excess)), 0.95)) if excess.size else np.inf


def _spread_over(marginal: Laplace) -> Array:
    """Points that cover the posterior and its tails, at even quantiles of the square root of its density."""
    axes = marginal.table.axes
    cumulative = np.cumsum(np.sqrt(marginal.density) * volumes(axes))
    return grid_points(axes)[np.searchsorted(cumulative, (np.arange(_ANCHORS) + 0.5) / _ANCHORS * cumulative[-1])]


def _sharpness(marginal: Laplace) -> Array:
    """E[grad ln p grad ln p^T]: the inverse covariance of a normal, which for several modes is that within a mode."""
    axes = marginal.table.axes
    slopes = np.array([np.gradient(np.sqrt(marginal.density), x, axis=i).ravel() for i, x in enumerate(axes)])
    return np.asarray(4 * (slopes * volumes(axes).ravel()) @ slopes.T)


def _information(target: Target, data: Data, best: Array) -> Array:
    """The precision of the nuisances around their best values.

    Against a bound the Fisher information is no guide: it may be infinite, or the slope may matter more. Such a
    nuisance is moved inwards until the deviance has risen by 1, and that distance limits its spread.
    """
    model, nuisances = target.model, target.nuisances
    lower, upper = model.bounds[nuisances].T
    point = best.copy()
    point[nuisances] = np.clip(best[nuisances], lower + 1e-12 * (upper - lower), upper - 1e-12 * (upper - lower))
    gap = np.minimum(point[nuisances] - lower, upper - point[nuisances])
    slopes = np.zeros(len(nuisances))
    for i in np.flatnonzero(gap**2 * np.diag(model.information(point))[nuisances] < 0.25):
        steps = ((lower[i] + upper[i]) / 2 - best[nuisances[i]]) * np.geomspace(1, 1e-10, 64)
        ladder = best + steps[:, None] * (np.arange(len(best)) == nuisances[i])
        step = steps[np.argmax(model.deviance(ladder, data) < model.deviance(best, data) + 1)]
        point[nuisances[i]] += step
        slopes[i] = 0.5 / max(abs(step), gap[i])
    return np.asarray(model.information(point)[np.ix_(nuisances, nuisances)] + np.diag(slopes**2))


def _flat(bounds: Array) -> Array:
    """The precision of flat priors, which is all that limits a parameter that the data say nothing about."""
    return np.diag(12 / np.diff(bounds)[:, 0] ** 2)


def _root(precision: Array) -> Array:
    """A square root of the covariance."""
    return np.asarray(np.linalg.inv(np.linalg.cholesky(precision)).T)


def _softened(root: Array, bounds: Array) -> tuple[Array, SoftBounds]:
    """With bounds as soft as the standard deviations."""
    return root, SoftBounds(bounds[:, 0], bounds[:, 1], np.linalg.norm(root, axis=1))


def _split_root(informations: Array, pinned: NDArray[np.bool_]) -> Array:
    """That of the pinned nuisances given the rest, and of the rest with the pinned ones integrated out."""
    own, rest, both = np.ix_(pinned, pinned), np.ix_(~pinned, ~pinned), np.ix_(pinned, ~pinned)
    root = np.zeros_like(informations[0])
    root[own] = _root(informations.mean(axis=0)[own])
    root[rest] = _root(np.mean([i[rest] - i[both].T @ np.linalg.solve(i[own], i[both]) for i in informations], axis=0))
    return root


def _pinned(target: Target, information: Array) -> NDArray[np.bool_]:
    """One nuisance for each direction that the data fix tightly: the one that moves it most, for its prior's width."""
    model, nuisances = target.model, target.nuisances
    prior = model.precision.copy()
    prior[model.poisson] = model.tau / np.maximum(model.initial[model.poisson], 1.0)
    widths = (prior[nuisances] + np.diag(_flat(model.bounds[nuisances]))) ** -0.5
    triangle, order = linalg.qr(np.linalg.cholesky(information).T * widths, mode="r", pivoting=True)
    return np.isin(np.arange(len(nuisances)), order[np.abs(np.diag(triangle)) > _PINNED])
