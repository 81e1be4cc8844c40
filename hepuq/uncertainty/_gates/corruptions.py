"""Damaged copies of events, to find out what a gate catches."""

from collections.abc import Iterator

import numpy as np

from hepuq.symmetry import Layout, Slots
from hepuq.uncertainty._arrays import Floats

MOMENTUM, MOMENTUM_AND_MASS = slice(1, 4), slice(1, 5)


def corruptions(layout: Layout, x: Floats, *, seed: int) -> Iterator[tuple[str, str, Floats]]:
    """Name, kind (`far`, `near` or `corruption`) and events of each test.

    In the `near` ones each object is a real one, so no single variable gives them away.
    """
    rng = np.random.default_rng(seed)
    if layout.objects:
        wrong_unit = x.copy()
        for slots in layout.objects:
            _objects(layout, wrong_unit, slots)[..., MOMENTUM_AND_MASS] *= 1000
        yield "MeV taken for GeV", "far", wrong_unit
    for slots in layout.objects if len(layout.objects) > 1 else ():
        swapped = x.copy()
        _objects(layout, swapped, slots)[:] = _objects(layout, x, slots)[rng.permutation(len(x))]
        yield f"{slots.name} swapped between events", "near", swapped
    for slots in layout.objects:
        smeared, lost = x.copy(), x.copy()
        _objects(layout, smeared, slots)[..., MOMENTUM] *= rng.lognormal(0, 0.3, (len(x), slots.count, 1))
        yield f"{slots.name} momentum smeared by 30%", "corruption", smeared
        _objects(layout, lost, slots)[:, -1] = 0
        yield f"{slots.name}[{slots.count - 1}] lost", "corruption", lost


def _objects(layout: Layout, x: Floats, slots: Slots) -> Floats:
    """A view of shape (events, count, fields)."""
    return x[:, layout.span(slots.name)].reshape(len(x), slots.count, len(slots.fields))
