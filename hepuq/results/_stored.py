"""The format of results.json."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hepuq.core import InputError, check_version, from_json, jsonable, read_json
from hepuq.frequentist import POOR_FIT
from hepuq.results._inference import DiagnosticsRecord, IntervalRecord
from hepuq.results._run import RunRecord
from hepuq.results._verdict import Failure, judged

FORMAT_VERSION = 4
"""Formats 2 and 3 lack some keys of this one, and read as they are with their defaults."""


def read_results(folder: str | os.PathLike[str]) -> RunRecord:
    """The results of a finished run, in the newest format."""
    return run_record(stored_results(folder), folder)


def run_record(stored: object, folder: str | os.PathLike[str]) -> RunRecord:
    try:
        return from_json(RunRecord, stored)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"][1:]))
        raise InputError(f"{Path(folder, 'results.json')} is damaged at {key}. Restore it, or run again.") from error


def stored_results(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The same as plain JSON data."""
    path = Path(folder, "results.json")
    if not path.is_file():
        raise InputError(f"{folder} has no results.json. Give the output folder of a finished `hepuq run`.")
    results = read_json(path)
    check_version(results, FORMAT_VERSION, path)
    return _from_format_1(results) if results["format_version"] == 1 else results


def _from_format_1(results: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no verdict. It follows from the checks that the run recorded."""
    failures, again = [], "Run the analysis again to see what to do."
    intervals = from_json(list[IntervalRecord], results["intervals"])
    for interval in (interval for interval in intervals if interval.method == "feldman_cousins"):
        subject = f"The {interval.terms} interval on {interval.parameter} from '{interval.observable}'"
        if interval.coverage_passed is False:
            failures.append(Failure.of(interval, "coverage", f"{subject} FAILED its coverage check. {again}"))
        elif not interval.valid:
            failures.append(Failure.of(interval, "fit", f"{subject} is not valid. {again}"))
    for fit in from_json(list[DiagnosticsRecord], results["diagnostics"]):
        if fit.goodness_of_fit and fit.goodness_of_fit.p_value < POOR_FIT:
            message = f"The model from '{fit.observable}' does not describe the {fit.data} data. {again}"
            failures.append(Failure.of(fit, "goodness_of_fit", message))
    for row, interval in zip(results["intervals"], judged(intervals, failures), strict=True):
        row["valid"] = interval.valid
    for row in results["symmetry"]["selection"] if results["symmetry"] else ():
        row |= {"observable": None, "negated": []}
    for sample in results["events"]["samples"].values():
        sample |= {"magnitudes": {}, "repeats_dropped": 0}
    return results | {"failures": jsonable(failures), "valid": not any(each.decisive for each in failures)}
