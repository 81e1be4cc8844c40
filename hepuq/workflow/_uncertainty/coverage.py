"""The measured coverage of an observable's intervals or sets."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.core import effective_size, weighted_quantiles
from hepuq.uncertainty import average, merge_cells, quantile_edges
from hepuq.workflow._uncertainty.fitting import ChainTask
from hepuq.workflow._uncertainty.shortfall import require_level
from hepuq.workflow._uncertainty.stored import Chain, Floats
from hepuq.workflow._uncertainty.tested import Tested

BINS = 8


def coverage_summary(task: ChainTask, chain: Chain, tested: Tested) -> dict[str, Any]:
    """Among the events that pass the gate. With `shift_to` they are reweighted by the learnt density ratio."""
    conformal, cl = chain.pipelines[0].conformal, task.pipeline.cl
    assert conformal and task.observable.conformal
    w = tested.weights * tested.passed * (tested["density_ratio"] if task.shift_to else 1.0)
    covered, sizes = _sets(task, tested, w) if task.reading.classes else _intervals(tested, w)
    overall = average(covered, w)
    # All folds set their thresholds on the same share of the events, whose fluctuation adds to that of the test.
    error = math.sqrt(max(overall.error**2, cl * (1 - cl) / effective_size(w)) * (1 + 1 / task.splits.conformal))
    require_level(overall.value, cl, error, "covers", ("observables", task.reading.name, "conformal"))
    guarantees = [pipeline.conformal.guarantee for pipeline in chain.pipelines if pipeline.conformal]
    guarantee = max(guarantees, key=lambda one: one.kind == "asymptotic")
    return {
        "score": conformal.score,
        "cl": cl,
        "by_class": task.pipeline.by_class,
        "categories": task.reading.categories,
        "shift_to": task.observable.conformal.shift_to,
        "guarantee": {"kind": guarantee.kind, "text": str(guarantee)},
        "thresholds": [_thresholds(pipeline.conformal) for pipeline in chain.pipelines],
        "coverage": overall.value,
        "error": error,
        "against": {name: _profile(values, covered, w) for name, values in _axes(task, tested).items()},
        "groups": [row for groups in _groupings(task, tested) for row in _by_group(groups, covered, w)],
        **sizes,
    }


def _intervals(tested: Tested, w: Floats) -> tuple[NDArray[np.bool_], dict[str, Any]]:
    lower, upper = tested["lower"], tested["upper"]
    widths = {
        "widths": weighted_quantiles(upper - lower, w, [0.1, 0.5, 0.9]),
        "unbounded": average(np.isinf(upper), w).value,
        "target_width": np.ptp(
            weighted_quantiles(tested.truth, w, 0.5 + tested.task.pipeline.cl * np.array([-0.5, 0.5]))
        ),
    }
    return (lower <= tested.truth) & (tested.truth <= upper), widths


def _sets(task: ChainTask, tested: Tested, w: Floats) -> tuple[NDArray[np.bool_], dict[str, Any]]:
    members = np.column_stack([tested[f"in_set_{name}"] for name in task.reading.classes])
    covered = members[np.arange(len(members)), tested.truth.astype(int)]
    return covered, {"set_sizes": np.bincount(members.sum(axis=1), w, members.shape[1] + 1) / w.sum()}


def _thresholds(conformal: Any) -> list[float]:
    """By class and category; for an event of density ratio 1."""
    groups = conformal.thresholds if isinstance(conformal.thresholds, tuple) else (conformal.thresholds,)
    return [float(ranks.threshold(group.cl)) for group in groups for ranks in group.ranks]


def _axes(task: ChainTask, tested: Tested) -> dict[str, Floats]:
    name, score = task.reading.name, tested["score"]
    return tested.kinematics | ({f"|{name}|": np.abs(score)} if task.reading.kind == "odd" else {name: score})


def _groupings(task: ChainTask, tested: Tested) -> list[NDArray[np.str_]]:
    found = list(tested.declared_groups)
    if task.reading.classes:
        found.append(np.array([f"class {name}" for name in task.reading.classes])[tested.truth.astype(int)])
    if len(task.samples) > max(len(task.reading.classes), 1):
        found.append(np.char.add("sample ", tested.rows.sample_names))
    return found


def _profile(values: Floats, covered: NDArray[np.bool_], w: Floats) -> list[dict[str, Any]]:
    cells = np.searchsorted(quantile_edges(values, w, BINS), values)
    blocks, points = merge_cells(cells, w, 1e-6)[cells], []
    for block in np.unique(blocks):
        rows = blocks == block
        found = average(covered[rows], w[rows])
        points.append(
            {"at": weighted_quantiles(values[rows], w[rows], 0.5), "coverage": found.value, "error": found.error}
        )
    return points


def _by_group(groups: NDArray[np.str_], covered: NDArray[np.bool_], w: Floats) -> list[dict[str, Any]]:
    points = []
    for name in np.unique(groups):
        if w[rows := groups == name].sum() > 0:
            found = average(covered[rows], w[rows])
            points.append({"group": name, "coverage": found.value, "error": found.error})
    return points
