"""The posterior density of weights in which the outputs are linear: the last layer's, or all of them to first order."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import expit, softmax

from hepuq.bayes._belief import Array
from hepuq.bayes._convergence import probe_rows
from hepuq.bayes._weight_density import WeightDensity
from hepuq.core import InputError
from hepuq.uncertainty import (
    Dataset,
    Frozen,
    HeadDraws,
    Linearised,
    ModuleDraws,
    batches,
    head_gaussian,
    noise_variance,
)

_EXACT_NUMBERS = 4_000_000
"""A classifier's likelihood is exact if its events have at most so many features between them."""
_NOISE_ITERATIONS = 30
_LEAST_FREE_SHARE = 0.05


@dataclass(frozen=True)
class Expansion:
    """outputs = the module's + features @ u, under the prior u ~ Normal(prior_mean, 1).

    To second order, and at a noise of `variance`, -ln likelihood is misfit - slopes . u + curvatures . u^2 / 2.
    """

    events: tuple[Dataset, ...]
    """Those of the likelihood, starting with the training events."""
    features: Callable[[Array], Array]
    """From events to (events, outputs, directions)."""
    prior_mean: Array
    misfit: float
    slopes: Array
    curvatures: Array
    variance: float
    draws: Callable[[Array, Generator], ModuleDraws]
    problems: tuple[str, ...]


def of_all_layers(refit: Linearised, training: Dataset, holdout: Dataset | None, *, cautious: bool) -> Expansion:
    """`cautious` draws are centred no further from the module than the linear model holds."""
    curvatures, mean = refit.curvatures, refit.mean
    slopes, free = (curvatures + 1) * mean - refit.prior_mean, refit.events - refit.determined
    back = mean * (1 - 1 / math.hypot(1, refit.misfit)) * cautious
    return Expansion(
        (training, holdout) if holdout else (training,),
        refit.features,
        refit.prior_mean,
        # `variance` is the sum of squared residuals at the mean, over the degrees of freedom that the fit leaves.
        max(free, _LEAST_FREE_SHARE * refit.events) / 2 + float(mean @ (slopes - curvatures * mean / 2)),
        slopes,
        curvatures,
        refit.variance,
        lambda u, rng: refit.draws(u - back, rng),
        refit.problems,
    )


def of_last_layer(module: Frozen, training: Dataset, prior_precision: float | None) -> Expansion:
    gaussian, variance = head_gaussian(module, training, None, prior_precision), noise_variance(module, training)
    name, centre, precision = gaussian.name, gaussian.centre, gaussian.spectrum.precisions[0]
    deviations, axes = np.linalg.eigh(gaussian.root)
    steps = (axes / math.sqrt(precision)).reshape(*centre.shape, -1)
    gradient = np.zeros_like(centre)
    for x, y, counts in zip(*map(batches, (training.x, training.y, training.counts)), strict=True):
        inputs = module.inputs_of(name, x)
        if training.task == "regression":
            misses = ((y - inputs @ centre[0]) / (variance * module.sizes(x) ** 2))[:, None]
        else:
            misses = _labels(y, len(centre)) - _probabilities(inputs @ centre.T)
        gradient += (misses.T * counts) @ inputs
    return Expansion(
        (training,),
        lambda x: np.tensordot(module.inputs_of(name, x), steps, (1, 1)),
        -math.sqrt(precision) * centre.ravel() @ axes,
        training.effective_events / 2,
        np.tensordot(gradient, steps, 2),
        1 / (precision * deviations**2) - 1,
        variance,
        lambda u, _: HeadDraws(module, {name: torch.tensor(centre + np.tensordot(u, steps, (1, 2)))}),
        gaussian.spectrum.problems,
    )


class LinearDensity(WeightDensity):
    """z is whitened by the Laplace approximation.

    A regression's likelihood is quadratic, so its cost does not grow with the number of events. A classifier's is taken
    to be so too beyond about 10,000 events.
    """

    def __init__(self, module: Frozen, expansion: Expansion) -> None:
        events, training = expansion.events, expansion.events[0]
        count = sum(data.effective_events for data in events)
        super().__init__(training.task, count, len(expansion.slopes), expansion.variance)
        self._expansion, self.problems = expansion, expansion.problems
        probes = expansion.features(training.x[probe_rows(len(training))])
        self._probes = probes.reshape(-1, self._weights)
        exact = not self.has_noise and sum(map(len, events)) * probes[0].size <= _EXACT_NUMBERS
        self._misfit = _CrossEntropy(module, expansion) if exact else self._quadratic
        self._whiten(1.0)
        for _ in range(_NOISE_ITERATIONS if self.has_noise else 0):
            self._centre_noise()

    def probed(self, z: Array) -> Array:
        return self._at(z) @ self._probes.T

    def draws(self, z: Array, rng: Generator) -> ModuleDraws:
        return self._expansion.draws(self._at(z), rng)

    def _terms(self, z: Array, power: float, rng: Generator | None) -> tuple[float, float, Array]:
        u = self._at(z)
        pull, (misfit, gradient) = u - self._expansion.prior_mean, self._misfit(u)
        return float(pull @ pull) / 2, misfit, (pull + power * gradient) * self._scale

    def _quadratic(self, u: Array) -> tuple[float, Array]:
        expansion, bent = self._expansion, self._expansion.curvatures * u
        return expansion.misfit + float(u @ (bent / 2 - expansion.slopes)), bent - expansion.slopes

    def _at(self, z: Array) -> Array:
        return self._centre + self._scale * z[..., : self._weights]

    def _whiten(self, power: float) -> None:
        precisions = 1 + power * self._expansion.curvatures
        self._centre = (self._expansion.prior_mean + power * self._expansion.slopes) / precisions
        self._scale, self._log_ratio = precisions**-0.5, -math.log(power) / 2

    def _centre_noise(self) -> None:
        """A step of expectation maximisation."""
        misfit, _ = self._quadratic(self._centre)
        if misfit < 0:
            raise InputError(
                "The weights can make the weighted sum of squared residuals negative, so the noise has no posterior. "
                "Give more events."
            )
        self._whiten(self._events / (2 * misfit + float(self._expansion.curvatures @ self._scale**2)))


class _CrossEntropy:
    """A classifier's -ln likelihood as a function of u, with its gradient."""

    def __init__(self, module: Frozen, expansion: Expansion) -> None:
        x, y, self._counts = (
            np.concatenate([getattr(data, name) for data in expansion.events]) for name in ("x", "y", "counts")
        )
        self._logits, self._features = module.outputs(x), expansion.features(x).reshape(-1, len(expansion.slopes))
        self._labels = _labels(y, self._logits.shape[1])

    def __call__(self, u: Array) -> tuple[float, Array]:
        logits = self._logits + (self._features @ u).reshape(self._logits.shape)
        slopes = (_probabilities(logits) - self._labels) * self._counts[:, None]
        losses = _log_partition(logits) - (self._labels * logits).sum(axis=1)
        return float(self._counts @ losses), slopes.ravel() @ self._features


def _probabilities(logits: Array) -> Array:
    """One for each logit. A single logit is that of class 1."""
    return np.asarray(expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1))


def _log_partition(logits: Array) -> Array:
    return np.logaddexp(0, logits[:, 0]) if logits.shape[1] == 1 else np.logaddexp.reduce(logits, axis=1)


def _labels(y: Array, logits: int) -> Array:
    return y[:, None] if logits == 1 else np.eye(logits)[y.astype(int)]
