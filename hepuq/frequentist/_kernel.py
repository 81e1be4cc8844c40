"""The compiled fitter: a bounded Newton method with analytic derivatives, on `WIDTH` fits at a time.

It minimises half the deviance. A lane that finishes takes the next fit, so a slow one holds up no other.

- Bounds: a parameter on a bound that its gradient presses against is held for that step (Bertsekas, SIAM J. Control
  Optim. 20 (1982) 221).
- Empty bins: nothing in the likelihood keeps their total positive. They count as `barrier` events, which shrinks to
  `LAST_BARRIER` as the fit converges: a primal-dual interior-point method. `dual` is its estimate of n / nu. It starts
  at 1, which makes the first step one of Fisher scoring.
- The Hessian leaves out the residual-weighted terms that mix a shift or a bin scale with another parameter. That
  changes the path, and not the minimum.

All compiled functions are in this file because numba renews its cache only when the file of a function changes.
"""

from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

from hepuq.frequentist._lanes import WIDTH, allocate, anywhere, exp, log, rows, spread, where
from hepuq.frequentist._model import NUDGE
from hepuq.frequentist._plan import Plan
from hepuq.frequentist._specification import Floats
from hepuq.frequentist._tables import DEGREE

# The types of `_lanes`, which exist only for numba.
Lanes: TypeAlias = Any
Mask: TypeAlias = Any
Rows: TypeAlias = Any

MAX_STEPS = 400
SHORTEST_STEP = 1e-14
GOOD_ENOUGH = 1e-5  # the Newton decrement that still counts as converged when rounding stops all progress
ROUNDING = 1e-9  # a step may raise the objective by this much
FIRST_BARRIER, LAST_BARRIER = 0.3, 1e-8
FLOOR = 1e-14  # added to the total of an empty bin, so that it has a logarithm even if nothing can fill it
RUNNING, FRESH, CONVERGED, FAILED, IDLE = range(5)

_entry = numba.njit(cache=True, error_model="numpy")
# Python never calls these, and leaving out their wrappers shortens the compilation.
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inner = numba.njit(error_model="numpy", **_NO_WRAPPERS)


class Work(NamedTuple):
    """The fitter's memory. `workspace` gives the number of rows of each field."""

    status: Rows
    job: Rows
    half_deviance: Rows
    theta: Rows  # the last accepted point
    step: Rows
    trial: Rows
    auxiliary: Rows
    gradient: Rows
    pivot: Rows
    inverse_pivot: Rows  # 0 for a parameter that is held
    smooth_abs: Rows  # of each parameter, then its slope and its curvature
    count: Rows
    total: Rows  # at the trial point
    dual: Rows
    next_dual: Rows
    slope: Rows  # f' / f of each factor
    bend: Rows  # f'' / f
    multiplier: Rows
    cell: Rows
    jacobian: Rows
    hessian: Rows


def workspace(plan: Plan) -> tuple[Floats, NDArray[np.int64]]:
    """Memory for `Work`, and the first row of each of its fields."""
    parameters, bins = len(plan.parameters), len(plan.bin_start) - 1
    factors, cells = len(plan.factors), len(plan.cells)
    sizes = Work(
        status=1, job=1, half_deviance=1,
        theta=parameters, step=parameters, trial=parameters, auxiliary=parameters, gradient=parameters,
        pivot=parameters, inverse_pivot=parameters, smooth_abs=3 * parameters,
        count=bins, total=bins, next_dual=bins, dual=bins,
        slope=factors, bend=factors, multiplier=cells, cell=cells,
        jacobian=len(plan.bin_parameter), hessian=len(plan.column_parameter) + parameters,
    )  # fmt: skip
    return allocate(sum(sizes)), np.cumsum([0, *sizes])


@_inner
def _carve(m: Floats, at: NDArray[np.int64]) -> Work:
    return Work(
        rows(m, at[0]), rows(m, at[1]), rows(m, at[2]), rows(m, at[3]), rows(m, at[4]),
        rows(m, at[5]), rows(m, at[6]), rows(m, at[7]), rows(m, at[8]), rows(m, at[9]),
        rows(m, at[10]), rows(m, at[11]), rows(m, at[12]), rows(m, at[13]), rows(m, at[14]),
        rows(m, at[15]), rows(m, at[16]), rows(m, at[17]), rows(m, at[18]), rows(m, at[19]),
        rows(m, at[20]),
    )  # fmt: skip


