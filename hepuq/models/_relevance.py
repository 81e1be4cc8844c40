"""A first estimate of which features matter, from which the training of their relevance starts."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hepuq.core import effective_size
from hepuq.models._backbones import Flat
from hepuq.models._batches import Block
from hepuq.models._losses import LossFunction, loss_slope
from hepuq.models._network import CHUNK, Body

ITERATIONS = 30
LEAST = 0.1
"""The relevance of a feature that is useless alone. It may yet matter together with others."""
TRIAL_EPOCHS, BEYOND, BEYOND_SIGMAS = 3, 0.4, 20
"""After so few epochs a network has hardly memorised any noise, so its training loss shows what it has found."""


@dataclass(frozen=True)
class LinearFit:
    """A sparse fit of the target to the mirror-odd features."""

    relevances: Tensor
    """For each, about the root of its coefficient over the largest."""
    significance: float
    """In standard deviations, for the output that is fitted best."""
    gain: float
    """The share of a squared error that it removes."""
    events: float
    """The effective number."""

    def is_left_behind(self, gain: float) -> bool:
        """Whether a network's gain exceeds this one clearly, and by much: beside this gain, or beside what is left.

        >>> linear = LinearFit(torch.ones(1), 50.0, gain=0.1, events=30_000)
        >>> [linear.is_left_behind(gain) for gain in (0.12, 0.2)]
        [False, True]
        """
        excess = gain - self.gain
        return excess > BEYOND * min(self.gain, 1 - gain) and excess * self.events > BEYOND_SIGMAS**2


def start_linear(body: Body) -> None:
    """Make the units that multiply the odd features nearly constant, by a bias, which weight decay leaves alone."""
    backbone = body.backbone
    if isinstance(backbone, Flat) and backbone.gate is not None and isinstance(backbone.trunk, nn.Sequential):
        [layer for layer in backbone.trunk if isinstance(layer, nn.Linear)][-1].bias.data += 1


def linear_fit(body: Body, block: Block, loss: LossFunction, weight: Tensor) -> LinearFit | None:
    """None unless the network is gated by mirror-odd features. `weight` is that of each event in the loss."""
    backbone = body.backbone
    if not isinstance(backbone, Flat) or backbone.gate is None:
        return None
    pulls = -loss_slope(loss, block.weight.new_zeros(len(weight), body.head.out_features), block.target)
    odd = torch.cat([(chunk[..., backbone.seen :] * body.signs).sum(1) for chunk in block.prepared.split(CHUNK)])
    odd, size, weight, pulls = (values.double() for values in (odd * block.size, block.size[:, 0], weight, pulls))
    curvature, overlap = (odd.T * weight.abs()) @ odd, (odd.T * weight) @ pulls
    # The variance that chance gives a feature's overlap, over its curvature.
    noise = ((weight * size) ** 2 @ pulls.square() / (weight.abs() @ size**2)).clamp(min=1e-30)
    matrix = curvature.cpu().numpy()
    fits = [sparse_fit(matrix, each) for each in (overlap / noise.sqrt()).T.cpu().numpy()]
    shares = np.max([np.abs(fit) / (np.abs(fit).max() or 1) for fit in fits], axis=0)
    significance = max(abs(fit @ matrix @ fit) ** 0.5 for fit in fits)
    whole = (weight.abs() @ pulls.square() / noise).clamp(min=1e-30).tolist()
    gain = np.mean([fit @ matrix @ fit / each for fit, each in zip(fits, whole, strict=True)])
    relevances = block.weight.new_tensor(np.sqrt(shares + LEAST**2))
    return LinearFit(relevances, float(significance), float(gain), effective_size(block.weight.cpu().numpy()))


def sparse_fit(curvature: NDArray[np.floating], overlap: NDArray[np.floating]) -> NDArray[np.float64]:
    """The coefficients of a linear fit with unit noise, in which each has the prior width that the data prefer.

    It is automatic relevance determination (Tipping, JMLR 1 (2001) 211), from X^T X and X^T y.

    >>> x = np.random.default_rng(0).normal(size=(10_000, 3))
    >>> y = 0.5 * x[:, 0] + np.random.default_rng(1).normal(size=10_000)
    >>> np.abs(sparse_fit(x.T @ x, x.T @ y)).round(1)
    array([0.5, 0. , 0. ])
    """
    curvature, variances = np.asarray(curvature, np.float64), np.full(len(overlap), 1e-3)
    for _ in range(ITERATIONS):
        covariance = np.linalg.inv(curvature + np.diag(1 / variances))
        mean = covariance @ overlap
        # The half keeps a coefficient that the data do not determine from growing.
        variances = (mean**2 + 1e-8) / (np.maximum(1 - np.diag(covariance) / variances, 0) + 0.5)
    return mean
