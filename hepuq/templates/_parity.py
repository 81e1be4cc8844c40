"""Checking the declared parity of an expression on the events."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from hepuq.core import InputError, Key
from hepuq.events import Image, SamplePlan, SelectedEvents, first_events, reversing
from hepuq.symmetry import Map, unequal_share

MIRRORS: tuple[Map, ...] = ("cp", "mirror")
"""The maps under which an observable can be odd."""


def check_parity(
    events: SelectedEvents, plans: Mapping[str, SamplePlan], expression: str, parity: Literal["odd", "even"], key: Key
) -> list[Image]:
    """The images in which an odd expression is known to change sign. A wrong parity is refused."""
    images: list[Image] = []
    if parity == "even":
        right = any(has_sign(events, expression, map, 1) for map in MIRRORS)
    else:
        plan = plans[max(events.simulation or events.data, key=lambda sample: len(sample.nominal)).name]
        with first_events(plan) as frame:
            found, stored = ([], []) if frame is None else reversing(frame, plan, expression)
        images = [i for i in found if i.negated or not i.map or has_sign(events, expression, i.map, -1)]
        right = bool(images or stored)
        _require_both_signs(events, expression, key)
    if not right:
        raise InputError(
            f"This is declared {parity}, but on the events it is {parity} under neither CP nor the mirror. Correct the "
            "expression, or remove `parity`.",
            key,
        )
    return images


def has_sign(events: SelectedEvents, expression: str, map: Map, sign: int) -> bool:
    """Whether the map multiplies the expression by `sign` in the simulation."""
    ours, theirs = [np.empty(0)], [np.empty(0)]
    for sample in (sample for sample in events.simulation if map in sample.images):
        own, other = sample.paired(sample.images[map])
        ours.append(sample.nominal[f"value/{expression}"][own])
        theirs.append(sample.images[map][f"value/{expression}"][other])
    return not unequal_share(np.concatenate(theirs), sign * np.concatenate(ours))


def _require_both_signs(events: SelectedEvents, expression: str, key: Key) -> None:
    """No detector and no coupling gives nine in ten events the same sign."""
    values = np.concatenate([s.nominal[f"value/{expression}"] for s in events.simulation or events.data])
    fewer, more = sorted((np.sum(values > 0), np.sum(values < 0)))
    if more > 9 * fewer + 30:
        where = "simulated" if events.simulation else "collision"
        raise InputError(
            f"This is declared odd, but it has the same sign in {more / (more + fewer):.0%} of the selected {where} "
            "events, and an odd quantity has each sign equally often. Remove `parity`, or correct the expression or "
            "the cut on it.",
            key,
        )
