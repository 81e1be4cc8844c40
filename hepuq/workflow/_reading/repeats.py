"""Counting repeated event IDs on disk, so that memory does not grow with the number of events."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hepuq.events._column import Array

IN_MEMORY = 2_000_000
_BLOCK = 250_000
_BITS = 4


def note_hashes(path: Path, hashes: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(hashes.tobytes())


def _blocks(paths: Sequence[Path]) -> Iterator[Array]:
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(8 * _BLOCK):
                yield np.frombuffer(block, np.uint64)


def count_repeats(paths: Sequence[Path], known_bits: int = 0) -> int:
    """How many of the noted hashes repeat an earlier one. Too many to sort are first divided by their leading bits."""
    paths = [path for path in paths if path.exists()]
    total = sum(path.stat().st_size for path in paths) // 8
    if known_bits == 64 or total < 2:
        return max(total - 1, 0)
    if total <= IN_MEMORY:
        hashes, filled = np.empty(total, np.uint64), 0
        for block in _blocks(paths):
            hashes[filled : filled + len(block)] = block
            filled += len(block)
        hashes.sort()
        return int((hashes[1:] == hashes[:-1]).sum())
    with TemporaryDirectory(dir=paths[0].parent) as folder:
        buckets = [Path(folder, str(index)) for index in range(2**_BITS)]
        for block in _blocks(paths):
            digits = (block >> np.uint64(64 - known_bits - _BITS)).astype(np.uint8) % 2**_BITS
            for digit, bucket in enumerate(buckets):
                note_hashes(bucket, block[digits == digit])
        return sum(count_repeats([bucket], known_bits + _BITS) for bucket in buckets)
