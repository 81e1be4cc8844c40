"""The section on model uncertainty."""

import math
from collections.abc import Iterator
from functools import partial
from statistics import mean

from hepuq.plots import shallow_posterior, uncertainty_parts
from hepuq.report._blocks import Block, Grid, Plot, Section, Text
from hepuq.report._view import View
from hepuq.results import ModelUncertaintyRecord, Scatter

UNDERSTATED_BELOW, UNDERTRAINED_ABOVE = 0.5, 3.0


def section(view: View) -> Section | None:
    if not view.results.model_uncertainty:
        return None
    introduction = Text(
        "The epistemic part is how far a network may be from the true function, which more training events would "
        "reduce. The aleatoric part is the scatter of the target among events that the network cannot tell apart. "
        "Neither enters the intervals on the couplings: an imperfect network loses sensitivity, but biases nothing."
    )
    blocks = [block for name, summary in view.results.model_uncertainty.items() for block in _blocks(name, summary)]
    return Section("Model uncertainty", [introduction, *blocks])


def _blocks(name: str, summary: ModelUncertaintyRecord) -> Iterator[Block]:
    events = mean(fold["effective_events"] for fold in summary.folds)
    pseudo = " Their weights differ, so this is a pseudo-posterior, with the weights rescaled to sum to that number."
    yield Text(
        f"{name}: {summary.method}, for about {events:,.0f} effective training events in each fold."
        + (pseudo if summary.pseudo else "")
    )
    yield from _convergence(name, summary)
    if not summary.valid:
        yield Text(f"The figures for {name} are not valid, and not shown: {'; '.join(summary.problems)}.", "warning")
        return
    yield from _band(name, summary)
    yield _parts(name, summary)
    if summary.scatter:
        yield _scatter(name, summary.scatter)
    caption = f"The two parts for {name}, on events that its networks never saw."
    yield Plot(f"{name}_model_uncertainty", caption, partial(uncertainty_parts, name, summary))
    if summary.relevance:
        caption = f"What the shallow network for {name} relies on, averaged over the folds."
        yield Plot(f"{name}_relevance", caption, partial(shallow_posterior, summary))


def _band(name: str, summary: ModelUncertaintyRecord) -> Iterator[Text]:
    scaled = [(fold["scale"], fold["misfit"]) for fold in summary.folds if "scale" in fold]
    if not scaled:
        yield Text(f"The draws of {name} are not scaled, so their band may miss the true function far too often.")
        return
    scale, misfit = map(mean, zip(*scaled, strict=True))
    yield Text(
        f"The draws of {name} are scaled by {scale:.2g}, so that their 90% band holds the true function for about 90% "
        "of the events. That is an estimate, from fitting the linearised network again, and no guarantee."
    )
    if misfit > UNDERTRAINED_ABOVE:
        yield Text(
            f"{name} lies {misfit:.1f} standard deviations from that fit, which widens its band. More epochs or a "
            "higher learning rate may improve it.",
            "warning",
        )


def _parts(name: str, summary: ModelUncertaintyRecord) -> Grid:
    regression = summary.task == "regression"
    header = ["Epistemic", "Aleatoric", "Observed residual" if regression else "Observed log loss"]
    row: list[float | str] = [summary.epistemic, summary.aleatoric, summary.observed]
    for found in summary.coverage:
        header.append(f"Inside a Gaussian {found.cl:.0%} interval")
        row.append(f"{100 * found.covered:.1f} ± {100 * found.error:.1f}%")
    unit = "Root mean squares" if regression else "Means in nats"
    return Grid(f"{unit} for {name}, on {summary.test_events:,} test events", header, [row])


def _convergence(name: str, summary: ModelUncertaintyRecord) -> Iterator[Grid]:
    chains = [fold["convergence"] for fold in summary.folds if "convergence" in fold]
    if chains:
        rows = [(fold, found["rhat"], round(found["ess"]), found["divergences"]) for fold, found in enumerate(chains)]
        yield Grid(f"Convergence for {name}", ("Fold", "R-hat", "Effective sample size", "Divergences"), rows)


def _scatter(name: str, scatter: Scatter) -> Text:
    draws, folds = scatter.draws, scatter.folds
    if math.isnan(draws + folds):
        return Text(f"Too many weights are negative to compare the draws of {name} with its folds.", "warning")
    text = f"On the same events the draws of {name} scatter by {draws:.2g}, and its folds' networks by {folds:.2g}."
    if draws >= UNDERSTATED_BELOW * folds:
        return Text(text)
    advice = "So this method sees only part of what retraining changes. Try `model_uncertainty: true`."
    return Text(f"{text} {advice}", "warning")
