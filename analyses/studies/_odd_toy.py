"""A regression whose true function is known, and odd under a mirror that flips the first and third of four inputs."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from hepuq.uncertainty import Dataset

INPUTS, NOISE, SIGNS = 4, 0.5, (1, -1)


class Odd(nn.Module):
    """head(phi(event) - phi(image))."""

    def __init__(self, phi: nn.Module, width: int) -> None:
        super().__init__()
        self.phi, self.head = phi, nn.Linear(width, 1, bias=False)

    def embed(self, x: Tensor) -> Tensor:
        event, image = self.phi(x).unbind(1)
        return (event - image) / 2

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.embed(x))


def truth(data: Dataset) -> NDArray[np.float64]:
    return function(data.x[:, 0])


def events(count: int, rng: np.random.Generator, width: float = 1.0) -> Dataset:
    """x is (events, 2, inputs): each event and its mirror image."""
    x = rng.normal(0, width, (count, INPUTS))
    return Dataset(np.stack([x, x * [-1, 1, -1, 1]], axis=1), rng.normal(function(x), NOISE), odd=True)


def function(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.tanh(1.5 * x[:, 0]) * (1 + 0.5 * np.tanh(x[:, 1])) + 0.4 * np.sin(x[:, 2])
