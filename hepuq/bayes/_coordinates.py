"""Coordinates in which a posterior is nearly a standard normal around each of its modes.

They only make sampling cheap. Each map is one-to-one and its Jacobian is counted, so a poor choice changes no answer.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy import special

from hepuq.bayes._belief import Array
from hepuq.bayes._density import volumes
from hepuq.bayes._marginal import Laplace, Target
from hepuq.bayes._panels import grid_points
from hepuq.frequentist import Data

_DEGREE = 4
_ANCHORS = 128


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


@dataclass(frozen=True, eq=False)
class Coordinates:
    """couplings = soft(coupling_root v) and nuisances = soft(ridge(couplings) + nuisance_root u)."""

    target: Target
    coupling_root: Array
    coupling_bounds: SoftBounds
    ridge: Ridge
    nuisance_root: Array
    nuisance_bounds: SoftBounds

    @classmethod
    def around(cls, target: Target, data: Data, marginal: Laplace) -> Self:
        model, nuisances = target.model, target.nuisances
        anchors = target.best_values(data, _spread_over(marginal))
        information = np.mean([_information(target, data, point) for point in anchors[8::16]], axis=0)
        return cls(
            target,
            *_whitening(_sharpness(marginal), target.bounds),
            Ridge.through(anchors[:, target.couplings], anchors[:, nuisances]),
            *_whitening(information, model.bounds[nuisances]),
        )

    def v_of(self, couplings: Array) -> Array:
        return np.asarray(np.linalg.solve(self.coupling_root, self.coupling_bounds.inverse(couplings)), dtype=float)

    def couplings_of(self, v: Array) -> Array:
        return self.coupling_bounds(v @ self.coupling_root.T)[0]

    def parameters(self, couplings: Array, u: Array) -> tuple[Array, Array, Array]:
        """All the model's parameters, with the log slopes of the nuisances' bounds and their derivatives."""
        nuisances, log_slope, derivative = self.nuisance_bounds(self.ridge(couplings) + u @ self.nuisance_root.T)
        values = np.empty((*nuisances.shape[:-1], len(self.target.model.names)))
        values[...] = self.target.model.initial
        values[..., self.target.couplings] = couplings
        values[..., self.target.nuisances] = nuisances
        return values, log_slope, derivative

    def log_density(self, data: Data, couplings: Array, u: Array) -> Array:
        """The log posterior density in (couplings, u), up to a constant. Leading axes broadcast."""
        values, log_slope, _ = self.parameters(couplings, u)
        deviance = self.target.model.deviance(values, data)
        return np.asarray(self.target.log_prior(couplings) - deviance / 2 + log_slope.sum(axis=-1))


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


def _whitening(precision: Array, bounds: Array) -> tuple[Array, SoftBounds]:
    """A square root of the covariance, and bounds as soft as the standard deviations."""
    # The variance of the flat prior is all that limits a parameter that the data say nothing about.
    precision = precision + np.diag(12 / np.diff(bounds)[:, 0] ** 2)
    root = np.linalg.inv(np.linalg.cholesky(precision)).T
    return root, SoftBounds(bounds[:, 0], bounds[:, 1], np.linalg.norm(root, axis=1))
