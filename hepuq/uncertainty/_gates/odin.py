"""ODIN, the one out-of-distribution score that needs the network itself."""

import copy

import numpy as np
import torch
from numpy.typing import ArrayLike

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats, finite


def odin(network: torch.nn.Module, x: ArrayLike, *, temperature: float = 1000.0, step: ArrayLike = 1e-3) -> Floats:
    """1 - max softmax(z / T), after moving each input by `step` towards a more confident output.

    Liang et al., arXiv:1706.02690. `step` is in the units of `x`: one number, or one per column, with 0 for flags and
    charges. Pass the result to `Gate.fit`.
    """
    if temperature <= 0:
        raise InputError(f"temperature is {temperature}; give a positive number.")
    network = copy.deepcopy(network).cpu().eval()  # dropout would make the score random
    dtype = next(network.parameters()).dtype
    steps = torch.tensor(finite(step, "step", ndim=(0, 1)), dtype=dtype)
    scores = []
    for block in torch.tensor(finite(x, "x", ndim=(2,)), dtype=dtype).split(8192):
        inputs = block.clone().requires_grad_()
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(_confidence(network, inputs, temperature).sum(), inputs)
        with torch.no_grad():
            scores.append(-torch.expm1(_confidence(network, block + steps * gradient.sign(), temperature)).numpy())
    return np.concatenate(scores)


def _confidence(network: torch.nn.Module, x: torch.Tensor, temperature: float) -> torch.Tensor:
    """log max softmax, in float64 because a high temperature leaves only small differences."""
    z = network(x).reshape(len(x), -1).double() / temperature
    z = torch.cat([-z / 2, z / 2], dim=1) if z.shape[1] == 1 else z
    return z.log_softmax(dim=1).max(dim=1).values
