"""Turns what users hold into numpy arrays: lists, data frames and series, awkward arrays and torch tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.core._errors import InputError


def as_array(values: Any, name: str) -> NDArray[Any]:
    """`values` with their own type, and not copied if they are an array. Masked entries are refused."""
    if isinstance(values, list | tuple) and len(values) and (_is_tensor(values[0]) or np.ma.isMA(values[0])):
        values = [as_array(item, name) for item in values]
    if _is_tensor(values):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    try:
        array = np.asanyarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not a full, rectangular array ({error}); give every event its values.") from error
    if np.ma.is_masked(array):
        raise InputError(
            f"{name} has {np.ma.count_masked(array)} masked values; remove those events from every array, or fill them."
        )
    return np.asarray(array)


def as_floats(values: Any, name: str) -> NDArray[np.float64]:
    """`values` as float64, in which unsigned counts do not wrap round and booleans add up.

    >>> float(as_floats(np.uint32(3), "positive") - as_floats(np.uint32(10), "negative"))
    -7.0
    """
    array = as_array(values, name)
    try:
        return array.astype(np.float64, casting="unsafe" if array.dtype.kind == "O" else "same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers, and none may be missing ({error}).") from error


def as_numbers(values: Any, name: str) -> NDArray[np.floating]:
    """Like `as_floats`, but a float32 array keeps its type, so that a memory map is not read."""
    array = as_array(values, name)
    return array if array.dtype.kind == "f" else as_floats(array, name)


def as_vector(array: NDArray[Any]) -> NDArray[Any]:
    """A single column, (events, 1), as (events,). Any other shape stays."""
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def as_number(value: Any, name: str) -> float:
    """One number, read as the decimal that it was written as: widening a float32 level would move a rank.

    >>> as_number(np.float32(0.8), "cl"), float(np.float32(0.8))
    (0.8, 0.800000011920929)
    """
    array = as_array(value, name)
    if array.size != 1:
        raise InputError(f"{name} has shape {array.shape}; give one number.")
    return float(str(array.flat[0])) if array.dtype.kind == "f" else as_floats(array, name).item()


def column_names(values: Any) -> tuple[str, ...]:
    """The names of a data frame's columns; none for anything else."""
    return tuple(map(str, getattr(values, "columns", ())))


def by_name(values: Any, names: Sequence[str]) -> Any:
    """A data frame that has these columns, with them in this order. Anything else stays."""
    given = column_names(values)
    if not names or given == tuple(names) or sorted(given) != sorted(set(names)):
        return values
    return values[[values.columns[given.index(name)] for name in names]]


def _is_tensor(values: Any) -> bool:
    """Without importing torch, which takes seconds."""
    return hasattr(type(values), "detach")
