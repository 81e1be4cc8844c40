"""A fitted calibration, gate and conformal predictor: the events that it takes, and what it says about them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, as_array, as_vector, by_name, column_names
from hepuq.uncertainty._arrays import Flags, Floats, Indices, finite, matrix, model_inputs, rows_of
from hepuq.uncertainty._calibration.maps import CLASSIFIERS, Calibration, Kind, as_probabilities
from hepuq.uncertainty._conformal.adapting import DensityRatio
from hepuq.uncertainty._conformal.band import ErrorBand, ErrorScale, QuantileBand
from hepuq.uncertainty._conformal.intervals import ConformalIntervals, Intervals
from hepuq.uncertainty._conformal.sets import ConformalSets, Sets
from hepuq.uncertainty._conformal.slices import Slices, rows_of_slices, slice_masks, slice_names
from hepuq.uncertainty._conformal.thresholds import weakest
from hepuq.uncertainty._gates.gate import FROM_LOGITS, Gate, Novelty
from hepuq.uncertainty._storage import Stored


@dataclass(frozen=True, eq=False)
class Scored:
    """Events with a model's output, one row each. `events[mask]` selects rows."""

    ids: ArrayLike
    """Whole numbers that identify the events. An event and its mirror image share one."""
    scores: ArrayLike
    targets: ArrayLike | None = None
    weights: ArrayLike | None = None
    features: ArrayLike | None = None
    """For the gate, learnt widths and density ratios. They must be even for a CP-odd score: see `even_features`."""
    categories: ArrayLike | None = None
    """For Mondrian intervals or sets. They must be even for a CP-odd score."""
    quantiles: ArrayLike | None = None
    """(events, 2), for conformalised quantile regression."""
    slices: Slices | None = None
    """Named conditions, in each of which coverage is to hold; see `Ranges`. They must be even for a CP-odd score."""

    def __post_init__(self) -> None:
        lengths = {name: len(values) for name, values in self._columns().items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"The columns have different lengths, {lengths}; pass one row per event in each.")
        if self.slices is not None:
            slice_masks(self.slices, slice_names(self.slices), lengths["ids"])

    def __getitem__(self, rows: Flags | Indices) -> "Scored":
        rows = as_array(rows, "rows") if hasattr(rows, "shape") else rows
        columns = {name: values[rows] for name, values in self._columns().items()}
        if column_names(self.features):  # a data frame keeps its names
            columns["features"] = rows_of(model_inputs(self.features, "features"), rows)
        slices = None if self.slices is None else rows_of_slices(self.slices, rows, len(self._columns()["ids"]))
        return Scored(**columns, slices=slices)

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        """The rows of all `parts`, which have the same columns."""
        columns = [part._columns() for part in parts]
        each = [part.slices or {} for part in parts]
        slices = {name: np.concatenate([np.asarray(own[name]) for own in each]) for name in each[0]} or None
        return cls(**{name: np.concatenate([part[name] for part in columns]) for name in columns[0]}, slices=slices)

    def column(self, name: str, purpose: str) -> NDArray[Any]:
        """A column that `purpose` cannot do without."""
        if getattr(self, name) is None:
            raise InputError(f"{purpose} needs `{name}`; pass them to Scored.")
        return self._columns()[name]

    def _columns(self) -> dict[str, NDArray[Any]]:
        given = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "slices"}
        return {name: np.atleast_1d(as_array(values, name)) for name, values in given.items() if values is not None}


@dataclass(frozen=True, eq=False)
class Assessment:
    """A pipeline's answer for each event. Nothing is claimed for a gated one: it gets (-inf, inf), or every class."""

    scores: Floats
    """Calibrated scores; probabilities for a classifier."""
    gated: Flags
    gate_scores: Floats | None
    intervals: Intervals | None
    sets: Sets | None


def identifiers(ids: ArrayLike) -> NDArray[np.uint64]:
    array = as_vector(as_array(ids, "ids"))
    if array.size and (array.dtype.kind not in "iu" or array.ndim != 1):
        raise InputError(f"ids have type {array.dtype} and shape {array.shape}; pass one whole number per event.")
    return array.astype(np.uint64)


