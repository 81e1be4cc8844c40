"""How CP, the mirror and beam exchange act on the fields of an object, and on the branches behind it."""

from collections.abc import Collection, Mapping

import numpy as np

from hepuq.events import _conventions as conventions
from hepuq.events._objects.vocabulary import Vocabulary, as_texts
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


def branch_images(vocabulary: Vocabulary, names: Collection[str], map: Map | None) -> dict[str, tuple[str, str]]:
    """Only the branches behind the declared objects change in an image: each has its origin and its field here."""
    behind = {name: _branches_behind(vocabulary, names, name) for name in vocabulary.objects}
    images: dict[str, tuple[str, str]] = {}
    for name in behind:
        origin = behind[vocabulary.counterpart(name, map)]
        images |= {branch: (origin.get(place, branch), place[0]) for place, branch in behind[name].items()}
    return images


def _branches_behind(vocabulary: Vocabulary, names: Collection[str], name: str) -> Mapping[tuple[str, int], str]:
    found = {}
    for position, (collection, branches) in enumerate(vocabulary.collections(name, names)):
        for field, branch in branches.items():
            usual = conventions.canonical_field(field, missing=conventions.is_missing_momentum(collection))
            found[usual or field, position] = branch
    for field, given in vocabulary.objects[name].fields.items():
        texts = [text.strip("`") for text in as_texts(given)]
        found |= {(field, position): text for position, text in enumerate(texts) if text in names}
    return found
