"""Maximum-likelihood fits, of one experiment or of many at once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError
from hepuq.frequentist import _kernel
from hepuq.frequentist._minuit import minuit_fit, positive_start
from hepuq.frequentist._model import Model
from hepuq.frequentist._plan import plan_of
from hepuq.frequentist._specification import Data, Floats
from hepuq.frequentist._starts import coupling_jumps, inverse, scattered_jumps

# Newton decrements, which estimate how far the deviance is above its minimum.
TOY_TOLERANCE, TOLERANCE = 1e-6, 1e-11
SCATTERED_STARTS = 32
# A start that did not converge matters only if it might still lead below the best one that did.
HOPELESS = 25.0


@dataclass(frozen=True)
class Fit:
    """The lowest minimum found. `fit["mu"]` is a parameter's value."""

    names: tuple[str, ...]
    values: Floats
    twice_nll: float
    deviance: float
    valid: bool
    free: NDArray[np.bool_]

    def __getitem__(self, name: str) -> float:
        return float(self.values[self.names.index(name)])


@dataclass(frozen=True)
class Fits:
    """One minimum per row."""

    values: Floats
    deviance: Floats
    """inf where no allowed values make every total positive."""
    valid: NDArray[np.bool_]
    retried: NDArray[np.bool_]
    """Whether the compiled fit failed, so that iminuit was asked."""
    pivots: Floats
    """Of the Newton Hessian of -ln L; 1 for a fixed parameter."""

    @property
    def log_determinant(self) -> Floats:
        """Of that Hessian over the free parameters, as Laplace's approximation needs."""
        return np.asarray(np.log(self.pivots).sum(axis=1))


def fit(model: Model, data: Data, *, fixed: Mapping[str, float] | None = None, start: ArrayLike | None = None) -> Fit:
    """Maximise the likelihood from many starts, with the parameters in `fixed` held at the values given.

    >>> from hepuq.frequentist import Parameter, Sample, Scale
    >>> model = Model([Parameter("mu", 1.0, (0, 10))], [Sample("s", [4.0], [Scale("mu")]), Sample("b", [3.0])])
    >>> round(fit(model, model.observe([9]))["mu"], 5)
    1.5
    """
    free = model.free(fixed or ())
    minima = local_minima(model, data, model.point(fixed, start), free)
    best = _lowest(minima, len(minima.deviance))
    deviance = float(best.deviance[0])
    twice_nll = deviance + float(model.saturated(data))
    return Fit(model.names, best.values[0], twice_nll, deviance, bool(best.valid[0]), free)


def local_minima(model: Model, data: Data, start: Floats, free: NDArray[np.bool_]) -> Fits:
    """Where each of many starts leads for one experiment."""
    check_bounds(model, start)
    first = solve(model, data[None], start[None], free, np.full((1, len(start)), np.nan), TOLERANCE)
    if not np.isfinite(first.deviance[0]):
        return first
    jumps = np.vstack([coupling_jumps(model, first.values[0], free), scattered_jumps(model, free, SCATTERED_STARTS)])
    return _solve_each(model, data[None], first.values, free, jumps, TOLERANCE)


def fit_many(model: Model, data: Data, start: ArrayLike, *, fixed: Iterable[str] = ()) -> Fits:
    """Fit each row of `data` from `start`, which is one point or one per row, and from both flanks of each coupling.

    The parameters in `fixed` keep their values in `start`.
    """
    starts = np.broadcast_to(np.asarray(start, dtype=float), data.auxiliary.shape)
    check_bounds(model, starts)
    free = model.free(fixed)
    return solve(model, data, starts, free, coupling_jumps(model, np.median(starts, axis=0), free))


def solve(
    model: Model, data: Data, starts: Floats, free: NDArray[np.bool_], jumps: Floats, tolerance: float = TOY_TOLERANCE
) -> Fits:
    """For each row, the lowest minimum over the starts that `jumps` derive from its own."""
    return _lowest(_solve_each(model, data, starts, free, jumps, tolerance), len(jumps))


