"""Conformal methods that train the model themselves, and the two baselines without a guarantee."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from hepuq.core import InputError, by_name, column_names, one_of
from hepuq.uncertainty._arrays import Floats, event_weights, finite, level, model_inputs, rows_of
from hepuq.uncertainty._conformal.cross import CrossConformal, Model
from hepuq.uncertainty._conformal.intervals import Intervals
from hepuq.uncertainty._conformal.sets import Sets
from hepuq.uncertainty._conformal.thresholds import Guarantee, Ranks, guarantee_for

Trainer = Callable[[Any, Floats, Floats], Model]
Refitting = Literal["cv+", "jackknife+", "jackknife-minmax", "jackknife", "naive"]


def refit_intervals(
    train: Trainer,
    x: ArrayLike,
    y: ArrayLike,
    x_new: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    method: Refitting = "cv+",
    cl: float = 0.9,
    folds: int = 10,
    seed: int = 0,
) -> Intervals:
    """Intervals for `x_new` that hold out no calibration set. `train(x, y, weights)` returns a predicting function.

    `cv+` trains `folds` models, and the jackknives one per event; see `CrossConformal`. `jackknife` centres the
    leave-one-out residuals on the full model, and fails when training is unstable. `naive` uses the training
    residuals, and fails when the model overfits. A data frame reaches `train` and its result as a data frame.

    >>> def mean(x, y, w):
    ...     return lambda new: np.full(len(new), np.average(y, weights=w))
    >>> refit_intervals(mean, np.zeros((5, 1)), [0, 0, 0, 0, 4], [[0]], method="jackknife+", cl=0.6).upper.item()
    2.0
    """
    one_of(method, get_args(Refitting), "method")
    inputs, targets, w = _sample(x, y, weights)
    x_new = model_inputs(by_name(x_new, column_names(x)), "x_new")
    if method == "naive":
        model = train(inputs, targets, w)
        residuals = np.abs(targets - finite(model(inputs), "predictions", rows=len(targets)))
        return _baseline(model, x_new, Ranks.of(residuals, w), cl, "the residuals are those of the training events")
    count = folds if method == "cv+" else len(targets)
    if not 2 <= count <= len(targets):
        raise InputError(f"{len(targets)} events cannot fill {count} folds; use from 2 folds to one per event.")
    fold = np.random.default_rng(seed).permutation(len(targets)) % count
    models, held_out = [], np.empty(len(targets))
    for k in range(count):
        models.append(train(rows_of(inputs, fold != k), targets[fold != k], w[fold != k]))
        held_out[fold == k] = finite(models[k](rows_of(inputs, fold == k)), "predictions", rows=np.sum(fold == k))
    cross = CrossConformal.fit(held_out, targets, w, folds=fold, cl=cl)
    if method == "jackknife":
        reason = "the residuals come from other models than the prediction"
        return _baseline(train(inputs, targets, w), x_new, cross.pooled, cl, reason)
    return cross.intervals(models, x_new, envelope="minmax" if method == "jackknife-minmax" else "plus")


def full_conformal(
    train: Trainer,
    x: ArrayLike,
    y: ArrayLike,
    x_new: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    candidates: ArrayLike,
    cl: float = 0.9,
) -> Sets:
    """Which `candidates` for the target conform, for each of `x_new`. For small samples: it trains once per pair.

    Each candidate joins the training set, and is kept if its residual is at most the conformal quantile of the
    others. `train` must not depend on the order of events. For two classes, pass 0 and 1 and predict P(1).
    """
    inputs, targets, w = _sample(x, y, weights)
    new, cl = model_inputs(by_name(x_new, column_names(x)), "x_new"), level(cl)
    trials, joined_weights = finite(candidates, "candidates"), np.append(w, w.max())
    members = np.empty((len(new), len(trials)), dtype=bool)
    for row, column in np.ndindex(members.shape):
        joined_x, joined_y = _joined(inputs, rows_of(new, slice(row, row + 1))), np.append(targets, trials[column])
        predictions = train(joined_x, joined_y, joined_weights)(joined_x)
        residuals = np.abs(joined_y - finite(predictions, "predictions", rows=len(joined_y)))
        members[row, column] = residuals[-1] <= Ranks.of(residuals[:-1], w).threshold(cl)
    if np.ptp(w) > 0:
        reason = "the new event is trained on with the largest weight, not its own"
        return Sets(members, Guarantee("asymptotic", cl, reason))
    return Sets(members, guarantee_for(w, cl))


def _sample(x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> tuple[Any, Floats, Floats]:
    inputs = model_inputs(x, "x")
    return inputs, finite(y, "y", rows=len(inputs)), event_weights(weights, len(inputs))


def _joined(inputs: Any, new: Any) -> Any:
    if column_names(inputs) and column_names(new):
        return import_module("pandas").concat([inputs, new], ignore_index=True)
    return np.concatenate([inputs, new])


def _baseline(model: Model, x_new: ArrayLike, residuals: Ranks, cl: float, reason: str) -> Intervals:
    centre, margin = finite(model(x_new), "predictions"), residuals.threshold(level(cl))
    return Intervals(centre - margin, centre + margin, Guarantee("none", None, reason))
