"""Frequentist inference on plain arrays: binned likelihoods, fits, toys, confidence intervals and their coverage."""

from hepuq.frequentist._binomial import clopper_pearson, sign_test, wald, weighted_clopper_pearson, wilson
from hepuq.frequentist._contours import confidence_contours
from hepuq.frequentist._coverage import coverage_study, coverage_verdict
from hepuq.frequentist._diagnostics import breakdown, diagnose, impacts
from hepuq.frequentist._eft import eft_model
from hepuq.frequentist._fit import fit
from hepuq.frequentist._goodness import goodness_of_fit
from hepuq.frequentist._intervals import feldman_cousins
from hepuq.frequentist._limits import cls_test, discovery_significance, upper_limit
from hepuq.frequentist._model import Model
from hepuq.frequentist._neyman import exact_coverage, neyman_belt
from hepuq.frequentist._profile import profile, wilks
from hepuq.frequentist._specification import (
    BinScale,
    NormalConstraint,
    Parameter,
    PoissonConstraint,
    Rate,
    Sample,
    Scale,
    Shape,
)
from hepuq.frequentist._templates import Channel, Template
from hepuq.frequentist._toys import hypothesis_test
from hepuq.frequentist._unified import feldman_cousins_gaussian, feldman_cousins_poisson
from hepuq.frequentist._workspace import read_workspace

__all__ = [
    "BinScale",
    "Channel",
    "Model",
    "NormalConstraint",
    "Parameter",
    "PoissonConstraint",
    "Rate",
    "Sample",
    "Scale",
    "Shape",
    "Template",
    "breakdown",
    "clopper_pearson",
    "cls_test",
    "confidence_contours",
    "coverage_study",
    "coverage_verdict",
    "diagnose",
    "discovery_significance",
    "eft_model",
    "exact_coverage",
    "feldman_cousins",
    "feldman_cousins_gaussian",
    "feldman_cousins_poisson",
    "fit",
    "goodness_of_fit",
    "hypothesis_test",
    "impacts",
    "neyman_belt",
    "profile",
    "read_workspace",
    "sign_test",
    "upper_limit",
    "wald",
    "weighted_clopper_pearson",
    "wilks",
    "wilson",
]
