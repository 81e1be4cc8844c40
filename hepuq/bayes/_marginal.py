"""The posterior of the couplings on a grid, with the nuisances integrated out by Laplace's method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hepuq._errors import InputError
from hepuq.bayes._belief import Array
from hepuq.bayes._density import marginalised, mass_above, normalised
from hepuq.bayes._panels import Tabulated, tabulate
from hepuq.bayes._prior import Prior
from hepuq.frequentist._fit import fit_many
from hepuq.frequentist._model import Model
from hepuq.frequentist._specification import Data

# Seven standard deviations. A pseudo-experiment has over 1% of its probability beyond that about once in 300,000.
_WINDOW_DEPTH = 24.5
_COVERAGE_DEPTH = 8.0
_FITS_AT_ONCE = 20_000
_ZERO = 1e-4


@dataclass(frozen=True, eq=False)
class Target:
    """A likelihood with a prior on one or two of its parameters, the couplings.

    The prior of every other parameter is flat between its bounds, so its constraint term acts as its prior.
    """

    model: Model
    priors: Mapping[str, Prior]
    couplings: NDArray[np.intp] = field(repr=False)
    nuisances: NDArray[np.intp] = field(repr=False)

    @classmethod
    def of(cls, model: Model, priors: str | Sequence[str] | Mapping[str, Prior]) -> Target:
        if not isinstance(priors, Mapping):
            priors = dict.fromkeys([priors] if isinstance(priors, str) else priors, Prior())
        if len(priors) not in (1, 2):
            raise InputError(f"A posterior is on one coupling or two, not {len(priors)}. The others are nuisances.")
        for name, prior in priors.items():
            if prior.range is not None:
                start = float(np.clip(model.initial[model.index(name)], *prior.range))
                model = model.with_parameter(name, bounds=prior.range, initial=start)
            if not model.free()[model.index(name)]:
                raise InputError(f"The parameter {name!r} is fixed in the model, so it has no posterior.")
        couplings = np.array([model.index(name) for name in priors])
        return cls(model, dict(priors), couplings, np.flatnonzero(model.free(priors)))

    @property
    def bounds(self) -> Array:
        return np.asarray(self.model.bounds[self.couplings])

    def log_prior(self, points: Array) -> Array:
        means, widths = np.array([(prior.mean, prior.std) for prior in self.priors.values()]).T
        return np.asarray(-0.5 * (((points - means) / widths) ** 2).sum(axis=-1))

    def best_values(self, data: Data, points: Array) -> Array:
        """All parameters (points, parameters) where the likelihood is largest for each point's couplings."""
        start = np.tile(self.model.initial, (len(points), 1))
        start[:, self.couplings] = points
        return np.asarray(fit_many(self.model, _repeated(data, len(points)), start, fixed=self.priors).values)


@dataclass(frozen=True, eq=False)
class Laplace:
    """The marginal posterior for one dataset, with what makes it doubtful."""

    table: Tabulated
    density: Array
    problems: tuple[str, ...]


def laplace(target: Target, data: Data, *, depth: float = _WINDOW_DEPTH) -> Laplace:
    """p(c | data) proportional to prior(c) L(c, best nuisances at c) / sqrt(det H(c)).

    H is the Hessian of -ln L in the nuisances (Tierney and Kadane, J. Am. Stat. Assoc. 81 (1986) 82). This is exact
    where the likelihood is normal in the nuisances, whatever its shape in c.
    """
    seen: list[tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]] = []

    def log_density(points: Array) -> Array:
        start = np.tile(target.model.initial, (len(points), 1))
        start[:, target.couplings] = points
        seen.append(_log_marginal(target, _repeated(data, len(points)), start))
        return seen[-1][0][None]

    table = tabulate(log_density, target.bounds, depth=depth)
    if not np.isfinite(table.log_density).any():
        raise InputError(
            f"The data have probability 0 wherever {' and '.join(target.priors)} was tried. "
            "Narrow the prior's range to where every prediction is positive."
        )
    values, failed, bounded = map(np.concatenate, zip(*seen, strict=True))
    doubts = {
        "the posterior has finer structure than its grid": not table.resolved,
        "a fit of the nuisances failed where the posterior is not small": failed[values > values.max() - 8].any(),
        "a nuisance is at its bound, where Laplace's method does not hold": bounded[values > values.max() - 3].any(),
    }
    density = normalised(table.axes, np.exp(table.log_density[0]))
    return Laplace(table, density, tuple(doubt for doubt, raised in doubts.items() if raised))


