"""What an observable's gate lets through, and what it catches among other samples and damaged events."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hepuq._errors import warn
from hepuq.uncertainty import Novelty, auroc, even_features
from hepuq.uncertainty._corruptions import corruptions
from hepuq.uncertainty._novelty import FROM_LOGITS
from hepuq.uncertainty._weights import average, effective_size, quantiles
from hepuq.workflow._chain_events import Columns, Rows
from hepuq.workflow._chain_fitting import ChainTask
from hepuq.workflow._chain_stored import Chain, Floats
from hepuq.workflow._chain_tested import Tested
from hepuq.workflow._selected import Events
from hepuq.workflow._splits import fold_of, half_of

if TYPE_CHECKING:
    from hepuq.workflow._scoring import Scores

PROBED_EVENTS = 10_000
CURVE = np.geomspace(1e-3, 1, 40)


def gate_summary(task: ChainTask, chain: Chain, tested: Tested, events: Events, scores: "Scores") -> dict[str, Any]:
    efficiency, passed = task.pipeline.efficiency, average(tested.passed, tested.weights)
    gates = [pipeline.gate for pipeline in chain.pipelines if pipeline.gate]
    error = math.sqrt(efficiency * (1 - efficiency) / effective_size(tested.weights) * (1 + 1 / task.splits.gate))
    if passed.value < efficiency - 4 * error:
        warn(f"The gate of '{task.reading.name}' passes {passed.value:.2%} of unseen events, not {efficiency:.2%}.")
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


def _gated_squares(task: ChainTask, scores: "Scores") -> dict[str, float]:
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


@dataclass(frozen=True)
class _Detectors:
    """The gate beside two cuts on ranges, which are fitted on one half of the events and tried on the other."""

    task: ChainTask
    chain: Chain
    ranges: tuple[Novelty, Novelty]

    @classmethod
    def of(cls, task: ChainTask, chain: Chain) -> "_Detectors":
        rows = Rows.of(task.samples, 2 * PROBED_EVENTS, lambda hashes: half_of(hashes) == 0)
        single, every = _range_inputs(task, rows[task.reading.inputs])
        return cls(task, chain, tuple(Novelty.fit(x, rows.weights, method="range") for x in (single, every)))  # type: ignore[arg-type]

    def __call__(self, columns: Columns) -> list[Floats]:
        """The gate's score minus its fold's threshold, then the scores of the two cuts."""
        reading, hashes = self.task.reading, columns["hash"]
        logits = self.task.pipeline.gate in FROM_LOGITS
        scored = reading.scored(self.task.outputs(columns), columns) if logits else reading.unscored(columns)
        excess, folds = np.empty(len(hashes)), fold_of(hashes, self.chain.folds)
        for fold, pipeline in enumerate(self.chain.pipelines):
            threshold = pipeline.gate.threshold if pipeline.gate else np.inf
            excess[folds == fold] = pipeline.gate_scores(scored[folds == fold]) - np.float64(min(threshold, 1e6))
        inputs = _range_inputs(self.task, columns[reading.inputs])
        return [excess, *(cut(x) for cut, x in zip(self.ranges, inputs, strict=True))]


def _range_inputs(task: ChainTask, x: Floats) -> tuple[Floats, Floats]:
    assert task.reading.layout
    features = even_features(task.reading.layout, x)
    return features.values[:, list(features.single)], features.values


def _probes(task: ChainTask, chain: Chain, events: Events) -> list[dict[str, Any]]:
    reading = task.reading
    if reading.layout is None:
        return []
    detect = _Detectors.of(task, chain)
    rows = Rows.of(task.samples, PROBED_EVENTS, lambda hashes: half_of(hashes) == 1)
    columns, weights = rows.columns(task.needs), rows.weights
    normal = detect(columns)
    limits = [0.0, *(quantiles(scores, weights, task.pipeline.efficiency) for scores in normal[1:])]

    def probe(name: str, kind: str, novel: Columns, w: Floats) -> dict[str, Any]:
        found = detect(novel)
        gate, single, every = (
            {"auroc": auroc(usual, scores, weights, w), "gated": average(scores > limit, w).value}
            for usual, scores, limit in zip(normal, found, limits, strict=True)
        )
        curve = [average(found[0] > cut, w).value for cut in quantiles(normal[0], weights, 1 - CURVE)]
        return {"name": name, "kind": kind, **gate, "curve": curve, "range_single": single, "range_all": every}

    damaged = corruptions(reading.layout, columns[reading.inputs], seed=task.pipeline.seed)
    probes = [probe(name, kind, {**columns, reading.inputs: x}, weights) for name, kind, x in damaged]
    for sample in events.samples.values():
        others = Rows.of([sample], PROBED_EVENTS)
        if (len(task.samples) > 1 or sample.name not in task.target.samples) and others.weights.sum() > 0:
            kind = "training sample" if sample.name in task.target.samples else "other sample"
            probes.append(probe(sample.name, kind, others.columns(task.needs), others.weights))
    return probes
