"""What the answers of `hepuq fit` must pass to be valid."""

from collections.abc import Iterator
from dataclasses import replace

from hepuq.frequentist import POOR_FIT, GoodnessOfFit, Limit, Significance
from hepuq.results import Check, Failure, FitRecord, judged, matching


def with_verdict(fit: FitRecord) -> FitRecord:
    """The record with its `failures`. Each answer that one of them spoils is not valid."""
    failures = list(_failures(fit))
    decisive = matching(failures, decisive=True)
    fit = replace(fit, valid=not decisive, failures=decisive)
    fundamental = fit.fundamental_failures
    return replace(
        fit,
        intervals=fit.intervals and judged(fit.intervals, fundamental + matching(failures, check="coverage")),
        limits=fit.limits and judged(fit.limits, fundamental),
        significances=fit.significances and judged(fit.significances, fundamental),
        breakdown=fit.breakdown and judged([fit.breakdown], fundamental)[0],
        posterior=fit.posterior and judged([fit.posterior], fundamental)[0],
    )


def _failures(fit: FitRecord) -> Iterator[Failure]:
    if not fit.converged:
        message = "A fit to the data did not converge. Fix or constrain the parameters that they do not determine."
        yield Failure(check="fit", message=message)
    if fit.goodness_of_fit and fit.goodness_of_fit.p_value < POOR_FIT:
        yield Failure(check="goodness_of_fit", message=_poor_fit(fit, fit.goodness_of_fit))
    yield from _interval_failures(fit)
    if fit.posterior and not fit.posterior.valid:
        yield Failure(check="posterior", message="The chains of the posterior did not converge. Raise --draws.")
    for rows in fit.limits or [], fit.significances or []:
        for row in rows:
            name: Check = "limit" if isinstance(row, Limit) else "significance"
            # An asymptotic row after one from toys is there only for comparison.
            if not row.valid and (row is rows[0] or row.method == "toys"):
                yield Failure(check=name, message=f"The {name} ({row.method}) is not valid. {_cause(fit, row)}")
    if fit.breakdown and not fit.breakdown.valid:
        yield Failure(check="breakdown", message=f"The error on {fit.poi} cannot be split. {_unbounded(fit)}")


def _poor_fit(fit: FitRecord, test: GoodnessOfFit) -> str:
    held = matching(fit.estimates, at_bound=True)
    bounds = "".join(f" {e.name} lies on its bound {round(e.value, 9):g}." for e in held)
    return (
        f"The model does not describe the data: a deviance of {test.deviance:.1f} for {test.degrees_of_freedom} "
        f"degrees of freedom has p = {test.p_value:.1g} from {test.toys:,} toys.{bounds} Look in the post-fit "
        f"plots (-o) for a missing background or uncertainty{', or widen the bounds in the measurement' * bool(held)}."
    )


def _interval_failures(fit: FitRecord) -> Iterator[Failure]:
    intervals = fit.intervals or []
    by_wilks = matching(intervals, method="wilks") and not matching(intervals, method="feldman_cousins")
    answer = "wilks" if by_wilks else "feldman_cousins"
    if not all(row.valid for row in matching(intervals, method=answer)):
        yield Failure(check="interval", message=f"The interval on {fit.poi} is not valid. {_unbounded(fit)}")
    for worst in (each.worst for each in fit.verdicts or () if not each.passed and each.method != "bayesian"):
        remedy = "Use --feldman-cousins." if by_wilks else "Merge sparse bins, or constrain the nuisances better."
        message = (
            f"The {100 * worst.cl:g}% interval holds {fit.poi} = {worst.true_value:g} in only "
            f"{worst.covered / worst.trials:.1%} of {worst.trials} pseudo-experiments. {remedy}"
        )
        yield Failure(check="coverage", message=message, method=worst.method, decisive=worst.method == answer)


def _cause(fit: FitRecord, row: Limit | Significance) -> str:
    if isinstance(row, Limit) and row.method == "toys" and row.scan and all(point.valid for point in row.scan):
        return "Too few toys reach the data. Raise --toys."
    return _unbounded(fit)


def _unbounded(fit: FitRecord) -> str:
    return (
        f"Fits failed, or the data do not bound {fit.poi}. Check that it scales a sample with events, and fix or "
        "constrain the parameters that can imitate it."
    )
