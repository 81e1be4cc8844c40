"""Evaluating each observable on events: its expression or networks, then its uncertainty steps."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from shutil import copytree, ignore_patterns
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from hepuq.config import Config
from hepuq.core import CHECKSUMS, Table, TableWriter
from hepuq.events import Assessed, Columns, Request, Scores, SelectedEvents, Wanted
from hepuq.results import LearntBinsRecord, ModelUncertaintyRecord, NetworkRecord, UncertaintyRecord
from hepuq.workflow._frozen.approval import Frozen
from hepuq.workflow._run import Run
from hepuq.workflow._stored_hooks import check_backbone

if TYPE_CHECKING:  # they load torch
    from hepuq.models import LearntBins, Trained
    from hepuq.uncertainty import NetworkPosteriors, Safeguards


BINNED = ("score", "gated")
"""All that a histogram needs of an observable, and so all that is kept of it in a shifted sample."""


def request(config: Config) -> Request:
    keys = {name: ("observables", name, "model" if o.model else "expression") for name, o in config.observables.items()}
    return Request(tuple(Wanted(o.expression, keys[name]) for name, o in config.observables.items() if o.expression))


@dataclass(frozen=True)
class FittedRecords:
    """What results.json says of the observables that were fitted to simulation."""

    networks: dict[str, NetworkRecord]
    uncertainty: dict[str, UncertaintyRecord]
    model_uncertainty: dict[str, ModelUncertaintyRecord]
    learnt_bins: dict[str, LearntBinsRecord] = field(default_factory=dict)


@dataclass(frozen=True)
class Scorer:
    """A run and `hepuq apply` score events through this alone, so they cannot disagree."""

    name: str
    expression: str | None
    declared_parity: Literal["odd", "even", "none"] | None
    networks: Trained | None = None
    safeguards: Safeguards | None = None
    posteriors: NetworkPosteriors | None = None
    bins: LearntBins | None = None

    @classmethod
    def restored(cls, config: Config, name: str, folder: Path, places: Mapping[str, str]) -> Self:
        """From a run folder, and the `places` in it."""
        observable, at = config.observables[name], {key: folder / place for key, place in places.items()}
        if not places:
            return cls(name, observable.expression, observable.parity)
        from hepuq.models import LearntBins, Trained
        from hepuq.uncertainty import NetworkPosteriors, Safeguards

        networks = Trained.load(at["networks"]) if "networks" in at else None
        safeguards = Safeguards.load(at["chain"]) if "chain" in at else None
        posteriors = NetworkPosteriors.load(at["spread"]) if "spread" in at else None
        bins = LearntBins.load(at["bins"]) if "bins" in at else None
        for part in (networks, posteriors, *(bins.ratios.parts if bins else ())):
            if part is not None:
                check_backbone(part.folder, part.backbone, observable.network.module)
        return cls(name, observable.expression, observable.parity, networks, safeguards, posteriors, bins)

    @property
    def trained(self) -> Trained | None:
        """The networks that decide its folds and its symmetry."""
        return self.bins.ratios.parts[0] if self.bins else self.networks

    @property
    def parity(self) -> Literal["odd", "even", "none"]:
        return self.trained.parity if self.trained else self.declared_parity or "none"

    @property
    def fallback(self) -> str | None:
        return self.safeguards.fallback if self.safeguards else None

    @property
    def _folders(self) -> dict[str, Path]:
        """By their keys under `models` in results.json."""
        parts = {"networks": self.networks, "chain": self.safeguards, "spread": self.posteriors, "bins": self.bins}
        return {key: part.folder for key, part in parts.items() if part}

    @property
    def places(self) -> dict[str, str]:
        """Where each fitted part goes in the run folder. The names are hashes of all that the parts depend on."""
        return {key: f"models/{folder.name}" for key, folder in self._folders.items()}

    def store(self, folder: Path) -> None:
        for key, part in self._folders.items():
            copytree(part, folder / self.places[key], ignore=ignore_patterns(CHECKSUMS), dirs_exist_ok=True)

    def __call__(self, columns: Columns) -> Columns:
        """`outputs` are all that the network gives, `raw` the one to histogram, and `score` that after calibration.

        Learnt bins give the `score` that templates take, and the `index` that users see.
        """
        if self.bins is not None:
            values, own = self.bins.score(columns[f"inputs/{self.name}"], columns["hash"])
            numbers = {"index": self.bins.numbering.index(values), "cell": self.bins.numbering.cell(values)}
            return {f"score_{name}": found for name, found in own.items()} | {"score": values, **numbers}
        if self.networks is None:
            outputs, primary = np.asarray(columns[f"value/{self.expression}"], float)[:, None], 0
        else:
            outputs = self.networks.score(columns[f"inputs/{self.name}"], columns["hash"])
            primary = self.networks.primary
        scored = {"outputs": outputs, "raw": outputs[:, primary], "score": outputs[:, primary]}
        if self.safeguards is not None:
            scored |= self.safeguards.apply(outputs, columns)
        if self.posteriors is not None:
            scored |= self.posteriors.columns(columns[f"inputs/{self.name}"], columns["hash"])
        return scored

    def for_friends(self, columns: Columns) -> Columns:
        """The same with CV+ where it is asked for. No histogram or region uses it, and it runs every fold's network."""
        scored = self(columns)
        if self.safeguards is None or self.networks is None:
            return scored
        from hepuq.workflow._uncertainty.task import outputs_of_fold

        return self.safeguards.with_cv_plus(scored, columns, partial(outputs_of_fold, self.networks))

    def assess(self, columns: Columns) -> Assessed:
        """The same for a region's cut. An output is calibrated where the observable is."""
        scored = dict(self(columns))
        value, outputs = scored.pop("index", scored.pop("score")), scored.pop("outputs", np.zeros(0))
        gate: Columns = {key: scored.pop(key) for key in ("gated", "gate_score") if key in scored}
        names = self.networks.outputs if self.networks and len(self.networks.outputs) > 1 else ()
        if self.networks and names:
            own = {name: scored.pop(f"probability_{name}", outputs[:, k]) for k, name in enumerate(names)}
            own[names[self.networks.primary]] = value
            if self.networks.kind == "classifier" and len(names) == 2:
                own[names[1]] = 1 - value
            scored |= own
        members = {re.sub(r"\W", "_", name): values for name, values in scored.items()}
        usable = ~gate["gated"] if self.fallback in ("drop", "bin") else np.ones(len(value), bool)
        return Assessed(np.asarray(value, float), usable, members, gate)


