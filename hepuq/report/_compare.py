"""The page of `hepuq compare`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from hepuq.plots import _compare as plots
from hepuq.report._blocks import Block, Grid, Plot, Section, Text

RATIOS = (
    ("full", "unconstrained", "Symmetry and features together"),
    ("cp", "unconstrained", "CP alone"),
    ("geometric features", "unconstrained", "Features alone"),
    ("full", "geometric features", "Symmetry, given the features"),
)


def table(results: Mapping[str, Any]) -> Grid:
    return Grid(
        f"Median (lowest to highest) over {results['seeds']} seeds. The target is the median best validation loss of "
        "the unconstrained network; it counts as reached only if that and the entry have learnt something. The "
        "false asymmetry is the root mean square over the training; simulation noise "
        f"alone gives about {results['entries'][0]['runs'][0]['asymmetry_error']:.2%}.",
        ["Entry", "Rate", "Reached", "Iterations", "Seconds", "Information per event", "False asymmetry"],
        [
            [
                entry["name"],
                entry["learning_rate"],
                f"{entry['reached']} of {results['seeds']}",
                _range(entry["iterations"], ".0f"),
                _range(entry["seconds"], ".3g"),
                _range(entry["information"], ".2e"),
                _range(entry["false_asymmetry"], ".2%"),
            ]
            for entry in results["entries"]
        ],
    )


def ratios(results: Mapping[str, Any]) -> Grid:
    entries = {entry["name"]: entry for entry in results["entries"]}

    def ratio(first: str, second: str, key: str) -> float | None:
        if False in (entries[first].get("learnt"), entries[second].get("learnt")):
            return None
        above, below = entries[first][key]["median"], entries[second][key]["median"]
        return above / below if above is not None and below is not None and below > 0 else None

    keys = ("iterations", "seconds", "cpu_seconds", "information")
    return Grid(
        "Ratios of the medians. A dash means that one of the two learnt nothing significant or never reached the "
        "target, or that the target is trivial.",
        ["Gain from", "Ratio", "Iterations", "Wall time", "CPU time", "Information"],
        [[gain, f"{a} / {b}", *(ratio(a, b, key) for key in keys)] for a, b, gain in RATIOS],
    )


def compare_sections(results: Mapping[str, Any]) -> list[Section]:
    entries, events, target = results["entries"], results["events"], results["target_loss"]
    method = Text(
        f"Each entry learns {results['parameter']} with the layers and settings of {results['observable']}, for "
        f"{results['epochs']} epochs of {events['train']:,} events. Its learning rate is the best on "
        f"{events['stop']:,} validation events, with a seed of its own. Information and asymmetry are measured on "
        f"{events['test']:,} further events. The first four entries see Cartesian momenta; the last two see geometric "
        "features. None sees the config's event features. Time includes computing the features, and excludes "
        "validation."
    )
    rates = [trial["learning_rate"] for trial in entries[0]["search"]]
    search = Grid(
        "The best validation loss at each learning rate, over the target.",
        ["Entry", *(f"{rate:g}" for rate in rates)],
        [[entry["name"], *(trial["validation_loss"] / target for trial in entry["search"])] for entry in entries],
    )
    bands = "Lines are medians, and bands span the seeds."
    figures = [
        Plot("compare iterations", f"Against iterations. {bands}", partial(plots.losses, entries, target, "step")),
        Plot("compare time", "Against wall time.", partial(plots.losses, entries, target, "seconds")),
        Plot("compare asymmetry", "The asymmetry of Standard Model events.", partial(plots.asymmetries, entries)),
        Plot("compare size", "Information against the training set's size.", partial(plots.sizes, entries)),
    ]
    doubts = [Text(message, "warning") for message in results["warnings"]]
    answer: list[Block] = [*doubts, table(results), ratios(results), *figures]
    return [Section("Result", answer), Section("Method", [method, search])]


def _range(spread: Mapping[str, float | None], form: str) -> str:
    median, low, high = ("never" if spread[k] is None else format(spread[k], form) for k in ("median", "low", "high"))
    return median if low == high else f"{median} ({low} to {high})"