@_inner
def _clip(x: Lanes, lower: Lanes, upper: Lanes) -> Lanes:
    """NaN becomes `lower`."""
    return where(x > lower, where(x < upper, x, upper), lower)


@_inner
def _move(parameters: Any, w: Work, length: Lanes) -> None:
    """Set the trial point."""
    for p in range(len(parameters)):
        x = _clip(w.theta[p] + length * w.step[p], spread(parameters[p].lower), spread(parameters[p].upper))
        x = w.trial[p] = where(abs(x) < NUDGE, NUDGE, x)
        square = x * x
        inside = square < 1.0
        w.smooth_abs[3 * p] = where(inside, square * (1.875 + square * (0.375 * square - 1.25)), abs(x))
        w.smooth_abs[3 * p + 1] = where(inside, x * (3.75 + square * (2.25 * square - 5.0)), where(x > 0.0, 1.0, -1.0))
        w.smooth_abs[3 * p + 2] = where(inside, 3.75 + square * (11.25 * square - 15.0), 0.0)


@_inner
def _factor(factors: Any, k: int, w: Work) -> Lanes:
    """The value of a sample-wide factor. Its relative derivatives are stored."""
    factor = factors[k]
    x = w.trial[factor.parameter]
    value = slope = bend = spread(0.0)
    for power in range(DEGREE, -1, -1):
        value, slope, bend = value * x + factor.polynomial[power], slope * x + value, bend * x + 2.0 * slope
    inside = abs(x) < factor.limit
    rate = where(x > 0.0, factor.log_up, -factor.log_down)
    w.slope[k] = where(inside, slope / value, rate)
    w.bend[k] = where(inside, bend / value, rate * rate)
    return where(inside, value, exp(rate * x)) if anywhere(~inside) else value


@_inner
def _predict(samples: Any, factors: Any, cells: Any, shifts: Any, scales: Any, bins: int, w: Work) -> None:
    """The count in every cell and bin at the trial point."""
    for b in range(bins):
        w.total[b] = where(w.count[b] > 0.0, 0.0, FLOOR)
    for s in range(len(samples)):
        product = spread(1.0)
        for k in range(samples[s].first_factor, samples[s].end_factor):
            product *= _factor(factors, k, w)
        for c in range(samples[s].first_cell, samples[s].end_cell):
            cell = cells[c]
            multiplier, base = product, spread(cell.nominal)
            for k in range(cell.first_scale, cell.end_scale):
                multiplier *= w.trial[scales[k]]
            for k in range(cell.first_shift, cell.end_shift):
                p = shifts[k].parameter
                base += shifts[k].odd * w.trial[p] + shifts[k].even * w.smooth_abs[3 * p]
            w.multiplier[c], w.cell[c] = multiplier, multiplier * base
            w.total[cell.bin] += multiplier * base


@_inner
def _objective(parameters: Any, bins: int, w: Work) -> tuple[Lanes, Lanes]:
    """Half the deviance, and the sum of ln nu over empty bins. One of them is NaN where a total is negative."""
    value = empty_logs = spread(0.0)
    for b in range(bins):
        n = w.count[b]
        filled = n > 0.0
        ratio = w.total[b] / where(filled, n, 1.0)
        logarithm = log(ratio)
        value += where(filled, n * (ratio - 1.0 - logarithm), ratio)
        empty_logs += where(filled, 0.0, logarithm)
    for p in range(len(parameters)):
        pull = w.trial[p] - w.auxiliary[p]
        value += 0.5 * parameters[p].precision * pull * pull
    return value, empty_logs


@_inner
def _accept_duals(bins: int, w: Work, barrier: Lanes, accepted: Mask, fresh: Mask) -> None:
    """Take over the duals that the last step aimed at, but keep them positive."""
    for b in range(bins):
        central = where(w.count[b] > 0.0, w.count[b], barrier) / w.total[b]
        lowest = 0.1 * where(central < w.dual[b], central, w.dual[b])
        aimed = where(w.next_dual[b] > lowest, w.next_dual[b], lowest)
        w.dual[b] = where(accepted, where(fresh, 1.0, aimed), w.dual[b])


