"""Cuts that sit on the threshold at which a sample was stored, so that a shift can move nothing across from below."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hepuq.expressions import Array, Column, Node, Scope, align, column, evaluate_tree

_KEPT = 400
_FEWEST = 10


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
