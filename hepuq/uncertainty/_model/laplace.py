"""The Laplace approximation: the curvature, the prior that the evidence prefers, and the last layer's Gaussian."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq
from torch import nn

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._model.band import with_band
from hepuq.uncertainty._model.curvature import check_precision, matched_normals, noise_variance, output_roots
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.linearised import linearise
from hepuq.uncertainty._model.module_draws import HeadDraws
from hepuq.uncertainty._model.performance import Diagnostics
from hepuq.uncertainty._model.posterior import WeightPosterior, check_draws
from hepuq.uncertainty._model.staged import Frozen, batches

_NEGATIVE_SHARE = 0.01
_LOG_PRECISIONS = (-40.0, 40.0)


@dataclass(frozen=True)
class Spectrum:
    """The eigenvalues of a Gaussian posterior's precision, split into the data's part and the prior's."""

    curvatures: Floats
    precisions: Floats
    """The prior's precision along each eigenvector. It is constant within a layer."""
    negative_share: float
    """The part of a layer's curvature that negative weights made negative and that was set to zero, at its largest."""

    @classmethod
    def of(cls, layers: Iterable[tuple[Floats, Floats]], prior_precision: float | None) -> Spectrum:
        """From each layer's eigenvalues and weights. By default each layer gets the prior of the highest evidence."""
        check_precision(prior_precision)
        curvatures, precisions, shares = [], [], []
        for eigenvalues, weights in layers:
            positive = np.maximum(eigenvalues.ravel(), 0.0)
            curvatures.append(positive)
            precisions.append(np.full_like(positive, prior_precision or _best_precision(positive, weights)))
            shares.append(float((positive.sum() - eigenvalues.sum()) / (np.abs(eigenvalues).sum() or 1.0)))
        return cls(np.concatenate(curvatures), np.concatenate(precisions), max(shares))

    @property
    def deviations(self) -> Floats:
        """The posterior's standard deviation along each eigenvector."""
        return 1 / np.sqrt(self.curvatures + self.precisions)

    @property
    def problems(self) -> tuple[str, ...]:
        if self.negative_share <= _NEGATIVE_SHARE:
            return ()
        return (f"negative weights turn {self.negative_share:.0%} of the curvature negative: give more events",)

    @property
    def diagnostics(self) -> Diagnostics:
        return {
            "prior_precisions": list(dict.fromkeys(self.precisions.tolist())),
            "weights": len(self.curvatures),
            "determined_weights": _determined(self.curvatures, self.precisions),
        }


def _determined(curvatures: Floats, precision: float | Floats) -> float:
    return float((curvatures / (curvatures + precision)).sum())


def _best_precision(curvatures: Floats, weights: Floats) -> float:
    """Solve precision |weights|^2 = sum h / (h + precision) (MacKay, Neural Computation 4 (1992) 415)."""

    def excess(log_precision: float | Floats) -> float:
        precision = float(np.exp(log_precision))
        return precision * float(np.square(weights).sum()) - _determined(curvatures, precision)

    if excess(_LOG_PRECISIONS[0]) * excess(_LOG_PRECISIONS[1]) > 0:
        raise InputError("A layer has no weights but 0, or no effect on the output. Give `prior_precision`.")
    return float(np.exp(brentq(excess, *_LOG_PRECISIONS)))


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
    scaled: bool = True,
    seed: int,
) -> WeightPosterior:
    """A Gaussian posterior for the last linear layer of a trained module (Kristiadi et al., arXiv:2002.10118).

    Its precision is the exact Hessian, sum_i w_i Lambda_i (x) phi_i phi_i^T + prior_precision, where phi are its
    inputs and Lambda is the curvature of -log likelihood in the outputs. The prior defaults to that of the highest
    evidence. The layers below count as known, which leaves too little spread, so the draws are `scaled` until their
    band covers. With a `prior_precision` of your own they are that prior's posterior, and are not scaled.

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
    functions, spectrum = HeadDraws(frozen, {gaussian.name: torch.tensor(heads)}), gaussian.spectrum
    refit = linearise(frozen, training, holdout, None, seed) if scaled and prior_precision is None else None
    return with_band("last_layer_laplace", functions, refit, training, holdout, spectrum.diagnostics, spectrum.problems)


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
