"""The Laplace approximation for the last layer."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._curvature import Spectrum, noise_variance, output_roots
from hepuq.uncertainty._dataset import Dataset
from hepuq.uncertainty._module_draws import HeadDraws
from hepuq.uncertainty._staged import Frozen, batches
from hepuq.uncertainty._weight_posterior import WeightPosterior, assemble, check_draws


@dataclass(frozen=True)
class HeadGaussian:
    """The Gaussian about the trained last layer: weights = centre + root @ (standard normal)."""

    name: str
    centre: Floats
    """(outputs, features), with the bias as the last feature."""
    root: Floats
    spectrum: Spectrum


def last_layer_laplace(
    module: nn.Module,
    training: Dataset,
    *,
    holdout: Dataset | None = None,
    prior_precision: float | None = None,
    draws: int = 64,
    seed: int,
) -> WeightPosterior:
    """A Gaussian posterior for the last linear layer of a trained module (Kristiadi et al., arXiv:2002.10118).

    Its precision is the exact Hessian, sum_i w_i Lambda_i (x) phi_i phi_i^T + prior_precision, where phi are its
    inputs and Lambda is the curvature of -log likelihood in the outputs. The prior defaults to that of the highest
    evidence. The layers below count as known, so expect less spread than retraining gives.

    >>> line = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.ones_(line.weight)
    >>> training = Dataset(np.ones((100, 1)), 1 + np.resize([-0.5, 0.5], 100))
    >>> predictive = last_layer_laplace(line, training, prior_precision=1e-9, seed=1).predict([[1.0]])
    >>> round(float(predictive.aleatoric[0]), 4), round(float(predictive.epistemic[0]), 4)
    (0.5, 0.05)
    """
    check_draws(draws)
    frozen = Frozen(module)
    gaussian = head_gaussian(frozen, training, holdout, prior_precision)
    steps = matched_normals(draws, gaussian.centre.size, np.random.default_rng(seed)) @ gaussian.root.T
    heads = gaussian.centre + steps.reshape(draws, *gaussian.centre.shape)
    return assemble(
        "last_layer_laplace",
        HeadDraws(frozen, {gaussian.name: torch.tensor(heads)}),
        training,
        holdout,
        gaussian.spectrum.diagnostics,
        gaussian.spectrum.problems,
    )


def head_gaussian(
    module: Frozen, training: Dataset, holdout: Dataset | None, prior_precision: float | None
) -> HeadGaussian:
    name = module.head(training.x)
    centre = module.matrix(name).numpy()
    variance = noise_variance(module, holdout or training)
    hessian = np.zeros((centre.size, centre.size))
    for x, counts in zip(batches(training.x), batches(training.counts), strict=True):
        features = module.inputs_of(name, x)
        roots = output_roots(features @ centre.T, training, variance * module.sizes(x) ** 2)
        rows = np.einsum("nck,nf->nckf", roots, features).reshape(-1, centre.size)
        hessian += (rows.T * np.repeat(counts, len(centre))) @ rows
    eigenvalues, vectors = np.linalg.eigh(hessian)
    spectrum = Spectrum.of([(eigenvalues, centre)], prior_precision)
    # The symmetric root does not depend on the arbitrary signs of the eigenvectors.
    return HeadGaussian(name, centre, (vectors * spectrum.deviations) @ vectors.T, spectrum)


def matched_normals(draws: int, size: int, rng: np.random.Generator) -> Floats:
    """Standard normal draws with a sample mean of exactly 0 and, if draws > size, a sample covariance of exactly 1."""
    normals = rng.standard_normal((draws, size))
    normals -= normals.mean(axis=0)
    if draws <= size:
        return normals
    left, _, right = np.linalg.svd(normals, full_matrices=False)
    return np.asarray(left @ right * np.sqrt(draws - 1))
