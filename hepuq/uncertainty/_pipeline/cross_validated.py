"""CV+ from the folds of a run, for the events that none of its networks has seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hepuq.uncertainty._arrays import Flags, Floats, event_weights, finite
from hepuq.uncertainty._conformal.cross import CrossConformal
from hepuq.uncertainty._conformal.intervals import Intervals, band_of
from hepuq.uncertainty._conformal.sets import ConformalSets, Sets, class_scores
from hepuq.uncertainty._pipeline.fitted import FittedPipeline, Scored, distinct, is_among
from hepuq.uncertainty._storage import Stored


@dataclass(frozen=True, eq=False)
class CrossValidated(Stored):
    """The model of a fold is its network with its calibration and its band, none of which has seen the fold."""

    cross: CrossConformal
    seen: NDArray[np.uint64]
    """The sorted ids of the events that served any fold. CV+ promises nothing for them."""

    @classmethod
    def fit(
        cls, pipelines: Sequence[FittedPipeline], folds: Sequence[Scored], seen: NDArray[np.uint64], cl: float
    ) -> "CrossValidated":
        """`folds` are the events of each fold, with the scores of that fold's model."""
        scores, weights = [], []
        for pipeline, events in zip(pipelines, folds, strict=True):
            survivors = events[~pipeline.gated(events)]
            y = finite(survivors.column("targets", "CV+"), "targets")
            if isinstance(pipeline.conformal, ConformalSets):
                scores.append(_class_scores(pipeline, survivors)[np.arange(len(y)), y.astype(np.intp)])
            else:
                low, high, unit = _band(pipeline, survivors)
                scores.append(np.maximum(low - y, y - high) / unit)
            weights.append(event_weights(survivors.weights, len(y)))
        fold, step = np.repeat(range(len(scores)), list(map(len, scores))), pipelines[0].conformal
        score = step.score if isinstance(step, ConformalSets) else None
        return cls(CrossConformal.of(np.concatenate(scores), np.concatenate(weights), fold, cl, score), distinct(seen))

    def is_new(self, ids: NDArray[np.uint64]) -> Flags:
        return ~is_among(ids, self.seen)

    def __call__(self, pipelines: Sequence[FittedPipeline], events: Sequence[Scored]) -> Intervals | Sets:
        """`events` are the same new events with the scores of each fold's model."""
        pairs = list(zip(pipelines, events, strict=True))
        if self.cross.score is not None:
            return self.cross.of_scores(_class_scores(*pair) for pair in pairs)
        return self.cross.of_bands(*np.swapaxes([_band(*pair) for pair in pairs], 0, 1))


def _band(pipeline: FittedPipeline, events: Scored) -> tuple[Floats, Floats, Floats]:
    assert pipeline.conformal and not isinstance(pipeline.conformal, ConformalSets)
    predictions, options = pipeline.conformal_inputs(events, pipeline.calibrated(events), pipeline.conformal.score)
    return band_of(predictions, pipeline.conformal.score, options.get("scale"))


def _class_scores(pipeline: FittedPipeline, events: Scored) -> Floats:
    assert isinstance(pipeline.conformal, ConformalSets)
    predictions, options = pipeline.conformal_inputs(events, pipeline.calibrated(events), pipeline.conformal.score)
    return class_scores(predictions, pipeline.conformal.score, options.get("noise"))
