"""Evaluating every observable on every sample and shift, each event by the models of its own fold."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from hepuq.core import Table, TableWriter
from hepuq.events import Scores as EventScores, SelectedEvents
from hepuq.workflow._run import Run
from hepuq.workflow._scorer import Columns, Scorer

Scores = EventScores


def score(run: Run, events: SelectedEvents, scorers: Mapping[str, Scorer]) -> Scores:
    jobs = {
        (name, sample.name, variation): (replace(scorer, spread=None), table)  # no histogram uses the spread
        for name, scorer in scorers.items()
        for sample in events.samples.values()
        for variation, table in sample.tables.items()
    }
    inputs = {job: [job, jobs[job][0].expression, jobs[job][0].places, events.samples[job[1]].key] for job in jobs}
    missing = [jobs[job] for job in jobs if not run.cache.path("scores", inputs[job]).exists()]
    tasks = [(scorer, table, rows) for scorer, table in missing for rows in table.chunks()]
    chunks = run.executor.map(_scored, tasks, label="Scoring events")
    return Scores(
        {
            job: Table(run.cache.folder("scores", inputs[job], partial(_store, chunks, table)))
            for job, (_, table) in jobs.items()
        }
    )


def _scored(task: tuple[Scorer, Table, slice]) -> Columns:
    scorer, table, rows = task
    return scorer({name: table[name][rows] for name in table.names})


def _store(chunks: Iterator[Columns], events: Table, folder: Path) -> None:
    with TableWriter(folder) as writer:
        for chunk in islice(chunks, len(list(events.chunks()))):
            writer.append(chunk)
