"""From a config's event sections to the selected events of every sample, or to their cutflows alone."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Protocol

from hepuq.core import PARTIAL, Executor, InputError, Serial, digest, from_json, read_json, warn
from hepuq.events._branches import Chunk
from hepuq.events._declarations.dataset import EventsConfig
from hepuq.events._formats.files import open_events
from hepuq.events._formats.source import Share
from hepuq.events._frame import Frame
from hepuq.events._hash import HASH_VERSION
from hepuq.events._reading.columns import event_hashes, requested
from hepuq.events._reading.duplicates import refuse_repeated_simulation
from hepuq.events._reading.layout import find_layout
from hepuq.events._reading.piece import Piece
from hepuq.events._reading.plausibility import check_values, notice_values
from hepuq.events._reading.read import in_reading_order, read_samples
from hepuq.events._reading.recipe import Recipe, blind_regions
from hepuq.events._reading.sample import planned_pieces
from hepuq.events._reading.selection import apply_cuts
from hepuq.events._reading.statements import check_samples
from hepuq.events._reading.stored import NOTES, SampleNotes, load_sample, save_sample
from hepuq.events._reading.summary import summarise
from hepuq.events._reading.tally import Tally
from hepuq.events._reading.units import check_units_agree
from hepuq.events._sample import EventSample, Inputs, Request, SelectedEvents, Wanted
from hepuq.events._summary import CutflowRow, EventsSummary, SampleSummary
from hepuq.expressions import Array


def select(
    config: EventsConfig | Mapping[str, Any],
    folder: str | os.PathLike[str],
    expressions: Iterable[str] = (),
    inputs: Mapping[str, Inputs] | None = None,
    *,
    executor: Executor | None = None,
    unblind: bool = False,
) -> SelectedEvents:
    """The selected events of every sample, in tables that are written to a new folder within `folder`.

    `config` has the sections on events: `luminosity`, `samples`, `objects`, `define`, `corrections`, `selection`,
    `regions` and `systematics`. Each of `expressions` becomes the column `value/<expression>`, and each of the
    networks' `inputs` the column `inputs/<name>`. Collision data in blind regions is left out, unless `unblind` is set.

    >>> samples = {"mc": {"arrays": {"x": [1.0, 5.0], "w": [2.0, 3.0]}, "weight": "w"}}
    >>> with TemporaryDirectory() as folder:
    ...     mc = select({"samples": samples, "selection": {"high": "x > 2"}}, folder, ["2 * x"]).samples["mc"]
    ...     mc.nominal["value/2 * x"].tolist(), mc.weight().tolist()
    ([10.0], [3.0])
    """
    request = Request(tuple(Wanted(text, ()) for text in expressions), inputs or {})
    config = _checked(config)
    Path(folder).mkdir(parents=True, exist_ok=True)
    store = _NewFolder(Path(mkdtemp(prefix="events-", dir=folder)).absolute())
    return select_into(store, config, request, executor or Serial(), unblind=unblind)


def cutflow(
    config: EventsConfig | Mapping[str, Any],
    *,
    executor: Executor | None = None,
    unblind: bool = False,
    scratch: Path | None = None,
) -> EventsSummary:
    """The `summary` of `select`, with no event stored. Workers must see `scratch`, by default the temporary folder."""
    config, executor = _checked(config), executor or Serial()
    recipes = _recipes(config, Request(), unblind)
    with TemporaryDirectory(prefix="hepuq-", dir=scratch, ignore_cleanup_errors=True) as folder:
        found = {each.recipe.name: each for each in read_samples(recipes.values(), Path(folder), executor, store=False)}
        summary = _summary(config, {name: summarise(found[name]) for name in recipes}, unblind)
        pieces = {name: [piece for piece, _ in read.pieces] for name, read in found.items()}
        _refuse_repeats(_simulated_apart(config, summary), pieces, executor, Path(folder))
    return summary


def read_file(
    config: EventsConfig, sample: str, path: str, request: Request
) -> Iterator[tuple[range, dict[str, Array]]]:
    """Select the events of any file with a sample's conventions, but without weights, systematics or blinding.

    Yields each range of entries with the `hash`, `entry`, `region` and requested columns of its selected events.
    """
    recipe = Recipe.of(config, sample, request, unblind=True)
    vocabulary, tally = recipe.vocabulary(), Tally()
    with open_events(path) as file:
        source = file.source(recipe.sample.tree)
        for entries in source.ranges(Share()):
            with Frame(Chunk(source, entries, recipe.repairs), vocabulary) as whole:
                kept, region, _ = apply_cuts(whole, recipe)
                standard = {"hash": event_hashes(kept, recipe), "entry": kept.entries, "region": region}
                columns = standard | requested(kept, recipe)
                notice_values(whole, kept, recipe, tally)
                yield entries, columns
    check_values(recipe, [tally])


class Store(Protocol):
    """Where the tables go: folders that are named by a hash of their inputs, as in the cache of a run."""

    root: Path

    def path(self, stage: str, inputs: object) -> Path: ...

    def folder(self, stage: str, inputs: object, build: Callable[[Path], object]) -> Path:
        """That path. If it is missing, `build` fills an empty folder for it."""


@dataclass
class _NewFolder:
    root: Path

    def path(self, stage: str, inputs: object) -> Path:
        return self.root / f"{stage}-{digest(inputs)}"

    def folder(self, stage: str, inputs: object, build: Callable[[Path], object]) -> Path:
        (path := self.path(stage, inputs)).mkdir()
        build(path)
        return path


def select_into(
    store: Store, config: EventsConfig, request: Request, executor: Executor, *, unblind: bool
) -> SelectedEvents:
    """Select the events of the samples that the store does not hold yet."""
    recipes = _recipes(config, request, unblind)
    folders = _stored(store, recipes, executor)
    notes = {name: from_json(SampleNotes, read_json(folder / NOTES)) for name, folder in folders.items()}
    samples = {name: load_sample(config, recipes[name], folders[name], notes[name]) for name in recipes}
    summary = _summary(config, {name: note.summary for name, note in notes.items()}, unblind)
    _require_events(config, samples, summary)
    groups = _simulated_apart(config, summary)
    planned = {name: planned_pieces(recipes[name], folders[name], store=True, probe=False) for name in recipes}
    pieces = {name: [piece for piece in own if piece.keys.exists()] for name, own in planned.items()}
    keys = [[folders[name].name for name in group] for group in groups]
    store.folder("repeats", keys, partial(_refuse_repeats, groups, pieces, executor))
    charged = _charged({name: note.charged for name, note in notes.items()})
    conjugates = {name: declared.conjugate for name, declared in config.objects.items() if declared.conjugate}
    layouts = {
        name: find_layout(name, inputs, list(samples.values()), charged, conjugates)
        for name, inputs in request.inputs.items()
    }
    # Where no parity is stated, nothing depends on it.
    parities = {name: config.parities.get(name, "even") for name in config.coefficients}
    return SelectedEvents(samples, tuple(config.regions), tuple(summary.blind), parities, layouts, summary)


def _checked(config: EventsConfig | Mapping[str, object]) -> EventsConfig:
    return config if isinstance(config, EventsConfig) else EventsConfig.checked(dict(config), {"base": Path.cwd()})


def _recipes(config: EventsConfig, request: Request, unblind: bool) -> dict[str, Recipe]:
    check_samples(config)
    return {name: Recipe.of(config, name, request, unblind=unblind) for name in config.samples}


def _summary(config: EventsConfig, samples: Mapping[str, SampleSummary], unblind: bool) -> EventsSummary:
    check_units_agree(config, {name: sample.magnitudes for name, sample in samples.items()})
    # A stored sample serves whatever its process is called.
    named = {name: replace(sample, process=config.process(name)) for name, sample in samples.items()}
    return EventsSummary(HASH_VERSION, list(blind_regions(config, unblind=unblind)), named)


def _stored(store: Store, recipes: Mapping[str, Recipe], executor: Executor) -> dict[str, Path]:
    """Which copy of a collision counts depends on all samples of collisions, so they are read with the first one."""
    own = {name: recipe.cache_inputs() for name, recipe in recipes.items()}
    together = [name for name, recipe in recipes.items() if recipe.rivals]

    def inputs(name: str) -> object:
        if name not in together:
            return own[name]
        first = [own[other] for other in together]
        return first if name == together[0] else [name, store.path("events", first).name]

    def save(name: str, folder: Path) -> None:
        save_sample(next(read for read in fresh if read.recipe.name == name), folder)

    absent = {name for name in recipes if not store.path("events", inputs(name)).exists()}
    absent.update(together if absent.intersection(together) else ())
    store.root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL, dir=store.root, ignore_cleanup_errors=True) as scratch:
        fresh = read_samples([recipes[name] for name in recipes if name in absent], Path(scratch), executor, store=True)
        names = [recipe.name for recipe in in_reading_order(recipes.values())]
        folders = {name: store.folder("events", inputs(name), partial(save, name)) for name in names}
        list(fresh)
    return {name: folders[name] for name in recipes}


def _simulated_apart(config: EventsConfig, summary: EventsSummary) -> list[list[str]]:
    """The groups of simulated samples that must have no selected event in common.

    One simulation may serve several periods. A subtraction or an interference term adds to its own events. Where
    nothing is fitted, the same events may be compared under different weights.
    """
    groups: dict[object, list[str]] = defaultdict(list)
    for name, sample in config.samples.items():
        if not (sample.is_collisions or sample.allow_repeats):
            adds = sum(row.weight or 0 for row in summary.samples[name].regions.values()) > 0
            weights = digest([sample.weight, sample.scale_factors, sample.eft]) if config.varied is None else None
            groups[(sample.period, sample.luminosity, weights) if adds else name].append(name)
    return list(groups.values())


def _refuse_repeats(
    groups: list[list[str]], pieces: Mapping[str, list[Piece]], executor: Executor, folder: Path
) -> None:
    for names in groups:
        with TemporaryDirectory(dir=folder) as scratch:
            refuse_repeated_simulation([piece for name in names for piece in pieces[name]], Path(scratch), executor)


def _require_events(config: EventsConfig, samples: Mapping[str, EventSample], summary: EventsSummary) -> None:
    """Something must be left of the samples that the analysis rests on: the EFT ones, or the predicted ones, or any."""
    predicted = [name for name, sample in samples.items() if not sample.is_data]
    essential = [name for name in predicted if config.samples[name].eft] or predicted or list(samples)
    if not any(len(samples[name].nominal) for name in essential):
        raise _nothing_left(config, essential[0], summary.samples[essential[0]].cutflow)
    for name in predicted:
        if not len(samples[name].nominal):
            warn(f"Sample '{name}': no event is selected.")
    for region in config.regions if predicted else ():
        if not any(summary.samples[name].regions[region].events for name in predicted):
            raise InputError("No simulated event is in this region. Loosen its cut, or remove it.", ("regions", region))


def _nothing_left(config: EventsConfig, name: str, rows: list[CutflowRow]) -> InputError:
    empty = next((index for index, row in enumerate(rows) if row.events == 0), None)
    if empty is None:
        return InputError(f"No selected event of '{name}' is in a region that is not blind.", ("regions",))
    if empty == 0:
        return InputError("These files hold no events.", ("samples", name, "files"))
    cut = rows[empty].cut
    return InputError(
        f"The selection keeps no event of '{name}': this cut removes the last {rows[empty - 1]['events']}. Check it "
        "and the sample's `units`; `hepuq cutflow` shows every step.",
        ("samples", name, "selection", cut) if cut in config.samples[name].selection else ("selection", cut),
    )


def _charged(by_sample: Mapping[str, Mapping[str, bool]]) -> dict[str, bool]:
    charged: dict[str, bool] = {}
    for sample, objects in by_sample.items():
        for name, flag in objects.items():
            if charged.setdefault(name, flag) != flag:
                raise InputError(
                    f"These objects have {'a' if flag else 'no'} charge in '{sample}', unlike in other samples, and a "
                    "network would learn the difference. Set it for all, as in `fields: {charge: 0}`.",
                    ("objects", name),
                )
    return charged
