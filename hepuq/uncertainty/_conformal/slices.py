"""Slices of the events, in each of which coverage can be made to hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from hepuq.core import InputError, as_array
from hepuq.uncertainty._arrays import Flags, Indices, event_weights, finite
from hepuq.uncertainty._storage import Stored
from hepuq.uncertainty._weights import quantile_edges

Slices = Mapping[str, ArrayLike]
"""For each name, whether each event is in that slice. Slices may overlap, and need not cover all events."""

MOST_SLICES = 300


@dataclass(frozen=True)
class Ranges(Stored):
    """Ranges of one quantity, as `slices`. Join those of several quantities with `|`.

    >>> Ranges("pT", (50, 100))([20, 50, 300])
    {'pT < 50': array([ True, False, False]), '50 <= pT < 100': array([False,  True, False]), \
'pT >= 100': array([False, False,  True])}
    """

    name: str
    edges: tuple[float, ...]
    """Where the ranges meet. The outer two are open, and an event on an edge is in the range above it."""

    def __post_init__(self) -> None:
        edges = finite(self.edges, "edges")
        if (np.diff(edges) <= 0).any():
            raise InputError(f"The edges of {self.name} are {edges.tolist()}; they must increase.")
        object.__setattr__(self, "edges", tuple(edges.tolist()))

    @classmethod
    def fit(cls, name: str, values: ArrayLike, weights: ArrayLike | None = None, *, count: int = 10) -> "Ranges":
        """At most `count` ranges of equal weight. If there are no more values than that, each gets its own."""
        x = finite(values, name)
        w = event_weights(weights, len(x))
        if count < 1:
            raise InputError(f"count is {count}; give at least 1.")
        # Values that differ only by rounding must share a range, or an event and its image might not.
        mantissa, exponent = np.frexp(x)
        x = np.ldexp(np.round(mantissa * 2**20), exponent - 20) if np.ptp(x) > 1e-3 * np.abs(x).max() else x
        distinct = np.unique(x)
        edges = (distinct[1:] + distinct[:-1]) / 2 if len(distinct) <= count else quantile_edges(x, w, count)
        return cls(name, tuple(edges.tolist()))

    def __call__(self, values: ArrayLike) -> dict[str, Flags]:
        """Whether each event is in each range. Without edges there are none."""
        index = np.searchsorted(self.edges, finite(values, self.name), side="right")
        return {label: index == k for k, label in enumerate(self.labels)}

    @property
    def labels(self) -> list[str]:
        """With as few digits as tell the edges apart, and at least four."""
        if not self.edges:
            return []
        written = ([f"{edge:.{digits}g}" for edge in self.edges] for digits in range(4, 18))
        edges = next(texts for texts in written if len(set(texts)) == len(texts))
        inner = (f"{low} <= {self.name} < {high}" for low, high in pairwise(edges))
        return [f"{self.name} < {edges[0]}", *inner, f"{self.name} >= {edges[-1]}"]


def slice_names(slices: Slices) -> tuple[str, ...]:
    if not isinstance(slices, Mapping) or not all(isinstance(name, str) for name in slices):
        raise InputError("Pass `slices` as a dict of conditions, such as {'high pT': pt > 200}; see also `Ranges`.")
    if len(slices) > MOST_SLICES:
        raise InputError(f"There are {len(slices)} slices; use at most {MOST_SLICES}.")
    return tuple(slices)


def slice_masks(slices: Slices, names: Sequence[str], rows: int) -> Flags:
    """(events, slices), in the order of `names`."""
    if odd := set(slice_names(slices)) ^ set(names):
        raise InputError(f"The slice {min(odd)!r} is not both in the fit and here; pass the same slices.")
    masks = np.empty((len(names), rows), dtype=bool)
    for mask, name in zip(masks, names, strict=True):
        values = as_array(slices[name], f"The slice {name!r}")
        if values.dtype != bool or values.shape != (rows,):
            values = finite(values, f"The slice {name!r}", rows=rows)
        mask[:] = values == 1
        if np.count_nonzero(values) != np.count_nonzero(mask):
            raise InputError(f"The slice {name!r} must be true or false for each event; cut a quantity into `Ranges`.")
    return masks.T


def rows_of_slices(slices: Slices, chosen: Flags | Indices, rows: int) -> dict[str, Flags]:
    """The same slices for the `chosen` among `rows` events."""
    names = slice_names(slices)
    return {name: mask[chosen] for name, mask in zip(names, slice_masks(slices, names, rows).T, strict=True)}
