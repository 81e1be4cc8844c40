"""A Bayesian linear or logistic model for weighted events, with the prior that its evidence prefers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert
from scipy.optimize import minimize_scalar

from hepuq.uncertainty._arrays import Flags, Floats
from hepuq.uncertainty._model.predictive import class_probabilities

_LOG_PRECISIONS = np.log(np.geomspace(1e-6, 1.0, 25))
"""In units of the weights. The prior is never narrower than the trained weights themselves."""
_BATCH, _JITTER = 2048, 1e-10
_NOISE_ROUNDS, _NEWTON_STEPS = 4, 8
_FIRST_LOGITS, _SETTLED = 3.0, 0.15


def contrasts(outputs: int) -> Floats:
    """The combinations of the outputs that matter, as orthonormal rows. A constant added to all logits does not."""
    return np.asarray(helmert(outputs)) if outputs > 1 else np.ones((1, 1))


@dataclass(frozen=True, eq=False)
class Information:
    """A Gaussian likelihood for a step s along `vectors`: log L = slopes . s - curvatures . s^2 / 2."""

    vectors: Floats
    curvatures: Floats
    slopes: Floats
    transfer: Floats
    """Turns a weighted sum over the events of features x residuals into `slopes`."""

    def divided(self, variance: float) -> Information:
        return Information(self.vectors, self.curvatures / variance, self.slopes / variance, self.transfer)


@dataclass(frozen=True, eq=False)
class Fit:
    """The posterior of the step, which is diagonal along the vectors of `information`."""

    information: Information
    prior_mean: Floats
    precision: float
    variance: float = 1.0
    """Of the noise, over that which was first assumed."""

    @classmethod
    def of(cls, information: Information, weights: Floats, precision: float | None) -> Fit:
        """`weights + step` has a normal prior about 0. Its `precision` defaults to that of the highest evidence."""
        prior_mean, curvatures = -weights @ information.vectors, information.curvatures
        squares = np.square(information.slopes - curvatures * prior_mean)
        # Leaving out the limit for a flat prior, which is huge for precise events, keeps the digits that matter.
        shares = np.divide(squares, curvatures, out=np.zeros_like(squares), where=curvatures > 0)

        def minus_twice_log_evidence(log_precision: float) -> float:
            ratios = curvatures / np.exp(log_precision)
            return float(np.sum(shares / (1 + ratios) + np.log1p(ratios)))

        if precision is None:
            best = int(np.argmin([minus_twice_log_evidence(value) for value in _LOG_PRECISIONS]))
            around = _LOG_PRECISIONS[max(best - 1, 0) : best + 2][[0, -1]]
            precision = float(np.exp(minimize_scalar(minus_twice_log_evidence, bounds=around, method="bounded").x))
        return cls(information, prior_mean, precision)

    @property
    def mean(self) -> Floats:
        found = self.information
        return (found.slopes + self.precision * self.prior_mean) / (found.curvatures + self.precision)

    @property
    def determined(self) -> float:
        """How many directions the events determine, rather than the prior."""
        return float(np.sum(self.information.curvatures / (self.information.curvatures + self.precision)))


Solution = tuple[Fit, Floats, Floats]
"""With the root of the curvature and the slope of each event's log likelihood there."""


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The `contrasts` of each event's outputs, as `offsets + features @ step`."""

    features: NDArray[np.float32]
    """(events, contrasts, axes)."""
    offsets: Floats
    weights: Floats
    """The module's along the axes, counted from the centre of the prior."""
    counts: Floats
    """The events' signed weights, which sum to N_eff."""

    def regression(self, y: Floats, noise: Floats, held: Flags, precision: float | None) -> Solution:
        """`noise` is each event's deviation up to a factor, which is fitted too.

        An overtrained module has features that absorb the noise of its training events, so the noise is never taken
        to be less than that of the `held` events.
        """
        roots, variance = 1 / noise[:, None, None], 1.0
        information = self._information(roots, (y[:, None] - self.offsets) / noise[:, None] ** 2)
        for _ in range(_NOISE_ROUNDS):
            fit = replace(Fit.of(information.divided(variance), self.weights, precision), variance=variance)
            residuals = (y - self._fitted(fit)[:, 0]) / noise
            free = max(1 - fit.determined / self.counts.sum(), 0.05)
            means = [np.average(residuals[rows] ** 2, weights=self.counts[rows]) for rows in (held, held | True)]
            variance = max(*means, _JITTER) / free
        slopes = (residuals / noise)[:, None] / fit.variance
        return fit, roots / fit.variance**0.5, slopes

    def classification(self, labels: Floats, outputs: int, precision: float | None) -> Solution:
        """By Newton's method. It starts from mild logits, where it cannot overshoot."""
        logits = self.offsets / np.maximum(np.linalg.norm(self.offsets, axis=1, keepdims=True) / _FIRST_LOGITS, 1)
        for _ in range(_NEWTON_STEPS):
            roots, slopes = _logistic(logits, labels, outputs)
            back = roots.swapaxes(1, 2) @ roots @ (logits - self.offsets)[..., None]
            fit = Fit.of(self._information(roots, slopes + back[..., 0]), self.weights, precision)
            move = self._fitted(fit) - logits
            logits = logits + np.clip(move, -_FIRST_LOGITS, _FIRST_LOGITS)
            if np.sum((roots @ move[..., None]) ** 2) < _SETTLED**2 * np.sum(roots**2):
                break
        return fit, roots, _logistic(logits, labels, outputs)[1]

    def _fitted(self, fit: Fit) -> Floats:
        return self.offsets + self.times(fit.information.vectors @ fit.mean[:, None])[..., 0]

    def times(self, steps: Floats) -> Floats:
        """(events, contrasts, steps), for (axes, steps)."""
        flat = self.features.reshape(-1, len(steps)) @ steps.astype(np.float32)
        return flat.reshape(*self.offsets.shape, -1).astype(np.float64)

    def batches(self) -> Iterator[slice]:
        return (slice(start, start + _BATCH) for start in range(0, len(self.counts), _BATCH))

    def _information(self, roots: Floats, slopes: Floats) -> Information:
        """From each event's curvature R^T R and slope of the log likelihood, in its contrasts.

        The weighted sum b of the slopes has the mean H s and the covariance M, where H and M are the sums of the
        curvatures with weights and with squared weights. The likelihood of b has the curvature H M^-1 H, which is H
        for equal weights, and stays positive for negative ones.
        """
        size, equal = len(self.weights), not np.ptp(self.counts) > 1e-9
        first, second, total = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size)
        for rows in self.batches():
            features, counts = self.features[rows].astype(np.float64), self.counts[rows]
            total += (slopes[rows] * counts[:, None]).ravel() @ features.reshape(-1, size)
            scaled = roots[rows] * np.sqrt(np.abs(counts))[:, None, None]
            features = scaled * features if features.shape[1] == 1 else scaled @ features
            first += _gram(features) - 2 * _gram(features[counts < 0])
            if not equal:
                second += _gram(features * np.sqrt(np.abs(counts))[:, None, None])
        transfer: Floats = np.eye(size)
        if not equal:
            second += np.diag(_JITTER * np.diag(second) + np.finfo(float).tiny)
            transfer = np.asarray(np.linalg.solve(second, first).T, dtype=np.float64)
            first = transfer @ first
        curvatures, vectors = np.linalg.eigh(first)
        seen, transfer = curvatures > 1e-14 * curvatures[-1], vectors.T @ transfer
        return Information(vectors, curvatures * seen, transfer @ total * seen, transfer * seen[:, None])


def _gram(features: Floats) -> Floats:
    rows = features.reshape(-1, features.shape[-1])
    return rows.T @ rows


def _logistic(logits: Floats, labels: Floats, outputs: int) -> tuple[Floats, Floats]:
    """The root of the curvature and the slope of each event's log likelihood, in its contrasts."""
    p = class_probabilities(logits @ contrasts(outputs))
    turn = contrasts(outputs) if outputs > 1 else np.array([[-0.5, 0.5]])
    mean = p @ turn.T
    centred = turn.T - mean[:, None]
    curvatures = centred.swapaxes(1, 2) @ (p[..., None] * centred)
    roots = np.linalg.cholesky(curvatures + _JITTER * np.eye(len(turn)), upper=True)
    return roots, turn.T[labels.astype(int)] - mean
