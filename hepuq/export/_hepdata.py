"""A run's results as a HEPData submission."""

import io
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from hepuq._version import __version__
from hepuq.core import InputError, atomic, jsonable
from hepuq.export._likelihood import templates_of
from hepuq.export._names import Identifiers
from hepuq.export._pyhf import export_pyhf
from hepuq.frequentist import Channel
from hepuq.templates import Axis

Variable = dict[str, Any]
Records = Sequence[Mapping[str, Any]]

_RESOURCE = "HistFactory JSON for pyhf: the workspace, or a patchset of scan points. Each marks Asimov data as such."
_LABELS = ("observable", "parameter", "terms", "others", "method")


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    independent: Sequence[Variable]
    dependent: Sequence[Variable]


def export_hepdata(results: Mapping[str, Any], path: Path, observable: str | None) -> list[Path]:
    """Write the submission into the folder `path`, or into one archive if `path` ends in .zip."""
    if path.suffix == ".zip":
        with TemporaryDirectory() as folder, atomic(path) as partial:
            _write(results, Path(folder), observable)
            shutil.make_archive(str(partial.with_suffix("")), "zip", folder)
        return [path]
    return _write(results, path, observable)


def _write(results: Mapping[str, Any], folder: Path, observable: str | None) -> list[Path]:
    tables = list(_tables(results, observable))
    if not tables:
        raise InputError("The run fitted nothing, so it has no tables for HEPData. Add `inference` to its config.")
    written = export_pyhf(results, folder, observable)
    resources = [{"location": file.name, "description": _RESOURCE, "type": "HistFactory"} for file in written]
    comment = f"{results['config'].get('title') or 'Results'}. Made with hepuq {__version__}."
    submission: list[dict[str, Any]] = [{"comment": comment, "additional_resources": resources}]
    names = Identifiers(reserved=["submission"])
    for number, table in enumerate(tables):
        name = names(table.name, number)
        written.append(folder / f"{name}.yaml")
        _dump(written[-1], [{"independent_variables": table.independent, "dependent_variables": table.dependent}])
        submission.append(
            {"name": name, "description": table.description, "keywords": [], "data_file": written[-1].name}
        )
    _dump(folder / "submission.yaml", submission)
    return [folder / "submission.yaml", *written]


def _tables(results: Mapping[str, Any], observable: str | None) -> Iterator[Table]:
    intervals, coverage = (
        [row for row in results.get(key, []) if observable in (None, row["observable"])]
        for key in ("intervals", "coverage")
    )
    failed = [verdict for verdict in results.get("verdicts", []) if not verdict["passed"]]
    if intervals := [row for row in intervals if row["valid"] and not any(_judges(verdict, row) for verdict in failed)]:
        yield _intervals(intervals)
    if coverage:
        yield _coverage(coverage)
    for binned in templates_of(results, observable):
        for channel, axis in zip(binned.channels, binned.axes, strict=True):
            yield _yields(binned.observable, channel, axis)


def _judges(verdict: Mapping[str, Any], interval: Mapping[str, Any]) -> bool:
    return all(verdict.get(key) == interval.get(key) for key in _LABELS)


def _intervals(intervals: Records) -> Table:
    rows = [
        {**row, "ends": ends, "errors": errors}
        for row in intervals
        for ends, errors in zip(row["segments"] or [[None] * 2], row["edge_errors"] or [[0, 0]], strict=True)
    ]
    edges = [
        _dependent(name, [row["ends"][side] for row in rows], [row["errors"][side] for row in rows], "Monte Carlo")
        for side, name in enumerate(("Lower end", "Upper end"))
    ]
    return Table(
        "Intervals",
        "The valid intervals on the couplings, with a row for each segment. Expected ones are for the Asimov data at "
        "zero, and injected ones for pseudo-data.",
        _labels(rows, ("parameter", "others", "observable", "method", "terms", "data", "cl")),
        edges,
    )


def _coverage(coverage: Records) -> Table:
    rows = [{**row, "displaced": _in_words(row["displaced"])} for row in coverage]
    return Table(
        "Coverage",
        "The number of pseudo-experiments whose interval holds the true value.",
        _labels(
            rows, ("parameter", "others", "observable", "method", "terms", "source", "displaced", "cl", "true_value")
        ),
        [_dependent(key.title(), [row[key] for row in rows]) for key in ("covered", "trials")],
    )


def _yields(observable: str, channel: Channel, axis: Axis) -> Table:
    bins: list[Variable] = [{"low": low, "high": high} for low, high in zip(axis.edges, axis.edges[1:], strict=False)]
    columns = [] if channel.observed is None else [_dependent("Data", channel.observed.tolist())]
    columns += [_dependent(t.name, t.yields.tolist()) for t in channel.templates if not t.monomial]
    for i, monomial in enumerate(channel.monomials):
        name = f"Term in {' x '.join(monomial)}" if monomial else "Standard Model total"
        columns.append(
            _dependent(name, channel.total(monomial).tolist(), np.sqrt(channel.covariance[:, i, i]), "simulation")
        )
    return Table(
        f"Yields {observable} {channel.name}",
        f"Events per bin of {observable} in the region {channel.name}, before the fit. The prediction is the Standard "
        "Model total plus each term times its couplings. The outer bins also hold the events beyond them.",
        [{"header": {"name": axis.label}, "values": bins + [{"value": label} for label in axis.extra]}],
        columns,
    )


def _labels(rows: Records, keys: Sequence[str]) -> list[Variable]:
    headers = ({"name": "CL" if key == "cl" else key.replace("_", " ").capitalize()} for key in keys)
    return [
        {"header": header, "values": [{"value": row[key]} for row in rows]}
        for header, key in zip(headers, keys, strict=True)
    ]


def _dependent(name: str, values: Sequence[Any], errors: Iterable[float | None] = (), label: str = "") -> Variable:
    cells: list[Variable] = [{"value": "-" if value is None else value} for value in values]
    for cell, error in zip(cells, errors, strict=False):
        if error:  # HEPData refuses an uncertainty of zero
            cell["errors"] = [{"symerror": error, "label": label}]
    return {"header": {"name": name}, "values": cells}


def _in_words(displaced: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:g}" for name, value in displaced.items()) or "none"


def _dump(path: Path, documents: Sequence[Any]) -> None:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version = (1, 1)  # HEPData's, in which 1e-05 would be text and an unquoted "no" a boolean
    yaml.explicit_end, yaml.width = True, 10_000
    yaml.dump_all(jsonable(documents), text)
    with atomic(path) as partial:
        partial.write_text(text.getvalue(), encoding="utf-8")