def check_bounds(model: Model, values: Floats) -> None:
    """Refuse values outside the bounds, which the compiled fit would move to the nearest one."""
    outside = np.argwhere(~((model.limits[:, 0] <= values) & (values <= model.limits[:, 1])))
    if outside.size:
        name, value = model.names[outside[0, -1]], values[tuple(outside[0])]
        low, high = model.limits[outside[0, -1]]
        raise InputError(f"{name} = {value:g} is outside its bounds [{low:g}, {high:g}]. Widen them.")


def on_bounds(model: Model, values: Floats) -> NDArray[np.bool_]:
    """Which parameters lie on a bound that holds them."""
    return np.asarray(np.abs(values[:, None] - model.limits).min(axis=1) < 1e-8 * np.ptp(model.bounds, axis=1))


def hessian(model: Model, data: Data, values: ArrayLike, free: NDArray[np.bool_] | None = None) -> Floats:
    """The second derivatives of `twice_nll` among the free parameters, by differences of the analytic gradient."""
    point = np.asarray(values, dtype=float)
    model = model.around(point)
    chosen = np.flatnonzero(np.ones(len(point), bool) if free is None else free)
    steps = 1e-4 / np.sqrt(np.diag(model.information(point)) + (100 / (np.ptp(model.bounds, axis=1) + 1e-9)) ** 2)
    matrix = np.zeros((len(point), len(point)))
    for index in chosen:
        up, down = point.copy(), point.copy()
        up[index] = min(point[index] + steps[index], max(model.bounds[index, 1], point[index] + steps[index] / 1e3))
        down[index] = max(point[index] - steps[index], model.bounds[index, 0])
        matrix[index, chosen] = (model.gradient(up, data) - model.gradient(down, data))[chosen] / (up - down)[index]
    return (matrix + matrix.T) / 2


def covariance(model: Model, data: Data, result: Fit) -> Floats:
    """The inverse Hessian of -ln L at a fit's minimum. Fixed parameters have zeros, and undetermined ones NaN."""
    half = hessian(model, data, result.values, result.free) / 2
    matrix = inverse(half)
    recovered = np.einsum("ij,ji->i", matrix, half)
    undetermined = result.free & ((np.abs(recovered - 1) > 1e-3) | (np.diag(matrix) <= 0))
    matrix[undetermined] = matrix[:, undetermined] = np.nan
    matrix[~result.free] = matrix[:, ~result.free] = 0.0
    return matrix


def compiled_gradient(model: Model, data: Data) -> Callable[[Floats], tuple[float, Floats]]:
    """A fast function from values inside the bounds to the deviance and its gradient, for samplers."""
    plan = plan_of(model)
    memory, first_rows = _kernel.workspace(plan)
    counts, auxiliary = _kernel_data(model, data)

    def call(values: Floats) -> tuple[float, Floats]:
        gradient = np.empty(len(auxiliary))
        point = np.array(values, dtype=float).reshape(gradient.shape)
        return _kernel.evaluate(plan, memory, first_rows, counts, auxiliary, point, gradient), gradient

    return call


def _kernel_data(model: Model, data: Data) -> tuple[Floats, Floats]:
    # Compiled code checks no index.
    rows = data.counts.shape[:-1]
    if data.counts.shape != (*rows, len(model.bins)) or data.auxiliary.shape != (*rows, len(model.names)):
        raise InputError(f"These data are not for a model of {len(model.bins)} bins and {len(model.names)} parameters.")
    counts = np.concatenate([data.counts, data.auxiliary[..., model.poisson]], axis=-1)
    return _plain(counts), _plain(data.auxiliary)


def _plain(array: ArrayLike) -> Floats:
    """The one kind of array for which the kernel is compiled."""
    return np.require(array, float, ["C_CONTIGUOUS", "WRITEABLE"])


