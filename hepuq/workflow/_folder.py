"""An output folder: claiming it, keeping other runs out, and replacing its results without ever losing them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from filelock import FileLock, Timeout

from hepuq.core import PARTIAL, InputError, check_version, checksum, read_json, remove, write_json
from hepuq.workflow._overwriting import require_free

FORMAT_VERSION = 2
MANIFEST = "hepuq-folder.json"
LOCK = ".hepuq-lock"
ABANDONED_AFTER = 24 * 3600  # seconds; the workers of a killed run may still be writing to anything younger


@dataclass
class Manifest:
    """What hepuq has put into a folder."""

    folder: Path
    files: dict[str, list[str]]
    """By command."""
    checksums: dict[str, list[str]]
    """By file. One that is being replaced has two."""
    views: dict[str, list[str]] | None
    """For each hash of the collision events that a run here could see, the regions that were open. None if unknown."""

    @classmethod
    def of(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).exists():
            return cls(folder, {}, {}, {})
        stored = read_json(folder / MANIFEST)
        check_version(stored, FORMAT_VERSION, folder / MANIFEST)
        if stored["format_version"] == 1:
            names = [name for names in stored["files"].values() for name in names if (folder / name).is_file()]
            stored |= {"checksums": {name: [checksum(folder / name)] for name in names}, "views": None}
        return cls(folder, stored["files"], stored["checksums"], stored["views"])

    def write(self) -> None:
        contents = {"files": self.files, "checksums": self.checksums, "views": self.views}
        write_json(self.folder / MANIFEST, {"format_version": FORMAT_VERSION, **contents})

    def wrote(self, path: Path) -> bool:
        """Whether the file is as hepuq left it."""
        known = self.checksums.get(path.relative_to(self.folder).as_posix())
        return known is not None and path.is_file() and not path.is_symlink() and checksum(path) in known


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder for one run. It must be new, empty or made by hepuq."""
    if folder.exists() and not _ours(folder):
        raise InputError(
            f"{folder} exists and was not made by hepuq, so it is left alone. Choose a new or empty folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from error
    try:
        Manifest.of(folder).write()
        for partial in (*folder.glob(f"{PARTIAL}*"), *folder.glob(f"cache/{PARTIAL}*")):
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER:
                remove(partial)
        yield
    finally:
        lock.release()


@contextmanager
def published(folder: Path, command: str) -> Iterator[Path]:
    """Yield an empty folder to fill. Once it is complete, its files replace those that `command` wrote before.

    Nothing is replaced until everything is written, so a full disk leaves the earlier results whole. Files that the
    user added or edited stay, and nothing is replaced if one of them is in the way.
    """
    with TemporaryDirectory(prefix=PARTIAL, dir=folder) as temporary:
        staging = Path(temporary)
        yield staging
        # Deepest first: the JSON and the page at the top refer to the rest.
        paths = sorted((p for p in staging.rglob("*") if p.is_file()), key=lambda p: (-len(p.parts), p))
        new = {path.relative_to(staging).as_posix(): checksum(path) for path in paths}
        manifest = Manifest.of(folder)
        for name in new:
            require_free(folder / name, manifest.wrote, staging / name)
        outdated = [name for name in manifest.files.get(command, []) if name not in new]
        # Wherever this is killed, the manifest knows each file, old or new.
        manifest.files[command] = [*new, *outdated]
        manifest.checksums |= {name: [*manifest.checksums.get(name, ()), content] for name, content in new.items()}
        manifest.write()
        for name in new:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in new:
            (staging / name).replace(folder / name)
        manifest.files[command] = list(new)
        listed = {name for names in manifest.files.values() for name in names}
        for name in set(outdated) - listed:
            _delete(manifest, folder / name)
        manifest.checksums = {name: known for name, known in manifest.checksums.items() if name in listed}
        manifest.checksums |= {name: [content] for name, content in new.items()}
        manifest.write()


def _ours(folder: Path) -> bool:
    return folder.is_dir() and (
        (folder / MANIFEST).is_file() or all(p.name == LOCK or p.name.startswith(PARTIAL) for p in folder.iterdir())
    )


def _delete(manifest: Manifest, listed: Path) -> None:
    """Delete a listed file unless it was changed, and the folders that it leaves empty."""
    root, path = manifest.folder.resolve(), listed.resolve()
    if not path.is_relative_to(root) or not manifest.wrote(listed):
        return
    path.unlink()
    for parent in path.parents:
        if parent == root or any(parent.iterdir()):
            break
        parent.rmdir()
