"""The page of `hepuq fit`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from hepuq.inference import matching
from hepuq.plots import _diagnostics, _intervals
from hepuq.report._bayes import posterior_blocks
from hepuq.report._blocks import Block, Grid, Plot, Section, Text
from hepuq.report._diagnostics import nuisance_plots, yield_plots
from hepuq.report._workspace_text import answers, failures, has_answers, headline, valid


def workspace_sections(results: Mapping[str, Any]) -> list[Section]:
    problems: list[Block] = [Text(message, "warning") for message in (*failures(results), *results["warnings"])]
    yields = Section("Before and after the fit", list(yield_plots(results, results["data"])))
    if not has_answers(results):
        return [Section("Answer", [*problems, *map(Text, answers(results))]), yields]
    estimates = Grid(
        "Errors come from the Hessian. Pulls and constraints are in units of each nuisance's own uncertainty.",
        ["Parameter", "Value", "Error", "Pull", "Constraint", "At bound"],
        [list(estimate.values()) for estimate in results["estimates"]],
    )
    best = [f"{e['name']} = {e['value']:.4g}" for e in results["estimates"] if e["name"] == results["poi"]]
    answer: list[Block] = [
        *problems,
        Text(", at ".join([headline(results), *best]), "good" if results["valid"] else "warning"),
        *map(Text, answers(results)),
        *_plots(results),
    ]
    exact = matching(results.get("intervals", []), method="feldman_cousins", valid=True)
    posterior = results.get("posterior")
    return [
        Section("Answer", answer),
        Section("Posterior", list(posterior_blocks(posterior, exact)) if posterior else []),
        yields,
        Section("Parameters", [*nuisance_plots(results, results["poi"]), estimates]),
    ]


def _plots(results: Mapping[str, Any]) -> Iterator[Plot]:
    failed = {failure["check"] for failure in results["failures"]}
    poi, scan = results["poi"], None if failed & {"interval", "coverage"} else results.get("scan")
    if scan and "belt" in scan:
        intervals = matching(results["intervals"], method="feldman_cousins")
        caption = "A value is accepted (bars) where the curve is below the critical value from toys."
        yield Plot("scan", caption, partial(_intervals.likelihood_scan, [scan], [intervals], poi))
        caption = "The range of best-fit values among the toys that the test accepts."
        yield Plot("belt", caption, partial(_intervals.confidence_belt, [scan], poi))
    elif scan:
        yield Plot("scan", "The profile likelihood ratio.", partial(_diagnostics.wilks_scan, scan, poi))
    if "coverage" in results:
        caption = "Coverage on fresh pseudo-experiments, with 68% Clopper-Pearson errors."
        yield Plot("coverage", caption, partial(_intervals.coverage, {"": results["coverage"]}, poi))
    for limit in valid(results.get("limits", ())):
        caption = "The limit is where CLs crosses the horizontal line."
        yield Plot(f"cls {limit['method']}", caption, partial(_diagnostics.cls_scan, limit, poi))
