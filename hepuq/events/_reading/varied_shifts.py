"""A shift systematic of a whole sample: whether it changes anything, and whether the stored events give both sides.

A file that was written with `pt > 30` has nothing that an upward shift could move across a cut at 30.
"""

import numpy as np

from hepuq.core import InputError
from hepuq.events._declarations.dataset import Effect
from hepuq.events._dependence import expanded, is_unconditional
from hepuq.events._reading.recipe import DIRECTIONS, Recipe
from hepuq.events._reading.sample import Read
from hepuq.expressions import Array

_ENOUGH = 40


def require_change(read: Read, effect: Effect) -> None:
    """A shift with a condition, as on the flavour, may well change nothing in a sample."""
    texts = [text for sides in (effect.systematic.shift or {}).values() for text in (sides.up, sides.down) if text]
    name, key = effect.nuisance, ("systematics", effect.name, "shift")
    if read.total("shifted", name) < _ENOUGH or not all(map(is_unconditional, texts)):
        return
    if not any(read.total("moved", name, way) for way in DIRECTIONS):
        raise InputError(
            f"In '{read.recipe.name}' the shifted values that are used equal the nominal ones, so this varies nothing. "
            "Correct it, or list the samples that it applies to under `samples`.",
            key,
        )
    if not read.total("felt", name) and read.total("regions")[:, 0].sum() >= _ENOUGH:
        raise InputError(
            f"In '{read.recipe.name}' this changes nothing that a cut, weight or observable uses. Objects that are "
            "only counted need a cut, such as `where: pt > 30`, above the threshold at which they were stored. "
            "Otherwise remove this systematic, or list the samples that it applies to under `samples`.",
            key,
        )


def lost_side(read: Read, effect: Effect) -> str | None:
    """The direction that would need events which were not stored, if it matters. The other one then stands for it."""
    name = effect.nuisance
    if effect.systematic.as_given or not all(read.total("moved", name, way) for way in DIRECTIONS):
        return None
    places = {key[3] for tally in read.tallies for key in tally.sums if key[:2] == ("migration", name)}
    lost = {}
    for place in sorted(places):
        counts = {way: read.total("migration", name, way, place) for way in DIRECTIONS}
        if all(map(np.any, counts.values())) and read.total("edge", place).is_sharp:
            for way, other in (DIRECTIONS, DIRECTIONS[::-1]):
                if _runs_dry(counts[way], counts[other]) and _matters(counts[other], read):
                    lost[way] = place
    if len(lost) > 1:
        raise InputError(
            f"In '{read.recipe.name}', {' and '.join(dict.fromkeys(lost.values()))} sits on the threshold at which the "
            "events were stored, so this shift moves events out in both directions, and none in. Tighten that cut. If "
            "the values really end there, add `as_given: true` to the systematic.",
            ("systematics", effect.name),
        )
    return next(iter(lost), None)


def _runs_dry(gaining: Array, losing: Array) -> bool:
    """Whether nothing is left to come in, before as much has come in as goes out in the other direction."""
    nominal, left = gaining[:2]
    gained, lost = max(nominal - left, 0), losing[1] - nominal
    return bool(min(nominal, left) == 0 and lost > 0 and gained < 0.9 * lost - 2 * np.sqrt(gained + lost))


def _matters(losing: Array, read: Read) -> bool:
    """Whether the events in which a value fails are lost more often than others, or an observable may count those."""
    _, _, hit, hit_and_lost, selected, lost = losing
    others = (lost - hit_and_lost) / max(selected - hit, 1)
    excess = hit_and_lost - others * hit
    # Events with many soft objects are lost more often for other reasons too, but not twice as often.
    decides = excess > max(2 * np.sqrt(hit_and_lost), others * hit, 0.05 * lost)
    return bool(decides or (hit >= 10 and _counts_objects(read.recipe)))


def _counts_objects(recipe: Recipe) -> bool:
    vocabulary = recipe.vocabulary()
    found = (node for text in recipe.observed for node in expanded(text, vocabulary))
    return any(node.kind == "call" and node.value in ("count", "sum", "len") for node in found)
