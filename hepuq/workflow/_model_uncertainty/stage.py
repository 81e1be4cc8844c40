"""Model uncertainty for every learnt observable that asks for it."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from hepuq.config import SHALLOW, Config
from hepuq.core import require, write_json
from hepuq.events import SelectedEvents, blamed
from hepuq.workflow._model_uncertainty.fold import MemberTask, SpreadTask, fitted_fold, trained_member
from hepuq.workflow._model_uncertainty.stored import FORMAT_VERSION, FoldPosterior, Spread
from hepuq.workflow._model_uncertainty.summary import summarise
from hepuq.workflow._run import Run
from hepuq.workflow._training.stage import fold_tasks
from hepuq.workflow._training.trained import BACKBONE, Trained

Task = TypeVar("Task", SpreadTask, MemberTask)
_PACKAGES = {"hmc": "pyro", "variational": "pyro", **dict.fromkeys(SHALLOW, "arviz_stats")}


def check(config: Config) -> None:
    """Say that the `bayes` extra is missing before any training, and not after it."""
    for name, observable in config.observables.items():
        if observable.model_uncertainty and observable.model_uncertainty.method in _PACKAGES:
            with blamed(("observables", name, "model_uncertainty")):
                require(_PACKAGES[observable.model_uncertainty.method], "bayes")


def fit_spreads(run: Run, events: SelectedEvents, trained: Mapping[str, Trained]) -> dict[str, Spread]:
    """A posterior for each fold. Ensemble members and folds that are already in the cache are not fitted again."""
    tasks = {
        name: [SpreadTask(fold, observable.model_uncertainty) for fold in fold_tasks(run, events, name)]
        for name, observable in run.config.observables.items()
        if observable.model_uncertainty
    }
    folds = [
        task for each in tasks.values() for task in each if not run.cache.path("posterior", task.identity).exists()
    ]
    members = [task for fold in folds for task in fold.members if not run.cache.path("member", task.identity).exists()]
    list(run.executor.map(partial(_attributed, trained_member), members, label="Training ensemble members"))
    list(run.executor.map(partial(_attributed, fitted_fold), folds, label="Fitting model uncertainty"))
    return {name: _gathered(run, name, each, trained[name]) for name, each in tasks.items()}


def results(spreads: Mapping[str, Spread]) -> dict[str, Any]:
    """What goes under `model_uncertainty` in results.json."""
    return {name: spread.summary for name, spread in spreads.items()}


def _attributed(function: Callable[[Task], Path], task: Task) -> Path:
    with blamed(("observables", task.fold.name, "model_uncertainty")):
        return function(task)


def _gathered(run: Run, name: str, tasks: Sequence[SpreadTask], trained: Trained) -> Spread:
    folds = [fitted_fold(task) for task in tasks]
    inputs = [name, [fold.name for fold in folds]]
    return Spread.load(run.cache.folder("spread", inputs, partial(_write, tasks[0], trained, folds)))


def _write(task: SpreadTask, trained: Trained, folds: Sequence[Path], folder: Path) -> None:
    for index, fold in enumerate(folds):
        shutil.copytree(fold / "posterior", folder / f"fold{index}")
    if trained.backbone:
        shutil.copy(trained.folder / BACKBONE, folder)
    fitted = [FoldPosterior.load(fold / "posterior", task.fold.observable.network.module) for fold in folds]
    summary = summarise(task, trained, folds, fitted)
    description = {"name": task.fold.name, "folds": len(folds), "backbone": trained.backbone}
    write_json(folder / "summary.json", summary)
    write_json(
        folder / "spread.json", {"format_version": FORMAT_VERSION, **description, "problems": summary["problems"]}
    )
