"""Events that are stored twice. A collision counts once, and simulation is refused.

Dropping a simulated event would be wrong unless it also left the sum of weights, which may be recorded elsewhere.
"""

import filecmp
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from hepuq.core import Executor, InputError
from hepuq.events._fingerprint import compared_branches
from hepuq.events._formats.files import is_remote
from hepuq.events._reading.identity import KEYED
from hepuq.events._reading.piece import Piece
from hepuq.events._reading.repeats import by_key, note_hashes, noted
from hepuq.events._reading.suspects import Suspects, branch_names, describe
from hepuq.events._repeats import (
    NO_ID,
    ROW,
    Collisions,
    beyond_chance,
    copies_are_no_accident,
    exact_copies,
    suspicious,
)
from hepuq.expressions import Array

_LOCATED = np.dtype([*KEYED.descr, ("piece", "i4")])
# The chance of equal rows without IDs is only estimated: it gets a safety factor, and a few such rows prove nothing.
_SAFETY, _EXCUSED = 3, 4
_FILE_APART = 2**40
_LABEL = "Comparing repeats"


def dropped_collisions(
    pieces: Sequence[Piece], entries: Sequence[int], scratch: Path, executor: Executor
) -> dict[int, Path]:
    """By piece, a file of the entries that repeat a collision. `entries` is the size of each piece's file."""
    dropped: dict[Any, Array] = {}
    for rows in _identified(pieces, entries, scratch, executor):
        found = Collisions(rows)
        _refuse_unclear(pieces, found)
        for index, own in _by_piece(rows[found.copies]):
            note_hashes(dropped.setdefault(index, scratch / f"dropped-{index}"), own["entry"])
    if not dropped:
        _refuse_copied_files([piece for piece, size in zip(pieces, entries, strict=True) if size])
    return dropped


def refuse_repeated_simulation(pieces: Sequence[Piece], scratch: Path, executor: Executor) -> None:
    pieces = [piece for piece in pieces if piece.keys.stat().st_size]
    for rows in _identified(pieces, [_FILE_APART] * len(pieces), scratch, executor):
        if copies_are_no_accident(rows, cautious=True):
            raise _stored_twice(*_twins(pieces, rows, exact_copies(rows)))
    _refuse_copied_files(pieces)


