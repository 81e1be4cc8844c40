"""Finding event files, and opening them by their content."""

from __future__ import annotations

import glob
import gzip
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol, cast

import fsspec
import uproot

from hepuq.core import InputError, require, suggest
from hepuq.events._formats.lhe import Lhe
from hepuq.events._formats.listing import REMOTE_MAGIC, local_matches, remote_matches
from hepuq.events._formats.parquet import Parquet
from hepuq.events._formats.root import RootFile
from hepuq.events._formats.source import Source, Unreadable, reading

TIMEOUT = 60
# The seconds to wait before each further try, since servers fail and recover.
RETRY_AFTER = (0.5, 2.0)
# Plain reads: a memory map would count the whole file as resident, and fsspec hands each basket to a thread.
_LOCAL = {"handler": uproot.MultithreadedFileSource, "use_threads": False}
_CLIENTS = {"http": ("aiohttp", "http"), "https": ("aiohttp", "http"), "root": ("fsspec_xrootd", "xrootd")}


class EventFile(Protocol):
    def source(self, tree: str | None) -> Source: ...

    def generated_weight(self) -> float | None: ...


@dataclass(frozen=True)
class OneTable:
    """A format without trees."""

    table: Source

    def source(self, tree: str | None) -> Source:
        return self.table

    def generated_weight(self) -> None:
        return None


def is_remote(path: str) -> bool:
    return "://" in path


def _options(path: str) -> dict[str, Any]:
    """For fsspec. A slow server may take its time, but a silent one is given up."""
    if (client := _CLIENTS.get(path.partition("://")[0])) is None:
        return {}
    module = require(*client)
    if client[1] == "xrootd":
        return {"timeout": TIMEOUT}
    return {"client_kwargs": {"timeout": module.ClientTimeout(connect=TIMEOUT, sock_read=TIMEOUT)}}


def _file_system(url: str) -> tuple[Any, str]:
    return fsspec.core.url_to_fs(url, **_options(url))


def _whole_copy(url: str, stack: ExitStack) -> str | None:
    """A temporary copy, if the web server answers a request for a few bytes with the whole file."""
    system, inner = _file_system(url)
    with system.open(inner, "rb", block_size=0, headers={"Range": "bytes=0-3"}) as answer:
        start = answer.read(4)
        if not (more := answer.read(1)):
            return None
        copy = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        copy.write(start + more)
        shutil.copyfileobj(answer, copy)
    copy.flush()
    return copy.name


@contextmanager
def open_events(path: str) -> Iterator[EventFile]:
    """A ROOT, Parquet or Les Houches file, local or remote."""
    with ExitStack() as stack:
        with reading(path):
            copy = _whole_copy(path, stack) if path.startswith(("http://", "https://")) else None
            system, inner = _file_system(path) if is_remote(path) and not copy else (None, copy or path)
            start = b"root"
            if not path.endswith(".root"):
                file = stack.enter_context(system.open(inner, "rb") if system else Path(inner).open("rb"))  # noqa: SIM115
                start = file.read(1 << 16)
                file.seek(0)
        if start.startswith(b"root"):
            yield stack.enter_context(closing(RootFile(path, _options(path) if system else _LOCAL, copy)))
        elif start.startswith(b"PAR1"):
            yield OneTable(Parquet(path, file))
        elif start.startswith(b"\x1f\x8b"):
            yield OneTable(Lhe(path, cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=file)))))
        elif b"<LesHouchesEvents" in start:
            yield OneTable(Lhe(path, file))
        else:
            raise Unreadable(f"{path} is not a ROOT, Parquet or Les Houches file.")


def _matches(pattern: str) -> list[str]:
    if not is_remote(pattern):
        return [pattern] if Path(pattern).exists() or not glob.has_magic(pattern) else local_matches(pattern)
    url, mark, query = pattern.partition("?")
    if not REMOTE_MAGIC.search(url.rpartition("://")[2].partition("/")[2]):
        return [pattern]
    for pause in RETRY_AFTER:
        with suppress(Unreadable):
            return [match + mark + query for match in _listed(url)]
        time.sleep(pause)
    return [match + mark + query for match in _listed(url)]


def _listed(url: str) -> list[str]:
    with reading(url):
        system, inner = _file_system(url)
        if "*" not in url and system.exists(inner):
            return [url]
        return [name if is_remote(name) else url.removesuffix(inner) + name for name in remote_matches(system, inner)]


def find_files(patterns: Sequence[str], *, must_exist: bool = True) -> list[str]:
    """The files that paths, globs and URLs name. One that is named twice would count twice, and is refused."""
    files: dict[object, str] = {}
    for pattern in patterns:
        if not (paths := _matches(pattern)):
            raise InputError(f"No file matches {pattern}. Paths are relative to the config.")
        for path in paths:
            identity: object = path
            if not is_remote(path) and Path(path).exists():
                status = Path(path).stat()
                identity = (status.st_dev, status.st_ino or path)
            elif not is_remote(path) and must_exist:
                beside = [file.name for file in Path(path).parent.glob("*")]
                hint = suggest(Path(path).name, beside) or " Paths are relative to the config."
                raise InputError(f"There is no file {path}.{hint}")
            if identity in files:
                also = "" if files[identity] == path else f" (also as {files[identity]})"
                raise InputError(f"{path} is listed twice{also}, so its events would count twice. List it once.")
            files[identity] = path
    return list(files.values())


def stamp(path: str) -> tuple[int, str]:
    """A file's size, and a mark that changes when it is rewritten. Reading it reports a file that is out of reach."""
    try:
        if not is_remote(path):
            status = Path(path).stat()
            return status.st_size, str(status.st_mtime_ns)
        with reading(path):
            system, inner = _file_system(path)
            info = system.info(inner)
    except (OSError, Unreadable):
        return 0, "unreachable"
    marks = ("ETag", "Last-Modified", "Content-MD5", "Digest", "mtime", "LastModified")
    return int(info.get("size") or 0), " ".join(str(info[mark]) for mark in marks if mark in info)
