"""An observable's model uncertainty: one posterior for each fold, in a folder that needs nothing else."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from hepuq import models
from hepuq.config import SHALLOW
from hepuq.core import Hook, check_version, read_json, warn
from hepuq.events import fold_of
from hepuq.uncertainty import Floats, Frozen, Predictive, WeightPosterior, batches
from hepuq.workflow._training.trained import BACKBONE, one_thread

FORMAT_VERSION = 1
COLUMNS = ("posterior_mean", "epistemic", "aleatoric")
_EVENTS_AT_ONCE = 8192


class Images:
    """A network's features on every image of an event, for a shallow network that is to have the same symmetry."""

    def __init__(self, network: models.Network) -> None:
        self._frozen = Frozen(network)
        signs = np.sign(network.body.signs.numpy().ravel())
        # The network itself needs no mirror images: it is odd or even in the mirror-odd features by its form.
        self._flips = [np.ones(len(network.feature_names))]
        if network.architecture.mirrored:
            self._flips.append(np.array([-1.0 if column.odd else 1.0 for column in network.features.columns]))
            signs = np.concatenate([signs, -signs if network.parity == "odd" else signs])
        self.signs = [int(sign) for sign in signs]

    def __call__(self, x: Floats) -> Floats:
        features = torch.cat([self._frozen.prepare(part) for part in batches(x)]).numpy()
        return np.concatenate([features * flip for flip in self._flips], axis=1)


@dataclass(frozen=True)
class FoldPosterior:
    """A posterior, and the network whose inputs it takes."""

    network: models.Network
    posterior: WeightPosterior

    def save(self, folder: Path) -> None:
        models.save(self.network, folder)
        self.posterior.save(folder)

    @classmethod
    def load(cls, folder: Path, backbone: Hook | None) -> Self:
        network = models.load(folder, backbone)
        return cls(network, WeightPosterior.load(folder, network))

    def predict(self, x: Floats) -> Predictive:
        return self.posterior.predict(Images(self.network)(x) if self.posterior.method in SHALLOW else x)


@dataclass(frozen=True)
class Spread:
    """It holds only a path and a description, so it can be sent to workers."""

    folder: Path
    folds: int
    backbone: str | None
    """The name of the user's function in the folder's `backbone.py`."""
    valid: bool

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / "spread.json")
        check_version(stored, FORMAT_VERSION, folder)
        if stored["problems"]:
            warn(
                f"The model uncertainty of '{stored['name']}' is not valid: {'; '.join(stored['problems'])}. Its "
                "columns are NaN. Raise its `samples` or `steps`, or choose another method."
            )
        return cls(folder, stored["folds"], stored["backbone"], not stored["problems"])

    @functools.cached_property
    def posteriors(self) -> tuple[FoldPosterior, ...]:
        """By fold."""
        backbone = Hook(self.folder / BACKBONE, self.backbone) if self.backbone else None
        return tuple(FoldPosterior.load(self.folder / f"fold{fold}", backbone) for fold in range(self.folds))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "posteriors"}

    @property
    def summary(self) -> dict[str, Any]:
        """What goes under `model_uncertainty` in results.json."""
        return read_json(self.folder / "summary.json")

    def columns(self, x: Floats, hashes: NDArray[np.uint64]) -> dict[str, Floats]:
        """What is written for each event: NaN unless the posterior of every fold is valid."""
        return self.apply(x, hashes) if self.valid else {name: np.full(len(x), np.nan) for name in COLUMNS}

    def apply(self, x: Floats, hashes: NDArray[np.uint64]) -> dict[str, Floats]:
        """The `COLUMNS`, each event by the posterior of its fold. A classifier gives the mean of its first class."""
        folds, values = fold_of(hashes, self.folds), np.empty((len(COLUMNS), len(x)))
        with one_thread():
            for fold, posterior in enumerate(self.posteriors):
                for rows in batches(np.flatnonzero(folds == fold), _EVENTS_AT_ONCE):
                    found = posterior.predict(x[rows])
                    mean = found.mean if found.mean.ndim == 1 else found.mean[:, 0]
                    values[:, rows] = mean, found.epistemic, found.aleatoric
        return dict(zip(COLUMNS, values, strict=True))
