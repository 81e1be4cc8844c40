"""One verdict for each result, from all that was checked.

results.json lists `failures`. Each has the labels of the results that it concerns, its `check`, and a `message` with
what failed and what to do. It is `decisive` if it concerns an answer: a Feldman-Cousins result with every term.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from hepuq.core import InputError

Check = Literal["fit", "scan", "noise", "goodness_of_fit", "simulation", "coverage", "contour"]
Record = dict[str, Any]

_LABELS = ("observable", "parameter", "terms", "others", "data", "method")


def failure(check: Check, message: str, labels: Mapping[str, Any], *, decisive: bool = True) -> Record:
    """Without a `data` or a `method` among its labels, it concerns them all."""
    own = {key: labels[key] for key in _LABELS if key in labels}
    answer = own["terms"] == "quadratic" and own.get("method", "feldman_cousins") in ("feldman_cousins", "contour")
    return {**own, "check": check, "message": message, "decisive": decisive and answer}


def failures_of(record: Mapping[str, Any], failures: Sequence[Record]) -> list[Record]:
    """Those that concern an interval or another result. A label that only one of the two has does not count."""
    return [f for f in failures if all(record[key] == f[key] for key in _LABELS if key in record and key in f)]


def judge(records: Sequence[Record], failures: Sequence[Record], **labels: str) -> None:
    """Mark the results that a failure concerns as not valid. `labels` are those that the records leave out."""
    for record in records:
        record["valid"] = record.get("valid", True) and not failures_of({**record, **labels}, failures)


def failed_answers(results: Mapping[str, Any], observable: str | None = None) -> list[str]:
    """What failed and what to do, for the answers from one observable or from all."""
    decisive = (f for f in results["failures"] if f["decisive"] and observable in (None, f["observable"]))
    return list(dict.fromkeys(f["message"] for f in decisive))


def require_valid(results: Mapping[str, Any], observable: str | None = None) -> None:
    """Refuse to hand on a result that failed."""
    if failed := failed_answers(results, observable):
        raise InputError(f"The run's result is not valid, so it is not exported. {' '.join(failed)}")
