"""A closer look, on a worker, at the rows of a piece whose keys occur more than once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hepuq.events._branches import Chunk
from hepuq.events._fingerprint import chance_of_equality, row_hashes, row_sums, stored_columns
from hepuq.events._formats.source import Source
from hepuq.events._frame import Frame
from hepuq.events._hash import hash_of_ids
from hepuq.events._reading.identity import KEYED, id_values
from hepuq.events._reading.piece import Piece, with_file
from hepuq.events._reading.repeats import note_hashes
from hepuq.events._reading.selection import apply_cuts
from hepuq.events._repeats import EVENT_NUMBER, NO_ID, REAL_RUN, ROW, SIMULATED_RUN, STATED
from hepuq.expressions import Array


@dataclass(frozen=True)
class Suspects:
    piece: Piece
    folder: Path
    labels: tuple[int, int, int, int]
    """The number of the piece, of its file and of its selection, and the position of the file's first entry."""
    branches: Sequence[str] = ()
    """Those that are compared."""

    @property
    def listed(self) -> Path:
        return self.folder / "listed"

    @property
    def rows(self) -> Path:
        return self.folder / "rows"


def branch_names(suspects: Suspects) -> list[str]:
    return with_file(suspects.piece, lambda file: list(file.source(suspects.piece.recipe.sample.tree).names))


def describe(suspects: Suspects) -> float:
    """Write down the rows. Without IDs, gives the chance that two unrelated ones are equal."""
    return with_file(suspects.piece, lambda file: _describe(suspects, file.source(suspects.piece.recipe.sample.tree)))


def _describe(suspects: Suspects, source: Source) -> float:
    recipe, chance = suspects.piece.recipe, 0.0
    listed, vocabulary = np.sort(np.fromfile(suspects.listed, KEYED), order="entry"), recipe.vocabulary()
    suspects.rows.write_bytes(b"")
    for entries in source.ranges(suspects.piece.share):
        own = listed[slice(*np.searchsorted(listed["entry"], [entries.start, entries.stop]))]
        if not len(own):
            continue
        places, rows = own["entry"] - entries.start, np.zeros(len(own), ROW)
        rows["key"], rows["entry"] = own["key"], own["entry"]
        rows["piece"], rows["file"], rows["cuts"], start = suspects.labels
        rows["position"] = start + own["entry"]
        with Frame(Chunk(source, entries, recipe.repairs), vocabulary) as whole:
            frame = whole.narrow(places)
            ids = suspects.piece.key_ids(frame)
            rows["trust"], rows["selected"] = _trust(frame, suspects.piece, ids), _selected(frame, suspects.piece)
        reals = []
        compared = [name for name in suspects.branches if name not in ids]
        for _, column in stored_columns(source, compared, entries):
            rows["content"] = hash_of_ids([rows["content"], row_hashes(column)[places]], len(rows))
            if (sums := row_sums(column)) is not None:
                rows["size"] += np.arcsinh(sums[places])
                reals += [] if ids else [sums]
        if not ids:
            found, excepted = chance_of_equality(reals)
            rows, chance = rows if excepted is None else rows[~excepted[places]], chance or found
        note_hashes(suspects.rows, rows)
    return chance


def _trust(frame: Frame, piece: Piece, ids: tuple[str, ...]) -> Array | int:
    if ids and piece.recipe.sample.event_id == list(ids):
        return STATED
    if len(ids) < 2:
        return EVENT_NUMBER if ids else NO_ID
    return np.where(id_values(frame, piece.recipe, ids)[0] > 1, REAL_RUN, SIMULATED_RUN)


def _selected(frame: Frame, piece: Piece) -> Array | bool:
    """Blind or not, so that unblinding keeps the same copies."""
    if not piece.recipe.sample.is_collisions:
        return True
    return np.isin(frame.rows, apply_cuts(frame, replace(piece.recipe, blind=()))[0].rows)
