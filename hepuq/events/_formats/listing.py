"""The files that a glob matches. A folder that cannot be listed is an error, since its events would be lost."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hepuq.events._formats.source import Unreadable

# In a URL, a question mark begins the query.
REMOTE_MAGIC = re.compile(r"[*[]")


def _unlisted(folder: object, error: Exception) -> Unreadable:
    cause = " ".join(f"{type(error).__name__} {error}".split())[:160]
    return Unreadable(f"Cannot list the folder {folder} ({cause}), so files may be missing. Try again, or name them.")


def local_matches(pattern: str) -> list[str]:
    parts = Path(pattern).parts
    first = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    for index in range(first, len(parts)):
        # `glob` passes over the folders that it cannot enter.
        searched = Path(*parts[: index + (parts[index] == "**")])
        for folder in glob.glob(os.path.join(searched, ""), recursive=True):  # noqa: PTH118, PTH207
            try:
                os.scandir(folder).close() if glob.has_magic(parts[index]) else os.stat(f"{folder}.")  # noqa: PTH116
            except OSError as error:
                raise _unlisted(folder, error) from error
    return sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207


def remote_matches(system: Any, pattern: str) -> list[str]:
    """On an fsspec file system, whose own `glob` takes a listing that fails for an empty one."""
    parts = pattern.split("/")
    # The brackets of an IPv6 address are no pattern.
    first = next(i for i, part in enumerate(parts) if REMOTE_MAGIC.search(part) and not (i == 2 and "://" in pattern))
    return sorted(set(_below(system, "/".join(parts[:first]), parts[first:])))


def _below(system: Any, folder: str, parts: Sequence[str]) -> Iterator[str]:
    part, *rest = parts
    if part == "**":
        yield from _below(system, folder, rest or ["*"])
    try:
        entries = system.ls(f"{folder}/", detail=True)
    except Exception as error:
        raise _unlisted(folder, error) from error
    for entry in entries:
        name = entry["name"].removeprefix(folder).strip("/").removeprefix("./")
        # A web server's index also links to its parent and to other orders of itself.
        if not name or name.startswith(".") > part.startswith(".") or re.search("[/?#]", name):
            continue
        if not fnmatchcase(unquote(name), unquote(part)):
            continue
        if entry["type"] == "directory" and (rest or part == "**"):
            yield from _below(system, f"{folder}/{name}", parts if part == "**" else rest)
        elif entry["type"] != "directory" and not rest:
            yield f"{folder}/{name}"
