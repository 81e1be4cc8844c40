"""The histograms of fits and plots, and the checks of their symmetry."""

from typing import Any, TypeAlias

TemplatesRecord: TypeAlias = Any
DistributionRecord: TypeAlias = Any
SymmetryRecord: TypeAlias = Any
