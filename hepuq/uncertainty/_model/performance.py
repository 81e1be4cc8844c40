"""How a posterior does: its own diagnostics, and its two parts on events that it never saw."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from hepuq.uncertainty._arrays import Flags, Floats
from hepuq.uncertainty._weights import average, quantile_edges

_BINS, _EVENTS_PER_BIN = 10, 100


class Mixing(TypedDict):
    """The fields of a `hepuq.bayes.Convergence`."""

    converged: bool
    rhat: float | None
    ess: float
    divergences: int
    problems: list[str]


class Diagnostics(TypedDict, total=False):
    """Figures particular to a method, which has only the keys that concern it."""

    members: int
    rates: list[float]
    """Of the dropout layers."""
    snapshots: int
    prior_precisions: list[float]
    weights: int
    determined_weights: float
    """How many of the weights the events determine, rather than the prior."""
    scale: float
    """The factor on the method's own spread that makes its band cover."""
    misfit: float
    """The distance of the network from its linearised refit, in standard deviations of that refit."""
    convergence: Mixing
    samples: int
    """How many states of each chain were judged."""
    steps: int
    """Of each variational fit."""
    directions: int
    """How many combinations of the inputs a shallow network sees, or how many of the weights are sampled."""
    noise: float
    size_prior: list[float]
    """The probability of each number of hidden units."""
    size_posterior: list[float]


@dataclass(frozen=True)
class Parts:
    """The two parts, and what was observed of their total: root mean squares, or mean entropies and the log loss."""

    epistemic: float
    aleatoric: float
    observed: float


@dataclass(frozen=True)
class PartsInBin(Parts):
    value: float
    """The average of the posterior mean, or of its size for an odd network."""


@dataclass(frozen=True)
class GaussianCoverage:
    """Of the Gaussian interval that the two parts give. Nothing guarantees it."""

    cl: float
    covered: float
    error: float


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """Labelled events with the fields of their `Predictive`."""

    y: Floats
    weight: Floats
    mean: Floats
    epistemic: Floats
    aleatoric: Floats

    def parts(self, rows: Flags | slice = slice(None)) -> Parts:
        y, weight, mean = self.y[rows], self.weight[rows], self.mean[rows]
        columns = self.epistemic[rows], self.aleatoric[rows]
        if mean.ndim == 1:
            return Parts(*(_root_mean_square(values, weight) for values in (*columns, y - mean)))
        loss = -np.log(np.maximum(mean[np.arange(len(y)), y.astype(int)], 1e-300))
        return Parts(*(float(np.average(values, weights=weight)) for values in (*columns, loss)))

    def profile(self, *, odd: bool) -> list[PartsInBin]:
        """The parts in bins of the posterior mean."""
        value = self.mean if self.mean.ndim == 1 else self.mean[:, 0]
        value = np.abs(value) if odd else value
        edges = quantile_edges(value, self.weight, int(np.clip(len(value) // _EVENTS_PER_BIN, 1, _BINS)))
        bins = np.searchsorted(edges, value) == np.arange(len(edges) + 1)[:, None]
        filled = (rows for rows in bins if self.weight[rows].sum() > 0)
        return [PartsInBin(**vars(self.parts(rows)), value=float(value[rows].mean())) for rows in filled]

    def coverage(self, cl: float) -> GaussianCoverage:
        width = ndtri((1 + cl) / 2) * np.hypot(np.nan_to_num(self.epistemic), self.aleatoric)
        return GaussianCoverage(cl, *average(np.abs(self.y - self.mean) <= width, self.weight))


def scatter(functions: Floats, weight: Floats) -> float:
    """The root mean square over events of the standard deviation among `functions`, (functions, events)."""
    return _root_mean_square(functions.std(axis=0, ddof=1), weight)


def _root_mean_square(values: Floats, weight: Floats) -> float:
    square = np.average(np.square(values), weights=weight)
    return float(np.sqrt(square)) if square >= 0 else np.nan
