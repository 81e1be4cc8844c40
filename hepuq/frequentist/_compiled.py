"""Calls of the compiled fitter."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError
from hepuq.frequentist import _kernel
from hepuq.frequentist._bundles import Packed
from hepuq.frequentist._layout import BATCH, OUTCOME, PANEL, SETTINGS
from hepuq.frequentist._model import Model
from hepuq.frequentist._plan import Plan, plans_of
from hepuq.frequentist._specification import Data, Floats

LAST_BARRIER = 1e-8
"""The least number of events that an empty bin counts as. It moves the deviance by twice that."""


@dataclass(frozen=True)
class Fits:
    """One minimum per row."""

    values: Floats
    deviance: Floats
    """inf where no allowed values make every total positive."""
    valid: NDArray[np.bool_]
    retried: NDArray[np.bool_]
    """Whether the compiled fit failed, so that it was restarted or iminuit was asked."""
    log_determinant: Floats
    """Of the Newton Hessian of -ln L over the free parameters, as Laplace's approximation needs."""
    steps: NDArray[np.int32]
    """How often the likelihood was evaluated."""
    residuals: Floats
    """1 - n / nu of each bin and Poisson constraint, if `Method.rivals` asked for it."""
    rivals: NDArray[np.int8]
    """Likewise, for each of the plans' `suspects`: the place in `GRID` at which a lower minimum may lie, or -1."""
    valley: Floats
    """With a runaway sample: the values and its size, where the minimum is in too narrow a valley for `values`."""

    def __getitem__(self, rows: Any) -> "Fits":
        return Fits(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Any, other: "Fits") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)


@dataclass(frozen=True)
class Jobs:
    """Fit i is of experiment `rows[i]`, from that row of `starts` with row `choices[i]` of `jumps` applied."""

    starts: Floats
    jumps: Floats
    rows: NDArray[np.integer]
    choices: NDArray[np.integer]

    @classmethod
    def every(cls, starts: Floats, jumps: Floats | None = None) -> "Jobs":
        """Each start with each jump in turn, or just as it is."""
        jumps = np.full((1, starts.shape[1]), np.nan) if jumps is None else jumps
        return cls(starts, jumps, *np.divmod(np.arange(len(starts) * len(jumps)), len(jumps)))


@dataclass(frozen=True)
class Method:
    """How the compiled fitter goes about a batch."""

    tolerance: float
    """Of the Newton decrement, which estimates how far the deviance is above its minimum."""
    most_steps: int = 400
    settling_steps: int = 0
    """For so many steps, what a jump has set is held while the other parameters follow."""
    warm: bool = False
    """The starts are near their minima, so the first step can trust the residuals there."""
    careful: bool = False
    """Use the whole Hessian among the nuisances, whatever it costs."""
    covariance: Floats | None = None
    """The inverse Hessian of -ln L to use for all fits, in place of one for each."""
    rivals: bool = False
    """Say where lower minima may lie."""


def minimise(model: Model, data: Data, jobs: Jobs, free: NDArray[np.bool_], method: Method) -> Fits:
    """The compiled fit alone, within the model's present bounds."""
    plans = plans_of(model)
    plan = plans.shared if method.covariance is not None else plans.careful if method.careful else plans.quick
    batch = _batch(model, data, jobs, free, _settings(plan, method), method)
    _run(plan, batch)
    values, outcomes = batch.arrays["values"], batch.arrays["outcomes"]
    log_determinant = outcomes["log_determinant"].copy()
    for cusp in plans.cusps:
        u, kept = values[:, cusp.index], jobs.starts[jobs.rows, cusp.index]
        log_determinant -= 2 * free[cusp.index] * np.log(np.abs(cusp.slope(u)))
        values[:, cusp.index] = np.clip(cusp.outward(u), *model.bounds[cusp.index]) if free[cusp.index] else kept
    for index in np.flatnonzero(free & (model.periods > 0)):
        low = model.bounds[index, 0]
        values[:, index] = low + (values[:, index] - low) % model.periods[index]
    valid = outcomes["converged"] > 0
    deviance, steps, residuals, rivals = (
        outcomes["deviance"].copy(),
        outcomes["steps"].copy(),
        batch.arrays["residuals"],
        batch.arrays["rivals"],
    )
    retried, valley = np.zeros_like(valid), np.empty((len(valid), 0))
    return Fits(values, deviance, valid, retried, log_determinant, steps, residuals, rivals, valley)


