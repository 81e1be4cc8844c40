"""An observable's calibration, gate and conformal step: one set for each fold, in a folder that needs nothing else."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError, check_version, from_json, read_json, write_json
from hepuq.events import Columns, PerFold
from hepuq.symmetry import Layout
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._calibration.maps import Kind
from hepuq.uncertainty._conformal.intervals import Intervals
from hepuq.uncertainty._conformal.sets import Sets
from hepuq.uncertainty._gates.even_features import EvenFeatures, even_features
from hepuq.uncertainty._pipeline.cross_validated import CrossValidated
from hepuq.uncertainty._pipeline.fitted import FittedPipeline, Scored
from hepuq.uncertainty._pipeline.slicing import Axis, kinematics

_FORMAT_VERSION = 2
_CV_PLUS = "cv_plus"
Fallback = Literal["flag", "drop", "bin"]
ConformalMethod = Literal["within_fold", "split", "cv+"]


@dataclass(frozen=True)
class PipelineInputs:
    """How an observable's outputs and the columns of its events become what a pipeline takes."""

    name: str
    kind: Kind
    primary: int
    """The output that is histogrammed."""
    classes: tuple[str, ...]
    layout: Layout | None
    categories: str | None
    """The expression of the Mondrian categories."""
    slices: tuple[Axis, ...] = ()

    @property
    def column(self) -> str:
        """The column that `layout` describes."""
        return f"inputs/{self.name}"

    @property
    def needs(self) -> list[str]:
        """The columns that `scored` reads."""
        optional = {self.column: self.layout, f"value/{self.categories}": self.categories}
        optional |= {f"value/{axis.name}": axis.name for axis in self.slices if axis.source == "expression"}
        return ["hash", *(name for name, used in optional.items() if used)]

    def quantities(self, raw: Floats, columns: Columns, axes: Iterable[Axis]) -> dict[Axis, Floats]:
        """Each event's place along the `axes`. `raw` is its score before any calibration."""
        axes = list(axes)
        known = self.kinematics(columns) if any(axis.source == "kinematics" for axis in axes) else {}

        def along(axis: Axis) -> Floats:
            if axis.source == "score":
                return np.abs(raw) if self.kind == "odd" else raw
            return known[axis.name] if axis.source == "kinematics" else columns[f"value/{axis.name}"].astype(np.float64)

        return {axis: along(axis) for axis in axes}

    def kinematics(self, columns: Columns) -> dict[str, Floats]:
        return kinematics(self.layout, columns[self.column]) if self.layout else {}

    def scored(self, outputs: Floats, columns: Columns, *, features: bool = True) -> Scored:
        along = self.quantities(outputs[:, self.primary], columns, self.slices)
        slices = {label: rows for axis, values in along.items() for label, rows in axis.ranges(values).items()}
        return Scored(
            columns["hash"],
            self.logits(outputs) if self.classes else outputs[:, self.primary],
            features=self.features(columns).values if self.layout and features else None,
            categories=columns[f"value/{self.categories}"] if self.categories else None,
            quantiles=outputs[:, [0, -1]],
            slices=slices or None,
        )

    def features(self, columns: Columns) -> EvenFeatures:
        """Of the objects; of the event features only where there are none.

        Event features are mostly derived from the objects and chosen for their sensitivity, so a gate on them would
        learn little more about an event, and cut the very tails that matter.
        """
        assert self.layout
        layout = Layout(self.layout.objects) if self.layout.objects else self.layout
        return even_features(layout, columns[self.column][:, : layout.width])

    def unscored(self, columns: Columns) -> Scored:
        """With blank scores, for steps that only look at the inputs."""
        return self.scored(np.ones((len(columns["hash"]), max(len(self.classes), self.primary + 1))), columns)

    def logits(self, outputs: Floats) -> Floats:
        """Centred logits. Of two classes, the one logit of the first, so that it is the pipeline's class 1."""
        if ((outputs < 0) | (outputs > 1)).any():
            message = f"A probability lies between 0 and 1, but this runs from {outputs.min():g} to {outputs.max():g}."
            raise InputError(f"{message} Rescale the expression.", ("observables", self.name, "expression"))
        z = np.log(np.maximum(np.c_[outputs, 1 - outputs] if outputs.shape[1] == 1 else outputs, 1e-30))
        return z[:, 0] - z[:, 1] if len(self.classes) == 2 else z - z.mean(axis=1, keepdims=True)

    def targets(self, truth: Floats) -> Floats:
        """The truth in the pipeline's terms; see `logits`."""
        return 1 - truth if len(self.classes) == 2 else truth


