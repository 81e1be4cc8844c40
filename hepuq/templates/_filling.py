"""Histograms of one sample's weights: nominal, their simulation covariance, and each systematic variation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csc_array

from hepuq.events import DIRECTIONS, EventSample, Variation
from hepuq.templates._binning import LEFT_OUT, Floats, Index

Locate = Callable[[str, Variation | None], Index]
"""The bin of each event in one table of the sample with this name."""
Histograms = Sequence[tuple[Locate, int]]
"""Each as the way to find an event's bin, and the number of bins."""
Factors = Mapping[Variation, Floats]
"""What variations multiply the weight of each nominal event by."""
ENTRIES = 2**22  # events times histograms that are summed at once


@dataclass(frozen=True)
class Filled:
    """One sample's sums of weights (bins, terms)."""

    nominal: Floats
    covariance: Floats
    """(bins, terms, terms)"""
    varied: dict[str, Floats]
    """(up and down, bins, terms), by systematic."""


def fill(sample: EventSample, histograms: Histograms, factors: Factors, *, at_nominal: bool = False) -> list[Filled]:
    """All the histograms, with the variations of `factors` and of the shifted tables, in one pass over each table."""
    starts = np.cumsum([0, *(bins for _, bins in histograms)])

    def sums(variation: Variation | None, weights: Floats, scaled: Sequence[Floats] = ()) -> Floats:
        index = np.empty((len(weights), len(histograms)), np.min_scalar_type(-starts[-1] - 1))
        for k, (locate, _) in enumerate(histograms):
            own = locate(sample.name, variation)
            index[:, k] = np.where(own == LEFT_OUT, LEFT_OUT, own + starts[k])
        return _sums(index, weights, starts[-1], scaled)

    terms = weight_terms(sample, None, at_nominal)
    nominal, *scaled = sums(None, terms, [*factors.values(), *terms.T])
    covariance = np.stack(scaled[len(factors) :], axis=1)
    one_way = dict(zip(factors, scaled, strict=False))
    one_way |= {shift: sums(shift, weight_terms(sample, shift, at_nominal))[0] for shift in sample.shifted}
    varied = {name: np.array([one_way[name, side] for side in DIRECTIONS]) for name, _ in one_way}
    return [
        Filled(nominal[start:stop], covariance[start:stop], {name: v[:, start:stop] for name, v in varied.items()})
        for start, stop in pairwise(starts)
    ]


def weight_terms(sample: EventSample, variation: Variation | None, at_nominal: bool) -> Floats:
    """(events, terms): every term of the weight, or as the only one its value at the nominal point."""
    return sample.weight(None, variation)[:, None] if at_nominal else sample.tables[variation]["terms"]


def weight_factors(sample: EventSample) -> dict[Variation, Floats]:
    return {(name, side): sample.nominal[f"factor/{name}/{side}"] for name in sample.reweighted for side in DIRECTIONS}


def histogram(index: Index, weights: Floats, bins: int) -> Floats:
    """Sums of each column of `weights` by bin."""
    return _sums(index[:, None], weights, bins, ())[0]


def _sums(index: Index, weights: Floats, bins: int, factors: Sequence[Floats]) -> Floats:
    """(1 + factors, bins, columns): `weights`, then them times each factor. An event is in each bin of its row."""
    sums, step = np.zeros((1 + len(factors), bins + 1, weights.shape[1])), ENTRIES // index.shape[1]
    for rows in (slice(start, start + step) for start in range(0, len(index), step)):
        slots = index[rows] - LEFT_OUT
        starts = np.arange(0, slots.size + 1, slots.shape[1], dtype=np.int32)
        inside = csc_array((np.ones(slots.size), slots.ravel(), starts), shape=(bins + 1, len(slots)))
        inside.check_format()
        sums += [inside @ weights[rows], *(inside @ (weights[rows] * factor[rows, None]) for factor in factors)]
    return sums[:, 1:]
