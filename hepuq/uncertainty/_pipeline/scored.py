"""Events as a pipeline takes them, and what it says about them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, as_array, as_vector, column_names
from hepuq.uncertainty._arrays import Flags, Floats, Indices, model_inputs, rows_of
from hepuq.uncertainty._conformal.intervals import Intervals
from hepuq.uncertainty._conformal.sets import Sets


@dataclass(frozen=True, eq=False)
class Scored:
    """Events with a model's output, one row each. `events[mask]` selects rows."""

    ids: ArrayLike
    """Whole numbers that identify the events. An event and its mirror image share one."""
    scores: ArrayLike
    targets: ArrayLike | None = None
    weights: ArrayLike | None = None
    features: ArrayLike | None = None
    """For the gate, learnt widths and density ratios. They must be even for a CP-odd score: see `even_features`."""
    categories: ArrayLike | None = None
    """For Mondrian intervals or sets. They must be even for a CP-odd score."""
    quantiles: ArrayLike | None = None
    """(events, 2), for conformalised quantile regression."""

    def __post_init__(self) -> None:
        lengths = {name: len(values) for name, values in self._columns().items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"The columns have different lengths, {lengths}; pass one row per event in each.")

    def __getitem__(self, rows: Flags | Indices) -> "Scored":
        rows = as_array(rows, "rows") if hasattr(rows, "shape") else rows
        columns = {name: values[rows] for name, values in self._columns().items()}
        if column_names(self.features):  # a data frame keeps its names
            columns["features"] = rows_of(model_inputs(self.features, "features"), rows)
        return Scored(**columns)

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        """The rows of all `parts`, which have the same columns."""
        columns = [part._columns() for part in parts]
        return cls(**{name: np.concatenate([part[name] for part in columns]) for name in columns[0]})

    def column(self, name: str, purpose: str) -> NDArray[Any]:
        """A column that `purpose` cannot do without."""
        if getattr(self, name) is None:
            raise InputError(f"{purpose} needs `{name}`; pass them to Scored.")
        return self._columns()[name]

    def _columns(self) -> dict[str, NDArray[Any]]:
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.atleast_1d(as_array(values, name)) for name, values in given.items() if values is not None}


@dataclass(frozen=True, eq=False)
class Assessment:
    """A pipeline's answer for each event. Nothing is claimed for a gated one: it gets (-inf, inf), or every class."""

    scores: Floats
    """Calibrated scores; probabilities for a classifier."""
    gated: Flags
    gate_scores: Floats | None
    intervals: Intervals | None
    sets: Sets | None


def identifiers(ids: ArrayLike) -> NDArray[np.uint64]:
    array = as_vector(as_array(ids, "ids"))
    if array.size and (array.dtype.kind not in "iu" or array.ndim != 1):
        raise InputError(f"ids have type {array.dtype} and shape {array.shape}; pass one whole number per event.")
    return array.astype(np.uint64)


def uniforms(ids: ArrayLike, seed: int) -> Floats:
    """A number in [0, 1) for each event that depends only on its id and the seed (the SplitMix64 finaliser)."""
    z = identifiers(ids) + np.uint64((int(seed) + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53)
