"""Stored numbers that stand for "no value", such as -999, recognised from the values around them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf

import numpy as np

from hepuq.expressions._column import ABSENT, Array, Column

NINES = (99, 999, 9999, 99999)
_INTEGER_LIMITS = (2**31 - 1, 2**31, 2**32 - 1, 2**63)
_MOST_PLACEHOLDERS = 5
# A quantity with this many distinct values that are not whole meets a round number only on purpose.
_CONTINUOUS = 20


def _is_nines(value: float) -> bool:
    """9, 99, 99.9, 999 and so on, of either sign."""
    return re.fullmatch(r"9+(\.9+)?", f"{abs(value):.7g}") is not None


def _is_power_of_ten(value: float) -> bool:
    return f"{abs(value):.6e}".startswith("1.000000e+")


def _is_huge(value: float) -> bool:
    return abs(value) >= 1e20 or abs(value) in _INTEGER_LIMITS or (abs(value) >= 1e9 and _is_power_of_ten(value))


def _is_usual(value: float) -> bool:
    return _is_nines(value) or _is_power_of_ten(value) or _is_huge(value)


def _is_round(value: float) -> bool:
    if value < 0:
        return value.is_integer() or _is_nines(value)
    return _is_huge(value) or (value > 9 and _is_nines(value)) or (value >= 100 and _is_power_of_ten(value))


@dataclass(frozen=True)
class Census:
    """The round numbers at the ends of a branch's values, and what the others are like. Those of chunks add up."""

    ends: Counter[float] = field(default_factory=Counter)
    others: int = 0
    low: float = inf
    high: float = -inf
    fractions: frozenset[float] = frozenset()
    """Some of the others that are not whole."""
    nines: Counter[float] = field(default_factory=Counter)
    """How often -999 and the like occur among the others."""
    beside: Counter[float] = field(default_factory=Counter)
    """How often the two whole numbers next to each of those do."""

    @classmethod
    def of(cls, values: Array) -> Census:
        ends: Counter[float] = Counter()
        for extreme in (np.min, np.max):
            for _ in range(_MOST_PLACEHOLDERS):
                if not len(values) or not _is_round(float(value := extreme(values))):
                    break
                rest = values[values != value]
                ends[float(value)], values = len(values) - len(rest), rest
        if not len(values):
            return cls(ends)
        low, high = float(values.min()), float(values.max())
        inner = [float(sign * value) for value in NINES for sign in (-1, 1) if low - 1 <= sign * value <= high + 1]
        nines = Counter({value: int(np.count_nonzero(values == value)) for value in inner})
        beside = Counter({v: int(np.count_nonzero((values == v - 1) | (values == v + 1))) for v in inner})
        return cls(ends, len(values), low, high, _fractions(values), nines, beside)

    def __add__(self, other: Census) -> Census:
        return Census(
            self.ends + other.ends,
            self.others + other.others,
            min(self.low, other.low),
            max(self.high, other.high),
            self.fractions if len(self.fractions) >= _CONTINUOUS else self.fractions | other.fractions,
            self.nines + other.nines,
            self.beside + other.beside,
        )

    def suspects(self) -> list[float]:
        """The values of one chunk that may be placeholders once the whole sample is known."""
        discrete = self.others >= 1000 and not self.fractions
        far = [v for v in self.ends if (v < 0.6 * v < self.low if v < 0 else self.high < 0.6 * v)]
        far = [value for value in far if not discrete or (value != -1 and _is_usual(value))]
        return far + [value for value in self.nines + self.ends if value not in far and self._is_spike(value, 1)]

    def placeholders(self) -> list[float]:
        """
        >>> Census.of(np.array([0.3, 1.2, -999.0])).placeholders(), Census.of(np.array([-1, 1, 1])).placeholders()
        ([-999.0], [])
        """
        found = [value for value in self.nines + self.ends if self._is_spike(value, 8)]
        found = [value for value in found if value <= -999 or len(self.fractions) >= _CONTINUOUS]
        low, high = self.low, self.high
        for value in sorted(self.ends.keys() - set(found), key=abs):
            if self._is_far(value, low, high):
                found.append(value)
            else:
                low, high = min(low, value), max(high, value)
        return found

    def _is_spike(self, value: float, fewest: int) -> bool:
        """Within the range of real values, as -999 is for pz in MeV. By chance, under 1 in 10,000 for rounded ones."""
        beside = self.beside[value] + self.ends[value - 1] + self.ends[value + 1]
        return abs(value) in NINES and self.nines[value] + self.ends[value] >= fewest + 4 * beside

    def _is_far(self, value: float, low: float, high: float) -> bool:
        continuous, nines = len(self.fractions) >= _CONTINUOUS, _is_nines(value)
        if _is_huge(value):
            return max(-low, high) < abs(value) / 100
        if value > 0:
            if continuous:
                return high < (0.6 if nines else 0.1) * value
            return nines and value >= 999 and -inf < high < value / 10
        if continuous:
            # Values with two decimals or fewer do end on -9 or -10 by chance.
            rounded = value >= -10 and all(abs(each - round(each, 2)) < 1e-6 for each in self.fractions)
            return ((_is_usual(value) and not rounded) or self.ends[value] >= 3) and low > (
                0.1 if value == -1 else 0.6
            ) * value
        if nines and value <= -99:
            return low > value / 3
        # Weights of -10 and 10 are real, and so are a charge and an index of -1.
        counts = self.others >= _CONTINUOUS and not self.fractions and high != -value and -value not in self.ends
        return counts and value <= -9 and _is_usual(value) and low > value / 4


def _fractions(values: Array) -> frozenset[float]:
    found: set[float] = set()
    for part in (values[:200], values[200:]) if values.dtype.kind == "f" else ():
        if len(found) < _CONTINUOUS:
            found.update(np.unique(part[part != np.rint(part)])[:_CONTINUOUS].tolist())
    return frozenset(found)


ON_TRIAL: ContextVar[bool] = ContextVar("ON_TRIAL", default=False)


@contextmanager
def trial() -> Iterator[None]:
    """Evaluate with suspected placeholders masked, except in comparisons that test for them."""
    token = ON_TRIAL.set(True)
    try:
        yield
    finally:
        ON_TRIAL.reset(token)


def guarded(sign: str, left: Column, right: Column, result: Column) -> Column:
    """A comparison's result, known for masked values if it singles them out, as `x > -900` and `x == 5` do."""
    quantity, limit = (left, right) if right.flaws is None else (right, left)
    masked = result.marked(ABSENT)
    if limit.flaws is not None or not masked.any():
        return result
    value, threshold = quantity.reals[masked], limit.reals[masked]
    if sign in ("==", "!="):
        known = (value == threshold) | (sign == "==") if np.ptp(limit.reals) == 0 else np.zeros(len(value), bool)
    else:
        real = result.truth[quantity.marked(np.uint8(0))]
        apart = np.where(result.truth[masked], not real.any(), real.all())
        known = apart & np.where(value < 0, threshold <= 0, threshold >= value / 20)
    flaws = np.array(result.flaws)
    flaws[np.flatnonzero(masked)[known]] = 0
    return Column(result.values, result.lists, flaws)
