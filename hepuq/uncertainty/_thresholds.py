"""Conformal thresholds by category and under covariate shift: what split intervals and sets share."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import HepuqWarning, InputError
from hepuq.uncertainty._arrays import Floats, finite, group_names, level
from hepuq.uncertainty._ranks import Guarantee, Ranks, guarantee_for
from hepuq.uncertainty._storage import Stored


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
        cl, bound = level(cl), None if bound is None else float(bound)
        guarantee = guarantee_for(weights, cl, bound=bound, shifted=ratio is not None)
        if bound is not None and bound < weights.max():
            raise InputError(f"weight_bound is {bound}, below the calibration weight {weights.max():.4g}; raise it.")
        names, group = None, np.zeros(len(scores), dtype=np.intp)
        if categories is not None:
            names, group = np.unique(group_names(categories, "categories", len(scores)), return_inverse=True)
        r = None if ratio is None else _ratio(ratio, len(scores))
        shifted = weights if r is None else weights * r
        members = (group == index for index in range(group.max() + 1))
        ranks = tuple(Ranks.of(scores[m], shifted[m], bound or float(weights[m].max())) for m in members)
        for index, rank in enumerate(ranks):
            if np.isinf(rank.threshold(cl, None if r is None else r.mean())):
                where = "" if names is None else f" in category {names[index].item()!r}"
                _warn(f"Too few calibration events{where} for cl = {cl:g}", "Add events or lower cl")
        return cls(cl, guarantee, names, ranks, ratio is not None)

    def __call__(self, rows: int, categories: ArrayLike | None, ratio: ArrayLike | None) -> Floats:
        """The threshold of each new event."""
        _require_as_fitted(categories, self.names is not None, "categories")
        _require_as_fitted(ratio, self.shifted, "ratio")
        r = None if ratio is None else _ratio(ratio, rows)
        if self.names is None or categories is None:
            return np.broadcast_to(self.ranks[0].threshold(self.cl, r), rows)
        given = group_names(categories, "categories", rows)
        thresholds, seen = np.full(rows, np.inf), np.zeros(rows, dtype=bool)
        for name, ranks in zip(self.names, self.ranks, strict=True):
            members = given == name
            thresholds[members] = ranks.threshold(self.cl, None if r is None else r[members])
            seen |= members
        if not seen.all():
            unseen = ", ".join(repr(name) for name in np.unique(given[~seen])[:5].tolist())
            _warn(f"No calibration event has the category {unseen}", "Merge it with another")
        return thresholds


def _ratio(ratio: ArrayLike, rows: int) -> Floats:
    values = finite(ratio, "ratio", rows=rows)
    if (values < 0).any():
        raise InputError("A density ratio cannot be negative; pass signed simulation weights as `weights`.")
    return values


def _require_as_fitted(value: ArrayLike | None, fitted: bool, name: str) -> None:
    if (value is not None) != fitted:
        raise InputError(f"Pass `{name}` both in the fit and for new events, or in neither.")


def _warn(cause: str, remedy: str) -> None:
    message = f"{cause}: those events get an infinite interval or every class. {remedy}."
    warnings.warn(message, HepuqWarning, stacklevel=4)