def approved_scorers(config: Config, frozen: Frozen) -> dict[str, Scorer]:
    models = frozen.approval.models
    return {name: Scorer.restored(config, name, frozen.folder, models.get(name, {})) for name in config.observables}


def score(run: Run, events: SelectedEvents, scorers: Mapping[str, Scorer]) -> Scores:
    """Every observable on every sample and shift. No histogram uses the model uncertainty, so it is left out."""
    jobs = {
        (name, sample.name, variation): (replace(scorer, posteriors=None), table)
        for name, scorer in scorers.items()
        for sample in events.samples.values()
        for variation, table in sample.tables.items()
    }
    inputs = {job: [job, jobs[job][0].expression, jobs[job][0].places, events.samples[job[1]].key] for job in jobs}
    missing = [job for job in jobs if not run.cache.path("scores", inputs[job]).exists()]
    tasks = [(*jobs[job], rows, job[2] is None) for job in missing for rows in jobs[job][1].chunks()]
    chunks = run.executor.map(_scored, tasks, label="Scoring events")
    folders = {job: run.cache.folder("scores", inputs[job], partial(_store, chunks, jobs[job][1])) for job in jobs}
    return Scores({job: Table(folder) for job, folder in folders.items()})


def _scored(task: tuple[Scorer, Table, slice, bool]) -> Columns:
    scorer, table, rows, nominal = task
    scored = scorer({name: table[name][rows] for name in table.names if name.startswith(("hash", "value/", "inputs/"))})
    return {name: values for name, values in scored.items() if nominal or name in BINNED}


def _store(chunks: Iterator[Columns], events: Table, folder: Path) -> None:
    with TableWriter(folder) as writer:
        for chunk in islice(chunks, len(list(events.chunks()))):
            writer.append(chunk)
