"""The systematic variations of a whole sample: their tables, and what they do to its yield."""

import filecmp
from pathlib import Path
from typing import Any

from hepuq.core import InputError
from hepuq.events._declarations.dataset import Effect
from hepuq.events._reading.recipe import DIRECTIONS, Recipe, side
from hepuq.events._reading.sample import Read
from hepuq.events._reading.varied_factors import reweighting
from hepuq.events._reading.varied_shifts import lost_side, require_change
from hepuq.events._summary import YieldRatios


def yield_changes(read: Read) -> dict[str, YieldRatios]:
    """The selected yield at +1 and -1 standard deviations of each systematic, over the nominal one.

    It refuses a systematic that cannot be what is meant.
    """
    changes, nominal = {}, read.total("regions")[:, 1].sum()
    for effect in read.recipe.effects:
        if effect.systematic.weight or effect.systematic.envelope:
            ratios = reweighting(read, effect).rates(read.total("yield", effect.nuisance) / (nominal or 1.0))
        else:
            if effect.systematic.shift:
                require_change(read, effect)
            else:
                _require_other_events(read, effect)
            up, down = (_yield(read, effect, way) / (nominal * read.scale or 1.0) for way in DIRECTIONS)
            ratios = float(up), float(down)
        changes[effect.nuisance] = YieldRatios(*ratios) if nominal * read.scale else YieldRatios(None, None)
    return changes


def reselections(recipe: Recipe) -> list[tuple[Effect, Any]]:
    effects = [e for e in recipe.effects if e.systematic.shift or e.systematic.tree or e.systematic.files]
    return [(effect, direction) for effect in effects for direction in DIRECTIONS]


def varied_source(read: Read, effect: Effect, direction: str) -> tuple[Read, tuple[str, ...], float]:
    """The files and the table that a variation comes from, and its share in the mixture with the nominal events."""
    systematic = effect.systematic
    if systematic.shift:
        if lost_side(read, effect) == direction:
            return read, ("shift", effect.nuisance, "down" if direction == "up" else "up"), -1.0
        return read, ("shift", effect.nuisance, direction), 1.0
    given, strength = side(systematic.tree or systematic.files, direction, effect.strength)
    if systematic.tree:
        return read, ("tree", effect.name, given), strength
    return read.alternatives[effect.name, given], ("tree",), strength


def _yield(read: Read, effect: Effect, direction: str) -> float:
    other, table, strength = varied_source(read, effect, direction)
    varied = other.total("yield", *table) if table[0] == "shift" else other.total("regions", tree=table[1:])[:, 1].sum()
    nominal = read.total("regions")[:, 1].sum() * read.scale
    return float(nominal + strength * (varied * other.scale - nominal))


def _require_other_events(read: Read, effect: Effect) -> None:
    systematic = effect.systematic
    recipe, key = read.recipe, ("systematics", effect.name, "tree" if systematic.tree else "files")
    if systematic.tree:
        trees = {systematic.tree.up, systematic.tree.down} - {None}
        same = all(trees == {tally.notes.get("tree")} for tally in read.tallies)
    else:
        others = [other.recipe for (name, _), other in read.alternatives.items() if name == effect.name]
        same = all(_same_files(sorted(recipe.files), sorted(other.files)) for other in others)
    if same:
        raise InputError(f"These are the nominal events of '{recipe.name}', so this varies nothing. Name others.", key)
    unrelated = systematic.files and recipe.sample.event_id == []
    if recipe.request.inputs and not read.tallies[0].ids and not unrelated:
        raise InputError(
            f"'{recipe.name}' has no event IDs, so a varied event could meet a network that trained on its nominal "
            "self. Name the ID branches under the sample's `event_id`"
            + (", or say `event_id: []` if these files hold other events." if systematic.files else "."),
            key,
        )


def _same_files(ours: list[str], theirs: list[str]) -> bool:
    def same(one: str, other: str) -> bool:
        return one == other or (Path(one).is_file() and Path(other).is_file() and filecmp.cmp(one, other, False))

    return len(ours) == len(theirs) and all(map(same, ours, theirs))
