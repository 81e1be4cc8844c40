"""What a row holds, as a hash, to tell a second copy of an event from another event with the same ID."""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from hepuq.core import InputError
from hepuq.events._formats.source import Source
from hepuq.events._hash import hash_of_ids
from hepuq.expressions import Array, Column, from_awkward

MOST_BRANCHES = 200
WITNESSES, _TRIED = 3, 40
_LOOKED_AT = 5000
_MANY = 10
_AZIMUTH = re.compile(r"(phi|px)\d*$", re.I)


def stored_columns(source: Source, names: Iterable[str], entries: range) -> Iterator[tuple[str, Column]]:
    """Those of the branches that can be read as numbers or text. The analysis does not depend on the others."""
    for name in names:
        with suppress(InputError):
            yield name, from_awkward(source.read(name, entries))


def witnesses(source: Source, entries: range, used: tuple[str, ...]) -> list[str]:
    """A few branches of real numbers. Azimuths of the `used` collections come first, since they are read anyway."""
    order = sorted(source.names, key=lambda name: (not _AZIMUTH.search(name), not name.startswith(used), name))
    columns = stored_columns(source, order[:_TRIED], entries)
    return list(islice((name for name, column in columns if column.values.dtype.kind == "f"), WITNESSES))


def compared_branches(names: Collection[str]) -> list[str]:
    """All of them, or an even spread of a great many."""
    return sorted(names)[:: -(-len(names) // MOST_BRANCHES) or 1]


def _reals(column: Column) -> Array:
    # Single precision, so that a copy in another format is recognised.
    with np.errstate(over="ignore"):
        return np.nan_to_num(column.values.astype(np.float32), posinf=0, neginf=0) + np.float32(0)


def row_hashes(column: Column) -> Array:
    words: Array
    if column.values.dtype.kind == "f":
        words = _reals(column).view(np.uint32)
    elif column.values.dtype.kind in "US":
        texts, index = np.unique(column.values, return_inverse=True)
        words = np.array([zlib.crc32(str(text).encode()) for text in texts], np.int64)[index]
    else:
        words = column.values
    if column.lists is None:
        return np.asarray(words)
    return column.lists.fold(np.add, hash_of_ids([words], len(words)), 0)


def row_sums(column: Column) -> Array | None:
    """One number for each row of a branch of real numbers."""
    if column.values.dtype.kind != "f":
        return None
    values = _reals(column).astype(np.float64)
    return values if column.lists is None else column.lists.total(values)


def chance_of_equality(columns: Sequence[Array]) -> tuple[float, Array | None]:
    """About how likely two unrelated rows are to agree in all columns, and the rows for which that does not hold.

    It rests on the finest column, and the finest one that is no function of it. A row is excepted where one of them
    has a value that many rows share, such as the 0 of an empty list.
    """
    graded = [(_resolution(values[:_LOOKED_AT]), values) for values in columns]
    fine = sorted((pair for pair in graded if pair[0] < 1), key=lambda pair: pair[0])
    if not fine:
        return 1.0, None
    first = fine[0][1]
    second = [values for _, values in fine[1:] if not (_follows(first, values) or _follows(values, first))]
    chosen = [first, *second[:1]]
    # A function of a rounded number looks finer than it is.
    chances = [max(step for step, cause in fine if cause is each or _follows(cause, each)) for each in chosen]
    return float(np.prod(chances)), np.any([_shared_by_many(each) for each in chosen], axis=0)


def _resolution(values: Array) -> float:
    """The chance that two values are equal: the mean of the step between possible values times their density."""
    values = np.sort(values[~_shared_by_many(values)])
    if len(values) <= 2 * _MANY:
        return 1.0
    density = _MANY / len(values) / (values[_MANY:] - values[:-_MANY])
    return float(min(np.mean(_steps(values)[_MANY // 2 : -_MANY // 2] * density), 1))


def _steps(values: Array) -> Array:
    """Of sorted values that may be rounded to some bits, to some decimals, or to multiples of any number."""
    mantissas, exponents = np.frexp(values)
    bits = (mantissas * 2**24).astype(np.int64)
    binary = np.ldexp(np.median(bits & -bits), exponents - 24)
    decimal = next((10.0**-d for d in range(8) if np.allclose(values, values.round(d), rtol=2e-7, atol=0)), 0.0)
    smallest, second = np.sort(np.diff(np.unique(values)))[:2]
    return np.maximum(binary, max(decimal, smallest if second < 1.02 * smallest else 0.0))


def _shared_by_many(values: Array) -> Array:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[index] > _MANY)


def _follows(cause: Array, effect: Array) -> bool:
    _, rows = np.unique(cause[:_LOOKED_AT], return_index=True)
    steps = [np.percentile(np.abs(np.diff(effect[order])), 25) for order in (rows, np.sort(rows))]
    return bool(steps[0] <= 0.3 * steps[1])
