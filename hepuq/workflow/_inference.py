"""The inference stage: intervals, their coverage, contours and the validity scan, for each fitted observable."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from hepuq.config import Config
from hepuq.core import InputError, suggest
from hepuq.frequentist import Data, FeldmanCousins, confidence_contours, feldman_cousins
from hepuq.inference import (
    TERMS,
    Problem,
    Record,
    coverage_failures,
    coverage_records,
    interval_failures,
    interval_records,
    matching,
    noise_failure,
    quadratic_share,
    rests_on_noise,
    scan_record,
    studies,
    verdict_records,
)
from hepuq.results import failure, judge
from hepuq.templates import FitTemplates
from hepuq.workflow._run import Run

KEYS = ("intervals", "scans", "coverage", "verdicts", "contours", "validity", "failures")
VALIDITY_PRECISION = 0.05  # a point on a curve needs fewer toys than the headline


def infer(run: Run, binned: Sequence[FitTemplates]) -> dict[str, Any]:
    """The lists of results.json that `KEYS` names."""
    check_names(run.config)
    results: dict[str, Any] = {key: [] for key in KEYS}
    for problem in _problems(run.config, binned):
        inputs = [run.config.seed, problem.options, problem.labels, problem.binned]
        for key, records in run.cache.json("inference", inputs, partial(_solve, run, problem)).items():
            results[key] += records
    return results


def check_names(config: Config) -> None:
    """Refuse a coefficient or an observable in `inference` that the rest of the config does not have."""
    if (options := config.inference) is None:
        return
    for name in (options.coverage and options.coverage.observables) or ():
        if name not in config.fitted:
            message = f"'{name}' is not a fitted observable.{suggest(name, config.fitted)}"
            raise InputError(message, ("inference", "coverage", "observables"))


def _problems(config: Config, binned: Sequence[FitTemplates]) -> Iterator[Problem]:
    if (options := config.inference) is None:
        return
    for histograms in binned:
        for parameter in options.parameters:
            yield from (Problem(config, histograms, parameter, terms) for terms in TERMS)
            if options.joint:
                yield from (Problem(config, histograms, parameter, terms, "profiled") for terms in TERMS)


def _solve(run: Run, problem: Problem) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {key: [] for key in KEYS}
    if noise := rests_on_noise(problem):
        found["failures"].append(noise_failure(problem))
    for kind, data in problem.datasets.items():
        result = _interval(run, problem, data, kind, problem.options.confidence, problem.options.precision)
        if not noise:
            found["failures"] += interval_failures(run, problem, kind, result)
        share = quadratic_share(problem, result)
        labels = {**problem.labels, "data": kind}
        extra = {"quadratic_share": share, "dominant": "quadratic" if share > 0.5 else "linear"}
        found["intervals"] += [record | extra for record in interval_records(result, problem.parameter, labels)]
        found["scans"].append(scan_record(result, problem.model, data, problem.parameter, labels))
    for labels, points in () if noise else studies(run, problem):
        found["coverage"] += coverage_records(points, labels)
        found["verdicts"] += verdict_records(points, labels)
    for interval in found["intervals"]:
        own = matching(found["verdicts"], method=interval["method"])
        interval["coverage_passed"] = all(verdict["passed"] for verdict in own) if own else None
    found["failures"] += coverage_failures(problem, found["verdicts"])
    judge(found["intervals"], found["failures"])
    kind = next(iter(problem.datasets))
    if all(interval["valid"] for interval in matching(found["intervals"], data=kind, method="feldman_cousins")):
        if problem.others == "fixed":
            found["validity"] = list(_validity(run, problem))
        elif problem.couplings == [problem.parameter, problem.couplings[-1]]:
            found["contours"] = [region := _contours(run, problem)]
            if not region["valid"]:
                message = (
                    f"There is no contour from '{problem.binned.observable}' ({problem.terms}): fits or toys failed, "
                    "or its grid was too small. Merge nearly empty bins, or remove `inference.joint`."
                )
                found["failures"].append(failure("contour", message, {**problem.labels, "method": "contour"}))
    return found


def _interval(
    run: Run, problem: Problem, data: Data, purpose: str, cls: Sequence[float], precision: float
) -> FeldmanCousins:
    return feldman_cousins(
        problem.model,
        data,
        problem.parameter,
        cls=cls,
        seed=run.seed("interval", purpose, *problem.labels.values()),
        precision=precision,
        toys=problem.options.toys,
        max_toys=problem.options.max_toys,
        scan=problem.scan,
        executor=run.resumable,
    )


def _validity(run: Run, problem: Problem) -> Iterator[Record]:
    """The headline data, fitted with the EFT terms of the events below each cut."""
    kind, data = next(iter(problem.datasets.items()))
    cl, precision = problem.options.confidence[-1], max(problem.options.precision, VALIDITY_PRECISION)
    for cut, channels in sorted(problem.binned.truncated.items()):
        below = problem.with_channels(channels)
        result = _interval(run, below, below.model.observe(data.counts), f"below {cut}", [cl], precision)
        yield interval_records(result, problem.parameter, {**problem.labels, "data": kind, "cut": cut})[0]


def _contours(run: Run, problem: Problem) -> Record:
    """The region of the headline data."""
    kind, data = next(iter(problem.datasets.items()))
    options, names = problem.options, problem.couplings
    seed = run.seed("contours", *problem.labels.values())
    region = confidence_contours(
        problem.model, data, names, cls=options.confidence, seed=seed, toys=options.toys, executor=run.resumable
    )
    return {
        **{key: value for key, value in asdict(region).items() if key not in ("best", "lines", "wilks")},
        "observable": problem.binned.observable,
        "parameters": names,
        "terms": problem.terms,
        "data": kind,
        "best_fit": [region.best[name] for name in names],
        "cls": options.confidence,
        "lines": list(region.lines.values()),
        "wilks": list(region.wilks.values()),
    }