@_inner
def _aim_duals(start: Any, parameter: Any, w: Work, barrier: Lanes, accepted: Mask) -> None:
    """Newton's step for dual * nu = n. It takes the linear change of nu: the true one would feed back its curvature."""
    for b in range(len(start) - 1):
        change = spread(0.0)
        for i in range(start[b], start[b + 1]):
            change += w.jacobian[i] * w.step[parameter[i]]
        aimed = (where(w.count[b] > 0.0, w.count[b], barrier) - w.dual[b] * change) / w.total[b]
        w.next_dual[b] = where(accepted, aimed, w.next_dual[b])


@_inner
def _differentiate(
    samples: Any, factors: Any, cells: Any, shifts: Any, scales: Any, jacobian_row: Any, hessian_row: Any, w: Work
) -> None:
    """Add the derivatives of the counts to the Jacobian, and their curvature times 1 - n / nu to the Hessian."""
    for s in range(len(samples)):
        first, end = samples[s].first_factor, samples[s].end_factor
        weighted = spread(0.0)
        for c in range(samples[s].first_cell, samples[s].end_cell):
            cell = cells[c]
            b, count, multiplier = cell.bin, w.cell[c], w.multiplier[c]
            residual = 1.0 - w.dual[b]
            weighted += residual * count
            for k in range(first, end):
                w.jacobian[jacobian_row[b, factors[k].parameter]] += count * w.slope[k]
            for k in range(cell.first_scale, cell.end_scale):
                w.jacobian[jacobian_row[b, scales[k]]] += count / w.trial[scales[k]]
            for k in range(cell.first_shift, cell.end_shift):
                p, even = shifts[k].parameter, shifts[k].even
                w.jacobian[jacobian_row[b, p]] += multiplier * (shifts[k].odd + even * w.smooth_abs[3 * p + 1])
                w.hessian[hessian_row[p, p]] += residual * multiplier * even * w.smooth_abs[3 * p + 2]
        for k in range(first, end):
            p = factors[k].parameter
            w.hessian[hessian_row[p, p]] += weighted * w.bend[k]
            for other in range(first, k):
                w.hessian[hessian_row[p, factors[other].parameter]] += weighted * w.slope[k] * w.slope[other]


@_inner
def _add_outer(
    vector: Rows, first: int, end: int, parameter: Any, weight: Lanes, hessian_row: Any, hessian: Rows
) -> None:
    """Add weight * v v^T for the sparse vector v, whose entry `i` belongs to `parameter[i]`."""
    for i in range(first, end):
        scaled, p = weight * vector[i], parameter[i]
        for j in range(i, end):
            hessian[hessian_row[p, parameter[j]]] += scaled * vector[j]


@_inner
def _derivatives(plan: Plan, w: Work, barrier: Lanes) -> None:
    """The gradient and the Hessian at the trial point."""
    parameters, start, parameter, hessian_row = plan.parameters, plan.bin_start, plan.bin_parameter, plan.hessian_row
    for i in range(len(parameter)):
        w.jacobian[i] = 0.0
    for i in range(len(plan.column_parameter)):
        w.hessian[i] = 0.0
    for p in range(len(parameters)):
        w.gradient[p] = parameters[p].precision * (w.trial[p] - w.auxiliary[p])
        w.hessian[hessian_row[p, p]] = parameters[p].precision
    _differentiate(plan.samples, plan.factors, plan.cells, plan.shifts, plan.scales, plan.jacobian_row, hessian_row, w)
    for b in range(len(start) - 1):
        inverse = 1.0 / w.total[b]
        residual = 1.0 - where(w.count[b] > 0.0, w.count[b], barrier) * inverse
        for i in range(start[b], start[b + 1]):
            w.gradient[parameter[i]] += residual * w.jacobian[i]
        _add_outer(w.jacobian, start[b], start[b + 1], parameter, w.dual[b] * inverse, hessian_row, w.hessian)


