"""Calibration, out-of-distribution gates, conformal prediction and model uncertainty, on plain arrays.

Event weights may be negative throughout, and a CP-odd score stays odd. Names that need torch load it on first use.
"""

from typing import TYPE_CHECKING

from hepuq._lazy import lazy_names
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
    from hepuq.uncertainty._dataset import Dataset
    from hepuq.uncertainty._dropout import mc_dropout
    from hepuq.uncertainty._ensemble import deep_ensemble
    from hepuq.uncertainty._kronecker import kronecker_laplace
    from hepuq.uncertainty._laplace import last_layer_laplace
    from hepuq.uncertainty._odin import odin
    from hepuq.uncertainty._swag import swa, swag
    from hepuq.uncertainty._weight_posterior import WeightPosterior

__all__ = [
    "Calibration",
    "ConformalIntervals",
    "ConformalSets",
    "CrossConformal",
    "Dataset",
    "DensityRatio",
    "DriftReference",
    "FittedPipeline",
    "Gate",
    "Novelty",
    "Pipeline",
    "Scored",
    "WeightPosterior",
    "auroc",
    "deep_ensemble",
    "error_rates",
    "even_features",
    "full_conformal",
    "kronecker_laplace",
    "last_layer_laplace",
    "mc_dropout",
    "odin",
    "refit_intervals",
    "reliability",
    "swa",
    "swag",
]

_NEED_TORCH = {
    "Dataset": "_dataset",
    "WeightPosterior": "_weight_posterior",
    "deep_ensemble": "_ensemble",
    "mc_dropout": "_dropout",
    "swa": "_swag",
    "swag": "_swag",
    "last_layer_laplace": "_laplace",
    "kronecker_laplace": "_kronecker",
    "odin": "_odin",
}
__getattr__ = lazy_names(__name__, _NEED_TORCH)
