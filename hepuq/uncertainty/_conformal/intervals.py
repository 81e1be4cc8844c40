"""Split conformal intervals for a regression."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from hepuq.core import InputError, one_of
from hepuq.uncertainty._arrays import Flags, Floats, event_weights, finite, matrix
from hepuq.uncertainty._conformal.sliced import AnyThresholds, fit_thresholds
from hepuq.uncertainty._conformal.slices import Slices
from hepuq.uncertainty._conformal.thresholds import Guarantee
from hepuq.uncertainty._storage import Stored

IntervalScore = Literal["absolute", "normalized", "relative", "quantile"]


@dataclass(frozen=True, eq=False)
class Intervals:
    """One closed interval per event."""

    lower: Floats
    upper: Floats
    guarantee: Guarantee

    def covers(self, targets: ArrayLike) -> Flags:
        """Whether each target lies in its interval."""
        y = finite(targets, "targets", rows=len(self.lower))
        return (self.lower <= y) & (y <= self.upper)


@dataclass(frozen=True, eq=False)
class ConformalIntervals(Stored):
    """Intervals that hold a new event's target with probability `cl` or more.

    The threshold q is the ceil((n + 1) cl)-th smallest score of n events that the model has not seen. The `score` is

    - `absolute`: |y - f|
    - `normalized`: |y - f| / scale, for any positive `scale` of the model's error
    - `relative`: |y - f| / |f|
    - `quantile`: max(lo - y, y - hi), for predictions of shape (events, 2). This is conformalised quantile regression
      (Romano et al., arXiv:1905.03222). Crossed quantiles are sorted, and an interval that q would turn inside out
      becomes its midpoint.

    All four are unchanged when y and f change sign, so a CP-odd f with even `scale`, `slices`, `categories` and
    `ratio` gives lower(x) = -upper(CP x) exactly.

    >>> conformal = ConformalIntervals.fit(np.zeros(9), np.arange(1, 10), cl=0.8)
    >>> conformal([10.0]).lower.item(), conformal([10.0]).upper.item()
    (2.0, 18.0)
    """

    score: IntervalScore
    thresholds: AnyThresholds

    @classmethod
    def fit(
        cls,
        predictions: ArrayLike,
        targets: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        cl: float = 0.9,
        score: IntervalScore = "absolute",
        scale: ArrayLike | None = None,
        slices: Slices | None = None,
        categories: ArrayLike | None = None,
        ratio: ArrayLike | None = None,
        weight_bound: float | None = None,
    ) -> "ConformalIntervals":
        """Set the threshold.

        `slices` are named conditions that may overlap, such as `{"high pT": pt > 200, "ee": electrons == 2}` or those
        of `Ranges`. Coverage then holds within each of them (Gibbs, Cherian and Candes, arXiv:2305.12616). So it does
        within each of the `categories`, of which an event has one (Mondrian).

        `ratio` is the density of the new events' inputs over that of these events, for covariate shift; see
        `DensityRatio`. A new event has no simulation weight, so it is given `weight_bound`. By default that is the
        largest of `weights` in its category, or in that of its slices where this is least.
        """
        one_of(score, get_args(IntervalScore), "interval score")
        low, high, unit = band_of(predictions, score, scale)
        y = finite(targets, "targets", rows=len(low))
        scores = np.maximum(low - y, y - high) / unit
        w = event_weights(weights, len(y))
        options = {"categories": categories, "ratio": ratio, "bound": weight_bound}
        return cls(score, fit_thresholds(scores, w, cl=cl, slices=slices, **options))

    @property
    def guarantee(self) -> Guarantee:
        """What the intervals promise."""
        return self.thresholds.guarantee

    def __call__(
        self,
        predictions: ArrayLike,
        *,
        scale: ArrayLike | None = None,
        slices: Slices | None = None,
        categories: ArrayLike | None = None,
        ratio: ArrayLike | None = None,
    ) -> Intervals:
        """Intervals for new events."""
        low, high, unit = band_of(predictions, self.score, scale)
        margin = self.thresholds(len(low), categories, ratio, slices) * unit
        middle = (low + high) / 2
        return Intervals(np.minimum(low - margin, middle), np.maximum(high + margin, middle), self.guarantee)


def band_of(predictions: ArrayLike, score: IntervalScore, scale: ArrayLike | None) -> tuple[Floats, Floats, Floats]:
    """The band that the threshold widens, and the unit in which it does."""
    if (scale is not None) != (score == "normalized"):
        raise InputError("Pass `scale` with the score 'normalized', and only with it.")
    if score == "quantile":
        band = matrix(predictions, "predictions")
        if band.shape[1] != 2:
            raise InputError("The score 'quantile' needs predictions of shape (events, 2): a low and a high quantile.")
        return band.min(axis=1), band.max(axis=1), np.ones(len(band))
    f = finite(predictions, "predictions")
    if score == "absolute":
        return f, f, np.ones(len(f))
    unit = np.abs(f) if scale is None else finite(scale, "scale", rows=len(f))
    if (unit <= 0).any():
        name = "prediction of zero" if scale is None else "scale of zero or less"
        raise InputError(f"The score {score!r} cannot divide by a {name}; use 'normalized' with a positive scale.")
    return f, f, unit
