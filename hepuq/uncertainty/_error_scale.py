"""Predicts the size of a model's error, so that intervals can adapt to the event."""

from dataclasses import dataclass

import numpy as np

from hepuq.uncertainty._arrays import Floats, project
from hepuq.uncertainty._density_ratio import Quadratic
from hepuq.uncertainty._storage import Stored

# A residual counts as at most this many times its expected size, so that one event cannot steer the fit.
_OUTLIER = 5.0
# The scale stays within exp(+-_SPAN) of the mean |residual|.
_SPAN = 5.0


@dataclass(frozen=True, eq=False)
class ErrorScale(Stored):
    """E|residual| = exp(a sum over the features and their squares), by Fisher scoring of a Gamma regression."""

    basis: Quadratic
    coefficients: Floats
    span: tuple[float, float]

    @classmethod
    def fit(cls, features: Floats, residuals: Floats, weights: Floats) -> "ErrorScale":
        """Any fixed positive scale leaves the coverage intact, so |w| serves and keeps the fit convex."""
        basis = Quadratic.of(features)
        design, w = basis(features), np.abs(weights) / np.abs(weights).mean()
        sizes = np.abs(residuals)
        typical = float(np.log(sizes.mean() or 1.0))
        span = (typical - _SPAN, typical + _SPAN)
        ridge = np.r_[0.0, np.ones(design.shape[1] - 1)]
        step = np.linalg.inv((design.T * w) @ design + np.diag(ridge))
        coefficients = np.r_[typical, np.zeros(design.shape[1] - 1)]
        for _ in range(30):
            excess = np.minimum(sizes / np.exp(np.clip(design @ coefficients, *span)), _OUTLIER) - 1
            coefficients = coefficients + step @ ((w * excess) @ design - ridge * coefficients) / 2
        return cls(basis, coefficients, span)

    def __call__(self, features: Floats) -> Floats:
        return np.asarray(np.exp(np.clip(project(self.basis(features), self.coefficients[:, None])[:, 0], *self.span)))
