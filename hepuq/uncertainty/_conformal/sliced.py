"""Conformal thresholds that hold in each of many overlapping slices (Gibbs, Cherian and Candes, arXiv:2305.12616)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, effective_size_of_sums
from hepuq.uncertainty._arrays import Flags, Floats, group_names, level
from hepuq.uncertainty._conformal.slices import Slices, slice_masks, slice_names
from hepuq.uncertainty._conformal.thresholds import (
    Guarantee,
    Thresholds,
    density_ratios,
    guarantee_for,
    require_as_fitted,
    require_bound,
    warn_of_unbounded,
    warn_of_unseen,
)
from hepuq.uncertainty._storage import Stored

if TYPE_CHECKING:  # it loads numba
    from hepuq.uncertainty._conformal.simplex import Vertex

# Each score is raised by about this share of itself, at random. That breaks ties, and can only add coverage.
_JITTER = 1e-9
# Where a range of thresholds would do, a slightly lighter new event picks the least, as the split method does.
_JUST_BELOW = 1 - 1e-7
_MOST_ROUNDS = 200
# Sums of weights are trusted to this share of the total.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class SlicedThresholds(Stored):
    """The `cl` quantile of the scores as a sum of one term per slice, fitted anew with each new event at +infinity.

    The fit is made once. A new event moves it by a few steps of the simplex method, and events that share all their
    slices share the result.
    """

    cl: float
    guarantee: Guarantee
    slices: tuple[str, ...]
    categories: NDArray[Any] | None
    shifted: bool
    bounds: Floats
    """The most that a new event can weigh in each column: all events, each slice, each category. Infinite where signed
    weights leave too little to say anything."""
    members: NDArray[np.uint16]
    """The columns of each calibration event that has a positive weight. The nearest to the fit come first."""
    weights: Floats
    best: tuple[NDArray[Any], ...]
    """The fit without a new event; see `Vertex`."""

    @classmethod
    def fit(
        cls,
        scores: Floats,
        weights: Floats,
        *,
        cl: float,
        slices: Slices,
        categories: ArrayLike | None,
        ratio: ArrayLike | None,
        bound: float | None,
    ) -> "SlicedThresholds":
        cl, bound, rows = level(cl), require_bound(bound, weights), len(scores)
        given = None if categories is None else group_names(categories, "categories", rows)
        names, seen = slice_names(slices), None if given is None else np.unique(given)
        masks = _columns(slice_masks(slices, names, rows), given, seen)
        w = weights if ratio is None else weights * density_ratios(ratio, rows)
        bounds = np.array([bound or weights[mask].max(initial=0) or weights.max() for mask in masks.T])
        sums, squares = (np.array([power[mask].sum() for mask in masks.T]) for power in (w, w * w))
        if w.min() < 0:
            bounds[(sums <= 0) | (effective_size_of_sums(sums, squares) * (1 - cl) < cl * _JUST_BELOW)] = np.inf
        labels = ["", *(f" in the slice {name!r}" for name in names)]
        labels += [] if seen is None else [f" in category {name!r}" for name in seen.tolist()]
        typical = 1.0 if ratio is None else density_ratios(ratio, rows).mean()
        for column in np.flatnonzero(sums * (1 - cl) < cl * bounds * typical * _JUST_BELOW)[:3]:
            warn_of_unbounded(f"Too few calibration events{labels[column]} for cl = {cl:g}", "Add events or lower cl")
        kept, unit = (w != 0) & ~masks[:, np.isinf(bounds)].any(axis=1), np.abs(w).max() or 1.0
        if (bounds * typical < 10 * _ROUNDING * np.abs(w).sum()).any():
            raise InputError(
                f"The weights{labels[bounds.argmin()]} are lost in the rounding of the others' sum. Merge it with "
                "another, or use categories without slices."
            )
        members, positive, best = _best_fit(scores[kept], w[kept] / unit, masks[kept], cl)
        guarantee = sliced_guarantee(weights, cl, bound=bound, shifted=ratio is not None)
        return cls(cl, guarantee, names, seen, ratio is not None, bounds / unit, members, positive, tuple(best))

    def __call__(
        self, rows: int, categories: ArrayLike | None, ratio: ArrayLike | None, slices: Slices | None = None
    ) -> Floats:
        """The threshold of each new event."""
        from hepuq.uncertainty._conformal.simplex import Vertex, listed, pulled_fits

        require_as_fitted(slices, True, "slices")
        assert slices is not None
        require_as_fitted(categories, self.categories is not None, "categories")
        require_as_fitted(ratio, self.shifted, "ratio")
        given = None if categories is None else group_names(categories, "categories", rows)
        if given is not None and self.categories is not None:
            warn_of_unseen(given[~np.isin(given, self.categories)])
        masks = _columns(slice_masks(slices, self.slices, rows), given, self.categories)
        first, cell = _cells(masks) if ratio is None else (np.arange(rows), np.arange(rows))
        masks, thresholds = masks[first], np.full(len(first), np.inf)
        usable = ~masks[:, np.isinf(self.bounds)].any(axis=1)
        pulls = np.where(masks[usable], self.bounds, np.inf).min(axis=1) * self.cl * _JUST_BELOW
        pulls *= 1.0 if ratio is None else density_ratios(ratio, rows)[usable]
        best, scratch = Vertex(*self.best), Vertex(*(part.copy() for part in self.best))
        thresholds[usable] = pulled_fits(best, scratch, self.members, self.weights, listed(masks[usable]), pulls)
        return np.asarray(thresholds[cell])

    @property
    def span(self) -> list[float]:
        """The least and the largest value of the fit among the calibration events."""
        fitted = self.best[0][self.members].sum(axis=1)
        return [float(fitted.min()), float(fitted.max())] if len(fitted) else [np.inf]


def fit_thresholds(scores: Floats, weights: Floats, *, slices: Slices | None, **options: Any) -> "AnyThresholds":
    """The `options` are those of `Thresholds.fit`."""
    if slices is None or len(slices) == 0:
        return Thresholds.fit(scores, weights, **options)
    return SlicedThresholds.fit(scores, weights, slices=slices, **options)


AnyThresholds = Thresholds | SlicedThresholds


def sliced_guarantee(weights: Floats, cl: float, *, bound: float | None, shifted: bool) -> Guarantee:
    """That of the split method, for each slice."""
    found = guarantee_for(weights, cl, bound=bound, shifted=shifted)
    if found.kind == "finite_sample" and bound is None and np.ptp(weights[weights != 0]) > 0:
        condition = "new events follow the weighted distribution, and none can outweigh all those seen in its slices"
        found = replace(found, condition=condition)
    return replace(found, in_slices=True)


def _columns(masks: Flags, categories: NDArray[Any] | None, seen: NDArray[Any] | None) -> Flags:
    each = [] if seen is None else [categories == name for name in seen]
    return np.array([np.ones(len(masks), dtype=bool), *masks.T, *each]).T


def _cells(masks: Flags) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """One event of each combination of slices, and each event's combination."""
    cell = np.zeros(len(masks), dtype=np.int64)
    for start in range(0, masks.shape[1], 31):
        for mask in masks.T[start : start + 31]:
            cell = 2 * cell + mask
        _, first, cell = np.unique(cell, return_index=True, return_inverse=True)
    return first, cell


