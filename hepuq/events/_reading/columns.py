"""The columns that later stages asked for, and the hash of each event."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from hepuq.core import InputError, suggest
from hepuq.events._building import Inside, candidates, is_stored, per_object
from hepuq.events._conventions import event_id_branches
from hepuq.events._frame import Frame, NoEvents
from hepuq.events._hash import hash_of_ids, hash_of_magnitudes, hash_of_objects
from hepuq.events._images import is_opaque
from hepuq.events._reading.recipe import Recipe
from hepuq.events._sample import Inputs
from hepuq.events._vocabulary import blamed
from hepuq.expressions import Array, Column, Lists, Objects, as_list, column, evaluate, objects
from hepuq.symmetry import Feature, Layout, Slots


def id_branches(frame: Frame, recipe: Recipe) -> tuple[str, ...]:
    stated = recipe.sample.event_id
    return event_id_branches(frame.branches.names) if stated is None else tuple(stated)


def event_hashes(nominal: Frame, recipe: Recipe) -> Array:
    """From the event ID; without one, from the stored objects before their cuts, or else from networks' features."""
    if ids := id_branches(nominal, recipe):
        return hash_of_ids(
            (nominal.per_event(f"`{name}`", recipe.key("event_id")).numbers for name in ids), nominal.size
        )
    if stored := [name for name in recipe.objects if is_stored(name, nominal.vocabulary)]:
        return hash_of_objects((candidates(nominal, name) for name in stored), nominal.size)
    if features := sorted({each.name for inputs in recipe.request.inputs.values() for each in inputs.features}):
        return hash_of_magnitudes((nominal.per_event(text, ("observables",)).reals for text in features), nominal.size)
    return hash_of_ids([nominal.entries], nominal.size)


def requested(frame: Frame, recipe: Recipe) -> dict[str, Array]:
    columns = {f"value/{each.expression}": frame.numbers(each.expression, each.key) for each in recipe.request.values}
    for name, inputs in recipe.request.inputs.items():
        with blamed(("observables", name, "inputs")):
            columns[f"inputs/{name}"] = _packed(frame, inputs, name)
    return columns


def plain_layout(inputs: Inputs) -> Layout:
    """The columns of the inputs, before the events have shown which objects have charges and partners."""
    slots = (Slots(name, count, extras=inputs.extras.get(name, ())) for name, count in inputs.objects.items())
    return Layout(tuple(slots), inputs.features)


def _packed(frame: Frame, inputs: Inputs, observable: str) -> Array:
    layout = plain_layout(inputs)
    with suppress(NoEvents):
        features = {
            each.name: frame.numbers(each.name, ("observables", observable)) * _declared_sign(frame, each)
            for each in inputs.features
        }
        leading = {slots.name: _leading(frame, slots) for slots in layout.objects}
        return layout.pack(leading, features)
    return np.zeros((0, layout.width))


def _declared_sign(frame: Frame, feature: Feature, owner: str | None = None) -> int:
    """In an image, a stored quantity that cannot be rebuilt changes as it is declared to."""
    return getattr(feature, frame.map) if frame.map and is_opaque(frame, feature.name, owner) else 1


def _declared(frame: Frame, name: str) -> Objects:
    if name not in frame.vocabulary.objects:
        raise InputError(f"'{name}' is not under `objects`.{suggest(name, frame.vocabulary.objects)}")
    return objects(frame.named(name))


def _leading(frame: Frame, slots: Slots) -> Mapping[str, Array]:
    """The fields of the leading objects, as (events, count)."""
    found = _declared(frame, slots.name)
    lists = as_list(found, frame.size, slots.name).lists
    assert lists is not None
    present = np.arange(slots.count) < lists.counts[:, None]
    starts = np.arange(frame.size) if found.lists is None else lists.offsets[:-1]
    rows = (starts[:, None] + np.arange(slots.count)).ravel()

    def padded(text: str, values: Column) -> Array:
        taken = values.take(rows)
        flaws = None if taken.flaws is None else taken.flaws * present.ravel()
        slot_lists = Lists(np.arange(frame.size + 1) * slots.count)
        checked = frame.finite(text, Column(np.where(present.ravel(), taken.reals, 0.0), slot_lists, flaws))
        frame.require(text, checked)
        return checked.values.reshape(present.shape)

    kinematics = ["px", "py", "pz", "mass"] + ["charge"] * ("charge" in found)
    fields = {name: padded(f"{slots.name}.{name}", found[name]) for name in kinematics}
    for extra in slots.extras:
        values = column(evaluate(extra.name, Inside(frame, slots.name, found)))
        block = padded(extra.name, per_object(values, found, extra.name))
        fields[extra.name] = block * _declared_sign(frame, extra, slots.name)
    return {**fields, "present": present}


def charged_inputs(frame: Frame, recipe: Recipe) -> dict[str, bool]:
    """Whether each object that a network takes has a charge."""
    with suppress(NoEvents):
        names = {name for inputs in recipe.request.inputs.values() for name in inputs.objects}
        return {name: "charge" in _declared(frame, name) for name in sorted(names)}
    return {}
