"""The diagnostics stage: each fit's nuisances, breakdown and goodness, and the sign test of each odd observable."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from hepuq.frequentist import (
    Channel,
    breakdown,
    diagnose,
    goodness_of_fit,
    impacts,
    is_simulation,
    null_asymmetry,
    sign_test,
)
from hepuq.inference import Problem, correlation, regions, yields
from hepuq.templates import FitTemplates, RegionEvents
from hepuq.workflow._run import Run

Record = dict[str, Any]
Channels = Mapping[tuple[str, str], Channel]


def diagnostics(
    run: Run,
    binned: Sequence[FitTemplates],
    views: Sequence[RegionEvents],
    parities: Mapping[str, str],
    channels: Channels,
) -> Record:
    """The lists `diagnostics` and `asymmetries` of results.json. `channels` are by odd observable and region."""
    parameters = run.config.inference.parameters if run.config.inference else []
    problems = [Problem(run.config, histograms, name, "quadratic") for histograms in binned for name in parameters]
    fits = [
        run.cache.json("diagnostics", [run.config.seed, p.options, p.labels, p.binned], partial(_fit, run, p))
        for p in problems
    ]
    odd = [name for name, parity in parities.items() if parity == "odd"]
    counts = [(name, view.region, *_counted(name, view)) for name in odd for view in views]
    counts += [each for p in problems if p.parameter == parameters[0] for each in _injected(run, p)]
    asymmetries = [_sign_test(run, channels, *each) for each in dict.fromkeys(counts) if sum(each[-2:])]
    return {"diagnostics": fits, "asymmetries": asymmetries}


def _fit(run: Run, problem: Problem) -> Record:
    model, name = problem.model, problem.parameter
    kind, data = next(iter(problem.datasets.items()))
    nuisances = [other for other in model.names if other != name]
    groups = {
        "simulation statistics": [other for other in nuisances if is_simulation(other)],
        "other nuisances": [other for other in nuisances if not is_simulation(other)],
    }
    parts = breakdown(model, data, name, {label: names for label, names in groups.items() if names})
    record: Record = {**problem.labels, "data": kind, "breakdown": parts, "asimov_at": None, "goodness_of_fit": None}
    if kind == "expected":
        # At zero a symmetric nuisance cannot move an odd coupling, and a purely quadratic model has no slope.
        record["asimov_at"] = value = float(f"{_possible(problem, parts.total[1]):.2g}")
        data = model.asimov(model.point({name: value}))
    elif kind == "observed" or problem.options.fluctuate:
        seed = run.seed("goodness", *problem.labels.values())
        record["goodness_of_fit"] = goodness_of_fit(model, data, seed=seed, executor=run.executor)
    fitted = diagnose(model, data)
    return record | {
        "valid": fitted.best.valid,
        "estimates": fitted.estimates,
        "correlation": correlation(fitted, name),
        "impacts": impacts(model, data, name, fitted),
        "channels": yields(model, data, fitted, regions(problem)),
    }


def _possible(problem: Problem, value: float) -> float:
    """`value`, or as much of it as keeps well inside the bounds and every total positive."""
    model, index = problem.model, problem.model.index(problem.parameter)
    for candidate in value / 2.0 ** np.arange(10):
        margin = model.point({problem.parameter: 1.1 * candidate})
        if model.bounds[index, 0] < candidate < model.bounds[index, 1] / 1.1 and model.expected(margin).min() >= 0:
            return float(candidate)
    return float(model.initial[index])


def _counted(observable: str, view: RegionEvents) -> tuple[str, int, int]:
    """The signs of collision data where they may be seen, or else as many as the simulation expects."""
    values, weights = view.values(observable, view.data or view.events.simulation)
    if view.data:
        return "observed", int((values > 0).sum()), int((values < 0).sum())
    half = max(round(weights[np.abs(values) > 0].sum() / 2), 0)  # the simulation's own asymmetry is mostly its noise
    return "expected", half, half


def _injected(run: Run, problem: Problem) -> Iterator[tuple[str, str, str, int, int]]:
    if "injected" in problem.datasets:
        for region, channel in zip(regions(problem), problem.binned.channels, strict=True):
            counts = problem.datasets["injected"].counts[region.bins]
            positive, negative = (round(counts[channel.signs == sign].sum()) for sign in (1, -1))
            observable = run.config.observable_in(region.name, problem.binned.observable)
            yield observable, region.name, "injected", positive, negative


def _sign_test(
    run: Run, channels: Channels, observable: str, region: str, kind: str, positive: int, negative: int
) -> Record:
    """Against the asymmetry that the selection, the systematics and the detector can give without a signal."""
    channel = channels.get((observable, region))
    expected, error = null_asymmetry(channel) if channel else (0.0, 0.0)
    error = float(np.hypot(error, run.config.inference.detector_asymmetry if run.config.inference else 0.0))
    expected = float(np.clip(expected, -1, 1))
    if kind == "expected":
        positive, negative = round(positive * (1 + expected)), round(negative * (1 - expected))
    test = sign_test(positive, negative, expected=expected, uncertainty=error)
    symmetric = channel and bool((channel.mirror != np.arange(len(channel.mirror))).any())
    return {"observable": observable, "region": region, "data": kind, **asdict(test), "symmetric": symmetric}
