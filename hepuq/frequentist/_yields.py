"""The yield of each process in each region, with its error."""

from dataclasses import dataclass

import numpy as np

from hepuq.frequentist._diagnostics import propagated
from hepuq.frequentist._likelihood import Likelihood
from hepuq.frequentist._specification import Floats

_STEP = 1e-3  # of a parameter's error


@dataclass(frozen=True)
class RegionYields:
    """Each is a number of events and its error. Only that of the `total` holds the errors of the simulation's size."""

    processes: dict[str, tuple[float, float]]
    total: tuple[float, float]


def region_yields(likelihood: Likelihood, values: Floats, covariance: Floats) -> dict[str, RegionYields]:
    """At these values of the model's parameters, with their covariance propagated linearly.

    The error of a yield that depends on an undetermined parameter is NaN.
    """
    model, errors = likelihood.model, np.sqrt(np.nan_to_num(np.diag(covariance), nan=1.0))
    simulation = np.isin(model.names, likelihood.simulation)
    counts, slopes = model.expected_by_sample(values).sum(axis=1), np.zeros((len(model.samples), len(values)))
    for k in np.flatnonzero((errors > 0) & ~simulation):
        step = _STEP * errors[k] * (np.arange(len(values)) == k)
        up, down = (model.expected_by_sample(np.clip(values + s, *model.limits.T)).sum(axis=1) for s in (step, -step))
        slopes[:, k] = (up - down) / np.ptp(np.clip(values[k] + [step[k], -step[k]], *model.limits[k]))

    def with_error(count: Floats, gradient: Floats) -> tuple[float, float]:
        return float(count.sum()), float(propagated(gradient.sum(axis=0, keepdims=True), covariance)[0])

    found, total, jacobian = {}, model.expected(values), model.jacobian(values)
    for region, bins in likelihood.channels.items():
        places: dict[str, list[int]] = {}
        for place, row in likelihood.rows_in(region).items():
            places.setdefault(row.process, []).append(place)
        processes = {name: with_error(counts[own], slopes[own]) for name, own in places.items()}
        found[region] = RegionYields(processes, with_error(total[bins], jacobian[bins]))
    return found
