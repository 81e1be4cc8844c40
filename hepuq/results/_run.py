"""All of results.json."""

from dataclasses import dataclass
from typing import Any

from hepuq.core import jsonable
from hepuq.results._bayes import BayesRecord, WorkingPointRecord
from hepuq.results._events import EventsRecord
from hepuq.results._histograms import DistributionRecord, SymmetryRecord, TemplatesRecord
from hepuq.results._inference import (
    ContourRecord,
    CoverageRecord,
    DiagnosticsRecord,
    Failure,
    IntervalRecord,
    ScanRecord,
    SignTestRecord,
    ValidityRecord,
    VerdictRecord,
)
from hepuq.results._networks import NetworkRecord
from hepuq.results._settings import Settings
from hepuq.results._uncertainty import ModelUncertaintyRecord, UncertaintyRecord


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What a run found, and what it takes to repeat and apply it."""

    format_version: int
    valid: bool
    """Whether every answer passed its checks."""
    failures: list[Failure]
    intervals: list[IntervalRecord]
    scans: list[ScanRecord]
    coverage: list[CoverageRecord]
    verdicts: list[VerdictRecord]
    contours: list[ContourRecord]
    validity: list[ValidityRecord]
    """The interval for each mass cut of the EFT validity scan."""
    diagnostics: list[DiagnosticsRecord]
    asymmetries: list[SignTestRecord]
    bayes: BayesRecord | None
    events: EventsRecord
    symmetry: SymmetryRecord | None
    networks: dict[str, NetworkRecord]
    uncertainty: dict[str, UncertaintyRecord]
    model_uncertainty: dict[str, ModelUncertaintyRecord]
    working_points: list[WorkingPointRecord]
    cuts: dict[str, float]
    """The threshold of each observable that is a cut."""
    templates: list[TemplatesRecord]
    distributions: list[DistributionRecord]
    models: dict[str, dict[str, str]]
    """For each observable, where its fitted parts are in the run folder."""
    warnings: list[str]
    seed: int
    versions: dict[str, str]
    config: Settings
    unblinded: bool

    def __getitem__(self, key: str) -> Any:
        return jsonable(getattr(self, key))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if hasattr(self, key) else default
