"""What a gate catches among damaged events and other samples, and what it takes from the quadratic terms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from hepuq.core import weighted_quantiles
from hepuq.events import Columns, EventSample
from hepuq.symmetry import Layout, Slots
from hepuq.uncertainty._arrays import Flags, Floats, Indices
from hepuq.uncertainty._gates.gate import FROM_LOGITS, Novelty, auroc
from hepuq.uncertainty._pipeline.fitted import FittedPipeline
from hepuq.uncertainty._pipeline.fitting import Pipeline
from hepuq.uncertainty._pipeline.safeguards import Safeguards
from hepuq.uncertainty._weights import average

MOMENTUM, MOMENTUM_AND_MASS = slice(1, 4), slice(1, 5)


def corruptions(layout: Layout, x: Floats, *, seed: int) -> Iterator[tuple[str, str, Floats]]:
    """Name, kind (`far`, `near` or `corruption`) and events of each test.

    In the `near` ones each object is a real one, so no single variable gives them away.
    """
    rng = np.random.default_rng(seed)
    if layout.objects:
        wrong_unit = x.copy()
        for slots in layout.objects:
            _objects(layout, wrong_unit, slots)[..., MOMENTUM_AND_MASS] *= 1000
        yield "MeV taken for GeV", "far", wrong_unit
    for slots in layout.objects if len(layout.objects) > 1 else ():
        swapped = x.copy()
        _objects(layout, swapped, slots)[:] = _objects(layout, x, slots)[rng.permutation(len(x))]
        yield f"{slots.name} swapped between events", "near", swapped
    for slots in layout.objects:
        smeared, lost = x.copy(), x.copy()
        _objects(layout, smeared, slots)[..., MOMENTUM] *= rng.lognormal(0, 0.3, (len(x), slots.count, 1))
        yield f"{slots.name} momentum smeared by 30%", "corruption", smeared
        _objects(layout, lost, slots)[:, -1] = 0
        yield f"{slots.name}[{slots.count - 1}] lost", "corruption", lost


def _objects(layout: Layout, x: Floats, slots: Slots) -> Floats:
    """A view of shape (events, count, fields)."""
    return x[:, layout.span(slots.name)].reshape(len(x), slots.count, len(slots.fields))


CURVE = np.geomspace(1e-3, 1, 40)
Weighted = tuple[Columns, Floats]


@dataclass(frozen=True)
class Detection:
    """How well a score tells unusual events from normal ones."""

    auroc: float
    gated: float
    """The share of the unusual events that is gated."""


@dataclass(frozen=True)
class Probe(Detection):
    """The gate on one kind of unusual event, beside cuts on ranges of the same efficiency."""

    name: str
    kind: str
    """`far`, `near` or `corruption` for damaged events; else `other sample` or `training sample`."""
    curve: list[float]
    """The gated share where that of normal events is each value of the gate's `curve`."""
    range_single: Detection
    """Of cuts on the ranges of single variables."""
    range_all: Detection
    """Of cuts on the ranges of all the gate's features."""


class GateProbes:
    """Tries a gate on unusual events. The cuts on ranges are fitted to `known` events, and `normal` are others.

    `outputs` gives the observable's outputs for any columns.
    """

    def __init__(
        self,
        safeguards: Safeguards,
        pipeline: Pipeline,
        outputs: Callable[[Columns], Floats],
        *,
        known: Weighted,
        normal: Weighted,
    ) -> None:
        self._inputs, self._folds = safeguards.inputs, safeguards.pipelines
        self._outputs, self._seed = outputs if pipeline.gate in FROM_LOGITS else None, pipeline.seed
        self._ranges, (columns, w) = [], known
        for x in self._range_features(columns):
            cut = Novelty.fit(x[::2], w[::2], method="range")
            self._ranges.append((cut, weighted_quantiles(cut(x[1::2]), w[1::2], pipeline.efficiency)))
        self._columns, self._weights = normal
        self._usual = [scores for scores, _ in self._verdicts(self._columns)]

    def __call__(self, name: str, kind: str, columns: Columns, w: Floats) -> Probe:
        found = list(self._verdicts(columns))
        gate, single, every = (
            Detection(auroc(usual, scores, self._weights, w), average(gated, w).value)
            for usual, (scores, gated) in zip(self._usual, found, strict=True)
        )
        cuts = weighted_quantiles(self._usual[0], self._weights, 1 - CURVE)
        curve = [average(found[0][0] > cut, w).value for cut in cuts]
        return Probe(gate.auroc, gate.gated, name, kind, curve, single, every)

    def damaged(self) -> list[Probe]:
        """The normal events with each of the `corruptions`."""
        layout, column = self._inputs.layout, self._inputs.column
        # A network would see damaged objects beside event features that were derived from the intact ones.
        if layout is None or (layout.features and self._outputs):
            return []
        copies = corruptions(layout, self._columns[column], seed=self._seed)
        return [self(name, kind, {**self._columns, column: x}, self._weights) for name, kind, x in copies]

    def _verdicts(self, columns: Columns) -> Iterator[tuple[Floats, Flags]]:
        """The scores and decisions of the gate, then of each cut."""
        inputs = self._inputs
        events = inputs.scored(self._outputs(columns), columns) if self._outputs else inputs.unscored(columns)

        def of_fold(pipeline: FittedPipeline, rows: Indices) -> Columns:
            scores = pipeline.gate_scores(events[rows])
            assert pipeline.gate and scores is not None
            return {"scores": scores, "gated": pipeline.gate(scores)}

        found = self._folds.apply(columns["hash"], of_fold)
        yield found["scores"], found["gated"]
        for (cut, limit), x in zip(self._ranges, self._range_features(columns), strict=True):
            yield (scores := cut(x)), scores > limit

    def _range_features(self, columns: Columns) -> tuple[Floats, Floats]:
        features = self._inputs.features(columns)
        return features.values[:, list(features.single)], features.values


def gated_quadratic_shares(samples: Iterable[tuple[EventSample, Flags]]) -> dict[str, float]:
    """The gated share of each coefficient's quadratic weight, which sits further out in the tails than the rest."""
    sums: dict[str, Floats] = {}
    for sample, gated in samples:
        kept = sample.parametrisation.kept
        for name in sample.parametrisation.parameters:
            for term in np.flatnonzero(kept([name]) & ~kept([name], linear=True)):
                weights = sample.nominal["terms"][:, term]
                sums[name] = sums.get(name, 0) + np.array([weights[gated].sum(), weights.sum()])
    return {name: part / whole for name, (part, whole) in sums.items() if whole > 0}
