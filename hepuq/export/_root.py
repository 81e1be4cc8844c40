"""A run's histograms as a ROOT file."""

from collections.abc import Iterator
from pathlib import Path

import hist
import numpy as np
import uproot

from hepuq.core import InputError, atomic
from hepuq.export._likelihood import templates_of
from hepuq.export._names import Identifiers
from hepuq.frequentist import Channel, Floats
from hepuq.parameters import Monomial
from hepuq.results import RunRecord
from hepuq.templates import Axis

RESERVED = ("data_obs", "total", "extra")


def export_root(run: RunRecord, path: Path, observable: str | None) -> list[Path]:
    names = Identifiers(RESERVED)
    histograms: dict[str, hist.Hist] = {}
    for binned in templates_of(run, observable):
        for channel, axis in zip(binned.channels, binned.axes, strict=True):
            folder = f"templates/{names(binned.observable)}/{names(channel.name)}"
            for key, counts, variances in _templates(channel, names):
                histograms |= _split(folder, key, axis, counts, variances)
    for shown in run.distributions:
        if observable in (None, shown.name):
            folder = f"distributions/{names(shown.name)}/{names(shown.region)}"
            rows = {names(name): (counts, shown.variances[name]) for name, counts in shown.processes.items()}
            if shown.observed is not None:
                rows["data_obs"] = shown.observed, shown.observed
            edges = hist.axis.Variable(shown.edges, label=shown.label)
            histograms |= {f"{folder}/{key}": _histogram(edges, *row) for key, row in rows.items()}
    if not histograms:
        raise InputError("The run has no histograms to export. Add an observable to its config.")
    path = path if path.suffix == ".root" else path / "histograms.root"
    with atomic(path) as partial, uproot.recreate(partial) as file:
        file.update(histograms)
    return [path]


def _templates(channel: Channel, names: Identifiers) -> Iterator[tuple[str, Floats, Floats]]:
    """Names, counts and variances. The simulation error is stored for the sum of the processes only."""

    def term(monomial: Monomial) -> str:
        return f"__{names(' x '.join(monomial), monomial)}" if monomial else ""

    none = np.zeros(len(channel.signs))
    if channel.observed is not None:
        yield "data_obs", channel.observed, channel.observed
    for i, monomial in enumerate(channel.monomials):
        yield f"total{term(monomial)}", channel.total(monomial), channel.covariance[:, i, i]
    for template in channel.templates:
        key = names(template.name) + term(template.monomial)
        yield key, template.yields, none
        for systematic in dict.fromkeys([*template.normalizations, *template.shapes]):
            factors = template.normalizations.get(systematic, (1.0, 1.0))
            varied = template.shapes.get(systematic, (template.yields,) * 2)
            for side, factor, counts in zip(("Up", "Down"), factors, varied, strict=True):
                yield f"{key}__{names(systematic)}{side}", factor * counts, none


def _split(folder: str, key: str, axis: Axis, counts: Floats, variances: Floats) -> dict[str, hist.Hist]:
    """The bins that are no interval of the observable go into a labelled histogram of their own."""
    n = len(axis.edges) - 1
    parts = {f"{folder}/{key}": _histogram(hist.axis.Variable(axis.edges, label=axis.label), counts[:n], variances[:n])}
    if axis.extra:
        parts[f"{folder}/extra/{key}"] = _histogram(hist.axis.StrCategory(axis.extra), counts[n:], variances[n:])
    return parts


def _histogram(axis: hist.axis.Variable | hist.axis.StrCategory, counts: Floats, variances: Floats) -> hist.Hist:
    histogram = hist.Hist(axis, storage=hist.storage.Weight())
    histogram[...] = np.column_stack([counts, variances])
    return histogram
