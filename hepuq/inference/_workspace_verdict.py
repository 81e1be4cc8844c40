"""The one verdict of `hepuq fit`, from everything that was checked."""

from collections.abc import Iterator

from hepuq.frequentist import POOR_FIT
from hepuq.inference._records import Record, matching

FUNDAMENTAL = ("fit", "goodness_of_fit")
"""When one of these checks fails, no number is an answer."""
_ANSWERS = ("intervals", "limits", "significances")


def judged(results: Record) -> Record:
    """The results with `valid` and `failures`. Each answer that a failure touches is marked as not valid."""
    failures = [{"check": check, "message": message} for check, message in _failures(results)]
    failed = {failure["check"] for failure in failures}
    spoilt = [
        row
        for verdict in results.get("verdicts", [])
        if not verdict["passed"] and verdict["method"] != "bayesian"
        for row in matching(results.get("intervals", []), method=verdict["method"])
    ]
    if failed.intersection(FUNDAMENTAL):
        spoilt = [row for key in _ANSWERS for row in results.get(key, [])]
        spoilt += [results[key] for key in ("breakdown", "posterior") if key in results]
    for row in spoilt:
        row["valid"] = False
    return {**results, "valid": not failures, "failures": failures}


def _failures(results: Record) -> Iterator[tuple[str, str]]:
    if not results["converged"]:
        yield "fit", "A fit to the data did not converge. Fix or constrain the parameters that they do not determine."
    if (test := results.get("goodness_of_fit")) and test["p_value"] < POOR_FIT:
        yield "goodness_of_fit", _poor_fit(results, test)
    yield from _interval_failures(results)
    if "posterior" in results and not results["posterior"]["valid"]:
        yield "posterior", "The chains of the posterior did not converge. Raise --draws."
    for key, name in ("limits", "limit"), ("significances", "significance"):
        for row in results.get(key, []):
            # An asymptotic row after one from toys is there only for comparison.
            if not row["valid"] and (row is results[key][0] or row["method"] == "toys"):
                yield name, f"The {name} ({row['method']}) is not valid. {_cause(row, results['poi'])}"
    if "breakdown" in results and not results["breakdown"]["valid"]:
        yield "breakdown", f"The error on {results['poi']} cannot be split. {_unbounded(results['poi'])}"


def _poor_fit(results: Record, test: Record) -> str:
    held = [e for e in results["estimates"] if e["at_bound"]]
    bounds = "".join(f" {e['name']} lies on its bound {round(e['value'], 9):g}." for e in held)
    return (
        f"The model does not describe the data: a deviance of {test['deviance']:.1f} for {test['degrees_of_freedom']} "
        f"degrees of freedom has p = {test['p_value']:.1g} from {test['toys']:,} toys.{bounds} Look in the post-fit "
        f"plots (-o) for a missing background or uncertainty{', or widen the bounds in the measurement' * bool(held)}."
    )


def _interval_failures(results: Record) -> Iterator[tuple[str, str]]:
    intervals = results.get("intervals", [])
    by_wilks = matching(intervals, method="wilks") and not matching(intervals, method="feldman_cousins")
    method = "wilks" if by_wilks else "feldman_cousins"
    if not all(row["valid"] for row in matching(intervals, method=method)):
        yield "interval", f"The interval on {results['poi']} is not valid. {_unbounded(results['poi'])}"
    for verdict in matching(results.get("verdicts", []), method=method, passed=False):
        worst = verdict["worst"]
        remedy = "Use --feldman-cousins." if by_wilks else "Merge sparse bins, or constrain the nuisances better."
        yield (
            "coverage",
            f"The {100 * worst['cl']:g}% interval holds {results['poi']} = {worst['true_value']:g} in only "
            f"{worst['covered'] / worst['trials']:.1%} of {worst['trials']} pseudo-experiments. {remedy}",
        )


def _cause(row: Record, poi: str) -> str:
    if row["method"] == "toys" and row.get("scan") and all(point["valid"] for point in row["scan"]):
        return "Too few toys reach the data. Raise --toys."
    return _unbounded(poi)


def _unbounded(poi: str) -> str:
    return (
        f"Fits failed, or the data do not bound {poi}. Check that it scales a sample with events, and fix or constrain "
        "the parameters that can imitate it."
    )