def _identified(pieces: Sequence[Piece], entries: Sequence[int], scratch: Path, executor: Executor) -> Iterator[Array]:
    """Batches of the rows that share an ID. Rows without one are refused if too many of them are equal."""
    scratch.mkdir(parents=True, exist_ok=True)
    tasks = _suspects(pieces, entries, scratch)
    if not tasks:
        return
    common: set[str] | None = None
    for names in executor.map(branch_names, tasks, label=_LABEL):
        common = set(names) if common is None else common.intersection(names)
    tasks = [replace(task, branches=compared_branches(common or ())) for task in tasks]
    sizes = np.array([piece.keys.stat().st_size // KEYED.itemsize for piece in pieces], float)
    expected, twins, example = _SAFETY * sizes * sizes.sum(), np.zeros(len(pieces)), {}
    expected[[task.labels[0] for task in tasks]] *= list(executor.map(describe, tasks, label=_LABEL))
    for batch in by_key((block for task in tasks for block in noted(task.rows, ROW)), scratch):
        batch = batch[np.lexsort([batch["position"], batch["key"]])]
        nameless = batch["trust"] == NO_ID
        if not nameless.all():
            yield batch[~nameless]
        rows = batch[nameless]
        copies = exact_copies(rows)
        involved = np.isin(rows["content"], rows["content"][copies])
        for index, own in _by_piece(rows[involved]):
            twins[index] += len(np.unique(own["content"]))
            example[index] = _twins(pieces, rows, copies & (rows["content"] == own["content"][0]))
    for index, pair in example.items():
        if beyond_chance(max(twins[index] - _EXCUSED, 0), expected[index], trials=len(pieces)):
            raise _stored_twice(*pair)


def _suspects(pieces: Sequence[Piece], entries: Sequence[int], scratch: Path) -> list[Suspects]:
    tasks, cuts, file, start = [], dict[str, int](), 0, 0
    for index, piece in enumerate(pieces):
        if index and not piece.share.index:
            file += 1
            start += entries[index - 1] + (piece.recipe.name != pieces[index - 1].recipe.name)
        labels = (index, file, cuts.setdefault(piece.recipe.own_cuts, len(cuts)), start)
        tasks.append(Suspects(piece, scratch / str(index), labels))
    for rows in by_key(_located(pieces), scratch):
        for index, own in _by_piece(suspicious(rows)):
            note_hashes(tasks[index].listed, own[["key", "content", "entry"]].astype(KEYED))
    return [task for task in tasks if task.listed.exists()]


def _located(pieces: Sequence[Piece]) -> Iterator[Array]:
    for index, piece in enumerate(pieces):
        for block in noted(piece.keys, KEYED):
            rows = np.empty(len(block), _LOCATED)
            rows[["key", "content", "entry"]], rows["piece"] = block, index
            yield rows


def _by_piece(rows: Array) -> Iterable[tuple[int, Array]]:
    rows = rows[np.argsort(rows["piece"], kind="stable")]
    indices, starts = np.unique(rows["piece"], return_index=True)
    return zip(indices.tolist(), np.split(rows, starts[1:]), strict=False)


def _twins(pieces: Sequence[Piece], rows: Array, later: Array) -> tuple[Piece, Piece]:
    """The pieces of the first row with some key, and of one of these later ones."""
    second = rows[later.argmax()]
    others = rows[(rows["key"] == second["key"]) & (rows["position"] != second["position"])]
    return pieces[others[(others["content"] == second["content"]).argmax()]["piece"]], pieces[second["piece"]]


def _places(first: Piece, second: Piece) -> str:
    one, other = (piece.path or "the arrays" for piece in (first, second))
    if first.recipe.name != second.recipe.name:
        return f"in {other} and, as sample '{first.recipe.name}', in {one}"
    return f"twice in {one}" if one == other else f"in {one} and in {other}"


def _stored_twice(first: Piece, second: Piece) -> InputError:
    sample, remedy = second.recipe.sample, "Remove the copies"
    if first.recipe.name != second.recipe.name:
        remedy += ", or give the samples selections that exclude each other"
    if sample.is_collisions:
        remedy += ", or name the branches that identify a collision under `event_id`"
    return InputError(
        f"The same events are {_places(first, second)}, so they would count twice. {remedy}. If they are meant to "
        "repeat, give the sample `allow_repeats: true`.",
        second.recipe.key("files" if sample.files else "arrays"),
    )


def _refuse_unclear(pieces: Sequence[Piece], found: Collisions) -> None:
    if (rows := found.contradicted).any():
        first, second = _twins(pieces, found.rows, rows)
        raise InputError(
            f"Rows {_places(first, second)} have the same run and event numbers, but unrelated values. If they are "
            "the same collisions, name those branches under `event_id`, and each counts once. If not, set "
            "`event_id: []`.",
            second.recipe.key(),
        )
    if (rows := found.doubtful).any():
        first, second = _twins(pieces, found.rows, rows)
        raise InputError(
            f"Collisions appear {_places(first, second)}, in rows that are far apart and nearly equal, as when two "
            "streams were merged. List the streams as files of their own, and each collision counts once. If these "
            "are several candidates of one event, set `allow_repeats: true`.",
            second.recipe.key(),
        )


def _refuse_copied_files(pieces: Sequence[Piece]) -> None:
    """Files that are equal byte by byte, whose rows may be too few or too plain to show it."""
    alike: Mapping[object, list[Piece]] = defaultdict(list)
    for piece in pieces:
        recipe = piece.recipe
        if piece.path and not (piece.share.index or is_remote(piece.path) or recipe.sample.allow_repeats):
            alike[recipe.files[piece.path][0], recipe.sample.tree, recipe.own_cuts].append(piece)
    for first, second in (pair for group in alike.values() for pair in combinations(group, 2)):
        if filecmp.cmp(first.path, second.path, shallow=False):
            raise _stored_twice(first, second)
