"""Training every learnt observable in k folds."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hepuq.core import write_json
from hepuq.events import SelectedEvents, blamed
from hepuq.workflow._run import Run
from hepuq.workflow._training.examples import splits_of, training_set
from hepuq.workflow._training.fold import FoldTask, trained_fold
from hepuq.workflow._training.summary import summarise
from hepuq.workflow._training.trained import BACKBONE, FORMAT_VERSION, Trained


def train(run: Run, events: SelectedEvents) -> dict[str, Trained]:
    """The networks of each learnt observable. Folds that are already in the cache are not trained again."""
    names = [name for name, observable in run.config.observables.items() if observable.learnt]
    tasks = {name: fold_tasks(run, events, name) for name in names}
    every = [task for folds in tasks.values() for task in folds]
    missing = [task for task in every if not run.cache.path("fold", task.identity).exists()]
    for task in missing:
        with blamed(("observables", task.name)):
            task.check()
    list(run.executor.map(_trained, missing, label="Training networks"))
    return {name: _gathered(folds) for name, folds in tasks.items()}


def results(trained: Mapping[str, Trained]) -> dict[str, Any]:
    """What goes under `networks` in results.json."""
    return {name: networks.summary for name, networks in trained.items()}


def fold_tasks(run: Run, events: SelectedEvents, name: str) -> list[FoldTask]:
    observable, data = run.config.observables[name], training_set(run, events, name)
    splits, layout = splits_of(observable), events.layouts[name]
    return [
        FoldTask(name, observable, layout, data, splits, fold, run.seed("training", name, fold), run.cache)
        for fold in range(splits.folds)
    ]


def _trained(task: FoldTask) -> Path:
    with blamed(("observables", task.name)):
        return trained_fold(task)


def _gathered(tasks: Sequence[FoldTask]) -> Trained:
    folds = [trained_fold(task) for task in tasks]
    inputs = [[fold.name for fold in folds]]
    with blamed(("observables", tasks[0].name)):
        return Trained.load(tasks[0].cache.folder("networks", inputs, partial(_write, tasks[0], folds)))


def _write(task: FoldTask, folds: Sequence[Path], folder: Path) -> None:
    for index, fold in enumerate(folds):
        shutil.copytree(fold / "network", folder / f"fold{index}")
    if (module := task.observable.network.module) is not None:
        (folder / BACKBONE).write_bytes(module.source)
    summary = summarise(task, folds)
    description = {
        "format_version": FORMAT_VERSION,
        **{key: summary[key] for key in ("kind", "parity", "outputs")},
        "quantiles": task.data.target.quantiles,
        "splits": task.splits,
        "backbone": module and module.name,
    }
    write_json(folder / "summary.json", summary)
    write_json(folder / "trained.json", description)
