"""Fitting one observable's chain, each fold on the events that were held out from its own network."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.config import Observable
from hepuq.core import InputError, write_json
from hepuq.events import EventSample, Role, SelectedEvents, Splits, named_samples
from hepuq.models import IMPOSED
from hepuq.uncertainty import DriftReference, FittedPipeline, Pipeline, Scored
from hepuq.workflow._run import Run
from hepuq.workflow._training.examples import Target, splits_of
from hepuq.workflow._training.trained import Trained, one_thread
from hepuq.workflow._uncertainty.drift import watched
from hepuq.workflow._uncertainty.events import Columns, Rows
from hepuq.workflow._uncertainty.options import blamed_on, chain_target, has_steps, pipeline_of
from hepuq.workflow._uncertainty.stored import FORMAT_VERSION, Chain, Floats, Reading

# More events than these would change the fitted numbers by less than they cost in memory.
MOST: dict[Role, int] = {"train": 50_000, "calibrate": 500_000, "gate": 500_000, "conformal": 500_000}
DRIFT_EVENTS = 50_000
MOST_CATEGORIES = 100


@dataclass(frozen=True)
class ChainTask:
    """All that an observable's chain depends on."""

    observable: Observable
    reading: Reading
    pipeline: Pipeline
    target: Target
    splits: Splits
    samples: tuple[EventSample, ...]
    shift_to: tuple[EventSample, ...]
    trained: Trained | None

    @classmethod
    def of(cls, run: Run, events: SelectedEvents, name: str, trained: Trained | None) -> "ChainTask":
        observable, target = run.config.observables[name], chain_target(run.config, events, name)
        if not target.samples:
            raise InputError("A gate is fitted on simulation, and there is none.", ("observables", name, "gate"))
        odd = (trained.parity if trained else observable.parity) == "odd"
        conformal = observable.conformal
        reading = Reading(
            name,
            "logit" if target.kind == "classifier" else "odd" if odd else "value",
            trained.primary if trained else 0,
            target.outputs if target.kind == "classifier" else (),
            events.layouts.get(name),
            conformal.categories if conformal else None,
        )
        shifted = named_samples([conformal.shift_to] if conformal and conformal.shift_to else [], run.config.processes)
        return cls(
            observable,
            reading,
            pipeline_of(observable, reading.kind, run.seed("chain", name)),
            target,
            splits_of(observable),
            tuple(events.samples[sample] for sample in target.samples),
            tuple(events.samples[sample] for sample in shifted),
            trained,
        )

    @property
    def model(self) -> str:
        """Changes whenever the networks or the expression do, and so resets every threshold."""
        return self.trained.folder.name.removeprefix("networks-") if self.trained else str(self.observable.expression)

    @property
    def identity(self) -> list[Any]:
        keys = [[sample.key for sample in group] for group in (self.samples, self.shift_to)]
        return [self.model, self.reading, self.pipeline, self.target, self.splits, self.fallback, keys]

    @property
    def fallback(self) -> str | None:
        return self.observable.gate.fallback if self.observable.gate else None

    @property
    def needs(self) -> list[str]:
        return self.reading.needs + ([] if self.trained else [f"value/{self.observable.expression}"])

    def outputs(self, columns: Columns, fold: int | None = None) -> Floats:
        """From the network of `fold`, or of each event's own fold."""
        if self.trained is None:
            return np.asarray(columns[f"value/{self.observable.expression}"], dtype=np.float64)[:, None]
        if fold is None:
            return self.trained.score(columns[self.reading.inputs], columns["hash"])
        with one_thread():
            return self.trained.loss.predict(self.trained.networks[fold].score(columns[self.reading.inputs]))


def write_chain(run: Run, task: ChainTask, folder: Path) -> None:
    name, folds = task.reading.name, task.splits.folds if has_steps(task.observable) else 0
    with blamed_on(name):
        _check_categories(task)
    label = f"Calibrating and gating {name}"
    for fold, fitted in enumerate(run.executor.map(partial(_fitted, task), range(folds), label=label)):
        fitted.save(folder / f"fold{fold}")
    description = {"format_version": FORMAT_VERSION, "reading": task.reading, "folds": folds, "fallback": task.fallback}
    write_json(folder / "chain.json", description)
    _drift_reference(task, Chain.load(folder)).save(folder / "drift")


