"""Calibration, out-of-distribution gates, conformal prediction and model uncertainty, on plain arrays.

Event weights may be negative throughout, and a CP-odd score stays odd. Names that need torch load it on first use.
"""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = [
    "Assessment",
    "Calibration",
    "ConformalIntervals",
    "ConformalSets",
    "CrossConformal",
    "Dataset",
    "DensityRatio",
    "Diagnostics",
    "Drift",
    "DriftReference",
    "ErrorRates",
    "EvenFeatures",
    "FittedPipeline",
    "Gate",
    "Guarantee",
    "Intervals",
    "Novelty",
    "Pipeline",
    "Predictive",
    "Ranges",
    "Rate",
    "Reliability",
    "Scored",
    "Sets",
    "WeightPosterior",
    "auroc",
    "deep_ensemble",
    "error_rates",
    "even_features",
    "full_conformal",
    "kronecker_laplace",
    "last_layer_laplace",
    "linearised_laplace",
    "mc_dropout",
    "odin",
    "refit_intervals",
    "reliability",
    "staged",
    "swa",
    "swag",
]
