"""The reading stage: from the files of every sample to tables of selected events."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from hepuq.config import Config
from hepuq.core import PARTIAL, InputError, Table, TableWriter, read_json, warn, write_json
from hepuq.events import (
    HASH_VERSION,
    EventSample,
    ReadSample,
    Recipe,
    Request,
    SelectedEvents,
    blind_regions,
    check_parities,
    check_samples,
    check_simulation,
    check_units_agree,
    find_layout,
    in_reading_order,
    is_probed,
    planned_pieces,
    probed_maps,
    read_samples,
    simulated_apart,
    stored_variations,
    summarise,
    varied_tables,
)
from hepuq.expressions import Array
from hepuq.parameters import Parametrisation
from hepuq.workflow._run import Run


def read(run: Run, request: Request) -> SelectedEvents:
    """Select the events of every sample, reading only those that the run folder does not hold yet."""
    config = run.config
    check_samples(config)
    check_parities(config)
    recipes = {name: Recipe.of(config, name, request, unblind=run.unblind) for name in config.samples}
    folders = _stored(run, recipes)
    notes = {name: read_json(folder / "sample.json") for name, folder in folders.items()}
    samples = {name: _selected(config, recipes[name], folders[name], notes[name]["probed"]) for name in recipes}
    summaries = {name: {"process": config.process(name), **notes[name]["summary"]} for name in recipes}
    blind = blind_regions(config, unblind=run.unblind)
    check_units_agree(config, {name: summary["magnitudes"] for name, summary in summaries.items()})
    _require_events(config, samples, summaries)
    _check_simulation(run, recipes, folders, summaries)
    charged = _charged({name: note["charged"] for name, note in notes.items()})
    conjugates = {name: declared.conjugate for name, declared in config.objects.items() if declared.conjugate}
    layouts = {
        name: find_layout(name, inputs, list(samples.values()), charged, conjugates)
        for name, inputs in request.inputs.items()
    }
    summary = {"hash_version": HASH_VERSION, "blind": list(blind), "samples": summaries}
    return SelectedEvents(samples, tuple(config.regions), blind, _parities(config), layouts, summary)


def _stored(run: Run, recipes: Mapping[str, Recipe]) -> dict[str, Path]:
    """Which copy of a collision counts depends on all samples of collisions, so they are read with the first one."""
    own = {name: recipe.cache_inputs() for name, recipe in recipes.items()}
    together = [name for name, recipe in recipes.items() if recipe.rivals]

    def inputs(name: str) -> object:
        if name not in together:
            return own[name]
        first = [own[other] for other in together]
        return first if name == together[0] else [name, run.cache.path("events", first).name]

    absent = {name for name in recipes if not run.cache.path("events", inputs(name)).exists()}
    absent.update(together if absent.intersection(together) else ())
    run.cache.root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL, dir=run.cache.root, ignore_cleanup_errors=True) as pieces:
        fresh = read_samples(
            [recipes[name] for name in recipes if name in absent], Path(pieces), run.executor, store=True
        )
        names = [recipe.name for recipe in in_reading_order(list(recipes.values()))]
        folders = {name: run.cache.folder("events", inputs(name), partial(_store, fresh, name)) for name in names}
        list(fresh)
    return {name: folders[name] for name in recipes}


def _check_simulation(
    run: Run, recipes: Mapping[str, Recipe], folders: Mapping[str, Path], summaries: Mapping[str, Any]
) -> None:
    groups = simulated_apart(run.config, summaries)

    def check(folder: Path) -> None:
        planned = {name: planned_pieces(recipes[name], folders[name], store=True, probe=False) for name in recipes}
        pieces = {name: [piece for piece in own if piece.keys.exists()] for name, own in planned.items()}
        with TemporaryDirectory(dir=folder) as scratch:
            check_simulation(groups, pieces, Path(scratch), run.executor)

    run.cache.folder("repeats", [[folders[name].name for name in group] for group in groups], check)


def _store(fresh: Iterator[ReadSample], wanted: str, folder: Path) -> None:
    sample = next(sample for sample in fresh if sample.nominal.recipe.name == wanted)
    read, recipe = sample.nominal, sample.nominal.recipe
    charged = {name: flag for tally in read.tallies for name, flag in tally.charged.items()}
    write_json(
        folder / "sample.json",
        {"summary": summarise(sample), "probed": read.probe[1].tallies[()].probed, "charged": charged},
    )
    for piece, _ in () if recipe.sample.is_collisions else read.pieces:
        (folder / piece.folder.name).mkdir()
        piece.keys.rename(folder / piece.folder.name / piece.keys.name)
    for name, chunks in varied_tables(sample):
        _write(folder / name, chunks)
    for map in probed_maps(recipe) if is_probed(recipe) else ():
        _write(folder / map, read.chunks("image", map))


def _write(folder: Path, chunks: Iterable[dict[str, Array]]) -> None:
    with TableWriter(folder) as writer:
        names = None
        for chunk in chunks:
            names = names or list(chunk)
            writer.append({name: chunk[name] for name in names})


def _selected(config: Config, recipe: Recipe, folder: Path, probed: int) -> EventSample:
    return EventSample(
        name=recipe.name,
        process=config.process(recipe.name),
        is_data=recipe.sample.data,
        key=folder.name,
        parametrisation=Parametrisation(recipe.monomials, tuple(n for n, p in config.parities.items() if p == "odd")),
        nominal=Table(folder / "nominal"),
        images={map: Table(folder / map) for map in (probed_maps(recipe) if is_probed(recipe) else ())},
        probed=probed,
        **stored_variations(config, recipe, folder),
    )


def _require_events(config: Config, samples: Mapping[str, EventSample], summaries: Mapping[str, Any]) -> None:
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
    """Where none is stated, nothing depends on it."""
    return {name: config.parities.get(name, "even") for name in config.coefficients}
