"""The training of one fold, as a task that a worker can run and store."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hepuq import models
from hepuq.config import Observable
from hepuq.core import CHUNK, InputError, warn, write_json
from hepuq.events import Role, Splits
from hepuq.models import (
    NEGATIVE_REGION,
    Batch,
    DivergenceError,
    History,
    Loss,
    Penalty,
    flees_negative_weight,
    permutation_importance,
)
from hepuq.symmetry import Layout
from hepuq.workflow._cache import Cache
from hepuq.workflow._training.examples import TrainingSet
from hepuq.workflow._training.trained import loss_of, one_thread

FEWEST_EVENTS = {"train": 20, "stop": 2}
OVERTRAINING_EVENTS = 8_000
IMPORTANCE_EVENTS = 3_000


@dataclass(frozen=True)
class FoldTask:
    """All that the network of one fold depends on."""

    name: str
    observable: Observable
    layout: Layout
    data: TrainingSet
    splits: Splits
    fold: int
    seed: int
    cache: Cache

    @property
    def identity(self) -> list[Any]:
        options = self.observable.model_dump(mode="json", include={"symmetry", "network", "training"})
        return [options, self.layout, self.data.target, self.data.content, self.splits, self.fold, self.seed]

    @property
    def architecture(self) -> models.Architecture:
        design = self.observable.network
        backbone = design.module or design.backbone
        return models.Architecture(
            self.observable.symmetry, design.features, backbone, tuple(design.hidden), design.dropout
        )

    @property
    def loss(self) -> Loss:
        return loss_of(self.data.target.kind, self.data.target.quantiles, self.observable.training.label_smoothing)

    @property
    def training(self) -> models.Training:
        options = self.observable.training
        steps = math.ceil(max(len(self.rows("train")), 1) / options.batch_size)
        same = ("batch_size", "learning_rate", "schedule", "patience", "weight_decay", "symmetry_penalty", "device")
        return models.Training(
            epochs=options.epochs or min(max(models.Training.epochs, math.ceil(1000 / steps)), 100),
            tame_tails=options.tame_tails and self.data.target.kind == "score",
            augment=tuple(options.augment),
            **{key: getattr(options, key) for key in same},
        )

    @property
    def penalty(self) -> Penalty | None:
        options = self.observable.training
        terms: list[Penalty] = [options.penalty] if options.penalty else []
        for column, direction in options.monotonic.items():
            logits = self.data.target.kind == "classifier"
            terms.append(models.Monotonic(column, direction == "increasing", options.monotonic_strength, logits))
        return partial(_summed, terms) if terms else None

    def network(self, seed: int) -> models.Network:
        """An untrained network."""
        target = self.data.target
        return models.Network(
            self.layout, self.architecture, parity=target.parity, outputs=len(target.outputs), seed=seed
        )

    def rows(self, role: Role) -> NDArray[np.int64]:
        return np.flatnonzero(self.splits.mask(self.data.table["hash"], self.fold, role))

    def examples(self, role: Role) -> models.Examples:
        """The events of a role, with their weights as in training: classes are balanced on the training events."""
        table = self.data.table
        events = models.Examples(table["x"], table["target"], table["weight"], self.rows("train"))
        if self.data.target.kind == "classifier" and self.observable.training.balance:
            events = events.balanced()
        return models.Examples(events.x, events.target, events.weight, self.rows(role))

    def check(self) -> None:
        """Refuse what cannot be trained, before any worker starts."""
        self.network(self.seed)
        for role in ("train", "stop"):
            if (count := len(self.rows(role))) < FEWEST_EVENTS[role]:
                raise InputError(
                    f"Only {count} of the {len(self.data.table)} selected events are left for fold {self.fold} to "
                    f"{role} on. Give more events, or change the fractions that are held out."
                )
        if self.data.target.kind == "classifier":
            rows, names = self.rows("train"), self.data.target.outputs
            labels, weight = self.data.table["target"][rows, 0].astype(int), self.data.table["weight"][rows]
            for name, total in zip(names, np.bincount(labels, weight, len(names)), strict=True):
                if not total > 0:
                    raise InputError(f"The class '{name}' has no positive weight left to train on. Loosen the cuts.")


def trained_fold(task: FoldTask) -> Path:
    """The folder with the fold's network and history, and its outputs on the test and some training events."""
    return task.cache.folder("fold", task.identity, partial(_train, task))


def _train(task: FoldTask, folder: Path) -> None:
    network, seen, test = task.network(task.seed), task.examples("train"), task.examples("test")
    rng = np.random.default_rng(task.seed)
    with one_thread():
        history = _fitted(task, network, seen)
        rows = {"test": test.index, "train": _some(seen.index, OVERTRAINING_EVENTS, rng)}
        for role, index in rows.items():
            outputs = [network.score(seen.x[index[at : at + CHUNK]]) for at in range(0, max(len(index), 1), CHUNK)]
            np.savez(folder / f"{role}.npz", rows=index, outputs=np.concatenate(outputs))
        probe = test.arrays(_some(test.index, IMPORTANCE_EVENTS, rng))
        importance = permutation_importance(network, *probe, loss=task.loss, rng=rng)
    models.save(network, folder / "network")
    record = {
        "events": {"train": len(seen), "stop": len(task.rows("stop")), "test": len(test)},
        "epoch": [check.epoch for check in history.checks],
        "loss": [check.loss for check in history.checks],
        "validation_loss": [check.validation_loss for check in history.checks],
        "best_epoch": history.best.epoch,
        "stopped_early": history.stopped_early,
    }
    write_json(folder / "record.json", {"history": record, "importance": importance})


def _fitted(task: FoldTask, network: models.Network, seen: models.Examples) -> History:
    try:
        history = models.fit(
            network,
            seen,
            validation=task.examples("stop"),
            loss=task.loss,
            training=task.training,
            seed=task.seed,
            penalty=task.penalty,
        )
        if history.ran_away:  # the stopping events are few, so the fold's own events get a say too
            test = task.examples("test")
            x, target, weight = test.arrays(_some(test.index, CHUNK, np.random.default_rng(task.seed)))
            if flees_negative_weight(task.loss, *map(torch.from_numpy, (network.score(x), target, weight))):
                raise DivergenceError(f"The training diverged, because {NEGATIVE_REGION}")
    except DivergenceError as error:
        raise InputError(
            f"{error.message} It was trained on {task.data.description}. A subtraction needs a sample of its own; "
            "`training.samples` chooses the samples."
        ) from error
    if history.ran_away:
        warn(
            f"The training of '{task.name}' on {task.data.description} began to diverge, and was stopped with its best "
            "weights from before. More events, or fewer negative weights, may make it more sensitive."
        )
    return history


def _some(rows: NDArray[np.int64], most: int, rng: np.random.Generator) -> NDArray[np.int64]:
    return np.sort(rng.choice(rows, min(most, len(rows)), replace=False))


def _summed(terms: list[Penalty], network: models.Network, batch: Batch) -> Tensor:
    first, *others = (term(network, batch) for term in terms)
    return sum(others, first)
