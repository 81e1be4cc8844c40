"""What every reader offers: named branches, read in ranges of entries."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import ceil

import awkward as ak

from hepuq.core import InputError

CHUNK = 50_000


class Unreadable(InputError):
    """A file that is missing, cut short or corrupt, or that a server does not deliver."""


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Name the file in whatever a decoder raises: damaged bytes end in errors of every type."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"Ran out of memory in {path}. Either it is damaged, or use fewer `--workers`.") from error
    except FileNotFoundError as error:
        raise Unreadable(f"Cannot find {path}. Check its name.") from error
    except IsADirectoryError as error:
        raise Unreadable(f"{path} is a folder. Name a file in it, or in a config a glob such as *.root.") from error
    except Exception as error:
        cause = " ".join(f"{type(error).__name__} {error}".split())[:160]
        raise Unreadable(f"Cannot read {path} ({cause}). It may be damaged or out of reach: copy it again.") from error


@dataclass(frozen=True)
class Share:
    """Part `index` of `parts` equal ranges, which together cover the first `fraction` of a file."""

    index: int = 0
    parts: int = 1
    fraction: float = 1.0
    chunk: int = CHUNK
    """The most entries to hold at once."""

    def of(self, entries: int) -> range:
        used = ceil(entries * Fraction(str(self.fraction)))
        return range(used * self.index // self.parts, used * (self.index + 1) // self.parts)


class Source(ABC):
    """A table of events. A branch holds a number or text, or a list of them, for each event.

    A format without trees is one of these, with a constructor that takes its path and the open file.
    """

    FORMAT: str
    """Its name in messages."""
    DIVISIBLE: tuple[str, ...] = ()
    """The endings of files that need not be read from their start, so that workers can share one."""
    default_weight: str | None = None

    def __init__(self, path: str) -> None:
        self.path = path

    @staticmethod
    def recognises(start: bytes) -> bool:
        """Whether a file that begins like this has this format."""
        return False

    def source(self, tree: str | None) -> Source:
        """Without trees, the file is its only table."""
        return self

    def generated_weight(self) -> float | None:
        return None

    @property
    @abstractmethod
    def names(self) -> Collection[str]: ...

    @property
    @abstractmethod
    def entries(self) -> int: ...

    @abstractmethod
    def read(self, name: str, entries: range) -> ak.Array:
        """One branch, for the range that `ranges` gave last."""

    def title(self, name: str) -> str:
        """What the file says of a branch, if anything."""
        return ""

    def ranges(self, share: Share) -> Iterator[range]:
        """Consecutive chunks. A file without events has one empty chunk, so that names are checked all the same."""
        span = share.of(self.entries)
        return (span[start : start + share.chunk] for start in range(0, max(len(span), 1), share.chunk))


class BlockSource(Source):
    """A file whose branches are compressed in blocks. A block is decoded once, however the chunks cut it."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._decoded: dict[str, tuple[range, ak.Array]] = {}

    @cached_property
    def names(self) -> Mapping[str, tuple[str, ...]]:
        """Each name's stored branch, followed by the fields to take from it."""
        with reading(self.path):
            return self._index()

    @abstractmethod
    def _index(self) -> dict[str, tuple[str, ...]]: ...

    @abstractmethod
    def _edges(self, branch: str) -> Sequence[int]:
        """The entries at which blocks begin, and the total."""

    @abstractmethod
    def _decode(self, branch: str, entries: range) -> ak.Array: ...

    def read(self, name: str, entries: range) -> ak.Array:
        branch, *fields = self.names[name]
        with reading(self.path):
            array = self._cover(branch, entries)
            if len(array) != len(entries):
                raise Unreadable(f"In {self.path}, the branch '{name}' has fewer entries than the tree.")
        return array[tuple(fields)] if fields else array

    def _cover(self, branch: str, entries: range) -> ak.Array:
        held, array = self._decoded.get(branch, (range(0), None))
        if array is None or entries.start < held.start or entries.stop > held.stop:
            edges = self._edges(branch)
            stop = max(edges[min(bisect_left(edges, entries.stop), len(edges) - 1)], entries.stop)
            if array is not None and entries.start in held:
                rest = array[entries.start - held.start :]
                array = ak.concatenate([rest, self._decode(branch, range(held.stop, stop))])
            else:
                array = self._decode(branch, range(entries.start, stop))
            held = range(entries.start, stop)
            self._decoded[branch] = held, array
        return array if held == entries else array[entries.start - held.start : entries.stop - held.start]


def leaves(form: ak.forms.Form) -> list[tuple[str, ...]]:
    """The paths through nested records to their plain fields."""
    return [(name, *rest) for name in form.fields for rest in leaves(_content(form).content(name))] or [()]


def _content(form: ak.forms.Form) -> ak.forms.Form:
    return form if form.is_record else _content(form.content)


class Arrays(Source):
    """Events that are already in memory."""

    def __init__(self, events: ak.Array) -> None:
        super().__init__("the given arrays")
        self._events = events

    @cached_property
    def names(self) -> Mapping[str, tuple[str, ...]]:
        return {".".join(path): path for path in leaves(self._events.layout.form)}

    @property
    def entries(self) -> int:
        return len(self._events)

    def read(self, name: str, entries: range) -> ak.Array:
        return self._events[self.names[name]][entries.start : entries.stop]


def as_records(arrays: object) -> ak.Array:
    """One record per event, from an awkward or structured array, a data frame, or a mapping of columns."""
    try:
        if hasattr(arrays, "items") and not isinstance(arrays, ak.Array):
            arrays = {str(name): getattr(values, "values", values) for name, values in arrays.items()}
            arrays = {name: _listed(values) for name, values in arrays.items()}
        events = ak.to_packed(ak.Array(arrays))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"These are not columns of equal length: {str(error).splitlines()[0]}") from error
    if not events.fields or events.ndim != 1:
        raise InputError("Give one record per event, such as a dict of columns of equal length.")
    return events


def _listed(values: object) -> object:
    """Data frames keep text and lists as Python objects, which awkward takes only one by one."""
    dtype = getattr(values, "dtype", None)
    return list(values) if getattr(dtype, "kind", "") == "O" else values  # type: ignore[call-overload]
