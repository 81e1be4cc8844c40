"""A learnt observable: one network for each fold, in a folder that needs nothing else."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray

from hepuq import models
from hepuq.core import Hook, check_version, read_json
from hepuq.events import Splits
from hepuq.models import Loss
from hepuq.workflow._training.examples import Kind

FORMAT_VERSION = 1
BACKBONE = "backbone.py"


@dataclass(frozen=True)
class Trained:
    """It holds only a path and a description, so it can be sent to workers."""

    folder: Path
    kind: Kind
    parity: Literal["odd", "even", "none"]
    """How the outputs behave under the imposed maps."""
    outputs: tuple[str, ...]
    """Coefficients, classes or quantiles."""
    quantiles: tuple[float, ...]
    splits: Splits
    backbone: str | None = None
    """The name of the user's function in the folder's `backbone.py`. It runs when the networks are first used."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / "trained.json")
        check_version(stored, FORMAT_VERSION, folder)
        outputs, quantiles, splits = tuple(stored["outputs"]), tuple(stored["quantiles"]), Splits(**stored["splits"])
        return cls(folder, stored["kind"], stored["parity"], outputs, quantiles, splits, stored["backbone"])

    @functools.cached_property
    def networks(self) -> tuple[models.Network, ...]:
        """By fold."""
        backbone = Hook(self.folder / BACKBONE, self.backbone) if self.backbone else None
        return tuple(models.load(self.folder / f"fold{fold}", backbone) for fold in range(self.splits.folds))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "networks"}

    @property
    def loss(self) -> Loss:
        return loss_of(self.kind, self.quantiles)

    @property
    def primary(self) -> int:
        """The output that is histogrammed."""
        return primary_of(self.quantiles)

    @property
    def summary(self) -> dict[str, Any]:
        """Training curves and out-of-fold performance, as they go under `networks` in results.json."""
        return read_json(self.folder / "summary.json")

    def score(self, x: NDArray[np.float64], hashes: NDArray[np.uint64]) -> NDArray[np.float64]:
        """Values, probabilities or quantiles (events, outputs), each event by the one network of its fold."""
        folds, outputs = self.splits.fold(hashes), np.empty((len(x), len(self.outputs)))
        with one_thread():
            for fold, network in enumerate(self.networks):
                outputs[folds == fold] = network.score(x[folds == fold])
        return self.loss.predict(outputs)


def loss_of(kind: Kind, quantiles: tuple[float, ...], label_smoothing: float = 0.0) -> Loss:
    if kind == "classifier":
        return models.CrossEntropy(label_smoothing)
    return models.Pinball(quantiles) if quantiles else models.SquaredError()


def primary_of(quantiles: tuple[float, ...]) -> int:
    return int(np.argmin(np.abs(np.array(quantiles or [0.5]) - 0.5)))


@contextmanager
def one_thread() -> Iterator[None]:
    """The order of a sum, and so its rounding, depends on the number of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
