"""A trained module, linearised in all its weights and fitted again: what the events say about the true function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hepuq.core import InputError, effective_size
from hepuq.uncertainty._arrays import Floats, Indices
from hepuq.uncertainty._model.curvature import check_precision, matched_normals, output_roots
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.linear_fit import LinearModel, contrasts
from hepuq.uncertainty._model.module_draws import LinearisedDraws
from hepuq.uncertainty._model.performance import Diagnostics
from hepuq.uncertainty._model.posterior import check_outputs
from hepuq.uncertainty._model.residuals import Residuals
from hepuq.uncertainty._model.staged import BATCH, Frozen, batches
from hepuq.uncertainty._model.subspace import Axes

REFIT_EVENTS = 40_000
"""The most events that a refit uses, with fewer for three or more classes. They stand in for any others."""
_FEWEST_HELD, _AXES_EVENTS = 1000, 1024
_LEADING = (400, 1200)
"""How many axes get their full covariance: the second number if the events determine over half of the first."""
_DEEPEST = 3
"""Linearised in the weights of L layers, the point where all are 0 lies about L outputs from the module, so a prior
about it widens with depth. That of a deeper module is centred as near as it would be for this many layers."""
_NEAR_QUANTILE, _LEAST_FREE = 0.3, 0.25


@dataclass(frozen=True, eq=False)
class Linearised:
    """outputs = module(x) + features(x) @ z, with the prior z ~ Normal(prior_mean, 1).

    The posterior is Normal(mean, 1 / (curvatures + 1)). That is for the leading axes of the weights. The events say
    little about each of the others, which are taken to be independent.
    """

    axes: Axes
    leading: Indices
    basis: Floats
    """Turns z into a step along the leading axes."""
    precision: float
    """Of the prior, along the axes."""
    prior_mean: Floats
    mean: Floats
    curvatures: Floats
    other_curvatures: Floats
    """Along every axis, over the prior's precision."""
    bootstrap: Floats
    """Replicas of the noise in the likelihood's slope. Their covariance would be `curvatures` for uniform noise."""
    lack_of_fit: float
    """The mean square of what no z can follow, in units of `Frozen.sizes`."""
    events: float
    """N_eff."""
    variance: float
    """Of the noise, in units of `Frozen.sizes`; 1 for a classifier."""
    outputs: int
    problems: tuple[str, ...]

    @property
    def determined(self) -> float:
        """How many directions the events determine, rather than the prior."""
        return float(np.sum(self.curvatures / (self.curvatures + 1)))

    @property
    def misfit(self) -> float:
        """The root mean square distance of the module from the refit, over the refit's own deviation."""
        return float(np.sqrt(self.curvatures @ self.mean**2 / (self.determined or 1.0)))

    @property
    def diagnostics(self) -> Diagnostics:
        weights = len(self.other_curvatures)
        return {"prior_precisions": [self.precision], "weights": weights, "determined_weights": self.determined}

    def unseen(self, width: float) -> float:
        """How much wider the posterior under a prior of this `width` is at new events than at those of the fit."""
        leverage = np.sum(self.curvatures / (self.curvatures + width**-2)) / (
            self.events * len(contrasts(self.outputs))
        )
        return float(max(1 - leverage, _LEAST_FREE) ** -0.5)

    def features(self, x: NDArray[Any]) -> Floats:
        """(events, outputs, z)."""
        parts = [self._features(self.axes.module.prepare(part), np.eye(self.outputs)) for part in batches(x)]
        return np.concatenate(parts)

    def draws(self, z: Floats, rng: np.random.Generator, width: float = 1.0) -> LinearisedDraws:
        """The functions at `z`, (draws, z), with random steps along the other axes under a prior of this `width`."""
        steps = matched_normals(len(z), len(self.other_curvatures), rng) * np.sqrt(self._other_variances(width))
        steps[:, self.leading] = z @ self.basis.T
        return self.axes.draws(steps)

    def scatter(self, draws: int, rng: np.random.Generator, width: float = 1.0) -> Floats:
        """Draws of z about 0, from the noise of the events and from a prior of this `width`."""
        replicas = len(self.bootstrap)
        normals = matched_normals(draws, replicas + len(self.mean), rng)
        slopes = normals[:, :replicas] @ self.bootstrap / replicas**0.5 + normals[:, replicas:] / width
        return np.asarray(slopes / (self.curvatures + width**-2))

    def truth(self, x: NDArray[Any]) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the true function's `contrasts`, (events, contrasts)."""
        module, turns = self.axes.module, contrasts(self.outputs)
        prepared = module.prepare(x)
        features = self._features(prepared, turns)
        shrunk = features / (self.curvatures + 1)
        variance = np.mean((shrunk @ self.bootstrap.T) ** 2, axis=-1) + np.sum(shrunk**2, axis=-1)
        variance += self.axes.variance(prepared, _for_each(turns, prepared), self._other_variances(1.0))
        variance += self.lack_of_fit * module.sizes_of(prepared)[:, None] ** 2
        return module.outputs(x) @ turns.T + features @ self.mean, np.sqrt(variance)

    def _features(self, prepared: Tensor, turns: Floats) -> Floats:
        found = self.axes.features(prepared, _for_each(turns, prepared), self.leading).double().numpy()
        return np.asarray(found.reshape(-1, len(self.basis)) @ self.basis).reshape(found.shape)

    def _other_variances(self, width: float) -> Floats:
        variances = 1 / (self.precision * (self.other_curvatures + width**-2))
        variances[self.leading] = 0.0
        return variances


