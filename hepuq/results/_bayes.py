"""Posteriors, efficiencies, graphs and working points."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from hepuq.bayes import (
    Array,
    Category,
    Convergence,
    CutCheck,
    Estimate,
    LaplaceCheck,
    Mode,
    PeriodEfficiency,
    PredictiveCheck,
    PriorInterval,
)
from hepuq.results._verdict import DataKind, Labels


@dataclass(frozen=True)
class DensityCurve:
    values: Array
    density: Array


@dataclass(frozen=True)
class MarginalRecord:
    """The posterior of one coupling, with its `segments` at each level."""

    parameter: str
    prior: str
    mean: float
    std: float
    median: float
    modes: tuple[Mode, ...]
    segments: list[tuple[tuple[float, float], ...]]
    curve: DensityCurve
    sensitivity: list[PriorInterval]
    """The interval at the highest level under the chosen prior, and then under others."""


@dataclass(frozen=True)
class DensitySurface:
    """The joint density of two couplings, with the `levels` of it that enclose each probability."""

    axes: list[Array]
    density: Array
    levels: Array


@dataclass(frozen=True, kw_only=True)
class PosteriorRecord(Labels):
    """A posterior on one or two couplings. Only NUTS gives `convergence` and the fields after it."""

    method: ClassVar[str] = "bayesian"
    data: DataKind | None = None
    marginalisation: Literal["nuts", "laplace"]
    valid: bool
    problems: tuple[str, ...]
    cls: list[float]
    marginals: list[MarginalRecord]
    surface: DensitySurface | None
    convergence: Convergence | None = None
    draws: int | None = None
    jump_rate: float | None = None
    laplace: LaplaceCheck | None = None
    corner: dict[str, Array] | None = None
    """Draws of the couplings, and of the nuisances that follow them most closely."""
    predictive: PredictiveCheck | None = None


@dataclass(frozen=True)
class AsymmetryRecord(Estimate):
    """(N+ - N-) / (N+ + N-) of an odd observable, under a flat prior."""

    observable: str
    data: str
    positive: float
    negative: float
    probability_positive: float


@dataclass(frozen=True)
class EfficiencyRecord(Estimate):
    """One efficiency in one process. It is a `pseudo`-posterior if the weights are unequal."""

    name: str
    process: str
    events: int
    pseudo: bool
    periods: list[PeriodEfficiency]
    scatter: float | None
    """The standard deviation of the true efficiency between periods, if there are several."""


@dataclass(frozen=True)
class GraphRecord:
    """A Bayesian network, which is `valid` if it agrees with counting in all `categories`. `cases` are the largest."""

    name: str
    target: str
    states: dict[str, list[str]]
    parents: dict[str, tuple[str, ...]]
    tables: dict[str, Array]
    pseudo: bool
    valid: bool
    categories: int
    cases: list[Category]


@dataclass(frozen=True)
class BayesRecord:
    posteriors: list[PosteriorRecord]
    asymmetries: list[AsymmetryRecord]
    efficiencies: list[EfficiencyRecord]
    graphs: list[GraphRecord]


@dataclass(frozen=True)
class UtilityCurve:
    """The posterior expected utility of each candidate cut, and in `spreads` its standard deviation."""

    thresholds: Array
    utilities: Array
    spreads: Array


@dataclass(frozen=True)
class WorkingPointRecord:
    """The cut that one half of the simulation chose, `checked` on the other half."""

    observable: str
    utility: Literal["measurement", "discovery", "costs"]
    risk_aversion: float
    threshold: float
    expected_utility: float
    curve: UtilityCurve
    checked: CutCheck
