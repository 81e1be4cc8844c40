"""The systematic variations of a whole sample: their tables, and what they do to its yield."""

import filecmp
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hepuq.config import Config
from hepuq.core import InputError, Table, digest
from hepuq.events._declarations.dataset import Effect
from hepuq.events._reading.factors import reweightings
from hepuq.events._reading.recipe import DIRECTIONS, Recipe, side
from hepuq.events._reading.sample import Read, ReadSample
from hepuq.events._reading.varied_factors import Reweighting, reweighting
from hepuq.events._reading.varied_shifts import lost_side, require_change
from hepuq.expressions import Array


def varied_tables(sample: ReadSample) -> Iterator[tuple[str, Iterable[dict[str, Array]]]]:
    """The name and the chunks of the nominal table, of each variation that has other events, and of the PDF rules."""
    read = sample.nominal
    factors = [reweighting(read, effect) for effect in reweightings(read.recipe)]
    yield "nominal", (_with_factors(chunk, factors) for chunk in read.chunks("tree"))
    for effect, direction in _reselections(read.recipe):
        other, table, strength = _source(sample, effect, direction)
        chunks = other.chunks(*table, times=strength)
        # Other events cannot be moved part of the way, so they are mixed with the nominal ones in that proportion.
        mixed = chunks if strength == 1 else chain(chunks, read.chunks("tree", times=1 - strength))
        yield digest([effect.nuisance, direction]), mixed
    if rules := [each.rule for each in factors if each.rule]:
        bounding = [rule.combine == "envelope" for rule in rules]
        yield "envelopes", [{"bounding": np.array(bounding), "pdf_set": np.array([rule.pdf_set for rule in rules])}]


def _with_factors(chunk: dict[str, Array], factors: Iterable[Reweighting]) -> dict[str, Array]:
    for each in factors:
        chunk |= each.columns(chunk.pop(f"given/{each.effect.nuisance}"))
    return chunk


def stored_variations(config: Config, recipe: Recipe, folder: Path) -> dict[str, Any]:
    """The fields of `Selected` that describe its systematics."""
    normalizations = {
        effect.nuisance: (factor.up**effect.strength, (factor.down or 1 / factor.up) ** effect.strength)
        for effect in config.effects(recipe.name)
        if (factor := effect.systematic.normalization)
    }
    envelopes, pdf_sets = {}, {}
    for row, name in enumerate(effect.nuisance for effect in recipe.effects if effect.systematic.envelope):
        rules = Table(folder / "envelopes")
        envelopes[name], pdf_sets[name] = (
            "envelope" if rules["bounding"][row] else "hessian",
            int(rules["pdf_set"][row]),
        )
    return {
        "shifted": {(e.nuisance, way): Table(folder / digest([e.nuisance, way])) for e, way in _reselections(recipe)},
        "reweighted": tuple(effect.nuisance for effect in recipe.effects if effect.systematic.weight),
        "envelopes": envelopes,
        "pdf_sets": pdf_sets,
        "normalizations": normalizations,
    }


def yield_changes(sample: ReadSample) -> dict[str, dict[str, float | None]]:
    """The selected yield at +1 and -1 standard deviations of each systematic, over the nominal one.

    It refuses a systematic that cannot be what is meant.
    """
    read, changes = sample.nominal, {}
    nominal = read.total("regions")[:, 1].sum()
    for effect in read.recipe.effects:
        if effect.systematic.weight or effect.systematic.envelope:
            ratios = reweighting(read, effect).rates(read.total("yield", effect.nuisance) / (nominal or 1.0))
        else:
            if effect.systematic.shift:
                require_change(read, effect)
            else:
                _require_other_events(sample, effect)
            up, down = (_yield(sample, effect, way) / (nominal * read.scale or 1.0) for way in DIRECTIONS)
            ratios = float(up), float(down)
        changes[effect.nuisance] = dict(zip(DIRECTIONS, ratios if nominal * read.scale else (None, None), strict=True))
    return changes


def _reselections(recipe: Recipe) -> list[tuple[Effect, Any]]:
    effects = [e for e in recipe.effects if e.systematic.shift or e.systematic.tree or e.systematic.files]
    return [(effect, direction) for effect in effects for direction in DIRECTIONS]


def _source(sample: ReadSample, effect: Effect, direction: str) -> tuple[Read, tuple[str, ...], float]:
    """The files and the table that a variation comes from, and its share in the mixture with the nominal events."""
    read, systematic = sample.nominal, effect.systematic
    if systematic.shift:
        if lost_side(read, effect) == direction:
            return read, ("shift", effect.nuisance, "down" if direction == "up" else "up"), -1.0
        return read, ("shift", effect.nuisance, direction), 1.0
    given, strength = side(systematic.tree or systematic.files, direction, effect.strength)
    if systematic.tree:
        return read, ("tree", effect.name, given), strength
    return sample.alternatives[effect.name, given], ("tree",), strength


def _yield(sample: ReadSample, effect: Effect, direction: str) -> float:
    other, table, strength = _source(sample, effect, direction)
    varied = other.total("yield", *table) if table[0] == "shift" else other.total("regions", tree=table[1:])[:, 1].sum()
    nominal = sample.nominal.total("regions")[:, 1].sum() * sample.nominal.scale
    return float(nominal + strength * (varied * other.scale - nominal))


def _require_other_events(sample: ReadSample, effect: Effect) -> None:
    read, systematic = sample.nominal, effect.systematic
    recipe, key = read.recipe, ("systematics", effect.name, "tree" if systematic.tree else "files")
    if systematic.tree:
        trees = {systematic.tree.up, systematic.tree.down} - {None}
        same = all(trees == {tally.notes.get("tree")} for tally in read.tallies)
    else:
        others = [other.recipe for (name, _), other in sample.alternatives.items() if name == effect.name]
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
