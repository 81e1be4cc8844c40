"""The names that an analysis adds to the branches of its files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hepuq.core import InputError, Key
from hepuq.expressions import Function


@dataclass(frozen=True)
class Declaration:
    """A kind of object: where its candidates come from, and which of them count."""

    sources: tuple[str, ...] = ()
    fields: Mapping[str, str | list[str]] = field(default_factory=dict)
    where: str | None = None
    conjugate: str | None = None
    key: Key = ()


@dataclass(frozen=True)
class Python:
    """A function of the events. Objects reach it with their momentum and charge, and any field among `words`."""

    function: Callable[[Any], Any]
    words: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Meaning:
    value: str | Python
    key: Key = ()


@dataclass(frozen=True)
class Vocabulary:
    objects: Mapping[str, Declaration] = field(default_factory=dict)
    definitions: Mapping[str, Meaning] = field(default_factory=dict)
    functions: Mapping[str, Function] = field(default_factory=dict)
    units_per_gev: float = 1.0
    blind: bool = False
    """Whether messages must not count these events."""

    def __contains__(self, name: str) -> bool:
        return name in self.objects or name in self.definitions


@contextmanager
def blamed(key: Key) -> Iterator[None]:
    """Give a place in the config to errors that have none yet."""
    try:
        yield
    except InputError as error:
        if error.key or not key:
            raise
        raise type(error)(error.message, key) from error
    except RecursionError:
        raise InputError("Too many definitions build on each other. Merge some of them.", key) from None
