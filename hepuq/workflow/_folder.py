"""An output folder: claiming it, keeping other runs out, and replacing its results without ever losing them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from hepuq._errors import InputError
from hepuq._formats import check_version
from hepuq.workflow._files import PARTIAL, read_json, remove, write_json

FORMAT_VERSION = 1
MANIFEST = "hepuq-folder.json"
LOCK = ".hepuq-lock"
ABANDONED_AFTER = 24 * 3600  # seconds; the workers of a killed run may still be writing to anything younger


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
        write_json(folder / MANIFEST, _manifest(folder))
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
    user added stay.
    """
    with TemporaryDirectory(prefix=PARTIAL, dir=folder) as temporary:
        staging = Path(temporary)
        yield staging
        # Deepest first: the JSON and the page at the top refer to the rest.
        paths = sorted((p for p in staging.rglob("*") if p.is_file()), key=lambda p: (-len(p.parts), p))
        names = [path.relative_to(staging).as_posix() for path in paths]
        manifest = _manifest(folder)
        outdated = set(manifest["files"].get(command, [])) - set(names)
        write_json(staging / MANIFEST, {**manifest, "files": {**manifest["files"], command: names}})
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in names:
            (staging / name).replace(folder / name)
        for name in outdated:
            _delete(folder, name)
        (staging / MANIFEST).replace(folder / MANIFEST)


def _ours(folder: Path) -> bool:
    return folder.is_dir() and (
        (folder / MANIFEST).is_file() or all(p.name == LOCK or p.name.startswith(PARTIAL) for p in folder.iterdir())
    )


def _manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).exists():
        return {"format_version": FORMAT_VERSION, "files": {}}
    manifest = read_json(folder / MANIFEST)
    check_version(manifest, FORMAT_VERSION, folder / MANIFEST)
    return manifest


def _delete(folder: Path, name: str) -> None:
    """Delete a listed file, and the folders that it leaves empty."""
    root, path = folder.resolve(), (folder / name).resolve()
    if not path.is_relative_to(root):
        return
    path.unlink(missing_ok=True)
    for parent in path.parents:
        if parent == root or not parent.is_dir() or any(parent.iterdir()):
            break
        parent.rmdir()
