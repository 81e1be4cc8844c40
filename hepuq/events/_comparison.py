"""Whether two weights of the same events are on one scale."""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from hepuq.expressions import Array

# Weights are stored with as few as 10 bits.
SAME = 0.01


@dataclass(frozen=True)
class Comparison:
    """Sums over events of a weight and of its reference. They add up over chunks.

    >>> found = Comparison.of(np.array([1.0, -1.0]), np.array([4.0, -4.0]))
    >>> found.ratio, found.constant, found.within(2, 2)
    (0.25, True, False)
    """

    events: float = 0.0
    size: float = 0.0
    reference: float = 0.0
    squares: float = 0.0
    reference_squares: float = 0.0
    product: float = 0.0
    opposed: float = 0.0
    """The part of `size` in events where the two have opposite signs."""

    @classmethod
    def of(cls, weights: Array, reference: Array) -> Self:
        a, b = np.abs(weights), np.abs(reference)
        sums = [a, b, a * a, b * b, a * b, a[weights * reference < 0]]
        return cls(len(a), *(float(values.sum()) for values in sums))

    def __add__(self, other: "Comparison | int") -> "Comparison":
        return self if isinstance(other, int) else Comparison(*np.add(astuple(self), astuple(other)).tolist())

    __radd__ = __add__

    @property
    def ratio(self) -> float:
        """Of the mean magnitudes, or 1 if either weight is always 0."""
        return self.size / self.reference if self.size and self.reference else 1.0

    @property
    def constant(self) -> bool:
        """Whether the magnitudes have that ratio in every event."""
        return self.product**2 >= (1 - SAME**2) * self.squares * self.reference_squares

    @property
    def unit(self) -> bool:
        """Whether every weight is +1 or -1."""
        return self.size == self.squares == self.events

    def within(self, if_constant: float, if_varying: float) -> bool:
        factor = if_constant if self.constant else if_varying
        return 1 / factor <= self.ratio <= factor
