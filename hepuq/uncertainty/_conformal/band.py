"""The size of a model's error as a function of the event, which conformal intervals are measured in."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hepuq.core import effective_size, weighted_quantiles
from hepuq.uncertainty._arrays import Floats, matrix, project
from hepuq.uncertainty._conformal.adapting import Quadratic
from hepuq.uncertainty._storage import Stored

# A residual counts as at most this many times its expected size, so that one event cannot steer the fit.
_OUTLIER = 5.0
# The size stays within exp(+-_SPAN) of the mean |residual|.
_SPAN = 5.0
# The prior that a piece has no effect is worth this many events, or a tenth of those that there are.
_PRIOR = 200.0
_PIECES_OF_FEATURE, _PIECES_OF_SCORE, _STEPS = 2, 8, 16


@dataclass(frozen=True, eq=False)
class ErrorBand(Stored):
    """log E|residual| as a sum of piecewise linear functions, one of the score and one of each feature."""

    knots: tuple[Floats, ...]
    logs: tuple[Floats, ...]
    """Each function at its knots. Beyond them it is constant."""
    span: tuple[float, float]
    shift: float
    """Where the middle of the shortest interval lies, above the prediction and in units of the size."""

    @classmethod
    def fit(cls, scores: Floats, features: Floats, residuals: Floats, weights: Floats, cl: float | None) -> "ErrorBand":
        """By Fisher scoring of a Gamma regression. With `cl`, the band is shifted to where it holds that share best.

        Any fixed band leaves the coverage intact, so |w| serves and keeps the fit convex.
        """
        x, w, sizes = np.column_stack([scores, features]), np.abs(weights), np.abs(residuals)
        w = w * effective_size(w) / w.sum()
        pieces = [_PIECES_OF_SCORE] + [_PIECES_OF_FEATURE] * features.shape[1]
        knots = [_knots(column, count) for column, count in zip(x.T, pieces, strict=True)]
        ramps = [(j, low, high) for j, own in enumerate(knots) for low, high in pairwise(own)]
        design = np.array([np.ones(len(x)), *(np.clip(x[:, j], low, high) for j, low, high in ramps)])
        mean, spread = np.r_[0.0, design[1:].mean(axis=1)], np.r_[1.0, design[1:].std(axis=1)]
        design = (design - mean[:, None]) / spread[:, None]
        typical = float(np.log(w @ sizes / w.sum() or 1.0))
        span, ridge = (typical - _SPAN, typical + _SPAN), np.r_[0.0, np.full(len(ramps), min(_PRIOR, w.sum() / 10))]
        step, fitted = np.linalg.inv((design * w) @ design.T + np.diag(ridge)), np.r_[typical, np.zeros(len(ramps))]
        for _ in range(_STEPS):
            excess = np.minimum(sizes / np.exp(np.clip(fitted @ design, *span)), _OUTLIER) - 1
            fitted = fitted + 0.6 * step @ (design @ (w * excess) - ridge * fitted)
        logs = [np.zeros(len(own)) for own in knots]
        logs[0] += fitted[0]
        for (j, low, high), slope, middle in zip(ramps, (fitted / spread)[1:], mean[1:], strict=True):
            logs[j] += slope * (np.clip(knots[j], low, high) - middle)
        shift = 0.0 if cl is None else _shortest(residuals / np.exp(np.clip(fitted @ design, *span)), weights, cl)[1]
        return cls(tuple(knots), tuple(logs), span, shift)

    def __call__(self, scores: Floats, features: Floats) -> Floats:
        columns = [scores, *matrix(features, "features", columns=len(self.knots) - 1).T]
        total = sum(np.interp(*each) for each in zip(columns, self.knots, self.logs, strict=True))
        return np.asarray(np.exp(np.clip(total, *self.span)))


def _knots(values: Floats, pieces: int) -> Floats:
    """At quantiles. Those that only rounding tells apart are one, or an event and its image would differ."""
    knots = np.quantile(values, np.linspace(0.001, 0.999, pieces + 1))
    return np.asarray(knots[np.diff(knots, prepend=-np.inf) > 1e-5 * np.abs(knots).max()])


def mean_width(residuals: Floats, sizes: Floats, weights: Floats, cl: float) -> float:
    """Of the shortest intervals in proportion to the `sizes` that hold the share `cl`."""
    return _shortest(residuals / sizes, weights, cl)[0] * float(weights @ sizes / weights.sum())


def _shortest(values: Floats, weights: Floats, cl: float) -> tuple[float, float]:
    """The length and the middle of the shortest interval that holds the share `cl`."""
    below = np.linspace(0.1, 0.9, 9) * (1 - cl)
    low, high = weighted_quantiles(values, weights, [below, below + cl])
    return min(zip((high - low).tolist(), ((low + high) / 2).tolist(), strict=True))


@dataclass(frozen=True)
class QuantileBand(Stored):
    """The distance between a model's own two quantiles as the size of its error, placed to suit skewed errors."""

    blend: float
    """How far the centre moves from the prediction to the middle of the quantiles."""
    shift: float
    """How far it then moves, in units of the size."""
    least: float
    """A floor on the size, for quantiles that meet."""

    @classmethod
    def fit(cls, scores: Floats, quantiles: Floats, targets: Floats, weights: Floats, cl: float) -> "QuantileBand":
        least = 1e-3 * float(np.ptp(quantiles, axis=1).mean()) or 1.0

        def tried(blend: float) -> tuple[float, float, float]:
            centre, size = cls(blend, 0.0, least)(scores, quantiles)
            return *_shortest((targets - centre) / size, weights, cl), blend

        _, shift, blend = min(map(tried, (0.0, 0.25, 0.5, 0.75, 1.0)))
        return cls(blend, shift, least)

    def __call__(self, scores: Floats, quantiles: Floats) -> tuple[Floats, Floats]:
        """The centre and the size."""
        size = np.maximum(np.ptp(quantiles, axis=1), self.least)
        return scores + self.blend * (quantiles.mean(axis=1) - scores) + self.shift * size, size


@dataclass(frozen=True, eq=False)
class ErrorScale(Stored):
    """E|residual| = exp(a sum over the features and their squares). Only read: stored pipelines can hold one."""

    basis: Quadratic
    coefficients: Floats
    span: tuple[float, float]

    def __call__(self, features: Floats) -> Floats:
        return np.asarray(np.exp(np.clip(project(self.basis(features), self.coefficients[:, None])[:, 0], *self.span)))
