"""The race of equivariant against unconstrained networks, with the same events, layers and search."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median_low, stdev

import numpy as np

from hepuq.models._architecture import FeatureSet, Symmetry
from hepuq.models._tuning import Setting, Tuning

FRACTIONS = (1 / 64, 1 / 16, 1 / 4)
"""Of the training events."""
SEEDS_PER_SIZE = 3
LEVELS = (0.25, 0.5, 0.75)
"""Of the information that the best entry ends with."""
LEARNT_SIGMAS = 3
CHANCE_GAIN = 25
"""Over the number of validation events: the share of their loss that chance alone does not remove."""
TRIVIAL = (
    "The unconstrained network has learnt nothing significant, so the target is trivial and no iterations or "
    "times are compared with it. Raise --epochs, or give more events."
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
    Entry("reconstruction", "full", "reconstructed"),
)


@dataclass(frozen=True)
class Trial:
    """One training of an entry, on a `fraction` of the training events. Only a `watched` one is timed in full, and
    has its information and asymmetry measured as it goes."""

    entry: Entry
    setting: Setting
    seed: int
    fraction: float = 1.0
    watched: bool = False


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """The validation loss and the information at each `step`, and the false asymmetry at each `asymmetry_step`."""

    events: int
    step: list[int]
    seconds: list[float]
    cpu_seconds: list[float]
    validation_loss: list[float]
    gain: float
    """The share of the validation loss of an output of 0 that the best weights remove. A divergence has -1."""
    information_so_far: list[float]
    information: float
    information_error: float
    asymmetry_step: list[int]
    asymmetry: list[float]
    asymmetry_error: float


@dataclass(frozen=True)
class OverSeeds:
    """The lower median, the extremes, and the mean with its standard error.

    What is never reached takes infinitely long. One seed gives no error.
    """

    median: float
    low: float
    high: float
    mean: float
    error: float | None

    @staticmethod
    def of(values: Iterable[float]) -> "OverSeeds":
        ordered = sorted(values)
        mean = fmean(ordered)
        error = stdev(ordered) / math.sqrt(len(ordered)) if len(ordered) > 1 and math.isfinite(mean) else None
        return OverSeeds(median_low(ordered), ordered[0], ordered[-1], mean, error)

    def over(self, other: "OverSeeds") -> tuple[float, float | None] | None:
        """The ratio of the means, and its error. None if a seed of either never got there."""
        if not (math.isfinite(self.mean + other.mean) and other.mean > 0):
            return None
        ratio = self.mean / other.mean
        if self.error is None or other.error is None:
            return ratio, None
        return ratio, math.hypot(self.error, ratio * other.error) / other.mean


@dataclass(frozen=True)
class AtSize:
    events: int
    information: OverSeeds


@dataclass(frozen=True)
class AtLevel:
    """What an entry needs to reach this much information, and to stay there."""

    information: float
    iterations: OverSeeds
    seconds: OverSeeds
    cpu_seconds: OverSeeds
    events: OverSeeds
    """Training events. The fewest that were tried, if those already suffice."""


@dataclass(frozen=True, kw_only=True)
class Standing(Entry):
    """How an entry did. `iterations` and the times are until the target, which `reached` of the seeds got to."""

    learning_rate: float
    weight_decay: float
    epochs: int
    converged: bool
    search: list[dict[str, float]]
    """The best `validation_loss` at each `learning_rate` that was tried with the final decay and epochs."""
    settings_tried: int
    learnt: bool
    reached: int
    iterations: OverSeeds
    seconds: OverSeeds
    cpu_seconds: OverSeeds
    information: OverSeeds
    false_asymmetry: OverSeeds
    levels: list[AtLevel]
    sizes: list[AtSize]
    runs: list[TrialResult] = field(repr=False)


@dataclass(frozen=True)
class Race:
    """The `target_loss` is the best validation loss of the unconstrained network's median seed."""

    epochs: int
    """The most that an entry could have."""
    seeds: int
    target_loss: float
    entries: list[Standing]
    warnings: list[str]


Train = Callable[[list[Trial], str], Iterable[TrialResult]]
"""It takes trials, and a label for them."""


