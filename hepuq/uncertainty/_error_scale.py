"""Predicts the size of a model's error, so that intervals can adapt to the event."""

from dataclasses import dataclass

import numpy as np

from hepuq.uncertainty._arrays import Floats, project
from hepuq.uncertainty._density_ratio import Quadratic
from hepuq.uncertainty._storage import Stored


@dataclass(frozen=True, eq=False)
class ErrorScale(Stored):
    """A ridge regression of log |residual| on the features and their squares."""

    basis: Quadratic
    coefficients: Floats
    span: tuple[float, float]

    @classmethod
    def fit(cls, features: Floats, residuals: Floats, weights: Floats) -> "ErrorScale":
        """Any fixed positive scale leaves the coverage intact, so |w| serves and keeps the fit convex."""
        basis = Quadratic.of(features)
        design, w = basis(features), np.abs(weights) / np.abs(weights).mean()
        # The floor keeps the few residuals that happen to be near zero from dominating the logarithm.
        floor = float(np.median(np.abs(residuals))) / 2 or 1.0
        y = np.log(np.abs(residuals) + floor)
        ridge = np.diag(np.r_[0.0, np.ones(design.shape[1] - 1)])
        coefficients = np.linalg.solve((design.T * w) @ design + ridge, design.T @ (w * y))
        return cls(basis, coefficients, (float(y.min()), float(y.max())))

    def __call__(self, features: Floats) -> Floats:
        return np.asarray(np.exp(np.clip(project(self.basis(features), self.coefficients[:, None])[:, 0], *self.span)))
