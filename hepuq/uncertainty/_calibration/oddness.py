"""Tests whether a score that is called odd behaves so on CP-symmetric events."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats, Indices

FALSE_REFUSALS = 1e-5
_BINS = 8
# A score that vanishes by symmetry is left with rounding, whose sign means nothing.
_ROUNDING = 1e-6


def require_odd(
    name: str, values: Floats, weights: Floats, even: Mapping[str, NDArray[Any]], ids: NDArray[Any] | None = None
) -> None:
    """Refuse `values` whose sign is not a fair coin, overall or given their size or one of the `even` quantities.

    For any weights and any g that CP leaves unchanged, z = sum w g sign / sqrt(sum (w g)^2) exceeds t with a chance
    below 2 exp(-t^2 / 2) (Hoeffding, JASA 58 (1963) 13). Rows with one id are added first: they are not independent.
    """
    size = np.abs(values)
    signed = weights * np.sign(values) * (size > _ROUNDING * size.mean())
    event = None if ids is None else np.unique(ids, return_inverse=True)[1]
    even = {"": size, **even}
    parts = {key: _parts(column) for key, column in even.items()}
    limit = math.sqrt(2 * math.log(2 * sum(2 * cells.max() + 2 for cells in parts.values()) / FALSE_REFUSALS))
    for key, cells in parts.items():
        z = _largest_imbalance(signed, cells, event)
        if z <= limit:
            continue
        cause = (
            f"The sign of the {name} depends on {key}, so that is not even or the model is not odd"
            if key
            else f"The {name} are not odd: their signs do not balance"
        )
        raise InputError(
            f"{cause} ({z:.0f} standard errors). That would fake an asymmetry. Use f(x) - f(CP x) with even features "
            "and categories, or the kind 'value'. If the events themselves are not CP-symmetric, pass symmetric=False."
        )


def _parts(column: NDArray[Any]) -> Indices:
    """Each event's category, or its bin in quantiles."""
    if column.dtype.kind != "f":
        return np.unique(column, return_inverse=True)[1]
    return np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)


def _largest_imbalance(signed: Floats, cells: Indices, event: Indices | None) -> float:
    """The largest |z| in one cell, or in all the cells from some cell upwards."""
    count = cells.max() + 1
    if event is not None:
        # An event and its image may fall either side of an edge by rounding, so both take the cell of one.
        of_event = np.zeros(event.max() + 1, dtype=np.intp)
        of_event[event] = cells
        signed, cells = np.bincount(event, signed), of_event  # type: ignore[assignment]
    sums, squares = (np.bincount(cells, power, count) for power in (signed, signed**2))
    sums, squares = (np.r_[each, each[::-1].cumsum()] for each in (sums, squares))
    return float(np.max(np.abs(sums) / np.sqrt(np.where(squares > 0, squares, np.inf))))
