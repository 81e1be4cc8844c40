"""Posteriors, efficiencies, graphs and working points."""

from typing import Any, TypeAlias

BayesRecord: TypeAlias = Any
WorkingPointRecord: TypeAlias = Any
