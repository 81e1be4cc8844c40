"""Axes for a module's weights along which its curvature is nearly diagonal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hepuq.uncertainty._arrays import Floats, Indices
from hepuq.uncertainty._model.gradients import Factors, Layers
from hepuq.uncertainty._model.module_draws import LinearisedDraws
from hepuq.uncertainty._model.staged import Frozen

_BATCH = 512
_GRADIENT_ENTRIES = 2**19
"""Keeps the whole gradients of a batch of events in the processor's cache."""


@dataclass(frozen=True)
class Block:
    """One layer's axes: (i, j) is the step `left[:, i] right[:, j]^T` of its weights."""

    left: Tensor
    right: Tensor

    @classmethod
    def of(cls, factors: Factors, units: Factors) -> Block:
        """The eigenvectors of two Kronecker factors, where a row or column has a step of its `units`."""
        pairs = zip(factors, units, strict=True)
        return cls(*(unit[:, None] * torch.linalg.eigh(unit[:, None] * gram * unit)[1] for gram, unit in pairs))

    @property
    def size(self) -> int:
        return len(self.left) * len(self.right)

    def coordinates(self, matrix: Tensor) -> Tensor:
        inner: Tensor = torch.linalg.solve(self.right, torch.linalg.solve(self.left, matrix).T)
        return inner.T.flatten()


class Axes:
    """The eigenvectors of each layer's two Kronecker factors (Ritter et al., ICLR 2018), in one flat list.

    With `relative`, a weight is measured in the typical size of its row and column. One prior then suits all layers,
    whatever the units of the target, and an input that the training has found useless stays nearly so.
    """

    def __init__(self, module: Frozen, prepared: Tensor, roots: Floats, counts: Floats, *, relative: bool) -> None:
        """`roots` come from `output_roots`."""
        self.module, self._layers = module, Layers(module, prepared)
        sums: dict[str, Factors] = {}
        for _, _, gradients in self._gradients(prepared, roots):
            for name, (g, a) in gradients.items():
                left, right = sums.get(name, (0.0, 0.0))
                sums[name] = left + _gram(g), right + _gram(a)
        matrices = self._layers.matrices
        self.blocks = {name: Block.of(sums[name], _units(matrix, relative)) for name, matrix in matrices.items()}
        self.sizes = [block.size for block in self.blocks.values()]
        self.weights = torch.cat([block.coordinates(matrices[name]) for name, block in self.blocks.items()]).numpy()
        """The module's own weights, in these coordinates."""
        self.curvatures = np.zeros(len(self.weights))
        """The exact Gauss-Newton curvature along each axis, from whole events (George et al., arXiv:1806.03884)."""
        for rows, _, axes, squares in self._squares(prepared, roots):
            self.curvatures[axes] += (torch.tensor(counts[rows]) @ squares).numpy()

    def features(self, prepared: Tensor, directions: Floats, chosen: Indices) -> Tensor:
        """The derivatives of `directions` . outputs along the `chosen` axes, which are in rising order.

        `directions` is (events, turns, outputs), and the result (events, turns, axes), in single precision.
        """
        starts = np.cumsum([0, *self.sizes])
        within = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
        picks = [
            _Pick(name, block, torch.tensor(index - start))
            for (name, block), index, start in zip(self.blocks.items(), within, starts, strict=False)
            if len(index)
        ]
        found = torch.empty(*directions.shape[:2], len(chosen), dtype=torch.float32)
        for rows, turn, gradients in self._gradients(prepared, directions):
            found[rows, turn] = torch.cat([pick(gradients) for pick in picks]).T
        return found

    def variance(self, prepared: Tensor, directions: Floats, variances: Floats) -> Floats:
        """Of `directions` . outputs, (events, turns), under independent steps of these `variances` along the axes."""
        found = np.zeros(directions.shape[:2])
        for rows, turn, axes, squares in self._squares(prepared, directions):
            found[rows, turn] += (squares @ torch.from_numpy(variances[axes])).numpy()
        return found

    def draws(self, steps: Floats) -> LinearisedDraws:
        """The module, linearised in `steps` along all axes, (draws, axes)."""
        parts = torch.tensor(steps).split(self.sizes, dim=1)
        matrices = {
            name: block.left @ part.reshape(len(part), len(block.left), -1) @ block.right.T
            for (name, block), part in zip(self.blocks.items(), parts, strict=True)
        }
        return LinearisedDraws(self.module, self._layers.parameters_of(matrices))

    def _gradients(self, prepared: Tensor, directions: Floats) -> Iterator[tuple[slice, int, dict[str, Factors]]]:
        for start in range(0, len(prepared), _BATCH):
            rows = slice(start, start + _BATCH)
            for turn, gradients in enumerate(self._layers.gradients(prepared[rows], torch.tensor(directions[rows]))):
                yield rows, turn, gradients

    def _squares(self, prepared: Tensor, directions: Floats) -> Iterator[tuple[slice, int, slice, Tensor]]:
        """The squared derivatives in pieces: which events, which turn, which axes, and (events, axes)."""
        for rows, turn, gradients in self._gradients(prepared, directions):
            for (name, block), end in zip(self.blocks.items(), np.cumsum(self.sizes), strict=True):
                g, a = gradients[name][0] @ block.left, gradients[name][1] @ block.right
                step = max(_GRADIENT_ENTRIES // block.size, 1)
                for start in range(0, len(g), step):
                    squares = (g[start : start + step].mT @ a[start : start + step]).flatten(1).square_()
                    first = rows.start + start
                    yield slice(first, first + len(squares)), turn, slice(end - block.size, end), squares


class _Pick:
    """The gradient along some of a block's axes, (axes, events). It turns only the rows and columns in use."""

    def __init__(self, name: str, block: Block, index: Tensor) -> None:
        rows, row_of = torch.unique(index // len(block.right), return_inverse=True)
        columns, column_of = torch.unique(index % len(block.right), return_inverse=True)
        self._name, self._sides = name, ((block.left.T[rows], row_of), (block.right.T[columns], column_of))

    def __call__(self, gradients: Mapping[str, Factors]) -> Tensor:
        factors = gradients[self._name]
        g, a = (
            (turn @ factor.transpose(0, 1).flatten(0, 1).T).index_select(0, index)
            for factor, (turn, index) in zip(factors, self._sides, strict=True)
        )
        return g.mul_(a).view(len(g), -1, len(factors[0])).sum(1)


def _gram(values: Tensor) -> Tensor:
    rows = values.reshape(-1, values.shape[-1])
    return rows.T @ rows


def _units(matrix: Tensor, relative: bool) -> Factors:
    """Of the rows and columns. Each mean square includes one weight of the layer's typical size, so none is 0."""
    squares = matrix.square() if relative and matrix.any() else torch.ones_like(matrix)
    typical = squares.mean()
    rows, columns = ((squares.sum(axis) + typical) / (squares.shape[axis] + 1) for axis in (1, 0))
    return rows.sqrt(), (columns / typical).sqrt()