def distinct(ids: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """In order. `np.unique` hashes whole numbers, which is many times slower."""
    ids = np.sort(ids)
    return ids[np.r_[True, ids[1:] != ids[:-1]][: len(ids)]]


def is_among(ids: NDArray[np.uint64], ordered: NDArray[np.uint64]) -> Flags:
    return np.asarray(ordered[np.searchsorted(ordered[:-1], ids)] == ids) if len(ordered) else np.zeros(len(ids), bool)


def uniforms(ids: ArrayLike, seed: int) -> Floats:
    """A number in [0, 1) for each event that depends only on its id and the seed (the SplitMix64 finaliser)."""
    z = identifiers(ids) + np.uint64((int(seed) + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53)


def in_first_half(ids: ArrayLike, seed: int) -> Flags:
    return uniforms(ids, seed + 2) < 0.5


@dataclass(frozen=True, eq=False)
class FittedPipeline(Stored):
    """What `Pipeline.fit` returns. Call it on new events."""

    kind: Kind
    model: str
    seed: int
    used: NDArray[np.uint64]
    """The sorted ids of the events that trained the model or fitted a step."""
    calibration: Calibration | None = None
    novelty: Novelty | None = None
    gate: Gate | None = None
    scale: ErrorBand | QuantileBand | ErrorScale | None = None
    ratio: DensityRatio | None = None
    conformal: ConformalIntervals | ConformalSets | None = None
    columns: tuple[str, ...] = ()
    """Of the features, if they were a data frame. Another frame's are matched by name."""
    other_half: ConformalIntervals | ConformalSets | None = None
    """If the events were split in two by their ids, `conformal` serves one half and this the other."""

    def __call__(self, events: Scored, *, model: str = "") -> Assessment:
        """Assess new events. Those used in the fit are refused, and so is a `model` other than the fitted one."""
        if model != self.model:
            raise InputError(f"The thresholds were set for the model {self.model!r}, not {model!r}; fit them again.")
        reused = is_among(identifiers(events.ids), self.used)
        if reused.any():
            raise InputError(
                f"{reused.sum()} of these events, first the id {identifiers(events.ids)[reused][0]}, were used to "
                "train or fit, so no guarantee holds for them. Pass only test events, with ids of their own."
            )
        return self.assess(events)

    def assess(self, events: Scored) -> Assessment:
        """The same without the checks, for callers whose folds already rule out a leak."""
        events = self.aligned(events)
        scores, gate_scores = self.calibrated(events), self.gate_scores(events)
        gated = np.zeros(len(scores), dtype=bool)
        if self.gate and gate_scores is not None:
            gated = self.gate(gate_scores)
        if self.conformal is None:
            return Assessment(scores, gated, gate_scores, None, None)
        first = in_first_half(events.ids, self.seed) | (self.other_half is None)
        served = [(step, rows & ~gated) for step, rows in zip(self.conformal_steps, (first, ~first), strict=False)]
        guarantee = weakest(step.guarantee for step in self.conformal_steps)
        classes = self.conformal.classes if isinstance(self.conformal, ConformalSets) else 0
        sets = Sets(np.ones((len(gated), classes), dtype=bool), guarantee)
        intervals = Intervals(np.full(len(gated), -np.inf), np.full(len(gated), np.inf), guarantee)
        for step, rows in served:
            predictions, options = self.conformal_inputs(events[rows], scores[rows], step.score)
            if isinstance(found := step(predictions, **options), Sets):
                sets.members[rows] = found.members
            else:
                intervals.lower[rows], intervals.upper[rows] = found.lower, found.upper
        return Assessment(scores, gated, gate_scores, None if classes else intervals, sets if classes else None)

    @property
    def conformal_steps(self) -> list[ConformalIntervals | ConformalSets]:
        return [step for step in (self.conformal, self.other_half) if step]

    def gated(self, events: Scored) -> Flags:
        scores = self.gate_scores(events)
        return self.gate(scores) if self.gate and scores is not None else np.zeros(np.size(events.ids), dtype=bool)

    def aligned(self, events: Scored) -> Scored:
        """With the features in the order of the fit."""
        return replace(events, features=by_name(events.features, self.columns)) if self.columns else events

    def calibrated(self, events: Scored) -> Floats:
        scores = finite(events.scores, "scores", ndim=(1, 2) if self.kind in CLASSIFIERS else (1,))
        if self.calibration:
            return self.calibration(scores)
        return as_probabilities(scores, self.kind) if self.kind in CLASSIFIERS else scores

    def gate_scores(self, events: Scored) -> Floats | None:
        return self.novelty(gate_inputs(self.aligned(events), self.novelty.method)) if self.novelty else None

    def conformal_inputs(self, events: Scored, scores: Floats, score: str) -> tuple[Floats, dict[str, Any]]:
        """The predictions and keywords that the conformal step takes, in its fit and afterwards."""
        options: dict[str, Any] = {"categories": events.categories, "slices": events.slices}
        if self.ratio:
            options["ratio"] = self.ratio(events.column("features", "A density ratio"))
        if isinstance(band := self.scale, QuantileBand):
            scores, options["scale"] = band(scores, quantile_pairs(events))
        elif isinstance(band, ErrorBand):
            options["scale"] = band(*band_inputs(events, scores, self.kind, features=len(band.knots) > 1))
            scores = scores + band.shift * options["scale"]
        elif band:
            options["scale"] = band(events.column("features", "The score 'normalized'"))
        if score == "adaptive":
            options["noise"] = uniforms(events.ids, self.seed + 1)
        return events.column("quantiles", "The score 'quantile'") if score == "quantile" else scores, options


def gate_inputs(events: Scored, method: str) -> Floats:
    return events.column("scores" if method in FROM_LOGITS else "features", "The gate")


def band_inputs(events: Scored, scores: Floats, kind: Kind, *, features: bool) -> tuple[Floats, Floats]:
    """What the size of the error is learnt from. For an odd score all of it is even."""
    x = matrix(events.column("features", "The learnt width"), "features") if features else np.empty((len(scores), 0))
    return np.abs(scores) if kind == "odd" else scores, x


def quantile_pairs(events: Scored) -> Floats:
    return matrix(events.column("quantiles", "The width of these intervals"), "quantiles")
