"""The reading stage: from the files of every sample to tables of selected events."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from hepuq._errors import InputError, warn
from hepuq.events._branches import Chunk
from hepuq.events._column import Array
from hepuq.events._files import open_events
from hepuq.events._frame import Frame
from hepuq.events._hash import HASH_VERSION
from hepuq.events._source import Share
from hepuq.workflow._cache import digest
from hepuq.workflow._files import PARTIAL, read_json, write_json
from hepuq.workflow._reading.columns import event_hashes, requested
from hepuq.workflow._reading.layout import find_layout
from hepuq.workflow._reading.piece import probed_maps
from hepuq.workflow._reading.recipe import DIRECTIONS, Recipe, blind_regions, side
from hepuq.workflow._reading.sample import ReadSample, is_probed, read_samples
from hepuq.workflow._reading.selection import select
from hepuq.workflow._reading.summary import summarise
from hepuq.workflow._run import Run
from hepuq.workflow._selected import Events, Request, Selected
from hepuq.workflow._table import Table, TableWriter
from hepuq.workflow.config import Config
from hepuq.workflow.config._events import Effect


def read(run: Run, request: Request) -> Events:
    """Select the events of every sample, reading only those that the run folder does not hold yet."""
    config = run.config
    recipes = {name: Recipe.of(config, name, request, unblind=run.unblind) for name in config.samples}
    folders = _stored(run, recipes)
    notes = {name: read_json(folder / "sample.json") for name, folder in folders.items()}
    samples = {name: _selected(config, recipes[name], folders[name], notes[name]["probed"]) for name in recipes}
    summaries = {name: {"process": config.process(name), **notes[name]["summary"]} for name in recipes}
    blind = blind_regions(config, unblind=run.unblind)
    _require_events(config, samples, summaries)
    charged = _charged({name: note["charged"] for name, note in notes.items()})
    conjugates = {name: declared.conjugate for name, declared in config.objects.items() if declared.conjugate}
    layouts = {
        name: find_layout(name, inputs, list(samples.values()), charged, conjugates)
        for name, inputs in request.inputs.items()
    }
    summary = {"hash_version": HASH_VERSION, "blind": list(blind), "samples": summaries}
    return Events(samples, tuple(config.regions), blind, _parities(config), layouts, summary)


def read_file(config: Config, sample: str, path: str, request: Request) -> Iterator[tuple[range, dict[str, Array]]]:
    """Select the events of any file with a sample's conventions, but without weights, systematics or blinding.

    Yields each range of entries with the `hash`, `entry`, `region` and requested columns of its selected events.
    """
    recipe = Recipe.of(config, sample, request, unblind=True)
    vocabulary = recipe.vocabulary()
    with open_events(path) as file:
        source = file.source(recipe.sample.tree)
        for entries in source.ranges(Share()):
            with Frame(Chunk(source, entries, recipe.repairs), vocabulary) as whole:
                kept, region, _ = select(whole, recipe)
                standard = {"hash": event_hashes(kept, recipe), "entry": kept.entries, "region": region}
                yield entries, standard | requested(kept, recipe)


def _stored(run: Run, recipes: Mapping[str, Recipe]) -> dict[str, Path]:
    inputs = {name: recipe.cache_inputs() for name, recipe in recipes.items()}
    missing = [recipe for name, recipe in recipes.items() if not run.cache.path("events", inputs[name]).exists()]
    run.cache.root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL, dir=run.cache.root, ignore_cleanup_errors=True) as pieces:
        fresh = read_samples(missing, Path(pieces), run.executor, store=True)
        folders = {name: run.cache.folder("events", inputs[name], partial(_store, fresh)) for name in recipes}
        next(fresh, None)
    return folders


def _store(fresh: Iterator[ReadSample], folder: Path) -> None:
    """Write the next sample that was read."""
    sample = next(fresh)
    read, recipe = sample.nominal, sample.nominal.recipe
    charged = {name: flag for tally in read.tallies for name, flag in tally.charged.items()}
    write_json(
        folder / "sample.json",
        {"summary": summarise(sample), "probed": read.probe[1].tallies[()].probed, "charged": charged},
    )
    _write(folder / "nominal", read.chunks("tree"))
    for map in probed_maps(recipe) if is_probed(recipe) else ():
        _write(folder / map, read.chunks("image", map))
    for effect, direction in _reselections(recipe):
        _write(folder / digest([effect.nuisance, direction]), _varied(sample, effect, direction))


def _reselections(recipe: Recipe) -> list[tuple[Effect, Any]]:
    effects = [e for e in recipe.effects if e.systematic.shift or e.systematic.tree or e.systematic.files]
    return [(effect, direction) for effect in effects for direction in DIRECTIONS]


def _varied(sample: ReadSample, effect: Effect, direction: str) -> Iterable[dict[str, Array]]:
    """Other events cannot be moved part of the way, so they are mixed with the nominal ones in that proportion."""
    read, systematic = sample.nominal, effect.systematic
    if systematic.shift:
        return read.chunks("shift", effect.nuisance, direction)
    given, strength = side(systematic.tree or systematic.files, direction, effect.strength)
    if systematic.tree:
        other = read.chunks("tree", effect.name, given, times=strength)
    else:
        other = sample.alternatives[effect.name, given].chunks("tree", times=strength)
    return other if strength == 1 else chain(other, read.chunks("tree", times=1 - strength))


def _write(folder: Path, chunks: Iterable[dict[str, Array]]) -> None:
    with TableWriter(folder) as writer:
        names = None
        for chunk in chunks:
            names = names or list(chunk)
            writer.append({name: chunk[name] for name in names})


def _selected(config: Config, recipe: Recipe, folder: Path, probed: int) -> Selected:
    normalizations = {
        effect.nuisance: (factor.up**effect.strength, (factor.down or 1 / factor.up) ** effect.strength)
        for effect in config.effects(recipe.name)
        if (factor := effect.systematic.normalization)
    }
    return Selected(
        name=recipe.name,
        process=config.process(recipe.name),
        is_data=recipe.sample.data,
        key=folder.name,
        monomials=recipe.monomials,
        nominal=Table(folder / "nominal"),
        shifted={(e.nuisance, way): Table(folder / digest([e.nuisance, way])) for e, way in _reselections(recipe)},
        reweighted=tuple(effect.nuisance for effect in recipe.effects if effect.systematic.weight),
        envelopes={e.nuisance: e.systematic.envelope.combine for e in recipe.effects if e.systematic.envelope},
        normalizations=normalizations,
        images={map: Table(folder / map) for map in (probed_maps(recipe) if is_probed(recipe) else ())},
        probed=probed,
    )


def _require_events(config: Config, samples: Mapping[str, Selected], summaries: Mapping[str, Any]) -> None:
    """Something must be left of the samples that the analysis rests on: the EFT ones, or the predicted ones, or any."""
    predicted = [name for name, sample in samples.items() if not sample.is_data]
    essential = [name for name in predicted if config.samples[name].eft] or predicted or list(samples)
    if not any(len(samples[name].nominal) for name in essential):
        raise _nothing_left(config, essential[0], summaries[essential[0]]["cutflow"])
    for name in predicted:
        if not len(samples[name].nominal):
            warn(f"Sample '{name}': no event is selected.")
    for region in config.regions if predicted else ():
        if not any(summaries[name]["regions"][region]["events"] for name in predicted):
            raise InputError("No simulated event is in this region. Loosen its cut, or remove it.", ("regions", region))


def _nothing_left(config: Config, name: str, rows: list[dict[str, Any]]) -> InputError:
    empty = next((index for index, row in enumerate(rows) if row["events"] == 0), None)
    if empty is None:
        return InputError(f"No selected event of '{name}' is in a region that is not blind.", ("regions",))
    if empty == 0:
        return InputError("These files hold no events.", ("samples", name, "files"))
    cut = rows[empty]["cut"]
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


def _parities(config: Config) -> dict[str, Literal["odd", "even"]]:
    if unstated := [name for name in config.coefficients if name not in config.parities]:
        warn(f"No sample states the CP `parity` of {', '.join(unstated)}. Taken to be even.")
    return {name: config.parities.get(name, "even") for name in config.coefficients}
