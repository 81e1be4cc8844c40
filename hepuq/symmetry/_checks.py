"""The record of which symmetries the events of an analysis bear out."""

from dataclasses import dataclass, field

from hepuq.symmetry._maps import Map
from hepuq.symmetry._samples import SymmetryTest


@dataclass(frozen=True)
class SelectionCheck:
    """Whether the cuts and weights treat the first events of a sample and their images alike."""

    observable: str | None
    sample: str
    map: Map | None
    negated: tuple[str, ...]
    """The stored branches that change sign in the images."""
    events: int
    changed: int
    invariant: bool


@dataclass(frozen=True)
class InputCheck(SymmetryTest):
    """Whether the simulated inputs of a network are distributed like their images."""

    observable: str


@dataclass(frozen=True)
class SymmetryChecks:
    """What was tested, and what follows for each odd observable."""

    odd_under: dict[str, list[Map]]
    selection: list[SelectionCheck]
    simulation: list[InputCheck]
    broken: dict[str, dict[str, str]] = field(default_factory=dict)
    """By observable and region, why no symmetry may be imposed there."""
