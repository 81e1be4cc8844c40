"""How CP, the mirror and beam exchange act on the fields of an object."""

from typing import Literal

import numpy as np

from hepuq.events._particles import antiparticle
from hepuq.expressions import Column

Map = Literal["cp", "mirror", "beam_exchange"]

_NEGATED = {
    "cp": {"px", "py", "pz", "eta", "rapidity", "charge"},
    "mirror": {"px"},
    "beam_exchange": {"py", "pz", "eta", "rapidity", "phi"},
}
_PARTICLE_NUMBERS = {"pdgId", "partonFlavour"}


def is_mapped(field: str) -> bool:
    return field in _PARTICLE_NUMBERS or any(field in fields for fields in _NEGATED.values())


def mapped(map: Map, field: str, column: Column) -> Column:
    """CP negates momenta and charges, the mirror px, and beam exchange py and pz."""
    if field in _NEGATED[map]:
        values = -column.numbers
    elif field == "phi":
        half_turn = np.copysign(np.pi, column.reals)
        values = column.reals - half_turn if map == "cp" else half_turn - column.reals
    elif field in _PARTICLE_NUMBERS and map == "cp":
        values = antiparticle(column.numbers)
    else:
        return column
    return Column(values, column.lists, column.flaws)