def _fitted(task: ChainTask, fold: int) -> FittedPipeline:
    def serves(role: Role, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return task.splits.mask(hashes, fold, role)

    with blamed_on(task.reading.name, f"Fold {fold}: "):
        parts = {
            role: _part(task, Rows.of(task.samples, MOST[role], partial(serves, role)), fold, role) for role in MOST
        }
        hashes = np.concatenate([sample.nominal["hash"] for sample in task.samples])
        fitted = task.pipeline.fit(
            Scored.joined(list(parts.values())),
            trained_on=hashes[serves("train", hashes) | serves("stop", hashes)],
            roles=np.repeat(list(parts), [np.size(part.ids) for part in parts.values()]),
            shift_to=_unlabelled(task, Rows.of(task.shift_to, MOST["train"], lambda h: ~serves("test", h))),
            model=task.model,
            symmetric=False,  # a run checks parities on the events' images, and the samples' symmetry apart
        )
    # The fold follows from the hash, so no event can reach a pipeline that used it, and the list need not be stored.
    return replace(fitted, used=np.empty(0, np.uint64))


def _part(task: ChainTask, rows: Rows, fold: int, role: Role) -> Scored:
    columns = rows.columns(task.needs)
    labels = {"targets": task.reading.targets(rows.truth(task.target)), "weights": rows.weights}
    if role == "train":  # these only describe the inputs, so the network need not run on them
        return replace(task.reading.unscored(columns), **labels)
    return replace(task.reading.scored(task.outputs(columns, fold), columns), **labels)


def _unlabelled(task: ChainTask, rows: Rows) -> Scored | None:
    if not rows.samples:
        return None
    if len(rows) < 100:
        message = f"Only {len(rows)} of this sample's events can be used; blind ones cannot. It needs at least 100."
        raise InputError(message, ("conformal", "shift_to"))
    return replace(task.reading.unscored(rows.columns(task.reading.needs)), weights=rows.weights)


def _drift_reference(task: ChainTask, chain: Chain) -> DriftReference:
    rows = Rows.of(task.samples, DRIFT_EVENTS)
    columns = rows.columns(task.needs)
    names, values = watched(chain, columns, chain.apply(task.outputs(columns), columns))
    with blamed_on(task.reading.name):
        return DriftReference.fit(values, rows.weights, names=names)


def _check_categories(task: ChainTask) -> None:
    if task.reading.categories is None:
        return
    column, key = f"value/{task.reading.categories}", ("conformal", "categories")
    check_few_values(Rows.of(task.samples, MOST["conformal"])[column], key)
    maps = IMPOSED[task.observable.symmetry] if task.trained else ("cp", "mirror")
    for sample in task.samples if task.reading.kind == "odd" else ():
        for name in {"cp", "mirror"} & set(maps) & set(sample.images):
            image = sample.images[name]  # type: ignore[index]
            _, here, there = np.intersect1d(sample.nominal["entry"], image["entry"], return_indices=True)
            changed = sample.nominal[column][here] != image[column][there]
            # Rounding can move an event that sits on a boundary; a category that is not even moves a good share.
            if changed.sum() > 0.002 * len(changed):
                message = f"The category of {changed.mean():.0%} of the events changes under {name}, so the intervals"
                raise InputError(f"{message} would not mirror. Use an even expression, such as abs(...).", key)


def check_few_values(values: NDArray[Any], key: tuple[str, ...]) -> None:
    distinct = np.unique(values)
    if len(distinct) > MOST_CATEGORIES or not np.array_equal(distinct, np.round(distinct)):
        raise InputError(
            f"This takes {len(distinct)} values, from {distinct[0]:g} to {distinct[-1]:g}. It must give every event "
            f"one of at most {MOST_CATEGORIES} whole numbers, as (lep[0].pt > 50) + (lep[0].pt > 100) does.",
            key,
        )
