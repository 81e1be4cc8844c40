"""One training in the race of equivariant against unconstrained networks."""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch

from hepuq.models._fold import Fold
from hepuq.models._network import one_thread
from hepuq.models._race import Trial, TrialResult
from hepuq.models._settings import Check
from hepuq.models._trainer import fit
from hepuq.symmetry import information

CHECKS = 60
ASYMMETRY_EVERY = 3
ASYMMETRY_EVENTS = 50_000


@one_thread()
def run_trial(fold: Fold, trial: Trial) -> TrialResult:
    """`fold` supplies the events and every setting that the entries share."""
    entry, seed = trial.entry, trial.seed
    seen, stop, test = (fold.examples(role) for role in ("train", "stop", "test"))
    rows = np.random.default_rng(seed).permutation(seen.index)[: math.ceil(trial.fraction * len(seen))]
    architecture = replace(fold.architecture, symmetry=entry.symmetry, features=entry.features)
    network = replace(fold, architecture=architecture).network(seed)
    training = replace(
        fold.training,
        epochs=trial.epochs,
        learning_rate=trial.learning_rate,
        patience=None,
        tame_tails=False,  # it would give each entry a validation loss of its own
        check_every=max(trial.epochs * math.ceil(len(rows) / fold.training.batch_size) // CHECKS, 1),
        augment=("cp",) if entry.augmented else (),
        symmetry_penalty=entry.penalty,
    )
    x, target, weight = test.arrays()
    shares = weight[:ASYMMETRY_EVENTS] / weight[:ASYMMETRY_EVENTS].sum()
    prepared: list[torch.Tensor] = []
    asymmetry: dict[int, float] = {}
    calls = itertools.count()

    @torch.no_grad()
    def watch(check: Check) -> None:
        """Record (N(f > 0) - N(f < 0)) / N on Standard Model events."""
        if not prepared:  # not before the first check: the training sets the scales of the features
            prepared.extend(map(network.prepare, torch.from_numpy(x[:ASYMMETRY_EVENTS]).split(2048)))
        if next(calls) % ASYMMETRY_EVERY == 0:
            signs = torch.cat([network.body(chunk)[:, 0] for chunk in prepared]).sign().cpu().numpy()
            asymmetry[check.step] = float(shares @ signs)

    seen = replace(seen, rows=np.sort(rows))
    history = fit(network, seen, validation=stop, training=training, seed=seed, on_check=watch)
    found = information(network.score(x)[:, 0], weight, weight * target[:, 0])
    return TrialResult(
        events=len(rows),
        **{key: history.curve(key) for key in ("step", "seconds", "cpu_seconds", "validation_loss")},
        information=found.value,
        information_error=found.error,
        asymmetry_step=list(asymmetry),
        asymmetry=list(asymmetry.values()),
        asymmetry_error=float(np.linalg.norm(shares)),
    )
