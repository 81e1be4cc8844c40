"""The parts of a sample that workers read, and what they log."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import Any, Protocol

from hepuq.core import Cache, InputError, Result, digest
from hepuq.events._formats.cross_section import CrossSection
from hepuq.events._formats.files import DIVISIBLE, EventFile, open_events, retried
from hepuq.events._formats.source import CHUNK, Arrays, Share, Source
from hepuq.events._objects.frame import Frame
from hepuq.events._objects.vocabulary import blamed
from hepuq.events._selection.cuts import id_branches
from hepuq.events._selection.plan import SamplePlan
from hepuq.expressions import Array

# Parts follow from the size of a file alone, so no file is opened to plan, and results do not depend on the workers.
PART_BYTES = 200_000_000
# Larger chunks are about a fifth faster. A run can afford their memory, which training exceeds anyway.
RUN_CHUNK = 200_000
# Only the first file with events is needed for the probe, but no file is known to have any before it is read.
PROBED_FILES = 3

Gather = Callable[[Frame, Source, SamplePlan], Mapping[str, Array]]
"""What a task sends home of a chunk of events, in which each collision is once."""


class Additive(Protocol):
    """A number, an array, or a summary of events that can be added to another of its kind and to 0."""

    def __radd__(self, other: Any, /) -> Any: ...


@dataclass
class Logbook:
    """What was seen in one tree, before normalisation. `sums` add up over chunks, parts and files."""

    entries: int = 0
    """In the whole tree."""
    probed: int = 0
    sums: dict[tuple[str, ...], Additive] = field(default_factory=dict)
    masked: Counter[str] = field(default_factory=Counter)
    ids: tuple[str, ...] = ()
    charged: dict[str, bool] = field(default_factory=dict)
    tree: str | None = None
    cross_section: CrossSection | None = None
    pdf_ids: dict[str, tuple[int, ...]] = field(default_factory=dict)
    generated_sums: dict[str, tuple[float, Array] | None] = field(default_factory=dict)
    """By systematic, what the file records of the weights of all generated events: nominal, and varied."""
    gathered: list[Mapping[str, Array]] = field(default_factory=list)
    """For each chunk, if the part has a `gather`."""

    def add(self, *name: str, value: Additive) -> None:
        self.sums[name] = self.total(*name) + value

    def total(self, *name: str) -> Any:
        return self.sums.get(name, 0)


@dataclass(frozen=True)
class Outcome:
    """The logs of a part by systematic and direction, with the nominal one under `()`; or why there are none."""

    logs: dict[tuple[str, ...], Logbook] = field(default_factory=dict)
    generated_weight: float = 0.0
    failure: str | None = None
    blank: str | None = None
    """What a file without events lacks besides."""
    folder: Path | None = None
    """Where its tables are."""


@dataclass(frozen=True)
class FilePart:
    """The task of a worker: one file, or a share of a large one."""

    plan: SamplePlan
    path: str
    share: Share
    folder: Path
    store: bool
    """Whether the selected events are written down, or only counted."""
    probe: bool
    """Whether the images of its first events are selected too."""
    dropped: Path | None = None
    """A file of the entries that repeat a collision."""
    shared_ids: tuple[str, ...] | None = None
    """Where files have different ID branches, those by which their collisions are matched."""
    gather: Gather | None = None
    kept: tuple[Cache, str] | None = None
    """The cache that keeps it, and its key there."""
    outcome: Outcome = field(default_factory=Outcome)

    def __getstate__(self) -> dict[str, object]:
        """A worker gets no list of the other files, or the tasks of a sample would grow with the square of it."""
        sample, effects = self.plan.sample, tuple(each for each in self.plan.effects if not each.systematic.files)
        alone = sample.model_copy(update={"files": [self.path]}) if self.path else sample
        return vars(self) | {"plan": replace(self.plan, sample=alone, effects=effects)}

    def __str__(self) -> str:
        return f"{self.path or 'the arrays'} (sample '{self.plan.name}')"

    @property
    def log(self) -> Logbook:
        return self.outcome.logs[()]

    @property
    def _written(self) -> Path:
        return self.outcome.folder or self.folder

    @property
    def keys(self) -> Path:
        return self._written / "keys"

    def key_ids(self, frame: Frame) -> tuple[str, ...]:
        return id_branches(frame, self.plan) if self.shared_ids is None else self.shared_ids

    @property
    def hashes(self) -> Path:
        return self._written / "hashes"

    def table(self, *name: str) -> Path:
        return self._written / digest(name)


@contextmanager
def opened(plan: SamplePlan, path: str) -> Iterator[EventFile]:
    if path:
        with open_events(path) as file:
            yield file
    elif plan.sample.arrays is None or plan.sample.arrays.events is None:
        raise InputError("Arrays are not stored with a run. Give them again.", plan.key("arrays"))
    else:
        yield Arrays(plan.sample.arrays.events)


def with_file(part: FilePart, use: Callable[[EventFile], Result]) -> Result:
    def attempt() -> Result:
        with blamed(part.plan.key()), opened(part.plan, part.path) as file:
            return use(file)

    return retried(part.path, attempt)


def planned_parts(
    plan: SamplePlan, folder: Path, *, store: bool, probe: bool, gather: Gather | None = None
) -> list[FilePart]:
    parts: list[FilePart] = []
    for place, (path, (size, _)) in enumerate(plan.files.items()):
        count = max(ceil(size * plan.sample.fraction / PART_BYTES), 1) if path.endswith(DIVISIBLE) else 1
        for index in range(count):
            share = Share(index, count, plan.sample.fraction, RUN_CHUNK if store else CHUNK)
            early = index == 0 and (place < PROBED_FILES or plan.sample.skip_unreadable)
            parts.append(FilePart(plan, path, share, folder / str(len(parts)), store, probe and early, gather=gather))
    return parts
