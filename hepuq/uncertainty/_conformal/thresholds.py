"""The conformal quantile of a set of scores, by category and under covariate shift, and the guarantee it carries."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import HepuqWarning, InputError, lasting_sums
from hepuq.uncertainty._arrays import Floats, finite, group_names, level
from hepuq.uncertainty._conformal.slices import Slices, slice_names
from hepuq.uncertainty._storage import Stored


@dataclass(frozen=True)
class Guarantee(Stored):
    """What is promised about the fraction of new events that are covered, on average over calibration sets."""

    kind: Literal["finite_sample", "asymptotic", "none"]
    coverage: float | None
    """The promised lower bound."""
    condition: str
    in_slices: bool = False
    """Whether it is promised for each slice too."""

    def __str__(self) -> str:
        if self.coverage is None:
            return f"none: {self.condition}"
        where = " in each slice" if self.in_slices else ""
        return f"at least {100 * self.coverage:.4g}%{where}, {self.kind.replace('_', '-')}: {self.condition}"


def weakest(guarantees: Iterable[Guarantee]) -> Guarantee:
    """The first that is only asymptotic, if any is."""
    return max(guarantees, key=lambda one: one.kind == "asymptotic")


def guarantee_for(weights: Floats, cl: float, *, bound: float | None = None, shifted: bool = False) -> Guarantee:
    """The guarantee of a split conformal threshold fitted with `weights`."""
    if weights.min() < 0:
        return Guarantee("asymptotic", cl, "negative weights void the theorem; the signed distribution converges")
    if shifted:
        return Guarantee("asymptotic", cl, "the density ratio is right, and the target given the inputs is unchanged")
    if np.ptp(weights[weights != 0]) == 0:
        return Guarantee("finite_sample", cl, "new events are exchangeable with the calibration events")
    bound = float(weights.max()) if bound is None else bound
    condition = f"new events follow the weighted distribution, and no simulation weight can exceed {bound:.4g}"
    return Guarantee("finite_sample", cl, condition)


def conformal_rank(n: int, cl: float) -> int:
    """k = ceil((n + 1) cl) in exact arithmetic.

    >>> conformal_rank(99, 0.55), math.ceil(100 * 0.55)
    (55, 56)
    """
    return math.ceil((n + 1) * Fraction(cl).limit_denominator(10**9))


@dataclass(frozen=True, eq=False)
class Ranks(Stored):
    """Calibration scores with their cumulative weight, in units of the weight that a new event is given."""

    scores: Floats
    sums: Floats
    equal_weights: bool

    @classmethod
    def of(cls, scores: Floats, weights: Floats, bound: float | None = None) -> "Ranks":
        """`bound` is the most that a new event can weigh; by default the largest weight here."""
        scores, weights = scores[weights != 0], weights[weights != 0]
        if weights.sum() <= 0:
            return cls(np.empty(0), np.empty(0), equal_weights=False)
        if bound is not None and bound <= 0:
            raise InputError(f"weight_bound is {bound}; give the largest weight that an event can have.")
        relative = weights / (weights.max() if bound is None else bound)
        return cls(*lasting_sums(scores, relative), equal_weights=bool((relative == 1).all()))

    @property
    def total(self) -> float:
        """Weight of all calibration events."""
        return float(self.sums[-1]) if len(self.sums) else 0.0

    def needed(self, cl: float, ratio: Floats | None = None) -> Floats:
        """Cumulative weight that the threshold must reach, with the new event's weight at +infinity."""
        if self.equal_weights and ratio is None:
            return np.asarray(conformal_rank(round(self.total), cl), dtype=np.float64)
        return np.asarray(cl * (self.total + (1.0 if ratio is None else ratio)) * (1 - 1e-12))

    def threshold(self, cl: float, ratio: Floats | None = None) -> Floats:
        """The inclusive threshold; infinite when the calibration events are too few.

        With `ratio` there is one per new event (Tibshirani et al., arXiv:1904.06019).
        """
        return np.asarray(np.append(self.scores, np.inf)[np.searchsorted(self.sums, self.needed(cl, ratio))])


