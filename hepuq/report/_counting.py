"""What `hepuq interval` prints: for each kind of measurement, a JSON record and the same in words."""

from typing import Any

from hepuq.frequentist import (
    BeltInterval,
    clopper_pearson,
    feldman_cousins_gaussian,
    feldman_cousins_poisson,
    wald,
    wilson,
)

FORMAT_VERSION = 1

Answer = tuple[dict[str, Any], str]


def poisson(observed: int, background: float, cl: float) -> Answer:
    result = feldman_cousins_poisson(observed, background, cl=cl)
    record = _unified(result) | {
        "observed": observed,
        "background": background,
        "upper_monotone": result.upper_monotone,
    }
    lines = [f"{100 * cl:.10g}% Feldman-Cousins interval on the signal: {_span(result.lower, result.upper)}"]
    if len(result.segments) > 1:
        pieces = " and ".join(_span(*segment, scale=result.upper - result.lower) for segment in result.segments)
        lines.append(f"That is the hull of the accepted values, which are {pieces}.")
    if result.upper_monotone > result.upper:
        lines.append(
            f"In the published convention, where the limit never rises with the background: "
            f"{_span(result.lower, result.upper_monotone)}"
        )
    return record, "\n".join(lines)


def gaussian(observed: float, sigma: float, cl: float) -> Answer:
    result = feldman_cousins_gaussian(observed, sigma, cl=cl)
    text = f"{100 * cl:.10g}% Feldman-Cousins interval on a mean >= 0: {_span(result.lower, result.upper)}"
    return _unified(result) | {"observed": observed, "sigma": sigma}, text


def binomial(successes: int, trials: int, cl: float) -> Answer:
    exact = clopper_pearson(successes, trials, cl=cl)
    record = _record("clopper_pearson", cl, exact.lower, exact.upper) | {"successes": successes, "trials": trials}
    lines = [f"{100 * cl:.10g}% Clopper-Pearson interval on the fraction: {_span(exact.lower, exact.upper)}"]
    for method in (wilson, wald):
        other = method(successes, trials, cl=cl)
        record[method.__name__] = {"lower": other.lower, "upper": other.upper}
        lines.append(f"{method.__name__.title()}, which can undercover: {_span(other.lower, other.upper)}")
    return record, "\n".join(lines)


def _record(method: str, cl: float, lower: float, upper: float) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "method": method, "cl": cl, "lower": lower, "upper": upper}


def _unified(result: BeltInterval) -> dict[str, Any]:
    return _record("feldman_cousins", result.cl, result.lower, result.upper) | {"segments": result.segments}


def _span(lower: float, upper: float, scale: float | None = None) -> str:
    """The ends, with enough digits to show the width (or `scale`) to about four."""
    width = scale or upper - lower
    digits = 3 + len(str(int(upper / width))) if width else 4
    return "[{:.15g}, {:.15g}]".format(*(float(f"{end:.{digits}g}") for end in (lower, upper)))
