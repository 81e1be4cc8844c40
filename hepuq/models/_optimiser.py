"""The update of the weights."""

from collections.abc import Sequence

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hepuq.models._settings import Training

MOMENTUM, MEMORY, EPSILON = 0.9, 0.99, 1e-8


class Optimiser:
    """AdamW (Loshchilov and Hutter, arXiv:1711.05101) or SGD on a schedule, with all weights in one array.

    For layers of this size torch's optimisers spend longer on each array than on its arithmetic. Until `release`, the
    network's weights and their gradients are views of the arrays here.

    A network's `head` works in the units of its targets, which may differ by many orders of magnitude. It is updated
    in units of their `spread`, so one learning rate suits all.

    Each column of the `first` layers is trained as the product of its weights and one number, the relevance of that
    feature. Weight decay on both factors acts as a group lasso: it switches off the features that explain only noise.
    Each layer comes with the relevances to start from, or with None for ones.
    """

    def __init__(
        self,
        network: nn.Module,
        training: Training,
        head: nn.Linear | None,
        spread: NDArray,
        first: Sequence[tuple[nn.Linear, Tensor | None]] = (),
    ) -> None:
        self.training, self.steps = training, 0
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        relevances = [layer.weight.new_ones(1, layer.in_features) * (1 if at is None else at) for layer, at in first]
        self._parts = [*self.weights, *relevances]
        self.values = torch.cat([part.detach().flatten() for part in self._parts])
        self.gradient, self.mean, self.square, self.decays = torch.zeros(4, len(self.values)).to(self.values)
        self.units, self.rates = torch.ones(2, len(self.values)).to(self.values)
        for weight in self.weights:
            weight.data, weight.grad = self._view(self.values, weight), self._view(self.gradient, weight)
        for part in self._parts:
            self._view(self.decays, part).fill_(training.weight_decay * (part.dim() > 1))
        for weight in head.parameters() if head is not None else ():
            if weight.requires_grad:
                self._view(self.units, weight).copy_(weight.new_tensor(spread).reshape(-1, *[1] * (weight.dim() - 1)))
        self.free = self.values / self.units
        """What is updated: the weights, over their units and relevances."""
        self._factors = []
        for (layer, _), relevance in zip(first, relevances, strict=True):
            self._view(self.rates, relevance).fill_(training.relevance)
            self._factors.append(
                [self._view(flat, layer.weight) for flat in (self.free, self.gradient, self.units)]
                + [self._view(flat, relevance) for flat in (self.free, self.gradient)]
            )
        self.decays *= self.rates
        self._publish()

    def _view(self, flat: Tensor, part: Tensor) -> Tensor:
        index = next(index for index, other in enumerate(self._parts) if other is part)
        return flat.split([other.numel() for other in self._parts])[index].view_as(part)

    def prolong(self) -> None:
        self.decays /= self.training.prolong
        self.training = self.training.prolonged()

    def differentiate(self, objective: Tensor) -> None:
        self.gradient.zero_()
        objective.backward()

    def step(self, progress: float) -> None:
        """Go down the weights' gradient, at the rate for this fraction of the training."""
        rate, gradient = self.training.learning_rate * self.training.rate_factor(progress), self.gradient
        self.steps += 1
        for free, slope, _, _, relevance_slope in self._factors:
            torch.sum(free * slope, 0, keepdim=True, out=relevance_slope)
        gradient.mul_(self.units)
        if self.training.optimiser == "sgd":
            self.free.sub_(self.mean.mul_(MOMENTUM).add_(gradient).addcmul_(self.decays, self.free), alpha=rate)
        else:
            self.mean.lerp_(gradient, 1 - MOMENTUM)
            self.square.lerp_(gradient.square(), 1 - MEMORY)
            root = (1 - MEMORY**self.steps) ** 0.5
            spread = self.square.sqrt().add_(EPSILON * root).div_(self.rates)
            self.free.addcmul_(self.decays, self.free, value=-rate)
            self.free.addcdiv_(self.mean, spread, value=-rate * root / (1 - MOMENTUM**self.steps))
        self._publish()

    def _publish(self) -> None:
        for _, _, units, relevance, _ in self._factors:
            units.copy_(relevance)
        torch.mul(self.free, self.units, out=self.values)

    def release(self) -> None:
        """Give each of the network's weights its own memory."""
        for weight in self.weights:
            weight.data, weight.grad = weight.data.clone(), None
