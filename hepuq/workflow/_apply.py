"""`hepuq apply`: a finished run evaluated on another file, as a friend tree."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import uproot
from threadpoolctl import threadpool_limits

from hepuq.config import Config, validated
from hepuq.core import Destination, InputError, jsonable, partial_beside, write_json
from hepuq.events import Columns, Lhe, Request, Sorting, Wanted, open_events, read_file, run_branch
from hepuq.results import DriftRecord, Inputs, RunRecord, is_same_file
from hepuq.uncertainty import DriftMonitor
from hepuq.workflow._file_sample import is_weighted_like, sample_of
from hepuq.workflow._finished import run_with_events
from hepuq.workflow._pipeline import needed_columns
from hepuq.workflow._regions import with_scorers
from hepuq.workflow._scorer import Scorer
from hepuq.workflow._stored_hooks import allow_hooks

FORMAT_VERSION = 1
TREE = "Friends"


@dataclass(frozen=True)
class Applied:
    """How many `entries` there were, how many of them were `selected`, and the `files` that were written."""

    entries: int
    selected: int
    files: list[Path]


def apply(
    folder: Path,
    file: str,
    output: Path,
    *,
    sample: str | None = None,
    period: str | None = None,
    unblind: bool = False,
    run_hooks: bool = False,
) -> Applied:
    """Write the friend tree, and beside it the drift report and the list of gated events."""
    results = run_with_events(folder)
    config, inputs = validated(jsonable(results.config), folder, stored=True), Inputs.of_run(folder, results)
    penalties = [observable.training.penalty for observable in config.observables.values()]  # only training calls them
    allow_hooks((hook for hook in config.hooks if hook not in penalties), inputs, run_hooks=run_hooks)
    destination = Destination(output, lambda path: inputs.holds(path) or is_same_file(file, path))
    destination.check(output)
    stated = sample is not None
    sample = sample_of(file, config, inputs, sample, blind=bool(results.events.blind) and not unblind)
    with open_events(file) as opened:
        names = (source := opened.source(config.samples[sample].tree)).names
    if results.format_version == 1 and isinstance(source, Lhe):
        config = _with_quark_charges(config)
    # The IDs decide the folds, so they are those that the run found, whatever else would be recognised.
    if set(ids := results.events.samples[sample].event_id) <= set(names):
        pinned = config.samples[sample].model_copy(update={"event_id": ids})
        config = config.model_copy(update={"samples": config.samples | {sample: pinned}})
    if period is None and (branch := run_branch(names)):
        period = f"`{branch}`"
    scorers = {name: Scorer.restored(config, name, folder, places) for name, places in results.models.items()}
    request = scoring_request(config, results, scorers)
    request |= Request((Wanted(period, ("--period",)),) if period else ())
    monitored = any(scorer.safeguards for scorer in scorers.values())
    weighted = monitored and (stated or is_weighted_like(file, config, inputs, sample))
    with partial_beside(output) as staging:
        staging.mkdir()
        chunks = read_file(config, sample, file, request, weighted=weighted)
        applied = _write(chunks, file, list(scorers.values()), period, staging / output.name)
        files = {output.with_name(staged.name): staged for staged in applied.files}
        destination.place(files)
    return replace(applied, files=list(files))


def _with_quark_charges(config: Config) -> Config:
    """In a run of format 1, the jets of an LHE file had the charge of their quark, and its networks expect that."""
    charge = {"charge": "abs(pdgId) > 6 ? 0 : sign(pdgId) * (abs(pdgId) % 2 == 0 ? 2 / 3 : -1 / 3)"}
    jets = {name: each for name, each in config.objects.items() if each.sources == ["Jet"]}
    charged = {name: each.model_copy(update={"fields": charge | each.fields}) for name, each in jets.items()}
    return config.model_copy(update={"objects": config.objects | charged})


def _require_transverse(scorer: Scorer, columns: Columns, file: str) -> None:
    """A network that was trained without an object's pz cannot take one."""
    if scorer.trained is None:
        return
    layout = scorer.trained.networks[0].layout
    for name in (slots.name for slots in layout.objects if slots.transverse):
        if columns[f"inputs/{scorer.name}"][:, layout.columns.index(f"{name}[0].pz")].any():
            raise InputError(
                f"'{name}' has a pz in {file}, and the network '{scorer.name}' was trained without one. Run the "
                "analysis again on such files, or with `fields: {eta: 0}` for that object."
            )


