"""Evaluation of an expression tree on arrays."""

from itertools import pairwise
from typing import Protocol

import numpy as np

from hepuq.core import InputError
from hepuq.expressions import _operators as operators
from hepuq.expressions._column import ABSENT, UNDEFINED, Column, Head, common_lists, constant, flag
from hepuq.expressions._functions import Function
from hepuq.expressions._objects import Objects, Value
from hepuq.expressions._operators import column
from hepuq.expressions._syntax import Node, parse


class Scope(Protocol):
    """What the names in an expression stand for."""

    @property
    def size(self) -> int: ...

    def lookup(self, path: tuple[str, ...]) -> tuple[Value, int]:
        """The value that a dotted name begins with, and how many of its parts that takes: `Jet.PT` is one branch."""

    def function(self, name: str) -> Function: ...


def evaluate(text: str, scope: Scope) -> Value:
    with np.errstate(all="ignore"):
        return evaluate_tree(parse(text), scope)


def dotted_name(node: Node) -> tuple[str, ...] | None:
    if node.kind == "attribute":
        head = dotted_name(node.operands[0])
        return None if head is None else (*head, node.value)
    return (node.value,) if node.kind == "name" else None


def names_in(text: str) -> set[str]:
    def collect(node: Node) -> set[str]:
        path = dotted_name(node)
        return {".".join(path)} if path else set().union(*map(collect, node.operands))

    return collect(parse(text))


def evaluate_tree(node: Node, scope: Scope) -> Value:
    if node.kind == "constant":
        return constant(node.value, scope.size)
    if path := dotted_name(node):
        value, used = scope.lookup(path)
        for name in path[used:]:
            value = _member(value, name)
        return value
    if node.kind == "part":
        return _part(evaluate_tree(node.operands[0], scope), node)
    if node.kind == "call" and node.value in ("TMath::Pi", "pi") and not node.operands:
        return constant(np.pi, scope.size)
    if node.kind == "call":
        return scope.function(node.value)(node.value, [evaluate_tree(operand, scope) for operand in node.operands])
    return _apply(node, [evaluate_tree(operand, scope) for operand in node.operands])


def _apply(node: Node, values: list[Value]) -> Value:
    match node.kind:
        case "attribute":
            return _member(values[0], node.value)
        case "index":
            return _index(values[0], column(values[1]), node.operands[1])
        case "prefix":
            return operators.prefix(node.value, values[0])
        case "binary":
            return operators.binary(node.value, *values)
        case "choice":
            return operators.choose(column(values[0]), values[1], values[2])
        case "logic":
            return operators.logic(node.value, [column(value) for value in values])
    pairs = pairwise(map(column, values))
    links = [operators.compare(sign, *pair) for sign, pair in zip(node.value, pairs, strict=True)]
    return links[0] if len(links) == 1 else operators.logic("&&", links)


def _member(value: Value, name: str) -> Value:
    if isinstance(value, Column):
        raise InputError(f"A number has no field {name!r}.")
    return value[name]


def _literal(node: Node) -> int | None:
    if node.kind == "prefix" and node.value == "-":
        inner = _literal(node.operands[0])
        return None if inner is None else -inner
    return node.value if node.kind == "constant" and type(node.value) is int else None


def _index(value: Value, index: Column, written: Node) -> Value:
    """One object by its place, or those that pass a cut. Only a literal counts from the end."""
    items = value if isinstance(value, Objects) else column(value)
    if index.values.dtype == bool:
        return filtered(items, index, written)
    if index.lists is not None:
        raise InputError(
            f"`{written}` is a number per object, which could be a flag or an index. Write `[{written} != 0]` to cut "
            f"on it, or `take(..., {written})` to follow it."
        )
    return operators.pick(items, index, from_end=(_literal(written) or 0) < 0)


def filtered(items: Column | Objects, cut: Column, name: object) -> Column | Objects:
    """The objects that pass. A single object that fails becomes absent."""
    if cut.marked(UNDEFINED).any():
        raise InputError(
            f"The cut `{name}` is NaN for some objects, or beyond a correction's range. Guard it, as in `x > 0 && ...`."
        )
    if items.lists is None:
        if cut.lists is not None:
            raise InputError(f"`{name}` has a value per object, but there is only one object per event to cut on.")
        return items.take(np.arange(len(cut.values)), None, flag(~cut.passes, ABSENT))
    common_lists([items.lists, cut.lists])
    lists, rows = items.lists.where(cut.spread(items.lists).passes, (items.lists.origin, str(name)))
    return items.take(rows, lists)


def _part(value: Value, node: Node) -> Value:
    items = value if isinstance(value, Objects) else column(value)
    if items.lists is None:
        raise InputError(f"`{node.operands[0]}` has one value per event, so it cannot be sliced.")
    keep = np.ones(items.lists.size, bool)
    for bound, inside in zip(node.operands[1:], (np.greater_equal, np.less), strict=True):
        if (limit := _literal(bound)) is not None:
            from_end = items.lists.counts[items.lists.parents] if limit < 0 else 0
            keep &= inside(items.lists.positions, limit + from_end)
        elif bound != Node("constant"):
            raise InputError(f"The ends of a slice must be whole numbers, not `{bound}`.")
    start, end = node.operands[1:]
    origin = (items.lists.origin, start, end) if _literal(start) else Head(items.lists.numbering, end)
    lists, rows = items.lists.where(keep, origin)
    return items.take(rows, lists)
