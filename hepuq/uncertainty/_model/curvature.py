"""What every Gaussian posterior of a module needs: the noise, the curvature in the outputs, and normal draws."""

import numpy as np

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.posterior import check_outputs
from hepuq.uncertainty._model.predictive import class_probabilities
from hepuq.uncertainty._model.staged import Frozen


def check_precision(prior_precision: float | None) -> None:
    if prior_precision is not None and not prior_precision > 0:
        raise InputError(f"prior_precision is {prior_precision}. Give a positive number, or None to have it chosen.")


def noise_variance(module: Frozen, data: Dataset) -> float:
    """The weighted mean of (residual / `Frozen.sizes`)^2; 1 for a classifier, whose likelihood has no such scale."""
    if data.task == "classification":
        return 1.0
    outputs = module.outputs(data.x)
    check_outputs(outputs, data)
    variance = float(np.average(np.square((data.y - outputs[:, 0]) / module.sizes(data.x)), weights=data.weights))
    if not variance > 0:
        raise InputError(f"The weighted mean squared residual is {variance:g}. Pass held-out events as `holdout`.")
    return variance


def output_roots(outputs: Floats, data: Dataset, variances: Floats) -> Floats:
    """R, (events, outputs, outputs), such that R^T R is the Hessian of -log likelihood in one event's outputs.

    That Hessian is 1 / variance for a regression, p (1 - p) for one logit and diag(p) - p p^T for several.
    """
    check_outputs(outputs, data)
    if data.task == "regression":
        return variances[:, None, None] ** -0.5
    p = class_probabilities(outputs)
    if outputs.shape[1] == 1:
        return np.asarray(np.sqrt(p.prod(axis=1))[:, None, None])
    return np.asarray(np.sqrt(p)[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :]))


def matched_normals(draws: int, size: int, rng: np.random.Generator) -> Floats:
    """Standard normal draws with a sample mean of exactly 0 and, if draws > size, a sample covariance of exactly 1."""
    normals = rng.standard_normal((draws, size))
    normals -= normals.mean(axis=0)
    if draws <= size:
        return normals
    left, _, right = np.linalg.svd(normals, full_matrices=False)
    return np.asarray(left @ right * np.sqrt(draws - 1))
