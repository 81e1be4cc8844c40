"""From a config's event sections to the selected events of every sample, or to their cutflows alone."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Protocol

from hepuq.core import PARTIAL, Cache, Executor, InputError, Serial, digest, from_json, read_json, warn
from hepuq.events._checks.layout import find_layout
from hepuq.events._checks.rates import check_rates
from hepuq.events._checks.samples import check_samples, common_charges, require_events
from hepuq.events._checks.units import check_units_agree
from hepuq.events._checks.values import ValuesLogbook, check_values
from hepuq.events._declarations.dataset import EventsConfig
from hepuq.events._formats.files import open_events
from hepuq.events._formats.source import Share
from hepuq.events._hash import HASH_VERSION
from hepuq.events._objects.frame import Frame
from hepuq.events._repeats.search import refuse_repeated_simulation
from hepuq.events._sample import Inputs, Request, SelectedEvents, Wanted
from hepuq.events._selection.cuts import apply_cuts, event_hashes, requested
from hepuq.events._selection.parts import FilePart, planned_parts
from hepuq.events._selection.plan import SamplePlan, blind_regions
from hepuq.events._selection.weights import Weights
from hepuq.events._summary import EventsSummary, SampleSummary
from hepuq.events._tables.passes import in_reading_order, read_samples
from hepuq.events._tables.stored import NOTES, SampleNotes, load_sample, save_sample
from hepuq.events._tables.summary import summarise
from hepuq.expressions import Array

Sections = EventsConfig | Mapping[str, Any]


def select(
    config: Sections,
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
    config, expressions, inputs = _checked(config), tuple(expressions), inputs or {}
    features = [feature.name for each in inputs.values() for feature in chain(each.features, *each.extras.values())]
    observed = (*expressions, *features, *(name for each in inputs.values() for name in each.objects))
    request = Request(tuple(Wanted(text, ()) for text in expressions), inputs, observed)
    Path(folder).mkdir(parents=True, exist_ok=True)
    store = _NewFolder(Path(mkdtemp(prefix="events-", dir=folder)).absolute())
    return select_into(store, config, request, executor or Serial(), unblind=unblind)


def cutflow(
    config: Sections,
    observed: Iterable[str] = (),
    *,
    executor: Executor | None = None,
    unblind: bool = False,
    scratch: Path | None = None,
    request: Request | None = None,
) -> EventsSummary:
    """The `summary` of `select`, with no event stored.

    `observed` has the expressions besides cuts and weights that a shift may change. Workers must see `scratch`.
    Regions that cut on observables need a `request` with their `sorting`.
    """
    config, executor = _checked(config), executor or Serial()
    request = (request or Request()) | Request(observed=tuple(observed))
    plans = _plans(config, request, unblind)
    with TemporaryDirectory(prefix="hepuq-", dir=scratch, ignore_cleanup_errors=True) as folder:
        found = {each.plan.name: each for each in read_samples(plans.values(), Path(folder), executor, store=False)}
        summary = _summary(config, {name: summarise(found[name]) for name in plans}, request, unblind)
        parts = {name: fileset.parts for name, fileset in found.items()}
        _refuse_repeats(_simulated_apart(config, summary), parts, executor, Path(folder))
    return summary


def read_file(
    config: EventsConfig, sample: str, path: str, request: Request, *, weighted: bool = False
) -> Iterator[tuple[range, dict[str, Array]]]:
    """Select the events of any file with a sample's conventions, but without systematics or blinding.

    Yields each range of entries with the `hash`, `entry`, `region` and requested columns of its selected events.
    If `weighted`, they also have their `weight`, which is not normalised, unless the sample or the file has none.
    """
    plan, log = SamplePlan.of(config, sample, request, unblind=True), ValuesLogbook()
    with open_events(path) as file:
        source = file.source(plan.sample.tree)
        weights, proven = Weights(plan, source.default_weight), False
        weighted = weighted and bool(weights.text or plan.sample.eft or plan.sample.scale_factors)
        for entries in source.ranges(Share()):
            with plan.frame(source, entries) as whole:
                kept, region, _ = apply_cuts(whole, plan)
                standard = {"hash": event_hashes(kept, plan), "entry": kept.entries, "region": region}
                columns = standard | requested(kept, plan)
                log.notice(whole, kept, plan)
                try:
                    columns |= {"weight": _own_weights(weights, kept)} if weighted else {}
                    proven |= kept.size > 0
                except InputError as error:
                    if proven:
                        raise
                    weighted = False
                    warn(f"Each event of {path} counts once, since the weights of '{sample}' fail. {error.message}")
                yield entries, columns
    check_values(plan, [log])


def _own_weights(weights: Weights, frame: Frame) -> Array:
    """At the nominal point. Reweighting factors are read only if the events were generated at another."""
    plan = weights.plan
    if (eft := plan.sample.eft) and (eft.ratios is None or (weights.origin != plan.parametrisation.factors()).any()):
        return plan.parametrisation.weight(weights.terms(frame))
    plain = replace(plan, sample=plan.sample.model_copy(update={"eft": None}))
    return replace(weights, plan=plain).terms(frame)[:, 0]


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
    plans = _plans(config, request, unblind)
    folders = _stored(store, plans, executor)
    notes = {name: from_json(SampleNotes, read_json(folder / NOTES)) for name, folder in folders.items()}
    samples = {name: load_sample(config, plans[name], folders[name], notes[name]) for name in plans}
    summary = _summary(config, {name: note.summary for name, note in notes.items()}, request, unblind)
    require_events(config, samples, summary)
    groups = _simulated_apart(config, summary)
    planned = {name: planned_parts(plans[name], folders[name], store=True, probe=False) for name in plans}
    parts = {name: [part for part in own if part.keys.exists()] for name, own in planned.items()}
    keys = [[folders[name].name for name in group] for group in groups]
    store.folder("repeats", keys, partial(_refuse_repeats, groups, parts, executor))
    charged = common_charges({name: note.charged for name, note in notes.items()})
    conjugates = {name: declared.conjugate for name, declared in config.objects.items() if declared.conjugate}
    layouts = {
        name: find_layout(name, inputs, list(samples.values()), charged, conjugates)
        for name, inputs in request.inputs.items()
    }
    # Where no parity is stated, nothing depends on it.
    parities = {name: config.parities.get(name, "even") for name in config.parameter_names}
    return SelectedEvents(samples, tuple(config.regions), tuple(summary.blind), parities, layouts, summary, request)


def _checked(config: Sections) -> EventsConfig:
    return config if isinstance(config, EventsConfig) else EventsConfig.checked(dict(config), {"base": Path.cwd()})


def _plans(config: EventsConfig, request: Request, unblind: bool) -> dict[str, SamplePlan]:
    check_samples(config)
    return {name: SamplePlan.of(config, name, request, unblind=unblind) for name in config.samples}


def _summary(
    config: EventsConfig, samples: Mapping[str, SampleSummary], request: Request, unblind: bool
) -> EventsSummary:
    check_units_agree(config, {name: sample.magnitudes for name, sample in samples.items()})
    check_rates(config, samples)
    # A stored sample serves whatever its process is called.
    named = {name: replace(sample, process=config.process(name)) for name, sample in samples.items()}
    return EventsSummary(HASH_VERSION, list(blind_regions(config, unblind=unblind)), named, request.sorting.undecided)


def _stored(store: Store, plans: Mapping[str, SamplePlan], executor: Executor) -> dict[str, Path]:
    """Which copy of a collision counts depends on all samples of collisions, so they are read with the first one."""
    own = {name: plan.cache_inputs() for name, plan in plans.items()}
    together = [name for name, plan in plans.items() if plan.rivals]

    def inputs(name: str) -> object:
        if name not in together:
            return own[name]
        first = [own[other] for other in together]
        return first if name == together[0] else [name, store.path("events", first).name]

    def save(name: str, folder: Path) -> None:
        save_sample(next(fileset for fileset in fresh if fileset.plan.name == name), folder)

    absent = {name for name in plans if not store.path("events", inputs(name)).exists()}
    absent.update(together if absent.intersection(together) else ())
    store.root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL, dir=store.root, ignore_cleanup_errors=True) as scratch:
        missing, cache = [plans[name] for name in plans if name in absent], store if isinstance(store, Cache) else None
        fresh = read_samples(missing, Path(scratch), executor, store=True, cache=cache)
        names = [plan.name for plan in in_reading_order(plans.values())]
        folders = {name: store.folder("events", inputs(name), partial(save, name)) for name in names}
        list(fresh)
    return {name: folders[name] for name in plans}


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
            group = sample.period, sample.luminosity, weights, config.dependence(name).alone
            groups[group if adds else name].append(name)
    return list(groups.values())


def _refuse_repeats(
    groups: list[list[str]], parts: Mapping[str, list[FilePart]], executor: Executor, folder: Path
) -> None:
    for names in groups:
        with TemporaryDirectory(dir=folder) as scratch:
            refuse_repeated_simulation([part for name in names for part in parts[name]], Path(scratch), executor)
