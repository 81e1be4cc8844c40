"""The density ratio that adapts a threshold to a sample whose inputs are distributed otherwise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from hepuq.core import by_name, column_names, effective_size
from hepuq.uncertainty._arrays import Floats, event_weights, matrix, project
from hepuq.uncertainty._storage import Stored
from hepuq.uncertainty._weights import minimise_log_loss


@dataclass(frozen=True, eq=False)
class Quadratic(Stored):
    """A constant, each standardised feature and its square. Features are clipped to the range seen in the fit."""

    low: Floats
    high: Floats
    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, x: Floats) -> "Quadratic":
        """The basis for the features `x`."""
        return cls(x.min(axis=0), x.max(axis=0), x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0))

    def __call__(self, features: ArrayLike) -> Floats:
        x = matrix(features, "features", columns=len(self.mean))
        z = (np.clip(x, self.low, self.high) - self.mean) / self.spread
        return np.column_stack([np.ones(len(z)), z, (z * z - 1) / 2])


@dataclass(frozen=True, eq=False)
class DensityRatio(Stored):
    """r(x) = p_target(x) / p_source(x), the `ratio` of weighted conformal prediction.

    It is the odds of a logistic regression between the two samples, each normalised to unit weight, on the features
    and their squares. It needs no labels. Fit it on other events than those that set the threshold. Any other
    classifier's odds can be passed as `ratio` instead.
    """

    basis: Quadratic
    coefficients: Floats
    effective_fraction: float
    """N_eff of the source sample after reweighting over N_eff before. Intervals widen as it falls."""
    columns: tuple[str, ...] = ()
    """Of the data frame that it was fitted to. Another frame's are matched by name."""

    @classmethod
    def fit(
        cls,
        source: ArrayLike,
        target: ArrayLike,
        source_weights: ArrayLike | None = None,
        target_weights: ArrayLike | None = None,
    ) -> "DensityRatio":
        """Fit to the (events, features) arrays of the two samples. Weights may be negative."""
        x0 = matrix(source, "source")
        x1 = matrix(by_name(target, column_names(source)), "target", columns=x0.shape[1])
        w0, w1 = event_weights(source_weights, len(x0)), event_weights(target_weights, len(x1))
        x = np.concatenate([x0, x1])
        basis = Quadratic.of(x)
        design, w = basis(x), np.concatenate([w0 / w0.sum(), w1 / w1.sum()])
        is_target = np.arange(len(x)) >= len(x0)
        # A unit normal prior on each coefficient, which N_eff events soon outweigh.
        ridge = 1 / effective_size(w)

        def loss(c: Floats) -> tuple[float, Floats]:
            z = design @ c
            value = w @ (np.logaddexp(0, z) - is_target * z) + ridge * (c @ c) / 2
            return float(value), (w * (expit(z) - is_target)) @ design + ridge * c

        coefficients = minimise_log_loss(loss, np.zeros(design.shape[1]), "Reweighting cannot bridge these samples.")
        reweighted = w0 * np.exp(design[~is_target] @ coefficients)
        return cls(basis, coefficients, effective_size(reweighted) / effective_size(w0), column_names(source))

    def __call__(self, features: ArrayLike) -> Floats:
        """The ratio for each event."""
        design = self.basis(by_name(features, self.columns))
        return np.asarray(np.exp(project(design, self.coefficients[:, None])[:, 0]))