def linearise(
    module: Frozen, training: Dataset, holdout: Dataset | None, prior_precision: float | None, seed: int
) -> Linearised:
    """Fit the linearised module to the training and held-out events together.

    The prior is that of the highest evidence at the linear model's own best fit, so it does not matter where the
    training stopped (Antoran et al., arXiv:2206.08900). A `prior_precision` is that of the weights as they are.
    """
    check_precision(prior_precision)
    events, rng = _Events.of(module, training, holdout, seed), np.random.default_rng([seed, 1])
    some = rng.permutation(len(events.y))[:_AXES_EVENTS]
    roots, counts = output_roots(events.outputs[some], training, events.noise[some] ** 2), np.abs(events.counts[some])
    axes = Axes(module, events.prepared[some], roots, counts / counts.sum(), relative=prior_precision is None)
    outputs = events.outputs.shape[1]
    turns = contrasts(outputs)
    weights = axes.weights * (1.0 if prior_precision else min(_DEEPEST / len(axes.blocks), 1.0))
    for size in _LEADING:
        leading = np.sort(np.argsort(-axes.curvatures, kind="stable")[:size])
        features = axes.features(events.prepared, _for_each(turns, events.prepared), leading).numpy()
        model = LinearModel(features, events.outputs @ turns.T, weights[leading], events.counts)
        if training.task == "regression":
            fit, roots, slopes = model.regression(events.y, events.noise, events.held, prior_precision)
        else:
            fit, roots, slopes = model.classification(events.y, outputs, prior_precision)
        if fit.determined < size / 2 or size >= len(axes.weights):
            break
    root, curvatures = fit.precision**0.5, fit.information.curvatures / fit.precision
    gain = max(events.stand_for / events.counts.sum(), 1.0)
    residuals, sizes = Residuals.of(model, fit, roots, slopes, rng), module.sizes_of(events.prepared)
    problems = []
    if holdout is None and fit.determined > events.counts.sum() / 2:
        problems.append("the network follows single training events, which hides their noise: pass `holdout`")
    return Linearised(
        axes,
        leading,
        fit.information.vectors / root,
        fit.precision,
        fit.prior_mean * root,
        _without_sampling_noise(fit.mean * root, curvatures, gain),
        curvatures * gain,
        axes.curvatures * events.stand_for / (fit.variance * fit.precision),
        residuals.bootstrap(rng) * gain**0.5 / root,
        residuals.lack_of_fit(events.prepared, sizes, rng),
        events.stand_for,
        fit.variance * float(events.noise[0] / sizes[0]) ** 2,
        outputs,
        tuple(problems),
    )


@dataclass(frozen=True, eq=False)
class _Events:
    """The training and held-out events in one list."""

    prepared: Tensor
    outputs: Floats
    y: Floats
    counts: Floats
    held: NDArray[np.bool_]
    """Those that measure the noise: all, if there is no holdout."""
    noise: Floats
    stand_for: float
    """N_eff of all events, of which these may be a part."""

    @classmethod
    def of(cls, module: Frozen, training: Dataset, holdout: Dataset | None, seed: int) -> _Events:
        given = [training, holdout] if holdout else [training]
        share = REFIT_EVENTS / len(contrasts(module.outputs(training.x[:2]).shape[1])) / sum(map(len, given))
        parts = [data.sample(max(int(share * len(data)), _FEWEST_HELD), seed) for data in given]
        prepared = torch.cat([module.prepare(x) for data in parts for x in batches(data.x)])
        with torch.no_grad():
            outputs = torch.cat([module(part) for part in prepared.split(BATCH)]).numpy()
        for data in given:
            check_outputs(outputs, data)
        if not np.isfinite(outputs).all():
            raise InputError("The module gives NaN or infinite outputs. Check its weights.")
        y = np.concatenate([data.y for data in parts])
        counts = np.concatenate([data.weights * effective_size(data.weights) / data.weights.sum() for data in parts])
        held, noise = np.arange(len(y)) >= len(y) - len(parts[-1]), module.sizes_of(prepared)
        if training.task == "regression":
            residuals = (y - outputs[:, 0]) / noise
            if training.quantile is not None:
                residuals = _for_quantile(residuals, training.quantile)
                y = outputs[:, 0] + noise * residuals
            noise = noise * (np.sqrt(np.mean(residuals[held] ** 2)) or 1.0)
        return cls(prepared, outputs, y, counts, held, noise, sum(data.effective_events for data in given))


def _for_quantile(residuals: Floats, level: float) -> Floats:
    """Residuals whose mean is the error of a quantile: the slope of the pinball loss over its curvature."""
    density = _NEAR_QUANTILE / 2 / np.quantile(np.abs(residuals), _NEAR_QUANTILE)
    return np.asarray((level - (residuals < 0)) / density)


def _without_sampling_noise(mean: Floats, curvatures: Floats, gain: float) -> Floats:
    """Shrink the refit of a part of the events by what it differs from that of all, which have `gain` times as many."""
    noise = curvatures @ (1 / (curvatures + 1) - 1 / (gain * curvatures + 1))
    return np.asarray(mean * max(float(1 - noise / (curvatures @ mean**2 or 1.0)), 0.0))


def _for_each(turns: Floats, prepared: Tensor) -> Floats:
    return np.broadcast_to(turns, (len(prepared), *turns.shape))
