"""Collision data against stacked simulation, for every observable and network input in every region."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.config import Config
from hepuq.events import EventSample, Variation
from hepuq.symmetry import Layout
from hepuq.templates import (
    LEFT_OUT,
    Binning,
    Floats,
    RegionEvents,
    display_edges,
    fill,
    standard_model,
    with_components,
)

DEFAULT_BINS = 30


@dataclass(frozen=True)
class _Quantity:
    name: str
    label: str
    group: str | None
    """The kind of object that an input belongs to. None for an observable."""
    values: Callable[[EventSample, Variation | None], Floats]
    """NaN for an event that has none."""
    edges: Sequence[float] | None = None
    bins: int = DEFAULT_BINS


def distributions(config: Config, views: Sequence[RegionEvents], parities: Mapping[str, str]) -> list[dict[str, Any]]:
    found = []
    for view in views:
        for name, observable in config.observables.items():
            # A cut is shown before it is applied.
            uncut = replace(view, cuts={other: cut for other, cut in view.cuts.items() if other != name})
            edges = observable.edges(DEFAULT_BINS)
            if edges is not None and parities[name] == "odd" and edges[0] == 0:
                edges = Binning(np.array(edges), odd=True).signed_edges.tolist()
            values, bins = partial(_score, view, name), observable.number_of_bins(DEFAULT_BINS)
            found.append(_distribution(uncut, _Quantity(name, config.label(name), None, values, edges, bins)))
        inputs = {q.name: q for name, layout in view.events.layouts.items() for q in _inputs(name, layout)}
        found += [_distribution(view, quantity) for quantity in inputs.values()]
    return found


def _score(view: RegionEvents, name: str, sample: EventSample, variation: Variation | None) -> Floats:
    values = view.scores.column(name, sample.name, "score", variation)
    return np.where(view.gated(name, sample, variation), np.nan, values)


def _inputs(observable: str, layout: Layout) -> Iterator[_Quantity]:
    def column(name: str, sample: EventSample, variation: Variation | None) -> Floats:
        return sample.tables[variation][f"inputs/{observable}"][:, layout.columns.index(name)]

    def of_object(slot: str, field: str, sample: EventSample, variation: Variation | None) -> Floats:
        def get(field: str) -> Floats:
            return column(f"{slot}.{field}", sample, variation)

        derived = {
            "pt": lambda: np.hypot(get("px"), get("py")),
            "eta": lambda: np.arcsinh(get("pz") / np.maximum(np.hypot(get("px"), get("py")), 1e-12)),
            "phi": lambda: np.arctan2(get("py"), get("px")),
        }
        return np.where(get("present") > 0, derived[field]() if field in derived else get(field), np.nan)

    for slots in layout.objects:
        fields = ["pt", "phi"] if slots.transverse else ["pt", "eta", "phi"]
        for slot in (f"{slots.name}[{i}]" for i in range(slots.count)):
            for field in (*fields, *(extra.name for extra in slots.extras)):
                edges = np.linspace(-np.pi, np.pi, 21).tolist() if field == "phi" else None
                name = f"{slot}.{field}"
                label = f"{name} [GeV]" if field == "pt" else name
                yield _Quantity(name, label, slots.name, partial(of_object, slot, field), edges)
    for feature in layout.features:
        yield _Quantity(feature.name, feature.name, "event", partial(column, feature.name))


def _distribution(view: RegionEvents, quantity: _Quantity) -> dict[str, Any]:
    def locate(sample: EventSample, variation: Variation | None) -> NDArray[np.int64]:
        return np.where(view.kept(sample, variation), binning.index(quantity.values(sample, variation)), LEFT_OUT)

    if quantity.edges is None:
        seen = [quantity.values(s, None)[view.kept(s, None)] for s in view.events.simulation or view.data]
        binning = Binning(display_edges(np.concatenate([np.empty(0), *seen]), quantity.bins))
    else:
        binning = Binning(np.array(quantity.edges))
    processes: dict[str, Floats] = defaultdict(lambda: np.zeros(binning.size))
    shifts: dict[str, Floats] = defaultdict(lambda: np.zeros((2, binning.size)))
    variances: dict[str, Floats] = defaultdict(lambda: np.zeros(binning.size))
    for sample in with_components(view.events, [(locate, binning.size)], standard_model).simulation:
        filled = fill(sample, locate, binning.size, standard_model)
        nominal = filled.nominal[:, 0]
        processes[sample.process] += nominal
        variances[sample.process] += filled.covariance[:, 0, 0]
        for name, (up, down) in filled.varied.items():
            shifts[name] += np.array([up[:, 0], down[:, 0]]) - nominal
        for name, factors in sample.normalizations.items():
            shifts[name] += np.outer(np.array(factors) - 1, nominal)
    variance = sum(variances.values(), np.zeros(binning.size))
    return {
        "name": quantity.name,
        "label": quantity.label,
        "group": quantity.group,
        "region": view.region,
        "edges": binning.edges,
        "processes": dict(processes),
        "variances": dict(variances),
        "error_up": np.sqrt(variance + sum(np.maximum(s.max(axis=0), 0) ** 2 for s in shifts.values())),
        "error_down": np.sqrt(variance + sum(np.minimum(s.min(axis=0), 0) ** 2 for s in shifts.values())),
        "observed": view.observed(locate, binning.size),
        "blind": bool(view.events.data) and not view.data,
    }
