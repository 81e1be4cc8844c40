"""Calibration, gates and conformal intervals for every observable that asks for them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hepuq.config import HELD_OUT_SHARE
from hepuq.core import InputError, effective_size, from_json
from hepuq.events import HELD_OUT, Role, Scores, SelectedEvents, half_of
from hepuq.models import Trained
from hepuq.results import TrainingSample, UncertaintyRecord
from hepuq.uncertainty import (
    LEARNT_WIDTHS,
    CoverageCheck,
    FittedPipeline,
    GateCheck,
    GateProbes,
    Safeguards,
    Scored,
    Validation,
    gated_quadratic_shares,
    store_drift_reference,
)
from hepuq.workflow._run import Run
from hepuq.workflow._uncertainty.options import blamed_on
from hepuq.workflow._uncertainty.slices import with_slices
from hepuq.workflow._uncertainty.task import MOST, Rows, SafeguardTask, outputs_of_fold

_DRIFT_EVENTS, _TESTED_EVENTS, _PROBED_EVENTS = 50_000, 1_000_000, 10_000


def fit_safeguards(run: Run, events: SelectedEvents, trained: Mapping[str, Trained]) -> dict[str, Safeguards]:
    """Of each learnt observable, and of each expression that has a step."""
    return {
        name: Safeguards.load(run.cache.folder("chain", task.identity, partial(_write, run, task)))
        for name, task in _tasks(run, events, trained).items()
    }


def results(
    run: Run,
    events: SelectedEvents,
    trained: Mapping[str, Trained],
    safeguards: Mapping[str, Safeguards],
    scores: Scores,
    cuts: Mapping[str, float],
) -> dict[str, UncertaintyRecord]:
    """A classifier's error rates are for its entry in `cuts`, or else for a probability above one half."""
    found = {}
    for name, task in _tasks(run, events, trained).items():
        cut, tables = cuts.get(name, 0.5), [scores.table(name, sample).folder.name for sample in events.samples]
        inputs = [safeguards[name].folder.name, tables, task.observable.groups, cut]
        with blamed_on(name):
            found[name] = run.cache.json(
                "chain-checks", inputs, partial(_record, task, safeguards[name], events, scores, cut)
            )
    return from_json(dict[str, UncertaintyRecord], found)


def _tasks(run: Run, events: SelectedEvents, trained: Mapping[str, Trained]) -> dict[str, SafeguardTask]:
    names = [name for name, observable in run.config.observables.items() if observable.learnt or observable.has_steps]
    return {name: SafeguardTask.of(run, events, name, trained.get(name)) for name in names}


def _write(run: Run, task: SafeguardTask, folder: Path) -> None:
    name, folds = task.inputs.name, task.splits.folds if task.observable.has_steps else 0
    with blamed_on(name):
        task = with_slices(task)
        pipelines = run.executor.map(partial(_fitted, task), range(folds), label=f"Calibrating and gating {name}")
        safeguards = Safeguards.create(folder, task.inputs, pipelines, task.fallback)
        if task.method == "cv+":
            parts = run.executor.map(partial(_out_of_fold, task), range(folds), label=f"Residuals of {name}")
            safeguards.store_cv_plus(parts, task.hashes[~_is_kept_back(task, task.hashes)], task.pipeline.cl)
        columns, weights = Rows(task.samples, _DRIFT_EVENTS).weighted(task.needs)
        store_drift_reference(safeguards, task.outputs(columns), columns, weights)


