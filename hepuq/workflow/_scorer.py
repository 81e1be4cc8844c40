"""Evaluating each observable on events: its expression or networks, then its uncertainty steps."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from hepuq.config import Config
from hepuq.core import Table, TableWriter
from hepuq.events import Columns, Request, Scores, SelectedEvents, Wanted
from hepuq.models import Trained
from hepuq.workflow._cache import CHECKSUMS
from hepuq.workflow._model_uncertainty.stored import Spread
from hepuq.workflow._run import Run
from hepuq.workflow._stored_hooks import check_backbone
from hepuq.workflow._uncertainty.stored import Chain

_LOAD = {"networks": Trained.load, "chain": Chain.load, "spread": Spread.load}
"""The fitted parts, by their keys under `models` in results.json."""


def request(config: Config) -> Request:
    given = {name: observable.expression for name, observable in config.observables.items()}
    return Request(tuple(Wanted(text, ("observables", name, "expression")) for name, text in given.items() if text))


@dataclass(frozen=True)
class Scorer:
    """A run and `hepuq apply` score events through this alone, so they cannot disagree."""

    name: str
    expression: str | None
    declared_parity: Literal["odd", "even", "none"] | None
    networks: Trained | None = None
    chain: Chain | None = None
    spread: Spread | None = None

    @classmethod
    def of(cls, config: Config, name: str, **parts: Any) -> Self:
        return cls(name, config.observables[name].expression, config.observables[name].parity, **parts)

    @classmethod
    def restored(cls, config: Config, name: str, folder: Path, places: Mapping[str, str]) -> Self:
        """From a run folder, and what `store` returned."""
        scorer = cls.of(config, name, **{part: _LOAD[part](folder / place) for part, place in places.items()})
        for part in filter(None, (scorer.networks, scorer.spread)):
            check_backbone(part.folder, part.backbone, config.observables[name].network.module)
        return scorer

    @property
    def parity(self) -> Literal["odd", "even", "none"]:
        return self.networks.parity if self.networks else self.declared_parity or "none"

    @property
    def fallback(self) -> str | None:
        return self.chain.fallback if self.chain else None

    @property
    def places(self) -> dict[str, str]:
        """Where each fitted part goes in the run folder. The names are hashes of all that the parts depend on."""
        return {part: f"models/{getattr(self, part).folder.name}" for part in _LOAD if getattr(self, part)}

    def store(self, folder: Path) -> None:
        ignore = shutil.ignore_patterns(CHECKSUMS)
        for part, place in self.places.items():
            shutil.copytree(getattr(self, part).folder, folder / place, ignore=ignore, dirs_exist_ok=True)

    def __call__(self, columns: Columns) -> Columns:
        """`outputs` are all that the network gives, `raw` the one to histogram, and `score` that after calibration."""
        if self.networks is None:
            outputs, primary = np.asarray(columns[f"value/{self.expression}"], float)[:, None], 0
        else:
            outputs = self.networks.score(columns[f"inputs/{self.name}"], columns["hash"])
            primary = self.networks.primary
        scored = {"outputs": outputs, "raw": outputs[:, primary], "score": outputs[:, primary]}
        if self.chain is not None:
            scored |= self.chain.apply(outputs, columns)
        if self.spread is not None:
            scored |= self.spread.columns(columns[f"inputs/{self.name}"], columns["hash"])
        return scored


def scorers_of(
    config: Config, networks: Mapping[str, Trained], safeguards: Mapping[str, Chain], posteriors: Mapping[str, Spread]
) -> dict[str, Scorer]:
    return {
        name: Scorer(name, o.expression, o.parity, networks.get(name), safeguards.get(name), posteriors.get(name))
        for name, o in config.observables.items()
    }


def score(run: Run, events: SelectedEvents, scorers: Mapping[str, Scorer]) -> Scores:
    """Every observable on every sample and shift. No histogram uses the model uncertainty, so it is left out."""
    jobs = {
        (name, sample.name, variation): (replace(scorer, spread=None), table)
        for name, scorer in scorers.items()
        for sample in events.samples.values()
        for variation, table in sample.tables.items()
    }
    inputs = {job: [job, jobs[job][0].expression, jobs[job][0].places, events.samples[job[1]].key] for job in jobs}
    missing = [jobs[job] for job in jobs if not run.cache.path("scores", inputs[job]).exists()]
    tasks = [(scorer, table, rows) for scorer, table in missing for rows in table.chunks()]
    chunks = run.executor.map(_scored, tasks, label="Scoring events")
    folders = {job: run.cache.folder("scores", inputs[job], partial(_store, chunks, jobs[job][1])) for job in jobs}
    return Scores({job: Table(folder) for job, folder in folders.items()})


def _scored(task: tuple[Scorer, Table, slice]) -> Columns:
    scorer, table, rows = task
    return scorer({name: table[name][rows] for name in table.names})


def _store(chunks: Iterator[Columns], events: Table, folder: Path) -> None:
    with TableWriter(folder) as writer:
        for chunk in islice(chunks, len(list(events.chunks()))):
            writer.append(chunk)
