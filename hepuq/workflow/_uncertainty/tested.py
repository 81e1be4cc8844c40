"""The scored events of an observable's training samples, with their truth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.symmetry import KINEMATICS
from hepuq.workflow._scoring import Scores
from hepuq.workflow._uncertainty.events import Rows
from hepuq.workflow._uncertainty.fitting import ChainTask, check_few_values
from hepuq.workflow._uncertainty.stored import Floats

MOST_EVENTS = 1_000_000


@dataclass(frozen=True)
class Tested:
    """`tested[name]` is a column of the scores."""

    task: ChainTask
    rows: Rows
    scores: Scores

    @classmethod
    def of(cls, task: ChainTask, scores: Scores) -> "Tested":
        return cls(task, Rows.of(task.samples, MOST_EVENTS), scores)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.rows.gather(lambda sample: self.scores.column(self.task.reading.name, sample.name, name))

    @cached_property
    def weights(self) -> Floats:
        return self.rows.weights

    @cached_property
    def truth(self) -> Floats:
        return self.rows.truth(self.task.target)

    @cached_property
    def passed(self) -> NDArray[np.bool_]:
        return ~self["gated"] if self.task.observable.gate else np.ones(len(self.rows), dtype=bool)

    @cached_property
    def kinematics(self) -> dict[str, Floats]:
        """The largest pT and the joint mass of the visible input objects."""
        layout = self.task.reading.layout
        visible = [slots for slots in layout.objects if not slots.transverse] if layout else []
        if not (layout and visible):
            return {}
        x = self.rows[self.task.reading.inputs]
        blocks = [x[:, layout.span(s.name)].reshape(len(x), s.count, -1)[..., : len(KINEMATICS)] for s in visible]
        _, px, py, pz, mass, _ = np.concatenate(blocks, axis=1).T
        energy = np.sqrt(px**2 + py**2 + pz**2 + mass**2).sum(axis=0)
        square = energy**2 - sum(component.sum(axis=0) ** 2 for component in (px, py, pz))
        return {"Leading pT [GeV]": np.hypot(px, py).max(axis=0), "Visible mass [GeV]": np.sqrt(square.clip(0))}

    @cached_property
    def declared_groups(self) -> list[NDArray[np.str_]]:
        """Each event's label under `groups` and under the Mondrian categories."""
        found = []
        for text in dict.fromkeys(filter(None, (self.task.observable.groups, self.task.reading.categories))):
            values = self.rows[f"value/{text}"].astype(np.float64)
            check_few_values(values, ("observables", self.task.reading.name, "groups"))
            distinct, group = np.unique(values, return_inverse=True)
            found.append(np.array([f"{text} = {value:g}" for value in distinct])[group])
        return found
