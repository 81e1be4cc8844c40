"""The answers of a run to one `Problem`: intervals, their coverage, contours, the validity scan and diagnostics."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from hepuq.core import Executor
from hepuq.frequentist import breakdown, confidence_contours, goodness_of_fit, impacts
from hepuq.inference._checks import coverage_failures, interval_failures, noise_failure, quadratic_share, rests_on_noise
from hepuq.inference._coverage import measured_coverage
from hepuq.inference._driver import Driver, Seeds
from hepuq.inference._options import Inference
from hepuq.inference._problem import TERMS, Problem
from hepuq.results import Answers, ContourRecord, DiagnosticsRecord, Failure, ValidityRecord, judged, matching
from hepuq.templates import FitTemplates

VALIDITY_PRECISION = 0.05  # a point on a curve needs fewer toys than the headline


def problems(options: Inference, binned: Iterable[FitTemplates], seed: int) -> Iterator[Problem]:
    """Every likelihood that the options ask about, in the order of the results."""
    for histograms in binned:
        for parameter in options.parameters:
            for others in ("fixed", "profiled") if options.joint else ("fixed",):
                yield from (Problem(options, histograms, parameter, terms, others, seed=seed) for terms in TERMS)


def answer_problem(problem: Problem, executor: Executor, seeds: Seeds) -> Answers:
    """All but the diagnostics, with their verdict."""
    options, noise = problem.options, rests_on_noise(problem)
    found = Answers(failures=[noise_failure(problem)] if noise else [])
    limits = {"toys": options.toys, "max_toys": options.max_toys, "scan": problem.scan}
    for kind in problem.datasets:
        driver = Driver.of(problem, executor, seeds, kind)
        rows, scan, best = driver.feldman_cousins(kind, cls=options.confidence, precision=options.precision, **limits)
        exact = matching(rows, method="feldman_cousins")
        failures = [] if noise else list(interval_failures(problem, driver, exact, best))
        share = quadratic_share(problem, exact[-1])
        rows = [replace(row, quadratic_share=share, dominant="quadratic" if share > 0.5 else "linear") for row in rows]
        found += Answers(failures=failures, intervals=rows, scans=[scan])
    if not noise:
        found += measured_coverage(problem, executor, seeds)
    found += Answers(failures=list(coverage_failures(problem, found.verdicts)))
    passed = {v.method: not matching(found.verdicts, method=v.method, passed=False) for v in found.verdicts}
    rows = [replace(row, coverage_passed=passed.get(row.method)) for row in found.intervals]
    found, headline = replace(found, intervals=judged(rows, found.failures)), Driver.of(problem, executor, seeds)
    if all(row.valid for row in matching(found.intervals, data=headline.kind, method="feldman_cousins")):
        if problem.others == "fixed":
            found += Answers(validity=list(_validity(problem, headline)))
        elif problem.couplings == [problem.parameter, problem.couplings[-1]]:
            found += _contours(problem, headline)
    return found


def diagnose_problem(problem: Problem, executor: Executor, seeds: Seeds) -> DiagnosticsRecord:
    """The fit to the headline data in detail."""
    driver, asimov_at, goodness = Driver.of(problem, executor, seeds), None, None
    parts = breakdown(*driver.subject, problem.likelihood.groups)
    if driver.kind == "expected":
        # At zero a symmetric nuisance cannot move an odd coupling, and a purely quadratic model has no slope.
        asimov_at = float(f"{_possible(problem, parts.total[1]):.2g}")
        driver = replace(driver, data=driver.model.asimov(driver.model.point({problem.parameter: asimov_at})))
    elif driver.kind == "observed" or problem.options.fluctuate:
        goodness = goodness_of_fit(driver.model, driver.data, **driver.drawing("goodness"))
    return DiagnosticsRecord(
        **vars(driver.labels),
        data=next(iter(problem.datasets)),
        breakdown=parts,
        asimov_at=asimov_at,
        goodness_of_fit=goodness,
        valid=driver.fitted.best.valid,
        estimates=driver.fitted.estimates,
        correlation=driver.correlation(),
        impacts=impacts(*driver.subject, driver.fitted),
        channels=driver.yields(),
    )


def _possible(problem: Problem, value: float) -> float:
    """`value`, or as much of it as keeps well inside the bounds and every total positive."""
    model, index = problem.model, problem.model.index(problem.parameter)
    for candidate in value / 2.0 ** np.arange(10):
        margin = model.point({problem.parameter: 1.1 * candidate})
        if model.bounds[index, 0] < candidate < model.bounds[index, 1] / 1.1 and model.expected(margin).min() >= 0:
            return float(candidate)
    return float(model.initial[index])


def _validity(problem: Problem, headline: Driver) -> Iterator[ValidityRecord]:
    """The headline data, fitted with the EFT terms of the events below each cut."""
    options = problem.options
    for cut, channels in sorted(problem.binned.truncated.items()):
        below = problem.with_channels(channels)
        driver = replace(headline, likelihood=below.likelihood, data=below.model.observe(headline.data.counts))
        (interval, _), *_ = driver.feldman_cousins(
            f"below {cut}",
            cls=options.confidence[-1:],
            precision=max(options.precision, VALIDITY_PRECISION),
            toys=options.toys,
            max_toys=options.max_toys,
            scan=below.scan,
        )
        yield ValidityRecord(**vars(interval), cut=cut)


def _contours(problem: Problem, headline: Driver) -> Answers:
    options, names, observable = problem.options, problem.couplings, problem.binned.observable
    region = confidence_contours(
        headline.model, headline.data, names, cls=options.confidence, toys=options.toys, **headline.drawing("contours")
    )
    record = ContourRecord(
        **{key: value for key, value in vars(region).items() if key not in ("best", "lines", "wilks")},
        observable=observable,
        parameters=names,
        terms=problem.terms,
        data=next(iter(problem.datasets)),
        best_fit=[region.best[name] for name in names],
        cls=options.confidence,
        lines=list(map(list, region.lines.values())),
        wilks=list(map(list, region.wilks.values())),
    )
    message = (
        f"There is no contour from '{observable}' ({problem.terms}): fits or toys failed, or its grid was too small. "
        "Merge nearly empty bins, or remove `inference.joint`."
    )
    failures = [] if region.valid else [Failure.of(headline.labels, "contour", message, method="contour")]
    return Answers(contours=[record], failures=failures)
