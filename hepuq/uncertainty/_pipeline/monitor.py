"""Drift of a file's events against an observable's training sample, by run period."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import warn
from hepuq.events import Columns
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._gates.drift import Drift, DriftReference
from hepuq.uncertainty._gates.even_features import even_features
from hepuq.uncertainty._pipeline.safeguards import PipelineInputs, Safeguards

# With many events any difference is significant. A warning also needs this share of them to be misplaced.
_NOTABLE_DISTANCE = 0.02


@dataclass(frozen=True)
class Difference:
    p_value: float | None
    feature: str | None


@dataclass(frozen=True)
class PeriodDrift(Drift):
    """One period against the training sample, and against the rest of its file."""

    events: int
    gated: int
    distance: float | None
    """That of `feature`."""
    against_other_periods: Difference
    """Collision data holds backgrounds that the training sample may lack, and the other periods do not."""


class DriftMonitor:
    """Add chunks of selected events, then ask for the result."""

    def __init__(self, safeguards: Safeguards) -> None:
        self._inputs = safeguards.inputs
        self._reference = DriftReference.load(safeguards.folder / "drift")
        self._tallies: dict[str, Floats] = {}
        self._counts: dict[str, NDArray[np.int64]] = {}

    def add(self, columns: Columns, scored: Columns, periods: ArrayLike, weights: Floats | None = None) -> None:
        """`scored` is what `Safeguards.apply` gave for `columns`. `periods` has a number or a name for each event."""
        tallies = self._reference.tallies(_watched(self._inputs, columns, scored)[1], weights, periods=periods)
        group = np.unique(periods, return_inverse=True)[1]
        gated = scored.get("gated", np.zeros(len(group), dtype=bool))
        for index, (name, tally) in enumerate(tallies.items()):
            self._tallies[name] = self._tallies.get(name, 0) + tally
            counts = np.array([(group == index).sum(), gated[group == index].sum()])
            self._counts[name] = self._counts.get(name, 0) + counts

    def result(self) -> list[PeriodDrift]:
        """One entry per period. It warns about periods that differ notably from the training sample."""
        tallies = dict(sorted(self._tallies.items(), key=lambda item: (len(item[0]), item[0])))
        total, periods = sum(tallies.values()), []
        for drift in self._reference.compare(tallies):
            own = tallies[drift.period]
            (among,) = replace(self._reference, tally=total - own).compare({drift.period: own})
            others = Difference(among.p_value and min(1.0, among.p_value * len(tallies)), among.feature)
            (events, gated), distance = self._counts[drift.period].tolist(), drift.distances.get(drift.feature or "")
            periods.append(
                PeriodDrift(**vars(drift), events=events, gated=gated, distance=distance, against_other_periods=others)
            )
        if notable := [one for one in periods if one.drifted and (one.distance or 0) > _NOTABLE_DISTANCE]:
            worst = max(notable, key=lambda one: one.distance or 0)
            warn(
                f"{len(notable)} of {len(periods)} periods differ from the training sample of '{self._inputs.name}'. "
                f"In period {worst.period}, {worst.distance:.0%} of the events are misplaced in {worst.feature}. "
                "Its calibration and coverage need not hold for them."
            )
        return periods


def store_drift_reference(safeguards: Safeguards, outputs: Floats, columns: Columns, weights: Floats) -> None:
    """Keep the histograms of these training events for a `DriftMonitor`."""
    names, values = _watched(safeguards.inputs, columns, safeguards.apply(outputs, columns))
    DriftReference.fit(values, weights, names=names).save(safeguards.folder / "drift")


def _watched(inputs: PipelineInputs, columns: Columns, scored: Columns) -> tuple[list[str], Floats]:
    """The names and values of what is compared. All are even, so drift says nothing about a CP asymmetry."""
    found = {"|score|": np.abs(scored["score"])} if inputs.kind == "odd" else {"score": scored["score"]}
    if "gate_score" in scored:
        found["gate score"] = scored["gate_score"]
    if inputs.layout:
        features = even_features(inputs.layout, columns[inputs.column])
        found |= dict(zip(features.names, features.values.T, strict=True))
    return list(found), np.column_stack(list(found.values()))
