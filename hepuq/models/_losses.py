"""What a network minimises. A loss maps outputs (events, outputs) and targets to one number per event."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, softmax
from torch import Tensor, nn

from hepuq.core import InputError, as_number
from hepuq.models._examples import shares

LARGEST_LOG = 30.0
NEGATIVE_SIGMAS = 3.5
NEGATIVE_REGION = "negative weights outweigh positive ones in part of the inputs. Leave out events that are subtracted."


class DivergenceError(InputError):
    """A training that has left no usable network."""


@dataclass(frozen=True)
class SquaredError:
    """Learns the mean of the target given the inputs. With the target w_lin / w_sm that is the optimal observable."""

    scales: tuple[float, ...] | None = None
    """What each output's error is divided by. By default `fit` evens out the spreads of the targets."""

    def __call__(self, outputs: Tensor, target: Tensor) -> Tensor:
        miss = outputs - target.reshape(outputs.shape)
        return (miss if self.scales is None else miss / miss.new_tensor(self.scales)).square().mean(1)

    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The derivative of each event's loss with respect to its outputs."""
        slope = (outputs - target.reshape(outputs.shape)).mul_(2 / outputs.shape[1])
        return slope if self.scales is None else slope / slope.new_tensor(self.scales).square()

    def predict(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return outputs


@dataclass(frozen=True)
class SlopeOverWeight:
    """Learns slope / weight as a function of the inputs, from events that need not have both.

    The plain loss, weight f^2 - 2 slope f, falls without bound wherever an event has a slope and no event nearby has a
    weight. This one classifies the slope against the weight instead. With f = unit x sinh(z) for an output z, it is

        weight x log cosh z - slope / unit x arctan sinh z,

    which is least at the same f, and to which no event adds a gradient above its own weight or slope.

    >>> loss = SlopeOverWeight.of(weight=np.array([2.0, 0.0]), slopes=np.array([[0.0], [-1.0]]))
    >>> target, weight = loss.examples(np.array([2.0, 0.0]), np.array([[0.0], [-1.0]]))
    >>> z = torch.linspace(-2, 2, 4001, dtype=torch.float64)
    >>> total = sum(w * loss(z[:, None], torch.tensor(t).expand(len(z), -1)) for t, w in zip(target, weight))
    >>> loss.predict(z[total.argmin()].numpy()).round(2)
    array([-0.5])
    """

    units: tuple[float, ...]
    """The typical size of each ratio."""

    @staticmethod
    def of(weight: NDArray[np.float64], slopes: NDArray[np.float64]) -> "SlopeOverWeight":
        """In the units that give these slopes (events, outputs) the same total as the nominal weights."""
        return SlopeOverWeight(tuple((np.abs(slopes).sum(0) / np.abs(weight).sum()).tolist()))

    def examples(
        self, weight: NDArray[np.float64], slopes: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The targets and weights to train on. The target's columns are the shares of each slope and of the weight."""
        return shares(weight, slopes / self.units)

    def __call__(self, outputs: Tensor, target: Tensor) -> Tensor:
        log_cosh = torch.logaddexp(outputs, -outputs) - math.log(2)
        return 2 * (target[:, -1:] * log_cosh - target[:, :-1] * 2 * torch.atan(torch.tanh(outputs / 2))).mean(1)

    def predict(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.sinh(outputs.clip(-LARGEST_LOG, LARGEST_LOG)) * np.array(self.units)


@dataclass(frozen=True)
class Pinball:
    """Learns quantiles of the target, one output for each level. The outputs are sorted, so they cannot cross.

    >>> Pinball((0.1, 0.9))(torch.tensor([[1.0, -1.0]]), torch.tensor([0.0]))
    tensor([0.1000])
    """

    levels: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(as_number(level, "levels") for level in self.levels))
        if not self.levels or any(low >= high for low, high in pairwise((0, *self.levels, 1))):
            raise InputError("Quantile levels must increase and lie strictly between 0 and 1.")

    def __call__(self, outputs: Tensor, target: Tensor) -> Tensor:
        levels = outputs.new_tensor(self.levels)
        miss = target.reshape(-1, 1) - outputs.sort(dim=1).values
        return torch.maximum(levels * miss, (levels - 1) * miss).mean(1)

    def predict(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.sort(outputs, axis=1)


@dataclass(frozen=True)
class CrossEntropy:
    """Learns class probabilities. Targets are class numbers from 0, and there is one logit for each class.

    A network with a single output gives the logit of class 1 against class 0.
    """

    label_smoothing: float = 0.0

    def __call__(self, outputs: Tensor, target: Tensor) -> Tensor:
        logits = outputs if outputs.shape[1] > 1 else nn.functional.pad(outputs, (1, 0))
        labels = target.reshape(-1).long()
        return nn.functional.cross_entropy(logits, labels, reduction="none", label_smoothing=self.label_smoothing)

    def predict(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return softmax(outputs, axis=1) if outputs.shape[1] > 1 else expit(outputs)


Loss = SquaredError | SlopeOverWeight | Pinball | CrossEntropy
LossFunction = Callable[[Tensor, Tensor], Tensor]


def loss_of(
    kind: str, quantiles: tuple[float, ...], label_smoothing: float = 0.0, units: tuple[float, ...] = ()
) -> Loss:
    if units:
        return SlopeOverWeight(units)
    if kind == "classifier":
        return CrossEntropy(label_smoothing)
    return Pinball(quantiles) if quantiles else SquaredError()


def loss_slope(loss: LossFunction, outputs: Tensor, target: Tensor) -> Tensor:
    """The derivative of each event's loss with respect to its outputs."""
    if isinstance(loss, SquaredError):
        return loss.slope(outputs, target)
    outputs = outputs.detach().requires_grad_()
    return torch.autograd.grad(loss(outputs, target).sum(), outputs)[0]


def flees_negative_weight(loss: LossFunction, outputs: Tensor, target: Tensor, weight: Tensor) -> bool:
    """Whether the events whose loss lies furthest above that of an output of 0 have a clearly negative total weight.

    That tells a region where a loss has no minimum from overfitting to single negative weights. They must be events
    that the network has not seen.
    """
    rise = loss(outputs, target) - loss(torch.zeros_like(outputs), target)
    ordered = weight.double()[rise.argsort(descending=True)]
    return bool((ordered.cumsum(0) < -NEGATIVE_SIGMAS * ordered.square().cumsum(0).sqrt()).any())


def check_targets(loss: object, target: NDArray[np.float64], outputs: int, *, odd: bool) -> None:
    """Refuse targets that do not suit one of these losses and a network with this many outputs."""
    columns, has = target[0].size, f"but the network has {outputs} output{'s' * (outputs > 1)}"
    if isinstance(loss, SquaredError) and columns != outputs:
        raise InputError(f"The target has {columns} columns, {has}.")
    if isinstance(loss, SlopeOverWeight) and not columns - 1 == len(loss.units) == outputs:
        raise InputError(f"The loss has {len(loss.units)} units and the target {columns - 1} slopes, {has}.")
    if isinstance(loss, Pinball | CrossEntropy) and (odd or columns > 1):
        raise InputError("Quantiles and classes need one target column, and no odd network. Pass parity='even'.")
    if isinstance(loss, Pinball) and len(loss.levels) != outputs:
        raise InputError(f"The loss has {len(loss.levels)} quantiles, {has}.")
    if isinstance(loss, CrossEntropy) and not np.isin(target, np.arange(max(outputs, 2))).all():
        raise InputError(f"Classes must be whole numbers from 0 to {max(outputs, 2) - 1}, one for each output.")
