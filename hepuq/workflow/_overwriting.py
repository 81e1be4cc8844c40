"""Putting files where the user asked for them, over nothing but what hepuq itself wrote there."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hepuq.core import InputError, atomic, checksum, digest

RECEIPTS = ".hepuq-written"
_BLOCK = 1 << 20


def require_free(target: Path, is_ours: Callable[[Path], bool], new: Path | None = None) -> None:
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
        require_free(target, lambda path: bool(self._receipts(path)), new)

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
    return home.resolve() / RECEIPTS / digest([os.path.relpath(target.resolve(), home.resolve()), content])
