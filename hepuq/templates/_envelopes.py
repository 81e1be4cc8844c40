"""Envelope systematics as the nuisances of one fit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from hepuq.core import Table
from hepuq.events import EventSample, SelectedEvents
from hepuq.frequentist import extreme_components, principal_components
from hepuq.parameters import Monomial
from hepuq.templates._binning import LEFT_OUT, Floats
from hepuq.templates._filling import Locate, Weigh, all_terms


class _Extended(Table):
    """A table with further columns."""

    def __init__(self, table: Table, more: Mapping[str, Floats]) -> None:
        super().__init__(table.folder)
        self._more = more

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._more[name] if name in self._more else super().__getitem__(name)


def with_components(
    events: SelectedEvents, regions: Sequence[tuple[Locate, int]], weigh: Weigh = all_terms
) -> SelectedEvents:
    """The events as one fit sees them. `regions` has the locator and the number of bins of each of its regions.

    An envelope `pdf` becomes the weight systematics `pdf`, `pdf #2` and so on. Samples with the same members share
    them member by member. Other sets of members under one nuisance share them in order of size.
    """
    groups: dict[tuple[str, str, int, int], list[EventSample]] = defaultdict(list)
    for sample in events.simulation:
        for name, rule in sample.envelopes.items():
            groups[name, rule, sample.pdf_sets[name], sample.nominal[f"factors/{name}"].shape[1]].append(sample)
    if not groups:
        return events
    binned = {sample.name: _binned(sample, regions, weigh) for sample in events.simulation}
    errors = _errors(list(binned.values()))
    added: dict[str, dict[str, tuple[Floats, Floats]]] = defaultdict(dict)
    for (name, combine, *_), samples in groups.items():
        members = {sample.name: sample.nominal[f"factors/{name}"] - 1 for sample in samples}
        changes = [(term, matrix @ members[each]) for each in members for term, matrix in binned[each].items()]
        components = extreme_components if combine == "envelope" else principal_components
        up, down = components(np.concatenate([change / errors[term][:, None] for term, change in changes]))
        standard = [change for term, change in changes if not term and change.any()]
        up, down = _oriented(up, down, np.concatenate(standard or [change for _, change in changes]))
        for sample_name, deviations in members.items():
            for place, sides in enumerate(zip(1 + up.T @ deviations.T, 1 + down.T @ deviations.T, strict=True)):
                added[sample_name][f"{name} #{place + 1}" if place else name] = sides
    varied = {name: _reweighted(events.samples[name], factors) for name, factors in added.items()}
    return replace(events, samples={**events.samples, **varied})


def _oriented(up: Floats, down: Floats, changes: Floats) -> tuple[Floats, Floats]:
    """Up is the side with the larger yield, as in other systematics, or for a pure shape that of the first member."""
    steps = up - down
    shapes = changes @ steps
    first = np.argmax(np.abs(steps) > np.abs(steps).max(axis=0) / 2, axis=0)
    rates = shapes.sum(axis=0)
    sign = np.where(np.abs(rates) > 0.1 * np.abs(shapes).sum(axis=0), rates, steps[first, np.arange(len(first))])
    return np.where(sign >= 0, up, down), np.where(sign >= 0, down, up)


def _binned(sample: EventSample, regions: Sequence[tuple[Locate, int]], weigh: Weigh) -> dict[Monomial, csr_array]:
    """For each term, the weights as a matrix (bins of all regions, events)."""
    blocks = []
    for locate, bins in regions:
        index = locate(sample, None)
        kept = np.flatnonzero(index != LEFT_OUT)
        blocks.append(csr_array((np.ones(len(kept)), (index[kept], kept)), shape=(bins, len(index))))
    inside = vstack(blocks)
    terms = zip(sample.monomials, weigh(sample, sample.nominal).T, strict=False)
    return {term: csr_array(inside.multiply(weights[None, :])) for term, weights in terms}


def _errors(binned: Sequence[Mapping[Monomial, csr_array]]) -> dict[Monomial, Floats]:
    """What a change of each term is negligible against: the data's error, or for an EFT term the simulation's."""
    variances: dict[Monomial, Any] = defaultdict(float)
    for terms in binned:
        for term, matrix in terms.items():
            variances[term] += (matrix.power(2) if term else abs(matrix)).sum(axis=1)
    return {term: np.sqrt(np.where(variance > 0, variance, 1.0)) for term, variance in variances.items()}


def _reweighted(sample: EventSample, factors: Mapping[str, tuple[Floats, Floats]]) -> EventSample:
    columns = {f"factor/{name}/up": up for name, (up, _) in factors.items()}
    columns |= {f"factor/{name}/down": down for name, (_, down) in factors.items()}
    nominal = _Extended(sample.nominal, columns)
    return replace(sample, nominal=nominal, reweighted=(*sample.reweighted, *factors), envelopes={})
