"""The section on learnt observables."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from hepuq.plots import network_checks, roc_curves, training_curves
from hepuq.report._blocks import Block, Grid, Plot, Section, Text

OVERTRAINED_BELOW = 1e-3
TOO_FEW = "not valid: negative weights outweigh a bin"
KINDS = {"score": "learns w_lin / w_sm of", "classifier": "tells apart", "regressor": "estimates"}


def section(results: Mapping[str, Any]) -> Section | None:
    networks = results.get("networks")
    if not networks:
        return None
    return Section("Networks", [block for name, summary in networks.items() for block in _blocks(name, summary)])


def _blocks(name: str, summary: Mapping[str, Any]) -> Iterator[Block]:
    folds = summary["folds"]
    symmetry = "no symmetry" if summary["parity"] == "none" else f"{summary['parity']}, symmetry {summary['symmetry']}"
    yield Text(
        f"{name} {KINDS[summary['kind']]} {', '.join(summary['outputs'])} ({symmetry}; {summary['parameters']:,} "
        f"parameters). Each of its {len(folds)} folds was trained on about {folds[0]['events']['train']:,} events of "
        f"{', '.join(summary['samples'])}. The figures below are from events that their network never saw."
    )
    yield from _performance(name, summary)
    caption = f"The loss of {name}. Each fold has its own events, so the curves are offset from each other."
    yield Plot(f"{name}_training", caption, partial(training_curves, name, folds))
    p_value = summary["overtraining"]["p_value"]
    agreement = "too few events to compare them" if p_value is None else f"p = {p_value:.2g}"
    caption = f"{name} on training and test events ({agreement}), and the inputs that it relies on most."
    yield Plot(
        f"{name}_overtraining", caption, partial(network_checks, name, summary["overtraining"], summary["importance"])
    )
    if p_value is not None and p_value < OVERTRAINED_BELOW:
        yield Text(
            f"{name} does better on its training events than on others. That biases nothing, since each event is "
            "scored by a network that never saw it, but more weight_decay or dropout may make it more sensitive.",
            "warning",
        )


def _performance(name: str, summary: Mapping[str, Any]) -> Iterator[Block]:
    if summary["kind"] == "score":
        rows: list[tuple[Any, ...]] = [
            (key, found["value"], found["error"], found["bias"]) if found["valid"] else (key, TOO_FEW, None, None)
            for key, found in summary["information"].items()
        ]
        caption = f"Fisher information of {name} per selected event of its training samples, before any gate"
        yield Grid(caption, ("Coefficient", "Information", "Error", "Noise subtracted"), rows)
    elif summary["kind"] == "classifier":
        yield Plot(f"{name}_roc", f"ROC curve of {name}.", partial(roc_curves, name, summary["roc"]))
    else:
        found = summary["regression"]
        row = found["bias"], found["rms_error"], found["target_spread"]
        yield Grid(f"Accuracy of {name}", ("Bias", "RMS error", "Spread of the target"), [row])
        if found["quantiles"]:
            rows = [(quantile["level"], quantile["below"]) for quantile in found["quantiles"]]
            yield Grid(f"Quantiles of {name}", ("Level", "Fraction of targets below it"), rows)
