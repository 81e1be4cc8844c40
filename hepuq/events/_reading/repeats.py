"""Grouping rows by a 64-bit key on disk, so that memory does not grow with the number of events."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hepuq.expressions import Array

IN_MEMORY = 500_000
_BLOCK = 250_000
_BITS = 4
_HASH = np.dtype([("key", "u8")])


def note_hashes(path: Path, rows: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(rows.tobytes())


def noted(path: Path, dtype: np.dtype[Any]) -> Iterator[Array]:
    with path.open("rb") as file:
        while block := file.read(dtype.itemsize * _BLOCK):
            yield np.frombuffer(block, dtype)


def _bytes(rows: Array) -> Array:
    """numpy copies records field by field, which is several times slower."""
    return rows.view(f"V{rows.itemsize}")


def by_key(blocks: Iterable[Array], scratch: Path, known_bits: int = 0) -> Iterator[Array]:
    """The rows in batches, each with all rows of its keys. Of one key that fills the memory, the rest is left.

    Too many rows for one batch are divided by the leading bits of their keys.
    """
    blocks, held, size = iter(blocks), [], 0
    while size <= IN_MEMORY and (block := next(blocks, None)) is not None:
        held.append(block)
        size += len(block)
    if size <= IN_MEMORY or known_bits == 64:
        if size:
            yield np.frombuffer(b"".join(_bytes(rows).data for rows in held), held[0].dtype)
        return
    dtype = held[0].dtype
    with TemporaryDirectory(dir=scratch) as folder:
        buckets = [Path(folder, str(index)) for index in range(2**_BITS)]
        for block in chain((held.pop() for _ in range(len(held))), blocks):
            digits = (block["key"] >> np.uint64(64 - known_bits - _BITS)).astype(np.uint8) % 2**_BITS
            ends = np.cumsum(np.bincount(digits, minlength=len(buckets)))
            parts = np.split(_bytes(block).take(np.argsort(digits, kind="stable")), ends[:-1])
            for bucket, part in zip(buckets, parts, strict=True):
                note_hashes(bucket, part)
        for bucket in buckets:
            yield from by_key(noted(bucket, dtype), scratch, known_bits + _BITS)


def count_repeats(paths: Sequence[Path]) -> int:
    """How many of the noted hashes repeat an earlier one."""
    if not (paths := [path for path in paths if path.exists()]):
        return 0
    batches = by_key((block for path in paths for block in noted(path, _HASH)), paths[0].parent)
    distinct = sum(1 + int(np.count_nonzero(np.diff(np.sort(rows["key"])))) for rows in batches)
    return sum(path.stat().st_size for path in paths) // _HASH.itemsize - distinct
