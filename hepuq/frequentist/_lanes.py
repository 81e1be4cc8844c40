"""Numba types that hold one number for each of `WIDTH` fits, so that scalar-looking code runs as SIMD instructions.

Loops over a model's sparse tables cannot be vectorised, but every fit walks the same tables. So the vector runs across
fits. Lanes never mix: a fit's result does not depend on its neighbours. LLVM splits the vectors to suit the processor.

| Type | Is | Supports |
|---|---|---|
| lanes | `WIDTH` floats | `+ - * /`, comparisons and `abs`, also with plain numbers; `log`, `exp`, `where` |
| mask | `WIDTH` booleans | `& | ~`, `anywhere` |
| rows | a pointer to lanes | `rows[i]` for all lanes and `rows[i, lane]` for one, without bounds checks |

Numba's cache does not see edits to this file: touch `_kernel.py` after changing it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray

WIDTH = 16
_CACHE_LINE = 64
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INT = ir.IntType(32)


class LanesType(types.Type):
    machine: Any = _VECTOR


class MaskType(types.Type):
    machine: Any = ir.VectorType(ir.IntType(1), WIDTH)


class RowsType(types.Type):
    machine: Any = ir.DoubleType().as_pointer()


@register_model(LanesType)
@register_model(MaskType)
@register_model(RowsType)
class _Machine(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.machine)


LANES, MASK, ROWS = LanesType("lanes"), MaskType("mask"), RowsType("rows")


def allocate(count: int) -> NDArray[np.float64]:
    """Zeroed memory for `count` rows, aligned so that no vector load straddles two cache lines."""
    block = np.zeros(count * WIDTH + _CACHE_LINE // 8)
    skip = -block.ctypes.data % _CACHE_LINE // 8
    return block[skip : skip + count * WIDTH]


def _compiled_only(name: str) -> Any:
    def stub(*_: Any) -> Any:
        raise TypeError(f"{name} exists only in compiled code")

    stub.__name__ = stub.__qualname__ = name
    return stub


rows = _compiled_only("rows")  # rows(memory, first): the caller keeps `memory` alive
spread = _compiled_only("spread")  # spread(number): that number in every lane
where = _compiled_only("where")
anywhere = _compiled_only("anywhere")
log = _compiled_only("log")
exp = _compiled_only("exp")


def _define(function: Any, result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    """Teach numba `function(*arguments) -> result`. A `types.Number` argument reaches `emit` spread over the lanes."""

    class Typing(AbstractTemplate):
        def generic(self, given: tuple[Any, ...], _: Any) -> Any:
            fits = len(given) == len(arguments) and all(map(isinstance, given, arguments))
            return signature(result, *given) if fits else None

    def lower(context: Any, builder: Any, call: Any, values: tuple[Any, ...]) -> Any:
        prepared = []
        for value, kind, declared in zip(values, call.args, arguments, strict=True):
            if declared is types.Number:
                value = _splat(builder, context.cast(builder, value, kind, types.float64))
            elif declared is types.Integer:
                value = context.cast(builder, value, kind, types.intp)
            elif declared is types.BaseTuple:
                pair = zip(cgutils.unpack_tuple(builder, value), kind, strict=True)
                value = [context.cast(builder, item, item_kind, types.intp) for item, item_kind in pair]
            elif declared is types.Array:
                value = context.make_array(kind)(context, builder, value).data
            prepared.append(value)
        outcome = emit(builder, *prepared)
        return context.get_dummy_value() if result is types.none else outcome

    infer_global(function)(Typing)
    lower_builtin(function, *arguments)(lower)


def _splat(builder: Any, number: Any) -> Any:
    single = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), number, _INT(0))
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(_INT, WIDTH), None))


def _instruction(name: str, *leading: str, **options: Any) -> Callable[..., Any]:
    return lambda builder, *operands: getattr(builder, name)(*leading, *operands, **options)


def _intrinsic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), [x])

    return emit


def _address(builder: Any, start: Any, row: Any, lane: Any = None) -> Any:
    """A pointer to a whole row, or to one of its lanes."""
    first = builder.gep(start, [builder.mul(row, row.type(WIDTH))])
    return builder.bitcast(first, _VECTOR.as_pointer()) if lane is None else builder.gep(first, [lane])


def _anywhere(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _define_arithmetic() -> None:
    for pair in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        for name, code in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
            # `contract` allows fused multiply-adds and nothing else: NaN and infinity keep their meaning.
            for function in (getattr(operator, name), getattr(operator, f"i{name}")):
                _define(function, LANES, pair, _instruction(code, flags=("contract",)))
        for name, code in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "==")):
            _define(getattr(operator, name), MASK, pair, _instruction("fcmp_ordered", code))
        _define(where, LANES, (MaskType, *pair), _instruction("select"))
    _define(where, LANES, (MaskType, types.Number, types.Number), _instruction("select"))
    _define(operator.neg, LANES, (LanesType,), _instruction("fneg"))
    for function, name in ((abs, "fabs"), (log, "log"), (exp, "exp")):
        _define(function, LANES, (LanesType,), _intrinsic(name))
    _define(spread, LANES, (types.Number,), lambda _, x: x)
    _define(operator.and_, MASK, (MaskType, MaskType), _instruction("and_"))
    _define(operator.or_, MASK, (MaskType, MaskType), _instruction("or_"))
    _define(operator.invert, MASK, (MaskType,), _instruction("not_"))
    _define(anywhere, types.boolean, (MaskType,), _anywhere)


def _define_memory() -> None:
    row, one = (RowsType, types.Integer), (RowsType, types.BaseTuple)
    _define(rows, ROWS, (types.Array, types.Integer), lambda b, start, i: _address(b, start, i, i.type(0)))
    _define(operator.getitem, LANES, row, lambda b, start, i: b.load(_address(b, start, i), align=8))
    _define(operator.getitem, types.float64, one, lambda b, start, at: b.load(_address(b, start, *at)))
    for kind in (LanesType, types.Number):
        _define(operator.setitem, types.none, (*row, kind), lambda b, p, i, x: b.store(x, _address(b, p, i), align=8))
    _define(
        operator.setitem,
        types.none,
        (*one, types.Number),
        lambda b, start, at, x: b.store(b.extract_element(x, _INT(0)), _address(b, start, *at)),
    )


_define_arithmetic()
_define_memory()
