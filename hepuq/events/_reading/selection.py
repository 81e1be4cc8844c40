"""Cuts, regions and shifts of one chunk."""

from collections.abc import Callable

import numpy as np

from hepuq.core import InputError
from hepuq.events._frame import Frame
from hepuq.events._reading.recipe import Recipe
from hepuq.expressions import Array


def apply_cuts(frame: Frame, recipe: Recipe, passed: Callable[[Frame], object] = id) -> tuple[Frame, Array, int]:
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
