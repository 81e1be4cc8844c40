"""Cuts that sit on the threshold at which a sample was stored, found from how shifts move events across them.

A file that was written with `pt > 30` has nothing that an upward shift could move across a cut at 30.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from hepuq.core import InputError
from hepuq.events._declarations.dataset import Effect
from hepuq.events._objects.building import Inside, candidates
from hepuq.events._objects.frame import Frame, NoEvents
from hepuq.events._objects.vocabulary import Reach, expanded
from hepuq.events._selection.cuts import apply_cuts
from hepuq.events._selection.fileset import FileSet
from hepuq.events._selection.parts import Logbook
from hepuq.events._selection.plan import DIRECTIONS, SamplePlan
from hepuq.expressions import Array, Column, Node, Scope, align, column, evaluate_tree

_KEPT = 400
_FEWEST = 10
# The first entries of each file show a threshold well enough.
_PROBE = 20_000


@dataclass(frozen=True)
class Comparison:
    """It holds where `high` exceeds `low`."""

    high: Node
    low: Node
    strict: bool
    text: str

    def margins(self, scope: Scope) -> Column:
        """By how much it holds, or NaN where a value is missing."""
        with np.errstate(all="ignore"):
            high, low = align([column(evaluate_tree(node, scope)) for node in (self.high, self.low)])
            margins = high.reals - low.reals
        known = np.isfinite(margins)
        for flaws in (high.flaws, low.flaws):
            known &= True if flaws is None else flaws == 0
        return Column(np.where(known, margins, np.nan), high.lists)

    def failed(self, margins: Array) -> Array:
        return margins <= 0 if self.strict else margins < 0


def comparisons(node: Node) -> Iterator[Comparison]:
    """The links of a comparison. An equality counts as a lower bound, as in `count(lep) == 2`."""
    for sign, (left, right) in zip(node.value, pairwise(node.operands), strict=True):
        if sign != "!=":
            high, low = (right, left) if sign.startswith("<") else (left, right)
            yield Comparison(high, low, len(sign) == 1, f"{left} {sign} {right}")


@dataclass(frozen=True)
class Edge:
    """The lowest values of a quantity. Those of several sets of events are joined with `+`."""

    lowest: Array

    @classmethod
    def of(cls, values: Array) -> "Edge":
        return cls(np.sort(values[~np.isnan(values)])[:_KEPT].copy())

    def __add__(self, other: "Edge | int") -> "Edge":
        """0, with which sums start, adds nothing."""
        return self if isinstance(other, int) else Edge.of(np.concatenate([self.lowest, other.lowest]))

    __radd__ = __add__

    @property
    def is_sharp(self) -> bool:
        """Whether the values are as dense at their lower end as above it. In a natural tail they are far sparser.

        >>> Edge.of(np.linspace(20, 60, 1000)).is_sharp, Edge.of(np.linspace(0, 1, 1000) ** 0.2).is_sharp
        (True, False)
        """
        # The upper half is left out: in a small sample it holds the opposite tail.
        step = len(self.lowest) // 8
        if step < _FEWEST:
            return False
        first, inner, last = self.lowest[[0, step, 4 * step]]
        return bool(inner - first <= 2 * (last - inner) / 3)


@dataclass(frozen=True)
class _Seen:
    """One selection of the probed events."""

    region: Array
    """Of each event, or -1."""
    failures: dict[str, Array]
    """By comparison, how many values of each event fail it."""
    margins: dict[str, Array]


class Migration:
    """Compares the selection of one chunk with that of its shifted selves."""

    def __init__(self, whole: Frame, plan: SamplePlan, reach: Reach, log: Logbook) -> None:
        self._whole, self._plan, self._reach, self._log = whole, plan, reach, log
        self._rows = np.flatnonzero(whole.entries < _PROBE)

    @cached_property
    def _nominal(self) -> _Seen:
        seen = self._select(self._whole)
        for place, margins in seen.margins.items():
            self._log.add("edge", place, value=Edge.of(margins))
        return seen

    def compare(self, changed: Frame, nuisance: str, direction: str) -> None:
        if not len(self._rows):
            return
        before, after = self._nominal, self._select(changed)
        selected = before.region >= 0
        lost = selected & (after.region != before.region)
        self._log.add("felt", nuisance, value=np.count_nonzero(after.region != before.region))
        for place in before.failures.keys() & after.failures.keys():
            same = np.array_equal(before.margins[place], after.margins[place], equal_nan=True)
            self._log.add("felt", nuisance, value=not same)
            hit = after.failures[place] > before.failures[place]
            counts = [before.failures[place], after.failures[place], selected & hit, lost & hit, selected, lost]
            self._log.add("migration", nuisance, direction, place, value=np.sum(counts, axis=1))

    def _select(self, frame: Frame) -> _Seen:
        frames, size = [frame.narrow(self._rows)], len(frame.branches.entries)
        kept, region, _ = apply_cuts(frames[0], self._plan, frames.append)
        seen = _Seen(np.full(size, -1), {}, {})
        seen.region[kept.rows] = region
        for place, comparison, scope, rows in self._comparisons(frames):
            with suppress(InputError, NoEvents):
                margins = comparison.margins(scope)
                events = rows if margins.lists is None else rows[margins.lists.parents]
                seen.failures[place] = np.bincount(events[comparison.failed(margins.values)], minlength=size)
                seen.margins[place] = margins.values
        return seen

    def _comparisons(self, frames: list[Frame]) -> Iterator[tuple[str, Comparison, Scope, Array]]:
        """Each with the events that reach it."""
        vocabulary = self._whole.vocabulary
        places: list[tuple[str, str, Scope, Array]] = [
            (f"the cut '{name}'", text, frame, frame.rows)
            for (name, (text, _)), frame in zip(self._plan.cuts.items(), frames, strict=False)
        ]
        last = frames[-1]
        places += [(f"the region '{name}'", text, last, last.rows) for name, text in self._plan.regions.items()]
        places += [("an observable", text, last, last.rows) for text in self._plan.request.observed]
        for name in sorted(self._reach.declared & set(vocabulary.objects)):
            if where := vocabulary.objects[name].where:
                with suppress(InputError, NoEvents):
                    scope = Inside(frames[0], name, candidates(frames[0], name))
                    places.append((f"the object '{name}'", where, scope, frames[0].rows))
        for label, text, outer, rows in places:
            for node in expanded(text, vocabulary):
                for comparison in comparisons(node) if node.kind == "compare" else ():
                    yield f"`{comparison.text}` in {label}", comparison, outer, rows


def lost_side(fileset: FileSet, effect: Effect) -> str | None:
    """The direction that would need events which were not stored, if it matters. The other one then stands for it."""
    name = effect.nuisance
    if effect.systematic.as_given or not all(fileset.total("moved", name, way) for way in DIRECTIONS):
        return None
    places = {key[3] for log in fileset.logs for key in log.sums if key[:2] == ("migration", name)}
    lost = {}
    for place in sorted(places):
        counts = {way: fileset.total("migration", name, way, place) for way in DIRECTIONS}
        if all(map(np.any, counts.values())) and fileset.total("edge", place).is_sharp:
            for way, other in (DIRECTIONS, DIRECTIONS[::-1]):
                if _runs_dry(counts[way], counts[other]) and _matters(counts[other], fileset):
                    lost[way] = place
    if len(lost) > 1:
        raise InputError(
            f"In '{fileset.plan.name}', {' and '.join(dict.fromkeys(lost.values()))} sits on the threshold at which "
            "the events were stored, so this shift moves events out in both directions, and none in. Tighten that cut. "
            "If the values really end there, add `as_given: true` to the systematic.",
            ("systematics", effect.name),
        )
    return next(iter(lost), None)


def _runs_dry(gaining: Array, losing: Array) -> bool:
    """Whether nothing is left to come in, before as much has come in as goes out in the other direction."""
    nominal, left = gaining[:2]
    gained, lost = max(nominal - left, 0), losing[1] - nominal
    return bool(min(nominal, left) == 0 and lost > 0 and gained < 0.9 * lost - 2 * np.sqrt(gained + lost))


def _matters(losing: Array, fileset: FileSet) -> bool:
    """Whether the events in which a value fails are lost more often than others, or an observable may count those."""
    _, _, hit, hit_and_lost, selected, lost = losing
    others = (lost - hit_and_lost) / max(selected - hit, 1)
    excess = hit_and_lost - others * hit
    # Events with many soft objects are lost more often for other reasons too, but not twice as often.
    decides = excess > max(2 * np.sqrt(hit_and_lost), others * hit, 0.05 * lost)
    return bool(decides or (hit >= 10 and _counts_objects(fileset.plan)))


def _counts_objects(plan: SamplePlan) -> bool:
    vocabulary = plan.vocabulary()
    found = (node for text in plan.request.observed for node in expanded(text, vocabulary))
    return any(node.kind == "call" and node.value in ("count", "sum", "len") for node in found)
