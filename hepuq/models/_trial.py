"""One training in the race of equivariant against unconstrained networks."""

import math
from dataclasses import replace

import numpy as np
import torch

from hepuq.models._examples import Examples
from hepuq.models._fold import Fold
from hepuq.models._losses import DivergenceError
from hepuq.models._network import CHUNK, Network
from hepuq.models._race import Trial, TrialResult
from hepuq.models._settings import Check
from hepuq.models._torch_state import one_thread
from hepuq.models._trainer import fit
from hepuq.symmetry import information

CHECKS, UNWATCHED_CHECKS = 60, 8
WATCHED_EVENTS = 50_000


@one_thread()
def run_trial(fold: Fold, trial: Trial) -> TrialResult:
    """`fold` supplies the events and every setting that the entries share."""
    entry, seed = trial.entry, trial.seed
    seen, stop, test = (fold.examples(role) for role in ("train", "stop", "test"))
    if trial.watched or entry.features != "reconstructed":  # the reconstruction is then part of the time
        seen, stop, test = (replace(each, x=each.x[:, : fold.layout.width]) for each in (seen, stop, test))
    rows = np.random.default_rng(seed).permutation(seen.index)[: math.ceil(trial.fraction * len(seen))]
    architecture = replace(fold.architecture, symmetry=entry.symmetry, features=entry.features)
    network = replace(fold, architecture=architecture).network(seed)
    steps = trial.setting.epochs * math.ceil(len(rows) / fold.training.batch_size)
    training = replace(
        fold.training,
        **vars(trial.setting),
        faint_decay=0.0,
        prolong=1,
        patience=None,
        tame_tails=False,  # it would give each entry a validation loss of its own
        check_every=max(steps // UNWATCHED_CHECKS, 1),
        check_at=_checks(steps) if trial.watched else (),
        augment=("cp",) if entry.augmented else (),
        symmetry_penalty=entry.penalty,
    )
    seen, watch = replace(seen, rows=np.sort(rows)), _Watch(network, test)
    _, target, weight = stop.arrays()
    silent = float(np.average(fold.loss(*map(torch.from_numpy, (0 * target, target))).numpy(), weights=weight))
    try:
        history = fit(
            network, seen, validation=stop, training=training, seed=seed, on_check=watch if trial.watched else None
        )
        checks, gain = history.checks, 1 - (history.best.validation_loss or 0) / silent
    except DivergenceError:  # the search goes on to rates at which that is to be expected
        network, watch = network.untrained(seed), _Watch(network, test)
        checks, gain = (Check(steps, training.epochs, 0.0, 0.0, silent, silent),), -1.0
    x, target, weight = test.arrays()
    found = information(network.score(x)[:, 0] * (gain > -1), weight, weight * target[:, 0])
    return TrialResult(
        events=len(rows),
        **{
            key: [getattr(check, key) for check in checks]
            for key in ("step", "seconds", "cpu_seconds", "validation_loss")
        },
        gain=gain,
        information_so_far=watch.information,
        information=found.value,
        information_error=found.error,
        asymmetry_step=list(watch.asymmetry),
        asymmetry=list(watch.asymmetry.values()),
        asymmetry_error=float(np.linalg.norm(watch.weight) / watch.weight.sum()),
    )


def _checks(steps: int) -> tuple[int, ...]:
    """Evenly spaced in the logarithm, so that fast and slow entries are resolved alike."""
    return tuple(np.unique(np.geomspace(min(4, steps), steps, CHECKS).round().astype(int)).tolist())


class _Watch:
    """Records the information, and (N(f > 0) - N(f < 0)) / N on Standard Model events, at each check."""

    def __init__(self, network: Network, test: Examples) -> None:
        self.network, (self.x, self.target, self.weight) = network, test.arrays(test.index[:WATCHED_EVENTS])
        self.prepared: list[torch.Tensor] = []
        self.information: list[float] = []
        self.asymmetry: dict[int, float] = {}

    @torch.no_grad()
    def __call__(self, check: Check) -> None:
        if not self.prepared:  # not before the first check: the training sets the scales of the features
            self.prepared.extend(map(self.network.prepare, torch.from_numpy(self.x).split(CHUNK)))
        score = torch.cat([self.network.body(chunk)[:, 0] for chunk in self.prepared]).cpu().numpy()
        self.information.append(information(score, self.weight, self.weight * self.target[:, 0]).value)
        self.asymmetry[check.step] = float(np.average(np.sign(score), weights=self.weight))
