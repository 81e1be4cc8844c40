"""What each column of a network's input means, and so how each symmetry acts on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, as_floats, as_numbers, as_vector, by_name
from hepuq.symmetry._maps import NEGATED, Map


@dataclass(frozen=True)
class Feature:
    """A quantity that each map multiplies by +1 or -1. In a config, its name is its expression."""

    name: str
    cp: int = 1
    mirror: int = 1
    beam_exchange: int = 1


KINEMATICS = tuple(
    Feature(name, **{map: -1 for map, fields in NEGATED.items() if name in fields})
    for name in ("present", "px", "py", "pz", "mass", "charge")
)


@dataclass(frozen=True)
class Slots:
    """The leading `count` objects of one kind, ordered by pT. The columns of an absent object are all zero."""

    name: str
    count: int
    charged: bool = False
    transverse: bool = False
    """True for missing momentum, which has no pz."""
    extras: tuple[Feature, ...] = ()
    partner: str | None = None
    """The objects that CP turns these into, when they are labelled by charge."""

    @property
    def fields(self) -> tuple[Feature, ...]:
        return KINEMATICS + self.extras


@dataclass(frozen=True)
class Layout:
    """The columns of a flat array of events: each slot's fields in turn, then the event-level features.

    Momenta are Cartesian and in GeV, so every map is a permutation with signs and is exact in floating point.

    >>> layout = Layout((Slots("lep", 1, charged=True),))
    >>> x = layout.pack({"lep": {"px": [[1.0]], "py": [[2.0]], "pz": [[3.0]], "charge": [[1]]}})
    >>> layout.image(x, "cp").tolist()
    [[1.0, -1.0, -2.0, -3.0, 0.0, -1.0]]
    """

    objects: tuple[Slots, ...]
    features: tuple[Feature, ...] = ()

    def __post_init__(self) -> None:
        by_name = {slots.name: slots for slots in self.objects}
        for slots in self.objects:
            if slots.partner is None:
                continue
            other = by_name.get(slots.partner)
            if not other or (other.partner, other.count, other.fields) != (slots.name, slots.count, slots.fields):
                raise InputError(
                    f"CP turns '{slots.name}' into '{slots.partner}', so both must be inputs, with the same number "
                    "of objects and the same features."
                )

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Names such as `lep[0].px`."""
        return (
            *(f"{s.name}[{i}].{field.name}" for s in self.objects for i in range(s.count) for field in s.fields),
            *(feature.name for feature in self.features),
        )

    @property
    def width(self) -> int:
        return len(self.columns)

    def span(self, name: str) -> slice:
        """The columns of one kind of object. They reshape to (events, count, fields)."""
        start = 0
        for slots in self.objects:
            stop = start + slots.count * len(slots.fields)
            if slots.name == name:
                return slice(start, stop)
            start = stop
        raise KeyError(name)

    def action(self, map: Map) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The order and signs with which the image of x is `x[:, order] * signs`."""
        order = np.arange(self.width)
        for slots in self.objects:
            if map == "cp" and slots.partner is not None:
                order[self.span(slots.name)] = np.arange(self.width)[self.span(slots.partner)]
        fields = [field for slots in self.objects for field in slots.fields * slots.count] + list(self.features)
        return order, np.array([getattr(field, map) for field in fields], dtype=np.float64)

    def image(self, x: ArrayLike, map: Map) -> NDArray[np.floating]:
        """The events after CP (p -> -p, q -> -q), the mirror (px -> -px) or beam exchange (py, pz -> -py, -pz)."""
        events = as_numbers(by_name(x, self.columns), "x")
        order, signs = self.action(map)
        return events[..., order] * signs.astype(events.dtype)

    def pack(
        self, objects: Mapping[str, Mapping[str, ArrayLike]], features: Mapping[str, ArrayLike] | None = None
    ) -> NDArray[np.float64]:
        """Build the flat array from `objects[name][field]` of shape (events, count) and `features[name]`.

        `present` defaults to 1, and `pz`, `mass` and `charge` to 0. An object whose `px` is masked is absent.
        """
        defaults = {"present": 1.0, "pz": 0.0, "mass": 0.0, "charge": 0.0}
        event_level, blocks = {} if features is None else features, []
        for slots in self.objects:
            block = _block(slots, {**defaults, **objects[slots.name]})
            blocks.append(block.reshape(len(block), slots.count * len(slots.fields)))
        blocks += [as_vector(as_floats(event_level[f.name], f.name))[:, None] for f in self.features]
        return np.concatenate(blocks, axis=1)


def _block(slots: Slots, given: Mapping[str, ArrayLike]) -> NDArray[np.float64]:
    """(events, count, fields), with zeros for absent objects."""
    columns = {field.name: given[field.name] for field in slots.fields}
    masked = {name: values for name, values in columns.items() if isinstance(values, np.ma.MaskedArray)}
    columns |= {name: values.filled(0) for name, values in masked.items()}
    floats = (as_floats(values, f"{slots.name}.{name}") for name, values in columns.items())
    block = np.stack(np.broadcast_arrays(*floats), axis=-1)
    present = (block[..., 0] > 0) & np.logical_not("px" in masked and masked["px"].mask)
    for name in (name for name, values in masked.items() if (values.mask & present).any()):
        raise InputError(f"{slots.name}.{name} is masked for objects that are present; fill those values.")
    return np.where(present[..., None], block, 0.0)
