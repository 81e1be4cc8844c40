"""The race of equivariant against unconstrained networks, with the same events, budget and search."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from hepuq.models._architecture import FeatureSet, Symmetry

LEARNING_RATES = (1e-3, 3e-3, 1e-2, 3e-2)
SMALLER = {1 / 16: 4, 1 / 4: 2}  # a share of the training events, and the factor on its epochs
SEEDS_PER_SIZE = 3
LEARNT_SIGMAS = 3
TRIVIAL = (
    "The unconstrained network has learnt nothing significant, so the target is trivial and no iterations or "
    "times are compared. Raise --epochs, or give more events."
)


@dataclass(frozen=True)
class Entry:
    """A way to learn a CP-odd observable. `penalty` is the strength of the symmetry penalty."""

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
    """One training of an entry, on a `fraction` of the training events."""

    entry: Entry
    learning_rate: float
    seed: int
    epochs: int
    fraction: float = 1.0


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """The validation loss at each `step`, and the false asymmetry at each `asymmetry_step`."""

    events: int
    step: list[int]
    seconds: list[float]
    cpu_seconds: list[float]
    validation_loss: list[float]
    information: float
    information_error: float
    asymmetry_step: list[int]
    asymmetry: list[float]
    asymmetry_error: float


@dataclass(frozen=True)
class OverSeeds:
    """The lower median and the extremes. A target that is never reached takes infinitely long."""

    median: float
    low: float
    high: float

    @staticmethod
    def of(values: Iterable[float]) -> "OverSeeds":
        ordered = sorted(values)
        return OverSeeds(median_low(ordered), ordered[0], ordered[-1])


@dataclass(frozen=True)
class AtSize:
    events: int
    information: OverSeeds


@dataclass(frozen=True, kw_only=True)
class Standing(Entry):
    """How an entry did. `iterations` and the times are until the target, which `reached` of the seeds got to."""

    learning_rate: float
    search: list[dict[str, float]]
    """The best `validation_loss` at each `learning_rate`."""
    learnt: bool
    reached: int
    iterations: OverSeeds
    seconds: OverSeeds
    cpu_seconds: OverSeeds
    information: OverSeeds
    false_asymmetry: OverSeeds
    sizes: list[AtSize]
    runs: list[TrialResult]

    def ratio(self, other: "Standing", quantity: str) -> float | None:
        """Of the medians. None if one of the two learnt nothing, or never reached the target."""
        above, below = (getattr(each, quantity).median for each in (self, other))
        return above / below if self.learnt and other.learnt and math.isfinite(above + below) and below > 0 else None


@dataclass(frozen=True)
class Race:
    """The `target_loss` is the best validation loss of the unconstrained network's median seed."""

    epochs: int
    seeds: int
    target_loss: float
    entries: list[Standing]
    warnings: list[str]


def race(
    train: Callable[[list[Trial], str], Iterable[TrialResult]], search_seed: int, seeds: Sequence[int], epochs: int
) -> Race:
    """Choose each entry's learning rate, and train it with each seed. `train` takes trials, and a label for them."""
    tried = [Trial(entry, rate, search_seed, epochs) for entry in ENTRIES for rate in LEARNING_RATES]
    losses = [min(found.validation_loss) for found in train(tried, "Searching learning rates")]
    search = dict(zip(ENTRIES, np.reshape(losses, (len(ENTRIES), -1)).tolist(), strict=True))
    rates = {entry: LEARNING_RATES[np.argmin(search[entry])] for entry in ENTRIES}
    trials = [
        Trial(entry, rates[entry], seed, epochs * factor, fraction)
        for fraction, factor in {1.0: 1, **SMALLER}.items()
        for seed in (seeds if fraction == 1 else seeds[:SEEDS_PER_SIZE])
        for entry in ENTRIES
    ]
    results: dict[tuple[Entry, float], list[TrialResult]] = {}
    for trial, found in zip(trials, train(trials, "Training with each seed"), strict=True):
        results.setdefault((trial.entry, trial.fraction), []).append(found)
    baseline = results[ENTRIES[0], 1.0]
    target = median_low(min(run.validation_loss) for run in baseline)

    def standing(entry: Entry) -> Standing:
        runs, sizes = results[entry, 1.0], [results[entry, fraction] for fraction in (*SMALLER, 1.0)]
        # Noise reaches a target by chance, and so does anything if the target is noise.
        goal = target if _learnt(runs) and _learnt(baseline) else -math.inf
        return Standing(
            **vars(entry),
            learning_rate=rates[entry],
            search=[{"learning_rate": r, "validation_loss": search[entry][n]} for n, r in enumerate(LEARNING_RATES)],
            learnt=_learnt(runs),
            reached=sum(min(run.validation_loss) <= goal for run in runs),
            iterations=OverSeeds.of(_until(goal, run, run.step) for run in runs),
            seconds=OverSeeds.of(_until(goal, run, run.seconds) for run in runs),
            cpu_seconds=OverSeeds.of(_until(goal, run, run.cpu_seconds) for run in runs),
            information=OverSeeds.of(run.information for run in runs),
            false_asymmetry=OverSeeds.of(float(np.sqrt(np.mean(np.square(run.asymmetry)))) for run in runs),
            sizes=[AtSize(size[0].events, OverSeeds.of(run.information for run in size)) for size in sizes],
            runs=runs,
        )

    return Race(epochs, len(seeds), target, list(map(standing, ENTRIES)), [] if _learnt(baseline) else [TRIVIAL])


def _until(goal: float, run: TrialResult, clock: Sequence[float]) -> float:
    return next((time for time, loss in zip(clock, run.validation_loss, strict=True) if loss <= goal), math.inf)


def _learnt(runs: Sequence[TrialResult]) -> bool:
    return median_low(run.information - LEARNT_SIGMAS * run.information_error for run in runs) > 0
