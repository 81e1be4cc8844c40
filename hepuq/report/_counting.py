"""What `hepuq interval` prints: for each kind of measurement, a JSON record and the same in words."""

from dataclasses import replace

from hepuq.frequentist import (
    BeltInterval,
    clopper_pearson,
    feldman_cousins_gaussian,
    feldman_cousins_poisson,
    wald,
    wilson,
)
from hepuq.results import CountingRecord


def poisson_answer(observed: int, background: float, cl: float) -> tuple[CountingRecord, str]:
    result = feldman_cousins_poisson(observed, background, cl=cl)
    record = replace(_unified(result, observed), background=background, upper_monotone=result.upper_monotone)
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


def gaussian_answer(observed: float, sigma: float, cl: float) -> tuple[CountingRecord, str]:
    result = feldman_cousins_gaussian(observed, sigma, cl=cl)
    text = f"{100 * cl:.10g}% Feldman-Cousins interval on a mean >= 0: {_span(result.lower, result.upper)}"
    return replace(_unified(result, observed), sigma=sigma), text


def binomial_answer(successes: int, trials: int, cl: float) -> tuple[CountingRecord, str]:
    exact = clopper_pearson(successes, trials, cl=cl)
    record = CountingRecord(method="clopper_pearson", cl=cl, lower=exact.lower, upper=exact.upper)
    lines = [f"{100 * cl:.10g}% Clopper-Pearson interval on the fraction: {_span(exact.lower, exact.upper)}"]
    ends = {}
    for method in (wilson, wald):
        other = method(successes, trials, cl=cl)
        ends[method.__name__] = {"lower": other.lower, "upper": other.upper}
        lines.append(f"{method.__name__.title()}, which can undercover: {_span(other.lower, other.upper)}")
    return replace(record, successes=successes, trials=trials, wilson=ends["wilson"], wald=ends["wald"]), "\n".join(
        lines
    )


def _unified(result: BeltInterval, observed: float) -> CountingRecord:
    record = CountingRecord(method="feldman_cousins", cl=result.cl, lower=result.lower, upper=result.upper)
    return replace(record, segments=result.segments, observed=observed)


def _span(lower: float, upper: float, scale: float | None = None) -> str:
    """The ends, with enough digits to show the width (or `scale`) to about four."""
    width = scale or upper - lower
    digits = 3 + len(str(int(upper / width))) if width else 4
    return "[{:.15g}, {:.15g}]".format(*(float(f"{end:.{digits}g}") for end in (lower, upper)))
