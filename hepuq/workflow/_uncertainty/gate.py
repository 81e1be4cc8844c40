"""What an observable's gate lets through, and what it catches among other samples and damaged events."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.core import effective_size, weighted_quantiles
from hepuq.events import SelectedEvents, fold_of, half_of
from hepuq.uncertainty import FROM_LOGITS, Novelty, auroc, average, corruptions
from hepuq.workflow._scoring import Scores
from hepuq.workflow._uncertainty.events import Columns, Rows
from hepuq.workflow._uncertainty.fitting import ChainTask
from hepuq.workflow._uncertainty.shortfall import require_level
from hepuq.workflow._uncertainty.stored import Chain, Floats
from hepuq.workflow._uncertainty.tested import Tested

PROBED_EVENTS = 10_000
CURVE = np.geomspace(1e-3, 1, 40)


def gate_summary(
    task: ChainTask, chain: Chain, tested: Tested, events: SelectedEvents, scores: Scores
) -> dict[str, Any]:
    efficiency, passed = task.pipeline.efficiency, average(tested.passed, tested.weights)
    gates = [pipeline.gate for pipeline in chain.pipelines if pipeline.gate]
    error = math.sqrt(efficiency * (1 - efficiency) / effective_size(tested.weights) * (1 + 1 / task.splits.gate))
    # A few events of large weight can be what the gate stops, and then the measured error is the larger.
    spread = max(error, passed.error * math.sqrt(1 + 1 / task.splits.gate))
    require_level(passed.value, efficiency, spread, "passes", ("observables", task.reading.name, "gate"))
    return {
        "method": task.pipeline.gate,
        "efficiency": efficiency,
        "fallback": chain.fallback,
        "thresholds": [gate.threshold for gate in gates],
        "guarantee": str(max((gate.guarantee for gate in gates), key=lambda one: one.kind == "asymptotic")),
        "passed": passed.value,
        "error": error,
        "quadratic_terms": _gated_squares(task, scores),
        "curve": CURVE,
        "probes": _probes(task, chain, events),
    }


def _gated_squares(task: ChainTask, scores: Scores) -> dict[str, float]:
    """The gated share of each coefficient's quadratic weight, which sits further out in the tails than the rest."""
    sums: dict[str, Floats] = {}
    for sample in task.samples:
        gated, terms = scores.column(task.reading.name, sample.name, "gated"), sample.nominal["terms"]
        for column, monomial in enumerate(sample.monomials):
            if len(monomial) == 2 and monomial[0] == monomial[1]:
                sums[monomial[0]] = sums.get(monomial[0], 0) + np.array(
                    [terms[gated, column].sum(), terms[:, column].sum()]
                )
    return {name: part / whole for name, (part, whole) in sums.items() if whole > 0}


Verdict = tuple[Floats, NDArray[np.bool_]]


@dataclass(frozen=True)
class _Detectors:
    """The gate beside two cuts on ranges, which are fitted on one half of the events and tried on the other."""

    task: ChainTask
    chain: Chain
    ranges: tuple[tuple[Novelty, Floats], ...]
    """With their thresholds."""

    @classmethod
    def of(cls, task: ChainTask, chain: Chain) -> "_Detectors":
        rows, ranges = Rows.of(task.samples, 4 * PROBED_EVENTS, lambda hashes: half_of(hashes) == 0), []
        for x in _range_inputs(task, rows[task.reading.inputs]):
            cut = Novelty.fit(x[::2], rows.weights[::2], method="range")
            ranges.append((cut, weighted_quantiles(cut(x[1::2]), rows.weights[1::2], task.pipeline.efficiency)))
        return cls(task, chain, tuple(ranges))

    def __call__(self, columns: Columns) -> list[Verdict]:
        """The scores and decisions of the gate, then of each cut."""
        inputs = _range_inputs(self.task, columns[self.task.reading.inputs])
        scores = [cut(x) for (cut, _), x in zip(self.ranges, inputs, strict=True)]
        return [self._gate(columns), *((s, s > limit) for s, (_, limit) in zip(scores, self.ranges, strict=True))]

    def _gate(self, columns: Columns) -> Verdict:
        reading, folds = self.task.reading, fold_of(columns["hash"], self.chain.folds)
        logits = self.task.pipeline.gate in FROM_LOGITS
        events = reading.scored(self.task.outputs(columns), columns) if logits else reading.unscored(columns)
        scores = np.empty(len(folds))
        for fold, pipeline in enumerate(self.chain.pipelines):
            scores[folds == fold] = pipeline.gate_scores(events[folds == fold])
        thresholds = np.array([pipeline.gate.threshold for pipeline in self.chain.pipelines if pipeline.gate])
        return scores, scores > thresholds[folds]


def _range_inputs(task: ChainTask, x: Floats) -> tuple[Floats, Floats]:
    features = task.reading.features(x)
    return features.values[:, list(features.single)], features.values


def _probes(task: ChainTask, chain: Chain, events: SelectedEvents) -> list[dict[str, Any]]:
    reading = task.reading
    if reading.layout is None:
        return []
    detect = _Detectors.of(task, chain)
    rows = Rows.of(task.samples, PROBED_EVENTS, lambda hashes: half_of(hashes) == 1)
    columns, weights = rows.columns(task.needs), rows.weights
    normal = detect(columns)

    def probe(name: str, kind: str, novel: Columns, w: Floats) -> dict[str, Any]:
        found = detect(novel)
        gate, single, every = (
            {"auroc": auroc(usual, scores, weights, w), "gated": average(gated, w).value}
            for (usual, _), (scores, gated) in zip(normal, found, strict=True)
        )
        curve = [average(found[0][0] > cut, w).value for cut in weighted_quantiles(normal[0][0], weights, 1 - CURVE)]
        return {"name": name, "kind": kind, **gate, "curve": curve, "range_single": single, "range_all": every}

    # A network would see damaged objects beside event features that were derived from the intact ones.
    stale = reading.layout.features and task.pipeline.gate in FROM_LOGITS
    damaged = () if stale else corruptions(reading.layout, columns[reading.inputs], seed=task.pipeline.seed)
    probes = [probe(name, kind, {**columns, reading.inputs: x}, weights) for name, kind, x in damaged]
    for sample in events.samples.values():
        others = Rows.of([sample], PROBED_EVENTS, lambda hashes: half_of(hashes) == 1)
        if (len(task.samples) > 1 or sample.name not in task.target.samples) and others.weights.sum() > 0:
            kind = "training sample" if sample.name in task.target.samples else "other sample"
            probes.append(probe(sample.name, kind, others.columns(task.needs), others.weights))
    return probes
