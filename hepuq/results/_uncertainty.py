"""Calibration, gates, conformal coverage, model uncertainty and drift."""

from dataclasses import dataclass
from typing import Literal

from hepuq.uncertainty import (
    CalibrationCheck,
    CoverageCheck,
    DecisionCheck,
    Diagnostics,
    GateCheck,
    GaussianCoverage,
    Parts,
    PartsInBin,
    PeriodDrift,
    StepInformation,
)


@dataclass(frozen=True)
class TrainingSample:
    name: str
    events: int
    effective: float
    """N_eff."""
    negative: float
    """The share of the events with a negative weight."""


@dataclass(frozen=True)
class UncertaintyRecord:
    """What an observable was made from, and how its calibration, gate and conformal step do on unseen events."""

    kind: Literal["score", "classifier", "regressor"]
    odd: bool
    estimates: tuple[str, ...]
    """Coefficients, classes or targets."""
    model: str
    """The checksum of the networks, or the expression."""
    learnt: bool
    inputs: list[str]
    samples: list[TrainingSample]
    splits: dict[str, list[int]]
    """The events that have each role, by fold."""
    calibration: CalibrationCheck | None
    gate: GateCheck | None
    conformal: CoverageCheck | None
    information: dict[str, StepInformation] | None
    """After each step in turn."""
    error_rates: DecisionCheck | None


class FoldDiagnostics(Diagnostics):
    effective_events: float


@dataclass(frozen=True)
class Scatter:
    """Among the draws of one fold, and among the folds' networks, on events that none trained on."""

    draws: float
    folds: float


@dataclass(frozen=True)
class InputRelevance:
    """The median and credible interval of an input's share of the variance, averaged over the folds."""

    input: str
    lower: float
    median: float
    upper: float


@dataclass(frozen=True)
class RelevanceRecord:
    cl: float
    inputs: list[InputRelevance]
    """The most relevant first."""


@dataclass(frozen=True)
class ModelUncertaintyRecord(Parts):
    """How the posteriors of a network's folds do on events that they never saw."""

    method: str
    task: Literal["regression", "classification"]
    odd: bool
    pseudo: bool
    """Whether the weights of the training events differ."""
    valid: bool
    problems: list[str]
    folds: list[FoldDiagnostics]
    test_events: int
    profile: list[PartsInBin]
    coverage: list[GaussianCoverage]
    scatter: Scatter | None
    relevance: RelevanceRecord | None
    """For the shallow networks."""


@dataclass(frozen=True)
class DriftRecord:
    """The drift.json of `hepuq apply`."""

    format_version: int
    period: str | None
    """The expression that tells the periods apart."""
    drift: dict[str, list[PeriodDrift]]
    """By observable."""
    weighted: bool = False
    """Whether the events counted with the weights of their sample, and not once each."""
