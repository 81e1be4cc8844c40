"""Train, calibrate, gate, conformalise the survivors: each step on events of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, column_names, one_of
from hepuq.events import ROLES, Role, role_index
from hepuq.uncertainty._arrays import event_weights, finite, group_names, level, matrix
from hepuq.uncertainty._calibration.maps import CLASSIFIERS, Calibration, Kind, Method
from hepuq.uncertainty._calibration.oddness import require_odd
from hepuq.uncertainty._conformal.adapting import DensityRatio
from hepuq.uncertainty._conformal.band import ErrorBand, QuantileBand, mean_width
from hepuq.uncertainty._conformal.intervals import ConformalIntervals, IntervalScore
from hepuq.uncertainty._conformal.sets import ConformalSets, SetScore
from hepuq.uncertainty._conformal.slices import slice_masks
from hepuq.uncertainty._gates.gate import FROM_LOGITS, Gate, Novelty, NoveltyMethod
from hepuq.uncertainty._pipeline.fitted import (
    FittedPipeline,
    Scored,
    band_inputs,
    distinct,
    gate_inputs,
    identifiers,
    in_first_half,
    quantile_pairs,
    uniforms,
)

_ROLES: list[Role] = [role for role in ROLES if role != "stop"]
_Parts = Callable[[Role], Scored]
LEARNT_WIDTHS = ("normalized", "shortest")


@dataclass(frozen=True)
class Pipeline:
    """Splits events by their ids, fits the three steps, and refuses any event that would serve twice.

    The options are those of `Calibration`, `Novelty`, `Gate`, `ConformalIntervals` and `ConformalSets`. A step set
    to None is left out. With the conformal score `normalized`, the size of the error is learnt from the score and any
    features. `shortest` also shifts the interval to where skewed errors make it shortest, and takes the size from the
    `quantiles` where those give narrower intervals.

    >>> x = np.random.default_rng(1).normal(size=(5000, 2))
    >>> ids, y = np.arange(5000), x[:, 0] + x[:, 1]
    >>> pipeline = Pipeline("odd", conformal="absolute")
    >>> roles = pipeline.roles(ids)  # train your model on roles == "train"
    >>> events = Scored(ids, scores=3 * x[:, 0], targets=y, features=np.abs(x))
    >>> fitted = pipeline.fit(events, trained_on=ids[roles == "train"])
    >>> fitted(events[roles == "test"]).intervals.guarantee.kind
    'finite_sample'
    """

    kind: Kind
    calibration: Method | None = "centered_isotonic"
    gate: NoveltyMethod | None = "mahalanobis"
    conformal: IntervalScore | SetScore | Literal["shortest"] | None = None
    bins: int = 15
    efficiency: float = 0.995
    cl: float = 0.9
    by_class: bool = False
    held_out: float = 0.1
    """The share of events for each step."""
    test: float = 0.2
    seed: int = 0
    width_from: Literal["calibrate", "train"] = "calibrate"
    """The events that a width is learnt on. `train` has more, and suits a model that hardly overfits."""

    def __post_init__(self) -> None:
        one_of(self.kind, get_args(Kind), "kind of score")
        classifier = self.kind in CLASSIFIERS
        if self.conformal is not None:
            name = f"conformal score for {'a classifier' if classifier else 'a regression'}:"
            one_of(self.conformal, get_args(SetScore) if classifier else (*get_args(IntervalScore), "shortest"), name)
        one_of(self.width_from, ("calibrate", "train"), "role for the width")
        if self.gate in FROM_LOGITS and self.kind != "logit":
            raise InputError(f"The gate {self.gate!r} needs a classifier's logits; use 'mahalanobis' or 'knn'.")
        if self.by_class and not classifier:
            raise InputError("by_class is for classifiers; use categories for a regression.")
        if self.held_out <= 0 or self.test < 0 or sum(self._shares().values()) >= 1:
            raise InputError("held_out must be positive, and with test must leave events to train on; lower them.")

    def roles(self, ids: ArrayLike) -> NDArray[np.str_]:
        """`train`, `calibrate`, `gate`, `conformal` or `test` for each event. Equal ids get equal roles."""
        return np.array(ROLES)[role_index(uniforms(ids, self.seed), self._shares())]

    def fit(
        self,
        events: Scored,
        *,
        trained_on: ArrayLike,
        roles: ArrayLike | None = None,
        shift_to: Scored | None = None,
        model: str = "",
        symmetric: bool = True,
        halves: bool = False,
    ) -> FittedPipeline:
        """Fit each step on the events of its role.

        `trained_on` are the ids of all events that trained, stopped or chose the model. `roles` replaces the
        pipeline's own split. `shift_to` are unlabelled events of another distribution, at which the coverage is then
        aimed. `model` is any name or checksum of the model; the result refuses to work under another.

        For an `odd` score, the events must bear out that it and the middle of its `quantiles` are odd, and that its
        `features`, `categories` and `slices` are even. `symmetric=False` says that the events are not CP-symmetric,
        and so cannot.

        With `halves`, the events of the role `conformal` are split in two by their ids, and each half sets the
        thresholds of the other. They can then be assessed like test events.
        """
        ids = identifiers(events.ids)
        role = self.roles(ids) if roles is None else group_names(roles, "roles", len(ids))
        served = {name: ids[role == name] for name in _ROLES}
        for name in np.unique(role).tolist() if sum(map(len, served.values())) < len(ids) else ():
            one_of(name, _ROLES, "role")
        served["train"] = np.concatenate([served["train"], identifiers(trained_on)])
        _refuse_leaks(served)
        if self.kind == "odd" and symmetric:
            self._require_odd(events, shifted=shift_to is not None)
        usable = ("test", "conformal") if halves else ("test",)
        used = distinct(np.concatenate([members for name, members in served.items() if name not in usable]))
        parts = partial(_part, events, role)
        fitted = FittedPipeline(self.kind, model, self.seed, used, columns=column_names(events.features))
        fitted = self._with_gate(self._with_calibration(fitted, parts), parts)
        fitted = self._with_ratio(self._with_band(fitted, parts), parts, shift_to and fitted.aligned(shift_to))
        return self._with_conformal(fitted, parts, halves=halves)

    def _require_odd(self, events: Scored, *, shifted: bool) -> None:
        ids, even = identifiers(events.ids), {}
        w = event_weights(events.weights, len(ids))
        if events.features is not None and (self.gate or self.conformal in LEARNT_WIDTHS or shifted):
            even = {f"column {i} of the features": x for i, x in enumerate(matrix(events.features, "features").T)}
        if events.categories is not None and self.conformal:
            even["the categories"] = group_names(events.categories, "categories", len(ids)).astype(str)
        if events.slices and self.conformal:
            masks = slice_masks(events.slices, list(events.slices), len(ids)).T
            even |= {f"the slice {name!r}": mask for name, mask in zip(events.slices, masks, strict=True)}
        require_odd("scores", finite(events.scores, "scores"), w, even, ids)
        if self.conformal == "quantile":
            band = matrix(events.column("quantiles", "The score 'quantile'"), "quantiles")
            require_odd("midpoints of the quantiles", band.mean(axis=1), w, even, ids)

    def _shares(self) -> dict[Role, float]:
        calibrated = self.calibration or (self.conformal in LEARNT_WIDTHS and self.width_from == "calibrate")
        steps: dict[Role, str | bool | None] = {"calibrate": calibrated, "gate": self.gate, "conformal": self.conformal}
        return {role: self.held_out for role, step in steps.items() if step} | {"test": self.test}

    def _with_calibration(self, fitted: FittedPipeline, parts: _Parts) -> FittedPipeline:
        if self.calibration is None:
            return fitted
        part = parts("calibrate")
        targets = part.column("targets", "Calibration")
        # Oddness is judged on all events, and not again on this part of them.
        calibration = Calibration.fit(
            part.scores, targets, part.weights, kind=self.kind, method=self.calibration, bins=self.bins, symmetric=False
        )
        return replace(fitted, calibration=calibration)

    def _with_gate(self, fitted: FittedPipeline, parts: _Parts) -> FittedPipeline:
        if self.gate is None:
            return fitted
        known, part = parts("train"), parts("gate")
        classes = known.targets if self.kind in CLASSIFIERS else None
        features = gate_inputs(known, self.gate)
        novelty = Novelty.fit(features, known.weights, method=self.gate, classes=classes, seed=self.seed)
        gate = Gate.fit(novelty(gate_inputs(part, self.gate)), part.weights, efficiency=self.efficiency)
        return replace(fitted, novelty=novelty, gate=gate)

    def _with_band(self, fitted: FittedPipeline, parts: _Parts) -> FittedPipeline:
        if self.conformal not in LEARNT_WIDTHS:
            return fitted
        part, odd = parts(self.width_from), self.kind == "odd"
        scores = fitted.calibrated(part)
        targets = finite(part.column("targets", "The conformal step"), "targets")
        w = event_weights(part.weights, len(scores))
        # The errors of an odd score on CP-symmetric events have no skew, and a shift would break the mirror.
        cl = level(self.cl) if self.conformal == "shortest" and not odd else None
        inputs = band_inputs(part, scores, self.kind, features=part.features is not None)
        learnt = ErrorBand.fit(*inputs, targets - scores, w, cl)
        if cl is None or part.quantiles is None:
            return replace(fitted, scale=learnt)
        own = QuantileBand.fit(scores, quantile_pairs(part), targets, w, cl)
        bands = own(scores, quantile_pairs(part)), (scores, learnt(*inputs))
        first, second = (mean_width(targets - centre, size, w, cl) for centre, size in bands)
        return replace(fitted, scale=own if first <= second else learnt)

    def _with_ratio(self, fitted: FittedPipeline, parts: _Parts, shift_to: Scored | None) -> FittedPipeline:
        if self.conformal is None or shift_to is None:
            return fitted
        source = parts("train")
        old, new = (sample.column("features", "A density ratio") for sample in (source, shift_to))
        return replace(fitted, ratio=DensityRatio.fit(old, new, source.weights, shift_to.weights))

    def _with_conformal(self, fitted: FittedPipeline, parts: _Parts, *, halves: bool) -> FittedPipeline:
        if self.conformal is None:
            return fitted
        score, events = "normalized" if self.conformal == "shortest" else self.conformal, parts("conformal")
        fit: Callable[..., ConformalIntervals | ConformalSets] = ConformalIntervals.fit
        if self.kind in CLASSIFIERS:
            fit = partial(ConformalSets.fit, by_class=self.by_class)

        def fitted_on(some: Scored) -> ConformalIntervals | ConformalSets:
            predictions, options = fitted.conformal_inputs(some, fitted.calibrated(some), score)
            targets = some.column("targets", "The conformal step")
            return fit(predictions, targets, some.weights, cl=self.cl, score=score, **options)

        passed, first = ~fitted.gated(events), in_first_half(events.ids, self.seed)
        if not halves:
            return replace(fitted, conformal=fitted_on(events[passed]))
        return replace(
            fitted, conformal=fitted_on(events[passed & ~first]), other_half=fitted_on(events[passed & first])
        )


def _part(events: Scored, roles: NDArray[np.str_], role: Role) -> Scored:
    if not (roles == role).any():
        raise InputError(f"No event has the role {role!r}; add events, or hold out a larger share.")
    return events[roles == role]


def _refuse_leaks(served: dict[Role, NDArray[np.uint64]]) -> None:
    for (first, a), (second, b) in combinations([(role, distinct(ids)) for role, ids in served.items()], 2):
        shared = np.intersect1d(a, b, assume_unique=True)
        if len(shared):
            raise InputError(
                f"{len(shared)} events, first the id {shared[0]}, have both roles {first!r} and {second!r}, "
                "which voids the guarantees. Give each event one role, and train only on the role 'train'."
            )
