"""The prior on a coupling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hepuq.core import InputError


@dataclass(frozen=True)
class Prior:
    """Normal(mean, std) within `range`. `Prior()` is flat between the bounds that the model gives the parameter."""

    mean: float = 0.0
    std: float = np.inf
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not (np.isfinite(self.mean) and self.std > 0):
            raise InputError(f"A prior needs a finite mean and a positive width, not {self.mean} and {self.std}.")
        if self.range is not None and not -np.inf < self.range[0] < self.range[1] < np.inf:
            raise InputError(f"The range of a prior is two finite numbers, the lower first, not {self.range}.")

    def __str__(self) -> str:
        shape = "flat" if np.isinf(self.std) else f"normal({self.mean:.3g}, {self.std:.3g})"
        return shape if self.range is None else f"{shape} on [{self.range[0]:.3g}, {self.range[1]:.3g}]"
