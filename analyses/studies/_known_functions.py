"""Functions that are known exactly, each with the events and the network that are used to learn it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import nn

from analyses.studies import _odd_toy
from hepuq.models import Training, perceptron
from hepuq.uncertainty import Dataset

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Known:
    """Inputs are standard normal. Without `noise` the function is the logit of a label."""

    function: Callable[[Floats], Floats]
    inputs: int
    events: int
    noise: Callable[[Floats], Floats | float] | None
    hidden: tuple[int, ...]
    epochs: int
    mirror: tuple[int, ...] | None = None
    """The sign of each input in the mirror image, if the function is odd."""
    negative: float = 0.0
    """The share of events with a negative weight."""

    @property
    def settings(self) -> Training:
        return Training(epochs=self.epochs, batch_size=self.events // 10, learning_rate=1e-2, patience=None)

    @property
    def signs(self) -> tuple[int, ...]:
        return _odd_toy.SIGNS if self.mirror else (1,)

    def build(self, seed: int, dropout: float = 0.0) -> nn.Module:
        torch.manual_seed(seed)
        body, width = perceptron([self.inputs, *self.hidden], dropout), self.hidden[-1]
        return _odd_toy.Odd(body, width) if self.mirror else nn.Sequential(body, nn.Linear(width, 1))

    def sample(self, count: int, rng: np.random.Generator, width: float = 1.0) -> tuple[Dataset, Floats]:
        """Events, and the true mean of each one's target."""
        x = rng.normal(0, width, (count, self.inputs))
        weights = np.where(rng.random(count) < self.negative, -1.0, 1.0)
        images = np.stack([x, x * self.mirror], axis=1) if self.mirror else x
        if self.noise is None:
            truth = expit(self.function(x))
            return Dataset(images, rng.random(count) < truth, weights, task="classification"), truth
        truth = self.function(x)
        return Dataset(images, rng.normal(truth, self.noise(x)), weights, odd=bool(self.mirror)), truth


def _peak(x: Floats) -> Floats:
    """A resonance on a slope."""
    return 2 / (1 + 2 * (x[:, 0] - 0.5) ** 2) + 0.5 * x[:, 1]


def _mixed(x: Floats) -> Floats:
    """A product, a wave and a threshold. The last two inputs do not enter."""
    return 0.5 * x[:, 0] * np.tanh(x[:, 1]) + np.cos(1.5 * x[:, 2]) + 0.4 * np.logaddexp(0, 2 * x[:, 3])


def _logit(x: Floats) -> Floats:
    return 1.5 * x[:, 0] + np.sin(2 * x[:, 1]) - 0.5 * np.hypot(x[:, 1], x[:, 2])


FUNCTIONS = {
    "odd": Known(_odd_toy.function, 4, 500, lambda _: _odd_toy.NOISE, (16, 8), 40, mirror=(-1, 1, -1, 1)),
    "peak": Known(_peak, 2, 300, lambda _: 0.25, (32, 16), 60),
    "mixed": Known(_mixed, 6, 1500, lambda x: 0.4 + 0.2 * np.tanh(x[:, 0]), (32, 16), 40, negative=0.05),
    "label": Known(_logit, 3, 1500, None, (16, 16), 80),
    "label_brief": Known(_logit, 3, 1500, None, (16, 16), 20),
}
