"""Calibration, out-of-distribution gates, conformal prediction and model uncertainty, on plain arrays.

Event weights may be negative throughout, and a CP-odd score stays odd. Names that need torch load it on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hepuq.uncertainty._calibration import Calibration
from hepuq.uncertainty._cross import CrossConformal
from hepuq.uncertainty._density_ratio import DensityRatio
from hepuq.uncertainty._drift import DriftReference
from hepuq.uncertainty._error_rates import error_rates
from hepuq.uncertainty._even_features import even_features
from hepuq.uncertainty._fitted import FittedPipeline
from hepuq.uncertainty._gate import Gate
from hepuq.uncertainty._intervals import ConformalIntervals
from hepuq.uncertainty._novelty import Novelty, auroc
from hepuq.uncertainty._pipeline import Pipeline
from hepuq.uncertainty._refitting import full_conformal, refit_intervals
from hepuq.uncertainty._reliability import reliability
from hepuq.uncertainty._scored import Scored
from hepuq.uncertainty._sets import ConformalSets

if TYPE_CHECKING:
    from hepuq.uncertainty._odin import odin

__all__ = [
    "Calibration",
    "ConformalIntervals",
    "ConformalSets",
    "CrossConformal",
    "DensityRatio",
    "DriftReference",
    "FittedPipeline",
    "Gate",
    "Novelty",
    "Pipeline",
    "Scored",
    "auroc",
    "error_rates",
    "even_features",
    "full_conformal",
    "odin",
    "refit_intervals",
    "reliability",
]

_NEED_TORCH = {"odin": "_odin"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
