"""What the folds of a learnt observable achieved on events that they never saw, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2

from hepuq.core import read_json, roc, warn
from hepuq.symmetry import information
from hepuq.workflow._training.fold import FoldTask
from hepuq.workflow._training.trained import primary_of

BINS = 20
ROC_POINTS = 200


@dataclass(frozen=True)
class Scored:
    """Predictions (events, outputs) beside the targets and the physical weights."""

    values: NDArray[np.float64]
    target: NDArray[np.float64]
    weight: NDArray[np.float64]


def summarise(task: FoldTask, folds: Sequence[Path]) -> dict[str, Any]:
    """`task` is that of any one fold, and `folds` are the folders of all."""
    target, records = task.data.target, [read_json(fold / "record.json") for fold in folds]
    test, train = (_scored(task, folds, role) for role in ("test", "train"))
    network = task.network(0)
    summary = {
        "kind": target.kind,
        "parity": network.parity,
        "symmetry": task.observable.symmetry,
        "outputs": target.outputs,
        "samples": list(target.samples),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "folds": [record["history"] for record in records],
        "importance": _importance([record["importance"] for record in records if record["importance"]]),
        "overtraining": _overtraining(task, train, test),
    }
    if target.kind == "score":
        return summary | {"information": _information(task, test)}
    if target.kind == "classifier":
        return summary | {"roc": {name: _roc(test, label) for label, name in enumerate(target.outputs)}}
    return summary | {"regression": _regression(test, target.quantiles)}


def _scored(task: FoldTask, folds: Sequence[Path], role: str) -> Scored:
    parts = []
    for fold in folds:
        with np.load(fold / f"{role}.npz") as stored:
            parts.append((stored["rows"], stored["outputs"]))
    rows, outputs = (np.concatenate(column) for column in zip(*parts, strict=True))
    if role == "train":  # an event trains several folds, and counts once
        rows, first = np.unique(rows, return_index=True)
        outputs = outputs[first]
    return Scored(task.loss.predict(outputs), task.data.table["target"][rows], task.data.table["weight"][rows])


def _information(task: FoldTask, test: Scored) -> dict[str, Any]:
    found = {}
    for column, name in enumerate(task.data.target.outputs):
        linear = test.weight * test.target[:, column]
        found[name] = result = information(test.values[:, column], test.weight, linear, parity=task.data.target.parity)
        if result.value < 2 * result.error:
            warn(f"'{task.name}' has learnt nothing significant about {name}. It needs more events or better inputs.")
    return found


def _roc(test: Scored, label: int) -> dict[str, Any]:
    curve = roc(test.values[:, label], test.target[:, 0] == label, test.weight)
    length = np.maximum.accumulate(curve.signal + curve.background)
    points = np.unique(np.searchsorted(length, np.linspace(0, 2, ROC_POINTS)).clip(max=len(length) - 1))
    return {"area": curve.area, "signal": curve.signal[points], "background": curve.background[points]}


def _regression(test: Scored, quantiles: tuple[float, ...]) -> dict[str, Any]:
    truth, estimate = test.target[:, 0], test.values[:, primary_of(quantiles)]
    mean = np.average(truth, weights=test.weight)
    variances = np.average([(estimate - truth) ** 2, (truth - mean) ** 2], weights=test.weight, axis=1)
    below = np.average(truth[:, None] <= test.values, weights=test.weight, axis=0)
    return {
        "bias": np.average(estimate, weights=test.weight) - mean,
        "rms_error": np.sqrt(max(variances[0], 0)),
        "target_spread": np.sqrt(max(variances[1], 0)),
        "quantiles": [{"level": level, "below": share} for level, share in zip(quantiles, below, strict=False)],
    }


def _importance(folds: Sequence[dict[str, float]]) -> list[dict[str, Any]]:
    """The mean over folds and its standard error, largest first."""
    if len(folds) < 2:
        return []
    rises = np.array([list(fold.values()) for fold in folds])
    mean, error = rises.mean(0), rises.std(0, ddof=1) / np.sqrt(len(folds))
    names = list(folds[0])
    return [{"input": names[i], "rise": mean[i], "error": error[i]} for i in np.argsort(-mean, kind="stable")]


def _overtraining(task: FoldTask, train: Scored, test: Scored) -> dict[str, Any]:
    """The output on training and on test events, by class, or by whether the target is above its median.

    A network that has memorised its events separates these groups better in training. The p-value is that of a
    chi-square between the two sets of shapes.
    """
    target = task.data.target
    if target.kind == "classifier":
        names, groups = list(target.outputs), [scored.target[:, 0] for scored in (train, test)]
    else:
        middle = np.median(test.target[:, 0])
        names = ["target at or below its median", "target above its median"]
        groups = [(scored.target[:, 0] > middle).astype(np.float64) for scored in (train, test)]
    values = [scored.values[:, primary_of(target.quantiles)] for scored in (train, test)]
    low, high = np.quantile(values[1], [0.005, 0.995])
    edges = np.linspace(low, high if high > low else low + 1, BINS + 1)
    shapes, statistic, freedom = {}, 0.0, 0
    for label, name in enumerate(names):
        (seen, seen_error), (unseen, unseen_error) = (
            _shape(value[group == label], scored.weight[group == label], edges)
            for value, group, scored in zip(values, groups, (train, test), strict=True)
        )
        shapes[name] = {"train": seen, "train_error": seen_error, "test": unseen, "test_error": unseen_error}
        filled = (seen > 3 * seen_error) & (unseen > 3 * unseen_error)
        statistic += ((seen - unseen)[filled] ** 2 / (seen_error**2 + unseen_error**2)[filled]).sum()
        freedom += max(filled.sum() - 1, 0)
    p_value = chi2.sf(statistic, freedom) if freedom else None
    return {"edges": edges, "groups": shapes, "p_value": p_value}


def _shape(values: NDArray, weight: NDArray, edges: NDArray) -> tuple[NDArray, NDArray]:
    inside = values.clip(edges[0], edges[-1])
    sums, squares = (np.histogram(inside, edges, weights=w)[0] for w in (weight, weight**2))
    total = sums.sum() or 1.0
    return sums / total, np.sqrt(squares.clip(0)) / abs(total)
