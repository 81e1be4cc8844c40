"""The events of several samples as one set of columns, for fitting and checking a chain."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.events import EventSample
from hepuq.uncertainty import uniforms
from hepuq.workflow._training.examples import Target, targets

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Rows:
    """Some rows of each of several samples."""

    samples: tuple[EventSample, ...]
    rows: tuple[NDArray[np.intp], ...]

    @classmethod
    def of(
        cls,
        samples: Iterable[EventSample],
        most: int,
        where: Callable[[NDArray[np.uint64]], NDArray[np.bool_]] | None = None,
    ) -> "Rows":
        """The events whose hash passes `where`, thinned to about `most`. All samples are thinned alike."""
        chosen = tuple(samples)
        hashes = [sample.nominal["hash"] for sample in chosen]
        rows = [np.flatnonzero(where(column)) if where else np.arange(len(column)) for column in hashes]
        share = most / max(sum(map(len, rows)), 1)
        return cls(chosen, tuple(r[uniforms(column[r], 0) < share] for r, column in zip(rows, hashes, strict=True)))

    def __len__(self) -> int:
        return sum(map(len, self.rows))

    def gather(self, column: Callable[[EventSample], NDArray[Any]]) -> NDArray[Any]:
        """These rows of a column that is given for each whole sample."""
        return np.concatenate([column(sample)[rows] for sample, rows in zip(self.samples, self.rows, strict=True)])

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.gather(lambda sample: sample.nominal[name])

    def columns(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        return {name: self[name] for name in names}

    @property
    def weights(self) -> NDArray[np.float64]:
        return self.gather(lambda sample: sample.nominal["terms"][:, 0])

    @property
    def sample_names(self) -> NDArray[np.str_]:
        return np.repeat([sample.name for sample in self.samples], [len(rows) for rows in self.rows])

    def truth(self, target: Target) -> NDArray[np.float64]:
        """What the first output estimates; zeros for an expression that estimates nothing."""
        if not target.outputs:
            return np.zeros(len(self))
        return self.gather(lambda sample: targets(target, sample, slice(None))[:, 0])
