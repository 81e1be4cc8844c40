"""Tells a region of negative total weight, where a loss has no minimum, from overfitting to single negative weights."""

from collections.abc import Callable

import torch
from torch import Tensor

from hepuq.core import InputError

NEGATIVE_SIGMAS = 3.5
NEGATIVE_REGION = "negative weights outweigh positive ones in part of the inputs. Leave out events that are subtracted."


class DivergenceError(InputError):
    """A training that has left no usable network."""


def flees_negative_weight(
    loss: Callable[[Tensor, Tensor], Tensor], outputs: Tensor, target: Tensor, weight: Tensor
) -> bool:
    """Whether the events whose loss lies furthest above that of an output of 0 have a clearly negative total weight.

    They must be events that the network has not seen.
    """
    rise = loss(outputs, target) - loss(torch.zeros_like(outputs), target)
    ordered = weight.double()[rise.argsort(descending=True)]
    return bool((ordered.cumsum(0) < -NEGATIVE_SIGMAS * ordered.square().cumsum(0).sqrt()).any())
