"""The page of `hepuq compare`."""

import math
from functools import partial

from hepuq.models import OverSeeds, Race
from hepuq.plots import race_asymmetries, race_losses, race_sizes
from hepuq.report._blocks import Block, Grid, Plot, Section, Text
from hepuq.results import CompareRecord

RATIOS = (
    ("full", "unconstrained", "Symmetry and features together"),
    ("cp", "unconstrained", "CP alone"),
    ("geometric features", "unconstrained", "Features alone"),
    ("full", "geometric features", "Symmetry, given the features"),
)


def race_tables(race: Race) -> tuple[Grid, Grid]:
    """Each entry's standing, and the ratios between them."""
    forms = {"iterations": ".0f", "seconds": ".3g", "information": ".2e", "false_asymmetry": ".2%"}
    standings = Grid(
        f"Median (lowest to highest) over {race.seeds} seeds. The target is the median best validation loss of "
        "the unconstrained network; it counts as reached only if that and the entry have learnt something. The "
        "false asymmetry is the root mean square over the training; simulation noise "
        f"alone gives about {race.entries[0].runs[0].asymmetry_error:.2%}.",
        ["Entry", "Rate", "Reached", "Iterations", "Seconds", "Information per event", "False asymmetry"],
        [
            [entry.name, entry.learning_rate, f"{entry.reached} of {race.seeds}"]
            + [_range(getattr(entry, key), form) for key, form in forms.items()]
            for entry in race.entries
        ],
    )
    entries = {entry.name: entry for entry in race.entries}
    keys = ("iterations", "seconds", "cpu_seconds", "information")
    return standings, Grid(
        "Ratios of the medians. A dash means that one of the two learnt nothing significant or never reached the "
        "target, or that the target is trivial.",
        ["Gain from", "Ratio", "Iterations", "Wall time", "CPU time", "Information"],
        [[gain, f"{a} / {b}", *(entries[a].ratio(entries[b], key) for key in keys)] for a, b, gain in RATIOS],
    )


def compare_sections(results: CompareRecord) -> list[Section]:
    entries, events, target = results.entries, results.events, results.target_loss
    method = Text(
        f"Each entry learns {results.parameter} with the layers and settings of {results.observable}, for "
        f"{results.epochs} epochs of {events['train']:,} events. Its learning rate is the best on "
        f"{events['stop']:,} validation events, with a seed of its own. Information and asymmetry are measured on "
        f"{events['test']:,} further events. The first four entries see Cartesian momenta; the last two see geometric "
        "features. None sees the config's event features. Time includes computing the features, and excludes "
        "validation."
    )
    rates = [trial["learning_rate"] for trial in entries[0].search]
    search = Grid(
        "The best validation loss at each learning rate, over the target.",
        ["Entry", *(f"{rate:g}" for rate in rates)],
        [[entry.name, *(trial["validation_loss"] / target for trial in entry.search)] for entry in entries],
    )
    bands = "Lines are medians, and bands span the seeds."
    figures = [
        Plot("compare iterations", f"Against iterations. {bands}", partial(race_losses, results, "step")),
        Plot("compare time", "Against wall time.", partial(race_losses, results, "seconds")),
        Plot("compare asymmetry", "The asymmetry of Standard Model events.", partial(race_asymmetries, entries)),
        Plot("compare size", "Information against the training set's size.", partial(race_sizes, entries)),
    ]
    doubts = [Text(message, "warning") for message in results.warnings]
    answer: list[Block] = [*doubts, *race_tables(results), *figures]
    return [Section("Result", answer), Section("Method", [method, search])]


def _range(seeds: OverSeeds, form: str) -> str:
    median, low, high = (format(value, form) if math.isfinite(value) else "never" for value in vars(seeds).values())
    return median if low == high else f"{median} ({low} to {high})"
