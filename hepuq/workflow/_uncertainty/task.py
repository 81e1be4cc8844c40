"""All that an observable's safeguards depend on, and the events that they are fitted and checked on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hepuq.config import Observable
from hepuq.core import InputError
from hepuq.events import Columns, EventSample, Role, SelectedEvents, Splits, named_samples
from hepuq.models import Target, Trained, one_thread, targets
from hepuq.uncertainty import ConformalMethod, Fallback, Floats, Pipeline, PipelineInputs, matched_ratios, uniforms
from hepuq.workflow._run import Run
from hepuq.workflow._training.examples import splits_of
from hepuq.workflow._uncertainty.options import estimated_by, pipeline_of

# More events than these would change the numbers by less than they cost in memory.
MOST: dict[Role, int] = {"train": 50_000, "calibrate": 500_000, "gate": 500_000, "conformal": 200_000}


class Rows:
    """The events of several samples whose hash passes `where`, all thinned alike to about `most`."""

    def __init__(
        self,
        samples: Iterable[EventSample],
        most: int,
        where: Callable[[NDArray[np.uint64]], NDArray[np.bool_]] | None = None,
    ) -> None:
        self.samples = tuple(samples)
        hashes = [sample.nominal["hash"] for sample in self.samples]
        rows = [np.flatnonzero(where(column)) if where else np.arange(len(column)) for column in hashes]
        share = most / max(sum(map(len, rows)), 1)
        self.rows = [some[uniforms(column[some], 0) < share] for some, column in zip(rows, hashes, strict=True)]

    def gather(self, column: Callable[[EventSample], NDArray[Any]]) -> NDArray[Any]:
        """These rows of a column that is given for each whole sample."""
        return np.concatenate([column(sample)[rows] for sample, rows in zip(self.samples, self.rows, strict=True)])

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.gather(lambda sample: sample.nominal[name])

    def weighted(self, names: Iterable[str]) -> tuple[Columns, Floats]:
        """These columns, and the nominal weights."""
        return {name: self[name] for name in names}, self.gather(EventSample.weight)

    def slopes(self, target: Target) -> Floats:
        """Of the weights, with respect to a score's first parameter."""
        return self.gather(lambda sample: sample.slope(target.outputs[0]))

    def truth(self, target: Target, scores: Floats | None = None, *, odd: bool = False) -> Floats:
        """What the first output estimates; zeros for an expression that estimates nothing.

        Where slopes and weights are on different events, only a stand-in that has the right mean in any range of the
        `scores` exists, and without those nothing.
        """
        if target.units and scores is not None:
            return matched_ratios(scores, self.gather(EventSample.weight), self.slopes(target), odd=odd)
        if target.units or not target.outputs:
            return np.zeros(sum(map(len, self.rows)))
        return self.gather(lambda sample: targets(target, sample, slice(None))[:, 0])


@dataclass(frozen=True)
class SafeguardTask:
    observable: Observable
    inputs: PipelineInputs
    pipeline: Pipeline
    target: Target
    splits: Splits
    samples: tuple[EventSample, ...]
    shift_to: tuple[EventSample, ...]
    trained: Trained | None

    @classmethod
    def of(cls, run: Run, events: SelectedEvents, name: str, trained: Trained | None) -> Self:
        observable, target = run.config.observables[name], estimated_by(run.config, events, name)
        if not target.samples:
            raise InputError("A gate is fitted on simulation, and there is none.", ("observables", name, "gate"))
        odd = (trained.parity if trained else observable.parity) == "odd"
        conformal = observable.conformal
        inputs = PipelineInputs(
            name,
            "logit" if target.kind == "classifier" else "odd" if odd else "value",
            trained.primary if trained else 0,
            target.outputs if target.kind == "classifier" else (),
            events.layouts.get(name),
            conformal.categories if conformal else None,
        )
        shifted = named_samples([conformal.shift_to] if conformal and conformal.shift_to else [], run.config.processes)
        pipeline = pipeline_of(observable, inputs.kind, run.seed("chain", name))
        samples, shift_to = (tuple(events.samples[sample] for sample in names) for names in (target.samples, shifted))
        return cls(observable, inputs, pipeline, target, splits_of(observable), samples, shift_to, trained)

    @property
    def model(self) -> str:
        """Changes whenever the networks or the expression do, and so resets every threshold."""
        return self.trained.folder.name.removeprefix("networks-") if self.trained else str(self.observable.expression)

    @property
    def identity(self) -> list[Any]:
        keys = [[sample.key for sample in group] for group in (self.samples, self.shift_to)]
        return [
            self.model,
            self.inputs,
            self.pipeline,
            self.target,
            self.splits,
            self.fallback,
            self.observable.conformal,
            keys,
        ]

    @property
    def method(self) -> ConformalMethod | None:
        return self.observable.conformal.chosen_method if self.observable.conformal else None

    @property
    def fallback(self) -> Fallback | None:
        return self.observable.gate.fallback if self.observable.gate else None

    @property
    def needs(self) -> list[str]:
        return self.inputs.needs + ([] if self.trained else [f"value/{self.observable.expression}"])

    @property
    def hashes(self) -> NDArray[np.uint64]:
        return np.concatenate([sample.nominal["hash"] for sample in self.samples])

    def outputs(self, columns: Columns, fold: int | None = None) -> Floats:
        """From the network of `fold`, or of each event's own fold."""
        if self.trained is None:
            return np.asarray(columns[f"value/{self.observable.expression}"], dtype=np.float64)[:, None]
        if fold is None:
            return self.trained.score(columns[self.inputs.column], columns["hash"])
        return outputs_of_fold(self.trained, columns[self.inputs.column], fold)


def outputs_of_fold(trained: Trained, x: Floats, fold: int) -> Floats:
    """From one fold's network, whichever fold the events are in."""
    with one_thread():
        return trained.loss.predict(trained.networks[fold].score(x))
