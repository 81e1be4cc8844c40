"""What an interval must pass to be valid, and which term it rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import chi2

from hepuq.frequentist import LARGEST_DOUBT, ConfidenceSet, Fit, poor_fit, profile, simulation_doubt
from hepuq.inference._driver import Driver
from hepuq.inference._problem import Problem
from hepuq.results import Failure, Labels, VerdictRecord, matching

NOISE = 1e-3  # a linear template with a larger p-value than this could be zero


def quadratic_share(problem: Problem, interval: ConfidenceSet) -> float:
    """The part of the expected t that is due to the quadratic term, at the interval's farthest end.

    It compares whole profiles, with and without that term. An expansion about 0 would miss the simulation error of the
    interference, which grows with the coupling.
    """
    name = problem.parameter
    end = max(np.ravel(interval.segments), key=abs, default=0.0)
    if problem.terms == "linear" or end == 0:
        return 0.0
    bounds = problem.model.parameters[problem.model.index(name)].bounds
    models = problem.model, replace(problem, terms="linear").model.with_parameter(name, bounds=bounds)
    null = dict.fromkeys(problem.couplings, 0.0)
    low, high = sorted(profile(model, model.asimov(model.point(null)), name, [end]).t[0] for model in models)
    return float(1 - low / high) if low < high else 0.0


def rests_on_noise(problem: Problem) -> bool:
    """Whether this is a linear-only fit whose template cannot be told from zero."""
    if problem.terms != "linear":
        return False
    pulls = []
    for channel in problem.binned.channels:
        if (k := channel.parametrisation.powers(problem.parameter).get(1)) is not None:
            counted = channel.mirror <= np.arange(len(channel.mirror))
            yields, variance = channel.yields[counted, k], channel.covariance[counted, k, k]
            pulls += [abs(y) / np.sqrt(v) if v > 0 else np.inf for y, v in zip(yields, variance, strict=True) if y]
    return not (pulls and chi2.sf(np.sum(np.square(pulls)), len(pulls)) < NOISE)


def noise_failure(problem: Problem) -> Failure:
    message = (
        f"The interference of {problem.parameter} in '{problem.binned.observable}' cannot be told from zero within "
        "simulation noise, so there is no linear-only interval. That takes more simulation or a better observable."
    )
    return Failure.of(Labels(**problem.labels), "noise", message)


def interval_failures(
    problem: Problem, driver: Driver, intervals: Sequence[ConfidenceSet], best: Fit
) -> Iterator[Failure]:
    """Those of the Feldman-Cousins intervals on one dataset, which come by increasing confidence level."""
    kind, invalid = driver.kind, matching(intervals, valid=False)
    failure, subject = partial(Failure.of, driver.labels, data=kind), f"The {kind} interval on {problem.title}"
    if any(np.any(interval.at_scan_end) for interval in invalid):
        low, high = problem.scan
        message = (
            f"{subject} reaches the end of the scan [{low:g}, {high:g}]: the data do not bound it there. If they "
            "should, widen `inference.scan`. If the parameter cannot go further, give `inference.bounds`."
        )
        yield failure("scan", message, method="feldman_cousins")
    elif invalid:
        message = (
            f"{subject} is not known: a fit or too many toys failed, or a minimum lies outside the scan. Widen "
            "`inference.scan`, merge nearly empty bins, or remove systematics that the data cannot tell apart."
        )
        yield failure("fit", message, method="feldman_cousins")
    elif cause := _too_little_simulation(problem, intervals[-1], best):
        yield failure("simulation", f"{subject} {cause}")
    if kind != "expected" and (test := poor_fit(driver.model, driver.data, **driver.drawing("goodness"))):
        message = (
            f"The model for {problem.title} does not describe the {kind} data: the deviance is {test.deviance:.1f} for "
            f"{test.degrees_of_freedom} degrees of freedom (goodness of fit p < 0.001). Compare data and simulation in "
            "the report, then correct the simulation or add what differs under `systematics`."
        )
        # Pseudo-data with a coupling that this fit holds at 0 are a study of that very mismatch.
        foreign = kind == "injected" and any(v for n, v in problem.options.inject.items() if n not in problem.couplings)
        yield failure("goodness_of_fit", message, decisive=not foreign)


def _too_little_simulation(problem: Problem, widest: ConfidenceSet, fit: Fit) -> str | None:
    """Judged at each end of the widest interval, where the simulation errors of the EFT terms are largest."""
    binned, name = problem.binned, problem.parameter
    if not binned.granularity:
        return None
    best = {coupling: fit[coupling] for coupling in problem.couplings}
    ends = np.ravel(widest.segments).tolist()
    tested = [best | {name: end} for end in ends if abs(end - best[name]) > 1e-3 * np.ptp(ends)]
    doubts = [simulation_doubt(binned.channels, binned.granularity, point, best, problem.terms) for point in tested]
    doubt = max(doubts, key=lambda doubt: doubt.size, default=None)
    if doubt is None or doubt.size <= LARGEST_DOUBT:
        return None
    return (
        f"rests on too few effective simulated events of the sample '{doubt.sample}', most of all in "
        f"{', and '.join(problem.bins[i] for i in doubt.bins)}. Their errors are then only known to {doubt.size:.0%}, "
        "and the interval would undercover. Give fewer or wider `bins`, or simulate more events."
    )


def coverage_failures(problem: Problem, verdicts: Sequence[VerdictRecord]) -> Iterator[Failure]:
    for verdict in matching(verdicts, passed=False):
        worst, method = verdict.worst, verdict.method
        drawn = "held-out simulated events" if verdict.source == "events" else "the likelihood"
        again = f", and {worst.repeat_covered / worst.repeat_trials:.1%} of {worst.repeat_trials:,} fresh ones"
        message = (
            f"The {method.replace('_', ' ').title().replace(' ', '-')} interval on {problem.title} FAILED its coverage "
            f"check: it covers {worst.covered / worst.trials:.1%} of {worst.trials:,} pseudo-experiments"
            f"{again}, for a level of {worst.cl:g}. They were drawn from {drawn} at {worst.true_value:g}. Look "
            "for simulated events with very large weights, and give fewer `bins` or more simulation."
        )
        yield Failure.of(verdict, "coverage", message)