def _write(
    chunks: Iterable[tuple[range, Columns]], file: str, scorers: Sequence[Scorer], period: str | None, output: Path
) -> Applied:
    monitors = {scorer.name: DriftMonitor(scorer.safeguards) for scorer in scorers if scorer.safeguards}
    files, total, selected, weighted = [output], 0, 0, False
    gated: list[tuple[str, int, float]] = []
    with uproot.recreate(output) as root, threadpool_limits(1):
        for entries, columns in chunks:
            for scorer in scorers:
                _require_transverse(scorer, columns, file)
            scored = {scorer.name: scorer.for_friends(columns) for scorer in scorers}
            branches, entry = _branches(entries, columns, scorers, scored), columns["entry"]
            if TREE not in root:
                root.mktree(TREE, {name: values.dtype for name, values in branches.items()})
            if len(entries):
                root[TREE].extend(branches)
            total, selected, weighted = total + len(entries), selected + len(entry), weighted or "weight" in columns
            periods = np.char.mod("%.15g", columns[f"value/{period}"]) if period else np.full(len(entry), "all")
            for name, monitor in monitors.items():
                monitor.add(columns, own := scored[name], periods, columns.get("weight"))
                rows = np.flatnonzero(own.get("gated", ()))
                gated += [(_branch_name(name), int(entry[row]), float(own["gate_score"][row])) for row in rows]
    if monitors:
        files.append(output.with_suffix(".drift.json"))
        drift = {name: monitor.result() for name, monitor in monitors.items()}
        write_json(files[-1], DriftRecord(FORMAT_VERSION, period, drift, weighted))
    if any(scorer.fallback for scorer in scorers):
        files.append(output.with_suffix(".gated.csv"))
        with files[-1].open("w", newline="", encoding="utf-8") as table:  # the least familiar first
            csv.writer(table).writerows([("observable", "entry", "gate_score"), *sorted(gated, key=lambda r: -r[2])])
    return Applied(total, selected, files)


def scoring_request(config: Config, results: RunRecord, scorers: Mapping[str, Scorer]) -> Request:
    """What scoring needs, without the truth-level columns that only training had."""
    whole = needed_columns(config)
    needed = {observable.expression for observable in config.observables.values()}
    for options in (observable.conformal for observable in config.observables.values() if observable.conformal):
        needed |= {options.categories, *options.slices}
    values = [replace(wanted, samples=None) for wanted in whole.values if wanted.expression in needed]
    # Before format 3, a name in a region's cut was never that of an observable.
    sorting = whole.sorting if results.format_version >= 3 else Sorting()
    return with_scorers(Request(tuple(values), whole.inputs, sorting=sorting), scorers)


def _branches(entries: range, columns: Columns, scorers: Sequence[Scorer], scored: Mapping[str, Columns]) -> Columns:
    rows = columns["entry"] - entries.start
    named = [("selected", np.ones(len(rows), bool)), ("region", columns["region"])]
    for scorer in scorers:
        named += _of_observable(scorer, columns, scored[scorer.name])
    branches: dict[str, np.ndarray] = {}
    for text, values in named:
        if (name := _branch_name(text)) in branches:
            raise InputError(f"Two branches of the friend tree would be called '{name}'. Rename an observable.")
        branches[name] = np.full(len(entries), {"b": False, "f": np.nan}.get(values.dtype.kind, -1), values.dtype)
        branches[name][rows] = values
    return branches


def _of_observable(scorer: Scorer, columns: Columns, scored: Columns) -> Iterator[tuple[str, np.ndarray]]:
    yield scorer.name, scored.get("index", scored["score"])
    if scorer.trained is not None:
        yield f"{scorer.name}_fold", scorer.trained.splits.fold(columns["hash"])
    if (networks := scorer.networks) is not None and len(networks.outputs) > 1:
        yield from ((f"{scorer.name}_{n}", v) for n, v in zip(networks.outputs, scored["outputs"].T, strict=True))
    hidden = ("score", "outputs") if scorer.safeguards else ("score", "index", "outputs", "raw")
    yield from ((f"{scorer.name}_{key}", values) for key, values in scored.items() if key not in hidden)


def _branch_name(text: str) -> str:
    """One that ROOT accepts, and that no spreadsheet takes for a formula."""
    return re.sub(r"\W", "_", text)
