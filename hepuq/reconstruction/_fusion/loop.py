"""One loop over arrays in machine code, written with LLVM, which numba brings.

It holds only operations that IEEE 754 rounds exactly, and LLVM is not allowed to reorder or to contract them.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir

from hepuq.reconstruction._arrays import Array
from hepuq.reconstruction._fusion.graph import EVENTS, Node

LANES = 8
"""The events that are computed at once, and so the fewest that a loop takes."""

_INDEX, _BYTE, _DOUBLE = ir.IntType(64), ir.IntType(8), ir.DoubleType()
_NUMBERS, _TRUTHS = ir.VectorType(_DOUBLE, LANES), ir.VectorType(ir.IntType(1), LANES)


def _intrinsic(name: str) -> Callable[..., Any]:
    def call(builder: Any, value: Any) -> Any:
        whole, kind = f"llvm.{name}.v{LANES}f64", ir.FunctionType(_NUMBERS, [_NUMBERS])
        return builder.call(builder.module.globals.get(whole) or ir.Function(builder.module, kind, whole), [value])

    return call


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


_OPERATIONS: dict[tuple[object, str], Callable[..., Any]] = {
    (np.add, "ff"): ir.IRBuilder.fadd,
    (np.subtract, "ff"): ir.IRBuilder.fsub,
    (np.multiply, "ff"): ir.IRBuilder.fmul,
    (np.divide, "ff"): ir.IRBuilder.fdiv,
    (np.negative, "f"): ir.IRBuilder.fneg,
    (np.absolute, "f"): _intrinsic("fabs"),
    (np.sqrt, "f"): _intrinsic("sqrt"),
    (np.less, "ff"): _comparison("<"),
    (np.less_equal, "ff"): _comparison("<="),
    (np.equal, "ff"): _comparison("=="),
    (np.greater, "ff"): _comparison(">"),
    (np.bitwise_and, "bb"): ir.IRBuilder.and_,
    (np.where, "bff"): ir.IRBuilder.select,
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
        self._engine = _compiled(_Writer(self._leading).module(inputs, nodes, outputs))
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._function = signature(self._engine.get_function_address("loop"))

    def __call__(self, events: int, *inputs: Array) -> list[Array]:
        if events < LANES or any(
            array.shape != (*leading, events if varies else 1)
            for array, (leading, varies) in zip(inputs, self._shapes, strict=True)
        ):
            raise ValueError("A loop checks no bounds, and these are not the shapes that it was written for.")
        outputs = [np.empty((*self._leading, events), kind) for kind in self._types]
        arrays = [*map(np.ascontiguousarray, inputs), *outputs]
        self._function((ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays]), events)
        return outputs


class _Writer:
    """Writes `loop(addresses, events)`. It goes through the rows of the leading axes, and along each in steps of
    `LANES`. The last step overlaps the one before, so that none is partial."""

    def __init__(self, leading: tuple[int, ...]) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer().as_pointer(), _INDEX])
        self.function, self.leading = ir.Function(ir.Module(), kind, "loop"), leading
        self.addresses, self.events = self.function.args
        self.builder = ir.IRBuilder(self.function.append_basic_block())

    def module(self, inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> str:
        builder = self.builder
        row, end_rows = self._counter(1, _INDEX(math.prod(self.leading)))
        arrays = {node.number: self._row(place, node, row) for place, node in enumerate([*inputs, *outputs])}
        start, end_events = self._counter(LANES, self.events)
        last = builder.sub(self.events, _INDEX(LANES))
        start = builder.select(builder.icmp_signed("<", start, last), start, last)
        values, kept = {}, {node.number for node in outputs}

        def value(argument: Any) -> Any:
            if not isinstance(argument, Node):
                return _NUMBERS(float(argument))
            if argument.number not in values:
                values[argument.number] = self._load(argument, arrays[argument.number], start)
            return values[argument.number]

        for node in nodes:
            values[node.number] = _OPERATIONS[node.function, _kinds(node)](builder, *map(value, node.arguments))
            if node.number in kept:
                self._store(values[node.number], arrays[node.number], start)
        end_events()
        end_rows()
        builder.ret_void()
        return str(self.function.module)

    def _counter(self, step: int, stop: Any) -> tuple[Any, Callable[[], None]]:
        """Opens a loop from 0. Returns its counter, and the function that closes it."""
        builder, before, body = self.builder, self.builder.block, self.function.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        counter = builder.phi(_INDEX)
        counter.add_incoming(_INDEX(0), before)

        def close() -> None:
            following, after = builder.add(counter, _INDEX(step)), self.function.append_basic_block()
            counter.add_incoming(following, builder.block)
            builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
            builder.position_at_end(after)

        return counter, close

    def _row(self, place: int, node: Node, row: Any) -> Any:
        """The address at which this row of the loop starts in an array."""
        builder, offset, (*leading, last) = self.builder, _INDEX(0), node.example.shape
        stride = self.events if last == EVENTS else _INDEX(1)
        for own, whole in zip(leading[::-1], self.leading[::-1], strict=False):
            if own > 1:
                offset = builder.add(offset, builder.mul(builder.urem(row, _INDEX(whole)), stride))
                stride = builder.mul(stride, _INDEX(own))
            row = builder.udiv(row, _INDEX(whole))
        address = builder.load(builder.gep(self.addresses, [_INDEX(place)]))
        element = _BYTE if node.example.dtype == bool else _DOUBLE
        return builder.gep(builder.bitcast(address, element.as_pointer()), [offset])

    def _lanes(self, row: Any, start: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(row, [start]), ir.VectorType(row.type.pointee, LANES).as_pointer())

    def _load(self, node: Node, row: Any, start: Any) -> Any:
        builder = self.builder
        if node.example.shape[-1] == EVENTS:
            loaded = builder.load(self._lanes(row, start), align=1)
        else:
            first = builder.insert_element(ir.VectorType(row.type.pointee, LANES)(None), builder.load(row), _INDEX(0))
            loaded = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.trunc(loaded, _TRUTHS) if node.example.dtype == bool else loaded

    def _store(self, value: Any, row: Any, start: Any) -> None:
        lanes = self._lanes(row, start)
        self.builder.store(self.builder.zext(value, lanes.type.pointee) if value.type == _TRUTHS else value, lanes, 1)


@cache
def _compiled(module: str) -> Any:
    """The code lives as long as the engine that is returned."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    machine = binding.Target.from_default_triple().create_target_machine(cpu, features, opt=1, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(module), machine)
    engine.finalize_object()
    return engine
