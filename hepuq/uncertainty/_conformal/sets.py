"""Split conformal sets for a classifier."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from hepuq.core import InputError, one_of
from hepuq.uncertainty import _arrays
from hepuq.uncertainty._arrays import Flags, Floats, class_labels, event_weights, finite
from hepuq.uncertainty._conformal.sliced import AnyThresholds, fit_thresholds, sliced_guarantee
from hepuq.uncertainty._conformal.slices import Slices, rows_of_slices
from hepuq.uncertainty._conformal.thresholds import Guarantee, guarantee_for
from hepuq.uncertainty._storage import Stored

SetScore = Literal["hinge", "margin", "adaptive"]


@dataclass(frozen=True, eq=False)
class Sets:
    """One set of classes, or of candidate values, per event."""

    members: Flags
    """(events, classes)."""
    guarantee: Guarantee

    def covers(self, labels: ArrayLike) -> Flags:
        """Whether each event's set holds its label."""
        rows, classes = self.members.shape
        return np.asarray(self.members[np.arange(rows), class_labels(labels, classes, rows)])

    def size_fractions(self, weights: ArrayLike | None = None) -> Floats:
        """Share of events with 0, 1, 2 ... members: for two classes, empty, single and both."""
        w = event_weights(weights, len(self.members))
        return np.asarray(np.bincount(self.members.sum(axis=1), w, self.members.shape[1] + 1) / w.sum())


@dataclass(frozen=True, eq=False)
class ConformalSets(Stored):
    """Sets of classes that hold a new event's label with probability `cl` or more.

    A class is in the set when its score is at most the conformal threshold. The `score` of class y is

    - `hinge`: 1 - p_y, which gives the smallest sets on average
    - `margin`: the largest other probability minus p_y
    - `adaptive`: the sum of the probabilities above p_y, plus `noise` * p_y. Uniform `noise` evens out the coverage
      between easy and hard events. Without it no set is empty, and the sets overcover.

    >>> conformal = ConformalSets.fit([0.9, 0.8, 0.3, 0.4], [1, 1, 0, 1], cl=0.8)
    >>> conformal([0.95, 0.5]).members.tolist()
    [[False, True], [True, True]]
    """

    score: SetScore
    classes: int
    guarantee: Guarantee
    thresholds: tuple[AnyThresholds, ...]
    """One for each class, or one for all."""

    @classmethod
    def fit(
        cls,
        probabilities: ArrayLike,
        labels: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        cl: float = 0.9,
        score: SetScore = "hinge",
        by_class: bool = False,
        noise: ArrayLike | None = None,
        slices: Slices | None = None,
        categories: ArrayLike | None = None,
        ratio: ArrayLike | None = None,
        weight_bound: float | None = None,
    ) -> "ConformalSets":
        """Set the threshold.

        `by_class` makes coverage hold for each true class, whatever the class prior. The other options are those of
        `ConformalIntervals.fit`.
        """
        scores, cl = class_scores(probabilities, score, noise), _arrays.level(cl)
        rows, classes = scores.shape
        y, w = class_labels(labels, classes, rows), event_weights(weights, rows)
        groups = [y == k for k in range(classes)] if by_class else [np.ones(rows, dtype=bool)]
        if not all(w[group].sum() > 0 for group in groups):
            raise InputError("by_class needs calibration events of every class; add some, or leave it out.")
        thresholds = tuple(
            fit_thresholds(
                scores[group, y[group]],
                w[group],
                cl=cl,
                slices=None if slices is None else rows_of_slices(slices, group, rows),
                categories=None if categories is None else _arrays.group_names(categories, "categories", rows)[group],
                ratio=None if ratio is None else finite(ratio, "ratio", rows=rows)[group],
                bound=weight_bound,
            )
            for group in groups
        )
        promise = sliced_guarantee if slices else guarantee_for
        return cls(score, classes, promise(w, cl, bound=weight_bound, shifted=ratio is not None), thresholds)

    def __call__(
        self,
        probabilities: ArrayLike,
        *,
        noise: ArrayLike | None = None,
        slices: Slices | None = None,
        categories: ArrayLike | None = None,
        ratio: ArrayLike | None = None,
    ) -> Sets:
        """Sets for new events."""
        scores = class_scores(probabilities, self.score, noise)
        if scores.shape[1] != self.classes:
            raise InputError(f"There are {scores.shape[1]} classes, but the fit had {self.classes}; pass the same.")
        limits = np.column_stack([each(len(scores), categories, ratio, slices) for each in self.thresholds])
        return Sets(scores <= limits, self.guarantee)


def class_scores(probabilities: ArrayLike, score: SetScore, noise: ArrayLike | None = None) -> Floats:
    """(events, classes) nonconformity scores."""
    one_of(score, get_args(SetScore), "set score")
    p = _arrays.probabilities(probabilities)
    if score == "hinge":
        return 1 - p
    if score == "margin":
        second, first = np.sort(p, axis=1)[:, -2:].T
        return np.asarray(np.where(p == first[:, None], second[:, None], first[:, None]) - p)
    above = np.column_stack([np.where(p > column[:, None], p, 0).sum(axis=1) for column in p.T])
    return above if noise is None else above + finite(noise, "noise", rows=len(p))[:, None] * p
