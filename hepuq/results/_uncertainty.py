"""Calibration, gates, conformal coverage and model uncertainty."""

from typing import Any, TypeAlias

UncertaintyRecord: TypeAlias = Any
ModelUncertaintyRecord: TypeAlias = Any
