"""Intervals, verdicts and fits in words, for a run and for a workspace alike. They load without matplotlib."""

import math
from typing import Protocol

from hepuq.frequentist import Breakdown, ConfidenceSet, CoveragePoint, GoodnessOfFit, Verdict
from hepuq.plots import percent
from hepuq.results import Answers, FitRecord, failed_answers


class _Segmented(Protocol):
    @property
    def segments(self) -> tuple[tuple[float, float], ...]: ...


def segments_text(interval: _Segmented) -> str:
    """The segments to three digits of their width.

    >>> segments_text(ConfidenceSet(0.95, ((-0.03912, 0.04), (1.0, 1.02)), (), (), True))
    '[-0.0391, 0.0400] ∪ [1.0000, 1.0200]'
    """
    width = sum(high - low for low, high in interval.segments) or 1.0
    digits = max(0, 2 - math.floor(math.log10(width / 2)))
    return " ∪ ".join(f"[{low:z.{digits}f}, {high:z.{digits}f}]" for low, high in interval.segments) or "empty"


def shown_text(interval: ConfidenceSet) -> str:
    """An interval that failed shows no numbers."""
    return segments_text(interval) if interval.valid else "not valid"


def toy_error(interval: ConfidenceSet) -> float:
    """That of the end which is known least well."""
    return max((error for pair in interval.edge_errors for error in pair), default=0.0)


def verdict_text(verdict: Verdict) -> str:
    return "undercovers" if not verdict.passed else "passes, overcovers" if verdict.overcovers else "passes"


def point_text(point: CoveragePoint) -> str:
    again = f"; {point.repeat_covered / point.repeat_trials:.1%} when repeated" if point.repeat_trials else ""
    return f"{point.covered / point.trials:.1%} for {percent(point.cl)} at {point.true_value:g}{again}"


def failure_texts(results: Answers | FitRecord) -> list[str]:
    return [f"NOT VALID: {message}" for message in failed_answers(results)]


def breakdown_text(parameter: str | None, breakdown: Breakdown) -> str:
    def pair(distances: tuple[float, float]) -> str:
        return f"-{distances[0]:.3g} +{distances[1]:.3g}"

    groups = "; ".join(f"{label} {pair(distances)}" for label, distances in breakdown.groups.items())
    text = f"{parameter} = {breakdown.value:z.4g} {pair(breakdown.total)}: "
    text += f"statistical {pair(breakdown.statistical)}, systematic {pair(breakdown.systematic)}"
    text += f" ({groups})." if groups else "."
    return text + " A bound of the parameter cuts this short." * any(breakdown.at_bound)


def goodness_text(test: GoodnessOfFit) -> str:
    return (
        f"Goodness of fit: deviance {test.deviance:.2f} for {test.degrees_of_freedom} degrees of freedom, "
        f"p = {test.p_value:.3g}{toys_text(test.p_error, test.toys, test.failed_toys)}; "
        f"asymptotically {number_text(test.asymptotic_p_value, '.3g')}{'' if test.valid else ' (NOT VALID)'}"
    )


def toys_text(error: float | None, toys: int | None, failed: int | None) -> str:
    """What follows a p-value, if it is from toys."""
    return f" ± {error:.1g} from {toys:,} toys ({failed} failed)" if toys else ""


def number_text(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "?"
