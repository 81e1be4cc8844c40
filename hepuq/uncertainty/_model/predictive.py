"""Predictive draws, and their split into what more training events would remove and what they would not."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, softmax

from hepuq.core import InputError, effective_size
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._model.dataset import Dataset

_EVENTS_PER_KNOT = 200
_MOST_KNOTS = 12


@dataclass(frozen=True)
class Predictive:
    """What a `WeightPosterior` says about each event.

    Regression: `epistemic` and `aleatoric` are standard deviations in the target's units, and add in quadrature to the
    predictive one. Classification: they are the two parts of the predictive entropy, in nats; `epistemic` is the mutual
    information between label and weights (Depeweg et al., arXiv:1710.07283). A result that is not valid gives no band:
    its `epistemic` is NaN.
    """

    draws: Floats
    """The prediction of each draw, (draws, events), or its class probabilities, (draws, events, classes)."""
    mean: Floats
    epistemic: Floats
    aleatoric: Floats
    pseudo: bool
    """Whether the training events were weighted, which makes this a pseudo-posterior."""
    problems: tuple[str, ...]
    """Why the draws are not to be trusted, such as an unconverged chain."""

    @property
    def valid(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class NoiseCurve:
    """The variance of the target about the prediction, as a piecewise linear function of the prediction.

    Both are in units of each event's size, which is what the model already knows of that event's noise.
    """

    knots: Floats
    variances: Floats
    odd: bool
    """Whether the curve is a function of |prediction|, so that mirror images get the same value."""

    @classmethod
    def measure(cls, prediction: Floats, sizes: Floats, data: Dataset, odd: bool) -> NoiseCurve:
        """The weighted mean squared residual in equally filled bins, as many as keep every signed sum positive."""
        position = (np.abs(prediction) if odd else prediction) / sizes
        order = np.argsort(position, kind="stable")
        position, weights = position[order], data.weights[order]
        squares = weights * np.square((data.y - prediction) / sizes)[order]
        for bins in range(int(np.clip(effective_size(data.weights) // _EVENTS_PER_KNOT, 1, _MOST_KNOTS)), 0, -1):
            starts = np.arange(bins) * len(order) // bins
            totals, sums = np.add.reduceat(weights, starts), np.add.reduceat(squares, starts)
            if (totals > 0).all() and (sums >= 0).all():
                knots = np.add.reduceat(position, starts) / np.diff(starts, append=len(order))
                return cls(knots, sums / totals, odd)
        raise InputError(
            "The weighted sum of squared residuals is negative or undefined, so the noise cannot be measured. "
            "Check that the model's output is finite, and give more events if many weights are negative."
        )

    def __call__(self, prediction: Floats, sizes: Floats) -> Floats:
        position = (np.abs(prediction) if self.odd else prediction) / sizes
        return np.interp(position, self.knots, self.variances) * sizes**2


def class_probabilities(logits: Floats) -> Floats:
    """Softmax over the last axis. A single logit z stands for two classes, and -z swaps them exactly."""
    if logits.shape[-1] == 1:
        logits = np.concatenate([-logits / 2, logits / 2], axis=-1)
    return np.asarray(softmax(logits, axis=-1))


def split_variance(draws: Floats, noise: NoiseCurve, sizes: Floats) -> tuple[Floats, Floats, Floats]:
    """Mean, epistemic and aleatoric standard deviation, by the law of total variance."""
    mean = draw_mean(draws)
    spread = sum(np.square(draws - mean)) / (len(draws) - 1) if len(draws) > 1 else np.full_like(mean, np.nan)
    return mean, np.sqrt(spread), np.sqrt(noise(mean, sizes))


def split_entropy(probabilities: Floats) -> tuple[Floats, Floats, Floats]:
    """Mean probabilities, mutual information and expected entropy.

    >>> _, epistemic, aleatoric = split_entropy(np.array([[[1.0, 0.0]], [[0.0, 1.0]]]))
    >>> round(float(epistemic[0]), 4), float(aleatoric[0])
    (0.6931, 0.0)
    """
    mean = draw_mean(probabilities)
    aleatoric = draw_mean(entr(probabilities).sum(axis=-1))
    information = np.maximum(entr(mean).sum(axis=-1) - aleatoric, 0.0)
    return mean, information if len(probabilities) > 1 else np.full_like(aleatoric, np.nan), aleatoric


def draw_mean(draws: Floats) -> Floats:
    """The mean over draws, added in their order: `np.mean` changes its order when there is just one event."""
    return np.asarray(sum(draws) / len(draws))
