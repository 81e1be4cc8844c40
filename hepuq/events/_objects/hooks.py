"""Events as a Python hook sees them, and its results as expressions see them."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import awkward as ak
import numpy as np

from hepuq.core import InputError
from hepuq.events._objects.vocabulary import Python
from hepuq.expressions import ABSENT, CARTESIAN, Column, Group, Lists, Objects, Value, derived, from_awkward, to_awkward


class Events:
    """The argument of a hook: `events.lep` is an awkward array of four-vectors; `events["an expression"]` works."""

    def __init__(self, value: Callable[[str], Value], size: int, words: frozenset[str]) -> None:
        self._value, self._size, self._words = value, size, words
        self._lists: list[Lists] = []

    def __len__(self) -> int:
        return self._size

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, expression: str) -> Any:
        return self._exported(self._value(expression))

    def _exported(self, value: Value) -> Any:
        if isinstance(value, Group):
            return ak.zip({name: self._exported(member) for name, member in value.members.items()}, depth_limit=1)
        if value.lists is not None:
            self._lists.append(value.lists)
        return to_awkward(value) if isinstance(value, Column) else _four_vectors(value, self._words)


def _four_vectors(objects: Objects, words: frozenset[str]) -> ak.Array:
    from vector.backends.awkward import behavior

    momentum = ("pt", "eta", "phi", "mass") if "pt" in objects.stored else CARTESIAN
    extras = [name for name in objects.stored if name == "charge" or name in words]
    names = [*momentum, *(name for name in extras if name not in _COORDINATES)]
    absent = objects[momentum[0]].marked(ABSENT)

    def values(name: str) -> ak.Array:
        column = objects[name]
        return to_awkward(Column(column.values, None, None if column.flaws is None else column.flaws * ~absent))

    flat = ak.zip({name: values(name) for name in names}, depth_limit=1, with_name="Momentum4D", behavior=behavior)
    flat = ak.mask(flat, ~absent) if absent.any() else flat
    return flat if objects.lists is None else ak.unflatten(flat, objects.lists.counts)


# The names that `vector` reads as coordinates. A second set beside the first would be taken for the momentum.
_COORDINATES = {*CARTESIAN, *"pt eta phi mass x y z t rho theta tau e E m M p rapidity".split()}  # noqa: SIM905


def call_hook(name: str, hook: Python, value: Callable[[str], Value], size: int) -> Value:
    """Run a hook. It returns numbers, four-vectors, or a dict of those."""
    events = Events(value, size, hook.words)
    return _imported(name, hook.function(events), events)


def _imported(name: str, result: Any, events: Events) -> Value:
    if isinstance(result, Mapping):
        return Group(name, {str(key): _imported(f"{name}.{key}", item, events) for key, item in result.items()})
    if not isinstance(result, ak.Array | np.ndarray) or result.ndim == 0 or len(result) != len(events):
        raise InputError(f"The hook's result '{name}' must be an array with one entry per event, or a dict of those.")
    if all(hasattr(result, axis) for axis in ("x", "y")) or all(hasattr(result, axis) for axis in ("px", "py")):
        return _imported_vectors(name, result)
    array = ak.Array(result)
    if array.fields:
        return _imported(name, {field: array[field] for field in array.fields}, events)
    column = _column(name, array)
    if column.lists is None:
        return column
    # A value for each of the objects that the hook looked at lines up with them.
    same = (lists for lists in events._lists if np.array_equal(lists.offsets, column.lists.offsets))
    return Column(column.values, next(same, column.lists), column.flaws)


def _column(name: str, values: Any) -> Column:
    try:
        column = from_awkward(ak.Array(values), ("hook", name))
    except InputError as error:
        raise InputError(f"The hook's result '{name}' cannot be used: {error.message}.") from None
    return derived(column.values, [column])


def _imported_vectors(name: str, vectors: Any) -> Objects:
    def component(*spellings: str) -> Any:
        return next((getattr(vectors, each) for each in spellings if hasattr(vectors, each)), None)

    px = component("px", "x")
    pz, energy = component("pz", "z"), component("energy", "t")
    arrays = {"px": px, "py": component("py", "y"), "pz": px * 0 if pz is None else pz}
    arrays |= {"mass": px * 0} if energy is None else {"energy": energy}
    arrays |= {field: vectors[field] for field in ak.fields(vectors) if field not in _COORDINATES}
    first = _column(name, px)
    stored = {field: cache(partial(_column, name, values)) for field, values in arrays.items()}
    return Objects(name, stored, first.lists, flaws=first.flaws)
