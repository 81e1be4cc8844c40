"""Drift of a file's events against an observable's training sample, by run period."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import jsonable, warn
from hepuq.uncertainty import DriftReference, even_features
from hepuq.workflow._uncertainty.events import Columns
from hepuq.workflow._uncertainty.stored import Chain, Floats

SIGNIFICANCE = 0.01
# With many events any difference is significant. A warning also needs this share of them to be misplaced.
NOTABLE_DISTANCE = 0.02


def watched(chain: Chain, columns: Columns, scored: Columns) -> tuple[list[str], Floats]:
    """The names and values of the quantities that are compared.

    All are even, so a drift report says nothing about a CP asymmetry.
    """
    reading = chain.reading
    found = {"|score|": np.abs(scored["score"])} if reading.kind == "odd" else {"score": scored["score"]}
    if "gate_score" in scored:
        found["gate score"] = scored["gate_score"]
    if reading.layout:
        features = even_features(reading.layout, columns[reading.inputs])
        found |= dict(zip(features.names, features.values.T, strict=True))
    return list(found), np.column_stack(list(found.values()))


class DriftMonitor:
    """Add chunks of selected events, then ask for the result."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._reference = DriftReference.load(chain.folder / "drift")
        self._tallies: dict[str, Floats] = {}
        self._counts: dict[str, NDArray[np.int64]] = {}

    def add(self, columns: Columns, scored: Columns, periods: ArrayLike, weights: ArrayLike | None = None) -> None:
        """`scored` is what `Chain.apply` gave for `columns`. `periods` has a number or a name for each event."""
        tallies = self._reference.tallies(watched(self._chain, columns, scored)[1], weights, periods=periods)
        group = np.unique(periods, return_inverse=True)[1]
        gated = scored.get("gated", np.zeros(len(group), dtype=bool))
        for index, (name, tally) in enumerate(tallies.items()):
            self._tallies[name] = self._tallies.get(name, 0) + tally
            counts = np.array([(group == index).sum(), gated[group == index].sum()])
            self._counts[name] = self._counts.get(name, 0) + counts

    def result(self) -> list[dict[str, Any]]:
        """Plain data, one entry per period. It warns about periods that differ notably from the training sample.

        Collision data holds backgrounds that the training sample may lack, so each period is also compared with all
        other periods together, under `against_other_periods`.
        """
        tallies = dict(sorted(self._tallies.items(), key=lambda item: (len(item[0]), item[0])))
        total, rows = sum(tallies.values()), []
        for drift in self._reference.compare(tallies, significance=SIGNIFICANCE):
            own = tallies[drift.period]
            (among,) = replace(self._reference, tally=total - own).compare({drift.period: own})
            p_value = None if among.p_value is None else min(1.0, among.p_value * len(tallies))
            events, gated = self._counts[drift.period]
            rows.append(
                jsonable(drift)
                | {"events": int(events), "gated": int(gated), "distance": drift.distances.get(drift.feature or "")}
                | {"against_other_periods": {"p_value": p_value, "feature": among.feature}}
            )
        self._warn([row for row in rows if row["drifted"] and row["distance"] > NOTABLE_DISTANCE], len(rows))
        return rows

    def _warn(self, drifted: list[dict[str, Any]], periods: int) -> None:
        if drifted:
            worst = max(drifted, key=lambda row: row["distance"])
            warn(
                f"{len(drifted)} of {periods} periods differ from the training sample of '{self._chain.reading.name}'. "
                f"In period {worst['period']}, {worst['distance']:.0%} of the events are misplaced in "
                f"{worst['feature']}. Its calibration and coverage need not hold for them."
            )
