"""The measured coverage of intervals or sets: overall, along a quantity and by group."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from hepuq.core import InputError, Key, weighted_quantiles
from hepuq.uncertainty._arrays import Flags, Floats
from hepuq.uncertainty._weights import average, blocks_of, quantile_edges

_BINS = 10
# Far below the share of runs that may be refused by chance, since unequal weights make the tail approximate.
_CHANCE = 1e-6


@dataclass(frozen=True)
class Covered:
    """The weighted share of the events that are covered."""

    coverage: float
    error: float


@dataclass(frozen=True)
class CoveredBin(Covered):
    at: float
    """The median of the quantity in the bin."""


@dataclass(frozen=True)
class CoveredGroup(Covered):
    group: str


def coverage_profile(values: Floats, covered: Flags, w: Floats) -> list[CoveredBin]:
    """In bins of `values` that have equal weight."""
    blocks = blocks_of(values, w, quantile_edges(values, w, _BINS))
    return [
        CoveredBin(*average(covered[rows], w[rows]), float(weighted_quantiles(values[rows], w[rows], 0.5)))
        for rows in (blocks == block for block in np.unique(blocks))
    ]


def coverage_by_group(groups: NDArray[np.str_], covered: Flags, w: Floats) -> list[CoveredGroup]:
    """In each group that has a positive weight."""
    members = ((name, groups == name) for name in np.unique(groups).tolist())
    return [CoveredGroup(*average(covered[rows], w[rows]), name) for name, rows in members if w[rows].sum() > 0]


def require_level(measured: float, level: float, error: float, what: str, key: Key) -> None:
    """Refuse a share that falls short of `level` by more than chance explains.

    The share that a threshold from n events keeps follows Beta(level n, (1 - level) n), which has a long lower tail.
    `error` is its standard deviation.
    """
    events = level * (1 - level) / error**2
    if measured < level and betainc(level * events, (1 - level) * events, max(measured, 0)) < _CHANCE:
        raise InputError(
            f"This {what} {measured:.2%} ± {error:.2%} of unseen events, less than the {level:.2%} asked for, so its "
            "guarantee does not hold. Look for a few very large weights, and raise `fraction`.",
            key,
        )
