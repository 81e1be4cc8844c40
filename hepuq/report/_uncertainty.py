"""The section on calibration, gates and conformal coverage."""

import math
from collections.abc import Iterator
from functools import partial

from hepuq.plots import coverage_profiles, gate_curves, literal, plot_reliability
from hepuq.report._blocks import Block, Grid, Plot, Section, Text
from hepuq.report._view import View
from hepuq.results import UncertaintyRecord
from hepuq.uncertainty import CalibrationCheck, CoverageCheck, Detection, GateCheck

FALLBACKS = {
    "flag": "are flagged, and stay in their bins",
    "drop": "are left out of the histograms",
    "bin": "get an even bin of their own",
}
METHODS = {
    "within_fold": "Each half of a fold sets the thresholds of the other half.",
    "split": "The thresholds are set on events that were kept from training.",
    "cv+": "They are those of CV+, tested on events that no fold's network has seen.",
}


def section(view: View) -> Section | None:
    blocks = [block for name, record in view.results.uncertainty.items() for block in _blocks(name, record)]
    return Section("Calibration, gates and conformal prediction", blocks) if blocks else None


def covered_quantity(record: UncertaintyRecord) -> str:
    """What an observable estimates, and so what its intervals or sets cover."""
    first = record.estimates[0]
    if record.kind == "classifier":
        return "the event's class"
    return f"w_lin / w_sm of {first}" if record.kind == "score" else first.rpartition(" at ")[0] or first


def _blocks(name: str, record: UncertaintyRecord) -> Iterator[Block]:
    if record.calibration:
        yield from _calibration(name, record, record.calibration)
    if record.gate:
        yield from _gate(name, record.gate)
    if steps := record.information:
        raw = steps["raw"].value
        rows = [(step, at.value, at.error, at.value / raw if raw > 0 else None) for step, at in steps.items()]
        caption = f"Fisher information of {name} per selected event after each step. The errors are largely shared"
        yield Grid(caption, ("Score", "Information", "Error", "Relative to raw"), rows)
    if record.conformal:
        yield from _conformal(name, record, record.conformal)


def _calibration(name: str, record: UncertaintyRecord, found: CalibrationCheck) -> Iterator[Block]:
    curves = {"Raw": found.before, "Calibrated": found.after}
    if record.kind == "classifier":
        axes = name, f"Share of {record.estimates[0]}"
    else:
        axes = (f"|{name}|", "Mean of sign × target") if record.odd else (name, "Mean target")
    caption = (
        f"Reliability of {name} before and after {found.method} calibration, on events that neither the model nor "
        "the map has seen. A calibrated score lies on the line."
    )
    yield Plot(f"{name}_reliability", caption, partial(plot_reliability, curves, *map(literal, axes)))
    yield Grid(
        f"Calibration of {name}. The map is fitted on few events, whose noise alone can leave an ECE of up to about "
        f"{found.ece_of_fit:.2g}",
        ("Score", "ECE", "ECE by chance", "Brier score (mean squared error)", "Log loss", "Sharpness"),
        [(label, at.ece, at.ece_chance, at.brier, at.log_loss, at.sharpness) for label, at in curves.items()],
    )


def _gate(name: str, gate: GateCheck) -> Iterator[Block]:
    squares = " and ".join(f"{share:.2%} of that of {key}" for key, share in gate.quadratic_terms.items())
    yield Text(
        f"The {gate.method} gate of {name} is set to pass {gate.efficiency:.2%} of the training samples, and "
        f"passes {gate.passed:.2%} ± {gate.error:.2%} of unseen events. Gated events "
        f"{FALLBACKS[gate.fallback]}, in simulation and data alike."
        + (f" Of the quadratic terms they hold {squares}." if squares else "")
    )
    if not gate.probes:
        return
    yield Plot(f"{name}_gate", f"What the gate of {name} catches.", partial(gate_curves, name, gate))
    rows = [(one.name, one.kind, *map(_figures, (one, one.range_single, one.range_all))) for one in gate.probes]
    yield Grid(
        f"AUROC and gated share for the gate of {name}, and for cuts on ranges at the same efficiency",
        ("Events", "Kind", "Gate", "Ranges of single variables", "Ranges of all the gate's features"),
        rows,
    )


def _figures(found: Detection) -> str:
    return f"{found.auroc:.3f}, {found.gated:.1%}"


def _conformal(name: str, record: UncertaintyRecord, found: CoverageCheck) -> Iterator[Block]:
    slices = [one for own in found.slices.values() for one in own]
    holds = found.coverage >= found.cl - 3 * found.error and not found.unbounded
    holds &= all(one.coverage >= found.cl - 4 * one.error for one in slices)
    which = "unseen events" + (" that pass the gate" if record.gate else "")
    which += f", reweighted to resemble {found.shift_to}" if found.shift_to else ""
    yield Text(
        f"The {found.cl:.1%} {'sets' if found.set_sizes else 'intervals'} of {name} ({found.score} score) "
        f"cover {covered_quantity(record)} in {found.coverage:.2%} ± {found.error:.2%} of {which}. "
        f"{METHODS[found.method]} Guarantee: {found.guarantee.text}.",
        "good" if holds else "warning",
    )
    promise = "Coverage is promised at each filled point, and not at an open one"
    caption = (
        f"Coverage of {name}. {promise if slices else 'The guarantee is for the average, not for each bin'}. The band "
        "is the uncertainty of the average."
    )
    yield Plot(f"{name}_conformal", caption, partial(coverage_profiles, name, found))
    if slices:
        size = "Mean classes in a set" if found.set_sizes else "Median width"
        rows = [
            (one.label, one.events, f"{one.coverage:.1%} ± {one.error:.1%}", _width(one.size), one.unbounded)
            for one in slices
        ]
        yield Grid(f"The slices of {name}", ("Slice", "Events", "Coverage", size, "Unbounded share"), rows)
    if sizes := found.set_sizes:
        header = ["Empty", "Single", "Both"] if len(sizes) == 3 else [str(size) for size in range(len(sizes))]
        yield Grid(f"Shares of the sets of {name} by size", header, [sizes])
    elif found.widths:
        header = [
            "10% are narrower",
            "Median",
            "10% are wider",
            "Mean if finite",
            "Unbounded share",
            "Without any input",
        ]
        row = [*map(_width, found.widths), found.mean_width, found.unbounded, found.target_width]
        yield Grid(f"Widths of the intervals of {name}", header, [row])


def _width(width: float) -> float | str:
    return width if math.isfinite(width) else "infinite"
