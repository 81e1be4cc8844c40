"""An observable's calibration, gate and conformal step: one set for each fold, in a folder that needs nothing else."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError, check_version, read_json
from hepuq.events import fold_of
from hepuq.symmetry import Layout
from hepuq.uncertainty import EvenFeatures, FittedPipeline, Kind, Scored, even_features
from hepuq.workflow._uncertainty.events import Columns

FORMAT_VERSION = 1
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Reading:
    """How an observable's outputs and the columns of its events become what a pipeline takes."""

    name: str
    kind: Kind
    primary: int
    """The output that is histogrammed."""
    classes: tuple[str, ...]
    layout: Layout | None
    categories: str | None
    """The expression of the Mondrian categories."""

    @property
    def inputs(self) -> str:
        return f"inputs/{self.name}"

    @property
    def needs(self) -> list[str]:
        """The columns that `scored` reads."""
        optional = {self.inputs: self.layout, f"value/{self.categories}": self.categories}
        return ["hash", *(name for name, used in optional.items() if used)]

    def scored(self, outputs: Floats, columns: Columns, *, features: bool = True) -> Scored:
        return Scored(
            columns["hash"],
            self.logits(outputs) if self.classes else outputs[:, self.primary],
            features=self.features(columns[self.inputs]).values if self.layout and features else None,
            categories=columns[f"value/{self.categories}"] if self.categories else None,
            quantiles=outputs[:, [0, -1]],
        )

    def features(self, x: Floats) -> EvenFeatures:
        """Of the objects; of the event features only where there are none.

        Event features are mostly derived from the objects and chosen for their sensitivity, so a gate on them would
        learn little more about an event, and cut the very tails that matter.
        """
        assert self.layout
        layout = Layout(self.layout.objects) if self.layout.objects else self.layout
        return even_features(layout, x[:, : layout.width])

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
class Chain:
    """It holds only a path and a description, so it can be sent to workers.

    Every learnt observable has one, if only for the reference that drift is measured against.
    """

    folder: Path
    reading: Reading
    folds: int
    """How many were fitted: 0 when the observable has none of the three steps."""
    fallback: Literal["flag", "drop", "bin"] | None

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / "chain.json")
        check_version(stored, FORMAT_VERSION, folder)
        reading = stored["reading"]
        layout = reading["layout"] and Layout.from_json(reading["layout"])
        reading = Reading(**reading | {"classes": tuple(reading["classes"]), "layout": layout})
        return cls(folder, reading, stored["folds"], stored["fallback"])

    @functools.cached_property
    def pipelines(self) -> tuple[FittedPipeline, ...]:
        """By fold."""
        return tuple(FittedPipeline.load(self.folder / f"fold{fold}") for fold in range(self.folds))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "pipelines"}

    def apply(self, outputs: Floats, columns: Columns) -> dict[str, NDArray[Any]]:
        """Each event through the steps of its own fold. `outputs` is (events, outputs).

        The result has `score`; with a gate `gated` and `gate_score`; with a conformal step `lower` and `upper`, or
        `in_set_<class>`; with `shift_to` the `density_ratio`; and for a calibrated classifier of more than two classes
        `probability_<class>`.
        """
        result = {"score": np.array(outputs[:, self.reading.primary], dtype=np.float64)}
        fold = fold_of(columns["hash"], max(self.folds, 1))
        for index, pipeline in enumerate(self.pipelines):
            rows = np.flatnonzero(fold == index)
            part = {name: columns[name][rows] for name in self.reading.needs}
            features = bool(pipeline.novelty or pipeline.scale or pipeline.ratio)
            for name, values in self._assessed(pipeline, self.reading.scored(outputs[rows], part, features=features)):
                result.setdefault(name, np.empty(len(outputs), values.dtype))[rows] = values
        return result

    def _assessed(self, pipeline: FittedPipeline, events: Scored) -> list[tuple[str, NDArray[Any]]]:
        answer, classes = pipeline.assess(events), self.reading.classes
        found: list[tuple[str, NDArray[Any]]] = []
        if pipeline.calibration and len(classes) > 2:
            found += [("score", answer.scores[:, 0])]
            found += [(f"probability_{name}", column) for name, column in zip(classes, answer.scores.T, strict=True)]
        elif pipeline.calibration:
            found += [("score", answer.scores)]
        if answer.gate_scores is not None:
            found += [("gated", answer.gated), ("gate_score", answer.gate_scores)]
        if answer.intervals:
            found += [("lower", answer.intervals.lower), ("upper", answer.intervals.upper)]
        if answer.sets:
            members = answer.sets.members[:, ::-1] if len(classes) == 2 else answer.sets.members
            found += [(f"in_set_{name}", column) for name, column in zip(classes, members.T, strict=True)]
        if pipeline.ratio:
            found += [("density_ratio", pipeline.ratio(events.column("features", "A density ratio")))]
        return found
