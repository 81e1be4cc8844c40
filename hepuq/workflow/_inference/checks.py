"""What limits the meaning of an interval, beyond the statistics that it rests on."""

from dataclasses import replace

import numpy as np
from scipy.stats import chi2

from hepuq._errors import warn
from hepuq.frequentist._eft import effective_events
from hepuq.frequentist._intervals import FeldmanCousins
from hepuq.frequentist._profile import profile
from hepuq.workflow._inference.problem import Kind, Problem

FEW_EVENTS = 20.0
NOISE = 1e-3  # a linear template with a larger p-value than this could be zero
POOR_FIT = 1e-3


def quadratic_share(problem: Problem, result: FeldmanCousins) -> float:
    """The part of the expected t that is due to the quadratic term, at the interval's farthest end.

    It compares whole profiles, with and without that term. An expansion about 0 would miss the simulation error of the
    interference, which grows with the coupling.
    """
    name = problem.parameter
    end = max(np.ravel(result.intervals[max(result.intervals)].segments), key=abs, default=0.0)
    if problem.terms == "linear" or end == 0:
        return 0.0
    bounds = problem.model.parameters[problem.model.index(name)].bounds
    models = problem.model, replace(problem, terms="linear").model.with_parameter(name, bounds=bounds)
    null = dict.fromkeys(problem.couplings, 0.0)
    low, high = sorted(profile(model, model.asimov(model.point(null)), name, [end]).t[0] for model in models)
    return float(1 - low / high) if low < high else 0.0


def rests_on_noise(problem: Problem) -> bool:
    """Whether this is a linear-only fit whose template cannot be told from zero. That is warned of."""
    if problem.terms != "linear":
        return False
    pulls = []
    for channel in problem.binned.channels:
        if (problem.parameter,) in channel.monomials:
            k = channel.monomials.index((problem.parameter,))
            counted = channel.mirror <= np.arange(len(channel.mirror))
            yields, variance = channel.total((problem.parameter,))[counted], channel.covariance[counted, k, k]
            pulls += [abs(y) / np.sqrt(v) if v > 0 else np.inf for y, v in zip(yields, variance, strict=True) if y]
    if pulls and chi2.sf(np.sum(np.square(pulls)), len(pulls)) < NOISE:
        return False
    warn(
        f"The interference of {problem.parameter} in '{problem.binned.observable}' cannot be told from zero within "
        "simulation noise, so the linear-only interval says nothing and is marked as not valid."
    )
    return True


def warn_of_limits(problem: Problem, kind: Kind, result: FeldmanCousins) -> None:
    _warn_of_few_events(problem, result)
    if any(not interval.valid and np.any(interval.at_scan_end) for interval in result.intervals.values()):
        low, high = problem.scan
        warn(
            f"The {kind} interval on {problem.title} reaches the end of the scan [{low:g}, {high:g}]: the data do not "
            "bound it there. If they should, widen `inference.scan`."
        )
    elif not all(interval.valid for interval in result.intervals.values()):
        warn(f"The {kind} interval on {problem.title} is not valid: a fit failed, or a minimum is outside the scan.")
    freedom = len(problem.model.bins) - len(problem.couplings)
    if freedom > 0 and (p_value := chi2.sf(result.best.deviance, freedom)) < POOR_FIT:
        warn(
            f"The model for {problem.title} describes the {kind} data poorly (deviance {result.best.deviance:.1f} for "
            f"{freedom} degrees of freedom, p = {p_value:.1g}). The interval assumes that the model is right."
        )


def _warn_of_few_events(problem: Problem, result: FeldmanCousins) -> None:
    values, channels = result.belt.values, problem.binned.channels
    events = np.array(
        [
            np.concatenate([effective_events(c, {problem.parameter: value}, problem.terms) for c in channels])
            for value in values
        ]
    )
    where, worst = np.unravel_index(events.argmin(), events.shape)
    if events[where, worst] < FEW_EVENTS:
        warn(
            f"At {problem.parameter} = {values[where]:.2g}, inside the {problem.terms} scan, {problem.bins[worst]} "
            f"rests on {events[where, worst]:.2g} effective simulated events. Its Gaussian error is then only rough: "
            "use fewer bins or more simulation."
        )
