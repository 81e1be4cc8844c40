"""The model card: what each learnt or calibrated observable was made from, what it promises, and where it errs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hepuq.report._blocks import Block, Grid, Section
from hepuq.report._uncertainty import FALLBACKS, covered_quantity

RATES = ("false_positive", "false_negative", "false_discovery", "false_omission")


def section(results: Mapping[str, Any]) -> Section | None:
    chains, spreads = results.get("uncertainty") or {}, results.get("model_uncertainty") or {}
    blocks = [block for name, chain in chains.items() for block in _blocks(name, chain, spreads.get(name))]
    return Section("Model card", blocks) if blocks else None


def _blocks(name: str, chain: Mapping[str, Any], spread: Mapping[str, Any] | None) -> Iterator[Block]:
    rows = [*_origin(chain), *_steps(chain)]
    if spread:
        problems = "" if spread["valid"] else f" Not valid: {'; '.join(spread['problems'])}."
        rows.append(("Model uncertainty", f"{spread['method']}, which promises no coverage.{problems}"))
    rows.append(("Limits", " ".join(_limits(chain))))
    yield Grid(f"Model card of {name}", ("Item", "Description"), rows)
    if errors := chain["error_rates"]:
        yield Grid(
            f"Error rates in % of taking {errors['decision']} for {errors['positive']}, with 95% bootstrap intervals "
            "(Clopper-Pearson where marked *)",
            ("Group", "Events", *(rate.replace("_", " ").capitalize() for rate in RATES)),
            [(row["group"], row["events"], *(_rate(row[rate]) for rate in RATES)) for row in errors["groups"]],
        )


def _origin(chain: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Model", f"{'Networks with the checksum' if chain['learnt'] else 'The expression'} {chain['model']}"
    if chain["estimates"]:
        classes = f" ({', '.join(chain['estimates'])})" if chain["kind"] == "classifier" else ""
        yield "Estimates", covered_quantity(chain) + classes + (", exactly odd" if chain["odd"] else "")
    if chain["inputs"]:
        yield "Inputs", ", ".join(chain["inputs"])
    samples = (
        f"{s['name']}: {s['events']:,} events (N_eff {s['effective']:,.0f}, {s['negative']:.1%} negative weights)"
        for s in chain["samples"]
    )
    yield "Data", "; ".join(samples)
    splits = chain["splits"]
    roles = ", ".join(f"{role} {sum(counts) // len(counts):,}" for role, counts in splits.items() if any(counts))
    yield (
        "Splits",
        f"{len(splits['test'])} folds by event hash. Mean events in each: {roles}. None serves a fold twice.",
    )


def _steps(chain: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    calibration, gate, conformal = chain["calibration"], chain["gate"], chain["conformal"]
    text = "None: the score's scale is as the model gives it."
    if calibration:
        scale = f" with T = {_span(calibration['temperatures'])}" if calibration["temperatures"] else ""
        before, after = calibration["before"], calibration["after"]
        text = f"{calibration['method']}{scale}. ECE {before['ece']:.2g} before and {after['ece']:.2g} after."
    yield "Calibration", text
    text = "None: unfamiliar events are scored like any other."
    if gate:
        text = (
            f"{gate['method']} score above {_span(gate['thresholds'])}, by fold. Gated events "
            f"{FALLBACKS[gate['fallback']]}. Efficiency {gate['guarantee']}. Measured: {gate['passed']:.2%}."
        )
    yield "Gate", text
    text = "None."
    if conformal:
        within = [*(["class"] if conformal["by_class"] else []), *filter(None, [conformal["categories"]])]
        text = (
            f"{conformal['score']} score up to {_span([one for fold in conformal['thresholds'] for one in fold])}"
            f"{', within each ' + ' and '.join(within) if within else ''}. Coverage {conformal['guarantee']['text']}. "
            f"Measured: {conformal['coverage']:.2%} ± {conformal['error']:.2%}."
        )
    yield "Conformal", text


def _limits(chain: Mapping[str, Any]) -> Iterator[str]:
    yield "Every figure here is for events like those under Data, with this selection, and not for other processes."
    if chain["kind"] == "classifier" and chain["calibration"]:
        yield "The probabilities assume the simulated yields of the classes."
    if chain["conformal"]:
        yield "Coverage is an average over events, and can be lower in a corner of phase space."
    if chain["conformal"] and chain["kind"] == "score":
        yield "An interval covers the event's parton-level ratio, not the optimal observable and not the coupling."
    if chain["gate"]:
        yield "Passing the gate does not show that an event is well modelled, and nothing is promised for gated ones."


def _span(values: Sequence[float | None]) -> str:
    finite = [f"{value:.3g}" for value in sorted(value for value in values if value is not None)]
    ends = [*finite[:1], *(["infinity"] if None in values else finite[-1:])]
    return " to ".join(dict.fromkeys(ends))


def _rate(rate: Mapping[str, Any] | None) -> str | None:
    if rate is None:
        return None
    value, lower, upper = (100 * rate[key] for key in ("value", "lower", "upper"))
    return f"{value:.3g} [{lower:.3g}, {upper:.3g}]{'' if rate['bootstrapped'] else '*'}"
