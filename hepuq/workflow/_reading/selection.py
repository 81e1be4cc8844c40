"""Cuts, regions and shifts of one chunk."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hepuq._errors import InputError, Key, suggest
from hepuq.events._branches import Replaced
from hepuq.events._column import Array, Column, align, derived
from hepuq.events._frame import Frame, NoEvents
from hepuq.events._operators import column
from hepuq.events._vocabulary import blamed
from hepuq.workflow._reading.recipe import Recipe, side
from hepuq.workflow.config._events import Effect


def select(frame: Frame, recipe: Recipe, passed: Callable[[Frame], object] = id) -> tuple[Frame, Array, int]:
    """The events that are kept, the region of each, and how many were withheld as blind.

    `passed` is shown the events that are left after each cut.
    """
    for text, key in recipe.cuts.values():
        frame = frame.narrow(np.flatnonzero(frame.passes(text, key)))
        passed(frame)
    region = _regions(frame, recipe)
    hidden = [index for index, name in enumerate(recipe.regions) if name in recipe.blind and recipe.sample.data]
    blind = np.isin(region, hidden)
    kept = np.flatnonzero((region >= 0) & ~blind)
    frame = frame.narrow(kept)
    if recipe.sample.data_driven:
        _refuse_observed(frame, recipe)
    return frame, region[kept], int(blind.sum())


def _regions(frame: Frame, recipe: Recipe) -> Array:
    region = np.full(frame.size, -1)
    for index, (name, text) in enumerate(recipe.regions.items()):
        inside = frame.passes(text, ("regions", name, "where"))
        if len(twice := region[inside & (region >= 0)]):
            raise InputError(
                f"Some events are both here and in '{list(recipe.regions)[twice[0]]}', and the fit would count them "
                "twice. Make the regions exclude each other.",
                ("regions", name),
            )
        region[inside] = index
    return region


def _refuse_observed(frame: Frame, recipe: Recipe) -> None:
    for name in [name for name in recipe.selection if name in recipe.sample.selection]:
        frame = frame.narrow(np.flatnonzero(frame.passes(recipe.selection[name], ("selection", name))))
    if frame.size:
        raise InputError(
            "Some of these events also pass the analysis's own cuts, so the data would predict itself. Invert a cut.",
            recipe.key("selection"),
        )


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
