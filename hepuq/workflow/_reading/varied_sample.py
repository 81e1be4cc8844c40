"""The systematic variations of a whole sample: their tables, and what they do to its yield."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from hepuq._errors import warn
from hepuq.events._column import Array
from hepuq.workflow._cache import digest
from hepuq.workflow._reading.recipe import DIRECTIONS, Recipe, side
from hepuq.workflow._reading.sample import Read, ReadSample
from hepuq.workflow._table import Table
from hepuq.workflow.config import Config
from hepuq.workflow.config._events import Effect


def varied_tables(sample: ReadSample) -> Iterator[tuple[str, Iterable[dict[str, Array]]]]:
    """The name and the chunks of the nominal table, and of each variation that has other events."""
    yield "nominal", sample.nominal.chunks("tree")
    for effect, direction in _reselections(sample.nominal.recipe):
        yield digest([effect.nuisance, direction]), _varied(sample, effect, direction)


def stored_variations(config: Config, recipe: Recipe, folder: Path) -> dict[str, Any]:
    """The fields of `Selected` that describe its systematics."""
    normalizations = {
        effect.nuisance: (factor.up**effect.strength, (factor.down or 1 / factor.up) ** effect.strength)
        for effect in config.effects(recipe.name)
        if (factor := effect.systematic.normalization)
    }
    return {
        "shifted": {(e.nuisance, way): Table(folder / digest([e.nuisance, way])) for e, way in _reselections(recipe)},
        "reweighted": tuple(effect.nuisance for effect in recipe.effects if effect.systematic.weight),
        "envelopes": {e.nuisance: e.systematic.envelope.combine for e in recipe.effects if e.systematic.envelope},
        "normalizations": normalizations,
    }


def yield_changes(sample: ReadSample) -> dict[str, dict[str, float | None]]:
    changes = _changes(sample)
    read = sample.nominal
    warn(*(f"Sample '{read.recipe.name}': {doubt}" for doubt in _doubtful_systematics(read, changes)))
    return changes


def _reselections(recipe: Recipe) -> list[tuple[Effect, Any]]:
    effects = [e for e in recipe.effects if e.systematic.shift or e.systematic.tree or e.systematic.files]
    return [(effect, direction) for effect in effects for direction in DIRECTIONS]


def _varied(sample: ReadSample, effect: Effect, direction: str) -> Iterable[dict[str, Array]]:
    """Other events cannot be moved part of the way, so they are mixed with the nominal ones in that proportion."""
    read, systematic = sample.nominal, effect.systematic
    if systematic.shift:
        return read.chunks("shift", effect.nuisance, direction)
    given, strength = side(systematic.tree or systematic.files, direction, effect.strength)
    if systematic.tree:
        other = read.chunks("tree", effect.name, given, times=strength)
    else:
        other = sample.alternatives[effect.name, given].chunks("tree", times=strength)
    return other if strength == 1 else chain(other, read.chunks("tree", times=1 - strength))


def _changes(sample: ReadSample) -> dict[str, dict[str, float | None]]:
    """The selected yield under each systematic, over the nominal one. For an envelope, of its extreme members."""
    read, changes = sample.nominal, {}
    nominal = read.total("regions")[:, 1].sum() * read.scale
    for effect in read.recipe.effects:
        systematic, ratios = effect.systematic, {}
        for direction in DIRECTIONS:
            strength = 1.0
            if sides := systematic.tree or systematic.files:
                given, strength = side(sides, direction, effect.strength)
                other = sample.alternatives.get((effect.name, given), read)
                varied = other.total("regions", tree=(effect.name, given) if systematic.tree else ())[:, 1].sum()
                varied *= other.scale
            elif systematic.envelope:
                members = read.total("yield", f"factors/{effect.nuisance}")
                varied = (members.max() if direction == "up" else members.min()) * read.scale
            else:
                kind = "shift" if systematic.shift else "factor"
                varied = read.total("yield", f"{kind}/{effect.nuisance}/{direction}") * read.scale
            ratios[direction] = float(1 + strength * (varied / nominal - 1)) if nominal else None
        changes[effect.nuisance] = ratios
    return changes


def _doubtful_systematics(read: Read, changes: dict[str, dict[str, float | None]]) -> Iterator[str]:
    recipe = read.recipe
    for effect in recipe.effects:
        systematic, ratios = effect.systematic, [ratio or 1.0 for ratio in changes[effect.nuisance].values()]
        if (systematic.weight or systematic.envelope) and not 0.25 < min(ratios) <= max(ratios) < 4:
            yield f"'{effect.name}' multiplies the yield by {ratios[0]:.3g} and {ratios[1]:.3g}. It must be a factor."
        if (systematic.tree or systematic.files) and recipe.request.inputs and not read.tallies[0].ids:
            yield f"without event IDs, the events of '{effect.name}' may meet a network that trained on them."
        if systematic.shift and not any(read.total("shifted", effect.name, branch) for branch in systematic.shift):
            yield f"'{effect.name}' shifts only branches that nothing here reads ({', '.join(systematic.shift)})."
        if systematic.shift and _one_sided(read, effect.nuisance):
            yield (
                f"'{effect.name}' is one-sided: it moves events across the cuts in one direction only. A cut may sit "
                "on the threshold at which the sample was stored; raise that cut."
            )


def _one_sided(read: Read, nuisance: str) -> bool:
    """One direction changes the number of events by far more than chance, and the other does not undo that."""
    nominal = read.total("regions")[:, 0].sum()
    small, large = sorted((read.total("events", nuisance, way) - nominal for way in DIRECTIONS), key=abs)
    return bool(abs(large) >= max(25, 2e-3 * nominal) and small / large > -0.2)
