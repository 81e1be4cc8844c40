"""How CP, the mirror and beam exchange act on the fields of an object."""

import numpy as np

from hepuq.events._particles import antiparticle
from hepuq.expressions import Column
from hepuq.symmetry import NEGATED, Map

_PARTICLE_NUMBERS = {"pdgId", "partonFlavour"}


def is_mapped(field: str) -> bool:
    return field in _PARTICLE_NUMBERS or any(field in fields for fields in NEGATED.values())


def mapped(map: Map, field: str, column: Column) -> Column:
    """CP negates momenta and charges, the mirror px, and beam exchange py and pz."""
    if field in NEGATED[map]:
        values = -column.numbers
    elif field == "phi":
        half_turn = np.copysign(np.pi, column.reals)
        values = column.reals - half_turn if map == "cp" else half_turn - column.reals
    elif field in _PARTICLE_NUMBERS and map == "cp":
        values = antiparticle(column.numbers)
    else:
        return column
    return Column(values, column.lists, column.flaws)