def race(
    train: Train, tuning: Tuning, search_seed: int, seeds: Sequence[int], entries: Sequence[Entry] = ENTRIES
) -> Race:
    """Tune each entry, then train it with each seed and on fewer events. The first entry is the baseline."""
    searches = _searched(train, tuning, search_seed, entries)
    gains = {entry: {setting: run.gain for setting, run in searches[entry].items()} for entry in entries}
    chosen = {entry: tuning.climb(gains[entry])[0] for entry in entries}
    trials = [Trial(entry, chosen[entry], seed, watched=True) for entry in entries for seed in seeds]
    trials += [
        Trial(entry, _for_fewer(chosen[entry], fraction), seed, fraction)
        for fraction in FRACTIONS[::-1]
        for entry in entries
        for seed in seeds[:SEEDS_PER_SIZE]
    ]
    results: dict[tuple[Entry, float], list[TrialResult]] = {}
    for trial, found in zip(trials, train(trials, "Training with each seed"), strict=True):
        results.setdefault((trial.entry, trial.fraction), []).append(found)
    baseline = results[entries[0], 1.0]
    target = median_low(min(run.validation_loss) for run in baseline)
    learnt = [results[entry, 1.0] for entry in entries if _learnt(results[entry, 1.0])]
    best = max((fmean(run.information for run in runs) for runs in learnt), default=None)

    def standing(entry: Entry) -> Standing:
        runs, sizes = results[entry, 1.0], [results[entry, fraction] for fraction in (*FRACTIONS, 1.0)]
        # Noise reaches a target by chance, and so does anything if the target is noise.
        goal, setting = target if _learnt(runs) and _learnt(baseline) else -math.inf, chosen[entry]
        return Standing(
            **vars(entry),
            **vars(setting),
            converged=tuning.converged(setting),
            search=[
                {"learning_rate": other.learning_rate, "validation_loss": min(run.validation_loss)}
                for other, run in sorted(searches[entry].items(), key=lambda item: item[0].learning_rate)
                if replace(other, learning_rate=setting.learning_rate) == setting
            ],
            settings_tried=len(searches[entry]),
            learnt=_learnt(runs),
            reached=sum(min(run.validation_loss) <= goal for run in runs),
            iterations=OverSeeds.of(_until(goal, run, run.step) for run in runs),
            seconds=OverSeeds.of(_until(goal, run, run.seconds) for run in runs),
            cpu_seconds=OverSeeds.of(_until(goal, run, run.cpu_seconds) for run in runs),
            information=OverSeeds.of(run.information for run in runs),
            false_asymmetry=OverSeeds.of(math.sqrt(fmean(np.square(run.asymmetry or [0]))) for run in runs),
            levels=[_at_level(float(f"{share * best:.2g}"), runs, sizes) for share in LEVELS] if best else [],
            sizes=[AtSize(size[0].events, OverSeeds.of(run.information for run in size)) for size in sizes],
            runs=runs,
        )

    standings, warnings = list(map(standing, entries)), [] if _learnt(baseline) else [TRIVIAL]
    if unfinished := [f"'{each.name}'" for each in standings if not each.converged]:
        warnings.append(
            f"After {tuning.most_epochs} epochs, {', '.join(unfinished)} may still have been improving. Raise --epochs "
            "before you quote a comparison with them."
        )
    return Race(tuning.most_epochs, len(seeds), target, standings, warnings)


def _searched(
    train: Train, tuning: Tuning, seed: int, entries: Sequence[Entry]
) -> dict[Entry, dict[Setting, TrialResult]]:
    """All entries climb side by side, which keeps the workers busy."""
    found: dict[Entry, dict[Setting, TrialResult]] = {entry: {} for entry in entries}
    while trials := [
        Trial(entry, setting, seed)
        for entry, tried in found.items()
        for setting in tuning.climb({setting: run.gain for setting, run in tried.items()})[1]
    ]:
        for trial, result in zip(trials, train(trials, "Searching settings"), strict=True):
            found[trial.entry][trial.setting] = result
    return found


def _for_fewer(setting: Setting, fraction: float) -> Setting:
    """Fewer events get more epochs, and a weight decay that grows as their noise does."""
    factor = 1 / math.sqrt(fraction)
    return replace(setting, epochs=round(setting.epochs * factor), weight_decay=setting.weight_decay * factor)


def _at_level(level: float, runs: Sequence[TrialResult], sizes: Sequence[Sequence[TrialResult]]) -> AtLevel:
    def needed(clock: str) -> OverSeeds:
        return OverSeeds.of(_crossing(level, run.information_so_far, getattr(run, clock)) for run in runs)

    events = (
        math.exp(_crossing(level, [run.information for run in seed], [math.log(run.events) for run in seed]))
        for seed in zip(*sizes, strict=False)
    )
    return AtLevel(level, needed("step"), needed("seconds"), needed("cpu_seconds"), OverSeeds.of(events))


def _crossing(level: float, values: Sequence[float], places: Sequence[float]) -> float:
    """Where the values reach a level for good, along straight lines between them. Random weights can pass one."""
    below = max((n for n, value in enumerate(values) if not value >= level), default=-1)
    if below == len(values) - 1:  # also if there are none, as after a divergence
        return math.inf
    if below < 0:
        return places[0]
    return float(np.interp(level, values[below : below + 2], places[below : below + 2]))


def _until(goal: float, run: TrialResult, clock: Sequence[float]) -> float:
    return next((time for time, loss in zip(clock, run.validation_loss, strict=True) if loss <= goal), math.inf)


def _learnt(runs: Sequence[TrialResult]) -> bool:
    return median_low(run.information - LEARNT_SIGMAS * run.information_error for run in runs) > 0
