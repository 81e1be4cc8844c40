"""A Metropolis-Hastings move between the modes of a posterior, which NUTS alone would never cross."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hepuq.bayes._belief import Array
from hepuq.bayes._marginal import Laplace


@dataclass(frozen=True, eq=False)
class Jumps:
    """Proposes couplings from a histogram that follows their approximate posterior, whatever the chain's state."""

    edges: tuple[Array, ...]
    mass: Array

    @classmethod
    def following(cls, marginal: Laplace) -> Self:
        edges, density, volume = marginal.table.axes, marginal.density, np.ones(())
        for axis, along in enumerate(edges):
            density = np.lib.stride_tricks.sliding_window_view(density, 2, axis=axis).mean(axis=-1)
            volume = np.multiply.outer(volume, np.diff(along))
        # A proposal with thinner tails than the target would leave the chain stuck in them.
        close, broad = density * volume, np.sqrt(density) * volume
        return cls(edges, 0.9 * close / close.sum() + 0.1 * broad / broad.sum())

    def point(self, quantile: float, rng: np.random.Generator) -> Array:
        """A point in the cell at this quantile of the proposal."""
        cell = np.unravel_index(np.searchsorted(self._cumulative[:-1], quantile, side="right"), self.mass.shape)
        return np.array([rng.uniform(*along[i : i + 2]) for along, i in zip(self.edges, cell, strict=True)])

    def log_proposal(self, point: Array) -> float:
        cell = tuple(int(np.searchsorted(along, x, "right")) - 1 for along, x in zip(self.edges, point, strict=True))
        if not all(0 <= i < size for i, size in zip(cell, self.mass.shape, strict=True)) or self.mass[cell] == 0:
            return -np.inf
        volume = np.prod([along[i + 1] - along[i] for along, i in zip(self.edges, cell, strict=True)])
        return float(np.log(self.mass[cell] / volume))

    def walk(
        self, current: Array, log_density: Callable[[Array], float], steps: int, rng: np.random.Generator
    ) -> tuple[Array, int]:
        """The couplings after some proposals, and how many of those were accepted.

        Each is accepted with probability min(1, p(new) q(current) / [p(current) q(new)]).
        """
        log_weight, accepted = log_density(current) - self.log_proposal(current), 0
        for _ in range(steps):
            new = self.point(rng.random(), rng)
            new_log_weight = log_density(new) - self.log_proposal(new)
            if -rng.exponential() < new_log_weight - log_weight:
                current, log_weight, accepted = new, new_log_weight, accepted + 1
        return current, accepted

    @cached_property
    def _cumulative(self) -> Array:
        return np.cumsum(self.mass)
