"""The histograms of fits and plots, and the checks of their symmetry."""

from hepuq.symmetry import SymmetryChecks
from hepuq.templates import Distribution, FitTemplates

TemplatesRecord = FitTemplates
DistributionRecord = Distribution
SymmetryRecord = SymmetryChecks
