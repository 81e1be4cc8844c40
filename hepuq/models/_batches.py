"""Minibatches. Features are computed once for a whole block of events, and a batch is a slice of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hepuq.models._examples import Examples
from hepuq.models._network import CHUNK, Network
from hepuq.models._settings import Augmentation
from hepuq.symmetry import Layout

Prepare = Callable[[Tensor], Tensor]
Transform = Callable[[NDArray, NDArray, np.random.Generator], tuple[NDArray, NDArray]]


@dataclass(frozen=True)
class Preparation:
    """What is computed once for each event. The defaults are for a module that is not a `Network`."""

    prepare: Prepare
    size: Prepare = lambda prepared: prepared.new_ones(len(prepared), 1)
    extend: Callable[[NDArray], NDArray] = np.asarray
    width: int | None = None
    """Of the events before they are extended."""

    @staticmethod
    def of(network: nn.Module) -> "Preparation":
        if isinstance(network, Network):
            return Preparation(network.prepare, network.body.size, network.extended, network.layout.width)
        return Preparation(cast(Prepare, network.prepare))


class Block:
    """Extended events in memory, with their prepared features."""

    def __init__(self, preparation: Preparation, x: NDArray, target: NDArray, weight: NDArray) -> None:
        self.prepare, self.extended = preparation.prepare, torch.from_numpy(x)
        self.x = self.extended[:, : preparation.width] if preparation.width else self.extended
        self.prepared = self._prepared(self.extended)
        self.size = preparation.size(self.prepared)
        self.target, self.weight = (torch.from_numpy(array).to(self.prepared) for array in (target, weight))
        self._derived: dict[Callable[[NDArray], NDArray], Tensor] = {}

    def derived(self, change: Callable[[NDArray], NDArray]) -> Tensor:
        if change not in self._derived:
            self._derived[change] = self._prepared(torch.from_numpy(change(self.x.numpy())))
        return self._derived[change]

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator["Batch"]:
        """Batches of nearly equal size, so that no step rests on a few left-over events."""
        order = np.arange(len(self.x)) if rng is None else rng.permutation(len(self.x))
        count, there = -(-len(order) // size), torch.from_numpy(order).to(self.prepared.device)
        return (Batch(self, rows) for rows in there.tensor_split(count))

    def _prepared(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return torch.cat([self.prepare(chunk) for chunk in x.split(CHUNK)])


@dataclass(frozen=True)
class Batch:
    """The events of one step. The weights have a mean absolute value of about 1."""

    block: Block
    rows: Tensor

    @cached_property
    def x(self) -> Tensor:
        return self._of(self.block.x)

    @cached_property
    def extended(self) -> Tensor:
        return self._of(self.block.extended)

    @cached_property
    def prepared(self) -> Tensor:
        return self._of(self.block.prepared)

    @cached_property
    def target(self) -> Tensor:
        return self._of(self.block.target)

    @cached_property
    def weight(self) -> Tensor:
        return self._of(self.block.weight)

    @cached_property
    def size(self) -> Tensor:
        """The expected size of each event's target, as a column."""
        return self._of(self.block.size)

    def derived(self, change: Callable[[NDArray], NDArray]) -> Tensor:
        """The prepared features of `change(x)`. They are kept with the block, so pass the same function each time."""
        return self._of(self.block.derived(change))

    def _of(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.rows.to(values.device))


class Stream:
    """Passes over a set of examples. One that fits in a block, and is not augmented, is prepared only once."""

    def __init__(
        self,
        examples: Examples,
        preparation: Preparation,
        block: int,
        weight_unit: float,
        augment: Transform | None = None,
    ) -> None:
        self.examples, self.preparation, self.block = examples, preparation, block
        self.weight_unit, self.augment = weight_unit, augment
        self._kept: Block | None = None

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        for block in self.blocks(rng):
            yield from block.batches(size, rng)

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Block]:
        for rows in self.examples.blocks(self.block, rng):
            block = self._kept or self._read(rows, rng)
            if len(self.examples) <= self.block and self.augment is None:
                self._kept = block
            yield block

    def _read(self, rows: NDArray[np.int64], rng: np.random.Generator | None) -> Block:
        x, target, weight = self.examples.arrays(rows)
        x = self.preparation.extend(x)
        if self.augment is not None and rng is not None:
            x, target = self.augment(x, target, rng)
        return Block(self.preparation, x, target, weight / self.weight_unit)


def augmented(
    layout: Layout, maps: Sequence[Augmentation], signs: NDArray, x: NDArray, target: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Replace a random half of the events by their image under each map, and turn all about the beam at random.

    CP and the mirror multiply the target by `signs`.
    """
    for name in maps:
        if name == "rotation":
            x = rotated(layout, x, rng.uniform(0, 2 * np.pi, len(x)))
            continue
        chosen = rng.random(len(x)) < 0.5
        x = np.where(chosen[:, None], layout.image(x, name), x)
        if name != "beam_exchange":
            target = np.where(chosen, (signs * target).T, target.T).T
    return x, target


def rotated(layout: Layout, x: NDArray, angle: NDArray) -> NDArray:
    """The events turned about the beam."""
    labels = [f"{slots.name}[{i}]" for slots in layout.objects for i in range(slots.count)]
    px, py = ([layout.columns.index(f"{label}.{field}") for label in labels] for field in ("px", "py"))
    turned = (x[:, px] + 1j * x[:, py]) * np.exp(1j * angle)[:, None]
    result = x.copy()
    result[:, px], result[:, py] = turned.real, turned.imag
    return result
