"""How a chain does on the events of its training samples, each judged by a fold that never saw it."""

from itertools import pairwise
from typing import Any

import numpy as np

from hepuq.core import effective_size
from hepuq.events import HELD_OUT, Role, SelectedEvents
from hepuq.symmetry import information
from hepuq.uncertainty import error_rates, quantile_edges, reliability
from hepuq.workflow._scoring import Scores
from hepuq.workflow._uncertainty.coverage import coverage_summary
from hepuq.workflow._uncertainty.fitting import ChainTask
from hepuq.workflow._uncertainty.gate import gate_summary
from hepuq.workflow._uncertainty.stored import Chain
from hepuq.workflow._uncertainty.tested import Tested


def summarise(task: ChainTask, chain: Chain, events: SelectedEvents, scores: Scores, cut: float) -> dict[str, Any]:
    tested, observable = Tested.of(task, scores), task.observable
    return {
        "kind": task.target.kind,
        "odd": task.reading.kind == "odd",
        "estimates": task.target.outputs,
        "model": task.model,
        "learnt": observable.learnt,
        "inputs": [*(f"{count} {name}" for name, count in observable.inputs.items()), *observable.event_features],
        "samples": [_sample(sample.name, sample.nominal["terms"][:, 0]) for sample in task.samples],
        "splits": _splits(task),
        "calibration": _calibration(task, chain, tested) if observable.calibration else None,
        "gate": gate_summary(task, chain, tested, events, scores) if observable.gate else None,
        "conformal": coverage_summary(task, chain, tested) if observable.conformal else None,
        "information": _information(task, tested) if task.target.kind == "score" and chain.folds else None,
        "error_rates": _error_rates(task, tested, cut),
    }


def _sample(name: str, weights: Any) -> dict[str, Any]:
    negative = np.mean(weights < 0) if len(weights) else 0.0
    return {"name": name, "events": len(weights), "effective": effective_size(weights), "negative": negative}


def _splits(task: ChainTask) -> dict[str, Any]:
    hashes, folds = np.concatenate([sample.nominal["hash"] for sample in task.samples]), range(task.splits.folds)
    roles: tuple[Role, ...] = ("train", *HELD_OUT, "test")
    return {role: [int(task.splits.mask(hashes, fold, role).sum()) for fold in folds] for role in roles}


def _calibration(task: ChainTask, chain: Chain, tested: Tested) -> dict[str, Any]:
    kind = "probability" if task.reading.classes else task.reading.kind
    truth = tested.truth == 0 if task.reading.classes else tested.truth
    before, after = (
        reliability(tested[name], truth, tested.weights, kind=kind, symmetric=False) for name in ("raw", "score")
    )
    maps = [pipeline.calibration for pipeline in chain.pipelines if pipeline.calibration]
    return {
        "method": task.pipeline.calibration,
        "temperatures": [one.temperature for one in maps] if maps[0].linear else None,
        "before": before,
        "after": after,
        # The map was fitted on a fraction of the events, and its own noise adds to that of the test.
        "ece_of_fit": after.ece_chance / np.sqrt(task.splits.calibrate),
    }


def _information(task: ChainTask, tested: Tested) -> dict[str, Any]:
    """Per selected event, after each step in turn."""
    w, parity = tested.weights, task.target.parity

    def of(column: str, kept: Any) -> dict[str, float]:
        found = information(tested[column][kept], w[kept], (w * tested.truth)[kept], parity=parity)
        share = w[kept].sum() / w.sum()
        return {"value": found.value * share, "error": found.error * share}

    steps = {"raw": of("raw", slice(None))}
    if task.observable.calibration:
        steps["calibrated"] = of("score", slice(None))
    if task.observable.gate:
        steps["without gated events"] = of("score", tested.passed)
    return steps


def _error_rates(task: ChainTask, tested: Tested, cut: float) -> dict[str, Any] | None:
    score, w = tested["score"], tested.weights
    if task.reading.classes:
        decision, positive = f"{task.reading.name} > {cut:.4g}", task.reading.classes[0]
        labels, accepted, used = tested.truth == 0, score > cut, np.ones(len(w), dtype=bool)
    elif task.reading.kind == "odd" and task.target.outputs:
        decision, positive = f"{task.reading.name} > 0", "a positive target"
        labels, accepted, used = tested.truth > 0, score > 0, (tested.truth != 0) & (score != 0)
    else:
        return None
    if w[used].sum() <= 0:
        return None
    rows = error_rates(labels[used], accepted[used], w[used], seed=task.pipeline.seed)
    for groups in _groupings(tested):
        rows += error_rates(labels[used], accepted[used], w[used], groups=groups[used], seed=task.pipeline.seed)[1:]
    return {"decision": decision, "positive": positive, "groups": rows}


def _groupings(tested: Tested) -> list[Any]:
    found = list(tested.declared_groups)
    for name, values in list(tested.kinematics.items())[:1]:
        edges = quantile_edges(values, tested.weights, 3)
        bounds = [f"{edge:.0f}" for edge in (0, *edges, np.inf)]
        labels = [f"{name} {low:>4} to {high}" for low, high in pairwise(bounds)]
        found.append(np.array(labels)[np.searchsorted(edges, values)])
    return found
