"""Kinematic features that CP, the mirror, beam exchange and rotation about the beam leave unchanged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from hepuq.core import by_name
from hepuq.symmetry import KINEMATICS, Feature, Layout, Slots
from hepuq.uncertainty._arrays import Floats, matrix

# Masses well below this many GeV count as alike, so collinear pairs do not form a long tail of the logarithm.
_SOFT_MASS = 20.0
# Events whose intermediate arrays fit the processor's cache.
_BLOCK = 8192


@dataclass(frozen=True, eq=False)
class EvenFeatures:
    """Named columns, which a gate, a density ratio or a drift test can use without creating an asymmetry."""

    names: tuple[str, ...]
    values: Floats
    single: tuple[bool, ...]
    """Which columns describe one object or one input, rather than how objects relate."""


def even_features(layout: Layout, x: ArrayLike) -> EvenFeatures:
    """Each object's log pT, |eta| and mass; each pair's mass, azimuth and charge product; and the pT balance.

    The pairs and the balance reveal events whose objects are each ordinary but do not belong together. An event and
    its image give the same bits. No feature has a step, so an image that differs by rounding differs by as little.

    >>> layout = Layout((Slots("lep", 2),))
    >>> x = layout.pack({"lep": {"px": [[30.0, -20.0]], "py": [[0.0, 5.0]], "pz": [[9.0, 1.0]]}})
    >>> np.array_equal(even_features(layout, x).values, even_features(layout, layout.image(x, "cp")).values)
    True
    """
    events = matrix(by_name(x, layout.columns), "x", columns=layout.width)
    parts = [_of_events(layout, events[start : start + _BLOCK]) for start in range(0, max(len(events), 1), _BLOCK)]
    return replace(parts[0], values=np.concatenate([part.values for part in parts]))


def _of_events(layout: Layout, events: Floats) -> EvenFeatures:
    blocks = {
        slots.name: np.ascontiguousarray(events[:, layout.span(slots.name)].T).reshape(
            slots.count, len(slots.fields), -1
        )
        for slots in layout.objects
    }
    objects = [_Object(slots, i, blocks[slots.name][i]) for slots in layout.objects for i in range(slots.count)]
    groups = [(one,) for one in objects] + list(combinations(objects, 2))
    columns = {(name, frozenset(o.name for o in group)): values for group in groups for name, values in _of(group)}
    partners = {one.name: one.partner for one in objects}
    named, single = {}, []
    for (name, members), values in columns.items():
        label, image = _label(name, members), frozenset(partners[member] for member in members)
        if image != members:
            # CP exchanges the two columns, but neither their maximum nor their minimum.
            pick = np.maximum if sorted(members) < sorted(image) else np.minimum
            label, values = f"{pick.__name__[:3]} of {label} and its conjugate", pick(values, columns[name, image])
        named[label] = values
        single.append(len(members) == 1)
    if len(objects) > 1:
        named["pT balance"] = _balance(layout, blocks)
        single.append(False)
    for feature, values in zip(layout.features, events.T[layout.width - len(layout.features) :], strict=True):
        named[f"{feature.name} (input)"] = _evened(feature, values)
        single.append(True)
    return EvenFeatures(tuple(named), np.array(list(named.values())).T, tuple(single))


class _Object:
    def __init__(self, slots: Slots, index: int, fields: Floats) -> None:
        self.slots = slots
        self.name, self.partner = f"{slots.name}[{index}]", f"{slots.partner or slots.name}[{index}]"
        self.present, self.px, self.py, self.pz, self.mass, self.charge = fields[: len(KINEMATICS)]
        self.extras = fields[len(KINEMATICS) :]
        self.pt = np.sqrt(self.px**2 + self.py**2)
        self.energy = np.sqrt(self.pt**2 + self.pz**2 + self.mass**2)


def _of(group: tuple[_Object, ...]) -> Iterator[tuple[str, Floats]]:
    return _of_object(*group) if len(group) == 1 else _of_pair(*group)


def _of_object(one: _Object) -> Iterator[tuple[str, Floats]]:
    yield "log pT", np.log1p(one.pt)
    if not one.slots.transverse:
        yield "presence", one.present
        yield "|eta|", np.arcsinh(np.abs(one.pz) / (one.pt + 1e-6))
        yield "log mass", np.log1p(np.abs(one.mass))
    for extra, values in zip(one.slots.extras, one.extras, strict=True):
        yield f"{extra.name} (input)", _evened(extra, values)


def _of_pair(a: _Object, b: _Object) -> Iterator[tuple[str, Floats]]:
    transverse = a.px * b.px + a.py * b.py
    yield "cos delta phi", transverse / (a.pt * b.pt + 1e-6)
    if a.slots.transverse or b.slots.transverse:
        name, square = "log mT", 2 * (a.pt * b.pt - transverse)
    else:
        name, square = "log pair mass", (a.mass**2 + b.mass**2) + 2 * (a.energy * b.energy - transverse - a.pz * b.pz)
    yield name, a.present * b.present * np.log1p(np.abs(square) / _SOFT_MASS**2) / 2
    if a.slots.charged and b.slots.charged:
        yield "charge product", a.charge * b.charge


def _balance(layout: Layout, blocks: dict[str, Floats]) -> Floats:
    """The size of the vector sum of all transverse momenta."""
    sums = {name: sum(block[:, 1:3]) for name, block in blocks.items()}
    # Adding each object to its partner first keeps the order of the sum, and so its rounding, the same under CP.
    total = np.sum([(sums[s.name] + sums[s.partner or s.name]) / 2 for s in layout.objects], axis=0)
    return np.asarray(np.sqrt(total[0] ** 2 + total[1] ** 2))


def _evened(feature: Feature, values: Floats) -> Floats:
    even = feature.cp == feature.mirror == feature.beam_exchange == 1
    return np.asarray(np.arcsinh(values if even else np.abs(values)))


def _label(name: str, members: frozenset[str]) -> str:
    return f"{name}({', '.join(sorted(members))})"
