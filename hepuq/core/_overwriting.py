"""Writing output over nothing but what hepuq itself wrote: a folder of its own, or files among the user's."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from filelock import FileLock, Timeout

from hepuq.core._errors import InputError
from hepuq.core._files import PARTIAL, atomic, checksum, digest, read_json, remove, write_json
from hepuq.core._formats import check_version

MANIFEST = "hepuq-folder.json"
LOCK = ".hepuq-lock"
_MANIFEST_VERSION = 2
_RECEIPTS = ".hepuq-written"
_ABANDONED_AFTER = 24 * 3600  # seconds; the workers of a killed run may still be writing to anything younger
_BLOCK = 1 << 20


def _require_free(target: Path, is_ours: Callable[[Path], bool], new: Path | None = None) -> None:
    """Refuse unless `target` can be written without loss: it is absent, or ours, or the `new` file holds all of it."""
    obstacle = next(path for path in (target, *target.absolute().parents) if os.path.lexists(path))
    if obstacle == target:
        plain = target.is_file() and not target.is_symlink()
        free = plain and (not target.stat().st_size or is_ours(target) or bool(new and _starts(target, new)))
    else:
        free = obstacle.is_dir()
    if not free:
        raise InputError(
            f"{obstacle} exists, and hepuq did not write it or it has changed since, so it is left alone. Move it "
            "away, or choose another --output."
        )


def _starts(old: Path, new: Path) -> bool:
    with old.open("rb") as first, new.open("rb") as second:
        return all(block == second.read(len(block)) for block in iter(lambda: first.read(_BLOCK), b""))


@dataclass(frozen=True)
class Destination:
    """What `--output` names: a file, which may get others beside it, or a folder.

    Each file that is written leaves a receipt, an empty file named for its name and content, in a hidden folder beside
    the output. So any format can be recognised, an edit is noticed, and parallel jobs share no file.
    """

    path: Path
    is_input: Callable[[Path], bool]

    def check(self, target: Path, new: Path | None = None) -> None:
        if target.exists() and self.is_input(target):
            raise InputError(f"{target} is an input, so it is left alone. Choose another --output.")
        _require_free(target, lambda path: bool(self._receipts(path)), new)

    def place(self, files: Mapping[Path, Path]) -> None:
        """Move finished files, by their targets, into place: all of them or, if one is refused, none."""
        for target, new in files.items():
            self.check(target, new)
        for target, new in files.items():
            outdated = self._receipts(target) if target.exists() else []
            receipt = _receipt(self._home, target, checksum(new))
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()
            with atomic(target) as partial:
                shutil.move(new, partial)
            for other in set(outdated) - {receipt}:
                other.unlink(missing_ok=True)

    @property
    def _home(self) -> Path:
        """Not inside an exported folder if that can be helped: HEPData refuses one that holds anything else."""
        if self.path.is_dir() and not os.access(self.path.parent, os.W_OK):
            return self.path
        return self.path.parent

    def _receipts(self, target: Path) -> list[Path]:
        content = checksum(target)
        homes = {self._home.absolute(), *target.absolute().parents[:2]}
        return [receipt for home in homes if (receipt := _receipt(home, target, content)).exists()]


def _receipt(home: Path, target: Path, content: str) -> Path:
    return home.resolve() / _RECEIPTS / digest([os.path.relpath(target.resolve(), home.resolve()), content])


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
        check_version(stored, _MANIFEST_VERSION, folder / MANIFEST)
        manifest = cls(folder, stored["files"], stored.get("checksums", {}), stored.get("views"))
        if stored["format_version"] == 1:
            manifest.checksums = {n: [checksum(folder / n)] for n in manifest.listed if (folder / n).is_file()}
        return manifest

    @property
    def listed(self) -> list[str]:
        return [name for names in self.files.values() for name in names]

    def write(self) -> None:
        contents = {"files": self.files, "checksums": self.checksums, "views": self.views}
        write_json(self.folder / MANIFEST, {"format_version": _MANIFEST_VERSION, **contents})

    def wrote(self, path: Path) -> bool:
        """Whether the file is as hepuq left it."""
        known = self.checksums.get(path.relative_to(self.folder).as_posix())
        return known is not None and path.is_file() and not path.is_symlink() and checksum(path) in known


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder for one run. It must be new, empty or made by hepuq."""
    unused = folder.is_dir() and all(p.name == LOCK or p.name.startswith(PARTIAL) for p in folder.iterdir())
    if folder.exists() and not (unused or (folder / MANIFEST).is_file()):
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
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER:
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
            _require_free(folder / name, manifest.wrote, staging / name)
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
        listed = set(manifest.listed)
        for name in set(outdated) - listed:
            _delete(manifest, folder / name)
        manifest.checksums = {name: known for name, known in manifest.checksums.items() if name in listed}
        manifest.checksums |= {name: [content] for name, content in new.items()}
        manifest.write()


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