def compiled_gradient(model: Model, data: Data) -> Callable[[Floats], tuple[float, Floats]]:
    """A fast function from values inside the bounds to the deviance and its gradient, for samplers."""
    plans, size = plans_of(model), len(model.names)
    settings = np.zeros(1, SETTINGS)
    batch = _batch(model, data[None], Jobs.every(np.zeros((1, size))), np.ones(size, bool), settings, Method(0.0), size)
    point, gradient, outcomes = (batch.arrays[name] for name in ("start_values", "gradients", "outcomes"))

    def call(values: Floats) -> tuple[float, Floats]:
        point[0] = values
        for cusp in plans.cusps:
            point[:, cusp.index] = cusp.inward(point[:, cusp.index])
        _run(plans.shared, batch)
        for cusp in plans.cusps:
            gradient[cusp.index] /= cusp.slope(point[0, cusp.index])
        return float(outcomes["deviance"][0]), gradient.copy()

    return call


def compiled_descent(model: Model, data: Data, free: NDArray[np.bool_]) -> Callable[[Floats], Floats]:
    """A fast function from starts (..., parameters) to where one fit of each ends, converged or not, for samplers."""
    plans, method = plans_of(model), Method(1e-6)
    jobs = Jobs.every(model.initial[None])
    batch = _batch(model, data[None], jobs, free, _settings(plans.quick, method), method)
    point, values, outcomes = (batch.arrays[name] for name in ("start_values", "values", "outcomes"))
    plain = not (plans.cusps or model.periods[free].any())

    def call(starts: Floats) -> Floats:
        if plain and starts.ndim == 1:  # packing a batch takes longer than its one fit
            point[0] = starts
            _run(plans.quick, batch)
            return np.array(values[0]) if np.isfinite(outcomes["deviance"][0]) else starts
        rows = starts.reshape(-1, len(free))
        fits = minimise(model, data[None][np.zeros(len(rows), int)], Jobs.every(rows), free, method)
        return np.where(np.isfinite(fits.deviance[:, None]), fits.values, rows).reshape(starts.shape)

    return call


def _settings(plan: Plan, method: Method) -> NDArray[np.void]:
    settings = np.zeros(1, SETTINGS)
    settings["tolerance"], settings["last_barrier"] = method.tolerance, max(LAST_BARRIER, method.tolerance / 10)
    settings["most_steps"], settings["settling_steps"] = method.most_steps, method.settling_steps
    settings["warm"], settings["secant"] = method.warm, plan.partial
    return settings


def _run(plan: Plan, batch: Packed) -> None:
    _kernel.minimise(plan.tables.words, plan.work.words, batch.words)


def _batch(
    model: Model,
    data: Data,
    jobs: Jobs,
    free: NDArray[np.bool_],
    settings: NDArray[np.void],
    method: Method,
    gradients: int = 0,
) -> Packed:
    rows, size = len(data.counts), len(model.names)
    # Compiled code checks no index.
    shapes = (data.counts.shape, data.auxiliary.shape, data.simulation.shape)
    if shapes not in [((rows, len(model.bins)), (rows, size), (rows, draws)) for draws in (0, model.noise.size)]:
        raise InputError(f"These data are not for a model of {len(model.bins)} bins and {size} parameters.")
    if (jobs.starts.shape, jobs.jumps.shape[1:], free.shape) != ((rows, size), (size,), (size,)):
        raise InputError(f"Each of the {rows} experiments needs a start with {size} values.")
    starts, jumps = jobs.starts, jobs.jumps
    for cusp in plans_of(model).cusps:
        starts, jumps = starts.copy(), jumps.copy()
        starts[:, cusp.index], jumps[:, cusp.index] = (
            cusp.inward(starts[:, cusp.index]),
            cusp.inward(jumps[:, cusp.index]),
        )
    panels: Floats = np.empty(0)
    if method.covariance is not None:
        panels = np.pad(method.covariance, [(0, -size % PANEL), (0, 0)]).reshape(-1, PANEL, size).transpose(0, 2, 1)
    return BATCH.pack(
        settings=settings,
        counts=np.hstack([data.counts, data.auxiliary[:, model.poisson]]),
        auxiliary=data.auxiliary,
        simulation=data.simulation,
        experiments=jobs.rows,
        starts=jobs.rows,
        jumps=jobs.choices,
        start_values=starts,
        jump_values=jumps,
        free=free,
        covariance=panels,
        values=np.empty((len(jobs.rows), size)),
        gradients=np.empty(gradients),
        residuals=np.empty((len(jobs.rows), method.rivals * (len(model.bins) + len(model.poisson)))),
        rivals=np.empty((len(jobs.rows), method.rivals * len(plans_of(model).suspects)), np.int8),
        outcomes=np.empty(len(jobs.rows), OUTCOME),
    )
