"""An observable's model uncertainty: one posterior for each fold, in a folder that needs nothing else."""

import copy
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from hepuq import models
from hepuq.core import Hook, check_version, read_json, warn, write_json
from hepuq.events import PerFold
from hepuq.models import BACKBONE, Network, one_thread
from hepuq.uncertainty._arrays import Floats, Indices
from hepuq.uncertainty._model.posterior import WeightPosterior
from hepuq.uncertainty._model.predictive import Predictive
from hepuq.uncertainty._model.shallow_draws import SHALLOW
from hepuq.uncertainty._model.staged import Frozen, batches

_FORMAT_VERSION = 1
_COLUMNS = ("posterior_mean", "epistemic", "aleatoric")
_EVENTS_AT_ONCE = 8192


class ImageFeatures:
    """A network's features on every image of an event, for a shallow network that is to have the same symmetry."""

    def __init__(self, network: Network) -> None:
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


def with_one_output(network: Network, x: Floats, values: Floats) -> Network:
    """A copy of the network with the one row in its last layer that comes nearest to `values` on the events `x`."""
    features, biased = network.embedding(x), network.head.bias is not None
    design = np.c_[features, np.ones(len(x))] if biased else features
    row = torch.tensor(np.linalg.lstsq(design, values, rcond=1e-6)[0])
    single = copy.deepcopy(network)
    single.outputs, single.body.head = 1, torch.nn.utils.skip_init(torch.nn.Linear, features.shape[1], 1, bias=biased)
    single.head.load_state_dict({"weight": row[None, : features.shape[1]]} | ({"bias": row[-1:]} if biased else {}))
    return single


@dataclass(frozen=True)
class FoldPosterior:
    """A posterior, and the network whose inputs it takes."""

    network: Network
    posterior: WeightPosterior

    def save(self, folder: Path) -> None:
        models.save(self.network, folder)
        self.posterior.save(folder)

    @classmethod
    def load(cls, folder: Path, backbone: Hook | None) -> Self:
        network = models.load(folder, backbone)
        return cls(network, WeightPosterior.load(folder, network))

    def predict(self, x: Floats) -> Predictive:
        x = self.network.extended(x)
        return self.posterior.predict(ImageFeatures(self.network)(x) if self.posterior.method in SHALLOW else x)


@dataclass(frozen=True)
class NetworkPosteriors:
    """The posteriors of the folds of one learnt observable."""

    posteriors: PerFold[FoldPosterior]
    backbone: str | None
    """The name of the user's function in the folder's `backbone.py`."""
    valid: bool

    @staticmethod
    def gather(folder: Path, name: str, folds: Sequence[Path], backbone: Hook | None, problems: Sequence[str]) -> None:
        """Copy the saved `FoldPosterior` of each fold into `folder`, for `load`."""
        PerFold.save(folder, folds, shutil.copytree)
        if backbone:
            (folder / BACKBONE).write_bytes(backbone.source)
        description = {"name": name, "folds": len(folds), "backbone": backbone and backbone.name, "problems": problems}
        write_json(folder / "spread.json", {"format_version": _FORMAT_VERSION, **description})

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / "spread.json")
        check_version(stored, _FORMAT_VERSION, folder)
        if stored["problems"]:
            warn(
                f"The model uncertainty of '{stored['name']}' is not valid: {'; '.join(stored['problems'])}. Its "
                "columns are NaN. Choose another method or, for a sampler, raise its `samples` or `steps`."
            )
        load = partial(FoldPosterior.load, backbone=stored["backbone"] and Hook(folder / BACKBONE, stored["backbone"]))
        return cls(PerFold(folder, stored["folds"], load), stored["backbone"], not stored["problems"])

    @property
    def folder(self) -> Path:
        return self.posteriors.folder

    def columns(self, x: Floats, hashes: NDArray[np.uint64]) -> dict[str, Floats]:
        """What is written for each event: NaN unless the posterior of every fold is valid."""
        return self.apply(x, hashes) if self.valid else {name: np.full(len(x), np.nan) for name in _COLUMNS}

    def apply(self, x: Floats, hashes: NDArray[np.uint64]) -> dict[str, Floats]:
        """Each event by the posterior of its fold. A classifier gives the mean of its first class."""

        def of_fold(posterior: FoldPosterior, rows: Indices) -> dict[str, Floats]:
            found = (posterior.predict(x[some]) for some in batches(rows, _EVENTS_AT_ONCE))
            parts = [
                (one.mean if one.mean.ndim == 1 else one.mean[:, 0], one.epistemic, one.aleatoric) for one in found
            ]
            return dict(zip(_COLUMNS, np.concatenate(parts, axis=1), strict=True))

        with one_thread():
            return self.posteriors.apply(hashes, of_fold)
