"""Turns what users pass into checked float64 arrays."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, as_array, as_floats, as_number, as_vector

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


def finite(values: ArrayLike, name: str, *, ndim: Collection[int] = (1,), rows: int | None = None) -> Floats:
    """`values` as float64, refused unless they are finite and have the expected shape.

    One column is a vector where a vector is allowed.
    """
    array = as_vector(as_floats(values, name)) if 1 in ndim else as_floats(values, name)
    if array.ndim not in ndim:
        expected = " or ".join(str(n) for n in ndim)
        raise InputError(f"{name} has shape {array.shape}; pass {expected} dimension(s), with one row per event.")
    if rows is not None:
        _require_rows(array, name, rows)
    bad = ~np.isfinite(array)
    if bad.any():
        first = int(np.argwhere(np.atleast_1d(bad))[0, 0])
        raise InputError(
            f"{name} has {int(bad.sum())} NaN or infinite values, first in row {first}; remove those events."
        )
    return array


def matrix(values: ArrayLike, name: str, *, rows: int | None = None, columns: int | None = None) -> Floats:
    """A finite (events, columns) array. A vector is taken as one column."""
    array = finite(values, name, ndim=(1, 2), rows=rows)
    array = array[:, None] if array.ndim == 1 else array
    if columns is not None and array.shape[1] != columns:
        raise InputError(
            f"{name} has {array.shape[1]} columns, but {columns} were used in the fit; pass the same ones."
        )
    return array


def event_weights(weights: ArrayLike | None, rows: int) -> Floats:
    """Signed weights with a positive sum; ones when none are given."""
    if rows == 0:
        raise InputError("There are no events; pass at least one.")
    if weights is None:
        return np.ones(rows)
    array = finite(weights, "weights", rows=rows)
    if array.sum() <= 0:
        raise InputError(f"The {rows} weights sum to {array.sum():.3g}, so they describe no distribution; add events.")
    return array


def class_labels(labels: ArrayLike, classes: int, rows: int) -> Indices:
    """Integer labels from 0 to `classes` - 1."""
    array = finite(labels, "labels", rows=rows)
    bad = ~np.isin(array, np.arange(classes))
    if bad.any():
        raise InputError(f"Found the label {array[bad][0]:g}; label the classes 0 to {classes - 1}.")
    return array.astype(np.intp)


def group_names(groups: ArrayLike, name: str, rows: int) -> NDArray[Any]:
    """One number or string per event."""
    array = as_vector(as_array(groups, name))
    if array.dtype.kind == "f":
        return finite(array, name, rows=rows)
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}; pass one value per event.")
    _require_rows(array, name, rows)
    return array.astype(str) if array.dtype.kind in "OT" else array


def model_inputs(x: Any, name: str) -> Any:
    """What a user's model is handed: a data frame as it is, since the model may pick columns by name; else an array."""
    return x if hasattr(x, "iloc") and hasattr(x, "columns") else as_array(x, name)


def rows_of(inputs: Any, rows: Flags | Indices | slice) -> Any:
    """Rows of `model_inputs`, by position."""
    return getattr(inputs, "iloc", inputs)[rows]


def probabilities(values: ArrayLike) -> Floats:
    """(events, classes) probabilities. A vector is the probability of class 1 of two."""
    array = finite(values, "probabilities", ndim=(1, 2))
    if ((array < 0) | (array > 1)).any():
        raise InputError(f"Probabilities run from {array.min():.3g} to {array.max():.3g}; are they logits?")
    if array.ndim == 1:
        return np.column_stack([1 - array, array])
    if not np.allclose(array.sum(axis=1), 1, atol=1e-4):
        raise InputError("Each row of probabilities must sum to 1; for two classes a plain vector will do.")
    return array


def level(value: float, name: str = "cl") -> float:
    """A fraction strictly between 0 and 1."""
    value = as_number(value, name)
    if not 0 < value < 1:
        raise InputError(f"{name} is {value}; give a fraction between 0 and 1, such as 0.9.")
    return value


def project(rows: Floats, weights: Floats) -> Floats:
    """`rows @ weights`, with each row's result independent of its position and of the other rows.

    BLAS rounds the rows at the edge of a block differently, which would give an event and its mirror image, or one
    event in two chunkings, different last bits.
    """
    result = np.zeros((weights.shape[1], len(rows)))
    for start in range(0, len(rows), 2048):
        block = result[:, start : start + 2048]
        for column, factors in zip(np.ascontiguousarray(rows[start : start + 2048].T), weights, strict=True):
            block += factors[:, None] * column
    return np.ascontiguousarray(result.T)


def _require_rows(array: NDArray[Any], name: str, rows: int) -> None:
    if len(array) != rows:
        raise InputError(f"{name} has {len(array)} rows for {rows} events; pass one per event.")
