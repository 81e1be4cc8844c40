"""The report's sections on frequentist intervals and on their coverage."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from hepuq.inference import Record, matching
from hepuq.plots import METHODS, TERMS, _intervals as plots, percent
from hepuq.report._blocks import Block, Grid, Plot, Section, Text
from hepuq.results import failures_of

FREQUENTIST = ("feldman_cousins", "wilks")


def section(results: Mapping[str, Any]) -> Section | None:
    if not results.get("scans"):
        return None
    scans = results["scans"]
    blocks: list[Block] = [_table(results["intervals"]), *_dominance(results["intervals"]), _toys(scans)]
    for labels in _groups(matching(scans, data=scans[0]["data"]), "observable", "parameter", "others", "data"):
        blocks += _scan_plots(matching(scans, **labels), results["intervals"], results["failures"], labels)
    return Section("Intervals", [*blocks, *_contour_plots(results["contours"]), *_validity_plots(results)])


def coverage_section(results: Mapping[str, Any]) -> Section | None:
    verdicts = [verdict for verdict in results.get("verdicts", ()) if verdict["method"] in FREQUENTIST]
    if not verdicts:
        return None
    blocks: list[Block] = [
        Text(
            "Each point counts fresh pseudo-experiments whose interval holds the true value. For Feldman-Cousins, each "
            "of them gets its own toys. A method passes if no point is below nominal by more than chance explains, "
            "given the number of points. A point that falls short is repeated with fresh ones, and must fail twice."
        ),
        Grid(
            "The verdicts, with the point of least coverage relative to its error.",
            ["Observable", "Parameter", "Terms", "Method", "Drawn from", "Points", "Worst point", "p", "Verdict"],
            [_verdict_row(verdict) for verdict in verdicts],
        ),
    ]
    points = [point for point in results["coverage"] if point["method"] in FREQUENTIST]
    for labels in _groups(points, "observable", "parameter", "others"):
        own = matching(points, **labels)
        columns = {f"{labels['observable']}, {TERMS[g['terms']]}": matching(own, **g) for g in _groups(own, "terms")}
        caption = f"Coverage for {_subject(labels)}, with 68% Clopper-Pearson errors. Series are set side by side."
        blocks.append(Plot(_name("coverage", labels), caption, partial(plots.coverage, columns, labels["parameter"])))
    return Section("Coverage", blocks)


def segments_text(interval: Mapping[str, Any]) -> str:
    """The segments to three digits of their width.

    >>> segments_text({"segments": [[-0.03912, 0.04], [1.0, 1.02]]})
    '[-0.0391, 0.0400] ∪ [1.0000, 1.0200]'
    """
    segments = interval["segments"]
    width = sum(high - low for low, high in segments)
    if not width:
        return "empty"
    digits = max(0, 2 - math.floor(math.log10(width / 2)))
    return " ∪ ".join(f"[{low:z.{digits}f}, {high:z.{digits}f}]" for low, high in segments)


def shown_text(interval: Mapping[str, Any]) -> str:
    """An interval that failed shows no numbers."""
    return segments_text(interval) if interval["valid"] else "not valid"


def _groups(records: Sequence[Record], *keys: str) -> list[Record]:
    """The distinct labels, in the order of their first records."""
    return [dict(zip(keys, values, strict=True)) for values in dict.fromkeys(tuple(map(r.get, keys)) for r in records)]


def _parameter(labels: Record) -> str:
    return labels["parameter"] + (" (others profiled)" if labels["others"] == "profiled" else "")


def _subject(labels: Record) -> str:
    return f"{_parameter(labels)} from {labels['observable']}"


def _name(kind: str, labels: Record) -> str:
    return f"{kind} {labels['observable']} {labels['parameter']}" + " profiled" * (labels["others"] == "profiled")


def _table(intervals: Sequence[Record]) -> Grid:
    rows = []
    for interval in matching(intervals, method="feldman_cousins"):
        labels = {key: interval[key] for key in ("observable", "parameter", "terms", "others", "data", "cl")}
        (wilks,) = matching(intervals, method="wilks", **labels)
        error = max((error for pair in interval["edge_errors"] for error in pair), default=0.0)
        what = [interval["observable"], _parameter(interval), interval["data"], TERMS[interval["terms"]]]
        beside = "undercovers" if wilks.get("coverage_passed") is False else shown_text(wilks)
        rows.append([*what, percent(interval["cl"]), shown_text(interval), f"{error:.1g}", beside])
    return Grid(
        "Expected means the Asimov data at 0, tested against toys.",
        ["Observable", "Parameter", "Data", "Terms", "Level", "Feldman-Cousins", "Toy error", "Wilks"],
        rows,
    )


def _dominance(intervals: Sequence[Record]) -> Iterator[Text]:
    full = matching(intervals, method="feldman_cousins", terms="quadratic", others="fixed", data="expected", valid=True)
    for labels in _groups(full, "observable", "parameter", "others"):
        interval = matching(full, **labels)[-1]
        start = f"For {_subject(labels)}, the quadratic term gives {interval['quadratic_share']:.0%} of the sensitivity"
        start += f" at the end of the expected {percent(interval['cl'])} interval."
        if interval["dominant"] == "quadratic":
            yield Text(f"{start} It dominates, and it is CP-even: this interval says nothing about CP.", "warning")
        else:
            yield Text(f"{start} The interference dominates.")


def _toys(scans: Sequence[Record]) -> Text:
    toys, retried, failed = (sum(scan[key] for scan in scans) for key in ("toys", "retried_toys", "failed_toys"))
    text = f"These intervals rest on {toys:,} toys, of which {retried:,} needed a second attempt and {failed:,} failed."
    return Text(text, "warning" if failed else "plain")


def _scan_plots(
    scans: Sequence[Record], intervals: Sequence[Record], failures: Sequence[Record], labels: Record
) -> list[Plot]:
    own = [matching(intervals, method="feldman_cousins", terms=scan["terms"], **labels) for scan in scans]
    scans = [
        {**scan, "failed": [f["check"] for f in failures_of({**scan, "method": "feldman_cousins"}, failures)]}
        for scan in scans
    ]
    return [
        Plot(
            _name("scan", labels),
            f"{_subject(labels)}: a value is accepted (bars) where the curve is below the critical value from toys.",
            partial(plots.likelihood_scan, scans, own, labels["parameter"]),
        ),
        Plot(
            _name("belt", labels),
            f"{_subject(labels)}: the range of best-fit values among the toys that the test accepts. The test itself "
            "uses the likelihood ratio, of which the best fit is only a summary.",
            partial(plots.confidence_belt, scans, labels["parameter"]),
        ),
    ]


def _contour_plots(regions: Sequence[Record]) -> Iterator[Block]:
    for labels in _groups(valid := matching(regions, valid=True), "observable"):
        caption = f"Both parameters at once, from {labels['observable']}."
        yield Plot(f"contours {labels['observable']}", caption, partial(plots.contours, matching(valid, **labels)))


def _validity_plots(results: Mapping[str, Any]) -> Iterator[Plot]:
    for labels in _groups(results["validity"], "observable", "parameter", "others", "data", "cl", "method"):
        mass = results["config"]["inference"]["validity"]["mass"]
        cut, uncut = matching(results["validity"], **labels), matching(results["intervals"], **labels, valid=True)
        yield Plot(
            _name("validity", labels),
            f"{_subject(labels)}, with the EFT terms kept only in events below the cut.",
            partial(plots.validity, cut, uncut, mass),
        )


def _verdict_row(verdict: Record) -> list[object]:
    worst, fraction = verdict["worst"], verdict.get("luminosity_fraction") or 1
    source = verdict["source"] + (f" at 1/{1 / fraction:.0f} of the luminosity" if fraction < 1 else "")
    again = (
        f"; {worst['repeat_covered'] / worst['repeat_trials']:.1%} when repeated" if worst.get("repeat_trials") else ""
    )
    return [
        verdict["observable"],
        _parameter(verdict),
        TERMS[verdict["terms"]],
        METHODS[verdict["method"]],
        source,
        verdict["points"],
        f"{worst['covered'] / worst['trials']:.1%} for {percent(worst['cl'])} at {worst['true_value']:g}{again}",
        f"{verdict['p_value']:.2g}",
        "undercovers" if not verdict["passed"] else "passes, overcovers" if verdict["overcovers"] else "passes",
    ]
