"""Counting repeated event IDs on disk, so that memory does not grow with the number of events."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hepuq.events._column import Array

_BITS = 6


def note_hashes(folder: Path, hashes: Array) -> None:
    """Append hashes to one file for each value of their leading bits."""
    folder.mkdir(parents=True, exist_ok=True)
    ordered = np.sort(hashes)
    bounds = np.searchsorted(ordered, np.arange(1, 2**_BITS, dtype=np.uint64) << np.uint64(64 - _BITS))
    for bucket, part in enumerate(np.split(ordered, bounds)):
        if len(part):
            with (folder / f"hashes-{bucket}").open("ab") as file:
                file.write(part.tobytes())


def count_repeats(folders: Sequence[Path]) -> int:
    """How many of the noted hashes repeat an earlier one."""
    repeats = 0
    for bucket in range(2**_BITS):
        paths = [path for folder in folders if (path := folder / f"hashes-{bucket}").exists()]
        hashes = np.sort(np.concatenate([np.empty(0, np.uint64), *(np.fromfile(path, np.uint64) for path in paths)]))
        repeats += int((hashes[1:] == hashes[:-1]).sum())
    return repeats
