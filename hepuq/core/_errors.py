"""The errors and warnings that are meant for the user."""

import difflib
import importlib
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

Key = tuple[str | int, ...]


class InputError(ValueError):
    """A mistake in a config, a file or an argument. The message names the cause and the remedy.

    `key` is the place in the config, from which the file name and line are looked up.
    """

    def __init__(self, message: str, key: Key = ()) -> None:
        super().__init__(message, key)
        self.message = message
        self.key = key

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.key))}: {self.message}" if self.key else self.message


class HepuqWarning(UserWarning):
    """Something that limits how far a result can be trusted. A run lists these in its report."""


def suggest(word: str, options: Iterable[str]) -> str:
    """A sentence with the closest options, with a leading space, or nothing when none is close.

    >>> suggest("pT", ["pt", "eta"])
    " Did you mean 'pt'?"
    """
    by_lower = {option.lower(): option for option in options}
    close = difflib.get_close_matches(word.lower(), by_lower, n=3)
    likeness = [difflib.SequenceMatcher(None, match, word.lower()).ratio() for match in close]
    close = [match for match, ratio in zip(close, likeness, strict=True) if ratio > likeness[0] - 0.25]
    return f" Did you mean {' or '.join(repr(by_lower[match]) for match in close)}?" if close else ""


def one_of(word: str, options: Collection[str], name: str) -> None:
    """Refuse a `word` that is not among `options`."""
    if word not in options:
        raise InputError(f"Unknown {name} {word!r}.{suggest(str(word), options)} Choose from: {', '.join(options)}.")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the package '{module}'. Install the '{extra}' extra: pip install '.[{extra}]' in the hepuq "
            "checkout."
        ) from error


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather the distinct messages of each `HepuqWarning` instead of showing them. Other warnings pass."""
    messages: list[str] = []
    with warnings.catch_warnings():
        show = warnings.showwarning

        def divert(message: Warning | str, category: type[Warning], *args: object) -> None:
            if not issubclass(category, HepuqWarning):
                show(message, category, *args)  # type: ignore[arg-type]
            elif str(message) not in messages:
                messages.append(str(message))

        warnings.simplefilter("always", HepuqWarning)
        warnings.showwarning = divert  # type: ignore[assignment]
        yield messages


def warn(*messages: str) -> None:
    """Issue each message as a `HepuqWarning`."""
    for message in messages:
        warnings.warn(message, HepuqWarning, stacklevel=2)