def _compiled(
    model: Model, data: Data, starts: Floats, free: NDArray[np.bool_], jumps: Floats, tolerance: float
) -> Fits:
    plan, jobs = plan_of(model), len(starts) * len(jumps)
    values, pivots = np.empty((2, jobs, len(free)))
    deviance, converged = np.empty(jobs), np.empty(jobs, bool)
    inputs = (*_kernel_data(model, data), _plain(np.broadcast_to(starts, data.auxiliary.shape)), _plain(jumps))
    _kernel.minimise(plan, *_kernel.workspace(plan), *inputs, free, tolerance, values, pivots, deviance, converged)
    return Fits(values, deviance, converged, np.zeros(jobs, bool), pivots)


def _solve_each(
    model: Model, data: Data, starts: Floats, free: NDArray[np.bool_], jumps: Floats, tolerance: float
) -> Fits:
    """A row for every pair of experiment and jump. A fit that ends on a default bound goes on in a wider model."""
    model = model.around(starts)
    fits = _solve_within_bounds(model, data, starts, free, jumps, tolerance)
    chosen, side = np.nonzero(model.open & free[:, None])
    lowest = np.repeat(fits.deviance.reshape(-1, len(jumps)).min(axis=1), len(jumps))
    pressed = fits.values[:, chosen] / model.bounds[chosen, side] > 1 - 1e-6
    stopped = np.flatnonzero(pressed.any(axis=1) & (fits.deviance < lowest + HOPELESS))
    if not stopped.size:
        return fits
    fits.valid[stopped] = False
    wider = model.wider(np.isin(np.arange(len(free)), chosen[pressed[stopped].any(axis=0)]))
    if wider is not model:
        stay = np.full((1, len(free)), np.nan)
        further = _solve_each(wider, data[stopped // len(jumps)], fits.values[stopped], free, stay, tolerance)
        for field in fields(Fits):
            getattr(fits, field.name)[stopped] = getattr(further, field.name)
    return fits


def _solve_within_bounds(
    model: Model, data: Data, starts: Floats, free: NDArray[np.bool_], jumps: Floats, tolerance: float
) -> Fits:
    """Fits that fail and could matter are retried."""
    fits = _compiled(model, data, starts, free, jumps, tolerance)
    for job in np.flatnonzero(~fits.valid).tolist():
        row = job // len(jumps)
        siblings = slice(row * len(jumps), (row + 1) * len(jumps))
        if fits.deviance[job] > fits.deviance[siblings][fits.valid[siblings]].min(initial=np.inf) + HOPELESS:
            continue
        if fits.retried[siblings].any() and np.isinf(fits.deviance[siblings]).all():
            continue  # no positive start was found for this experiment already
        start = fits.values[job] if np.isfinite(fits.deviance[job]) else starts[row]
        fits.retried[job] = True
        if (start := positive_start(model, data[row], start, free)) is not None:
            outcome = _retry(model, data[row], start, free, tolerance)
            fits.values[job], fits.deviance[job], fits.valid[job], fits.pivots[job] = outcome
    return fits


def _retry(
    model: Model, data: Data, start: Floats, free: NDArray[np.bool_], tolerance: float
) -> tuple[Floats, float, bool, Floats]:
    """Restart the compiled fit; if that fails too, run iminuit and then the compiled fit from its result."""
    stay = np.full((1, len(start)), np.nan)
    again = _compiled(model, data[None], start[None], free, stay, tolerance)
    if not again.valid[0]:
        start = again.values[0] if np.isfinite(again.deviance[0]) else start
        values, deviance, valid = minuit_fit(model, data, start, free)
        again = _compiled(model, data[None], values[None], free, stay, tolerance)
        if not again.valid[0] and deviance < again.deviance[0] + 1e-4:
            return values, deviance, valid, again.pivots[0]
    return again.values[0], again.deviance[0], again.valid[0], again.pivots[0]


def _lowest(fits: Fits, group: int) -> Fits:
    """The best of each `group` consecutive fits. It is valid unless one that failed ended lower."""
    if group == 1:
        return fits
    best = (fits.deviance + 1e-4 * ~fits.valid).reshape(-1, group).argmin(axis=1)
    best += group * np.arange(len(best))
    retried = np.logical_or.reduce(fits.retried.reshape(-1, group), axis=1)
    return Fits(fits.values[best], fits.deviance[best], fits.valid[best], retried, fits.pivots[best])
