"""The report's sections on the sign test and on the fits' nuisance parameters."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from hepuq.plots import _diagnostics as plots
from hepuq.plots._distributions import distributions
from hepuq.workflow._fit.summary import breakdown_text, goodness_text
from hepuq.workflow._verdict import failures_of
from hepuq.workflow.report._blocks import Block, Grid, Plot, Section, Text

Record = Mapping[str, Any]

FELDMAN_COUSINS = {"method": "feldman_cousins"}
RANKED = 12
PULLS_PER_PLOT = 40
POOR_FIT = 0.01
STAGES = {"prefit": "Bin, before the fit", "postfit": "Bin, after the fit"}


def asymmetry_section(results: Record) -> Section | None:
    tests = results.get("asymmetries")
    if not tests:
        return None
    blocks: list[Block] = [
        Text(
            "The sign test counts the events in which an odd observable is positive and negative. If the Standard "
            "Model and the detector respect the observable's symmetry, each sign has probability 1/2, whatever the "
            "network and without any simulation. Otherwise the test is against the asymmetry without a signal, whose "
            "error holds the simulation's noise, the systematics and `detector_asymmetry`. Events at 0 are left out."
        ),
        Grid(
            "The asymmetry (N+ − N−) / (N+ + N−) in percent, with its statistical 68.3% Clopper-Pearson interval and "
            "the two-sided p-value. An expected row shows the precision for the Standard Model yield.",
            ["Observable", "Region", "Data", "N+", "N−", "Asymmetry", "Interval", "Without signal", "p", "σ"],
            [_asymmetry_row(test) for test in tests],
        ),
    ]
    return Section("Sign test", blocks)


def section(results: Record) -> Section | None:
    blocks: list[Block] = []
    for fit in results.get("diagnostics", ()):
        subject = f"{fit['observable']} {fit['parameter']}"
        if fit["valid"] and fit["breakdown"]["valid"] and not failures_of(fit | FELDMAN_COUSINS, results["failures"]):
            text = f"From {fit['observable']}, {fit['data']}: {breakdown_text(fit['parameter'], fit['breakdown'])}"
            if fit["asimov_at"] is not None:
                text += f" The plots are for the Asimov data at {fit['parameter']} = {fit['asimov_at']:g}, because "
                text += "at 0 a nuisance that respects the symmetry has no impact on an odd coupling."
            blocks.append(Text(text))
        else:
            blocks.append(Text(f"The fit of {subject} is not valid. Its plots may show why.", "warning"))
        if test := fit["goodness_of_fit"]:
            blocks.append(Text(goodness_text(test), "warning" if test["p_value"] < POOR_FIT else "plain"))
        blocks += nuisance_plots(fit, fit["parameter"], subject, pulls=fit["data"] != "expected")
        blocks += yield_plots(fit, fit["data"], subject, first_bin=1)
    intro = Text("Errors here are from the likelihood scan, with quadratic terms and the other couplings at 0.")
    return Section("Fit diagnostics", [intro, *blocks]) if blocks else None


def nuisance_plots(fit: Record, parameter: str | None, subject: str = "", pulls: bool = True) -> Iterator[Plot]:
    estimates = fit["estimates"]
    if fit.get("impacts"):
        caption = f"The nuisances with the largest impact on {parameter}, of {len(fit['impacts'])}, and their pulls."
        draw = partial(plots.ranking, fit["impacts"][:RANKED], estimates, parameter or "", subject)
        yield Plot(f"impacts {subject}", caption, draw)
    constrained = [estimate for estimate in estimates if estimate["pull"] is not None]
    if pulls and constrained:
        largest = sorted(constrained, key=lambda estimate: -abs(estimate["pull"]))[:PULLS_PER_PLOT]
        caption = f"The {len(largest)} largest pulls of {len(constrained)}. A short bar means a constraint by the data."
        yield Plot(f"pulls {subject}", caption, partial(plots.pulls, largest, subject))
    if len(estimates) > 1:
        caption = "The parameters with the strongest correlations."
        yield Plot(f"correlations {subject}", caption, partial(plots.correlations, **fit["correlation"], title=subject))


def yield_plots(fit: Record, kind: str, subject: str = "", first_bin: int = 0) -> Iterator[Plot]:
    """Bins are numbered as the nuisances are: from 0 in a workspace and from 1 in a run."""
    data = "data" if kind == "observed" else "pseudo-data"
    for channel in fit["channels"]:
        panels = [_panel(channel, stage, first_bin) for stage in STAGES]
        title = ", ".join(filter(None, [subject, channel["name"], "" if kind == "observed" else data]))
        caption = f"{channel['name']} before and after the fit to the {data}. The bands are propagated linearly."
        yield Plot(f"postfit {subject} {channel['name']}", caption, partial(distributions, panels, title))


def _panel(channel: Record, stage: str, first_bin: int) -> Record:
    error = np.nan_to_num(np.array(channel[stage]["error"], dtype=float))
    return {
        "label": STAGES[stage],
        "edges": np.arange(len(error) + 1) + first_bin - 0.5,
        "processes": channel[stage]["processes"],
        "error_down": error,
        "error_up": error,
        "observed": channel["counts"],
        "blind": False,
    }


def _asymmetry_row(test: Record) -> list[object]:
    interval = f"[{100 * test['lower']:.3g}, {100 * test['upper']:.3g}]"
    outcome = [None, None] if test["data"] == "expected" else [test["p_value"], round(test["significance"], 2)]
    null = f"{100 * test['expected']:.3g} ± {100 * test['uncertainty']:.2g}" if test["uncertainty"] else "0"
    counts = [test["positive"], test["negative"]]
    return [
        test["observable"],
        test["region"],
        test["data"],
        *counts,
        100 * test["asymmetry"],
        interval,
        null,
        *outcome,
    ]