def credibility(target: Target, datasets: Data, name: str, value: float) -> Array:
    """For each of many similar datasets, the least credibility whose densest region holds this value of a coupling.

    It is NaN where the posterior could not be computed.
    """
    size, axis = len(datasets.counts), list(target.priors).index(name)
    typical = Data(datasets.counts.mean(axis=0), datasets.auxiliary.mean(axis=0))

    def log_density(points: Array) -> Array:
        starts = target.best_values(typical, points)
        blocks = np.array_split(starts, -(-len(points) * size // _FITS_AT_ONCE))
        return np.concatenate([_for_each(target, datasets, block) for block in blocks if len(block)], axis=1)

    window = laplace(target, typical).table.window(_WINDOW_DEPTH)
    table = tabulate(log_density, window, panels=2, depth=_COVERAGE_DEPTH)
    grid = table.axes[axis]
    with np.errstate(invalid="ignore"):
        densities = marginalised(table.axes, normalised(table.axes, np.exp(table.log_density)), axis)
    levels = np.array([np.interp(value, grid, density, left=0, right=0) for density in densities])
    return mass_above(grid, densities, levels)


def _for_each(target: Target, datasets: Data, starts: Array) -> Array:
    """The log posterior (datasets, starts)."""
    size = len(datasets.counts)
    rows = np.tile(np.arange(size), len(starts))
    return _log_marginal(target, datasets[rows], np.repeat(starts, size, axis=0))[0].reshape(-1, size).T


def _log_marginal(target: Target, data: Data, start: Array) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
    """Row by row: the log posterior, whether the fit failed, and whether it ended with a nuisance at a bound."""
    fits = fit_many(target.model, data, start, fixed=target.priors)
    possible, log_determinant = np.isfinite(fits.deviance), fits.log_determinant
    at_bound = (fits.values[:, target.nuisances, None] == target.model.bounds[target.nuisances]).any(axis=(1, 2))
    for row in np.flatnonzero(possible & (at_bound | _emptied(target.model, data, fits.values))):
        corrected = _log_determinant_at_wall(target, data[row], fits.values[row])
        at_bound[row] |= abs(corrected - log_determinant[row]) > 1
        log_determinant[row] = corrected
    values = target.log_prior(start[:, target.couplings]) - (fits.deviance + log_determinant) / 2
    return np.where(np.isfinite(values), values, -np.inf), ~fits.valid, at_bound


def _emptied(model: Model, data: Data, values: Array) -> NDArray[np.bool_]:
    """The rows in which the fit drove the prediction for an empty bin, or an empty auxiliary count, to zero."""
    empty = (data.counts == 0) & (model.expected(model.initial) > _ZERO)
    rows = np.flatnonzero(empty.any(axis=1))
    if rows.size:
        empty[rows] &= model.expected(values[rows]) < _ZERO
    return np.asarray(empty.any(axis=1) | (values[:, model.poisson] * model.tau < _ZERO).any(axis=1))


def _log_determinant_at_wall(target: Target, data: Data, values: Array) -> float:
    """ln det H where the best nuisances lie against a wall, and the fitter's own Hessian holds its barrier.

    Away from a wall the likelihood falls as exp(-g x), whose integral 1 / g is that of a normal of precision 2 pi g^2.
    """
    model, free = target.model, target.nuisances
    counts, jacobian = model.expected(values), model.jacobian(values)[:, free]
    weights = np.where(data.counts > 0, data.counts / np.maximum(counts, _ZERO) ** 2, 2 * np.pi * (counts < _ZERO))
    at_bound = np.isclose(values[:, None], model.bounds, rtol=0, atol=_ZERO).any(axis=1)
    diagonal = model.precision + 2 * np.pi * np.where(at_bound, model.gradient(values, data) / 2, 0) ** 2
    diagonal[model.poisson] += data.auxiliary[model.poisson] / np.maximum(values[model.poisson], _ZERO) ** 2
    flat_prior = 2 * np.pi / np.diff(model.bounds[free])[:, 0] ** 2
    return float(np.linalg.slogdet(jacobian.T * weights @ jacobian + np.diag(diagonal[free] + flat_prior))[1])


def _repeated(data: Data, times: int) -> Data:
    return Data(np.tile(data.counts, (times, 1)), np.tile(data.auxiliary, (times, 1)))
