"""One loop over arrays in machine code. It holds only operations that IEEE 754 rounds exactly."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from hepuq.core import INDEX, Routine
from hepuq.reconstruction._arrays import Array
from hepuq.reconstruction._fusion.graph import EVENTS, LANES, Node

_BYTE, _DOUBLE = ir.IntType(8), ir.DoubleType()
_NUMBERS, _TRUTHS = ir.VectorType(_DOUBLE, LANES), ir.VectorType(ir.IntType(1), LANES)

_OPERATIONS: dict[tuple[object, str], Callable[..., Any]] = {
    (np.add, "ff"): lambda code, a, b: code.builder.fadd(a, b),
    (np.subtract, "ff"): lambda code, a, b: code.builder.fsub(a, b),
    (np.multiply, "ff"): lambda code, a, b: code.builder.fmul(a, b),
    (np.divide, "ff"): lambda code, a, b: code.builder.fdiv(a, b),
    (np.negative, "f"): lambda code, a: code.builder.fneg(a),
    (np.absolute, "f"): lambda code, a: code.intrinsic("fabs", a),
    (np.sqrt, "f"): lambda code, a: code.intrinsic("sqrt", a),
    (np.less, "ff"): lambda code, a, b: code.builder.fcmp_ordered("<", a, b),
    (np.less_equal, "ff"): lambda code, a, b: code.builder.fcmp_ordered("<=", a, b),
    (np.equal, "ff"): lambda code, a, b: code.builder.fcmp_ordered("==", a, b),
    (np.greater, "ff"): lambda code, a, b: code.builder.fcmp_ordered(">", a, b),
    (np.bitwise_and, "bb"): lambda code, a, b: code.builder.and_(a, b),
    (np.where, "bff"): lambda code, condition, a, b: code.builder.select(condition, a, b),
}
"""By numpy's function and the kinds of its arguments: floats or booleans."""


def can_compute(node: Node) -> bool:
    return node.example.shape[-1] == EVENTS and (node.function, _kinds(node)) in _OPERATIONS


def _kinds(node: Node) -> str:
    return "".join(each.example.dtype.kind if isinstance(each, Node) else "f" for each in node.arguments)


class Loop:
    """Computes `nodes` of one shape from the `inputs`, which broadcast to it, and keeps those that are `outputs`."""

    def __init__(self, inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> None:
        self._leading, self._types = nodes[0].example.shape[:-1], [node.example.dtype for node in outputs]
        self._shapes = [(node.example.shape[:-1], node.example.shape[-1] == EVENTS) for node in inputs]
        self._function = _Writer(self._leading, [*inputs, *outputs]).written(nodes)

    def __call__(self, events: int, *inputs: Array) -> list[Array]:
        if events < LANES or any(
            array.shape != (*leading, events if varies else 1)
            for array, (leading, varies) in zip(inputs, self._shapes, strict=True)
        ):
            raise ValueError("A loop checks no bounds, and these are not the shapes that it was written for.")
        outputs = [np.empty((*self._leading, events), kind) for kind in self._types]
        arrays = [*map(np.ascontiguousarray, inputs), *outputs]
        self._function(events, *[array.ctypes.data for array in arrays])
        return outputs


class _Writer:
    """Its routine takes the number of events and the address of each of the `stored` nodes. It goes through the rows
    of the leading axes, and along each in steps of `LANES`. The last step overlaps the one before."""

    def __init__(self, leading: tuple[int, ...], stored: Sequence[Node]) -> None:
        self.code, self.leading, self.stored = Routine(1 + len(stored)), leading, stored
        self.events, *self.addresses = self.code.arguments

    def written(self, nodes: Sequence[Node]) -> Callable[..., None]:
        code = self.code
        with code.loop(INDEX(math.prod(self.leading))) as row:
            rows = {node.number: self._row(node, at, row) for node, at in zip(self.stored, self.addresses, strict=True)}
            with code.loop(self.events, LANES) as start:
                self._step(nodes, rows, code.least(start, code.builder.sub(self.events, INDEX(LANES))))
        return code.compiled()

    def _step(self, nodes: Sequence[Node], rows: dict[int, Any], start: Any) -> None:
        values, builder = dict[int, Any](), self.code.builder

        def value(argument: Any) -> Any:
            if not isinstance(argument, Node):
                return _NUMBERS(float(argument))
            if argument.number not in values:
                values[argument.number] = self._load(argument, rows[argument.number], start)
            return values[argument.number]

        for node in nodes:
            found = _OPERATIONS[node.function, _kinds(node)](self.code, *map(value, node.arguments))
            values[node.number] = found
            if node.number in rows:
                place = self.code.pointer(rows[node.number], _element(node), start, LANES)
                builder.store(builder.zext(found, place.type.pointee) if found.type == _TRUTHS else found, place, 1)

    def _row(self, node: Node, address: Any, row: Any) -> Any:
        """The address at which this row of the loop starts in an array."""
        builder, (*leading, last) = self.code.builder, node.example.shape
        stride = builder.mul(self.events if last == EVENTS else INDEX(1), INDEX(node.example.itemsize))
        for own, whole in zip(leading[::-1], self.leading[::-1], strict=False):
            if own > 1:
                address = builder.add(address, builder.mul(builder.urem(row, INDEX(whole)), stride))
                stride = builder.mul(stride, INDEX(own))
            row = builder.udiv(row, INDEX(whole))
        return address

    def _load(self, node: Node, row: Any, start: Any) -> Any:
        code, builder = self.code, self.code.builder
        if node.example.shape[-1] == EVENTS:
            loaded = builder.load(code.pointer(row, _element(node), start, LANES), align=1)
        else:
            loaded = code.repeated(builder.load(code.pointer(row, _element(node), INDEX(0))), LANES)
        return builder.trunc(loaded, _TRUTHS) if node.example.dtype == bool else loaded


def _element(node: Node) -> Any:
    return _BYTE if node.example.dtype == bool else _DOUBLE
