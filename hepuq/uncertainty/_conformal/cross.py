"""Conformal prediction from out-of-fold scores: CV+, jackknife+, minmax and cross-conformal."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, one_of
from hepuq.uncertainty._arrays import Floats, class_labels, event_weights, finite, level, model_inputs, rows_of
from hepuq.uncertainty._conformal.intervals import Intervals
from hepuq.uncertainty._conformal.sets import Sets, SetScore, class_scores
from hepuq.uncertainty._conformal.thresholds import Guarantee, Ranks
from hepuq.uncertainty._storage import Stored

Model = Callable[[Any], ArrayLike]
Envelope = Literal["plus", "minmax"]

# Predictions held at once, over all folds.
_BLOCK = 2**20


@dataclass(frozen=True, eq=False)
class CrossConformal(Stored):
    """Uses every event twice: to train the models of the other folds, and to score the model of its own.

    With one fold per event, `intervals` is the jackknife+; otherwise it is CV+ (Barber et al., arXiv:1905.02928).
    Memory does not grow with (calibration events) x (new events), and neither does time unless each event is a fold.

    >>> cross = CrossConformal.fit(np.zeros(4), [1, 2, 3, 4], folds=[0, 0, 1, 1], cl=0.6)
    >>> models = [lambda x: x[:, 0], lambda x: x[:, 0] + 10]
    >>> cross.intervals(models, [[0.0]]).upper.item()
    13.0
    """

    cl: float
    score: SetScore | None
    """The score of a classifier; None for a regression, whose score is |y - f|."""
    pooled: Ranks
    scores: Floats
    """Sorted by fold, and within each fold."""
    weights: Floats
    starts: NDArray[np.intp]
    """Fold k holds `scores[starts[k]:starts[k + 1]]`."""

    @classmethod
    def fit(
        cls,
        predictions: ArrayLike,
        targets: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        folds: ArrayLike,
        cl: float = 0.9,
        score: SetScore | None = None,
    ) -> "CrossConformal":
        """`predictions[i]` comes from the model trained without fold `folds[i]`, counted from 0.

        For a classifier, pass probabilities and a `score` of `ConformalSets`.
        """
        if score is None:
            f = finite(predictions, "predictions")
            scores = np.abs(finite(targets, "targets", rows=len(f)) - f)
        else:
            table = class_scores(predictions, score)
            scores = table[np.arange(len(table)), class_labels(targets, table.shape[1], len(table))]
        return cls.of(scores, event_weights(weights, len(scores)), folds, cl, score)

    @classmethod
    def of(cls, scores: Floats, w: Floats, folds: ArrayLike, cl: float, score: SetScore | None) -> "CrossConformal":
        """From the out-of-fold nonconformity scores themselves."""
        names, fold = np.unique(finite(folds, "folds", rows=len(scores)), return_inverse=True)
        if len(names) < 2 or not np.array_equal(names, np.arange(len(names))):
            raise InputError("Number the folds 0, 1, 2 ... with none left out, and use at least two.")
        order = np.lexsort((scores, fold))
        starts = np.searchsorted(fold[order], np.arange(len(names) + 1))
        return cls(level(cl), score, Ranks.of(scores, w), scores[order], w[order] / w.max(), starts)

    def intervals(self, models: Sequence[Model], x: ArrayLike, *, envelope: Envelope = "plus") -> Intervals:
        """Intervals for the inputs `x`, where `models[k]` was trained without fold k.

        `plus` takes the conformal quantile of f_k(x) +- R_i. `minmax` adds the quantile of R_i to the extremes of
        f_k(x), which is wider.
        """
        one_of(envelope, get_args(Envelope), "envelope")
        if self.score is not None:
            raise InputError("These scores are a classifier's; call `sets`.")
        margin = float(self.pooled.threshold(self.cl))
        lower, upper = [np.empty(0)], [np.empty(0)]
        for predictions in self._predictions(models, x):
            if envelope == "minmax":
                lower.append(predictions.min(axis=0) - margin)
                upper.append(predictions.max(axis=0) + margin)
            else:
                found = self.of_bands(predictions, predictions, np.ones_like(predictions))
                lower.append(found.lower)
                upper.append(found.upper)
        return Intervals(np.concatenate(lower), np.concatenate(upper), self._guarantee(envelope))

    def of_bands(self, low: Floats, high: Floats, unit: Floats) -> Intervals:
        """CV+ for the score max(low - y, y - high) / unit. Each is (folds, events), from the model of each fold."""
        lower, upper = -self._select(-low, unit), self._select(high, unit)
        if (crossed := lower > upper).any():
            lower[crossed] = upper[crossed] = (lower[crossed] + upper[crossed]) / 2
        return Intervals(lower, upper, self.guarantee)

    @property
    def guarantee(self) -> Guarantee:
        """What CV+ and the cross-conformal sets promise."""
        return self._guarantee("plus")

    def sets(self, models: Sequence[Model], x: ArrayLike, *, candidates: ArrayLike | None = None) -> Sets:
        """Cross-conformal sets: of classes, or of the `candidates` for a regression's target.

        A value is in the set unless its score exceeds the fraction `cl` of the out-of-fold scores, each compared
        under its own fold's model.
        """
        if (candidates is None) == (self.score is None):
            raise InputError("Pass `candidates` for a regression, and only for a regression.")
        inputs = self._inputs(models, x)
        if self.score is not None:
            return self.of_scores(class_scores(model(inputs), self.score) for model in models)
        trials = finite(candidates, "candidates")  # type: ignore[arg-type]
        predictions = (finite(model(inputs), "predictions", rows=len(inputs)) for model in models)
        return self.of_scores(np.abs(trials - f[:, None]) for f in predictions)

    def of_scores(self, trials: Iterable[Floats]) -> Sets:
        """The same from the (events, candidates) scores under the model of each fold."""
        pairs = zip(trials, self._folds(), strict=True)
        below = sum(sums[np.searchsorted(scores, trial)] for trial, (scores, sums) in pairs)
        return Sets(below < self.pooled.needed(self.cl), self.guarantee)

    def _inputs(self, models: Sequence[Model], x: ArrayLike) -> Any:
        if len(models) != len(self.starts) - 1:
            raise InputError(f"There are {len(models)} models for {len(self.starts) - 1} folds; pass one per fold.")
        return model_inputs(x, "x")

    def _predictions(self, models: Sequence[Model], x: ArrayLike) -> Iterator[Floats]:
        inputs, size = self._inputs(models, x), max(1, _BLOCK // len(models))
        for start in range(0, len(inputs), size):
            block = rows_of(inputs, slice(start, start + size))
            yield np.array([finite(model(block), "predictions", rows=len(block)) for model in models])

    def _folds(self) -> Iterator[tuple[Floats, Floats]]:
        """Each fold's sorted scores, and the weight of its first 0, 1, 2 ... scores."""
        for start, stop in zip(self.starts[:-1], self.starts[1:], strict=True):
            yield self.scores[start:stop], np.concatenate([[0.0], np.cumsum(self.weights[start:stop])])

    def _select(self, predictions: Floats, units: Floats) -> Floats:
        """For each column, the conformal quantile of predictions[k] + units[k] scores[i] over all i and their folds k.

        Bisects on the value. Each step counts by binary search in every fold, then moves a bound to the nearest of
        the sums, so it ends on one of them after about log2(n) steps.
        """
        needed, ends = self.pooled.needed(self.cl), predictions + units * self.pooled.threshold(self.cl)
        folds = [(np.concatenate([[-np.inf], scores, [np.inf]]), sums) for scores, sums in self._folds()]
        low, high = ends.min(axis=0), ends.max(axis=0)
        while len(rows := np.flatnonzero(low < high)):
            middle = np.minimum((low[rows] + high[rows]) / 2, np.nextafter(high[rows], -np.inf))
            count, below, above = np.zeros(len(rows)), low[rows], high[rows]
            for f, unit, (padded, sums) in zip(predictions[:, rows], units[:, rows], folds, strict=True):
                index = np.searchsorted(padded[1:-1], (middle - f) / unit, side="right")
                count += sums[index]
                np.maximum(below, f + unit * padded[index], out=below)
                np.minimum(above, f + unit * padded[index + 1], out=above)
            enough = count >= needed
            # Rounding can put a sum on the wrong side of `middle`; the bounds must still move.
            high[rows[enough]] = np.minimum(below, middle)[enough]
            low[rows[~enough]] = np.maximum(above, np.nextafter(middle, np.inf))[~enough]
        return np.asarray(high)

    def _guarantee(self, envelope: Envelope) -> Guarantee:
        sizes, alpha = np.diff(self.starts), 1 - self.cl
        leave_one_out = sizes.max() == 1
        floor = self.cl if leave_one_out and envelope == "minmax" else max(0.0, 1 - 2 * alpha)
        if not (self.weights == 1).all():
            return Guarantee("asymptotic", floor, "the theorem needs equal weights; the weighted quantile converges")
        condition = "events are exchangeable, and training does not depend on their order"
        if not leave_one_out:
            floor = max(0.0, floor - math.sqrt(2 / len(self.scores)))
            condition += "; the folds have equal size"
        return Guarantee("finite_sample", floor, condition)
