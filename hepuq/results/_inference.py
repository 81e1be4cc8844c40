"""Intervals, their coverage, and the diagnostics of fits."""

from typing import Any, TypeAlias

IntervalRecord: TypeAlias = Any
ScanRecord: TypeAlias = Any
CoverageRecord: TypeAlias = Any
VerdictRecord: TypeAlias = Any
ContourRecord: TypeAlias = Any
ValidityRecord: TypeAlias = Any
DiagnosticsRecord: TypeAlias = Any
SignTestRecord: TypeAlias = Any
Failure: TypeAlias = Any
