"""The stored likelihood: all that it takes, besides a run's templates, to hand its fit to another tool."""

from dataclasses import dataclass
from typing import Literal

from hepuq.frequentist import Floats, Nuisance


@dataclass(frozen=True)
class CouplingRecord:
    """Where a coupling can lie, and where the data put it."""

    bounds: tuple[float, float]
    scan: tuple[float, float]
    """A range that holds its 3 sigma interval, whether the other couplings are 0 or profiled."""
    error: float
    """Half the length of its shortest 1 sigma segment when the others are 0."""


@dataclass(frozen=True)
class LikelihoodRecord:
    """One observable's likelihood in all the measured couplings, with quadratic terms, and its headline data."""

    observable: str
    """Its entry in `templates` has the rows: each with its process, region and term, and its variations."""
    couplings: dict[str, CouplingRecord]
    nuisances: dict[str, Nuisance]
    detector_asymmetries: dict[str, Floats]
    """By nuisance, the relative change of each bin."""
    data: Literal["observed", "injected", "expected"]
    counts: Floats
    """The data in the bins of each region in turn."""
