"""The quantities along which an observable's conformal step is made to hold, and their ranges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hepuq.core import effective_size
from hepuq.symmetry import KINEMATICS, Layout
from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._conformal.slices import Ranges

Source = Literal["kinematics", "score", "expression"]
TENTHS = 10
# Each slice makes the intervals cover about half an event more. This keeps the excess below an eighth of 1 - cl.
_SLICES_PER_MISS = 0.25


@dataclass(frozen=True)
class Axis:
    """A quantity that is cut into ranges."""

    name: str
    """One of `kinematics`, the label of the observable's raw score, or an expression."""
    source: Source
    edges: tuple[float, ...] = ()

    @property
    def ranges(self) -> Ranges:
        compares = self.source == "expression" and any(sign in self.name for sign in "<>=")
        return Ranges(f"({self.name})" if compares else self.name, self.edges)

    def cut(self, into: int | Sequence[float], values: Floats, weights: Floats) -> "Axis":
        """With these edges, or with that many ranges of equal weight."""
        edges = Ranges.fit(self.name, values, weights, count=into).edges if isinstance(into, int) else tuple(into)
        return Axis(self.name, self.source, edges)


def kinematics(layout: Layout | None, x: Floats) -> dict[str, Floats]:
    """The largest pT and the joint mass of the visible input objects. An event and its image give the same bits."""
    visible = [slots for slots in layout.objects if not slots.transverse] if layout else []
    if not (layout and visible):
        return {}
    blocks = [
        x[:, layout.span(s.name)].reshape(len(x), s.count, len(s.fields))[..., : len(KINEMATICS)] for s in visible
    ]
    _, px, py, pz, mass, _ = np.concatenate(blocks, axis=1).T
    energy = np.sqrt(px**2 + py**2 + pz**2 + mass**2)
    square = _total(energy) ** 2 - sum(_total(component) ** 2 for component in (px, py, pz))
    return {"Leading pT [GeV]": np.hypot(px, py).max(axis=0), "Visible mass [GeV]": np.sqrt(square.clip(0))}


def _total(terms: Floats) -> Floats:
    """Over the first axis, with a rounding that neither their order nor their common sign changes."""
    rising, falling = np.sort(terms, axis=0), -np.sort(-terms, axis=0)
    return np.asarray(sum(rising + falling) / 2)


def affordable_ranges(weights: Floats, share: float, cl: float, axes: int) -> int:
    """Into how many ranges each of the `axes` can be cut, if a `share` of these events sets the thresholds."""
    if weights.sum() <= 0:
        return 1
    events = share * min(effective_size(weights), weights.sum() / weights.max())
    return min(TENTHS, 1 + int(_SLICES_PER_MISS * (1 - cl) * events / axes))
