"""From the pieces of a sample to its normalised whole."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

from hepuq.core import InputError, Table
from hepuq.events._formats.source import CHUNK, Share
from hepuq.events._reading.lhe import stated_cross_section
from hepuq.events._reading.normalisation import matched_sum, summed_events
from hepuq.events._reading.piece import Outcome, Piece
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.tally import Tally
from hepuq.expressions import Array

# Pieces follow from the size of a file alone, so no file is opened to plan, and results do not depend on the workers.
PIECE_BYTES = 200_000_000
# Larger chunks are about a fifth faster. A run can afford their memory, which training exceeds anyway.
RUN_CHUNK = 200_000
# Only the first file with events is needed for the probe, but no file is known to have any before it is read.
PROBED_FILES = 3
INVERSE_PB_PER_INVERSE_FB = 1000.0


@dataclass(frozen=True)
class Read:
    """The pieces of one set of files, with what they held."""

    recipe: Recipe
    everything: Sequence[tuple[Piece, Outcome]]
    alternatives: Mapping[tuple[str, str], "Read"] = field(default_factory=dict)
    """The other files of systematics, by systematic and direction."""

    @cached_property
    def skipped(self) -> dict[str, str]:
        return {piece.path: outcome.failure for piece, outcome in self.everything if outcome.failure}

    @cached_property
    def pieces(self) -> list[tuple[Piece, Outcome]]:
        usable = [(piece, outcome) for piece, outcome in self.everything if piece.path not in self.skipped]
        if not usable:
            raise InputError(f"No file can be read. {next(iter(self.skipped.values()))}", self.recipe.files_key)
        if all(outcome.blank for _, outcome in usable):
            message = f"No file of this sample has events, so it adds nothing: remove it. {usable[0][1].blank}"
            raise InputError(message, self.recipe.files_key)
        return [(piece, outcome) for piece, outcome in usable if not outcome.blank]

    @cached_property
    def tallies(self) -> list[Tally]:
        return [outcome.tallies[()] for _, outcome in self.pieces]

    @property
    def probe(self) -> tuple[Piece, Outcome]:
        """The piece that holds the first entries."""
        return next((pair for pair in self.pieces if pair[0].probe and pair[1].tallies[()].entries), self.pieces[0])

    def total(self, *name: str, tree: tuple[str, ...] = ()) -> Any:
        return sum(outcome.tallies[tree].sums.get(name, 0) for _, outcome in self.pieces)

    @property
    def masked(self) -> Counter[str]:
        return sum((tally.masked for tally in self.tallies), Counter())

    @property
    def entries(self) -> int:
        return sum(outcome.tallies[()].entries for piece, outcome in self.pieces if piece.share.index == 0)

    @cached_property
    def cross_section(self) -> float | None:
        stated = self.recipe.sample.cross_section
        if stated != "file":
            return stated
        return stated_cross_section(self.recipe, self.tallies)

    @cached_property
    def sum_of_weights(self) -> float:
        """Of the generated events behind those that were read."""
        stated = self.recipe.sample.sum_of_weights
        if stated == "runs":
            usable = [(piece, outcome) for piece, outcome in self.everything if piece.path not in self.skipped]
            recorded = sum(outcome.generated_weight * _part_read(piece, outcome) for piece, outcome in usable)
            return matched_sum(self.recipe, recorded, self.total)
        if isinstance(stated, float):
            return matched_sum(self.recipe, stated * self._part_read, self.total)
        return summed_events(self.recipe, self.total)

    @property
    def _part_read(self) -> float:
        return float((self.total("cuts")[0, 0] + self.total("dropped")) / self.entries) if self.entries else 1.0

    @cached_property
    def scale(self) -> float:
        """The factor that turns stored weights into expected events."""
        if self.cross_section is None or self.recipe.luminosity is None:
            return 1 / self._part_read
        if not self.entries:
            return 0.0
        if not self.sum_of_weights > 0:
            message = f"The sum of weights is {self.sum_of_weights:g}, which normalises nothing."
            raise InputError(message, self.recipe.key("sum_of_weights"))
        return self.recipe.luminosity * INVERSE_PB_PER_INVERSE_FB * self.cross_section / self.sum_of_weights

    def chunks(self, *table: str, times: float = 1.0) -> Iterator[dict[str, Array]]:
        """One of the pieces' tables, normalised, with its entries counted through the files."""
        tree = table[1:] if table[0] == "tree" else ()
        before = 0
        for piece, outcome in [self.probe] if table[0] == "image" else self.pieces:
            stored = Table(piece.table(*table))
            for rows in stored.chunks():
                chunk = {name: stored[name][rows] for name in stored.names}
                yield chunk | {"entry": chunk["entry"] + before, "terms": chunk["terms"] * (self.scale * times)}
            before += outcome.tallies[tree].entries if piece.share.index == piece.share.pieces - 1 else 0


def _part_read(piece: Piece, outcome: Outcome) -> float:
    if outcome.blank or not (tally := outcome.tallies[()]).entries:
        return piece.share.fraction / piece.share.pieces
    return float(tally.sums["cuts",][0, 0] / tally.entries)


def planned_pieces(recipe: Recipe, folder: Path, *, store: bool, probe: bool) -> list[Piece]:
    pieces: list[Piece] = []
    for place, (path, (size, _)) in enumerate(recipe.files.items()):
        # Text can only be read from its start.
        count = max(ceil(size * recipe.sample.fraction / PIECE_BYTES), 1) if path.endswith((".root", ".parquet")) else 1
        for index in range(count):
            share = Share(index, count, recipe.sample.fraction, RUN_CHUNK if store else CHUNK)
            early = index == 0 and (place < PROBED_FILES or recipe.sample.skip_unreadable)
            pieces.append(Piece(recipe, path, share, folder / str(len(pieces)), store, probe and early))
    return pieces