@dataclass(frozen=True, eq=False)
class Thresholds(Stored):
    """One conformal threshold per Mondrian category."""

    cl: float
    guarantee: Guarantee
    names: NDArray[Any] | None
    ranks: tuple[Ranks, ...]
    shifted: bool

    @classmethod
    def fit(
        cls,
        scores: Floats,
        weights: Floats,
        *,
        cl: float,
        categories: ArrayLike | None,
        ratio: ArrayLike | None,
        bound: float | None,
    ) -> "Thresholds":
        """Rank the scores of each category."""
        cl, bound = level(cl), require_bound(bound, weights)
        guarantee = guarantee_for(weights, cl, bound=bound, shifted=ratio is not None)
        names, group = None, np.zeros(len(scores), dtype=np.intp)
        if categories is not None:
            names, group = np.unique(group_names(categories, "categories", len(scores)), return_inverse=True)
        r = None if ratio is None else density_ratios(ratio, len(scores))
        shifted = weights if r is None else weights * r
        members = (group == index for index in range(group.max() + 1))
        ranks = tuple(Ranks.of(scores[m], shifted[m], bound or float(weights[m].max())) for m in members)
        for index, rank in enumerate(ranks):
            if np.isinf(rank.threshold(cl, None if r is None else r.mean())):
                where = "" if names is None else f" in category {names[index].item()!r}"
                warn_of_unbounded(f"Too few calibration events{where} for cl = {cl:g}", "Add events or lower cl")
        return cls(cl, guarantee, names, ranks, ratio is not None)

    def __call__(
        self, rows: int, categories: ArrayLike | None, ratio: ArrayLike | None, slices: Slices | None = None
    ) -> Floats:
        """The threshold of each new event."""
        require_as_fitted(None if slices is None else slice_names(slices) or None, False, "slices")
        require_as_fitted(categories, self.names is not None, "categories")
        require_as_fitted(ratio, self.shifted, "ratio")
        r = None if ratio is None else density_ratios(ratio, rows)
        if self.names is None or categories is None:
            return np.broadcast_to(self.ranks[0].threshold(self.cl, r), rows)
        given = group_names(categories, "categories", rows)
        thresholds, seen = np.full(rows, np.inf), np.zeros(rows, dtype=bool)
        for name, ranks in zip(self.names, self.ranks, strict=True):
            members = given == name
            thresholds[members] = ranks.threshold(self.cl, None if r is None else r[members])
            seen |= members
        warn_of_unseen(given[~seen])
        return thresholds

    @property
    def span(self) -> list[float]:
        """The threshold of each category, for an event of density ratio 1."""
        return [float(ranks.threshold(self.cl)) for ranks in self.ranks]


def require_bound(bound: float | None, weights: Floats) -> float | None:
    if bound is not None and bound < weights.max():
        raise InputError(f"weight_bound is {bound}, below the calibration weight {weights.max():.4g}; raise it.")
    return None if bound is None else float(bound)


def warn_of_unseen(categories: NDArray[Any]) -> None:
    if len(categories):
        unseen = ", ".join(repr(name) for name in np.unique(categories)[:5].tolist())
        warn_of_unbounded(f"No calibration event has the category {unseen}", "Merge it with another")


def density_ratios(ratio: ArrayLike, rows: int) -> Floats:
    values = finite(ratio, "ratio", rows=rows)
    if (values < 0).any():
        raise InputError("A density ratio cannot be negative; pass signed simulation weights as `weights`.")
    return values


def require_as_fitted(value: object, fitted: bool, name: str) -> None:
    if (value is not None) != fitted:
        raise InputError(f"Pass `{name}` both in the fit and for new events, or in neither.")


def warn_of_unbounded(cause: str, remedy: str) -> None:
    message = f"{cause}: those events get an infinite interval or every class. {remedy}."
    warnings.warn(message, HepuqWarning, stacklevel=4)
