"""Terms that are added to the loss. A penalty maps (network, batch) to a scalar tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from hepuq.core import InputError, suggest
from hepuq.models._architecture import IMPOSED
from hepuq.models._batches import Batch
from hepuq.models._network import Network

Penalty = Callable[[Any, Batch], Tensor]


@dataclass(frozen=True)
class Monotonic:
    """Penalises an output that falls (or, with `increasing=False`, rises) as one input column grows.

    The term is strength x the mean square of the wrong-way slope, per standard deviation of the column, with all other
    columns fixed. It discourages violations and does not rule them out.
    """

    column: str
    increasing: bool = True
    strength: float = 10.0
    logits: bool = False
    """For a classifier: apply it to the odds of the first class against each other, instead of to every output."""

    def __call__(self, network: Network, batch: Batch) -> Tensor:
        index, moved = self._index(network), batch.extended.clone()
        moved[:, index] += 0.1 * moved[:, index].std(correction=0)
        before, after = _same_masks(network, batch.prepared, network.prepare(moved))
        rise = after - before
        if self.logits:
            rise = rise[:, :1] - rise[:, 1:]
        return self.strength * (torch.relu(-rise if self.increasing else rise) / 0.1).square().mean()

    def _index(self, network: Network) -> int:
        columns = network.layout.columns
        if self.column not in columns:
            raise InputError(f"'{self.column}' is not an input of the network.{suggest(self.column, columns)}")
        index = columns.index(self.column)
        for name in IMPOSED[network.architecture.symmetry]:
            order, signs = network.layout.action(name)
            flips = network.parity == "odd" and name != "beam_exchange"
            if order[index] == index and (signs[index] < 0) != flips:
                raise InputError(
                    f"The output cannot rise or fall with '{self.column}' throughout: the map '{name}' changes the "
                    "sign of one and not of the other. Choose a feature with the parity of the network."
                )
        return index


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

    def slopes(self, direct: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        """The derivatives of each event's term with respect to its outputs, and to those of its image."""
        slope = (direct - self.sign * image) * (2 * self.strength / direct.shape[1])
        return slope, -self.sign * slope


def summed_penalties(penalties: Sequence[Penalty], network: Network, batch: Batch) -> Tensor:
    first, *others = (penalty(network, batch) for penalty in penalties)
    return sum(others, first)


def _same_masks(network: Network, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs on two sets of prepared features, whose difference then holds no dropout noise."""
    with torch.random.fork_rng([first.device] if first.is_cuda else []):
        outputs = network.body(first)
    return outputs, network.body(second)
