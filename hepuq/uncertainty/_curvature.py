"""The ingredients of a Gaussian approximation: the likelihood's curvature and the prior that the evidence prefers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._dataset import Dataset
from hepuq.uncertainty._predictive import class_probabilities
from hepuq.uncertainty._staged import Frozen
from hepuq.uncertainty._weight_posterior import check_outputs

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
    def diagnostics(self) -> dict[str, Any]:
        return {
            "prior_precisions": list(dict.fromkeys(self.precisions.tolist())),
            "weights": len(self.curvatures),
            "determined_weights": _determined(self.curvatures, self.precisions),
        }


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
