"""One training in the race of equivariant against unconstrained networks."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from hepuq import models
from hepuq.models import Check, FeatureSet, Symmetry
from hepuq.symmetry import information
from hepuq.workflow._training.fold import FoldTask
from hepuq.workflow._training.trained import one_thread

CHECKS = 60
ASYMMETRY_EVERY = 3
ASYMMETRY_EVENTS = 50_000


@dataclass(frozen=True)
class Entry:
    name: str
    symmetry: Symmetry
    features: FeatureSet
    augmented: bool = False
    penalty: float = 0.0


ENTRIES = (
    Entry("unconstrained", "none", "cartesian"),
    Entry("CP augmentation", "none", "cartesian", augmented=True),
    Entry("symmetry penalty", "none", "cartesian", penalty=1.0),
    Entry("cp", "cp", "cartesian"),
    Entry("geometric features", "none", "geometric"),
    Entry("full", "full", "geometric"),
)


@dataclass(frozen=True)
class Trial:
    """`base` supplies the events and every setting that the entries share."""

    base: FoldTask
    entry: Entry
    learning_rate: float
    seed: int
    epochs: int
    fraction: float = 1.0
    """The share of the training events to use."""


def run_trial(trial: Trial) -> dict[str, Any]:
    settings = [trial.entry, trial.learning_rate, trial.seed, trial.epochs, trial.fraction]
    inputs = [trial.base.identity, settings]
    with one_thread():
        return trial.base.cache.json("trial", inputs, lambda: _trained(trial))


def _trained(trial: Trial) -> dict[str, Any]:
    base, entry = trial.base, trial.entry
    seen, validation, test = base.examples("train"), base.examples("stop"), base.examples("test")
    rows = np.random.default_rng(trial.seed).permutation(seen.index)[: math.ceil(trial.fraction * len(seen))]
    architecture = replace(base.architecture, symmetry=entry.symmetry, features=entry.features)
    network = models.Network(base.layout, architecture, outputs=len(base.data.target.outputs), seed=trial.seed)
    training = replace(
        base.training,
        epochs=trial.epochs,
        learning_rate=trial.learning_rate,
        patience=None,
        tame_tails=False,  # it would give each entry a validation loss of its own
        check_every=max(trial.epochs * math.ceil(len(rows) / base.training.batch_size) // CHECKS, 1),
        augment=("cp",) if entry.augmented else (),
        symmetry_penalty=entry.penalty,
    )
    watch = _Asymmetry(network, test)
    history = models.fit(
        network,
        replace(seen, rows=np.sort(rows)),
        validation=validation,
        training=training,
        seed=trial.seed,
        on_check=watch,
    )
    x, target, weight = test.arrays()
    found = information(network.score(x)[:, 0], weight, weight * target[:, 0])
    return {
        "events": len(rows),
        **{key: [getattr(c, key) for c in history.checks] for key in ("step", "seconds", "cpu_seconds")},
        "validation_loss": [check.validation_loss for check in history.checks],
        "information": found.value,
        "information_error": found.error,
        "asymmetry_step": watch.steps,
        "asymmetry": watch.values,
        "asymmetry_error": watch.error,
    }


class _Asymmetry:
    """Records (N(f > 0) - N(f < 0)) / N on Standard Model events during the training."""

    def __init__(self, network: models.Network, events: models.Examples) -> None:
        self.network = network
        self.x, _, weight = events.arrays(events.index[:ASYMMETRY_EVENTS])
        self.weight = weight / weight.sum()
        self.error = float(np.linalg.norm(self.weight))
        self.prepared: list[torch.Tensor] = []
        self.calls = 0
        self.steps: list[int] = []
        self.values: list[float] = []

    @torch.no_grad()
    def __call__(self, check: Check) -> None:
        if self.calls % ASYMMETRY_EVERY == 0:
            # Not before the first check: the training sets the scales of the features.
            self.prepared = self.prepared or [self.network.prepare(x) for x in torch.from_numpy(self.x).split(2048)]
            signs = torch.cat([self.network.body(chunk)[:, 0] for chunk in self.prepared]).sign().cpu().numpy()
            self.steps.append(check.step)
            self.values.append(float(self.weight @ signs))
        self.calls += 1
