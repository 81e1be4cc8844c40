"""What a `Validation` finds about each step."""

from dataclasses import dataclass

from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._calibration.error_rates import ErrorRates
from hepuq.uncertainty._calibration.reliability import Reliability
from hepuq.uncertainty._conformal.coverage import Covered, CoveredBin, CoveredGroup
from hepuq.uncertainty._pipeline.probes import Probe
from hepuq.uncertainty._pipeline.safeguards import Fallback


@dataclass(frozen=True)
class CalibrationCheck:
    method: str
    temperatures: list[float] | None
    """By fold, for a linear map."""
    before: Reliability
    after: Reliability
    ece_of_fit: float
    """The ECE that the noise of the map's own few events can leave."""


@dataclass(frozen=True)
class GateCheck:
    method: str
    efficiency: float
    fallback: Fallback
    thresholds: list[float]
    """By fold."""
    guarantee: str
    passed: float
    """The measured efficiency."""
    error: float
    quadratic_terms: dict[str, float]
    """The gated share of each coefficient's quadratic weight."""
    curve: Floats
    """The gated shares of normal events at which the probes' curves are given."""
    probes: list[Probe]


@dataclass(frozen=True)
class StatedGuarantee:
    kind: str
    text: str


@dataclass(frozen=True)
class CoverageCheck(Covered):
    """Among the events that pass the gate. With `shift_to` they are reweighted by the learnt density ratio."""

    score: str
    cl: float
    by_class: bool
    categories: str | None
    shift_to: str | None
    guarantee: StatedGuarantee
    thresholds: list[list[float]]
    """For each fold, by class and category; for an event of density ratio 1."""
    against: dict[str, list[CoveredBin]]
    groups: list[CoveredGroup]
    set_sizes: list[float] | None = None
    """For a classifier, the shares of the sets with 0, 1, 2 ... classes. The fields below are for a regression."""
    widths: list[float] | None = None
    """The 10%, 50% and 90% quantiles of the intervals' width."""
    unbounded: float | None = None
    """The share of infinite intervals."""
    target_width: float | None = None
    """Of the central interval of the target alone."""


@dataclass(frozen=True)
class StepInformation:
    """Fisher information per selected event."""

    value: float
    error: float


@dataclass(frozen=True)
class DecisionCheck:
    """The error rates of taking events that pass `decision` for `positive`."""

    decision: str
    positive: str
    groups: list[ErrorRates]
