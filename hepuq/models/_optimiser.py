"""The update of the weights."""

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hepuq.models._settings import Training


class Optimiser:
    """AdamW or SGD on a schedule.

    A network's head works in the units of its targets, which may differ by many orders of magnitude. It is updated in
    units of their spreads, so one learning rate suits all.
    """

    def __init__(self, network: nn.Module, training: Training, head: nn.Linear | None, spread: NDArray) -> None:
        self.training = training
        self.units = [
            (parameter, parameter.new_tensor(spread).reshape(-1, *[1] * (parameter.dim() - 1)))
            for parameter in (head.parameters() if head is not None else ())
        ]
        groups = [
            {"params": [p for p in network.parameters() if (p.dim() > 1) == matrix], "weight_decay": decay}
            for matrix, decay in ((True, training.weight_decay), (False, 0.0))
        ]
        self.inner: torch.optim.Optimizer
        if training.optimiser == "sgd":
            self.inner = torch.optim.SGD(groups, momentum=0.9)
        else:
            self.inner = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def step(self, objective: Tensor, progress: float) -> None:
        """Go down the gradient of `objective`, at the rate for this fraction of the training."""
        for group in self.inner.param_groups:
            group["lr"] = self.training.learning_rate * self.training.rate_factor(progress)
        self.inner.zero_grad()
        objective.backward()
        with torch.no_grad():
            for parameter, unit in self.units:
                parameter.div_(unit)
                if parameter.grad is not None:
                    parameter.grad.mul_(unit)
            self.inner.step()
            for parameter, unit in self.units:
                parameter.mul_(unit)