def _fitted(task: SafeguardTask, fold: int) -> FittedPipeline:
    """On events that the fold's own network has not seen, apart from the learnt width."""
    halves = task.method != "split"

    def serves(role: Role, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return task.splits.mask(hashes, fold, "test" if halves and role == "conformal" else role)

    with blamed_on(task.inputs.name, f"Fold {fold}: "):
        needed = [role for role in MOST if role != "conformal" or task.method]
        parts = {
            role: _part(task, Rows(task.samples, MOST[role], partial(serves, role)), fold, role) for role in needed
        }
        hashes = task.hashes
        fitted = task.pipeline.fit(
            Scored.joined(list(parts.values())),
            trained_on=hashes[serves("train", hashes) | serves("stop", hashes)],
            roles=np.repeat(list(parts), [np.size(part.ids) for part in parts.values()]),
            shift_to=_unlabelled(task, Rows(task.shift_to, MOST["train"], lambda h: ~serves("test", h))),
            model=task.model,
            symmetric=False,  # a run checks parities on the events' images, and the samples' symmetry apart
            halves=halves,
        )
    # The fold follows from the hash, so no event can reach a pipeline that used it, and the list need not be stored.
    return replace(fitted, used=np.empty(0, np.uint64))


def _part(task: SafeguardTask, rows: Rows, fold: int, role: Role) -> Scored:
    inputs, (columns, weights) = task.inputs, rows.weighted(task.needs)
    # Unless a width is learnt on them, the training events only describe the inputs, and the network need not run.
    blank = role == "train" and task.pipeline.conformal not in LEARNT_WIDTHS
    events = inputs.unscored(columns) if blank else inputs.scored(task.outputs(columns, fold), columns)
    scores = np.asarray(events.scores) if role == "calibrate" and len(weights) else None
    truth = rows.truth(task.target, scores, odd=inputs.kind == "odd")
    quantiles = events.quantiles if len(task.target.quantiles) > 1 else None
    return replace(events, targets=inputs.targets(truth), weights=weights, quantiles=quantiles)


def _unlabelled(task: SafeguardTask, rows: Rows) -> Scored | None:
    if not rows.samples:
        return None
    columns, weights = rows.weighted(task.inputs.needs)
    if len(weights) < 100:
        message = f"Only {len(weights)} of this sample's events can be used; blind ones cannot. It needs at least 100."
        raise InputError(message, ("conformal", "shift_to"))
    return replace(task.inputs.unscored(columns), weights=weights)


def _is_kept_back(task: SafeguardTask, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """The events that no fold's network has seen: they are in its fold, or have the role `conformal` for it."""
    return task.splits.mask(hashes, 0, "conformal") | task.splits.mask(hashes, 1, "conformal")


def _out_of_fold(task: SafeguardTask, fold: int) -> Scored:
    rows = Rows(task.samples, MOST["conformal"], lambda h: (task.splits.fold(h) == fold) & ~_is_kept_back(task, h))
    return _part(task, rows, fold, "conformal")


def _coverage(task: SafeguardTask, tested: Validation, samples: NDArray[np.str_] | None) -> CoverageCheck:
    assert task.observable.conformal
    if tested.safeguards.cv_plus and task.trained:
        rows = tested.safeguards.cv_plus.is_new(tested.columns["hash"])
        columns = {name: values[rows] for name, values in tested.columns.items()}
        columns = dict(tested.safeguards.with_cv_plus(columns, columns, partial(outputs_of_fold, task.trained)))
        tested = replace(tested, columns=columns, truth=tested.truth[rows], weights=tested.weights[rows])
        samples = None if samples is None else samples[rows]
    return tested.coverage(task.observable.conformal.shift_to, samples)


def _record(
    task: SafeguardTask, safeguards: Safeguards, events: SelectedEvents, scores: Scores, cut: float
) -> UncertaintyRecord:
    task = _as_fitted(task, safeguards)
    observable, inputs, target, rows = task.observable, task.inputs, task.target, Rows(task.samples, _TESTED_EVENTS)
    columns, weights = rows.weighted([*inputs.needs, *([f"value/{observable.groups}"] if observable.groups else [])])

    def scored(column: str) -> np.ndarray:
        return rows.gather(lambda sample: scores.column(inputs.name, sample.name, column))

    stored = scores.table(inputs.name, task.samples[0].name).names
    columns = {**columns, **{column: scored(column) for column in stored if column != "outputs"}}
    truth = rows.truth(target, columns.get("raw"), odd=inputs.kind == "odd")
    tested = Validation(safeguards, task.pipeline, task.splits, columns, truth, weights, observable.groups)
    informative = target.kind == "score" and observable.has_steps
    names = np.repeat([sample.name for sample in task.samples], [len(some) for some in rows.rows])
    by_sample = names if len(task.samples) > max(len(inputs.classes), 1) else None
    hashes, folds = task.hashes, range(task.splits.folds)
    roles: tuple[Role, ...] = ("train", *HELD_OUT, "test")
    return UncertaintyRecord(
        kind=target.kind,
        odd=inputs.kind == "odd",
        estimates=target.outputs,
        model=task.model,
        learnt=observable.learnt,
        inputs=[*(f"{count} {name}" for name, count in observable.inputs.items()), *observable.event_features],
        samples=[_described(sample.name, sample.weight()) for sample in task.samples],
        splits={role: [int(task.splits.mask(hashes, fold, role).sum()) for fold in folds] for role in roles},
        calibration=tested.calibration() if observable.calibration else None,
        gate=_gate(task, tested, events, scores) if observable.gate else None,
        conformal=_coverage(task, tested, by_sample) if observable.conformal else None,
        information=tested.information(rows.slopes(target), target.parity) if informative else None,
        error_rates=tested.decision(cut) if target.outputs and inputs.kind != "value" and not target.units else None,
    )


def _as_fitted(task: SafeguardTask, safeguards: Safeguards) -> SafeguardTask:
    """The safeguards of a frozen run can come from other defaults than those of this task."""
    splits = task.trained.splits if task.trained else task.splits
    if task.method and safeguards.conformal_method == "split" and not splits.conformal:
        splits = replace(splits, conformal=HELD_OUT_SHARE)
    return replace(task, inputs=safeguards.inputs, splits=splits)


def _described(name: str, weights: NDArray[np.float64]) -> TrainingSample:
    return TrainingSample(name, len(weights), effective_size(weights), int((weights < 0).sum()) / max(len(weights), 1))


def _gate(task: SafeguardTask, tested: Validation, events: SelectedEvents, scores: Scores) -> GateCheck:
    gated = ((sample, scores.column(task.inputs.name, sample.name, "gated")) for sample in task.samples)
    if task.inputs.layout is None:
        return tested.gate(gated_quadratic_shares(gated), [])
    known = Rows(task.samples, 4 * _PROBED_EVENTS, lambda hashes: half_of(hashes) == 0).weighted(task.needs)
    probed = partial(Rows, most=_PROBED_EVENTS, where=lambda hashes: half_of(hashes) == 1)
    normal = probed(task.samples).weighted(task.needs)
    probe = GateProbes(tested.safeguards, task.pipeline, task.outputs, known=known, normal=normal)
    probes = probe.damaged()
    for name, sample in events.samples.items():
        (columns, weights), trained_on = probed([sample]).weighted(task.needs), name in task.target.samples
        if (len(task.samples) > 1 or not trained_on) and weights.sum() > 0:
            probes.append(probe(name, "training sample" if trained_on else "other sample", columns, weights))
    return tested.gate(gated_quadratic_shares(gated), probes)
