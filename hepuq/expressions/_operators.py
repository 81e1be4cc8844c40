"""Arithmetic, comparisons and three-valued logic on columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial

import numpy as np

from hepuq.core import InputError
from hepuq.expressions._column import (
    ABSENT,
    STORED,
    UNDEFINED,
    Array,
    Column,
    Lists,
    align,
    common_lists,
    derived,
    flag,
    numbering_of,
    worst,
)
from hepuq.expressions._objects import Group, Objects, Value, add, scale

_COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_EXACT = {"+": np.add, "-": np.subtract, "*": np.multiply}
_REAL = {"/": np.divide, "**": np.power, "^": np.power}
_DIVISIONS = {"//": np.floor_divide, "%": np.mod}
_BITS = {"&": np.bitwise_and, "|": np.bitwise_or, "<<": np.left_shift, ">>": np.right_shift}
_ON_TRIAL: ContextVar[bool] = ContextVar("_ON_TRIAL", default=False)


def column(value: Value) -> Column:
    if isinstance(value, Objects):
        raise InputError(f"{value.label} is an object, where a number is needed. Take a field (`.pt`), or `count` it.")
    if isinstance(value, Group):
        raise InputError(f"{value.label} returns several results. Name one of: {', '.join(value.members)}.")
    return value


def objects(value: Value) -> Objects:
    if not isinstance(value, Objects):
        raise InputError("An object or four-vector is needed here, such as `lep[0]`, not a number.")
    return value


def integers(operand: Column, purpose: str) -> Array:
    if operand.numbers.dtype.kind != "i":
        raise InputError(f"{purpose} needs integers. Convert with `int(...)`.")
    return operand.numbers


def _exact(operation: np.ufunc, left: Array, right: Array) -> Array:
    """Integer results, so that event numbers keep their last digits, unless they would wrap around."""
    if left.dtype.kind == right.dtype.kind == "i":
        rough = operation(left, right, dtype=np.float64)
        if np.abs(rough).max(initial=0) >= 2.0**63:
            return np.asarray(rough)
    return np.asarray(operation(left, right))


def arithmetic(sign: str, first: Column, second: Column) -> Column:
    left, right = operands = align([first, second])
    if sign in _EXACT:
        result = derived(_exact(_EXACT[sign], left.numbers, right.numbers), operands)
        return result if sign == "*" else replace(result, numbering=numbering_of(operands))
    if sign in _REAL:
        return derived(_REAL[sign](left.reals, right.reals), operands)
    if sign in _DIVISIONS:
        by_zero = Column(right.values, right.lists, flag(~right.truth & ~right.marked(ABSENT), UNDEFINED))
        return derived(_DIVISIONS[sign](left.numbers, right.numbers), [*operands, by_zero])
    if sign in "&|" and left.values.dtype == right.values.dtype == bool:
        return logic(sign * 2, operands)
    return derived(_BITS[sign](integers(left, f"`{sign}`"), integers(right, f"`{sign}`")), operands)


def binary(sign: str, left: Value, right: Value) -> Value:
    if isinstance(left, Objects) and isinstance(right, Objects) and sign in ("+", "-"):
        return add(left, right, 1 if sign == "+" else -1)
    if isinstance(left, Objects) and sign == "/":
        divisor = column(right)
        return scale(left, derived(1 / divisor.reals, [divisor]))
    if isinstance(left, Objects) != isinstance(right, Objects) and sign == "*":
        return scale(left, column(right)) if isinstance(left, Objects) else scale(objects(right), column(left))
    return arithmetic(sign, column(left), column(right))


def prefix(sign: str, value: Value) -> Column:
    operand = column(value)
    if sign == "!" or (sign == "~" and operand.values.dtype == bool):
        return derived(~operand.truth, [operand])
    if sign == "~":
        return derived(~integers(operand, "`~`"), [operand])
    return derived(-operand.numbers if sign == "-" else operand.numbers, [operand])


def compare(sign: str, first: Column, second: Column) -> Column:
    left, right = operands = align([first, second])
    if left.values.dtype.kind == right.values.dtype.kind == "U":
        return derived(_COMPARISONS[sign](left.values, right.values), operands)
    result = derived(_COMPARISONS[sign](left.numbers, right.numbers), operands)
    return _guarded(sign, left, right, result) if _ON_TRIAL.get() else result


@contextmanager
def trial() -> Iterator[None]:
    """Evaluate with suspected placeholders masked, except in comparisons that test for them."""
    token = _ON_TRIAL.set(True)
    try:
        yield
    finally:
        _ON_TRIAL.reset(token)


def _guarded(sign: str, left: Column, right: Column, result: Column) -> Column:
    """A comparison's result, known for masked values if it singles them out, as `x > -900` and `x == 5` do."""
    quantity, limit = (left, right) if right.flaws is None else (right, left)
    masked = result.marked(ABSENT)
    if limit.flaws is not None or not masked.any():
        return result
    value, threshold = quantity.reals[masked], limit.reals[masked]
    if sign in ("==", "!="):
        known = (value == threshold) | (sign == "==") if np.ptp(limit.reals) == 0 else np.zeros(len(value), bool)
    else:
        real = result.truth[quantity.marked(np.uint8(0))]
        apart = np.where(result.truth[masked], not real.any(), real.all())
        known = apart & np.where(value < 0, threshold <= 0, threshold >= value / 20)
    flaws = np.array(result.flaws)
    flaws[np.flatnonzero(masked)[known]] = 0
    return Column(result.values, result.lists, flaws)


