"""The coverage study of a run: which true points, and drawn from what."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from hepuq.core import InputError, warn
from hepuq.frequentist import (
    MAX_NESTED_CL,
    Channel,
    CoveragePoint,
    Covers,
    Model,
    Scan,
    Template,
    chi_squared,
    coverage_study,
    inverse,
    is_simulation,
    quartic,
)
from hepuq.inference._problem import Problem
from hepuq.workflow import Run

LARGEST_BIAS = 0.15  # that the noise of the two halves may give the estimate, in units of its error
HALVINGS = 10
BIAS_SIGMAS = 3.5
NEAR = 0.15  # a true value this close to a point of an interval, in units of its width, stands for that point

Study = tuple[dict[str, Any], list[CoveragePoint]]


def studies(run: Run, problem: Problem, methods: Mapping[str, Covers] | None = None) -> Iterator[Study]:
    """The labels and the points for each source that the config asks for. The default methods are FC and Wilks."""
    options = problem.options.coverage
    cls = [cl for cl in problem.options.confidence if cl <= MAX_NESTED_CL]
    if options is None or not cls or problem.binned.observable not in (options.observables or problem.config.fitted):
        return
    values = true_values(problem)
    if not values:
        return
    seed = run.seed("coverage", *problem.labels.values())
    study = partial(coverage_study, methods=methods, cls=cls, trials=options.trials, executor=run.resumable)
    if "model" in options.sources:
        points = study(problem.model, problem.parameter, values, seed=seed)
        for displaced in _displacements(problem, values[-1], options.displacement):
            points += study(problem.model, problem.parameter, values[-1:], seed=seed, displaced=displaced)
        yield {**problem.labels, "source": "model"}, points
    if "events" in options.sources and (halves := _halves(problem, values)):
        model, source, fraction = halves
        sparse = sorted({values[0], values[len(values) // 2], values[-1]})
        allowance = partial(_shortfall, model, problem.parameter)
        points = study(model, problem.parameter, sparse, seed=seed + 1, source=source, allowance=allowance)
        yield {**problem.labels, "source": "events", "luminosity_fraction": fraction}, points


def true_values(problem: Problem) -> list[float]:
    """Those of the config, or five across the expected 95% interval; and more, until each reported one is spanned."""
    model, name, options = problem.model, problem.parameter, problem.options
    given = sorted(set(options.coverage.true_values.get(name, ()))) if options.coverage else []
    for value in given:
        if not _possible(model, {name: value}):
            message = f"At {value:g} a bin's total prediction for {problem.title} is negative. Choose a smaller value."
            raise InputError(message, ("inference", "coverage", "true_values", name))
    scans = {kind: Scan(model, data, name, problem.scan) for kind, data in problem.datasets.items()}
    chosen = list(given or options.requested_values(name))

    def choose(value: float, low: float, high: float) -> None:
        """With two digits, or as many as it takes to stay in place. At the edge of the possible, a little inside."""
        for place in value, value + ((low + high) / 2 - value) / 10:
            candidates = (float(f"{place:.{digits}g}") for digits in range(2, 18))
            rounded = next(each for each in candidates if abs(each - place) <= (high - low) / 40)
            if _possible(model, {name: (inside := float(np.clip(rounded, *model.bounds[model.index(name)])))}):
                return chosen.append(inside)
        return None

    if not given and (expected := scans["expected"].wilks(0.95)).valid:
        centre = model.initial[model.index(name)]
        low, high = min(expected.segments, key=lambda ends: abs(np.clip(centre, *ends) - centre))
        for value in np.interp(range(5), [0, 2, 4], [low, centre if low < centre < high else (low + high) / 2, high]):
            choose(value, low, high)
    for reported in (scan.wilks(max(options.confidence[-1], 0.95)) for scan in scans.values()):
        for low, high in reported.segments if reported.valid else ():
            if not any(low <= value <= high for value in given):
                for value in low, (low + high) / 2, high:
                    if all(abs(value - other) > NEAR * (high - low) for other in chosen):
                        choose(value, low, high)
    return sorted({value for value in chosen if _possible(model, {name: value})})


def _possible(model: Model, truth: Mapping[str, float]) -> bool:
    return bool((model.expected(model.point(truth)) >= 0).all())


def _displacements(problem: Problem, value: float, size: float) -> list[dict[str, float]]:
    model = problem.model
    systematics = [model.names[i] for i in model.normal if not is_simulation(model.names[i])]
    both = [dict.fromkeys(systematics, sign * size) for sign in (1, -1)] if systematics and size else []
    return [displaced for displaced in both if _possible(model, {**displaced, problem.parameter: value})]


def _halves(problem: Problem, values: Sequence[float]) -> tuple[Model, Model, float] | None:
    """The models that fit and that generate, and the fraction of the luminosity at which they are compared.

    The difference between the halves is one fixed fluctuation, which shifts every pseudo-experiment alike. The
    luminosity is halved until that shift is expected to be small beside the statistical error.
    """
    name = problem.parameter
    for fraction in 0.5 ** np.arange(HALVINGS + 1):
        try:
            model, source = (problem.with_channels(_scaled(half, fraction)).model for half in problem.binned.halves)
        except InputError:
            break
        if not all(_possible(each, {name: value}) for each in (model, source) for value in values):
            break
        if max(_bias(model, name, value) for value in values) <= LARGEST_BIAS:
            return model, source, float(fraction)
    warn(
        f"The coverage of {problem.title} was not measured on events: half of the simulation does not fix its "
        "templates well enough. Use fewer bins or more simulated events."
    )
    return None


def _scaled(channels: Sequence[Channel], fraction: float) -> list[Channel]:
    def scale(template: Template) -> Template:
        shapes = {name: (up * fraction, down * fraction) for name, (up, down) in template.shapes.items()}
        return replace(template, yields=template.yields * fraction, shapes=shapes)

    return [
        replace(channel, templates=tuple(map(scale, channel.templates)), covariance=channel.covariance * fraction**2)
        for channel in channels
    ]


def _bias(model: Model, name: str, value: float) -> float:
    """The standard deviation of the shift that two independent simulations give the estimate, over its error.

    A unit nuisance that is off by 1 shifts the estimate by their covariance. Where the quadratic term matters the
    estimate is not linear in the data, and the largest result within its error is taken.
    """
    index = model.index(name)
    shape = quartic(model, model.point({name: value}), index, model.free())
    simulation = np.array([is_simulation(other) for other in model.names])
    ratios = []
    for offset in (0.0,) if shape.convex else (-shape.width, 0.0, shape.width):
        row = inverse(model.information(model.point({name: value + offset})))[index]
        ratios.append(2 * np.sum(row[simulation] ** 2) / row[index] if row[index] > 0 else 0.0)
    return float(np.sqrt(max(ratios)))


def _shortfall(model: Model, name: str, value: float, cl: float) -> float:
    """The coverage that a Gaussian interval loses when the shift is `BIAS_SIGMAS` times its standard deviation."""
    z, shift = np.sqrt(chi_squared(cl)), BIAS_SIGMAS * _bias(model, name, value)
    return max(0.0, float(cl - ndtr(z - shift) + ndtr(-z - shift)))
