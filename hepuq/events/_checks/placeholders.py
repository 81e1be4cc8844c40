"""Undeclared placeholders, such as -999: recognised from the values around them, and refused if they matter."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from hepuq.core import InputError
from hepuq.events._conventions import NINES
from hepuq.events._objects.branches import Chunk, Replaced
from hepuq.events._objects.frame import Frame
from hepuq.events._selection.cuts import apply_cuts, requested
from hepuq.events._selection.parts import Logbook
from hepuq.events._selection.plan import SamplePlan
from hepuq.events._selection.weights import Weights
from hepuq.events._systematics.factors import read_factors
from hepuq.events._systematics.shifts import read_shifts, shifted_bodies
from hepuq.expressions import ABSENT, Array, Column, flag, trial, worst

_INTEGER_LIMITS = (2**31 - 1, 2**31, 2**32 - 1, 2**63)
_MOST_PLACEHOLDERS = 5
# A quantity with this many distinct values that are not whole meets a round number only on purpose.
_CONTINUOUS = 20
# Events that join those with a placeholder, to show what a cut does to real values.
ORDINARY_EVENTS = 2000

Suspect = tuple[str, float]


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


@dataclass
class Placeholders:
    """Of one part: a census of each branch that was read, and the suspected values that change the result."""

    path: str
    censuses: dict[str, Census] = field(default_factory=dict)
    harmful: set[Suspect] = field(default_factory=set)

    def add(self, whole: Frame, plan: SamplePlan) -> None:
        chunk, suspects = whole.branches, []
        assert isinstance(chunk, Chunk)
        for name, column in chunk.columns.items():
            if column.values.dtype.kind in "if" and all(chunk.repairs.sentinels_of(name)):
                census = Census.of(column.values if column.flaws is None else column.values[column.flaws == 0])
                self.censuses[name] = self.censuses.get(name, Census()) + census
                suspects += [(name, value) for value in census.suspects() if (name, value) not in self.harmful]
        if suspects:
            self.harmful.update(_harmful(whole, plan, suspects))


def _harmful(whole: Frame, plan: SamplePlan, suspects: list[Suspect]) -> list[Suspect]:
    """Those that give another result when they are masked, as they would be under `sentinels`."""
    wanted = np.arange(whole.size) < ORDINARY_EVENTS
    for name, value in suspects:
        column = whole.branch(name)
        wanted[column.values == value if column.lists is None else column.lists.parents[column.values == value]] = True
    events = whole.narrow(np.flatnonzero(wanted))
    with trial():
        stored = _results(events, plan)

    def matter(masked: list[Suspect]) -> bool:
        values = {name: [value for other, value in masked if other == name] for name, _ in masked}
        branches = Replaced(whole.branches, {n: partial(_masked, whole.branches[n], v) for n, v in values.items()})
        with trial(), events.on(branches) as changed:
            results = _results(changed, plan)
        return len(results) != len(stored) or not all(map(np.array_equal, results, stored))

    if not matter(suspects):
        return []
    return [suspect for suspect in suspects if len(suspects) > 1 and matter([suspect])] or suspects


def _masked(column: Column, values: list[float]) -> Column:
    return replace(column, flaws=worst([column.flaws, flag(np.isin(column.values, values), ABSENT)]))


def _results(events: Frame, plan: SamplePlan) -> list[Any]:
    """All that is computed from some events. A step that fails, as weights do in a file without them, adds nothing."""
    results: list[Any] = []
    weights = Weights(plan, None)

    def attempt(step: Callable[[], Iterable[Any]]) -> None:
        try:
            results.extend(list(step()))
        except InputError:
            results.append(None)

    def selected(frame: Frame, *_: str) -> Array:
        kept, region, withheld = apply_cuts(frame, plan)
        results.extend([kept.rows, region, withheld])
        attempt(lambda: requested(kept, plan).values())
        results.append(terms := weights.terms(kept))
        if frame is events:
            results.extend(read_factors(events, np.ones(events.size), kept, terms, plan, Logbook()).values())
            read_shifts(events, plan, Logbook(), shifted_bodies(events, plan), selected)
        return terms

    attempt(lambda: [weights.generated(events).passes])
    attempt(lambda: [selected(events)])
    return results


def check_placeholders(plan: SamplePlan, parts: Sequence[Placeholders]) -> None:
    """Refuse the harmful suspects that the whole sample shows to be placeholders."""
    found: dict[str, list[float]] = {}
    for name, value in sorted({suspect for part in parts for suspect in part.harmful}):
        if value in sum((part.censuses.get(name, Census()) for part in parts), Census()).placeholders():
            found.setdefault(name, []).append(value)
    if found:
        name, (value, *_) = next(iter(found.items()))
        path = next(part.path for part in parts if (name, value) in part.harmful)
        raise InputError(
            f"In {path}, the branch '{name}' has the value {_written(value)}, unlike its other values, and that "
            f'changes the result. If it means "no value", give the sample `sentinels: {sentinels_text(found)}`. '
            f"If it is real, `sentinels: {sentinels_text({name: []})}`.",
            plan.key("sentinels") if plan.sample.sentinels else plan.key(),
        )


def sentinels_text(sentinels: dict[str, list[float]]) -> str:
    entries = (
        f"{name if name.isidentifier() else repr(name)}: [{', '.join(map(_written, values))}]"
        for name, values in sentinels.items()
    )
    return f"{{{', '.join(entries)}}}"


def _written(value: float) -> str:
    """The shortest number that masks it: -999.9 is stored as -999.900024 in single precision."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    exact = value.is_integer() and abs(value) < 1e15
    return str(int(value)) if exact else str(single) if float(single) == value else repr(value)
