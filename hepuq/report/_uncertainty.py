"""The section on calibration, gates and conformal coverage."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from hepuq.plots import coverage_profiles, gate_curves, reliability_diagram
from hepuq.report._blocks import Block, Grid, Plot, Section, Text

FALLBACKS = {
    "flag": "are flagged, and stay in their bins",
    "drop": "are left out of the histograms",
    "bin": "get an even bin of their own",
}


def section(results: Mapping[str, Any]) -> Section | None:
    blocks = [block for name, chain in (results.get("uncertainty") or {}).items() for block in _blocks(name, chain)]
    return Section("Calibration, gates and conformal prediction", blocks) if blocks else None


def covered_quantity(chain: Mapping[str, Any]) -> str:
    """What an observable estimates, and so what its intervals or sets cover."""
    first = chain["estimates"][0]
    if chain["kind"] == "classifier":
        return "the event's class"
    return f"w_lin / w_sm of {first}" if chain["kind"] == "score" else first.rpartition(" at ")[0] or first


def _blocks(name: str, chain: Mapping[str, Any]) -> Iterator[Block]:
    if chain["calibration"]:
        yield from _calibration(name, chain)
    if chain["gate"]:
        yield from _gate(name, chain["gate"])
    if steps := chain["information"]:
        raw = steps["raw"]["value"]
        rows = [(step, at["value"], at["error"], at["value"] / raw if raw > 0 else None) for step, at in steps.items()]
        caption = f"Fisher information of {name} per selected event after each step. The errors are largely shared"
        yield Grid(caption, ("Score", "Information", "Error", "Relative to raw"), rows)
    if chain["conformal"]:
        yield from _conformal(name, chain)


def _calibration(name: str, chain: Mapping[str, Any]) -> Iterator[Block]:
    found = chain["calibration"]
    curves = {"Raw": found["before"], "Calibrated": found["after"]}
    if chain["kind"] == "classifier":
        axes = name, f"Share of {chain['estimates'][0]}"
    else:
        axes = (f"|{name}|", "Mean of sign x target") if chain["odd"] else (name, "Mean target")
    caption = (
        f"Reliability of {name} before and after {found['method']} calibration, on events that neither the model nor "
        "the map has seen. A calibrated score lies on the line."
    )
    yield Plot(f"{name}_reliability", caption, partial(reliability_diagram, curves, *axes))
    keys = ("ece", "ece_chance", "brier", "log_loss", "sharpness")
    yield Grid(
        f"Calibration of {name}. The map is fitted on few events, whose noise alone can leave an ECE of up to about "
        f"{found['ece_of_fit']:.2g}",
        ("Score", "ECE", "ECE by chance", "Brier score (mean squared error)", "Log loss", "Sharpness"),
        [(label, *(curve[key] for key in keys)) for label, curve in curves.items()],
    )


def _gate(name: str, gate: Mapping[str, Any]) -> Iterator[Block]:
    squares = " and ".join(f"{share:.2%} of that of {key}" for key, share in gate["quadratic_terms"].items())
    yield Text(
        f"The {gate['method']} gate of {name} is set to pass {gate['efficiency']:.2%} of the training samples, and "
        f"passes {gate['passed']:.2%} ± {gate['error']:.2%} of unseen events. Gated events "
        f"{FALLBACKS[gate['fallback']]}, in simulation and data alike."
        + (f" Of the quadratic terms they hold {squares}." if squares else "")
    )
    if not gate["probes"]:
        return
    yield Plot(f"{name}_gate", f"What the gate of {name} catches.", partial(gate_curves, name, gate))
    rows = [
        (
            probe["name"],
            probe["kind"],
            *(_figures(found) for found in (probe, probe["range_single"], probe["range_all"])),
        )
        for probe in gate["probes"]
    ]
    yield Grid(
        f"AUROC and gated share for the gate of {name}, and for cuts on ranges at the same efficiency",
        ("Events", "Kind", "Gate", "Ranges of single variables", "Ranges of all the gate's features"),
        rows,
    )


def _figures(found: Mapping[str, float]) -> str:
    return f"{found['auroc']:.3f}, {found['gated']:.1%}"


def _conformal(name: str, chain: Mapping[str, Any]) -> Iterator[Block]:
    found = chain["conformal"]
    holds = found["coverage"] >= found["cl"] - 3 * found["error"]
    which = "unseen events" + (" that pass the gate" if chain["gate"] else "")
    which += f", reweighted to resemble {found['shift_to']}" if found["shift_to"] else ""
    yield Text(
        f"The {found['cl']:.1%} {'sets' if 'set_sizes' in found else 'intervals'} of {name} ({found['score']} score) "
        f"cover {covered_quantity(chain)} in {found['coverage']:.2%} ± {found['error']:.2%} of {which}. "
        f"Guarantee: {found['guarantee']['text']}.",
        "good" if holds else "warning",
    )
    caption = (
        f"Coverage of {name}. The guarantee is for the average, not for each bin. The band is the uncertainty that "
        "all points share, from the events that set the threshold."
    )
    yield Plot(f"{name}_conformal", caption, partial(coverage_profiles, name, found))
    if "set_sizes" in found:
        sizes = found["set_sizes"]
        header = ["Empty", "Single", "Both"] if len(sizes) == 3 else [str(size) for size in range(len(sizes))]
        yield Grid(f"Shares of the sets of {name} by size", header, [sizes])
    else:
        header = ["10% are narrower", "Median", "10% are wider", "Unbounded share", "Without any input"]
        row = [*("infinite" if width is None else width for width in found["widths"]), found["unbounded"]]
        yield Grid(f"Widths of the intervals of {name}", header, [[*row, found["target_width"]]])
