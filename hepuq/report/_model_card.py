"""The model card: what each learnt or calibrated observable was made from, what it promises, and where it errs."""

import math
from collections.abc import Iterator, Sequence

from hepuq.report._blocks import Block, Grid, Section
from hepuq.report._uncertainty import FALLBACKS, METHODS, covered_quantity
from hepuq.report._view import View
from hepuq.results import UncertaintyRecord
from hepuq.uncertainty import Rate

RATES = ("false_positive", "false_negative", "false_discovery", "false_omission")


def section(view: View) -> Section | None:
    records = view.results.uncertainty
    blocks = [block for name, record in records.items() for block in _blocks(view, name, record)]
    return Section("Model card", blocks) if blocks else None


def _blocks(view: View, name: str, record: UncertaintyRecord) -> Iterator[Block]:
    outside = getattr(view.results.config.observables[name], "model", None)
    kind = "Networks with the checksum" if record.learnt else "The ONNX model" if outside else "The expression"
    rows = [("Model", f"{kind} {record.model}"), *_origin(record), *_steps(record)]
    if posterior := view.results.model_uncertainty.get(name):
        problems = "" if posterior.valid else f" Not valid: {'; '.join(posterior.problems)}."
        rows.append(("Model uncertainty", f"{posterior.method}, whose band has no guarantee.{problems}"))
    rows.append(("Limits", " ".join(_limits(record))))
    yield Grid(f"Model card of {name}", ("Item", "Description"), rows)
    if errors := record.error_rates:
        yield Grid(
            f"Error rates in % of taking {errors.decision} for {errors.positive}, with 95% bootstrap intervals "
            "(Clopper-Pearson where marked *)",
            ("Group", "Events", *(rate.replace("_", " ").capitalize() for rate in RATES)),
            [(row.group, row.events, *(_rate(getattr(row, rate)) for rate in RATES)) for row in errors.groups],
        )


def _origin(record: UncertaintyRecord) -> Iterator[tuple[str, str]]:
    if record.estimates:
        classes = f" ({', '.join(record.estimates)})" if record.kind == "classifier" else ""
        yield "Estimates", covered_quantity(record) + classes + (", exactly odd" if record.odd else "")
    if record.inputs:
        yield "Inputs", ", ".join(record.inputs)
    samples = (
        f"{s.name}: {s.events:,} events (N_eff {s.effective:,.0f}, {s.negative:.1%} negative weights)"
        for s in record.samples
    )
    yield "Data", "; ".join(samples)
    splits = record.splits
    roles = ", ".join(f"{role} {sum(counts) // len(counts):,}" for role, counts in splits.items() if any(counts))
    folds = len(splits["test"])
    yield "Splits", f"{folds} folds by event hash. Mean events in each: {roles}. None serves a fold twice."


def _steps(record: UncertaintyRecord) -> Iterator[tuple[str, str]]:
    calibration, gate, conformal = record.calibration, record.gate, record.conformal
    text = "None: the score's scale is as the model gives it."
    if calibration:
        scale = f" with T = {_span(calibration.temperatures)}" if calibration.temperatures else ""
        before, after = calibration.before, calibration.after
        text = f"{calibration.method}{scale}. ECE {before.ece:.2g} before and {after.ece:.2g} after."
    yield "Calibration", text
    text = "None: unfamiliar events are scored like any other."
    if gate:
        text = (
            f"{gate.method} score above {_span(gate.thresholds)}, by fold. Gated events "
            f"{FALLBACKS[gate.fallback]}. Efficiency {gate.guarantee}. Measured: {gate.passed:.2%}."
        )
    yield "Gate", text
    text = "None."
    if conformal:
        within = [*(["class"] if conformal.by_class else []), *filter(None, [conformal.categories])]
        within += [f"of {len(own)} ranges of {quantity}" for quantity, own in conformal.slices.items()]
        shares = [one.coverage for own in conformal.slices.values() for one in own]
        limits = _span([one for fold in conformal.thresholds for one in fold])
        text = (
            f"{conformal.score} score{'' if conformal.method == 'cv+' else f' up to {limits}'}"
            f"{', within each ' + ', each '.join(within) if within else ''}. {METHODS[conformal.method]} "
            f"Coverage {conformal.guarantee.text}. Measured: {conformal.coverage:.2%} ± {conformal.error:.2%}"
            + (f", and from {min(shares):.1%} to {max(shares):.1%} in the slices." if shares else ".")
        )
    yield "Conformal", text


def _limits(record: UncertaintyRecord) -> Iterator[str]:
    yield "Every figure here is for events like those under Data, with this selection, and not for other processes."
    if record.kind == "classifier" and record.calibration:
        yield "The probabilities assume the simulated yields of the classes."
    if record.conformal and record.conformal.slices:
        yield "Coverage is an average over each slice. It can be lower in a part of one, or at a given true value."
    elif record.conformal:
        yield "Coverage is an average over events, and can be lower in a corner of phase space."
    if record.conformal and record.conformal.method == "cv+":
        yield "An event that the networks were trained on gets the answer of its own fold alone, in place of CV+."
    if record.conformal and record.kind == "score":
        yield "An interval covers the event's parton-level ratio, not the optimal observable and not the coupling."
    if record.gate:
        yield "Passing the gate does not show that an event is well modelled, and nothing is promised for gated ones."


def _span(values: Sequence[float]) -> str:
    finite = [f"{value:.3g}" for value in sorted(filter(math.isfinite, values))]
    ends = [*finite[:1], *(["infinity"] if len(finite) < len(values) else finite[-1:])]
    return " to ".join(dict.fromkeys(ends))


def _rate(rate: Rate | None) -> str | None:
    if rate is None:
        return None
    value, lower, upper = (100 * share for share in (rate.value, rate.lower, rate.upper))
    return f"{value:.3g} [{lower:.3g}, {upper:.3g}]{'' if rate.bootstrapped else '*'}"
