"""Undeclared placeholders, such as -999, that change what an analysis selects, weights or measures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from hepuq.core import InputError
from hepuq.events._branches import Chunk, Replaced
from hepuq.events._frame import Frame
from hepuq.events._reading.columns import requested
from hepuq.events._reading.factors import read_factors
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.selection import apply_cuts
from hepuq.events._reading.shifts import read_shifts
from hepuq.events._reading.tally import Tally
from hepuq.events._reading.weights import Weights
from hepuq.expressions import ABSENT, Array, Census, Column, flag, trial, worst

# Events that join those with a placeholder, to show what a cut does to real values.
ORDINARY_EVENTS = 2000

Suspect = tuple[str, float]


@dataclass
class Placeholders:
    """Of one piece: a census of each branch that was read, and the suspected values that change the result."""

    path: str
    censuses: dict[str, Census] = field(default_factory=dict)
    harmful: set[Suspect] = field(default_factory=set)

    def add(self, whole: Frame, recipe: Recipe) -> None:
        chunk, suspects = whole.branches, []
        assert isinstance(chunk, Chunk)
        for name, column in chunk.columns.items():
            if column.values.dtype.kind in "if" and all(recipe.repairs.sentinels_of(name)):
                census = Census.of(column.values if column.flaws is None else column.values[column.flaws == 0])
                self.censuses[name] = self.censuses.get(name, Census()) + census
                suspects += [(name, value) for value in census.suspects() if (name, value) not in self.harmful]
        if suspects:
            self.harmful.update(_harmful(whole, recipe, suspects))


def _harmful(whole: Frame, recipe: Recipe, suspects: list[Suspect]) -> list[Suspect]:
    """Those that give another result when they are masked, as they would be under `sentinels`."""
    wanted = np.arange(whole.size) < ORDINARY_EVENTS
    for name, value in suspects:
        column = whole.branch(name)
        wanted[column.values == value if column.lists is None else column.lists.parents[column.values == value]] = True
    events = whole.narrow(np.flatnonzero(wanted))
    with trial():
        stored = _results(events, recipe)

    def matter(masked: list[Suspect]) -> bool:
        values = {name: [value for other, value in masked if other == name] for name, _ in masked}
        branches = Replaced(whole.branches, {n: partial(_masked, whole.branches[n], v) for n, v in values.items()})
        with trial(), events.on(branches) as changed:
            results = _results(changed, recipe)
        return len(results) != len(stored) or not all(map(np.array_equal, results, stored))

    if not matter(suspects):
        return []
    return [suspect for suspect in suspects if len(suspects) > 1 and matter([suspect])] or suspects


def _masked(column: Column, values: list[float]) -> Column:
    return replace(column, flaws=worst([column.flaws, flag(np.isin(column.values, values), ABSENT)]))


def _results(events: Frame, recipe: Recipe) -> list[Any]:
    """All that is computed from some events. A step that fails, as weights do in a file without them, adds nothing."""
    results: list[Any] = []
    weights = Weights(recipe, None)

    def attempt(step: Callable[[], Iterable[Any]]) -> None:
        try:
            results.extend(list(step()))
        except InputError:
            results.append(None)

    def selected(frame: Frame, *_: str) -> Array:
        kept, region, withheld = apply_cuts(frame, recipe)
        results.extend([kept.rows, region, withheld])
        attempt(lambda: requested(kept, recipe).values())
        results.append(terms := weights.terms(kept))
        if frame is events:
            results.extend(read_factors(events, np.ones(events.size), kept, terms, recipe, Tally()).values())
            read_shifts(events, recipe, Tally(), selected)
        return terms

    attempt(lambda: [weights.generated(events).passes])
    attempt(lambda: [selected(events)])
    return results


def check_placeholders(recipe: Recipe, pieces: Sequence[Placeholders]) -> None:
    """Refuse the harmful suspects that the whole sample shows to be placeholders."""
    found: dict[str, list[float]] = {}
    for name, value in sorted({suspect for piece in pieces for suspect in piece.harmful}):
        if value in sum((piece.censuses.get(name, Census()) for piece in pieces), Census()).placeholders():
            found.setdefault(name, []).append(value)
    if found:
        name, (value, *_) = next(iter(found.items()))
        path = next(piece.path for piece in pieces if (name, value) in piece.harmful)
        raise InputError(
            f"In {path}, the branch '{name}' has the value {_written(value)}, unlike its other values, and that "
            f'changes the result. If it means "no value", give the sample `sentinels: {sentinels_text(found)}`. '
            f"If it is real, `sentinels: {sentinels_text({name: []})}`.",
            recipe.key("sentinels") if recipe.sample.sentinels else recipe.key(),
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