@dataclass(frozen=True)
class Safeguards:
    """Every learnt observable has these, if only for the reference that drift is measured against."""

    inputs: PipelineInputs
    pipelines: PerFold[FittedPipeline]
    """Of no folds when the observable has none of the three steps."""
    fallback: Fallback | None

    @classmethod
    def create(
        cls, folder: Path, inputs: PipelineInputs, pipelines: Iterable[FittedPipeline], fallback: Fallback | None
    ) -> Self:
        """Store the pipeline of each fold."""
        PerFold.save(folder, fitted := list(pipelines), FittedPipeline.save)
        description = {"reading": inputs, "folds": len(fitted), "fallback": fallback}
        write_json(folder / "chain.json", {"format_version": _FORMAT_VERSION, **description})
        return cls.load(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / "chain.json")
        check_version(stored, _FORMAT_VERSION, folder)
        pipelines = PerFold(folder, stored["folds"], FittedPipeline.load)
        return cls(from_json(PipelineInputs, stored["reading"]), pipelines, stored["fallback"])

    @property
    def folder(self) -> Path:
        return self.pipelines.folder

    @cached_property
    def cv_plus(self) -> CrossValidated | None:
        return CrossValidated.load(self.folder / _CV_PLUS) if (self.folder / _CV_PLUS).exists() else None

    def store_cv_plus(self, folds: Iterable[Scored], seen: NDArray[np.uint64], cl: float) -> None:
        """See `CrossValidated.fit`."""
        CrossValidated.fit(self.pipelines.fitted, list(folds), seen, cl).save(self.folder / _CV_PLUS)

    @property
    def conformal_method(self) -> ConformalMethod:
        return "cv+" if self.cv_plus else "within_fold" if self.pipelines.fitted[0].other_half else "split"

    def with_cv_plus(self, applied: Columns, columns: Columns, outputs: Callable[[Floats, int], Floats]) -> Columns:
        """What `apply` gave, with CV+ for the events that no fold has seen and that pass the gate; see `cv_plus` in it.

        `outputs(inputs, fold)` are those of one fold's network. Without CV+ nothing changes.
        """
        if self.cv_plus is None:
            return applied
        new = self.cv_plus.is_new(columns["hash"]) & ~applied.get("gated", np.zeros(1, dtype=bool))
        part, pipelines = {name: columns[name][new] for name in self.inputs.needs}, self.pipelines.fitted
        features = self.inputs.features(part).values if pipelines[0].scale else None
        each = (outputs(part[self.inputs.column], fold) for fold in range(len(pipelines)))
        events = [replace(self.inputs.scored(own, part, features=False), features=features) for own in each]
        found = {**applied, "cv_plus": new}
        for name, values in self._named(self.cv_plus(pipelines, events)):
            found[name] = np.array(applied[name])
            found[name][new] = values
        return found

    def apply(self, outputs: Floats, columns: Columns) -> Columns:
        """Each event through the steps of its own fold. `outputs` is (events, outputs).

        The result has `score`; with a gate `gated` and `gate_score`; with a conformal step `lower` and `upper`, or
        `in_set_<class>`; with `shift_to` the `density_ratio`; and for a calibrated classifier of more than two classes
        `probability_<class>`.
        """

        def of_fold(pipeline: FittedPipeline, rows: NDArray[np.intp]) -> Columns:
            part = {name: columns[name][rows] for name in self.inputs.needs}
            features = bool(pipeline.novelty or pipeline.scale or pipeline.ratio)
            return dict(self._assessed(pipeline, self.inputs.scored(outputs[rows], part, features=features)))

        raw = np.array(outputs[:, self.inputs.primary], dtype=np.float64)
        return {"score": raw} | self.pipelines.apply(columns["hash"], of_fold)

    def _assessed(self, pipeline: FittedPipeline, events: Scored) -> Iterator[tuple[str, NDArray[Any]]]:
        answer, classes = pipeline.assess(events), self.inputs.classes
        if pipeline.calibration and len(classes) > 2:
            yield "score", answer.scores[:, 0]
            yield from zip((f"probability_{name}" for name in classes), answer.scores.T, strict=True)
        elif pipeline.calibration:
            yield "score", answer.scores
        if answer.gate_scores is not None:
            yield from (("gated", answer.gated), ("gate_score", answer.gate_scores))
        if found := answer.intervals or answer.sets:
            yield from self._named(found)
        if pipeline.ratio:
            yield "density_ratio", pipeline.ratio(events.column("features", "A density ratio"))

    def _named(self, found: Intervals | Sets) -> Iterable[tuple[str, NDArray[Any]]]:
        if isinstance(found, Intervals):
            return ("lower", found.lower), ("upper", found.upper)
        classes = self.inputs.classes
        members = found.members[:, ::-1] if len(classes) == 2 else found.members
        return zip((f"in_set_{name}" for name in classes), members.T, strict=True)
