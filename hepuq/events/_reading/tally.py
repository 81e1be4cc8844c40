"""What is counted while a tree is read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tally:
    """What was seen in one tree, before normalisation. `sums` add up over chunks, pieces and files."""

    entries: int = 0
    """In the whole tree."""
    probed: int = 0
    sums: dict[tuple[str, ...], Any] = field(default_factory=dict)
    masked: Counter[str] = field(default_factory=Counter)
    ids: tuple[str, ...] = ()
    charged: dict[str, bool] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    """What a check keeps for itself until all pieces are read, under its own name."""

    def add(self, *name: str, value: Any) -> None:
        self.sums[name] = self.sums.get(name, 0) + value
