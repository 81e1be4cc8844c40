"""Which rows are second copies of an event, among rows that share a key: their ID, or some of their values.

Equal keys prove little. Simulation restarts its event numbers, and an ntuple may have a row for each candidate.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammainc

from hepuq.expressions import Array

ROW = np.dtype(
    [
        ("key", "u8"),
        ("content", "u8"),  # a hash of its values
        ("size", "f4"),  # a sum of its values, for rows that are alike without being equal
        ("position", "i8"),  # counted through all files, with a gap between samples
        ("file", "i4"),
        ("part", "i4"),
        ("entry", "i8"),
        ("cuts", "i4"),  # equal for samples with the same selection
        ("selected", "?"),
        ("trust", "i1"),
    ]
)
# What an ID is worth: none, an event number alone, one with the run number 0 or 1 of simulation, one with a real
# run number, and one that the config names.
NO_ID, EVENT_NUMBER, SIMULATED_RUN, REAL_RUN, STATED = range(5)
# A key that more rows share is a placeholder, or a value such as the 0 of an empty list.
MOST_COPIES = 200
FALSE_ALARMS = 1e-4
_ENOUGH_PAIRS = 10


def suspicious(rows: Array) -> Array:
    """The rows that share their `key`, unless a first look at their `content` clears them."""
    if np.diff(np.sort(rows["key"])).all():
        return rows[:0]
    _, index, counts = np.unique(rows["key"], return_inverse=True, return_counts=True)
    shared = (counts > 1) & (counts <= MOST_COPIES)
    rows = rows[shared[index]]
    repeated = len(rows) - shared.sum()
    return rows if 2 * (len(rows) - len(_distinct(rows))) >= repeated or copies_are_no_accident(rows) else rows[:0]


def _distinct(rows: Array) -> Array:
    """The content of each row that differs from the others in its key or its content."""
    order = np.lexsort([rows["content"], rows["key"]])
    return np.asarray(rows["content"][order][_starts(rows["key"][order], rows["content"][order])])


def _pairs(values: Array) -> float:
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1) / 2)


def beyond_chance(found: float, expected: float, trials: int = 1) -> bool:
    """By the Poisson probability of at least that many."""
    return bool(found and gammainc(found, expected) < FALSE_ALARMS / trials)


def _starts(*columns: Array) -> Array:
    """Where any of these sorted columns changes."""
    starts = np.ones(len(columns[0]), bool)
    starts[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return starts


def _outranked(groups: Sequence[Array], units: Array, selected: Array) -> Array:
    """The rows that are not in the best unit of their group: the first with a selected row, or else the first."""
    order = np.lexsort([units, ~selected, *groups])
    starts = _starts(*(group[order] for group in groups))
    outranked = np.zeros(len(units), bool)
    outranked[order] = units[order] != units[order][starts][np.cumsum(starts) - 1]
    return outranked


def later_copies(rows: Array, fields: Sequence[str], units: Array) -> Array:
    """Of the rows that agree in these fields, all but those of one unit.

    A copy that is selected outranks one that is not, so no event is lost. Samples with different selections have
    different cutflows, so they compete only for the events that both select.
    """
    later = _outranked([rows[name] for name in (*fields, "cuts")], units, rows["selected"])
    left = np.flatnonzero(rows["selected"] & ~later)
    later[left] = _outranked([rows[name][left] for name in fields], units[left], rows["selected"][left])
    return later


def exact_copies(rows: Array) -> Array:
    return later_copies(rows, ("key", "content"), rows["position"])


def copies_are_no_accident(rows: Array, *, cautious: bool = False) -> bool:
    """Whether rows with the same ID have the same content more often than rows with different IDs do.

    `cautious` does not take a handful of different rows as proof that the content is never the same.
    """
    distinct = _distinct(rows)
    chance = (2 * _pairs(distinct) + cautious) / len(distinct) ** 2
    return beyond_chance(len(rows) - len(distinct), 2 * chance * _pairs(rows["key"]))


class Collisions:
    """Rows of collision data whose IDs repeat, in the order of their keys and positions.

    Rows in a row are candidates of one collision. Its other rows are copies if they are equal, or if they are in
    another file and either the ID is that of a real run or the contents go together.
    """

    def __init__(self, rows: Array) -> None:
        self.rows = rows
        new_key = _starts(rows["key"])
        apart = new_key | (np.diff(rows["position"], prepend=0) != 1)
        self._file = rows["file"][apart][np.cumsum(apart) - 1]
        self._steps = np.abs(np.diff(rows["size"], prepend=0))
        self._unrelated = self._steps[new_key][1:]
        differing = apart & ~new_key & _starts(rows["content"])
        self._between, self._within = differing & _starts(rows["file"]), differing & ~_starts(rows["file"])

    def _distance(self, pairs: Array) -> float:
        """How far these rows are from the ones before them: 0 for equal sizes, 1 for unrelated ones, or NaN."""
        if min(pairs.sum(), len(self._unrelated)) < _ENOUGH_PAIRS or not np.median(self._unrelated):
            return np.nan
        return float(np.median(self._steps[pairs]) / np.median(self._unrelated))

    @property
    def contradicted(self) -> Array:
        """Rows that have the real run and event number of a row in another file, and nothing else in common."""
        pairs = self._between & (self.rows["trust"] == REAL_RUN)
        return np.asarray(pairs & (self._distance(pairs) > 0.3))

    @property
    def doubtful(self) -> Array:
        """Rows that resemble a distant row of their file with the same ID: either candidates or copies."""
        return np.asarray(self._within & (self._distance(self._within) < 0.1))

    @property
    def copies(self) -> Array:
        rows, trust = self.rows, self.rows["trust"]
        all_equal = not (_starts(rows["content"]) & ~_starts(rows["key"])).any()
        proven = copies_are_no_accident(rows, cautious=not all_equal)
        least = EVENT_NUMBER if proven else SIMULATED_RUN if all_equal else REAL_RUN
        copies = np.zeros(len(rows), bool)
        named = np.flatnonzero((trust >= REAL_RUN) | (self._distance(self._between) < 0.1))
        copies[named] = later_copies(rows[named], ("key",), self._file[named])
        left = np.flatnonzero(~copies & (trust >= least))
        copies[left] = exact_copies(rows[left])
        return copies
