"""Markov chains for the hierarchical shallow network of Mueller and Rios Insua, Neural Computation 10 (1998) 749.

    y = linear . x + sum_j beta_j logistic(gamma_j . x) + Normal(0, 1 / tau)
    beta_j ~ Normal(mu_beta, 1 / tau_beta),  gamma_j ~ Normal(mu_gamma, inverse of omega)

Each term is a signed mean over the images of the event. The first axis of every array runs over the chains, which
advance together, so that numpy's cost for each call is shared.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hepuq.core import InputError
from hepuq.uncertainty import Floats, logistic

Matrices = NDArray[Any]
"""(chains, rows, columns)."""

_SMALLEST_STEP = 0.15
_JUMPS_PER_SWEEP = 3


@dataclass(frozen=True)
class Hyperprior:
    """Hyperpriors, for inputs and a target of unit variance. Gamma priors are (shape, rate)."""

    fewest_units: int
    most_units: int
    size_ratio: float = 0.7
    """p(M + 1) / p(M) of the geometric prior on the number of hidden units."""
    noise_precision: tuple[float, float] = (1.0, 0.001)
    beta_precision: tuple[float, float] = (2.0, 8.0)
    gamma_variance: float = 2.0
    """The variance of gamma_j . x about mu_gamma . x at the prior mean of omega. That of mu_gamma . x is 1."""
    extra_degrees: int = 10
    """The Wishart prior of omega has this many degrees of freedom more than it has rows."""

    @property
    def variable(self) -> bool:
        """Whether the size varies. Only then is there a linear term."""
        return self.fewest_units < self.most_units

    @property
    def size_probabilities(self) -> Floats:
        """p(M) for M = 0 ... most_units."""
        sizes = np.arange(self.most_units + 1)
        terms = np.where(sizes >= self.fewest_units, self.size_ratio**sizes, 0.0)
        return np.asarray(terms / terms.sum())


@dataclass(frozen=True)
class _Regression:
    """The normal conditional of the output weights, and the likelihood with them integrated out."""

    mean: Floats
    covariance: Matrices
    log_evidence: Floats
    """Minus infinity where negative weights leave the conditional improper."""


@dataclass(frozen=True)
class _Local:
    """The posterior of one gamma_j near one value: its density, and a Gaussian fitted to it."""

    log_density: Floats
    newton_step: Floats
    root: Floats
    """The Cholesky factor of the Gauss-Newton curvature."""


class Chains:
    """Metropolis-within-Gibbs chains, with reversible jumps if the prior lets the size vary.

    `inputs` is (events, images, inputs). `targets` is (chains, events), so each chain may have data of its own. Each
    event's likelihood is raised to the power `counts`. The chains start from draws of the prior, with tau = 1.
    """

    def __init__(
        self, inputs: Floats, signs: Floats, targets: Floats, counts: Floats, prior: Hyperprior, rng: Generator
    ) -> None:
        self.counts, self.prior = counts, prior
        self._inputs = np.ascontiguousarray(inputs.transpose(1, 2, 0))
        self._signs, self._targets, self._rng = signs / len(signs), targets, rng
        chains, width = len(targets), inputs.shape[-1]
        self._all = np.arange(chains)
        self._linear = width if prior.variable else 0
        self.improper = 0
        """How many proposals negative weights made improper."""
        self.tau = np.ones(chains)
        self.tau_beta, self.omega = np.ones(chains), np.tile(np.eye(width), (chains, 1, 1))
        self.gamma = np.zeros((chains, prior.most_units, width))
        self.coefficients = np.zeros((chains, self._linear + prior.most_units))
        # With no units, the hyperparameters' conditionals are their priors.
        self.size = np.zeros(chains, dtype=np.int64)
        self._draw_beta_hyperparameters()
        self._draw_gamma_hyperparameters()
        self.size = rng.choice(prior.most_units + 1, chains, p=prior.size_probabilities)
        self._design = np.zeros((*self.coefficients.shape, len(inputs)))
        self._design[:, : self._linear] = np.tensordot(self._signs, self._inputs, 1)[: self._linear]
        for unit in range(prior.most_units):
            self.gamma[:, unit] = self._gamma_from_prior()
            self._design[:, self._linear + unit] = self._unit(self.gamma[:, unit]) * (unit < self.size)[:, None]

    @property
    def linear(self) -> Floats:
        """The linear term's weights; zeros in a network of fixed size."""
        return self.coefficients[:, : self._linear] if self._linear else np.zeros_like(self.mu_gamma)

    @property
    def beta(self) -> Floats:
        """The output weights, with 0 for a unit that is not in use."""
        return self.coefficients[:, self._linear :] * self._used

    @property
    def fitted(self) -> Floats:
        """The network's value for each event."""
        return _times(self._design.mT, self.coefficients)

    @property
    def _used(self) -> NDArray[np.bool_]:
        return np.arange(self.prior.most_units) < self.size[:, None]

    def sweep(self) -> None:
        """Update everything once. The moves that integrate beta out come first, and beta is redrawn right after."""
        for unit in range(self.size.max()):
            self._move(slice(unit, unit + 1))
        self._move(slice(None))  # units that make up for each other can only move far together
        for _ in range(_JUMPS_PER_SWEEP if self.prior.variable else 0):
            self._jump()
        self._draw_coefficients()
        self._draw_noise()
        self._draw_beta_hyperparameters()
        self._draw_gamma_hyperparameters()

    def _move(self, units: slice) -> None:
        """A Metropolis-Hastings step for some gamma_j, from the local Gaussian (Gamerman, Stat. Comput. 7 (1997) 57).

        The step size is drawn afresh, so nothing is tuned. Where the posterior is Gaussian, as it is for a unit that is
        not in use, the proposal cancels it exactly.
        """
        step = _SMALLEST_STEP ** self._rng.random((len(self._all), 1))
        pull = 1 - np.sqrt(1 - step**2)
        gamma, design = self.gamma[:, units], self._design.copy()
        here = self._local(gamma, units, design)
        scatter = step * _solve(here.root.mT, self._rng.standard_normal(here.newton_step.shape))
        change = pull * here.newton_step + scatter
        proposed = gamma + change.reshape(gamma.shape)
        there = self._local(proposed, units, design)
        forth = _log_proposal(scatter, here.root, step)
        back = _log_proposal(-change - pull * there.newton_step, there.root, step)
        accepted = self._accept(there.log_density + back, here.log_density + forth)
        self.gamma[accepted, units] = proposed[accepted]
        self._design[accepted] = design[accepted]

    def _local(self, gamma: Floats, units: slice, design: Floats) -> _Local:
        """Expand the posterior about `gamma`, (chains, units, inputs), whose hidden units are written into `design`."""
        chains, count, width = gamma.shape
        rows = np.arange(self._linear, design.shape[1])[units]
        activations = self._activations(gamma) * self._used[:, units, None]
        design[:, rows] = np.tensordot(self._signs, activations, 1)
        fit = self._regress(design)
        slopes = self._signs[:, None, None, None] * activations * (1 - activations)
        jacobian = np.einsum("gcun,gdn->cudn", slopes, self._inputs).reshape(chains, count * width, -1)
        weighted = jacobian * (self.tau[:, None, None] * self.counts)
        owners = rows.repeat(width)
        beta, overlap = fit.mean[:, owners], weighted @ design.mT
        prior_precision = np.kron(np.eye(count)[None], self.omega)
        offset = (gamma - self.mu_gamma[:, None]).reshape(chains, -1)
        restoring = _times(prior_precision, offset)
        residuals = self._targets - _times(design.mT, fit.mean)
        gradient = beta * _times(weighted, residuals) - (overlap * fit.covariance[:, owners]).sum(axis=2) - restoring
        # The second term is what refitting the output weights absorbs.
        information = weighted @ jacobian.mT - overlap @ fit.covariance @ overlap.mT
        moments = beta[:, None] * beta[..., None] + fit.covariance[:, owners][..., owners]
        curvature, root, _ = _factorise(prior_precision + moments * information, prior_precision)
        return _Local(fit.log_evidence - (offset * restoring).sum(axis=1) / 2, _solve(curvature, gradient), root)

    def _jump(self) -> None:
        """Add a unit drawn from its prior or remove one, with equal chance (Green, Biometrika 82 (1995) 711).

        The new unit's prior cancels its proposal, which leaves the ratio of evidences times that of the size priors.
        """
        self._shuffle_last_unit()
        birth = self._rng.random(len(self._all)) < 0.5
        size = self.size + np.where(birth, 1, -1)
        allowed = (size >= self.prior.fewest_units) & (size <= self.prior.most_units)
        unit = np.clip(np.minimum(size, self.size), 0, self.prior.most_units - 1)
        gamma, design = self._gamma_from_prior(), self._design.copy()
        design[self._all, self._linear + unit] = self._unit(gamma) * birth[:, None]
        accepted = allowed & self._accept(
            self._regress(design).log_evidence + self._log_size_prior(size),
            self._regress(self._design).log_evidence + self._log_size_prior(self.size),
        )
        self.size[accepted] = size[accepted]
        self.gamma[accepted, unit[accepted]] = gamma[accepted]
        self._design[accepted] = design[accepted]

    def _log_size_prior(self, size: NDArray[np.int64]) -> Floats:
        return np.asarray(size * np.log(self.prior.size_ratio))

    def _shuffle_last_unit(self) -> None:
        """Units are exchangeable, so swapping a random one into the last place leaves the posterior as it is."""
        last = np.maximum(self.size - 1, 0)
        pair = np.stack([last, self._rng.integers(last + 1)])
        self.gamma[self._all, pair] = self.gamma[self._all, pair[::-1]]
        self._design[self._all, self._linear + pair] = self._design[self._all, self._linear + pair[::-1]]

    def _accept(self, proposed: Floats, current: Floats) -> NDArray[np.bool_]:
        self.improper += int(np.isneginf(proposed).sum())
        return proposed > current - self._rng.exponential(size=len(current))

    def _regress(self, design: Floats) -> _Regression:
        """An unused unit is a row of zeros. Its weight keeps its prior, and drops out of the evidence."""
        is_beta = np.arange(design.shape[1]) >= self._linear
        prior_precision = np.where(is_beta, self.tau_beta[:, None], 1.0)
        prior_mean = np.where(is_beta, self.mu_beta[:, None], 0.0)
        weighted = design * (self.tau[:, None, None] * self.counts)
        diagonal = prior_precision[..., None] * np.eye(design.shape[1])
        precision, root, proper = _factorise(diagonal + weighted @ design.mT, fallback=diagonal)
        shift = prior_precision * prior_mean + _times(weighted, self._targets)
        covariance = np.linalg.inv(precision)
        mean = _times(covariance, shift)
        twice = (np.log(prior_precision) - prior_precision * prior_mean**2 + shift * mean).sum(axis=1)
        return _Regression(mean, covariance, np.where(proper, twice / 2 - _log_determinant(root), -np.inf))

    def _draw_coefficients(self) -> None:
        fit = self._regress(self._design)
        _require_proper(np.isfinite(fit.log_evidence))
        normals = self._rng.standard_normal(fit.mean.shape)
        self.coefficients = fit.mean + _times(np.linalg.cholesky(fit.covariance), normals)

    def _draw_noise(self) -> None:
        shape, rate = self.prior.noise_precision
        squares = np.square(self._targets - self.fitted) @ self.counts
        _require_proper(squares >= 0)
        self.tau = self._rng.gamma(shape + self.counts.sum() / 2, 1 / (rate + squares / 2))

    def _draw_beta_hyperparameters(self) -> None:
        precision = 1 + self.size * self.tau_beta
        self.mu_beta = self._rng.normal(self.tau_beta * self.beta.sum(axis=1) / precision, precision**-0.5)
        shape, rate = self.prior.beta_precision
        squares = (np.square(self.beta - self.mu_beta[:, None]) * self._used).sum(axis=1)
        self.tau_beta = self._rng.gamma(shape + self.size / 2, 1 / (rate + squares / 2))

    def _draw_gamma_hyperparameters(self) -> None:
        used, width = self._used[..., None], self.gamma.shape[-1]
        precision = width * np.eye(width) + self.size[:, None, None] * self.omega
        mean = _solve(precision, _times(self.omega, (self.gamma * used).sum(axis=1)))
        self.mu_gamma = mean + self._normal(precision)
        offsets = (self.gamma - self.mu_gamma[:, None]) * used
        degrees = width + self.prior.extra_degrees
        scatter = degrees * self.prior.gamma_variance / width * np.eye(width) + offsets.mT @ offsets
        self.omega = _wishart(degrees + self.size, scatter, self._rng)

    def _gamma_from_prior(self) -> Floats:
        return self.mu_gamma + self._normal(self.omega)

    def _normal(self, precision: Floats) -> Floats:
        return _solve(np.linalg.cholesky(precision).mT, self._rng.standard_normal(precision.shape[:-1]))

    def _activations(self, gamma: Floats) -> Floats:
        """(images, ..., events) for `gamma` of shape (..., inputs)."""
        products = gamma.reshape(-1, gamma.shape[-1]) @ self._inputs
        return logistic(products).reshape(len(self._inputs), *gamma.shape[:-1], -1)

    def _unit(self, gamma: Floats) -> Floats:
        return np.tensordot(self._signs, self._activations(gamma), 1)


