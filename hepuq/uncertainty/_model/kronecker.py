"""The Kronecker-factored Laplace approximation, for layers that may be used several times in one event."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.laplace import Spectrum, matched_normals, noise_variance, output_roots
from hepuq.uncertainty._model.module_draws import LinearisedDraws
from hepuq.uncertainty._model.posterior import WeightPosterior, assemble, check_draws
from hepuq.uncertainty._model.staged import Frozen, batches

_GRADIENT_ENTRIES = 2**21
"""Bounds the memory of the per-event gradients."""


@dataclass(frozen=True)
class Block:
    """One layer's curvature: `eigenvalues[i, j]` belongs to the weight matrix `left[:, i] right[:, j]^T`."""

    left: Tensor
    right: Tensor
    eigenvalues: Tensor


def kronecker_laplace(
    module: nn.Module,
    training: Dataset,
    *,
    holdout: Dataset | None = None,
    prior_precision: float | None = None,
    curvature_events: int = 5000,
    draws: int = 32,
    seed: int,
) -> WeightPosterior:
    """A Gaussian posterior for every `nn.Linear` of a trained module, with one Kronecker-factored block for each.

    The factors give each block's eigenvectors (Ritter et al., ICLR 2018). Their product would treat the images of one
    event as independent events, although an odd network subtracts them. So the eigenvalues are instead the exact
    Gauss-Newton curvatures along those vectors, from whole events (George et al., arXiv:1806.03884), measured on
    `curvature_events` of them and scaled to all. Predictions are linearised in the weights (Immer et al.,
    arXiv:2008.08400). Correlations between layers are left out. Each layer's prior defaults to that of the highest
    evidence. The module must work under `torch.func.vmap`.
    """
    check_draws(draws)
    frozen = Frozen(module).requires_grad_()
    sample = training.sample(curvature_events, seed)
    variances = noise_variance(frozen, holdout or training) * frozen.sizes(sample.x) ** 2
    roots = output_roots(frozen.outputs(sample.x), training, variances)
    blocks = curvature_blocks(frozen, sample.x, roots, sample.counts)
    layers = [(block.eigenvalues.numpy(), frozen.matrix(name).numpy()) for name, block in blocks.items()]
    spectrum = Spectrum.of(layers, prior_precision)
    steps = matched_normals(draws, len(spectrum.curvatures), np.random.default_rng(seed)) * spectrum.deviations
    linearised = LinearisedDraws(frozen, frozen.parameters_of(_matrices(blocks, torch.tensor(steps))))
    return assemble("kronecker_laplace", linearised, training, holdout, spectrum.diagnostics, spectrum.problems)


def curvature_blocks(module: Frozen, x: NDArray[Any], roots: Floats, counts: Floats) -> dict[str, Block]:
    """The block of each linear layer that the module calls. `roots` come from `output_roots`."""
    blocks = {}
    for name, factors in _factors(module, x, roots).items():
        left, right = (torch.linalg.eigh(factor).eigenvectors for factor in factors)
        blocks[name] = Block(left, right, left.new_zeros(len(left), len(right)))
    size = max(1, _GRADIENT_ENTRIES // sum(block.eigenvalues.numel() for block in blocks.values()))
    for part, part_roots, part_counts in zip(*(batches(array, size) for array in (x, roots, counts)), strict=True):
        prepared = module.prepare(part)
        for directions in torch.tensor(part_roots).unbind(1):
            for name, gradients in _event_gradients(module, list(blocks), prepared, directions).items():
                block = blocks[name]
                rotated = block.left.T @ gradients @ block.right
                block.eigenvalues.add_(torch.tensordot(torch.tensor(part_counts), rotated.square(), dims=1))
    return blocks


def _factors(module: Frozen, x: NDArray[Any], roots: Floats) -> dict[str, tuple[Tensor, Tensor]]:
    """Sums of g g^T and a a^T over all uses of each layer, for output gradients g and inputs a."""
    factors: dict[str, tuple[Tensor, Tensor]] = {}
    for part, part_roots in zip(batches(x), batches(roots), strict=True):
        with module.recorded(nn.Linear) as calls:
            output = module(module.prepare(part))
        if not calls:
            raise InputError("Kronecker-factored Laplace needs a module that calls nn.Linear layers.")
        for directions in torch.tensor(part_roots).unbind(1):
            gradients = torch.autograd.grad(
                output, [result for _, _, result in calls], directions, retain_graph=True, materialize_grads=True
            )
            for (name, inputs, _), gradient in zip(calls, gradients, strict=True):
                left, right = factors.get(name, (0.0, 0.0))
                factors[name] = left + _gram(gradient), right + _gram(module.with_bias_input(name, inputs))
    return factors


def _gram(values: Tensor) -> Tensor:
    rows = values.detach().reshape(-1, values.shape[-1])
    return rows.T @ rows


@torch.no_grad()
def _event_gradients(module: Frozen, layers: list[str], prepared: Tensor, directions: Tensor) -> dict[str, Tensor]:
    """For each layer, the gradient of direction . output in its matrix, event by event."""

    def projected(matrices: dict[str, Tensor], event: Tensor, direction: Tensor) -> Tensor:
        output: Tensor = functional_call(module, module.parameters_of(matrices.items()), (event[None],))
        return output[0] @ direction

    matrices = {name: module.matrix(name) for name in layers}
    gradients: dict[str, Tensor] = vmap(grad(projected), in_dims=(None, 0, 0))(matrices, prepared, directions)
    return gradients


def _matrices(blocks: dict[str, Block], steps: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Rotate `steps`, (draws, weights), from the blocks' eigenvectors back to the layers' matrices."""
    parts = steps.split([block.eigenvalues.numel() for block in blocks.values()], dim=1)
    for (name, block), part in zip(blocks.items(), parts, strict=True):
        yield name, block.left @ part.reshape(-1, *block.eigenvalues.shape) @ block.right.T
