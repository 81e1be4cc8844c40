"""Model uncertainty for every learnt observable that asks for it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hepuq.bayes import Relevance, require_sampler
from hepuq.config import Config
from hepuq.core import from_json, read_json, write_json
from hepuq.events import SelectedEvents, blamed
from hepuq.models import Trained, one_thread
from hepuq.results import InputRelevance, ModelUncertaintyRecord, RelevanceRecord, Scatter
from hepuq.uncertainty import SHALLOW, FoldPosterior, HeldOutPredictions, NetworkPosteriors, scatter
from hepuq.workflow._model_uncertainty.fold import PosteriorTask, fitted_fold, trained_member
from hepuq.workflow._run import Run
from hepuq.workflow._training.stage import fold_tasks

_SAMPLERS = ("hmc", "variational", *SHALLOW)
_LEVELS = (0.6827, 0.9)
_SHARED_EVENTS = 500


def check(config: Config) -> None:
    """Say that the `bayes` extra is missing before any training, and not after it."""
    for name, observable in config.observables.items():
        if observable.model_uncertainty and observable.model_uncertainty.method in _SAMPLERS:
            with blamed(("observables", name, "model_uncertainty")):
                require_sampler()


def fit_posteriors(run: Run, events: SelectedEvents, trained: Mapping[str, Trained]) -> dict[str, NetworkPosteriors]:
    """A posterior for each fold. Ensemble members and folds that are already in the cache are not fitted again."""
    tasks = {
        name: [PosteriorTask(fold, observable.model_uncertainty) for fold in fold_tasks(run, events, name)]
        for name, observable in run.config.observables.items()
        if observable.model_uncertainty
    }
    path = run.cache.path
    folds = [task for each in tasks.values() for task in each if not path("posterior", task.identity).exists()]
    members = [(one, n) for one in folds for n in one.members if not path("member", one.member_identity(n)).exists()]
    list(run.executor.map(trained_member, members, label="Training ensemble members"))
    list(run.executor.map(fitted_fold, folds, label="Fitting model uncertainty"))
    return {name: _gathered(run, name, each, trained[name]) for name, each in tasks.items()}


def results(posteriors: Mapping[str, NetworkPosteriors]) -> dict[str, ModelUncertaintyRecord]:
    stored = {name: read_json(each.folder / "summary.json") for name, each in posteriors.items()}
    return from_json(dict[str, ModelUncertaintyRecord], stored)


def _gathered(run: Run, name: str, tasks: Sequence[PosteriorTask], trained: Trained) -> NetworkPosteriors:
    folds = [fitted_fold(task) for task in tasks]
    inputs = [name, [fold.name for fold in folds]]
    return NetworkPosteriors.load(run.cache.folder("spread", inputs, partial(_write, tasks[0], trained, folds)))


def _write(task: PosteriorTask, trained: Trained, folds: Sequence[Path], folder: Path) -> None:
    """`task` is that of the first fold, and `folds` are the folders of `fitted_fold`."""
    saved, backbone = [fold / "posterior" for fold in folds], task.fold.observable.network.module
    fitted = [FoldPosterior.load(path, backbone) for path in saved]
    posteriors, odd = [fold.posterior for fold in fitted], trained.parity == "odd"
    problems = [f"in fold {fold} {problem}" for fold, found in enumerate(posteriors) for problem in found.problems]
    parts = [dict(np.load(fold / "test.npz")) for fold in folds]
    test = HeldOutPredictions(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    record = ModelUncertaintyRecord(
        **vars(test.parts()),
        method=task.options.method,
        task=posteriors[0].task,
        odd=odd,
        pseudo=any(posterior.pseudo for posterior in posteriors),
        valid=not problems,
        problems=problems,
        folds=[{"effective_events": found.effective_events, **found.diagnostics} for found in posteriors],
        test_events=len(test.y),
        profile=test.profile(odd=odd),
        coverage=[test.coverage(cl) for cl in _LEVELS] if posteriors[0].task == "regression" else [],
        scatter=_scatter(task, trained, fitted[0]),
        relevance=_relevance(folds, fitted[0].network.feature_names) if task.options.method in SHALLOW else None,
    )
    NetworkPosteriors.gather(folder, task.fold.name, saved, backbone, problems)
    write_json(folder / "summary.json", record)


def _scatter(task: PosteriorTask, trained: Trained, first: FoldPosterior) -> Scatter | None:
    shared = task.dataset("stop", _SHARED_EVENTS)
    with one_thread():
        draws = np.atleast_3d(first.predict(shared.x).draws)[..., 0]
        folds = [trained.loss.predict(network.score(shared.x))[:, trained.primary] for network in trained.networks]
    return Scatter(scatter(draws, shared.weights), scatter(np.array(folds), shared.weights)) if len(draws) > 1 else None


def _relevance(folds: Sequence[Path], names: Sequence[str]) -> RelevanceRecord:
    found = [from_json(Relevance, read_json(fold / "relevance.json")) for fold in folds]
    shares = np.mean([(one.lower, one.median, one.upper) for one in found], axis=0)
    inputs = [InputRelevance(names[i], *shares[:, i]) for i in np.argsort(-shares[1], kind="stable")]
    return RelevanceRecord(found[0].cl, inputs)
