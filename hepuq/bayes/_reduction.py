"""A few linear combinations of many inputs, from which a target can be predicted nearly as well."""

import numpy as np
import torch
from torch import Tensor, nn

from hepuq.bayes._belief import Array
from hepuq.models import Examples, Training, fit, perceptron, seeded
from hepuq.uncertainty import staged

_HIDDEN = 24
_STEPS, _MOST_EPOCHS, _BATCH, _STOPPING_SHARE = 1500, 25, 256, 0.1
_MEASURED_EVENTS = 4000


class _Bottleneck(nn.Module):
    """A signed mean over images of a function of a few projections."""

    def __init__(self, inputs: int, count: int, signs: Array) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, count, bias=False)
        self.rest = nn.Sequential(perceptron([count, _HIDDEN, _HIDDEN], 0.0), nn.Linear(_HIDDEN, 1))
        self.signs = torch.tensor(signs / len(signs), dtype=torch.float32)

    def forward(self, images: Tensor) -> Tensor:
        return self.rest(self.project(images))[..., 0] @ self.signs


def learnt_directions(images: Array, signs: Array, targets: Array, weights: Array, count: int, seed: int) -> Array:
    """(inputs, count), from standardised `images`, (events, images, inputs), and a target of unit variance.

    They span what a small network sees through a linear bottleneck. The projections on them have unit variance, and are
    the axes of the mean square of that network's gradient (Constantine et al., arXiv:1304.2070), so that a prior with
    one scale for each can switch off those that are not needed.
    """
    with seeded(seed):
        module = _Bottleneck(images.shape[-1], count, signs)
    stopping = max(1, int(_STOPPING_SHARE * len(images)))
    seen, unseen = (Examples(images[rows], targets[rows], weights[rows]) for rows in np.s_[stopping:, :stopping])
    epochs = int(np.clip(_STEPS * _BATCH // len(seen), 1, _MOST_EPOCHS))
    settings = Training(epochs, _BATCH, learning_rate=0.01, weight_decay=0.3, patience=None, device="cpu")
    fit(staged(module), seen, validation=unseen, training=settings, seed=seed)

    matrix = module.double().project.weight.detach().numpy().T
    projected = images[:_MEASURED_EVENTS].reshape(-1, len(matrix)) @ matrix
    variances, axes = np.linalg.eigh(projected.T @ projected / len(projected))
    kept = variances > 1e-12 * variances[-1]
    axes, deviations = axes[:, kept], np.sqrt(variances[kept])
    gradients = torch.func.grad(lambda points: module.rest(points).sum())(torch.tensor(projected)).detach().numpy()
    whitened = gradients @ axes * deviations
    return np.asarray(matrix @ (axes / deviations) @ np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1])
