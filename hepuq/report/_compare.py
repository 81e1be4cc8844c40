"""The page of `hepuq compare`."""

import math
from functools import partial

from hepuq.models import OverSeeds, Race, Standing
from hepuq.plots import race_asymmetries, race_information, race_sizes
from hepuq.report._blocks import Block, Grid, Plot, Section, Text
from hepuq.results import CompareRecord

RATIOS = (
    ("full", "unconstrained", "Symmetry and features together"),
    ("cp", "unconstrained", "CP alone"),
    ("geometric features", "unconstrained", "Features alone"),
    ("full", "geometric features", "Symmetry, given the features"),
    ("reconstruction", "full", "The reconstruction"),
    ("reconstruction", "cp", "The default network, against the published one"),
)


def race_tables(race: Race) -> tuple[Grid, Grid, Grid]:
    """Each entry's standing, what it needs to reach each level of information, and the ratios between entries."""
    first = race.entries[0].runs[0]
    standings = Grid(
        f"Means over {race.seeds} seeds, with their standard errors. All seeds are measured on the same events, whose "
        f"own error is {max(entry.runs[0].information_error for entry in race.entries):.1e} or less. The false "
        "asymmetry is its size at the end of the training, and its root mean square on the way. Simulation noise "
        f"alone gives about {first.asymmetry_error:.2%}.",
        ["Entry", "Rate", "Decay", "Epochs", "Converged", "Information per event", "False asymmetry", "On the way"],
        [
            [
                entry.name,
                f"{entry.learning_rate:.2g}",
                f"{entry.weight_decay:.2g}",
                entry.epochs,
                "yes" if entry.converged else "no",
                _mean(entry.information),
                _mean(OverSeeds.of(abs((run.asymmetry or [0])[-1]) for run in entry.runs), ".2%"),
                _mean(entry.false_asymmetry, ".2%"),
            ]
            for entry in race.entries
        ],
    )
    levels = Grid(
        "What it takes to reach and keep a quarter, a half and three quarters of the best entry's information. "
        "Iterations and time are with all training events. ≤ marks a level that the fewest events tried already "
        "reach.",
        ["Information", "Entry", "Iterations", "CPU seconds", "Training events"],
        [
            [
                f"{level.information:.1e}",
                entry.name,
                _mean(level.iterations, ",.0f"),
                _mean(level.cpu_seconds),
                "≤ " * (level.events.high < entry.sizes[0].events + 0.5) + _mean(level.events, ",.0f"),
            ]
            for n in range(len(race.entries[0].levels))
            for entry in race.entries
            for level in [entry.levels[n]]
        ],
    )
    entries = {entry.name: entry for entry in race.entries}
    ratios = Grid(
        "Ratios of the means, with errors from the seeds. Iterations, time and events are those to the highest level "
        "that every seed of both entries reaches. A dash means that there is none, or that one learnt nothing.",
        ["Gain from", "Ratio", "Information", "Level", "Iterations", "CPU time", "Training events"],
        [[gain, f"{a} / {b}", *_ratios(entries[a], entries[b])] for a, b, gain in RATIOS if {a, b} <= entries.keys()],
    )
    return standings, levels, ratios


def compare_sections(results: CompareRecord) -> list[Section]:
    entries, events, target = results.entries, results.events, results.target_loss
    method = Text(
        f"Each entry learns {results.parameter} with the layers of {results.observable}, on {events['train']:,} "
        f"events. Its learning rate, weight decay and epochs are tuned on {events['stop']:,} validation events, with "
        f"a seed of its own, until no neighbouring setting does better or it has {results.epochs} epochs. Information "
        f"and asymmetry are measured on {events['test']:,} further events. None sees the config's event features. "
        "Time includes computing the features, and excludes the checks."
    )
    search = Grid(
        "The best validation loss at each learning rate, over that of the unconstrained network's median seed.",
        ["Entry", "Settings tried", "Rate: loss"],
        [
            [
                entry.name,
                entry.settings_tried,
                ", ".join(f"{at['learning_rate']:.2g}: {at['validation_loss'] / target:.4f}" for at in entry.search),
            ]
            for entry in entries
        ],
    )
    bands = "Lines are medians, and bands span the seeds."
    figures = [
        Plot("compare iterations", f"Against iterations. {bands}", partial(race_information, results, "step")),
        Plot("compare time", "Against CPU time.", partial(race_information, results, "cpu_seconds")),
        Plot("compare asymmetry", "The asymmetry of Standard Model events.", partial(race_asymmetries, entries)),
        Plot("compare size", "Information against the training set's size.", partial(race_sizes, entries)),
    ]
    doubts = [Text(message, "warning") for message in results.warnings]
    answer: list[Block] = [*doubts, *race_tables(results), *figures]
    return [Section("Result", answer), Section("Method", [method, search])]


def _ratios(above: Standing, below: Standing) -> list[str | None]:
    if not (above.learnt and below.learnt):
        return [None] * 5
    found = [_ratio(above.information, below.information)]
    for one, other in zip(above.levels[::-1], below.levels[::-1], strict=True):
        if one.iterations.over(other.iterations):
            costs = (_ratio(getattr(one, key), getattr(other, key)) for key in ("iterations", "cpu_seconds", "events"))
            return [*found, f"{one.information:.1e}", *costs]
    return found + [None] * 4


def _ratio(above: OverSeeds, below: OverSeeds) -> str | None:
    found = above.over(below)
    return found and _with_error(*found, ".3g")


def _mean(seeds: OverSeeds, form: str = ".3g") -> str:
    if math.isinf(seeds.mean):
        return "never" if math.isinf(seeds.low) else "not with every seed"
    return _with_error(seeds.mean, seeds.error, form)


def _with_error(value: float, error: float | None, form: str) -> str:
    return format(value, form) + ("" if error is None else f" ± {error:{form.replace('3g', '2g')}}")
