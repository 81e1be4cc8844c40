"""The task of a worker: one file, or a piece of a large one, read once for all systematics."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hepuq.core import InputError, TableWriter, digest, remove
from hepuq.events._branches import Chunk
from hepuq.events._formats.files import RETRY_AFTER, EventFile, OneTable, is_remote, open_events
from hepuq.events._formats.root import RootFile
from hepuq.events._formats.source import Arrays, Share, Source, Unreadable
from hepuq.events._frame import Frame
from hepuq.events._reading.columns import charged_inputs, event_hashes, id_branches, requested
from hepuq.events._reading.eft_checks import note_eft
from hepuq.events._reading.factors import read_factors
from hepuq.events._reading.identity import Keys
from hepuq.events._reading.lhe import check_header, note_header
from hepuq.events._reading.normalisation import note_generated, recorded_sum
from hepuq.events._reading.plausibility import notice_values
from hepuq.events._reading.recipe import DIRECTIONS, Recipe
from hepuq.events._reading.repeats import note_hashes
from hepuq.events._reading.selection import apply_cuts
from hepuq.events._reading.shifts import read_shifts
from hepuq.events._reading.tally import Tally
from hepuq.events._reading.variations import note_file
from hepuq.events._reading.weights import Weights
from hepuq.events._vocabulary import blamed
from hepuq.expressions import Array

# The probe is the first entries of a sample: this many, or more until enough of them are selected.
PROBE = 20_000
PROBE_SELECTED = 1000

Result = TypeVar("Result")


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
    dropped: Path | None = None
    """A file of the entries that repeat a collision."""
    shared_ids: tuple[str, ...] | None = None
    """Where files have different ID branches, those by which their collisions are matched."""

    @property
    def keys(self) -> Path:
        return self.folder / "keys"

    def key_ids(self, frame: Frame) -> tuple[str, ...]:
        return id_branches(frame, self.recipe) if self.shared_ids is None else self.shared_ids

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
    blank: str | None = None
    """What a file without events lacks besides."""


@contextmanager
def _opened(recipe: Recipe, path: str) -> Iterator[EventFile]:
    if path:
        with open_events(path) as file:
            yield file
    elif recipe.sample.arrays is None or recipe.sample.arrays.events is None:
        raise InputError("Arrays are not stored with a run. Give them again.", recipe.key("arrays"))
    else:
        yield OneTable(Arrays(recipe.sample.arrays.events))


def with_file(piece: Piece, use: Callable[[EventFile], Result]) -> Result:
    """Remote files get further tries, since servers fail and recover."""
    recipe, pauses = piece.recipe, list(RETRY_AFTER if is_remote(piece.path) else ())
    while True:
        try:
            with blamed(recipe.key()), _opened(recipe, piece.path) as file:
                return use(file)
        except Unreadable:
            if not pauses:
                raise
        time.sleep(pauses.pop(0))


def read_piece(piece: Piece) -> Outcome:
    recipe = piece.recipe
    try:
        return with_file(piece, partial(_read_file, piece))
    except Unreadable as error:
        if recipe.sample.skip_unreadable:
            return Outcome(failure=error.message)
        raise InputError(error.message, recipe.files_key) from error
    except InputError as error:
        if error.key[:1] == ("samples",) or piece.path in error.message:
            raise
        raise InputError(f"{error.message} (Sample '{recipe.name}'.)", error.key) from error


def _read_file(piece: Piece, file: EventFile) -> Outcome:
    remove(piece.folder)
    generated = recorded_sum(piece.recipe, file, piece.path)
    try:
        return Outcome(_read_trees(piece, file), generated)
    except InputError as error:
        if isinstance(error, Unreadable) or not _is_empty(piece.recipe, file):
            raise
        return Outcome(generated_weight=generated, blank=error.message)


def _is_empty(recipe: Recipe, file: EventFile) -> bool:
    """A job that kept no event may leave out branches, or write only its bookkeeping.

    A ROOT file with no tree at all is what a crashed job leaves.
    """
    if not isinstance(file, RootFile):
        return not file.source(None).entries
    varied = {getattr(effect.systematic.tree, way, None) for effect in recipe.effects for way in DIRECTIONS}
    nominal = [recipe.sample.tree] if recipe.sample.tree in file.trees else file.event_trees()
    return bool(file.trees) and not any(file.source(tree).entries for tree in {*nominal, *varied} & set(file.trees))


def _read_trees(piece: Piece, file: EventFile) -> dict[tuple[str, ...], Tally]:
    recipe = piece.recipe
    with blamed(recipe.key("tree")):
        source = file.source(recipe.sample.tree)
    check_header(source, recipe)
    tallies: dict[tuple[str, ...], Tally] = {(): _TreeReader(piece, source, ()).read()}
    note_file(file, source, recipe, tallies[()])
    plain = replace(piece, recipe=replace(recipe, effects=()), probe=False)
    for name, trees in {effect.name: effect.systematic.tree for effect in recipe.effects}.items():
        for direction in DIRECTIONS:
            if tree := getattr(trees, direction, None):
                if isinstance(file, OneTable):
                    raise InputError(f"{source.path} has no trees.", ("systematics", name, "tree"))
                if piece.dropped:
                    message = (
                        f"{source.path} repeats collisions, which cannot be taken out of other trees. Use `files`."
                    )
                    raise InputError(message, ("systematics", name, "tree"))
                with blamed(("systematics", name, "tree", direction)):
                    tallies[name, direction] = _TreeReader(plain, file.source(tree), (name, direction)).read()
    note_header(source, recipe, tallies[()])
    return tallies


def _moments(weights: Array) -> Array:
    return np.array([len(weights), weights.sum(), np.einsum("i,i", weights, weights)])


class _TreeReader:
    """Selects the events of one tree chunk by chunk, so that memory does not grow with its size."""

    def __init__(self, piece: Piece, source: Source, variation: tuple[str, ...]) -> None:
        self._piece, self._recipe, self._source, self._variation = piece, piece.recipe, source, variation
        self._weights = Weights(piece.recipe, source.default_weight)
        self._tally = Tally()
        self._keys = Keys(piece.keys, source, piece.recipe)
        self._dropped = np.fromfile(piece.dropped, np.int64) if piece.dropped else np.zeros(0, np.int64)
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

    def _once(self, frame: Frame) -> Frame:
        return frame.narrow(np.flatnonzero(~np.isin(frame.entries, self._dropped))) if len(self._dropped) else frame

    def _nominal(self, whole: Frame) -> Frame:
        tally, generated = self._tally, note_generated(whole, self._weights, self._tally)
        once = self._once(whole)
        passed = [once.rows]
        kept, region, withheld = apply_cuts(once, self._recipe, lambda left: passed.append(left.rows))
        terms, parametrisation = self._weights.terms(kept), self._recipe.parametrisation
        weights = self._weights.before_cuts(whole, generated, parametrisation.factors())
        varied = read_factors(whole, generated, kept, terms, self._recipe, tally)
        tally.add("cuts", value=np.array([_moments(weights[rows]) for rows in passed]))
        by_region = [
            _moments(parametrisation.weight(terms[region == index])) for index in range(len(self._recipe.regions))
        ]
        tally.add("regions", value=np.array(by_region))
        tally.add("withheld", value=withheld)
        note_eft(whole, generated, kept, terms, self._weights, tally)
        if once is not whole:
            repeats = whole.narrow(np.setdiff1d(whole.rows, once.rows))
            tally.add("dropped", value=repeats.size)
            tally.add("dropped selected", value=apply_cuts(repeats, self._recipe)[0].size)
        if not self._variation:
            self._keys.note(whole, kept, self._piece.key_ids(whole))
        tally.ids = id_branches(whole, self._recipe)
        hashes = event_hashes(kept, self._recipe) if tally.ids or self._piece.store else None
        if hashes is not None and tally.ids and not self._variation:
            note_hashes(self._piece.hashes, hashes)
        if self._piece.store:
            self._write(self._piece.table("tree", *self._variation), kept, region, hashes, terms, **varied)
        return kept

    def _reselect(self, whole: Frame, changed: Frame, *table: str) -> Array:
        """Select changed events anew. Each keeps the hash of its nominal self."""
        kept, region, _ = apply_cuts(self._once(changed), self._recipe)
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
        for map in self._recipe.probed_maps:
            with probe.image(map) as image:
                self._reselect(whole, image, "image", map)
