"""Reading all samples, with each event once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from hepuq.core import Executor, InputError
from hepuq.events._repeats.search import dropped_collisions
from hepuq.events._selection.fileset import FileSet
from hepuq.events._selection.parts import FilePart, Outcome, planned_parts
from hepuq.events._selection.plan import SamplePlan
from hepuq.events._tables.worker import read_part


def in_reading_order(plans: Iterable[SamplePlan]) -> list[SamplePlan]:
    """Collisions come last, since none is complete before its repeats in the other samples are known."""
    return sorted(plans, key=lambda plan: plan.rivals is not None)


def read_samples(plans: Iterable[SamplePlan], folder: Path, executor: Executor, *, store: bool) -> Iterator[FileSet]:
    """Read all samples in one parallel pass, and yield each as soon as it is complete."""
    plans = in_reading_order(plans)
    schedule = [
        [
            planned_parts(each, folder / f"{i}-{j}", store=store, probe=store and j == 0 and bool(each.probed_maps))
            for j, each in enumerate([plan, *plan.alternatives.values()])
        ]
        for i, plan in enumerate(plans)
    ]
    outcomes = executor.map(read_part, [part for sets in schedule for parts in sets for part in parts], label="Reading")
    waiting = []
    for plan, sets in zip(plans, schedule, strict=True):
        filesets = [_fileset(parts, list(islice(outcomes, len(parts)))) for parts in sets]
        if plan.rivals is None:
            yield _sample(filesets)
        else:
            waiting.append(filesets)
    next(outcomes, None)  # lets the executor finish
    yield from map(_sample, _each_once(waiting, folder, executor))


def _fileset(parts: Sequence[FilePart], outcomes: Sequence[Outcome]) -> FileSet:
    fileset = FileSet(parts[0].plan, list(zip(parts, outcomes, strict=True)))
    for part, _ in fileset.parts:
        if not part.keys.exists():
            raise InputError(f"The workers do not share the folder {part.folder}. Set TMPDIR to one that they do.")
    return fileset


def _sample(filesets: Sequence[FileSet]) -> FileSet:
    return replace(filesets[0], alternatives=dict(zip(filesets[0].plan.alternatives, filesets[1:], strict=True)))


def _each_once(samples: Sequence[Sequence[FileSet]], folder: Path, executor: Executor) -> list[list[FileSet]]:
    rivals: dict[object, list[FileSet]] = defaultdict(list)
    for nominal, *alternatives in samples:
        rivals[nominal.plan.rivals].append(nominal)
        rivals |= {id(fileset): [fileset] for fileset in alternatives}
    fresh: dict[Path, tuple[FilePart, Outcome]] = {}
    for index, filesets in enumerate(rivals.values()):
        parts = [pair for fileset in filesets for pair in fileset.parts if pair[1].logs[()].entries]
        fresh |= _without_repeats(parts, folder / f"repeats-{index}", executor)
    return [
        [
            FileSet(fileset.plan, [fresh.get(pair[0].folder, pair) for pair in fileset.everything])
            for fileset in filesets
        ]
        for filesets in samples
    ]


def _without_repeats(
    pairs: Sequence[tuple[FilePart, Outcome]], scratch: Path, executor: Executor
) -> dict[Path, tuple[FilePart, Outcome]]:
    """The parts that hold repeats, read again without them."""
    parts, logs = [part for part, _ in pairs], [outcome.logs[()] for _, outcome in pairs]
    if len({len(log.ids) for log in logs}) > 1:
        shared = tuple(name for name in logs[0].ids if all(name in log.ids for log in logs))
        parts = [replace(part, shared_ids=shared) for part in parts]
        list(executor.map(read_part, parts, label="Reading"))
    dropped = dropped_collisions(parts, [log.entries for log in logs], scratch, executor)
    again = [replace(parts[index], dropped=path) for index, path in sorted(dropped.items())]
    outcomes = list(executor.map(read_part, again, label="Reading")) if again else []
    return {part.folder: (part, outcome) for part, outcome in zip(again, outcomes, strict=True)}
