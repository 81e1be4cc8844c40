"""A smooth, monotone map from a classifier's probability to the frequency of its class."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from hepuq.core import InputError, effective_size
from hepuq.uncertainty._arrays import Floats, Indices
from hepuq.uncertainty._storage import Stored
from hepuq.uncertainty._weights import merged_for_means, minimise_log_loss, quantile_edges

_TINY = 1e-15
# Fewer effective events of the rarer class, for each bin, would mostly show their own noise.
_RARE_PER_BIN = 10
# In units of the logistic regression's slope. The lower limit keeps the order of events.
_OUTER_SLOPES = (0.1, 1.0)
_UNSEEN_SLOPE = 0.01
# The outer lines go this far beyond the scores of the fit, in their log odds.
_MARGIN = 1.0


@dataclass(frozen=True, eq=False)
class OddsCurve(Stored):
    """Straight lines between knots, from the log odds of the score to those of the class."""

    knots: Floats
    values: Floats
    outer_slope: float
    """Beyond the scores of the fit. It is small: nothing is known there but the order of events."""
    limits: tuple[float, float]
    """What scores of exactly 0 and 1 stand for."""
    direction: int
    """-1 turns a reversed score round."""

    @classmethod
    def fit(cls, p: Floats, y: Floats, w: Floats, bins: int) -> "OddsCurve":
        """Isotonic regression in bins that hold equal shares of the two classes together, however rare one is.

        A logistic regression says where in each bin the frequency equals the bin's mean, and that is the knot. So
        wherever the true curve is logistic, wide bins cost no bias.
        """
        p, y, w = p[w != 0], y[w != 0], w[w != 0]
        inner = p[(p > 0) & (p < 1)]
        limits = (
            max(inner.min(initial=0.5) / 2, _TINY) if p.min() == 0 else _TINY,
            1 - max((1 - inner.max(initial=0.5)) / 2, _TINY) if p.max() == 1 else 1 - _TINY,
        )
        z = logit(np.clip(p, *limits))
        slope, intercept = _logistic(z, y, w)
        direction, slope = -1 if slope < 0 else 1, max(abs(slope), 1e-4)
        z = direction * z
        signal = y == 1
        rare = min(effective_size(w[signal]), effective_size(w[~signal]))
        balanced = np.where(signal, w / w[signal].sum(), w / w[~signal].sum())
        # Each value of a score that has few gets a bin, however few its events are.
        bins = bins if len(np.unique(z)) <= bins else int(np.clip(rare // _RARE_PER_BIN, 1, bins))
        cells = np.searchsorted(quantile_edges(z, balanced, bins), z)
        block = merged_for_means(cells, w)[cells]
        fitted = np.clip(slope * z + intercept, -30, 30)
        expected = np.array([np.bincount(block, np.abs(w) * expit(side * fitted)) for side in (1, -1)], dtype=float)
        odds, variances = _log_odds(block, np.array([w * signal, w * ~signal]), expected)
        monotone = isotonic_regression(expit(odds).clip(_TINY, 1 - _TINY), weights=np.bincount(block, w)).x
        levels, plateau = np.unique(monotone, return_inverse=True)
        centres = np.log(np.bincount(plateau, expected[0]) / np.bincount(plateau, expected[1]))
        low, high = _outer_slopes(np.log(expected[0] / expected[1]), odds, variances)
        knots, values = (centres - intercept) / slope, logit(levels)
        below, above = max(knots[0] - z.min(), 0) + _MARGIN, max(z.max() - knots[-1], 0) + _MARGIN
        knots = np.r_[knots[0] - below, knots, knots[-1] + above]
        values = np.r_[values[0] - slope * low * below, values, values[-1] + slope * high * above]
        return cls(knots, values, slope * _UNSEEN_SLOPE, limits, direction)

    def __call__(self, scores: Floats) -> Floats:
        z = self.direction * logit(np.clip(scores, *self.limits))
        beyond = z - np.clip(z, self.knots[0], self.knots[-1])
        return np.asarray(expit(np.interp(z, self.knots, self.values) + self.outer_slope * beyond))


def _logistic(z: Floats, y: Floats, w: Floats) -> tuple[float, float]:
    """The slope and intercept of the log odds."""
    w, centre, scale = w / w.sum(), float(z.mean()), float(z.std()) or 1.0
    x, share = (z - centre) / scale, float(w @ y)

    def loss(c: Floats) -> tuple[float, Floats]:
        odds = c[0] * x + c[1]
        excess = w * (expit(odds) - y)
        return float(w @ (np.logaddexp(0, odds) - y * odds)), np.array([excess @ x, excess.sum()])

    try:
        slope, intercept = minimise_log_loss(loss, np.array([0.0, logit(share)]), "")
    except InputError:  # the classes do not overlap, or negative weights dominate a tail: the score's own scale serves
        return float(np.sign(w @ (x * (y - share)))), 0.0
    return slope / scale, intercept - slope * centre / scale


def _log_odds(block: Indices, weights: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Of each block, with their variances. `weights` and `expected` have a row for each class.

    A block that lacks a class gets as much of it as the logistic regression expects, up to half an event.
    """
    sums, squares = (np.array([np.bincount(block, row) for row in power]) for power in (weights, weights**2))
    event = (squares.sum(axis=1) / np.abs(weights).sum(axis=1))[:, None]
    filled = np.where(sums > 0, sums, np.minimum(expected / expected[::-1] * sums.sum(axis=0), event / 2))
    return np.log(filled[0] / filled[1]), np.where(sums > 0, squares / filled**2, 1.0).sum(axis=0)


def _outer_slopes(fitted: Floats, observed: Floats, variances: Floats) -> tuple[float, float]:
    """Between the two outermost bins at each end, so that a frequency that levels off is not driven to 0 or 1.

    A rise counts only as far as it stands out from its noise.
    """
    steps, rises = np.diff(fitted), np.diff(observed).clip(_TINY)
    rises -= 3 * (variances[1:] + variances[:-1]) / rises
    slopes = np.divide(rises, steps, out=np.ones_like(steps), where=steps > 0).clip(*_OUTER_SLOPES)
    return (float(slopes[0]), float(slopes[-1])) if len(slopes) else (1.0, 1.0)
