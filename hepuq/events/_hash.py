"""A hash of each event, which decides its fold. Stored networks depend on it, so a version never changes."""

from collections.abc import Iterable

import numpy as np

from hepuq.expressions import Array, Column, Objects

HASH_VERSION = 1


def _mix(words: Array) -> Array:
    """The output function of SplitMix64 (Steele, Lea and Flood, OOPSLA 2014), a bijection of 64-bit words."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _magnitude_bits(values: Array) -> Array:
    # Single precision, so that a copy of the events in another format has the same hashes.
    with np.errstate(over="ignore"):
        return np.abs(values).astype(np.float32).view(np.uint32).astype(np.uint64)


def hash_of_ids(ids: Iterable[Array], events: int) -> Array:
    """
    >>> hex(hash_of_ids([np.array([0])], 1)[0])
    '0xe220a8397b1dcdaf'
    """
    state = np.zeros(events, np.uint64)
    for values in ids:
        state = _mix(state ^ values.astype(np.int64).view(np.uint64))
    return state


def hash_of_magnitudes(columns: Iterable[Array], events: int) -> Array:
    return hash_of_ids(map(_magnitude_bits, columns), events)


def hash_of_objects(collections: Iterable[Objects], events: int) -> Array:
    """From each object's pT and |eta|, added up so that neither their order nor their labels count."""
    state = np.zeros(events, np.uint64)
    for objects in collections:
        fields = [_present(objects[name]) for name in ("pt", "eta") if name in objects]
        words = hash_of_magnitudes(fields, len(fields[0]))
        state += words if objects.lists is None else objects.lists.fold(np.add, words, 0)
    return _mix(state)


def _present(column: Column) -> Array:
    return column.reals if column.flaws is None else np.where(column.flaws == 0, column.reals, 0.0)
