"""Histograms of one sample's weights: nominal, their simulation covariance, and each systematic variation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hepuq.core import Table
from hepuq.events import EventSample, Variation
from hepuq.templates._binning import LEFT_OUT, Floats

Locate = Callable[[EventSample, Variation | None], NDArray[np.int64]]
"""The bin of each event in one of a sample's tables."""
Weigh = Callable[[EventSample, Table], Floats]
"""The weights (events, monomials) to fill with."""
DIRECTIONS: tuple[Literal["up", "down"], ...] = ("up", "down")


def all_terms(sample: EventSample, table: Table) -> Floats:
    return table["terms"]


def standard_model(sample: EventSample, table: Table) -> Floats:
    return table["terms"][:, :1]


@dataclass(frozen=True)
class Filled:
    """Arrays of shape (bins, monomials), with the monomials in the sample's order."""

    nominal: Floats
    covariance: Floats
    """(bins, monomials, monomials)"""
    varied: dict[str, tuple[Floats, Floats]]


def histogram(index: NDArray[np.int64], weights: Floats, bins: int) -> Floats:
    """Sums of each column of `weights` by bin."""
    shifted = index - LEFT_OUT
    return np.stack([np.bincount(shifted, column, bins + 1)[1:] for column in weights.T], axis=1).astype(float)


def fill(sample: EventSample, locate: Locate, bins: int, weigh: Weigh = all_terms) -> Filled:
    index, terms = locate(sample, None), weigh(sample, sample.nominal)
    nominal = histogram(index, terms, bins)
    covariance = np.zeros((bins, terms.shape[1], terms.shape[1]))
    for i, j in combinations_with_replacement(range(terms.shape[1]), 2):
        covariance[:, i, j] = covariance[:, j, i] = histogram(index, terms[:, [i]] * terms[:, [j]], bins)[:, 0]
    one_way = {
        variation: histogram(moved, weights, bins)
        for variation, _, moved, weights in varied_events(sample, locate, weigh, index)
    }
    varied = {name: (one_way[name, "up"], one_way[name, "down"]) for name, _ in one_way}
    return Filled(nominal, covariance, varied)


def varied_events(
    sample: EventSample, locate: Locate, weigh: Weigh, nominal_index: NDArray[np.int64]
) -> Iterator[tuple[Variation, Table, NDArray[np.int64], Floats]]:
    """Each variation with its table, bins and weights."""
    for name in sample.reweighted:
        for direction in DIRECTIONS:
            factor = sample.nominal[f"factor/{name}/{direction}"]
            yield (name, direction), sample.nominal, nominal_index, weigh(sample, sample.nominal) * factor[:, None]
    for variation, table in sample.shifted.items():
        yield variation, table, locate(sample, variation), weigh(sample, table)
