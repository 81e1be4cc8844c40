"""Values of an expression for many events: one per event, or one per object.

Per-object values are flat arrays with shared offsets, so that every operation is one numpy call.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError

Array: TypeAlias = NDArray[Any]

# Flaws, in order of severity. An absent value (the second jet of an event with one) fails a cut. An undefined one
# (the root of a negative number) is an error, unless a guard such as `x > 0 && ...` discards it first. A
# rejected one is undefined because a correction does not cover its inputs.
ABSENT = np.uint8(1)
UNDEFINED = np.uint8(2)
REJECTED = np.uint8(3)

STORED = "file"


class Head(NamedTuple):
    """The origin of the first objects of other lists, which keep their places."""

    whole: Hashable
    end: object


@dataclass(frozen=True, eq=False)
class Lists:
    """How a flat array divides into events.

    `origin` names the choice and order of the objects. Lists of equal lengths but different origins, such as jets
    as stored and jets sorted by pT, must never be combined element by element.
    """

    offsets: Array
    origin: Hashable = STORED
    source: tuple[Lists, Array] | None = None
    """The lists that these objects were taken from, and their indices there."""

    @classmethod
    def of(cls, counts: Array, origin: Hashable, source: tuple[Lists, Array] | None = None) -> Lists:
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        return cls(offsets, origin, source)

    @property
    def events(self) -> int:
        return len(self.offsets) - 1

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def counts(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def parents(self) -> Array:
        """The event of each object."""
        return np.repeat(np.arange(self.events), self.counts)

    @cached_property
    def positions(self) -> Array:
        """The place of each object in its event."""
        return np.arange(self.size) - self.offsets[self.parents]

    @property
    def numbering(self) -> Hashable:
        """Lists that share this give an object the same place."""
        return self.origin.whole if isinstance(self.origin, Head) else self.origin

    @cached_property
    def stored_positions(self) -> Array | None:
        """The place of each object in the file's list, unless it was merged with others or made by a hook."""
        if self.origin == STORED:
            return self.positions
        if self.source is None or (positions := self.source[0].stored_positions) is None:
            return None
        return np.asarray(positions[self.source[1]])

    def total(self, values: Array) -> Array:
        if values.dtype.kind == "f":
            return np.bincount(self.parents, values, self.events).astype(np.float64, copy=False)
        running = np.zeros(self.size + 1, np.int64)
        np.cumsum(values, out=running[1:])
        return np.diff(running[self.offsets])

    def fold(self, operation: np.ufunc, values: Array, empty: Any) -> Array:
        result = np.full(self.events, empty, values.dtype)
        filled = self.counts > 0
        result[filled] = operation.reduceat(values, self.offsets[:-1][filled])
        return result

    def where(self, keep: Array, origin: Hashable) -> tuple[Lists, Array]:
        """The lists of the objects that pass, and their indices."""
        rows = np.flatnonzero(keep)
        return Lists.of(self.total(keep), origin, (self, rows)), rows

    def narrow(self, events: Array) -> tuple[Lists, Array]:
        """The lists of some events, and the indices of their objects."""
        counts = self.counts[events]
        rows = np.arange(counts.sum()) + np.repeat(self.offsets[events] - np.cumsum(counts) + counts, counts)
        return Lists.of(counts, self.origin, None if self.source is None else (self, rows)), rows


@dataclass(frozen=True, eq=False)
class Column:
    """float64, int64, bool or str values; per object when there are `lists`. Flawed entries hold arbitrary values."""

    values: Array
    lists: Lists | None = None
    flaws: Array | None = None
    numbering: Hashable = None
    """As an index, that of the lists whose places it counts: the file's for a stored value. None fits any list."""

    def take(self, index: Array, lists: Lists | None = None, flaws: Array | None = None) -> Column:
        """The entries at `index`, which may point anywhere for the entries that `flaws` marks."""
        if not len(self.values):
            return Column(np.zeros(len(index), self.values.dtype), lists, flaws, self.numbering)
        own = None if self.flaws is None else self.flaws.take(index, mode="clip")
        return Column(self.values.take(index, mode="clip"), lists, worst([own, flaws]), self.numbering)

    def narrow(self, events: Array) -> Column:
        if self.lists is None:
            return self.take(events)
        lists, index = self.lists.narrow(events)
        return self.take(index, lists)

    def spread(self, lists: Lists | None) -> Column:
        """Repeat a per-event value for each object."""
        if lists is None or self.lists is not None:
            return self
        if self.flaws is None and self.values.strides == (0,) and len(self.values):
            return Column(np.broadcast_to(self.values[0], lists.size), lists, None, self.numbering)
        return self.take(lists.parents, lists)

    @property
    def numbers(self) -> Array:
        """The values for arithmetic, in which `True + True` is 2."""
        if self.values.dtype.kind == "U":
            raise InputError("Text can only be compared with other text.")
        return self.values.astype(np.int64) if self.values.dtype == bool else self.values

    @property
    def reals(self) -> Array:
        return self.numbers.astype(np.float64, copy=False)

    @property
    def truth(self) -> Array:
        return self.values if self.values.dtype == bool else self.numbers != 0

    @property
    def passes(self) -> Array:
        """True where the value is known to be true."""
        return self.truth if self.flaws is None else self.truth & (self.flaws == 0)

    def marked(self, flaw: np.uint8) -> Array:
        if self.flaws is None:
            return np.zeros(len(self.values), bool)
        return np.asarray(self.flaws >= flaw if flaw == UNDEFINED else self.flaws == flaw)


