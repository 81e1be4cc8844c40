"""What the symmetries do to a network's inputs, found by comparing events with their rebuilt images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepuq.core import InputError
from hepuq.events._sample import EventSample, Inputs
from hepuq.events._selection.cuts import plain_layout
from hepuq.expressions import Array
from hepuq.symmetry import KINEMATICS, MAP_NAMES, Layout, Map, Slots, unequal_share

_FLOOR, _MASS_FLOOR = 1e-6, 1e-3  # the mass of a massless four-vector is the root of a rounding error
_FIELD = {feature.name: index for index, feature in enumerate(KINEMATICS)}


def find_layout(
    name: str,
    inputs: Inputs,
    samples: Sequence[EventSample],
    charged: Mapping[str, bool],
    conjugates: Mapping[str, str],
) -> Layout:
    """The layout of an observable's inputs. They must be closed under each map that it imposes."""
    layout = plain_layout(inputs)
    first = np.concatenate([sample.nominal[f"inputs/{name}"][:10_000] for sample in samples])
    pairs = {map: _pairs(name, samples, map, layout.width) for map in {"cp", *inputs.maps}}
    partners = {slots.name: _partner(layout, slots, *pairs["cp"]) for slots in layout.objects}
    described = tuple(
        replace(
            slots,
            charged=charged.get(slots.name, False),
            transverse=not _block(layout, slots, first)[..., _FIELD["pz"]].any(),
            partner=partners[slots.name] if partners.get(partners[slots.name] or "") == slots.name else None,
        )
        for slots in layout.objects
    )
    layout = Layout(described, layout.features)
    for map in inputs.maps:
        if not len(pairs[map][0]) and any(sample.images for sample in samples):
            raise InputError(
                f"None of the first simulated events is selected both as it is and under {MAP_NAMES[map]}, so this "
                "symmetry cannot be imposed. Make the selection treat both charges and both directions alike.",
                ("observables", name),
            )
        _require_closed(name, layout, map, *pairs[map])
    if "cp" in inputs.maps:
        _require_partners(name, layout, pairs["cp"][0], conjugates)
    return layout


def _pairs(name: str, samples: Sequence[EventSample], map: Map, width: int) -> tuple[Array, Array]:
    """The inputs of the events that are selected along with their images, and those of the images."""
    events, images = [np.empty((0, width))], [np.empty((0, width))]
    for sample in samples:
        if (image := sample.images.get(map)) is not None:
            own, other = sample.paired(image)
            events.append(sample.nominal[f"inputs/{name}"][own])
            images.append(image[f"inputs/{name}"][other])
    return np.concatenate(events), np.concatenate(images)


def _block(layout: Layout, slots: Slots, x: Array) -> Array:
    return x[:, layout.span(slots.name)].reshape(len(x), slots.count, len(slots.fields))


def _partner(layout: Layout, slots: Slots, events: Array, images: Array) -> str | None:
    """The other objects whose reversed momenta these have in the CP image, if they do not have their own."""
    found = _block(layout, slots, images)
    momenta = [(slice(None), slot, _FIELD[axis]) for slot in range(slots.count) for axis in ("px", "py", "pz")]
    for other in (
        slots,
        *(each for each in layout.objects if (each.count, each.fields) == (slots.count, slots.fields)),
    ):
        expected = -_block(layout, other, events)
        if not any(unequal_share(found[column], expected[column], _FLOOR) for column in momenta):
            return None if other is slots else other.name
    return None


def _require_closed(name: str, layout: Layout, map: Map, events: Array, images: Array) -> None:
    key, under = ("observables", name), MAP_NAMES[map]
    for column, before, expected, after in zip(
        layout.columns, events.T, layout.image(events, map).T, images.T, strict=True
    ):
        if not (share := unequal_share(after, expected, _MASS_FLOOR if column.endswith(".mass") else _FLOOR)):
            continue
        for sign, parity in ((1, "even"), (-1, "odd")) if column.rpartition(".")[2] not in _FIELD else ():
            if not unequal_share(after, sign * before, _FLOOR):
                message = f"`{column}` is {parity} under {under}, which is not the parity that it is declared with."
                raise InputError(message, key)
        raise InputError(
            f"The inputs are not closed under {under}: in {share:.1%} of the events, `{column}` of the mapped event "
            "does not follow from the inputs. Objects that are chosen by charge need their opposites among the inputs, "
            "in equal numbers; cuts and features must not single out a direction or a charge.",
            key,
        )


def _require_partners(name: str, layout: Layout, events: Array, conjugates: Mapping[str, str]) -> None:
    for slots in layout.objects:
        if conjugates.get(slots.name, slots.partner) != slots.partner:
            raise InputError(
                f"In the CP image of the events, '{slots.name}' does not take the place of this object. Both must be "
                f"inputs of '{name}', and differ only in their branches or in a cut on charge or pdgId.",
                ("objects", slots.name, "conjugate"),
            )
        charges = _block(layout, slots, events)[..., _FIELD["charge"]]
        if slots.partner is None and np.count_nonzero(charges) >= 50 and charges.min() * charges.max() >= 0:
            raise InputError(
                f"Every '{slots.name}' has the same charge, so CP must turn it into another object. Name that under "
                "`conjugate` in both, and make both inputs.",
                ("observables", name),
            )
