"""Stages as functions of their inputs, stored in the run folder under a hash of those inputs."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import hepuq
from hepuq._errors import collected_warnings, warn
from hepuq._parallel import Executor, Result, Task
from hepuq.workflow._files import atomic, jsonable, read_json, write_json


def digest(inputs: Any) -> str:
    """A short hash of anything that `jsonable` takes. The order of keys counts, as it does for cuts."""
    return hashlib.sha256(json.dumps(jsonable(inputs)).encode()).hexdigest()[:20]


@functools.cache
def source_digest(*patterns: str) -> str:
    """A hash of hepuq's version and source files, such as `"events/*.py"`: results of other code are not reused."""
    root = Path(hepuq.__file__).parent
    hashed = hashlib.sha256(hepuq.__version__.encode())
    for pattern in patterns:
        if not (paths := sorted(root.glob(pattern))):
            raise LookupError(f"no source file of hepuq matches {pattern}")
        hashed.update(b"".join(path.read_bytes() for path in paths))
    return hashed.hexdigest()[:20]


@dataclass(frozen=True)
class Cache:
    """A folder of finished stages. It can be sent to workers.

    A stage's inputs hold all that it depends on: settings, the folder names of earlier stages, and a `source_digest`.
    Its warnings are stored with it and issued again each time that it is used.
    """

    root: Path

    def path(self, stage: str, inputs: Any) -> Path:
        """Where the stage is once it is finished."""
        return self.root / f"{stage}-{digest(inputs)}"

    def folder(self, stage: str, inputs: Any, build: Callable[[Path], object]) -> Path:
        """The stage's folder. If it is missing, `build` fills an empty one, which then moves into place."""
        path = self.path(stage, inputs)
        if not path.exists():
            try:
                with atomic(path) as partial, collected_warnings() as messages:
                    partial.mkdir()
                    build(partial)
                    write_json(partial / "warnings.json", messages)
            except OSError:
                if not path.exists():  # otherwise a second worker with the same task finished first
                    raise
        warn(*read_json(path / "warnings.json"))
        return path

    def json(self, stage: str, inputs: Any, compute: Callable[[], Any]) -> Any:
        """The stage's result as plain JSON data."""
        folder = self.folder(stage, inputs, lambda empty: write_json(empty / "result.json", compute()))
        return read_json(folder / "result.json")


@dataclass(frozen=True)
class Resumable:
    """An executor that stores each task's result, an array or a dict of arrays, and does not compute it again."""

    executor: Executor
    cache: Cache

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str = "") -> Iterator[Result]:
        folder = self.cache.root / f"blocks-{source_digest('frequentist/*.py', 'bayes/*.py')}"
        return self.executor.map(partial(_stored_block, folder, function), tasks, label=label)


def _stored_block(folder: Path, function: Callable[[Any], Any], task: Any) -> Any:
    path = folder / f"{joblib.hash((function, task))}.npz"
    if path.exists():
        with np.load(path) as stored:
            return stored["arr_0"] if stored.files == ["arr_0"] else dict(stored)
    result = function(task)
    with atomic(path) as partial:
        np.savez(partial, allow_pickle=False, **(result if isinstance(result, dict) else {"arr_0": result}))
    return result
