"""How a model uncertainty does on events that its fold never saw."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtri

from hepuq.core import read_json
from hepuq.uncertainty import Floats, average, quantile_edges
from hepuq.workflow._model_uncertainty.fold import SpreadTask
from hepuq.workflow._model_uncertainty.stored import FoldPosterior
from hepuq.workflow._training.trained import Trained, one_thread

_LEVELS = (0.6827, 0.9)
_BINS, _EVENTS_PER_BIN = 10, 100
_SHARED_EVENTS = 1000


def summarise(
    task: SpreadTask, trained: Trained, folders: Sequence[Path], fitted: Sequence[FoldPosterior]
) -> dict[str, Any]:
    """`task` is that of the first fold, and `folders` are those of `fitted_fold`."""
    posteriors, test = [fold.posterior for fold in fitted], _test_events(folders)
    regression = posteriors[0].task == "regression"
    problems = [f"in fold {fold} {problem}" for fold, found in enumerate(posteriors) for problem in found.problems]
    return {
        "method": task.options.method,
        "task": posteriors[0].task,
        "odd": trained.parity == "odd",
        "pseudo": any(posterior.pseudo for posterior in posteriors),
        "valid": not problems,
        "problems": problems,
        "folds": [{"effective_events": found.effective_events, **found.diagnostics} for found in posteriors],
        "test_events": len(test["y"]),
        **_parts(test, regression),
        "profile": _profile(test, regression, trained.parity == "odd"),
        "coverage": [_coverage(test, cl) for cl in _LEVELS] if regression else [],
        "scatter": _scatter(task, trained, fitted[0]),
        "relevance": _relevance(folders),
    }


def _test_events(folders: Sequence[Path]) -> dict[str, Floats]:
    parts = []
    for folder in folders:
        with np.load(folder / "test.npz") as stored:
            parts.append(dict(stored))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _parts(test: Mapping[str, Floats], regression: bool) -> dict[str, float]:
    """The two parts, and what was observed of their total: root mean squares, or mean entropies and the log loss."""
    weight, y, mean = test["weight"], test["y"], test["mean"]
    observed = y - mean if regression else -np.log(np.maximum(mean[np.arange(len(y)), y.astype(int)], 1e-300))
    columns = {"epistemic": test["epistemic"], "aleatoric": test["aleatoric"], "observed": observed}
    if regression:
        return {name: _root_mean_square(values, weight) for name, values in columns.items()}
    return {name: float(np.average(values, weights=weight)) for name, values in columns.items()}


def _root_mean_square(values: Floats, weight: Floats) -> float:
    square = np.average(np.square(values), weights=weight)
    return float(np.sqrt(square)) if square >= 0 else np.nan


def _profile(test: Mapping[str, Floats], regression: bool, odd: bool) -> list[dict[str, float]]:
    """The parts in bins of the posterior mean."""
    value = test["mean"] if regression else test["mean"][:, 0]
    value = np.abs(value) if odd else value
    edges = quantile_edges(value, test["weight"], int(np.clip(len(value) // _EVENTS_PER_BIN, 1, _BINS)))
    index, rows = np.searchsorted(edges, value), []
    for inside in (index == number for number in range(len(edges) + 1)):
        if test["weight"][inside].sum() > 0:
            part = {name: values[inside] for name, values in test.items()}
            rows.append({"value": float(value[inside].mean()), **_parts(part, regression)})
    return rows


def _coverage(test: Mapping[str, Floats], cl: float) -> dict[str, float]:
    """Of the Gaussian interval that the two parts give. Nothing guarantees it."""
    width = ndtri((1 + cl) / 2) * np.hypot(np.nan_to_num(test["epistemic"]), test["aleatoric"])
    covered = average(np.abs(test["y"] - test["mean"]) <= width, test["weight"])
    return {"cl": cl, "covered": covered.value, "error": covered.error}


def _scatter(task: SpreadTask, trained: Trained, first: FoldPosterior) -> dict[str, float] | None:
    """The scatter of one fold's draws beside that of the folds' networks, on stopping events, which none trained on."""
    shared = task.dataset("stop", _SHARED_EVENTS)
    with one_thread():
        draws = np.atleast_3d(first.predict(shared.x).draws)[..., 0]
        folds = [trained.loss.predict(network.score(shared.x))[:, trained.primary] for network in trained.networks]
    if len(draws) < 2:
        return None
    scatters = {"draws": draws, "folds": np.array(folds)}
    return {name: _root_mean_square(values.std(axis=0, ddof=1), shared.weights) for name, values in scatters.items()}


def _relevance(folders: Sequence[Path]) -> dict[str, Any] | None:
    """The credible interval and median of each input, averaged over the folds, with the most relevant first."""
    if not (folders[0] / "relevance.json").exists():
        return None
    folds = [read_json(folder / "relevance.json") for folder in folders]
    lower, median, upper = np.mean([fold["quantiles"] for fold in folds], axis=0)
    inputs = [
        {"input": folds[0]["inputs"][i], "lower": lower[i], "median": median[i], "upper": upper[i]}
        for i in np.argsort(-median, kind="stable")
    ]
    return {"cl": folds[0]["cl"], "inputs": inputs}
