"""Posteriors as results.json holds them. `labels` are the keys that say what a record belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.bayes import Array, Density, Posterior, posterior, predictive_check, prior_sensitivity, volumes
from hepuq.core import Executor, collected_warnings, jsonable, warn
from hepuq.frequentist import Data, Model
from hepuq.inference import Record

CURVE_POINTS = 240
SURFACE_POINTS = 70
CORNER_NUISANCES = 2
CORNER_DRAWS = 1200
# In the distribution function. It allows a shift of an eighth of a standard deviation, which costs 0.4% of coverage.
LAPLACE_TOLERANCE = 0.05


def workspace_posterior(
    model: Model,
    data: Data,
    parameter: str,
    *,
    cls: Sequence[float],
    seed: int,
    draws: int = 500,
    executor: Executor | None = None,
) -> Record:
    """For `hepuq fit`: the posterior under a flat prior between the workspace's bounds, with its `intervals`."""
    result = posterior(model, data, parameter, seed=seed, draws=draws, executor=executor)
    record = posterior_record(result, cls, seed, {})
    return dict(jsonable({**record, "intervals": interval_records(result, parameter, cls, {})}))


def interval_records(
    result: Posterior, parameter: str, cls: Sequence[float], labels: Mapping[str, Any]
) -> list[Record]:
    common = {"parameter": parameter, "method": "bayesian", "marginalisation": result.method}
    prior = str(result.priors[parameter])
    return [{**labels, **common, "prior": prior, **asdict(result.interval(cl, parameter))} for cl in cls]


def posterior_record(result: Posterior, cls: Sequence[float], seed: int, labels: Mapping[str, Any]) -> Record:
    """What the report shows of one posterior. The checks that need draws are there only after NUTS."""
    marginals = [_marginal(result, name, cls) for name in result.priors]
    record = {
        **labels,
        "marginalisation": result.method,
        "valid": result.valid,
        "problems": result.problems,
        "cls": cls,
        "marginals": marginals,
        "surface": _surface(result, cls) if len(result.priors) == 2 else None,
    }
    if result.convergence is None:
        return record
    check, laplace = predictive_check(result, seed=seed), _against_laplace(result)
    for variation in (each for marginal in marginals for each in marginal["sensitivity"]):
        variation["valid"] &= laplace["agrees"]
    return {
        **record,
        "convergence": result.convergence.to_json(),
        "draws": next(iter(result.draws.values())).size,
        "jump_rate": result.jump_rate,
        "laplace": laplace,
        "corner": _corner(result),
        "predictive": asdict(check),
    }


def _marginal(result: Posterior, name: str, cls: Sequence[float]) -> Record:
    density = result.marginal(name)
    with collected_warnings():  # each variation carries its own validity
        variations = prior_sensitivity(result, max(cls), name)
    return {
        "parameter": name,
        "prior": str(result.priors[name]),
        "mean": density.mean,
        "std": density.std,
        "median": float(density.quantile(0.5)),
        "modes": [asdict(mode) for mode in density.modes()],
        "segments": [density.segments(cl) for cl in cls],
        "curve": _curve(density),
        "sensitivity": [
            {"prior": each.prior, "segments": each.segments, "shift": each.shift, "valid": each.valid}
            for each in variations
        ],
    }


def _shown(density: Density, points: int) -> NDArray[np.int64]:
    """The positions on the grid that a plot needs: without the far tails, and no more than `points`."""
    visible = np.flatnonzero(density.values > 2e-4 * density.values.max())
    first, last = max(visible[0] - 1, 0), min(visible[-1] + 1, len(density.grid) - 1)
    return np.unique(np.linspace(first, last, points).round().astype(int))


def _curve(density: Density) -> Record:
    shown = _shown(density, CURVE_POINTS)
    return {"values": _short(density.grid[shown], 7), "density": _short(density.values[shown])}


def _surface(result: Posterior, cls: Sequence[float]) -> Record:
    """The joint density of two couplings, with the level that encloses each probability."""
    order = np.argsort(-result.density, axis=None)
    enclosed = np.cumsum((result.density * volumes(result.axes)).ravel()[order])
    shown = [_shown(result.marginal(name), SURFACE_POINTS) for name in result.priors]
    return {
        "axes": [axis[index] for axis, index in zip(result.axes, shown, strict=True)],
        "density": [_short(row) for row in result.density[np.ix_(*shown)]],
        "levels": np.interp(cls, enclosed, result.density.ravel()[order]),
    }


def _against_laplace(result: Posterior) -> Record:
    """The largest difference in probability between NUTS and Laplace's method, whose coverage is what is measured."""
    with collected_warnings():
        approximate = posterior(result.model, result.data, result.priors, method="laplace")
    pairs = [(result.marginal(name), approximate.marginal(name)) for name in result.priors]
    difference = max(float(np.abs(ours.cdf(ours.grid) - theirs.cdf(ours.grid)).max()) for ours, theirs in pairs)
    agrees = difference <= LAPLACE_TOLERANCE
    if result.valid and not agrees:
        warn(
            f"Laplace's method differs from the sampled posterior on {' and '.join(result.priors)} by {difference:.1%} "
            "in probability. The prior sensitivity and the coverage would rest on that method, so they are left out."
        )
    return {"difference": difference, "agrees": agrees}


def _corner(result: Posterior) -> dict[str, list[float]]:
    """Draws of the couplings, and of the nuisances that follow them or their squares most closely."""
    draws = {name: values.ravel() for name, values in result.draws.items()}
    couplings = [draws[name] ** power for name in result.priors for power in (1, 2)]

    def correlation(name: str) -> float:
        with np.errstate(invalid="ignore", divide="ignore"):
            matrix = np.asarray(np.corrcoef([draws[name], *couplings]))
        return float(np.nan_to_num(np.abs(matrix[0, 1:])).max())

    nuisances = sorted((name for name in draws if name not in result.priors), key=correlation, reverse=True)
    step = -(-len(couplings[0]) // CORNER_DRAWS)
    return {name: _short(draws[name][::step], 6) for name in (*result.priors, *nuisances[:CORNER_NUISANCES])}


def _short(values: Array, digits: int = 4) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]
