"""The diagnostics stage: each fit's nuisances, breakdown and goodness, and the sign test of each odd observable."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from hepuq.frequentist._binomial import sign_test
from hepuq.frequentist._diagnostics import breakdown, diagnose, impacts
from hepuq.frequentist._eft import is_simulation
from hepuq.frequentist._goodness import goodness_of_fit
from hepuq.workflow._cache import source_digest
from hepuq.workflow._fit.details import correlation, regions, yields
from hepuq.workflow._histograms.binned import Binned
from hepuq.workflow._histograms.view import View
from hepuq.workflow._inference.problem import Problem
from hepuq.workflow._run import Run

Record = dict[str, Any]


def diagnostics(run: Run, binned: Sequence[Binned], views: Sequence[View], parities: Mapping[str, str]) -> Record:
    """The lists `diagnostics` and `asymmetries` of results.json."""
    parameters = run.config.inference.parameters if run.config.inference else []
    problems = [Problem(run.config, histograms, name, "quadratic") for histograms in binned for name in parameters]
    source = source_digest("frequentist/*.py", "workflow/_inference/diagnostics.py", "workflow/_fit/details.py")
    fits = [
        run.cache.json("diagnostics", [source, run.config.seed, p.options, p.labels, p.binned], partial(_fit, run, p))
        for p in problems
    ]
    odd = [name for name, parity in parities.items() if parity == "odd"]
    asymmetries = [test for name in odd for view in views for test in _counted(name, view)]
    asymmetries += [test for p in problems if p.parameter == parameters[0] for test in _injected(run, p)]
    for test in asymmetries:
        test["symmetric"] = _symmetric(run, binned, test["observable"], test["region"])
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


def _counted(observable: str, view: View) -> Iterator[Record]:
    """The test on collision data where they may be seen, or else the precision that it will have."""
    values, weights = view.values(observable, view.data or view.events.simulation)
    if view.data:
        counts = int((values > 0).sum()), int((values < 0).sum())
    else:  # half each way: the simulation's own asymmetry is mostly its noise
        counts = (max(round(weights[np.abs(values) > 0].sum() / 2), 0),) * 2
    yield from _tested(observable, view.region, "observed" if view.data else "expected", *counts)


def _injected(run: Run, problem: Problem) -> Iterator[Record]:
    if "injected" in problem.datasets:
        for region, channel in zip(regions(problem), problem.binned.channels, strict=True):
            counts = problem.datasets["injected"].counts[region.bins]
            positive, negative = (round(counts[channel.signs == sign].sum()) for sign in (1, -1))
            observable = run.config.observable_in(region.name, problem.binned.observable)
            yield from _tested(observable, region.name, "injected", positive, negative)


def _tested(observable: str, region: str, kind: str, positive: int, negative: int) -> Iterator[Record]:
    if positive + negative:
        yield {"observable": observable, "region": region, "data": kind, **asdict(sign_test(positive, negative))}


def _symmetric(run: Run, binned: Sequence[Binned], observable: str, region: str) -> bool | None:
    """Whether the templates passed their test of symmetry; None if the observable has none in this region."""
    for histograms in binned:
        for channel in histograms.channels:
            if channel.name == region and run.config.observable_in(region, histograms.observable) == observable:
                return bool((channel.mirror != np.arange(len(channel.mirror))).any())
    return None
