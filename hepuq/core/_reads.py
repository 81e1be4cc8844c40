"""What a user's code read besides its arguments, on its way to the cache that must know."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Dependency = tuple[Literal["file", "folder", "library", "variable"], str]
"""A file's content, a folder's listing, the file of an installed module, or an environment variable."""

_collectors: ContextVar[tuple[set[Dependency], ...]] = ContextVar("collectors", default=())


@contextmanager
def collected_reads() -> Iterator[set[Dependency]]:
    """Gather what is passed to `note_reads` within the block."""
    reads: set[Dependency] = set()
    token = _collectors.set((*_collectors.get(), reads))
    try:
        yield reads
    finally:
        _collectors.reset(token)


def note_reads(reads: Collection[Dependency]) -> None:
    for collector in _collectors.get():
        collector.update(reads)
