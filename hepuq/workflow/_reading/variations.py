"""The systematic variations of one chunk: factors on its weights, and shifts of its branches."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hepuq._errors import InputError, Key, suggest
from hepuq.events._branches import Replaced
from hepuq.events._column import Array, Column, align, derived
from hepuq.events._files import EventFile
from hepuq.events._frame import Frame, NoEvents
from hepuq.events._operators import column
from hepuq.events._source import Source
from hepuq.events._vocabulary import blamed
from hepuq.workflow._reading.recipe import DIRECTIONS, Recipe, side
from hepuq.workflow._reading.tally import Tally
from hepuq.workflow.config._events import Effect


def note_file(file: EventFile, source: Source, recipe: Recipe, tally: Tally) -> None:
    """What a file says of its variations, apart from its events."""


def read_factors(
    whole: Frame, generated: Array, kept: Frame, terms: Array, recipe: Recipe, tally: Tally
) -> dict[str, Array]:
    """The columns of every weight and envelope systematic. `generated` has the weights of `whole`, before any cut."""
    varied = {name: factor for effect in recipe.effects for name, factor in factors(kept, effect).items()}
    for name, factor in varied.items():
        tally.add("yield", name, value=terms[:, 0] @ factor)
    return varied


def read_shifts(whole: Frame, recipe: Recipe, tally: Tally, reselect: Callable[..., Array]) -> None:
    """`reselect(changed, *table)` selects changed events anew, stores them, and gives their terms."""
    for effect in recipe.effects:
        for direction in DIRECTIONS if effect.systematic.shift else ():
            branches = shifted(whole, effect, direction)
            with whole.on(branches) as changed:
                terms = reselect(changed, "shift", effect.nuisance, direction)
            tally.add("events", effect.nuisance, direction, value=len(terms))
            tally.add("yield", f"shift/{effect.nuisance}/{direction}", value=terms[:, 0].sum())
            for branch in branches.used:
                tally.add("shifted", effect.name, branch, value=1)


def factors(frame: Frame, effect: Effect) -> dict[str, Array]:
    """The columns of a weight or envelope systematic."""
    if (sides := effect.systematic.weight) is not None:
        columns = {}
        for direction in DIRECTIONS:
            given, strength = side(sides, direction, effect.strength)
            factor = frame.numbers(getattr(sides, given), ("systematics", effect.name, "weight", given))
            columns[f"factor/{effect.nuisance}/{direction}"] = _weakened(factor, strength)
        return columns
    if (envelope := effect.systematic.envelope) is None:
        return {}
    key = ("systematics", effect.name, "envelope")
    members = frame.matrix(envelope.factors, envelope.width, (*key, "factors"))[:, envelope.members or slice(None)]
    if envelope.divide_by is not None:
        nominal = frame.numbers(envelope.divide_by, (*key, "divide_by"))[:, None]
        if members[nominal[:, 0] == 0].any():
            raise InputError("This is 0 for events whose variations are not.", (*key, "divide_by"))
        members = np.divide(members, nominal, out=np.ones_like(members), where=nominal != 0)
    return {f"factors/{effect.nuisance}": _weakened(members, effect.strength)}


def _weakened(factor: Array, strength: float) -> Array:
    return factor if strength == 1 else 1 + strength * (factor - 1)


def shifted(nominal: Frame, effect: Effect, direction: str) -> Replaced:
    """The chunk with the branches of a shift systematic replaced."""
    replacements = {}
    for branch, sides in (effect.systematic.shift or {}).items():
        key = ("systematics", effect.name, "shift", branch)
        if branch not in nominal.branches.names:
            hint = suggest(branch, nominal.branches.names)
            raise InputError(f"{nominal.branches.path} has no branch '{branch}' to shift.{hint}", key)
        given, strength = side(sides, direction, effect.strength)
        replacements[branch] = partial(_shift, nominal, branch, getattr(sides, given), strength, (*key, given))
    return Replaced(nominal.branches, replacements)


def _shift(nominal: Frame, branch: str, text: str, strength: float, key: Key) -> Column:
    stored = nominal.branch(branch)
    try:
        with blamed(key):
            old, new = align([stored, nominal.finite(text, column(nominal.value(text)))])
    except NoEvents:
        return stored
    if old.lists is not stored.lists:
        raise InputError(f"`{text}` has a value per object, but '{branch}' has one per event.", key)
    if strength == 1:
        return derived(new.values, [old, new])
    step = new.reals - old.reals
    if "phi" in branch.lower():
        step = np.angle(np.exp(1j * step))
    return derived(old.reals + strength * step, [old, new])