def constant(value: Any, events: int) -> Column:
    return Column(np.broadcast_to(np.asarray(value), events))


def flag(condition: Array, flaw: np.uint8) -> Array | None:
    return condition * flaw if condition.any() else None


def worst(flaws: Iterable[Array | None]) -> Array | None:
    present = [each for each in flaws if each is not None]
    return reduce(np.maximum, present) if present else None


def numbering_of(operands: Iterable[Column]) -> Hashable:
    return next((operand.numbering for operand in operands if operand.numbering is not None), None)


def derived(values: Array, operands: Sequence[Column]) -> Column:
    """A result that inherits the flaws of its aligned operands, and is undefined where it is NaN."""
    flaws = worst(operand.flaws for operand in operands)
    if values.dtype.kind == "f" and (fresh := np.isnan(values)).any():
        flaws = fresh * UNDEFINED if flaws is None else np.where(fresh & (flaws == 0), UNDEFINED, flaws)
    return Column(values, operands[0].lists, flaws)


def common_lists(candidates: Iterable[Lists | None]) -> Lists | None:
    found = [lists for lists in candidates if lists is not None]
    for other in found[1:]:
        if other is not found[0] and (
            other.origin != found[0].origin or not np.array_equal(other.offsets, found[0].offsets)
        ):
            raise InputError(
                "This combines two different lists of objects, element by element. (Declared objects are cut and "
                "sorted, so they do not line up with raw branches either.) Pick one (`jet[0]`), reduce one "
                "(`max(jet.pt)`), or use `min_delta_r(jet, lep)`."
            )
    return found[0] if found else None


def align(columns: Sequence[Column]) -> list[Column]:
    lists = common_lists(column.lists for column in columns)
    return [column.spread(lists) for column in columns]


def _widen(values: Array) -> Array:
    """Single precision loses the mass of two collinear muons, and unsigned differences wrap around."""
    if values.dtype.kind in "bU":
        return values
    if values.dtype.kind not in "iuf" or values.ndim != 1:
        raise InputError("it holds neither numbers nor text")
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)


def from_awkward(array: ak.Array, origin: Hashable = STORED) -> Column:
    """Numbers or text, one per event or one list per event. None becomes absent, and a list that is None empty."""
    layout, lists = array.layout, None
    if layout.fields or layout.purelist_depth > 2:
        raise InputError(f"its type, {array.type.content}, is neither a value nor a list of values per event")
    if isinstance(layout, ak.contents.ListOffsetArray) and layout.content.is_numpy and layout.purelist_depth == 2:
        offsets = np.asarray(layout.offsets.data, np.int64)
        return Column(_widen(layout.content.data[offsets[0] : offsets[-1]]), Lists(offsets - offsets[0], origin))
    if layout.purelist_depth == 2:
        lists, array = Lists.of(ak.to_numpy(ak.fill_none(ak.num(array), 0)), origin), ak.flatten(array)
    values = np.asarray(array.layout.data) if array.layout.is_numpy else ak.to_numpy(array)
    if np.ma.isMaskedArray(values):
        return Column(_widen(np.ma.getdata(values)), lists, flag(np.ma.getmaskarray(values), ABSENT))
    return Column(_widen(values), lists)


def to_awkward(column: Column) -> ak.Array:
    """A copy for a hook, with None for absent values and NaN for undefined ones."""
    values = np.array(column.values)
    if (undefined := column.marked(UNDEFINED)).any():
        values = np.where(undefined, np.nan, values)
    absent = column.marked(ABSENT)
    if values.dtype.kind == "f":
        values[absent] = np.nan  # for code that looks under the mask
    flat = ak.mask(values, ~absent) if absent.any() else ak.Array(values)
    return flat if column.lists is None else ak.unflatten(flat, column.lists.counts)
