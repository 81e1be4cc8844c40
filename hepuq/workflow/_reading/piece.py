"""The task of a worker: one file, or a piece of a large one, read once for all systematics."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from hepuq._errors import InputError
from hepuq.events._branches import Chunk
from hepuq.events._column import ABSENT, Array
from hepuq.events._files import EventFile, OneTable, is_remote, open_events
from hepuq.events._frame import Frame
from hepuq.events._maps import Map
from hepuq.events._source import Arrays, Share, Source, Unreadable
from hepuq.events._vocabulary import blamed
from hepuq.workflow._cache import digest
from hepuq.workflow._files import remove
from hepuq.workflow._reading.columns import charged_inputs, event_hashes, id_branches, requested
from hepuq.workflow._reading.lhe import check_header, note_header
from hepuq.workflow._reading.plausibility import notice_values
from hepuq.workflow._reading.recipe import DIRECTIONS, Recipe
from hepuq.workflow._reading.repeats import note_hashes
from hepuq.workflow._reading.selection import select
from hepuq.workflow._reading.tally import Tally
from hepuq.workflow._reading.variations import note_file, read_factors, read_shifts
from hepuq.workflow._reading.weights import Weights
from hepuq.workflow._table import TableWriter

# The probe is the first entries of a sample: this many, or more until enough of them are selected.
PROBE = 20_000
PROBE_SELECTED = 1000
RETRY_AFTER = (0.5, 2.0)


@dataclass(frozen=True)
class Piece:
    recipe: Recipe
    path: str
    share: Share
    folder: Path
    store: bool
    """Whether the selected events are written down, or only counted."""
    probe: bool
    """Whether the images of its first events are selected too."""

    @property
    def hashes(self) -> Path:
        return self.folder / "hashes"

    def table(self, *name: str) -> Path:
        return self.folder / digest(name)


@dataclass(frozen=True)
class Outcome:
    """The tallies of a piece by systematic and direction, with the nominal one under `()`; or why there are none."""

    tallies: dict[tuple[str, ...], Tally] = field(default_factory=dict)
    generated_weight: float = 0.0
    failure: str | None = None


@contextmanager
def _opened(recipe: Recipe, path: str) -> Iterator[EventFile]:
    if path:
        with open_events(path) as file:
            yield file
    elif recipe.sample.arrays is None or recipe.sample.arrays.events is None:
        raise InputError("Arrays are not stored with a run. Give them again.", recipe.key("arrays"))
    else:
        yield OneTable(Arrays(recipe.sample.arrays.events))


def read_piece(piece: Piece) -> Outcome:
    """Remote files get further tries, since servers fail and recover."""
    recipe, pauses = piece.recipe, list(RETRY_AFTER if is_remote(piece.path) else ())
    while True:
        try:
            with blamed(recipe.key()), _opened(recipe, piece.path) as file:
                return _read_file(piece, file)
        except Unreadable as error:
            if not pauses and recipe.sample.skip_unreadable:
                return Outcome(failure=error.message)
            if not pauses:
                raise InputError(error.message, recipe.files_key) from error
        except InputError as error:
            if error.key[:1] == ("samples",) or piece.path in error.message:
                raise
            raise InputError(f"{error.message} (Sample '{recipe.name}'.)", error.key) from error
        remove(piece.folder)
        time.sleep(pauses.pop(0))


def _read_file(piece: Piece, file: EventFile) -> Outcome:
    recipe = piece.recipe
    with blamed(recipe.key("tree")):
        source = file.source(recipe.sample.tree)
    generated = _generated_weight(piece, file)
    check_header(source, recipe)
    _check_normalisation(recipe, source)
    tallies: dict[tuple[str, ...], Tally] = {(): _TreeReader(piece, source, ()).read()}
    note_file(file, source, recipe, tallies[()])
    plain = replace(piece, recipe=replace(recipe, effects=()), probe=False)
    for name, trees in {effect.name: effect.systematic.tree for effect in recipe.effects}.items():
        for direction in DIRECTIONS:
            if tree := getattr(trees, direction, None):
                if isinstance(file, OneTable):
                    raise InputError(f"{source.path} has no trees.", ("systematics", name, "tree"))
                with blamed(("systematics", name, "tree", direction)):
                    tallies[name, direction] = _TreeReader(plain, file.source(tree), (name, direction)).read()
    note_header(source, recipe, tallies[()])
    return Outcome(tallies, generated)


def _check_normalisation(recipe: Recipe, source: Source) -> None:
    sample = recipe.sample
    unweighted = sample.weight is None and (sample.eft is None or sample.eft.ratios is not None)
    if sample.sum_of_weights == "runs" and unweighted and "genWeight" in source.names:
        message = "`Runs` sums genWeight, so the events must carry it too. Add `weight: genWeight`."
        raise InputError(message, recipe.key("sum_of_weights"))


def _generated_weight(piece: Piece, file: EventFile) -> float:
    if piece.recipe.sample.sum_of_weights != "runs":
        return 0.0
    if (total := file.generated_weight()) is None or not np.isfinite(total):
        raise InputError(
            f"{piece.path} has no `Runs` tree with a finite genEventSumw. Use `events` if it holds all generated "
            "events, or give the sum as a number.",
            piece.recipe.key("sum_of_weights"),
        )
    return total


def _moments(weights: Array) -> Array:
    return np.array([len(weights), weights.sum(), np.einsum("i,i", weights, weights)])


class _TreeReader:
    """Selects the events of one tree chunk by chunk, so that memory does not grow with its size."""

    def __init__(self, piece: Piece, source: Source, variation: tuple[str, ...]) -> None:
        self._piece, self._recipe, self._source, self._variation = piece, piece.recipe, source, variation
        self._weights = Weights(piece.recipe, source.default_weight)
        self._tally = Tally()
        self._still_wanted = PROBE_SELECTED
        self._writers: dict[Path, TableWriter] = {}
        self._open = ExitStack()

    def read(self) -> Tally:
        vocabulary = self._recipe.vocabulary()
        with self._open:
            for entries in self._source.ranges(self._piece.share):
                chunk = Chunk(self._source, entries, self._recipe.repairs)
                with Frame(chunk, vocabulary) as whole:
                    kept = self._nominal(whole)
                    read_shifts(whole, self._recipe, self._tally, partial(self._reselect, whole))
                    notice_values(whole, kept, self._recipe, self._tally)
                    if self._piece.probe and self._still_wanted > 0:
                        self._probe(whole, kept)
                    self._tally.charged = self._tally.charged or charged_inputs(kept, self._recipe)
                self._tally.masked += chunk.masked
        self._tally.entries = self._source.entries
        return self._tally

    def _nominal(self, whole: Frame) -> Frame:
        tally, generated = self._tally, self._weights.generated(whole)
        weightless = generated.marked(ABSENT)
        weights = np.where(weightless, 0.0, generated.reals)
        rows = [_moments(weights)]
        kept, region, withheld = select(whole, self._recipe, lambda left: rows.append(_moments(weights[left.rows])))
        terms = self._weights.terms(kept)
        varied = read_factors(whole, weights, kept, terms, self._recipe, tally)
        tally.add("cuts", value=np.array(rows))
        by_region = [_moments(terms[region == index, 0]) for index in range(len(self._recipe.regions))]
        tally.add("regions", value=np.array(by_region))
        tally.add("withheld", value=withheld)
        tally.add("weightless", value=int(weightless.sum()))
        tally.add("misfit", value=self._weights.misfit(kept))
        tally.add("terms", value=np.abs(terms).sum(axis=0))
        tally.ids = id_branches(whole, self._recipe)
        hashes = event_hashes(kept, self._recipe) if tally.ids or self._piece.store else None
        if hashes is not None and tally.ids and not self._variation:
            note_hashes(self._piece.hashes, hashes)
        if self._piece.store:
            self._write(self._piece.table("tree", *self._variation), kept, region, hashes, terms, **varied)
        return kept

    def _reselect(self, whole: Frame, changed: Frame, *table: str) -> Array:
        """Select changed events anew. Each keeps the hash of its nominal self."""
        kept, region, _ = select(changed, self._recipe)
        terms = self._weights.terms(kept)
        if self._piece.store:
            hashes = event_hashes(whole.narrow(kept.rows), self._recipe)
            self._write(self._piece.table(*table), kept, region, hashes, terms)
        return terms

    def _write(self, folder: Path, kept: Frame, region: Array, hashes: Any, terms: Array, **more: Array) -> None:
        if folder not in self._writers:
            self._writers[folder] = self._open.enter_context(TableWriter(folder))
        standard = {"hash": hashes, "entry": kept.entries, "region": region, "terms": terms}
        self._writers[folder].append({**standard, **requested(kept, self._recipe), **more})

    def _probe(self, whole: Frame, kept: Frame) -> None:
        enough = kept.rows[self._still_wanted - 1] + 1 if kept.size >= self._still_wanted else whole.size
        probe = whole.narrow(np.arange(min(max(enough, PROBE - self._tally.probed), whole.size)))
        self._still_wanted -= kept.size
        self._tally.probed += probe.size
        for map in probed_maps(self._recipe):
            with probe.image(map) as image:
                self._reselect(whole, image, "image", map)


def probed_maps(recipe: Recipe) -> list[Map]:
    imposed = {map for inputs in recipe.request.inputs.values() for map in inputs.maps}
    return [map for map in get_args(Map) if map != "beam_exchange" or map in imposed]
