"""Parts of a sample in the cache, so that a run that was interrupted, or got one more file, reads only what is missing.

A part of collision data counts all its events and notes their values, so it is not kept while a region is blind.
"""

import json
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hepuq.core import Cache, InputError, collected_reads, digest, note_reads, read_json
from hepuq.events._selection.parts import FilePart, Outcome

_FILE, _TABLES = "outcome.json", "tables"
_CONTAINERS: dict[str, Callable[[Any], object]] = {
    **{kind.__name__: kind for kind in (list, tuple, set, frozenset, dict)},
    "Counter": lambda pairs: Counter(dict(pairs)),
}


def resumable(parts: Sequence[FilePart], cache: Cache | None) -> list[FilePart]:
    """The parts of one set of files. A single part is not kept, since its sample is."""
    plan = parts[0].plan
    if cache is None or len(parts) == 1 or plan.blind:
        return list(parts)
    # What only normalises the finished sample often changes together with the list of its files.
    sums = 1.0 if isinstance(plan.sample.sum_of_weights, float) else plan.sample.sum_of_weights
    sample = plan.sample.model_copy(update={"files": None, "sum_of_weights": sums})
    settings = digest(replace(plan, sample=sample, luminosity=None).cache_inputs())
    return [
        replace(part, kept=(cache, digest([settings, part.path, plan.files[part.path], part.share, part.probe])))
        for part in parts
    ]


def resumed(part: FilePart, read: Callable[[FilePart], Outcome]) -> Outcome:
    """The outcome from the cache, where it is put first if it is missing."""
    if part.kept is None or part.dropped or part.shared_ids is not None:
        own = part.folder / uuid.uuid4().hex  # the worker of a cancelled job may still be writing the same part
        return replace(read(replace(part, folder=own)), folder=own)
    cache, key = part.kept
    folder = cache.folder("part", key, partial(_write, part, read))
    outcome, reads = _decoded(read_json(folder / _FILE))
    note_reads(reads)
    return replace(outcome, folder=folder / _TABLES)


def _write(part: FilePart, read: Callable[[FilePart], Outcome], folder: Path) -> None:
    with collected_reads() as reads:
        outcome = read(replace(part, folder=folder / _TABLES))
    (folder / _FILE).write_text(json.dumps(_encoded((outcome, reads))), encoding="utf-8")


def _encoded(value: Any) -> Any:
    """JSON that keeps the types. A pickle would run the code of whoever made the folder."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic):
        return ["array", value.dtype.str, value.shape, value.tolist()]
    if is_dataclass(value):
        return ["record", kind.__module__, kind.__name__, [_encoded(getattr(value, f.name)) for f in fields(value)]]
    if hasattr(value, "_fields"):
        return ["record", kind.__module__, kind.__name__, list(map(_encoded, value))]
    if kind.__name__ in _CONTAINERS:
        return [kind.__name__, list(map(_encoded, value.items() if isinstance(value, dict) else value))]
    return value


def _decoded(stored: Any) -> Any:
    match stored:
        case ["array", dtype, shape, values]:
            return np.array(values, dtype).reshape(shape)[()]
        case ["record", module, name, values]:
            kind = getattr(sys.modules.get(module), name, None) if module.startswith("hepuq.events.") else None
            if not (isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, tuple))):
                raise InputError("The folder `cache` of this run is damaged. Delete it.")
            return kind(*map(_decoded, values))
        case [container, values]:
            return _CONTAINERS[container](map(_decoded, values))
    return stored