def _log_proposal(offset: Floats, root: Floats, step: Floats) -> Floats:
    return np.asarray(_log_determinant(root) - np.square(_times(root.mT, offset) / step).sum(axis=1) / 2)


def _wishart(degrees: NDArray[np.int64], inverse_scale: Floats, rng: Generator) -> Floats:
    """Bartlett's decomposition; scipy's Wishart takes one scale matrix at a time."""
    rows = np.arange(inverse_scale.shape[-1])
    bartlett = np.tril(rng.standard_normal(inverse_scale.shape), -1)
    bartlett[:, rows, rows] = np.sqrt(rng.chisquare(degrees[:, None] - rows))
    root = np.linalg.solve(np.linalg.cholesky(inverse_scale).mT, bartlett)
    return np.asarray(root @ root.mT)


def _factorise(matrices: Matrices, fallback: Matrices) -> tuple[Matrices, Matrices, NDArray[np.bool_]]:
    """The matrices, with `fallback` for any that is not positive definite; their Cholesky factors; and which were."""
    try:
        return matrices, np.linalg.cholesky(matrices), np.ones(len(matrices), dtype=bool)
    except np.linalg.LinAlgError:
        eigenvalues = np.linalg.eigvalsh(matrices)
        proper = eigenvalues[:, 0] > 1e-12 * np.abs(eigenvalues[:, -1])
        matrices = np.where(proper[:, None, None], matrices, fallback)
        return matrices, np.linalg.cholesky(matrices), proper


def _require_proper(proper: NDArray[np.bool_]) -> None:
    if not proper.all():
        raise InputError("Negative weights make the shallow network's pseudo-posterior improper. Give it more events.")


def _log_determinant(root: Floats) -> Floats:
    return np.asarray(np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1))


def _times(matrices: Matrices, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _solve(matrices: Matrices, vectors: Floats) -> Floats:
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0])
