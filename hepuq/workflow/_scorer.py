"""One observable as a function of the events: its expression or networks, then its uncertainty steps."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from hepuq.config import Config
from hepuq.events import Columns, Request, Wanted
from hepuq.workflow._cache import CHECKSUMS
from hepuq.workflow._model_uncertainty.stored import Spread
from hepuq.workflow._stored_hooks import check_backbone
from hepuq.workflow._training.trained import Trained
from hepuq.workflow._uncertainty.stored import Chain

_PARTS: dict[str, Any] = {"networks": Trained, "chain": Chain, "spread": Spread}


def request(config: Config) -> Request:
    given = {name: observable.expression for name, observable in config.observables.items()}
    return Request(tuple(Wanted(text, ("observables", name, "expression")) for name, text in given.items() if text))


@dataclass(frozen=True)
class Scorer:
    """A run and `hepuq apply` score events through this alone, so they cannot disagree."""

    name: str
    expression: str | None
    declared_parity: Literal["odd", "even", "none"] | None
    networks: Trained | None = None
    chain: Chain | None = None
    spread: Spread | None = None

    @classmethod
    def of(cls, config: Config, name: str, **parts: Any) -> Self:
        return cls(name, config.observables[name].expression, config.observables[name].parity, **parts)

    @classmethod
    def restored(cls, config: Config, name: str, folder: Path, places: Mapping[str, str]) -> Self:
        """From a run folder, and what `store` returned."""
        scorer = cls.of(config, name, **{part: _PARTS[part].load(folder / place) for part, place in places.items()})
        for part in (scorer.networks, scorer.spread):
            check_backbone(part, config.observables[name].network.module)
        return scorer

    @property
    def parity(self) -> Literal["odd", "even", "none"]:
        return self.networks.parity if self.networks else self.declared_parity or "none"

    @property
    def fallback(self) -> str | None:
        return self.chain.fallback if self.chain else None

    @property
    def places(self) -> dict[str, str]:
        """Where each fitted part goes in the run folder. The names are hashes of all that the parts depend on."""
        return {part: f"models/{getattr(self, part).folder.name}" for part in _PARTS if getattr(self, part)}

    def store(self, folder: Path) -> None:
        for part, place in self.places.items():
            shutil.copytree(
                getattr(self, part).folder, folder / place, ignore=shutil.ignore_patterns(CHECKSUMS), dirs_exist_ok=True
            )

    def __call__(self, columns: Mapping[str, NDArray[Any]]) -> Columns:
        """`outputs` are all that the network gives, `raw` the one to histogram, and `score` that after calibration."""
        if self.networks is None:
            outputs, primary = np.asarray(columns[f"value/{self.expression}"], float)[:, None], 0
        else:
            outputs = self.networks.score(columns[f"inputs/{self.name}"], columns["hash"])
            primary = self.networks.primary
        scored = {"outputs": outputs, "raw": outputs[:, primary], "score": outputs[:, primary]}
        if self.chain is not None:
            scored |= self.chain.apply(outputs, columns)
        if self.spread is not None:
            scored |= self.spread.columns(columns[f"inputs/{self.name}"], columns["hash"])
        return scored
