"""`hepuq apply`: a finished run evaluated on another file, as a friend tree."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import uproot
from threadpoolctl import threadpool_limits

from hepuq.config import Config, validated
from hepuq.core import InputError, atomic, partial_beside, write_json
from hepuq.events import Request, Wanted, open_events, read_file, run_branch
from hepuq.results import read_results
from hepuq.workflow._file_sample import sample_of
from hepuq.workflow._inputs import Inputs, is_same_file
from hepuq.workflow._overwriting import Destination
from hepuq.workflow._pipeline import needed_columns
from hepuq.workflow._scorer import Columns, Scorer
from hepuq.workflow._stored_hooks import allow_hooks
from hepuq.workflow._uncertainty.drift import DriftMonitor

FORMAT_VERSION = 1
TREE = "Friends"


@dataclass
class Applied:
    """What was written."""

    entries: int = 0
    selected: int = 0
    gated: list[tuple[str, int, float]] = field(default_factory=list)
    """The observable, entry and gate score of each gated event."""
    files: list[Path] = field(default_factory=list)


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
    results = read_results(folder)
    config, inputs = validated(results["config"], folder, stored=True), Inputs.of_run(folder, results)
    penalties = [observable.training.penalty for observable in config.observables.values()]  # only training calls them
    allow_hooks((hook for hook in config.hooks if hook not in penalties), inputs, run_hooks=run_hooks)
    destination = Destination(output, lambda path: inputs.holds(path) or is_same_file(file, path))
    destination.check(output)
    sample = sample_of(file, config, inputs, sample, blind=bool(results["events"]["blind"]) and not unblind)
    with open_events(file) as opened:
        names = opened.source(config.samples[sample].tree).names
    # The IDs decide the folds, so they are those that the run found, whatever else would be recognised.
    if set(ids := results["events"]["samples"][sample]["event_id"]) <= set(names):
        config = _with_event_ids(config, sample, ids)
    if period is None and (branch := run_branch(names)):
        period = f"`{branch}`"
    scorers = [Scorer.restored(config, name, folder, places) for name, places in results["models"].items()]
    with partial_beside(output) as staging:
        staging.mkdir()
        applied = _write(config, sample, file, scorers, period, staging / output.name)
        files = {output.with_name(staged.name): staged for staged in applied.files}
        destination.place(files)
    return replace(applied, files=list(files))


def _write(
    config: Config, sample: str, file: str, scorers: Sequence[Scorer], period: str | None, output: Path
) -> Applied:
    monitors = {scorer.name: DriftMonitor(scorer.chain) for scorer in scorers if scorer.chain}
    applied = Applied(files=[output])
    with atomic(output) as partial, uproot.recreate(partial) as root, threadpool_limits(1):
        for entries, columns in read_file(config, sample, file, _request(config, period)):
            scored = {scorer.name: scorer(columns) for scorer in scorers}
            branches = _branches(entries, columns, scorers, scored)
            if TREE not in root:
                root.mktree(TREE, {name: values.dtype for name, values in branches.items()})
            if len(entries):
                root[TREE].extend(branches)
            _note(applied, entries, columns, scored)
            periods = (
                np.char.mod("%.15g", columns[f"value/{period}"]) if period else np.full(len(columns["hash"]), "all")
            )
            for name, monitor in monitors.items():
                monitor.add(columns, scored[name], periods)
    if monitors:
        applied.files.append(output.with_suffix(".drift.json"))
        drift = {name: monitor.result() for name, monitor in monitors.items()}
        write_json(applied.files[-1], {"format_version": FORMAT_VERSION, "period": period, "drift": drift})
    if any(scorer.fallback for scorer in scorers):
        applied.files.append(output.with_suffix(".gated.csv"))
        _write_gated(applied.files[-1], applied.gated)
    return applied


def _request(config: Config, period: str | None) -> Request:
    """What scoring needs, without the truth-level columns that only training had."""
    whole = needed_columns(config)
    needed = {observable.expression for observable in config.observables.values()}
    needed |= {observable.conformal.categories for observable in config.observables.values() if observable.conformal}
    values = [replace(wanted, samples=None) for wanted in whole.values if wanted.expression in needed]
    return Request((*values, *([Wanted(period, ("--period",))] if period else [])), whole.inputs)


def _with_event_ids(config: Config, sample: str, ids: list[str]) -> Config:
    pinned = config.samples[sample].model_copy(update={"event_id": ids})
    return config.model_copy(update={"samples": config.samples | {sample: pinned}})


def _branches(entries: range, columns: Columns, scorers: Sequence[Scorer], scored: Mapping[str, Columns]) -> Columns:
    rows = columns["entry"] - entries.start
    named = [("selected", np.ones(len(rows), bool)), ("region", columns["region"])]
    for scorer in scorers:
        named += _of_observable(scorer, columns, scored[scorer.name])
    branches: Columns = {}
    for text, values in named:
        name = re.sub(r"\W", "_", text)
        if name in branches:
            raise InputError(f"Two branches of the friend tree would be called '{name}'. Rename an observable.")
        branches[name] = np.full(len(entries), {"b": False, "f": np.nan}.get(values.dtype.kind, -1), values.dtype)
        branches[name][rows] = values
    return branches


def _of_observable(scorer: Scorer, columns: Columns, scored: Columns) -> Iterator[tuple[str, Any]]:
    yield scorer.name, scored["score"]
    if (networks := scorer.networks) is not None:
        yield f"{scorer.name}_fold", networks.splits.fold(columns["hash"])
        if len(networks.outputs) > 1:
            yield from ((f"{scorer.name}_{n}", v) for n, v in zip(networks.outputs, scored["outputs"].T, strict=True))
    hidden = ("score", "outputs") if scorer.chain else ("score", "outputs", "raw")
    yield from ((f"{scorer.name}_{key}", values) for key, values in scored.items() if key not in hidden)


def _note(applied: Applied, entries: range, columns: Columns, scored: Mapping[str, Columns]) -> None:
    applied.entries += len(entries)
    applied.selected += len(columns["entry"])
    for name, own in scored.items():
        for row in np.flatnonzero(own.get("gated", ())):
            applied.gated.append((name, int(columns["entry"][row]), float(own["gate_score"][row])))


def _write_gated(path: Path, gated: Sequence[tuple[str, int, float]]) -> None:
    """The least familiar first. An observable is named as its branch is, which no spreadsheet takes for a formula."""
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        rows = ((re.sub(r"\W", "_", name), *rest) for name, *rest in sorted(gated, key=lambda row: -row[2]))
        csv.writer(file).writerows([("observable", "entry", "gate_score"), *rows])
