"""Weighted simulation as an equivalent number of unweighted events."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.bayes._belief import Array
from hepuq.core import InputError, as_floats, as_vector, warn

NEGATIVE_SIGMAS = 5.0


def event_weights(weights: ArrayLike | None, events: int) -> Array:
    """One finite weight per event; 1 when none are given."""
    values = np.ones(events) if weights is None else as_vector(as_floats(weights, "weights"))
    if values.shape != (events,):
        raise InputError(f"There are {events} events but the weights have shape {values.shape}. Give one per event.")
    if not np.isfinite(values).all():
        raise InputError(f"{np.sum(~np.isfinite(values))} of the weights are not finite. Remove those events.")
    return values


def sums_of_weights(cells: NDArray[np.intp], weights: Array, shape: tuple[int, ...]) -> list[Array]:
    """Tables of sum w and of sum w^2, from each event's position in the flattened table."""
    return [np.bincount(cells, w, math.prod(shape)).reshape(shape).astype(float) for w in (weights, weights**2)]


def effective_counts(sums: Array, squares: Array, *, what: str) -> Array:
    """Rescale sums of weights so that along the last axis they add up to N_eff = (sum w)^2 / sum w^2.

    A category whose signed weights add up to less than zero counts as empty, with a warning: that is the nearest
    possible value. It is refused where chance cannot explain it.

    >>> effective_counts(np.array([6.0, 2.0]), np.array([12.0, 4.0]), what="the example").tolist()
    [3.0, 1.0]
    """
    if (sums < -NEGATIVE_SIGMAS * np.sqrt(squares)).any():
        raise InputError(
            f"Negative weights outweigh positive ones in a category of {what} by more than chance explains. "
            "Give a subtracted sample together with what it is subtracted from, or leave it out."
        )
    if (sums < 0).any():
        warn(
            f"Negative weights outweigh positive ones in {np.sum(sums < 0)} of the categories of {what}, "
            "which count as empty. Merge categories or simulate more events."
        )
    kept = np.maximum(sums, 0)
    total, variance = kept.sum(axis=-1, keepdims=True), squares.sum(axis=-1, keepdims=True)
    counts: Array = kept * np.divide(total, variance, out=np.zeros_like(total), where=variance > 0)
    return counts


def unequal(weights: Array) -> bool:
    """Whether these weights give only a pseudo-posterior: equal ones amount to plain counting."""
    return bool(weights.size and np.ptp(weights) > 0)