@_inner
def _factorise(parameters: Any, order: Any, start: Any, parameter: Any, hessian_row: Any, free: Any, w: Work) -> Lanes:
    """Factorise H = L D L^T in place, replace the gradient g by L^-1 g, and return the Newton decrement g H^-1 g.

    A pivot that is not positive is replaced by its size, so that the step always leads downhill.
    """
    for p in range(len(parameters)):
        x, g = w.trial[p], w.gradient[p]
        pressed = ((x <= parameters[p].lower + NUDGE) & (g > 0.0)) | ((x >= parameters[p].upper) & (g < 0.0))
        w.inverse_pivot[p] = where(pressed, 0.0, 1.0 if free[p] else 0.0)
    decrement = spread(0.0)
    for k in range(len(order)):
        p = order[k]
        if not free[p]:
            w.pivot[p] = 1.0
            continue
        width = parameters[p].upper - parameters[p].lower
        w.pivot[p] = abs(w.hessian[hessian_row[p, p]]) + 1e-9 / (width * width)
        inverse = w.inverse_pivot[p] = w.inverse_pivot[p] / w.pivot[p]
        scaled = inverse * w.gradient[p]
        decrement += scaled * w.gradient[p]
        for i in range(start[k], start[k + 1]):
            w.gradient[parameter[i]] -= scaled * w.hessian[i]
        _add_outer(w.hessian, start[k], start[k + 1], parameter, -inverse, hessian_row, w.hessian)
    return decrement


@_inner
def _aim(parameters: Any, order: Any, start: Any, parameter: Any, w: Work, accepted: Mask) -> Lanes:
    """Where the trial point was accepted, move there and solve for the next step.

    Returns the fraction of that step at which the first parameter reaches a bound.
    """
    reach = spread(np.inf)
    for k in range(len(order) - 1, -1, -1):
        p = order[k]
        rest = w.gradient[p]
        for i in range(start[k], start[k + 1]):
            rest += w.hessian[i] * w.step[parameter[i]]
        step = where(w.inverse_pivot[p] > 0.0, -rest * w.inverse_pivot[p], 0.0)
        w.step[p] = where(accepted, step, w.step[p])
        w.theta[p] = where(accepted, w.trial[p], w.theta[p])
        room = where(step > 0.0, parameters[p].upper, parameters[p].lower) - w.trial[p]
        fraction = abs(room / step)
        reach = where((abs(room) > 2 * NUDGE) & (fraction < reach), fraction, reach)
    return reach


@_inner
def _load(w: Work, lane: int, counts: Any, auxiliary: Any, starts: Any, row: int, jumps: Any, jump: int) -> None:
    for b in range(counts.shape[1]):
        w.count[b, lane] = counts[row, b]
    for p in range(starts.shape[1]):
        w.auxiliary[p, lane], w.theta[p, lane] = auxiliary[row, p], starts[row, p]
        w.step[p, lane] = 0.0 if np.isnan(jumps[jump, p]) else jumps[jump, p] - starts[row, p]
    w.status[0, lane] = FRESH


@_inner
def _evaluate(plan: Plan, w: Work, length: Lanes) -> tuple[Lanes, Lanes]:
    bins = len(plan.bin_start) - 1
    _move(plan.parameters, w, length)
    _predict(plan.samples, plan.factors, plan.cells, plan.shifts, plan.scales, bins, w)
    return _objective(plan.parameters, bins, w)


