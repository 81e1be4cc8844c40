"""How often an observable's intervals or sets hold the truth, on events that set none of their own thresholds."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hepuq.core import effective_size, weighted_quantiles
from hepuq.events import Columns
from hepuq.uncertainty._arrays import Flags, Floats
from hepuq.uncertainty._conformal.band import ErrorBand, QuantileBand
from hepuq.uncertainty._conformal.coverage import (
    Covered,
    CoveredBin,
    CoveredGroup,
    coverage_by_group,
    coverage_profile,
    require_level,
)
from hepuq.uncertainty._conformal.intervals import ConformalIntervals
from hepuq.uncertainty._conformal.sets import ConformalSets, Sets
from hepuq.uncertainty._conformal.thresholds import weakest
from hepuq.uncertainty._pipeline.fitting import Pipeline
from hepuq.uncertainty._pipeline.safeguards import ConformalMethod, Safeguards
from hepuq.uncertainty._weights import average


@dataclass(frozen=True)
class StatedGuarantee:
    kind: str
    text: str


@dataclass(frozen=True)
class CoveredSlice(CoveredBin):
    """One range of a quantity, in which coverage is promised."""

    label: str
    events: int
    size: float
    """The median width of its intervals, or the mean number of classes in its sets."""
    unbounded: float
    """The share of infinite intervals."""


@dataclass(frozen=True)
class CoverageCheck(Covered):
    """Among the events that pass the gate. With `shift_to` they are reweighted by the learnt density ratio."""

    score: str
    cl: float
    by_class: bool
    categories: str | None
    shift_to: str | None
    guarantee: StatedGuarantee
    thresholds: list[list[float]]
    """For each fold, by class and category, or their least and largest in slices; for an event of density ratio 1."""
    against: dict[str, list[CoveredBin]]
    groups: list[CoveredGroup]
    set_sizes: list[float] | None = None
    """For a classifier, the shares of the sets with 0, 1, 2 ... classes. The next four are for a regression."""
    widths: list[float] | None = None
    """The 10%, 50% and 90% quantiles of the intervals' width."""
    unbounded: float | None = None
    """The share of infinite intervals."""
    target_width: float | None = None
    """Of the central interval of the target alone."""
    mean_width: float | None = None
    """Of the finite intervals."""
    method: ConformalMethod = "split"
    slices: dict[str, list[CoveredSlice]] = field(default_factory=dict)
    """By quantity. A slice without events of positive total weight is left out."""


@dataclass(frozen=True)
class Tested:
    """Labelled events with the columns that `Safeguards.apply` gave them, and their `raw` score."""

    safeguards: Safeguards
    columns: Columns
    truth: Floats
    weights: Floats
    """Zero for gated events."""
    inflation: float
    """The factor on a variance, for the fluctuation of the events that set the thresholds."""

    def check(
        self,
        pipeline: Pipeline,
        shift_to: str | None,
        against: Mapping[str, Floats],
        groupings: Iterable[NDArray[np.str_]],
    ) -> CoverageCheck:
        """Refused if the events, or those of a slice, fall short of the promise by more than chance explains."""
        safeguards, w, covered, cl = self.safeguards, self.weights, self._covered, pipeline.cl
        inputs, folds = safeguards.inputs, safeguards.pipelines.fitted
        promises = (step.guarantee for fold in folds for step in fold.conformal_steps)
        guarantee = safeguards.cv_plus.cross.guarantee if safeguards.cv_plus else weakest(promises)
        overall = self._measured(np.ones(len(w), dtype=bool), cl)
        require_level(overall.coverage, guarantee.coverage or 0.0, overall.error, "covers", ("conformal",))
        if inputs.classes:
            groupings = [*groupings, np.array([f"class {name}" for name in inputs.classes])[self.truth.astype(int)]]
        band = folds[0].scale
        shifted = isinstance(band, QuantileBand) or (isinstance(band, ErrorBand) and band.shift != 0)
        found = CoverageCheck(
            **vars(overall),
            score="shortest" if shifted else folds[0].conformal_steps[0].score,
            cl=cl,
            by_class=pipeline.by_class,
            categories=inputs.categories,
            shift_to=shift_to,
            guarantee=StatedGuarantee(guarantee.kind, str(guarantee)),
            thresholds=[[one for step in fold.conformal_steps for one in _thresholds(step)] for fold in folds],
            against={label: coverage_profile(values, covered, w) for label, values in against.items()},
            groups=[row for groups in groupings for row in coverage_by_group(groups, covered, w)],
            method=safeguards.conformal_method,
            slices=self._slices(cl),
        )
        if inputs.classes:
            return replace(found, set_sizes=Sets(self._members, guarantee).size_fractions(w).tolist())
        finite = np.isfinite(widths := self._sizes)
        return replace(
            found,
            widths=weighted_quantiles(widths, w, [0.1, 0.5, 0.9]).tolist(),
            unbounded=average(~finite, w).value,
            target_width=np.ptp(weighted_quantiles(self.truth, w, 0.5 + cl * np.array([-0.5, 0.5]))),
            mean_width=average(widths[finite], w[finite]).value if w[finite].sum() > 0 else None,
        )

    def _slices(self, cl: float) -> dict[str, list[CoveredSlice]]:
        inputs, sizes, found = self.safeguards.inputs, self._sizes, dict[str, list[CoveredSlice]]()
        for axis, values in inputs.quantities(self.columns["raw"], self.columns, inputs.slices).items():
            for label, rows in axis.ranges(values).items():
                if (w := self.weights[rows]).sum() <= 0:
                    continue
                measured, own = self._measured(rows, cl), sizes[rows]
                require_level(measured.coverage, cl, measured.error, f"covers, where {label},", ("conformal",))
                size = average(own, w).value if inputs.classes else float(weighted_quantiles(own, w, 0.5))
                at, unbounded = float(weighted_quantiles(values[rows], w, 0.5)), average(np.isinf(own), w).value
                row = CoveredSlice(measured.coverage, measured.error, at, label, len(w), size, unbounded)
                found.setdefault(axis.name, []).append(row)
        return found

    def _measured(self, rows: Flags, cl: float) -> Covered:
        share, size = average(self._covered[rows], self.weights[rows]), effective_size(self.weights[rows])
        return Covered(share.value, math.sqrt(max(share.error**2, cl * (1 - cl) / size) * self.inflation))

    @property
    def _members(self) -> Flags:
        return np.column_stack([self.columns[f"in_set_{name}"] for name in self.safeguards.inputs.classes])

    @cached_property
    def _covered(self) -> Flags:
        if self.safeguards.inputs.classes:
            return np.asarray(self._members[np.arange(len(self.truth)), self.truth.astype(np.intp)])
        return np.asarray((self.columns["lower"] <= self.truth) & (self.truth <= self.columns["upper"]))

    @property
    def _sizes(self) -> Floats:
        if self.safeguards.inputs.classes:
            return np.asarray(self._members.sum(axis=1), dtype=np.float64)
        return np.asarray(self.columns["upper"] - self.columns["lower"])


def _thresholds(step: ConformalIntervals | ConformalSets) -> list[float]:
    groups = step.thresholds if isinstance(step.thresholds, tuple) else (step.thresholds,)
    return [one for group in groups for one in group.span]
