"""Whether the answers of a run stand."""

from collections.abc import Mapping
from typing import Any

from hepuq._errors import InputError


def failed_answers(results: Mapping[str, Any], observable: str | None = None) -> list[str]:
    """What failed and what to do, for the answers from one observable or from all."""
    return [
        f"The interval on {interval['parameter']} from '{interval['observable']}' is not valid."
        for interval in results["intervals"]
        if (interval["method"], interval["terms"]) == ("feldman_cousins", "quadratic")
        and observable in (None, interval["observable"])
        and not (interval["valid"] and interval["coverage_passed"] is not False)
    ]


def require_valid(results: Mapping[str, Any], observable: str | None = None) -> None:
    """Refuse to hand on a result that failed."""
    if failed := failed_answers(results, observable):
        raise InputError(f"The run's result is not valid, so it is not exported. {failed[0]}")
