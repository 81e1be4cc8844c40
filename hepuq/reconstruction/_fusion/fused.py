"""The decorator that compiles a function of arrays."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import is_dataclass
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from hepuq.reconstruction._arrays import Array
from hepuq.reconstruction._fusion.graph import EVENTS, LANES, Node

Function = TypeVar("Function", bound=Callable[..., Any])

PATIENCE = 500_000
"""The size of the largest array, summed over calls, up to which numpy takes less time than compiling does."""


def fused(function: Function) -> Function:
    """Compile a function once it has been given enough work. That changes no bit of its results.

    numpy spends most of its time in writing each intermediate array to memory, where a loop keeps them in registers.
    Arguments and results may be arrays with the events on the last axis, constants, and tuples, lists, dicts and
    dataclasses of those. Arguments go by position.
    """
    work, compiled = Counter[Hashable](), dict[Hashable, Callable[[int, list[Array]], Any]]()

    @wraps(function)
    def call(*arguments: Any) -> Any:
        arrays: list[Array] = []
        form = _taken_apart(arguments, arrays)
        if not (events := _events(arrays)):
            return function(*arguments)
        key = form, tuple((array.dtype, *array.shape[:-1], min(array.shape[-1], EVENTS)) for array in arrays)
        if key not in compiled:
            if work[key] < PATIENCE:
                _taken_apart(result := function(*arguments), arrays)
                work[key] += max(array.size for array in arrays)
                return result
            compiled[key] = _compiled(function, form, arrays)
        return compiled[key](events, arrays)

    return cast(Function, call)


def _events(arrays: list[Array]) -> int:
    """Their number, or 0 if a loop cannot take these arrays."""
    if not all(type(array) is np.ndarray and array.ndim and array.dtype in (np.float64, bool) for array in arrays):
        return 0
    lengths = {array.shape[-1] for array in arrays} - {1}
    return max(lengths) if len(lengths) == 1 and max(lengths) >= LANES else 0


def _compiled(function: Callable[..., Any], form: Any, arrays: list[Array]) -> Callable[[int, list[Array]], Any]:
    from hepuq.reconstruction._fusion.program import Program  # it loads LLVM

    inputs, outputs = [Node(array[..., :EVENTS].copy()) for array in arrays], list[Array]()
    result = _taken_apart(function(*_put_together(form, iter(inputs))), outputs)
    program = Program(inputs, list(map(Node.given, outputs)))
    return lambda events, given: _put_together(result, iter(program(events, given)))


def _taken_apart(value: Any, arrays: list[Array]) -> Any:
    """The form of a value: its type, its keys and its parts. Its arrays are moved to a list, and leave None."""
    if hasattr(value, "__array_ufunc__"):
        arrays.append(value)
        return None
    if isinstance(value, tuple | list):
        return type(value), None, tuple([_taken_apart(each, arrays) for each in value])
    if is_dataclass(value):
        return type(value), (), tuple([_taken_apart(getattr(value, key), arrays) for key in value.__dataclass_fields__])
    if isinstance(value, dict):
        return dict, tuple(value), tuple([_taken_apart(each, arrays) for each in value.values()])
    return None, None, value


def _put_together(form: Any, arrays: Iterator[Array]) -> Any:
    if form is None:
        return next(arrays)
    kind, keys, content = form
    if kind is None:
        return content
    parts = [_put_together(each, arrays) for each in content]
    return kind(parts) if keys is None else dict(zip(keys, parts, strict=True)) if kind is dict else kind(*parts)
