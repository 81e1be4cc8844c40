"""Reading all samples, with each event once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from hepuq.core import Executor, InputError
from hepuq.events._reading.duplicates import dropped_collisions
from hepuq.events._reading.piece import Outcome, Piece, read_piece
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.sample import Read, planned_pieces


def in_reading_order(recipes: Iterable[Recipe]) -> list[Recipe]:
    """Collisions come last, since none is complete before its repeats in the other samples are known."""
    return sorted(recipes, key=lambda recipe: recipe.rivals is not None)


def read_samples(recipes: Iterable[Recipe], folder: Path, executor: Executor, *, store: bool) -> Iterator[Read]:
    """Read all samples in one parallel pass, and yield each as soon as it is complete."""
    recipes = in_reading_order(recipes)
    plans = [
        [
            planned_pieces(each, folder / f"{i}-{j}", store=store, probe=store and j == 0 and bool(each.probed_maps))
            for j, each in enumerate([recipe, *recipe.alternatives.values()])
        ]
        for i, recipe in enumerate(recipes)
    ]
    outcomes = executor.map(
        read_piece, [piece for plan in plans for pieces in plan for piece in pieces], label="Reading"
    )
    waiting = []
    for recipe, plan in zip(recipes, plans, strict=True):
        reads = [_read(pieces, list(islice(outcomes, len(pieces)))) for pieces in plan]
        if recipe.rivals is None:
            yield _sample(reads)
        else:
            waiting.append(reads)
    next(outcomes, None)  # lets the executor finish
    yield from map(_sample, _each_once(waiting, folder, executor))


def _read(pieces: Sequence[Piece], outcomes: Sequence[Outcome]) -> Read:
    read = Read(pieces[0].recipe, list(zip(pieces, outcomes, strict=True)))
    for piece, _ in read.pieces:
        if not piece.keys.exists():
            raise InputError(f"The workers do not share the folder {piece.folder}. Set TMPDIR to one that they do.")
    return read


def _sample(reads: Sequence[Read]) -> Read:
    return replace(reads[0], alternatives=dict(zip(reads[0].recipe.alternatives, reads[1:], strict=True)))


def _each_once(samples: Sequence[Sequence[Read]], folder: Path, executor: Executor) -> list[list[Read]]:
    rivals: dict[object, list[Read]] = defaultdict(list)
    for nominal, *alternatives in samples:
        rivals[nominal.recipe.rivals].append(nominal)
        rivals |= {id(read): [read] for read in alternatives}
    fresh: dict[Path, tuple[Piece, Outcome]] = {}
    for index, reads in enumerate(rivals.values()):
        pieces = [pair for read in reads for pair in read.pieces if pair[1].tallies[()].entries]
        fresh |= _without_repeats(pieces, folder / f"repeats-{index}", executor)
    return [
        [Read(read.recipe, [fresh.get(pair[0].folder, pair) for pair in read.everything]) for read in reads]
        for reads in samples
    ]


def _without_repeats(
    pairs: Sequence[tuple[Piece, Outcome]], scratch: Path, executor: Executor
) -> dict[Path, tuple[Piece, Outcome]]:
    """The pieces that hold repeats, read again without them."""
    pieces, tallies = [piece for piece, _ in pairs], [outcome.tallies[()] for _, outcome in pairs]
    if len({len(tally.ids) for tally in tallies}) > 1:
        shared = tuple(name for name in tallies[0].ids if all(name in tally.ids for tally in tallies))
        pieces = [replace(piece, shared_ids=shared) for piece in pieces]
        list(executor.map(read_piece, pieces, label="Reading"))
    dropped = dropped_collisions(pieces, [tally.entries for tally in tallies], scratch, executor)
    again = [replace(pieces[index], dropped=path) for index, path in sorted(dropped.items())]
    outcomes = list(executor.map(read_piece, again, label="Reading")) if again else []
    return {piece.folder: (piece, outcome) for piece, outcome in zip(again, outcomes, strict=True)}
