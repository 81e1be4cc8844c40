"""The files that a run read, so that they are known again under any name."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import xxhash

from hepuq.core import check_version, from_json, read_json, write_json
from hepuq.events import is_remote
from hepuq.results._run import RunRecord
from hepuq.results._settings import Settings

_VERSION = 1
_FILE = "inputs.json"
_END = 65_536  # bytes


def _fingerprint(path: str) -> str | None:
    """A hash of the size and both ends, which hold a ROOT file's UUID and index. None if it is no local file."""
    with suppress(OSError, ValueError), Path(path).open("rb") as file:
        start = file.read(_END)
        size = file.seek(0, 2)
        file.seek(max(size - _END, 0))
        return xxhash.xxh3_128_hexdigest(b"%d " % size + start + file.read())
    return None


@dataclass(frozen=True)
class Inputs:
    """The content of inputs.json in a run folder."""

    samples: Mapping[str, Mapping[str, str | None]]
    """The fingerprint of each local file, by sample and path."""
    others: Mapping[str, str | None]
    """Likewise for the files of systematics and corrections."""
    read_by_hooks: Mapping[str, str]
    """The `state` of each file."""

    @classmethod
    def found(cls, config: Settings, folder: Path, read_by_hooks: Mapping[str, str]) -> Self:
        """The files that a config names at present."""

        def fingerprints(patterns: Iterable[str]) -> dict[str, str | None]:
            return {path: _fingerprint(path) for pattern in patterns for path in _local_files(pattern, folder)}

        sides = [side for systematic in config.systematics.values() for side in (systematic.files or {}).values()]
        others = [pattern for side in sides for pattern in side or ()] + [c.file for c in config.corrections.values()]
        samples = {name: fingerprints(sample.files or ()) for name, sample in config.samples.items()}
        return cls(samples, fingerprints(others), read_by_hooks)

    @classmethod
    def of_run(cls, folder: Path, run: RunRecord) -> Self:
        """A run of format 1 has no record, so the files at its paths stand for those that it read."""
        if not (folder / _FILE).exists():
            return cls.found(run.config, folder, {})
        stored = read_json(folder / _FILE)
        check_version(stored, _VERSION, folder / _FILE)
        return from_json(cls, stored)

    def store(self, folder: Path) -> None:
        write_json(folder / _FILE, {"format_version": _VERSION, **vars(self)})

    def samples_with(self, file: str) -> list[str]:
        """The samples that read this file or a copy of it."""
        wanted = _fingerprint(file)
        return [name for name, files in self.samples.items() if wanted and wanted in files.values()]

    def holds(self, file: Path) -> bool:
        """Whether the run read the file at this place."""
        return any(is_same_file(path, file) for path in chain(*self.samples.values(), self.others, self.read_by_hooks))


def is_same_file(path: str, other: str | Path) -> bool:
    with suppress(OSError, ValueError):
        return Path(path.removeprefix("file://")).samefile(other)
    return False


def is_named(file: str, pattern: str) -> bool:
    """Whether a path, glob or URL under `files` names the file. No server is asked."""
    if is_remote(pattern) and is_remote(file):
        address, wanted = (unquote(url.partition("?")[0]) for url in (file, pattern))
        return file == pattern or (glob.has_magic(wanted) and fnmatchcase(address, wanted.replace("**/", "*")))
    return any(is_same_file(file, path) for path in _local_files(pattern, Path()))


def _local_files(pattern: str, folder: Path) -> Iterator[str]:
    pattern = pattern.removeprefix("file://")
    if not is_remote(pattern):
        names = [pattern] if (folder / pattern).exists() else glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        yield from (str(folder / name) for name in sorted(names))
