"""The answers of `hepuq fit` in words, for the terminal and the top of the page."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hepuq.frequentist import MANY_EVENTS
from hepuq.inference import FUNDAMENTAL

Record = Mapping[str, Any]

_LISTED = 25
_RANKED = 5
_METHODS = {"feldman_cousins": "Feldman-Cousins", "wilks": "Wilks", "bayesian": "Bayesian, flat prior"}


def workspace_summary(results: Record) -> str:
    best = ["\n".join(_estimates(results))] if has_answers(results) else []
    return "\n\n".join([*failures(results), *best, *answers(results)])


def failures(results: Record) -> list[str]:
    return [f"NOT VALID: {failure['message']}" for failure in results["failures"]]


def has_answers(results: Record) -> bool:
    """Whether the fit converged and describes the data."""
    return not any(failure["check"] in FUNDAMENTAL for failure in results["failures"])


def answers(results: Record) -> list[str]:
    """A paragraph for each question beyond the best fit. What is not valid is left out."""
    if not has_answers(results):
        return list(_goodness(results))
    parts = (_test, _intervals, _chains, _coverage, _limits, _significances, _goodness, _impacts)
    return [text for part in parts if (text := "\n".join(part(results)))]


def headline(results: Record) -> str:
    data = "" if results["data"] == "observed" else f" to the Asimov data for {results['options']['asimov']:g}"
    alone = ", without a parameter of interest" * (results["poi"] is None)
    return f"Best fit{data}{alone}: -2 ln L = {results['twice_nll']:.4f}"


def valid(rows: Iterable[Record]) -> list[Record]:
    return [row for row in rows if row["valid"]]


def breakdown_text(parameter: str, breakdown: Record) -> str:
    def pair(distances: list[float]) -> str:
        return f"-{distances[0]:.3g} +{distances[1]:.3g}"

    groups = "; ".join(f"{label} {pair(distances)}" for label, distances in breakdown["groups"].items())
    text = f"{parameter} = {breakdown['value']:z.4g} {pair(breakdown['total'])}{_flag(breakdown)}: "
    text += f"statistical {pair(breakdown['statistical'])}, systematic {pair(breakdown['systematic'])}"
    text += f" ({groups})." if groups else "."
    return text + " A bound of the parameter cuts this short." * any(breakdown["at_bound"])


def goodness_text(test: Record) -> str:
    return (
        f"Goodness of fit: deviance {test['deviance']:.2f} for {test['degrees_of_freedom']} degrees of freedom, "
        f"p = {test['p_value']:.3g} ± {test['p_error']:.1g} {_toys(test)}; "
        f"asymptotically {_number(test['asymptotic_p_value'], '.3g')}{_flag(test)}"
    )


def _estimates(results: Record) -> Iterator[str]:
    yield headline(results)
    ordered = sorted(
        results["estimates"], key=lambda e: (e["name"] != results["poi"], not e["at_bound"], e["name"].endswith("]"))
    )
    shown = [e for e in ordered if len(ordered) <= _LISTED or e["at_bound"] or not e["name"].endswith("]")][:_LISTED]
    width = max((len(estimate["name"]) for estimate in shown), default=0)
    for estimate in shown:
        error = "undetermined" if estimate["error"] is None else f"± {estimate['error']:#.4g}"
        bound = "  (at its bound)" * estimate["at_bound"]
        yield f"  {estimate['name']:<{width}}  {_rounded(estimate):>10} {error}{bound}"
    if len(shown) < len(ordered):
        yield f"  and {len(ordered) - len(shown)} more: see --json"


def _test(results: Record) -> Iterator[str]:
    if "at" in results:
        yield (
            f"Test of {results['poi']} = {results['at']:g}: t = {results['t']:.4f}, "
            f"p = {results['p_value']:.4g} ± {results['p_error']:.1g} {_toys(results)}"
        )


def _intervals(results: Record) -> Iterator[str]:
    for interval in sorted(valid(results.get("intervals", ())), key=lambda interval: interval["cl"]):
        segments = " ∪ ".join(f"[{low:z.4g}, {high:z.4g}]" for low, high in interval["segments"]) or "empty"
        error = max((error for pair in interval["edge_errors"] for error in pair), default=0.0)
        toy_error = f", ends ± {error:.1g}" if error else ""
        bound = ", which ends on a bound" * any(any(pair) for pair in interval.get("at_scan_end", ()))
        name = _METHODS[interval["method"]]
        yield f"{100 * interval['cl']:g}% interval on {results['poi']} ({name}): {segments}{toy_error}{bound}"


def _chains(results: Record) -> Iterator[str]:
    if posterior := results.get("posterior"):
        chains = posterior["convergence"]
        yield (
            f"Posterior: R-hat {_number(chains['rhat'], '.3f')}, {_number(chains['ess'], '.0f')} effective draws, "
            f"{chains['divergences']} divergences{_flag(posterior)}"
        )


def _coverage(results: Record) -> Iterator[str]:
    for verdict in results.get("verdicts", ()):
        worst = verdict["worst"]
        yield (
            f"Coverage of {_METHODS[verdict['method']]}: {'passes' if verdict['passed'] else 'TOO LOW'} "
            f"(p = {verdict['p_value']:.2g}). The worst of {verdict['points']} points has {worst['covered']} of "
            f"{worst['trials']} for {100 * worst['cl']:g}% at {results['poi']} = {worst['true_value']:g}"
        )


def _limits(results: Record) -> Iterator[str]:
    for limit in valid(results.get("limits", ())):
        error = f" ± {limit['errors'][0]:.1g}" if limit["errors"][0] else ""
        low2, low1, median, high1, high2 = (_number(value, ".4g") for value in limit["expected"])
        failed = sum(point["failed_toys"] for point in limit["scan"])
        yield (
            f"{100 * limit['cl']:g}% CLs limit ({limit['method']}): {results['poi']} < "
            f"{_number(limit['observed'], '.4g')}{error}; expected {median}, 1σ [{low1}, {high1}], 2σ [{low2}, {high2}]"
            f"{f'; {failed} toys failed' if failed else ''}{_events(limit)}"
        )


def _significances(results: Record) -> Iterator[str]:
    for test in valid(results.get("significances", ())):
        observed, expected = (
            "at least " * bound + _number(test[key], ".3f")
            for key, bound in zip(("significance", "expected"), test["at_least"], strict=True)
        )
        toys = f" ± {test['p_error']:.1g} {_toys(test)}" if test["toys"] else ""
        yield (
            f"Significance ({test['method']}): {observed}σ, p = {test['p_value']:.3g}{toys}; "
            f"expected {expected}σ for {results['poi']} = 1{_events(test)}"
            + "".join(f"; {name} lies on its bound" for name in test["at_bound"])
        )


def _goodness(results: Record) -> Iterator[str]:
    if "goodness_of_fit" in results:
        yield goodness_text(results["goodness_of_fit"])


def _impacts(results: Record) -> Iterator[str]:
    if "impacts" in results and results["breakdown"]["valid"]:
        yield breakdown_text(results["poi"], results["breakdown"])
        for impact in results["impacts"][:_RANKED]:
            up, down = (_number(shift, "+.3g") for shift in impact["postfit"])
            yield f"  {impact['name']} at +1σ and -1σ moves it by {up} and {down}"


def _rounded(estimate: Record) -> str:
    """To the fourth digit of the error."""
    if not estimate["error"]:
        return f"{estimate['value']:.4g}"
    return f"{estimate['value']:z.{max(0, 3 - math.floor(math.log10(estimate['error'])))}f}"


def _events(record: Record) -> str:
    events = record["effective_events"]
    return "" if events is None or events >= MANY_EVENTS else f"; it rests on about {events:.2g} events"


def _toys(record: Record) -> str:
    return f"from {record['toys']:,} toys ({record['failed_toys']} failed)"


def _number(value: float | None, form: str) -> str:
    return "?" if value is None else format(value, form)


def _flag(record: Record) -> str:
    return "" if record["valid"] else " (NOT VALID)"
