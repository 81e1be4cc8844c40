"""Maximum-likelihood fits, of one experiment or of many at once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError
from hepuq.frequentist._compiled import Fits, Jobs, Method, compiled_gradient
from hepuq.frequentist._linearised import inverse
from hepuq.frequentist._model import Model
from hepuq.frequentist._search import improved, search
from hepuq.frequentist._solving import converge, lowest
from hepuq.frequentist._specification import Data, Floats
from hepuq.frequentist._starts import coupling_jumps, scattered_jumps

# Newton decrements, which estimate how far the deviance is above its minimum.
TOY_TOLERANCE, TOLERANCE = 1e-6, 1e-11
SCATTERED_STARTS = 32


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


def fit(model: Model, data: Data, *, fixed: Mapping[str, float] | None = None, start: ArrayLike | None = None) -> Fit:
    """Maximise the likelihood from many starts, with the parameters in `fixed` held at the values given.

    >>> from hepuq.frequentist import Parameter, Sample, Scale
    >>> model = Model([Parameter("mu", 1.0, (0, 10))], [Sample("s", [4.0], [Scale("mu")]), Sample("b", [3.0])])
    >>> round(fit(model, model.observe([9]))["mu"], 5)
    1.5
    """
    free = model.free(fixed or ())
    minima = local_minima(model, data, model.point(fixed, start), free)
    best = improved(model, data[None], minima, np.zeros(len(minima.valid), int), free, Method(TOLERANCE))
    deviance = float(best.deviance[0])
    twice_nll = deviance + float(model.saturated(data))
    return Fit(model.names, best.values[0], twice_nll, deviance, bool(best.valid[0]), free)


def local_minima(model: Model, data: Data, start: Floats, free: NDArray[np.bool_]) -> Fits:
    """Where each of many starts leads for one experiment."""
    check_bounds(model, start)
    method = Method(TOLERANCE, rivals=True)
    first = converge(model, data[None], Jobs.every(start[None]), free, method)
    if not np.isfinite(first.deviance[0]):
        return first
    jumps = np.vstack([coupling_jumps(model, first.values[0], free), scattered_jumps(model, free, SCATTERED_STARTS)])
    return converge(model, data[None], Jobs.every(first.values, jumps), free, method)


def fit_many(model: Model, data: Data, start: ArrayLike, *, fixed: Iterable[str] = ()) -> Fits:
    """Fit each row of `data` from `start`, which is one point or one per row, and from both flanks of each coupling.

    The parameters in `fixed` keep their values in `start`.
    """
    starts = np.broadcast_to(np.asarray(start, dtype=float), data.auxiliary.shape)
    check_bounds(model, starts)
    free = model.free(fixed)
    return search(
        model, data, starts, free, coupling_jumps(model, np.median(starts, axis=0), free), Method(TOY_TOLERANCE)
    )


def solve(
    model: Model, data: Data, starts: Floats, free: NDArray[np.bool_], jumps: Floats, tolerance: float = TOY_TOLERANCE
) -> Fits:
    """For each row, the lowest minimum over the starts that `jumps` derive from its own. No other is looked for."""
    jobs = Jobs.every(np.broadcast_to(starts, data.auxiliary.shape), jumps)
    return lowest(converge(model, data, jobs, free, Method(tolerance)), jobs.rows)


def check_bounds(model: Model, values: Floats) -> None:
    """Refuse values outside the bounds, which the compiled fit would move to the nearest one."""
    inside = (model.limits[:, 0] <= values) & (values <= model.limits[:, 1])
    outside = np.argwhere(~(inside | ((model.periods > 0) & np.isfinite(values))))
    if outside.size:
        name, value = model.names[outside[0, -1]], values[tuple(outside[0])]
        low, high = model.limits[outside[0, -1]]
        raise InputError(f"{name} = {value:g} is outside its bounds [{low:g}, {high:g}]. Widen them.")


def on_bounds(model: Model, values: Floats) -> NDArray[np.bool_]:
    """Which parameters lie on a bound that holds them."""
    distance = np.abs(values[:, None] - model.limits).min(axis=1)
    return np.asarray((distance < 1e-8 * np.ptp(model.bounds, axis=1)) & (model.periods == 0))


def hessian(model: Model, data: Data, values: ArrayLike, free: NDArray[np.bool_] | None = None) -> Floats:
    """The second derivatives of `twice_nll` among the free parameters, by differences of the analytic gradient."""
    point = np.asarray(values, dtype=float)
    model = model.around(point)
    chosen = np.flatnonzero(np.ones(len(point), bool) if free is None else free)
    steps = 1e-4 / np.sqrt(np.diag(model.information(point)) + (100 / (np.ptp(model.bounds, axis=1) + 1e-9)) ** 2)
    matrix, both = np.zeros((len(point), len(point))), compiled_gradient(model, data)
    for index in chosen:
        up, down = point.copy(), point.copy()
        up[index] = min(point[index] + steps[index], model.bounds[index, 1])
        down[index] = max(point[index] - steps[index], model.bounds[index, 0])
        matrix[index, chosen] = (both(up)[1] - both(down)[1])[chosen] / (up - down)[index]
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
