"""How shifts move events across each comparison in the cuts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepuq.core import InputError
from hepuq.events._building import Inside, candidates
from hepuq.events._dependence import Reach, expanded
from hepuq.events._frame import Frame, NoEvents
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.selection import apply_cuts
from hepuq.events._reading.tally import Tally
from hepuq.events._thresholds import Comparison, Edge, comparisons
from hepuq.expressions import Array, Scope

# The first entries of each file show a threshold well enough.
_PROBE = 20_000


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

    def __init__(self, whole: Frame, recipe: Recipe, reach: Reach, tally: Tally) -> None:
        self._whole, self._recipe, self._reach, self._tally = whole, recipe, reach, tally
        self._rows = np.flatnonzero(whole.entries < _PROBE)

    @cached_property
    def _nominal(self) -> _Seen:
        seen = self._select(self._whole)
        for place, margins in seen.margins.items():
            self._tally.add("edge", place, value=Edge.of(margins))
        return seen

    def compare(self, changed: Frame, nuisance: str, direction: str) -> None:
        if not len(self._rows):
            return
        before, after = self._nominal, self._select(changed)
        selected = before.region >= 0
        lost = selected & (after.region != before.region)
        self._tally.add("felt", nuisance, value=np.count_nonzero(after.region != before.region))
        for place in before.failures.keys() & after.failures.keys():
            same = np.array_equal(before.margins[place], after.margins[place], equal_nan=True)
            self._tally.add("felt", nuisance, value=not same)
            hit = after.failures[place] > before.failures[place]
            counts = [before.failures[place], after.failures[place], selected & hit, lost & hit, selected, lost]
            self._tally.add("migration", nuisance, direction, place, value=np.sum(counts, axis=1))

    def _select(self, frame: Frame) -> _Seen:
        frames, size = [frame.narrow(self._rows)], len(frame.branches.entries)
        kept, region, _ = apply_cuts(frames[0], self._recipe, frames.append)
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
            for (name, (text, _)), frame in zip(self._recipe.cuts.items(), frames, strict=False)
        ]
        last = frames[-1]
        places += [(f"the region '{name}'", text, last, last.rows) for name, text in self._recipe.regions.items()]
        places += [("an observable", text, last, last.rows) for text in self._recipe.observed]
        for name in sorted(self._reach.declared & set(vocabulary.objects)):
            if where := vocabulary.objects[name].where:
                with suppress(InputError, NoEvents):
                    scope = Inside(frames[0], name, candidates(frames[0], name))
                    places.append((f"the object '{name}'", where, scope, frames[0].rows))
        for label, text, outer, rows in places:
            for node in expanded(text, vocabulary):
                for comparison in comparisons(node) if node.kind == "compare" else ():
                    yield f"`{comparison.text}` in {label}", comparison, outer, rows