def _best_fit(scores: Floats, w: Floats, masks: Flags, cl: float) -> tuple[NDArray[np.uint16], Floats, "Vertex"]:
    """The fit that leaves the share 1 - cl of each slice's weight above it.

    Negative weights make that problem non-convex. So those events are first all taken to be covered, and the positive
    ones are fitted to make up for them. That is repeated until none changes side, which for one slice ends at the last
    crossing of the signed distribution function.
    """
    from hepuq.uncertainty._conformal.simplex import Vertex, descend, listed

    size, columns = np.abs(scores), masks.shape[1]
    typical = (np.quantile(size, cl) or size.mean() or 1.0) if len(size) else 1.0
    scores = scores + _JITTER * (size + typical) * np.random.default_rng(0).uniform(0.5, 1.5, len(size))
    everyone, positive = listed(masks), w > 0
    members, weights, others = everyone[positive], w[positive], everyone[~positive]

    def sums(rows: NDArray[np.uint16], amounts: Floats) -> Floats:
        return np.bincount(rows.ravel(), np.repeat(amounts, rows.shape[1]), columns + 1).astype(np.float64)

    side = np.where(scores[positive] > 0, 1, -1).astype(np.int8)
    rest = (1 - cl) * sums(everyone, w) - sums(members, weights * (side > 0))
    inverse = np.eye(columns, columns + 1)
    at = Vertex(np.zeros(columns + 1), np.full(columns, -1, np.int64), inverse, rest, scores[positive], side)
    above = np.zeros(len(others))
    for _ in range(_MOST_ROUNDS):
        if not descend(at, members, weights, len(weights), _ROUNDING * (np.abs(w).sum() + 1)):
            raise InputError(
                "No thresholds give every slice its coverage: negative weights outweigh the others where slices "
                "overlap. Use fewer or larger slices, or add events."
            )
        now = (scores[~positive] > at.beta[others].sum(axis=1)).astype(np.float64)
        if np.array_equal(now, above):
            break
        at.rest[:], above = at.rest - sums(others, w[~positive] * (now - above)), now
    order = np.lexsort((np.abs(at.residuals), at.side != 0))
    basis = np.append(np.argsort(order), -1)[at.basis]
    # What rounding has left of the constraints is taken as met, so that it cannot be mistaken for a new event's pull.
    shares = np.clip(at.inverse @ at.rest, 0, np.append(weights, 0.0)[at.basis])
    rest = sums(members[at.basis[at.basis >= 0]], shares[at.basis >= 0])
    return members[order], weights[order], Vertex(at.beta, basis, at.inverse, rest, at.residuals[order], at.side[order])
