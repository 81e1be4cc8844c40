"""Intervals and coverage as results.json holds them. `labels` are the keys that say what a record belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from hepuq.frequentist import CoveragePoint, Data, FeldmanCousins, Model, coverage_verdict, profile

Record = dict[str, Any]
CURVE_POINTS = 81


def interval_records(result: FeldmanCousins, parameter: str, labels: Mapping[str, Any]) -> list[Record]:
    return [
        {**labels, "method": method, **asdict(interval), "best_fit": result.best[parameter]}
        for method, intervals in (("feldman_cousins", result.intervals), ("wilks", result.wilks))
        for interval in intervals.values()
    ]


def scan_record(result: FeldmanCousins, model: Model, data: Data, parameter: str, labels: Mapping[str, Any]) -> Record:
    """What the plots of the likelihood scan and the belt need."""
    tested = result.belt.values
    values = np.union1d(tested, np.linspace(tested[0], tested[-1], CURVE_POINTS))
    return {
        **labels,
        "best_fit": result.best[parameter],
        "cls": list(result.intervals),
        "curve": {"values": values, "t": profile(model, data, parameter, values, result.best).t},
        "belt": asdict(result.belt),
        "toys": result.toys,
        "retried_toys": result.retried_toys,
        "failed_toys": result.failed_toys,
    }


def coverage_records(points: Sequence[CoveragePoint], labels: Mapping[str, Any]) -> list[Record]:
    return [{**labels, **asdict(point)} for point in points]


def verdict_records(points: Sequence[CoveragePoint], labels: Mapping[str, Any]) -> list[Record]:
    """One for each method."""
    return [
        {**labels, "method": method, **asdict(coverage_verdict([point for point in points if point.method == method]))}
        for method in dict.fromkeys(point.method for point in points)
    ]


def matching(records: Sequence[Record], **labels: Any) -> list[Record]:
    """The records with these labels."""
    return [record for record in records if all(record.get(key) == value for key, value in labels.items())]
