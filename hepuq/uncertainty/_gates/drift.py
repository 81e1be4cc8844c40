"""Tests whether new events are still distributed like the training sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from hepuq.core import InputError, by_name, effective_size_of_sums
from hepuq.uncertainty._arrays import Floats, event_weights, finite, group_names, level, matrix
from hepuq.uncertainty._storage import Stored
from hepuq.uncertainty._weights import merge_sums, quantile_edges

# The chi-square needs about this many expected events in each bin of the smaller sample.
_EXPECTED = 10.0


@dataclass(frozen=True)
class Drift:
    """One period against the training sample."""

    period: str
    effective_events: float
    p_value: float | None
    """The smallest of `p_values`, times the number of features and periods tested. None with too few events."""
    drifted: bool
    feature: str | None
    """The feature that differs most significantly."""
    p_values: Mapping[str, float]
    """Of a two-sample chi-square for each feature, which counts the finite size of both samples."""
    distances: Mapping[str, float]
    """The total variation distance of each feature's histogram: the share of events that would have to move."""


@dataclass(frozen=True, eq=False)
class DriftReference(Stored):
    """Histograms of the training sample's features, in bins of equal weight.

    >>> x = np.random.default_rng(1).normal(size=(3000, 1))
    >>> reference = DriftReference.fit(x[:1000], names=["pt"])
    >>> later = np.concatenate([x[1000:2000], x[2000:] + 0.5])
    >>> [(d.period, d.drifted) for d in reference(later, periods=["A"] * 1000 + ["B"] * 1000)]
    [('A', False), ('B', True)]
    """

    names: tuple[str, ...]
    edges: Floats
    """(features, bins - 1), padded with infinity."""
    tally: Floats

    @classmethod
    def fit(
        cls, features: ArrayLike, weights: ArrayLike | None = None, *, names: Sequence[str], bins: int = 20
    ) -> "DriftReference":
        """Histogram the (events, features) array. Weights may be negative."""
        x = matrix(by_name(features, list(names)), "features", columns=len(names))
        w = event_weights(weights, len(x))
        edges = np.full((len(names), max(bins - 1, 2)), np.inf)
        for row, column in zip(edges, x.T, strict=True):
            # Values that differ only by rounding must share a bin; a constant gets a bin to itself.
            spread = float(np.ptp(column))
            rounded = np.round(column / spread, 5) * spread if spread else column
            inner = quantile_edges(rounded, w, bins) if spread else column[0] + np.array([-1e-3, 1e-3])
            row[: len(inner)] = inner
        return cls(tuple(names), edges, _tally(edges, x, w))

    def __call__(
        self, features: ArrayLike, weights: ArrayLike | None = None, *, periods: ArrayLike, significance: float = 0.01
    ) -> list[Drift]:
        """Test each period. `significance` is the chance of any false alarm among all features and periods."""
        return self.compare(self.tallies(features, weights, periods=periods), significance=significance)

    def tallies(
        self, features: ArrayLike, weights: ArrayLike | None = None, *, periods: ArrayLike
    ) -> dict[str, Floats]:
        """Sums of weights and of their squares, by period. Those of several chunks add up."""
        x = matrix(by_name(features, self.names), "features", columns=len(self.names))
        w = np.ones(len(x)) if weights is None else finite(weights, "weights", rows=len(x))
        names, group = np.unique(group_names(periods, "periods", len(x)), return_inverse=True)
        labels = [f"{name:.15g}" if isinstance(name, float) else str(name) for name in names.tolist()]
        return {label: _tally(self.edges, x[group == k], w[group == k]) for k, label in enumerate(labels)}

    def compare(self, tallies: Mapping[str, Floats], *, significance: float = 0.01) -> list[Drift]:
        """Test the summed `tallies`."""
        significance = level(significance, "significance")
        return [self._test(period, tally, len(tallies), significance) for period, tally in tallies.items()]

    def _test(self, period: str, tally: Floats, periods: int, significance: float) -> Drift:
        if tally.shape != self.tally.shape:
            raise InputError("These tallies come from another reference; make them with this one's `tallies`.")
        total, squares = tally[0].sum(axis=1)
        size = float(effective_size_of_sums(total, squares)) if total > 0 else 0.0
        tests = {name: _two_samples(old, new) for name, old, new in zip(self.names, self.tally, tally, strict=True)}
        p_values = {name: test[0] for name, test in tests.items() if test}
        distances = {name: test[1] for name, test in tests.items() if test}
        if not p_values:
            return Drift(period, size, None, False, None, {}, {})
        worst = min(p_values, key=lambda name: (p_values[name], -distances[name]))
        p_value = min(1.0, p_values[worst] * len(p_values) * periods)
        return Drift(period, size, p_value, p_value < significance, worst, p_values, distances)


def _tally(edges: Floats, x: Floats, w: Floats) -> Floats:
    """(features, 2, bins): sums of w and of w^2."""
    cells = (np.searchsorted(row, column) for row, column in zip(edges, x.T, strict=True))
    return np.array([[np.bincount(cell, power, edges.shape[1] + 1) for power in (w, w * w)] for cell in cells])


def _two_samples(first: Floats, second: Floats) -> tuple[float, float] | None:
    """P-value and distance of two weighted histograms. With unit weights it is Pearson's test of homogeneity."""
    both = np.array([first, second])
    totals, squares = both.sum(axis=2).T
    if totals.min() <= 0:
        return None
    sizes = effective_size_of_sums(totals, squares)
    pooled = sizes @ (both[:, 0] / totals[:, None]) / sizes.sum()
    expected = pooled * sizes.min()
    blocks = merge_sums(expected.tolist(), np.abs(expected).tolist(), _EXPECTED)
    if blocks[-1] == 0:
        return None
    sums, sums2 = (np.array([np.bincount(blocks, row) for row in both[:, k]]) for k in (0, 1))
    pooled, shares = np.bincount(blocks, pooled), sums / totals[:, None]
    # Variances come from the pooled shares, as the null hypothesis has them, and each bin's own typical weight.
    typical = np.divide(sums2, sums, out=np.ones_like(sums) * (squares / totals)[:, None], where=sums > 0)
    variance = pooled * (typical / totals[:, None]).sum(axis=0)
    gap = shares[0] - shares[1]
    chi2 = gap @ (gap / variance) - (gap @ (pooled / variance)) ** 2 / (pooled @ (pooled / variance))
    return float(chdtrc(len(gap) - 1, max(chi2, 0.0))), float(np.abs(gap).sum() / 2)
