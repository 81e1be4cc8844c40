"""A fitted calibration, gate and conformal predictor, applied in that order."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, by_name
from hepuq.uncertainty._arrays import Flags, Floats, finite
from hepuq.uncertainty._calibration.maps import CLASSIFIERS, Calibration, Kind, as_probabilities
from hepuq.uncertainty._conformal.adapting import DensityRatio, ErrorScale
from hepuq.uncertainty._conformal.intervals import ConformalIntervals, Intervals
from hepuq.uncertainty._conformal.sets import ConformalSets, Sets
from hepuq.uncertainty._gates.gate import FROM_LOGITS, Gate, Novelty
from hepuq.uncertainty._pipeline.scored import Assessment, Scored, identifiers, uniforms
from hepuq.uncertainty._storage import Stored


@dataclass(frozen=True, eq=False)
class FittedPipeline(Stored):
    """What `Pipeline.fit` returns. Call it on new events."""

    kind: Kind
    model: str
    seed: int
    used: NDArray[np.uint64]
    """The sorted ids of the events that trained the model or fitted a step."""
    calibration: Calibration | None = None
    novelty: Novelty | None = None
    gate: Gate | None = None
    scale: ErrorScale | None = None
    ratio: DensityRatio | None = None
    conformal: ConformalIntervals | ConformalSets | None = None
    columns: tuple[str, ...] = ()
    """Of the features, if they were a data frame. Another frame's are matched by name."""

    def __call__(self, events: Scored, *, model: str = "") -> Assessment:
        """Assess new events. Those used in the fit are refused, and so is a `model` other than the fitted one."""
        if model != self.model:
            raise InputError(f"The thresholds were set for the model {self.model!r}, not {model!r}; fit them again.")
        reused = np.isin(identifiers(events.ids), self.used)
        if reused.any():
            raise InputError(
                f"{reused.sum()} of these events, first the id {identifiers(events.ids)[reused][0]}, were used to "
                "train or fit, so no guarantee holds for them. Pass only test events, with ids of their own."
            )
        return self.assess(events)

    def assess(self, events: Scored) -> Assessment:
        """The same without the checks, for callers whose folds already rule out a leak."""
        events = self.aligned(events)
        scores, gate_scores = self.calibrated(events), self.gate_scores(events)
        gated = np.zeros(len(scores), dtype=bool)
        if self.gate and gate_scores is not None:
            gated = self.gate(gate_scores)
        if self.conformal is None:
            return Assessment(scores, gated, gate_scores, None, None)
        predictions, options = self.conformal_inputs(events[~gated], scores[~gated], self.conformal.score)
        found = self.conformal(predictions, **options)
        if isinstance(found, Sets):
            return Assessment(scores, gated, gate_scores, None, _all(found, gated))
        return Assessment(scores, gated, gate_scores, _unbounded(found, gated), None)

    def aligned(self, events: Scored) -> Scored:
        """With the features in the order of the fit."""
        return replace(events, features=by_name(events.features, self.columns)) if self.columns else events

    def calibrated(self, events: Scored) -> Floats:
        scores = finite(events.scores, "scores", ndim=(1, 2) if self.kind in CLASSIFIERS else (1,))
        if self.calibration:
            return self.calibration(scores)
        return as_probabilities(scores, self.kind) if self.kind in CLASSIFIERS else scores

    def gate_scores(self, events: Scored) -> Floats | None:
        return self.novelty(gate_inputs(self.aligned(events), self.novelty.method)) if self.novelty else None

    def conformal_inputs(
        self, events: Scored, scores: Floats, score: str
    ) -> tuple[Floats, dict[str, ArrayLike | None]]:
        """The predictions and keywords that the conformal step takes, in its fit and afterwards."""
        options = {"categories": events.categories}
        if self.ratio:
            options["ratio"] = self.ratio(events.column("features", "A density ratio"))
        if self.scale:
            options["scale"] = self.scale(events.column("features", "The score 'normalized'"))
        if score == "adaptive":
            options["noise"] = uniforms(events.ids, self.seed + 1)
        return events.column("quantiles", "The score 'quantile'") if score == "quantile" else scores, options


def gate_inputs(events: Scored, method: str) -> Floats:
    return events.column("scores" if method in FROM_LOGITS else "features", "The gate")


def _all(sets: Sets, gated: Flags) -> Sets:
    members = np.ones((len(gated), sets.members.shape[1]), dtype=bool)
    members[~gated] = sets.members
    return Sets(members, sets.guarantee)


def _unbounded(intervals: Intervals, gated: Flags) -> Intervals:
    lower, upper = np.full(len(gated), -np.inf), np.full(len(gated), np.inf)
    lower[~gated], upper[~gated] = intervals.lower, intervals.upper
    return Intervals(lower, upper, intervals.guarantee)
