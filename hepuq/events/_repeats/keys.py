"""The key by which a second copy of an event is looked for. Keys are grouped on disk, so memory does not grow."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hepuq.events._formats.source import Source
from hepuq.events._hash import hash_of_ids
from hepuq.events._objects.frame import Frame
from hepuq.events._repeats.fingerprint import row_hashes, stored_columns, witnesses
from hepuq.events._selection.cuts import id_values
from hepuq.events._selection.plan import SamplePlan
from hepuq.expressions import Array

IN_MEMORY = 500_000
_BLOCK = 250_000
_BITS = 4
_HASH = np.dtype([("key", "u8")])
KEYED = np.dtype([("key", "u8"), ("content", "u4"), ("entry", "i8")])


def note_rows(path: Path, rows: Array) -> None:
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
            groups = np.split(_bytes(block).take(np.argsort(digits, kind="stable")), ends[:-1])
            for bucket, group in zip(buckets, groups, strict=True):
                note_rows(bucket, group)
        for bucket in buckets:
            yield from by_key(noted(bucket, dtype), scratch, known_bits + _BITS)


def count_repeats(paths: Sequence[Path]) -> int:
    """How many of the noted hashes repeat an earlier one."""
    if not (paths := [path for path in paths if path.exists()]):
        return 0
    batches = by_key((block for path in paths for block in noted(path, _HASH)), paths[0].parent)
    distinct = sum(1 + int(np.count_nonzero(np.diff(np.sort(rows["key"])))) for rows in batches)
    return sum(path.stat().st_size for path in paths) // _HASH.itemsize - distinct


class Keys:
    """Notes the ID of every collision, whether selected or not, and of each selected simulated event.

    Simulated events often share IDs, so a few of their values are noted too. Without IDs, those are the key.
    """

    def __init__(self, path: Path, source: Source, plan: SamplePlan) -> None:
        self._path, self._source, self._plan = path, source, plan
        self._witnesses: list[str] | None = None

    def note(self, whole: Frame, kept: Frame, ids: tuple[str, ...]) -> None:
        sample, entries = self._plan.sample, whole.branches.entries
        frame = whole if sample.is_collisions else kept
        rows = np.empty(0 if sample.allow_repeats else frame.size, KEYED)
        if len(rows):
            if self._witnesses is None:
                used = tuple(name for declared in self._plan.objects.values() for name in declared.sources)
                self._witnesses = [] if ids and sample.is_collisions else witnesses(self._source, entries, used)
            columns = stored_columns(self._source, self._witnesses, entries)
            values = [row_hashes(column)[frame.rows] for _, column in columns]
            rows["key"] = hash_of_ids(id_values(frame, self._plan, ids) or values, frame.size)
            rows["content"] = hash_of_ids(values, frame.size)
            rows["entry"] = frame.entries
        note_rows(self._path, rows)
