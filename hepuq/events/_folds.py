"""Which events each fold's model may see, and for what. All of it follows from the event hash."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Role = Literal["stop", "calibrate", "gate", "conformal", "train", "test"]
HELD_OUT: tuple[Role, ...] = get_args(Role)[:4]


@dataclass(frozen=True)
class Splits:
    """An event is scored by the model of its own fold, and serves every other fold in exactly one role.

    The fractions are of the events outside a fold. What they leave is for training.
    """

    folds: int
    stop: float
    calibrate: float = 0.0
    gate: float = 0.0
    conformal: float = 0.0

    def fold(self, hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
        return fold_of(hashes, self.folds)

    def mask(self, hashes: NDArray[np.uint64], fold: int, role: Role) -> NDArray[np.bool_]:
        """The events that have this role for the model of this fold."""
        own = self.fold(hashes) == fold
        if role == "test":
            return own
        position = (hashes >> np.uint64(32)) / 2.0**32
        index = np.searchsorted(np.cumsum([getattr(self, name) for name in HELD_OUT]), position, side="right")
        return ~own & (index == get_args(Role).index(role))


def fold_of(hashes: NDArray[np.uint64], folds: int) -> NDArray[np.int64]:
    return (hashes % np.uint64(folds)).astype(np.int64)


def half_of(hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
    """0 or 1, from a bit of the hash that folds and roles hardly depend on."""
    return ((hashes >> np.uint64(20)) & np.uint64(1)).astype(np.int64)
