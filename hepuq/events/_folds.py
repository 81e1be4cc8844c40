"""Which events each fold's model may see, and for what. All of it follows from the event hash."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

Role = Literal["stop", "calibrate", "gate", "conformal", "test", "train"]
ROLES: tuple[Role, ...] = get_args(Role)
HELD_OUT = ROLES[:4]
T = TypeVar("T")
S = TypeVar("S")


def role_index(position: NDArray[np.float64], shares: Mapping[Role, float]) -> NDArray[np.intp]:
    """Each event's place in `ROLES`, from its position in [0, 1). What the shares leave is for training.

    >>> [ROLES[i] for i in role_index(np.array([0.05, 0.15, 0.9]), {"stop": 0.1, "test": 0.2})]
    ['stop', 'test', 'train']
    """
    return np.searchsorted(np.cumsum([shares.get(role, 0.0) for role in ROLES[:-1]]), position, side="right")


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
        index = role_index((hashes >> np.uint64(32)) / 2.0**32, {name: getattr(self, name) for name in HELD_OUT})
        return ~own & (index == ROLES.index(role))


@dataclass(frozen=True)
class PerFold(Generic[T]):
    """One fitted thing for each fold, in the folders `fold0`, `fold1`, ... and loaded when first used.

    It is pickled without them, so it is cheap to send to workers.
    """

    folder: Path
    folds: int
    load: Callable[[Path], T] = field(compare=False)
    """Reads the folder of one fold."""

    @staticmethod
    def save(folder: Path, things: Iterable[S], save: Callable[[S, Path], object]) -> None:
        """Call `save(thing, its folder)` for each fold's thing in turn."""
        for fold, thing in enumerate(things):
            save(thing, folder / f"fold{fold}")

    @functools.cached_property
    def fitted(self) -> tuple[T, ...]:
        """By fold."""
        return tuple(self.load(self.folder / f"fold{fold}") for fold in range(self.folds))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.folder, self.folds, self.load)

    def apply(
        self, hashes: NDArray[np.uint64], function: Callable[[T, NDArray[np.intp]], Mapping[str, NDArray[Any]]]
    ) -> dict[str, NDArray[Any]]:
        """The arrays of `function(fitted, rows)` on the rows of each fold, put back in the order of the events."""
        found: dict[str, NDArray[Any]] = {}
        for fold, fitted in enumerate(self.fitted):
            rows = np.flatnonzero(fold_of(hashes, self.folds) == fold)
            for name, values in function(fitted, rows).items():
                found.setdefault(name, np.empty((len(hashes), *values.shape[1:]), values.dtype))[rows] = values
        return found


def fold_of(hashes: NDArray[np.uint64], folds: int) -> NDArray[np.int64]:
    return (hashes % np.uint64(folds)).astype(np.int64)


def half_of(hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
    """0 or 1, from a bit of the hash that folds and roles hardly depend on."""
    return ((hashes >> np.uint64(20)) & np.uint64(1)).astype(np.int64)
