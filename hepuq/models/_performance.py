"""What the networks of all folds achieved on events that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from hepuq.core import Roc, Table, from_json, read_json, roc
from hepuq.events import Columns
from hepuq.models._targets import Target
from hepuq.symmetry import Information, information

BINS = 20
ROC_POINTS = 200


@dataclass(frozen=True)
class FoldHistory:
    """The training of one fold: its `events` by role, and its loss on the training and the stopping events."""

    events: dict[str, int]
    best_epoch: float
    stopped_early: bool
    epoch: list[float]
    loss: list[float]
    validation_loss: list[float]


@dataclass(frozen=True)
class Importance:
    """The rise of the loss when an input is shuffled: the mean over folds and its standard error."""

    input: str
    rise: float
    error: float


@dataclass(frozen=True)
class Shapes:
    """The fraction of a group's training and test events in each bin of the output."""

    train: NDArray[np.float64]
    train_error: NDArray[np.float64]
    test: NDArray[np.float64]
    test_error: NDArray[np.float64]


@dataclass(frozen=True)
class Overtraining:
    """The output by class, or by whether the target is above its median. Memorised events are separated better."""

    edges: NDArray[np.float64]
    groups: dict[str, Shapes]
    p_value: float | None
    """Of a chi-square between training and test events. None if they are too few."""


@dataclass(frozen=True)
class Accuracy:
    """Of a regressor's histogrammed output."""

    bias: float
    rms_error: float
    target_spread: float
    quantiles: list[dict[str, float]]
    """Each `level`, and the fraction of targets that are `below` that quantile."""


@dataclass(frozen=True, kw_only=True)
class Performance:
    """A score has the `information` on each coefficient, a classifier each class's `roc`, a regressor `regression`."""

    folds: list[FoldHistory]
    importance: list[Importance]
    overtraining: Overtraining
    information: dict[str, Information] | None = None
    roc: dict[str, Roc] | None = None
    regression: Accuracy | None = None

    @staticmethod
    def of(target: Target, events: Table | Columns, folders: Sequence[Path]) -> "Performance":
        """From the table of a `TrainingSet`, and the folders that `Fold.train` wrote for it."""
        test, train = (_predictions(events, folders, role) for role in ("test", "train"))
        return Performance(
            folds=[from_json(FoldHistory, read_json(folder / "history.json")) for folder in folders],
            importance=_importance([rises for folder in folders if (rises := read_json(folder / "importance.json"))]),
            overtraining=_overtraining(target, train, test),
            information=_information(target, events, test) if target.kind == "score" else None,
            roc={name: _roc(test, n) for n, name in enumerate(target.outputs)} if target.kind == "classifier" else None,
            regression=_accuracy(target, test) if target.kind == "regressor" else None,
        )


class _Predictions(NamedTuple):
    """Predictions (events, outputs) beside the targets and the weights of the table, and its rows."""

    values: NDArray[np.float64]
    target: NDArray[np.float64]
    weight: NDArray[np.float64]
    rows: NDArray[np.int64]


def _predictions(events: Table | Columns, folders: Sequence[Path], role: str) -> _Predictions:
    parts = []
    for folder in folders:
        with np.load(folder / f"{role}.npz") as stored:
            parts.append((stored["rows"], stored["values"]))
    rows, values = (np.concatenate(column) for column in zip(*parts, strict=True))
    if role == "train":  # an event trains several folds, and counts once
        rows, first = np.unique(rows, return_index=True)
        values = values[first]
    return _Predictions(values, events["target"][rows], events["weight"][rows], rows)


def _information(target: Target, events: Table | Columns, test: _Predictions) -> dict[str, Information]:
    weight = events["nominal"][test.rows] if target.units else test.weight
    slopes = events["slopes"][test.rows] if target.units else weight[:, None] * test.target
    columns = zip(target.outputs, test.values.T, slopes.T, strict=True)
    return {name: information(f, weight, slope, parity=target.parity) for name, f, slope in columns}


def _roc(test: _Predictions, label: int) -> Roc:
    curve = roc(test.values[:, label], test.target[:, 0] == label, test.weight)
    length = np.maximum.accumulate(curve.signal + curve.background)
    points = np.unique(np.searchsorted(length, np.linspace(0, 2, ROC_POINTS)).clip(max=len(length) - 1))
    return Roc(curve.background[points], curve.signal[points], curve.area)


def _accuracy(target: Target, test: _Predictions) -> Accuracy:
    truth, estimate = test.target[:, 0], test.values[:, target.primary]
    mean = np.average(truth, weights=test.weight)
    variances = np.average([(estimate - truth) ** 2, (truth - mean) ** 2], weights=test.weight, axis=1)
    below = np.average(truth[:, None] <= test.values, weights=test.weight, axis=0)
    quantiles = [{"level": level, "below": share} for level, share in zip(target.quantiles, below, strict=False)]
    error, spread = np.sqrt(variances.clip(0))
    return Accuracy(np.average(estimate, weights=test.weight) - mean, error, spread, quantiles)


def _importance(folds: Sequence[dict[str, float]]) -> list[Importance]:
    """Largest first."""
    if len(folds) < 2:
        return []
    rises = np.array([list(fold.values()) for fold in folds])
    rows = map(Importance, folds[0], rises.mean(0), rises.std(0, ddof=1) / np.sqrt(len(folds)))
    return sorted(rows, key=lambda row: -row.rise)


def _overtraining(target: Target, train: _Predictions, test: _Predictions) -> Overtraining:
    classes, middle = target.kind == "classifier", 0.0 if target.units else np.median(test.target[:, 0])
    low, high = np.quantile(test.values[:, target.primary], [0.005, 0.995])
    edges = np.linspace(low, high if high > low else low + 1, BINS + 1)

    def shape(events: _Predictions, group: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        chosen = (events.target[:, 0] if classes else events.target[:, 0] > middle) == group
        inside, weight = events.values[chosen, target.primary].clip(edges[0], edges[-1]), events.weight[chosen]
        sums, squares = (np.histogram(inside, edges, weights=w)[0] for w in (weight, weight**2))
        total = sums.sum() or 1.0
        return sums / total, np.sqrt(squares.clip(0)) / abs(total)

    names: tuple[str, ...] = ("target at or below its median", "target above its median")
    names = target.outputs if classes else ("other events", "events with a positive slope") if target.units else names
    groups = {name: Shapes(*shape(train, group), *shape(test, group)) for group, name in enumerate(names)}
    statistic, freedom = 0.0, 0
    for each in groups.values():
        filled = (each.train > 3 * each.train_error) & (each.test > 3 * each.test_error)
        statistic += ((each.train - each.test)[filled] ** 2 / (each.train_error**2 + each.test_error**2)[filled]).sum()
        freedom += max(filled.sum() - 1, 0)
    return Overtraining(edges, groups, chdtrc(freedom, statistic) if freedom else None)