@_entry
def minimise(
    plan: Plan, memory: Floats, at: Any, counts: Floats, auxiliary: Floats, starts: Floats, jumps: Floats, free: Any,
    tolerance: float, values: Floats, pivots: Floats, deviance: Floats, converged: Any,
) -> int:  # fmt: skip
    """Fit each row of the data once per row of `jumps`, into the last four arguments. Returns the number of sweeps.

    A fit starts from its row of `starts` with the entries of its jump that are not NaN. Where the likelihood is zero
    there, it falls back towards the row of `starts`. It ends when the Newton decrement is below `tolerance`.
    """
    w = _carve(memory, at)
    bins, jobs, waiting, running, sweeps = counts.shape[1], len(deviance), 0, 0, 0
    w.status[0] = IDLE
    merit = length = reach = decrement = barrier = steps = spread(0.0)
    while True:
        for lane in range(WIDTH):
            status = w.status[0, lane]
            if CONVERGED <= status <= FAILED:
                job = int(w.job[0, lane])
                deviance[job], converged[job] = 2 * w.half_deviance[0, lane], status == CONVERGED
                for p in range(len(free)):
                    values[job, p] = w.theta[p, lane] if abs(w.theta[p, lane]) > NUDGE else 0.0
                    pivots[job, p] = w.pivot[p, lane]
                w.status[0, lane] = IDLE
                running -= 1
            if status >= CONVERGED and waiting < jobs:
                _load(w, lane, counts, auxiliary, starts, waiting // len(jumps), jumps, waiting % len(jumps))
                w.job[0, lane] = waiting
                waiting, running = waiting + 1, running + 1
        if running == 0:
            return sweeps
        sweeps += 1

        fresh, idle = w.status[0] == FRESH, w.status[0] == IDLE
        merit, decrement = where(fresh, np.inf, merit), where(fresh, 1.0, decrement)
        length, reach, steps = where(fresh, 1.0, length), where(fresh, np.inf, reach), where(fresh, 0.0, steps + 1.0)
        barrier = where(fresh, FIRST_BARRIER, barrier)
        w.half_deviance[0] = where(fresh, np.inf, w.half_deviance[0])

        value, empty_logs = _evaluate(plan, w, length)
        # Armijo's condition. The decrement predicts the gain only near a minimum, and if no bound cut the step short.
        wanted = where(length <= reach, 0.1 * length * where(decrement < 0.1, decrement, 0.1), 0.0)
        accepted = value - barrier * empty_logs < merit - wanted + ROUNDING
        _accept_duals(bins, w, barrier, accepted, merit == np.inf)
        lowered = _clip(0.01 * where(decrement > barrier, decrement, barrier), spread(LAST_BARRIER), barrier)
        # After a shortened step the fit may be creeping along the curved edge of the positive totals, and needs room.
        lowered = where(empty_logs == 0.0, LAST_BARRIER, where(length < 1.0, barrier, lowered))
        barrier = where(accepted, lowered, barrier)
        merit = where(accepted, value - barrier * empty_logs, merit)
        w.half_deviance[0] = where(accepted, value, w.half_deviance[0])

        _derivatives(plan, w, barrier)
        order, start, parameter = plan.order, plan.column_start, plan.column_parameter
        newest = _factorise(plan.parameters, order, start, parameter, plan.hessian_row, free, w)
        decrement = where(accepted, newest, decrement)
        reach = where(accepted, _aim(plan.parameters, order, start, parameter, w, accepted), reach)
        _aim_duals(plan.bin_start, plan.bin_parameter, w, barrier, accepted)
        length = where(accepted, 1.0, where(reach < 0.4 * length, reach * (1 + 1e-12), 0.4 * length))

        stuck = (length < SHORTEST_STEP) | (steps >= MAX_STEPS)
        done = (barrier <= LAST_BARRIER) & (decrement < where(stuck, GOOD_ENOUGH, tolerance))
        w.status[0] = where(idle, IDLE, where(done, CONVERGED, where(stuck, FAILED, RUNNING)))


@_entry
def evaluate(
    plan: Plan, memory: Floats, at: Any, counts: Floats, auxiliary: Floats, point: Floats, gradient: Floats
) -> float:
    """The deviance at one point inside the bounds, or inf. Its gradient is written to the last argument."""
    w = _carve(memory, at)
    for b in range(len(counts)):
        w.count[b] = counts[b]
    for p in range(len(point)):
        w.theta[p], w.auxiliary[p] = point[p], auxiliary[p]
    value, empty_logs = _evaluate(plan, w, spread(0.0))
    _derivatives(plan, w, spread(0.0))
    for p in range(len(point)):
        gradient[p] = 2 * w.gradient[p, 0]
    w.half_deviance[0] = where(value - empty_logs < np.inf, value, np.inf)
    return 2 * w.half_deviance[0, 0]
