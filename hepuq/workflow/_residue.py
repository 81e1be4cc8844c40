"""Clearing a run folder of collision data that an earlier run could see and a blind one must not."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hepuq.config import Config
from hepuq.core import ENTRY, LOCK, MANIFEST, PARTIAL, USED, Cache, InputError, Manifest, digest, remove
from hepuq.events import blind_regions
from hepuq.results import read_results

EVERY_REGION = "*"


def note_visible(folder: Path, config: Config, *, unblind: bool) -> str:
    """Record in the manifest, before anything is read, which collision events this run can see. Returns their hash."""
    blind = blind_regions(config, unblind=unblind)
    collisions = {name: sample for name, sample in config.samples.items() if sample.is_collisions}
    opened = [name for name in config.regions if name not in blind] if blind else [EVERY_REGION]
    if opened or any(sample.data_driven for sample in collisions.values()):
        visible = digest([opened, collisions, config.regions, config.selection, config.define, config.objects])
    else:
        visible = digest([sample.files for sample in collisions.values()])
    manifest = Manifest.of(folder)
    if manifest.views is None:
        manifest.views = {"unknown": _opened_by_results(folder)}
    manifest.views[visible] = opened if collisions else []
    manifest.write()
    return visible


@contextmanager
def without_residue(folder: Path, visible: str, blind: tuple[str, ...]) -> Iterator[None]:
    """If runs that saw other events have used the folder, a blind run that finishes leaves only what it used."""
    seen = Manifest.of(folder).views or {}
    if not blind or seen.keys() == {visible}:
        yield
        return
    shown = any({EVERY_REGION, *blind} & set(opened) for opened in seen.values())
    if shown and (others := _others(folder)):
        raise InputError(
            f"An earlier run in {folder} showed collision data that is blind in this one, and it may be in "
            f"{', '.join(others[:5])}{' and others' * (len(others) > 5)}. Move those out of the folder, choose another "
            "folder, or add --unblind."
        )
    cache = Cache(folder / "cache")
    cache.start_noting_use()
    yield
    for partial in (*folder.glob(f"{PARTIAL}*"), *cache.root.glob(f"{PARTIAL}*")):
        remove(partial)
    cache.delete_unused()
    manifest = Manifest.of(folder)
    manifest.views = {visible: seen[visible]}
    manifest.write()


def _opened_by_results(folder: Path) -> list[str]:
    """For a folder whose manifest does not say."""
    with suppress(OSError, ValueError, KeyError):
        run = read_results(folder)
        if not any(sample.data or sample.data_driven for sample in run.config.samples.values()):
            return []
        if blind := run.events.blind:
            return [name for name in run.config.regions if name not in blind]
    return [EVERY_REGION]


def _others(folder: Path) -> list[str]:
    """The files that a run neither replaces nor deletes. Those of `compare` hold no collision data."""
    manifest = Manifest.of(folder)
    own = {name for command in ("run", "compare") for name in manifest.files.get(command, ())}
    found = []
    for path in sorted(folder.rglob("*")):
        name, (top, *below) = path.relative_to(folder).as_posix(), path.relative_to(folder).parts
        cached = top == "cache" and (not below or ENTRY.fullmatch(below[0]) or below[0].startswith((PARTIAL, USED)))
        internal = cached or top in (LOCK, MANIFEST) or top.startswith(PARTIAL)
        if not (internal or (path.is_dir() and not path.is_symlink()) or (name in own and manifest.wrote(path))):
            found.append(name)
    return found