def logic(sign: str, columns: Sequence[Column]) -> Column:
    """Kleene's logic: one false operand settles `&&`, and one true operand `||`, whatever is wrong with the others."""
    operands = align(columns)
    settling = sign == "||"
    settled = np.zeros(len(operands[0].values), bool)
    for operand in operands:
        hit = operand.truth == settling
        settled |= hit if operand.flaws is None else hit & (operand.flaws == 0)
    flaws = worst(operand.flaws for operand in operands)
    return Column(settled == settling, operands[0].lists, None if flaws is None else flaws * ~settled)


def pick(items: Column | Objects, index: Column, *, from_end: bool = False) -> Column | Objects:
    """The items at these places in their events. A computed -1 is absent: it is how files say that nothing matched."""
    place = integers(index, "An index")
    lists = items.lists or Lists(np.arange((index.lists.events if index.lists else len(place)) + 1))
    if items.lists is not None and index.numbering not in (None, lists.numbering):
        return _follow(items, lists, index)
    starts, counts = lists.offsets[:-1], lists.counts
    if index.lists is not None:
        starts, counts = starts[index.lists.parents], counts[index.lists.parents]
    place = place + counts if from_end else place
    return items.take(starts + place, index.lists, worst([index.flaws, flag((place < 0) | (place >= counts), ABSENT)]))


def _follow(items: Column | Objects, lists: Lists, index: Column) -> Column | Objects:
    """The items that stood at these places in the file, before cuts and sorting. Those that were cut are absent."""
    if index.numbering != STORED or (positions := lists.stored_positions) is None:
        raise InputError(
            "This index counts places in one list and is used on another, whose objects were merged, cut or sorted "
            "otherwise. Use a stored index on raw branches or on objects from one collection, and argmin or argmax "
            "on their own list. If it does count places in this list, write `1 * index`."
        )
    width = int(positions.max(initial=0)) + 1
    keys = lists.parents * width + positions
    order = np.argsort(keys)
    place = index.numbers
    wanted = (np.arange(lists.events) if index.lists is None else index.lists.parents) * width + place
    rows = Column(order).take(np.searchsorted(keys[order], wanted)).values
    found = (place >= 0) & (place < width) & (Column(keys).take(rows).values == wanted) & (lists.size > 0)
    return items.take(rows, index.lists, worst([index.flaws, flag(~found, ABSENT)]))


def _choose_column(condition: Column, first: Column, second: Column) -> Column:
    test, yes, no = align([condition, first, second])
    if (yes.values.dtype.kind == "U") != (no.values.dtype.kind == "U"):
        raise InputError("Both outcomes of a choice must be numbers, or both text.")
    flaws = _chosen_flaws(test, yes.flaws, no.flaws)
    return Column(np.where(test.truth, yes.values, no.values), test.lists, flaws, numbering_of([yes, no]))


def _chosen_flaws(test: Column, yes: Array | None, no: Array | None) -> Array | None:
    if yes is None and no is None:
        return test.flaws
    flaws = np.where(test.truth, np.uint8(0) if yes is None else yes, np.uint8(0) if no is None else no)
    return flaws if test.flaws is None else np.where(test.flaws > 0, test.flaws, flaws)


def choose(condition: Column, first: Value, second: Value) -> Value:
    """`condition ? first : second`. Flaws of the outcome that is not taken do not matter."""
    if not (isinstance(first, Objects) and isinstance(second, Objects)):
        return _choose_column(condition, column(first), column(second))
    lists = common_lists([condition.lists, first.lists, second.lists])
    test, yes, no = condition.spread(lists), first.spread(lists), second.spread(lists)

    def field(name: str) -> Column:
        return _choose_column(test, yes[name], no[name])

    stored = {name: cache(partial(field, name)) for name in yes.names if name in no}
    return Objects(yes.label, stored, lists, flaws=_chosen_flaws(test, yes.flaws, no.flaws))
