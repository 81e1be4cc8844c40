"""The key by which a second copy of an event is looked for."""

from pathlib import Path

import numpy as np

from hepuq.events._fingerprint import row_hashes, stored_columns, witnesses
from hepuq.events._formats.source import Source
from hepuq.events._frame import Frame
from hepuq.events._hash import hash_of_ids
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.repeats import note_hashes
from hepuq.expressions import Array

KEYED = np.dtype([("key", "u8"), ("content", "u4"), ("entry", "i8")])


def id_values(frame: Frame, recipe: Recipe, ids: tuple[str, ...]) -> list[Array]:
    return [frame.per_event(f"`{name}`", recipe.key("event_id")).numbers for name in ids]


class Keys:
    """Notes the ID of every collision, whether selected or not, and of each selected simulated event.

    Simulated events often share IDs, so a few of their values are noted too. Without IDs, those are the key.
    """

    def __init__(self, path: Path, source: Source, recipe: Recipe) -> None:
        self._path, self._source, self._recipe = path, source, recipe
        self._witnesses: list[str] | None = None

    def note(self, whole: Frame, kept: Frame, ids: tuple[str, ...]) -> None:
        sample, entries = self._recipe.sample, whole.branches.entries
        frame = whole if sample.is_collisions else kept
        rows = np.empty(0 if sample.allow_repeats else frame.size, KEYED)
        if len(rows):
            if self._witnesses is None:
                used = tuple(name for declared in self._recipe.objects.values() for name in declared.sources)
                self._witnesses = [] if ids and sample.is_collisions else witnesses(self._source, entries, used)
            columns = stored_columns(self._source, self._witnesses, entries)
            values = [row_hashes(column)[frame.rows] for _, column in columns]
            rows["key"] = hash_of_ids(id_values(frame, self._recipe, ids) or values, frame.size)
            rows["content"] = hash_of_ids(values, frame.size)
            rows["entry"] = frame.entries
        note_hashes(self._path, rows)
