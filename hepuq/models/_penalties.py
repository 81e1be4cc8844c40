"""Terms that are added to the loss. A penalty maps (network, batch) to a scalar tensor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from hepuq._errors import InputError, suggest
from hepuq.models._batches import Batch
from hepuq.models._network import Network

Penalty = Callable[[Any, Batch], Tensor]


@dataclass(frozen=True)
class Monotonic:
    """Penalises an output that falls (or, with `increasing=False`, rises) as one input column grows.

    The term is strength x mean(relu(f(x) - f(x + step))^2), with a step of a tenth of the column's spread and all
    other columns fixed, divided by 0.1^2. It discourages violations and does not rule them out.
    """

    column: str
    increasing: bool = True
    strength: float = 10.0

    def __call__(self, network: Network, batch: Batch) -> Tensor:
        columns = network.layout.columns
        if self.column not in columns:
            raise InputError(f"'{self.column}' is not an input of the network.{suggest(self.column, columns)}")
        index, moved = columns.index(self.column), batch.x.clone()
        moved[:, index] += 0.1 * moved[:, index].std(correction=0)
        before, after = _same_masks(network, batch.prepared, network.prepare(moved))
        rise = after - before
        if network.outputs == 2:  # two logits: only their difference counts
            rise = rise[:, :1] - rise[:, 1:]
        return self.strength * (torch.relu(-rise if self.increasing else rise) / 0.1).square().mean()


class SymmetryPenalty:
    """strength x mean((f(x) + f(CP x))^2), or with the difference for an even target: CP as a soft constraint."""

    def __init__(self, network: Network, strength: float) -> None:
        self.layout, self.strength = network.layout, strength
        self.sign = -1 if network.target_parity == "odd" else 1

    def image(self, x: NDArray) -> NDArray:
        return self.layout.image(x, "cp")

    def __call__(self, network: Network, batch: Batch) -> Tensor:
        direct, image = _same_masks(network, batch.prepared, batch.derived(self.image))
        return self.strength * (direct - self.sign * image).square().mean()


def _same_masks(network: Network, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs on two sets of prepared features, whose difference then holds no dropout noise."""
    with torch.random.fork_rng([first.device] if first.is_cuda else []):
        outputs = network.body(first)
    return outputs, network.body(second)
