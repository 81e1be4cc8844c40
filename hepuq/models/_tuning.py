"""The search for the learning rate, the weight decay and the length with which a network does best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

STEP = 3.0
"""The factor between neighbouring learning rates, and between neighbouring weight decays."""
RATES, DECAYS = (1e-5, 1.0), (1e-3, 10.0)
TOLERANCE = 0.02
"""A longer training or another weight decay is taken only if it gains this much more."""


@dataclass(frozen=True)
class Setting:
    learning_rate: float
    weight_decay: float
    epochs: int


@dataclass(frozen=True)
class Tuning:
    """A climb on a grid that has no edge near its start: it ends only where no neighbour does better.

    >>> def gain(at):
    ...     return 1 - abs(at.learning_rate - 0.08) - 1 / at.epochs**2
    >>> tuning, gains = Tuning(Setting(0.003, 0.1, 2), most_epochs=100), {}
    >>> while untried := tuning.climb(gains)[1]:
    ...     gains |= {setting: gain(setting) for setting in untried}
    >>> tuning.climb(gains)[0]
    Setting(learning_rate=0.081, weight_decay=0.1, epochs=8)
    """

    start: Setting
    most_epochs: int
    noise: float = 0.0
    """The gain below which nothing has been learnt. A network can stay there for long, so it is trained for longer."""

    def climb(self, gains: Mapping[Setting, float]) -> tuple[Setting, list[Setting]]:
        """The best setting so far, and those to try next: none once it is final.

        `gains` has the share of the validation loss that each training removed.
        """
        here, before = self.start, None
        axes: list[Callable[[Setting], list[Setting]]] = [self._rates, self._longer, self._decays, self._shorter]
        while here != before:
            before = here
            for neighbours in axes:
                while options := neighbours(here):
                    if untried := [setting for setting in (here, *options) if setting not in gains]:
                        return here, untried
                    best = max(options, key=gains.__getitem__)
                    if not self._preferred(best, here, gains):
                        break
                    here = best
        return here, []

    def converged(self, setting: Setting) -> bool:
        """Whether the climb, which ended here, tried a longer training and gained nothing from it."""
        return setting.epochs < self.most_epochs

    def _preferred(self, other: Setting, here: Setting, gains: Mapping[Setting, float]) -> bool:
        if other.learning_rate != here.learning_rate:
            return gains[other] > max(gains[here], self.noise)  # or it would drift to a rate that gives only zeros
        if other.epochs > here.epochs and gains[here] <= self.noise:
            return True
        if other.epochs < here.epochs:
            return gains[other] > self.noise and (1 + TOLERANCE) * gains[other] >= gains[here]
        return gains[other] > max((1 + TOLERANCE) * gains[here], self.noise)

    def _rates(self, here: Setting) -> list[Setting]:
        return [
            replace(here, learning_rate=rate) for rate in _beside(here.learning_rate, self.start.learning_rate, RATES)
        ]

    def _decays(self, here: Setting) -> list[Setting]:
        return [
            replace(here, weight_decay=decay) for decay in _beside(here.weight_decay, self.start.weight_decay, DECAYS)
        ]

    def _longer(self, here: Setting) -> list[Setting]:
        return [replace(here, epochs=min(2 * here.epochs, self.most_epochs))] if here.epochs < self.most_epochs else []

    def _shorter(self, here: Setting) -> list[Setting]:
        """The length that was needed with one rate and decay may be too much with better ones."""
        doublings = math.ceil(math.log2(here.epochs / self.start.epochs))
        return [replace(here, epochs=self.start.epochs * 2 ** (doublings - 1))] if doublings else []


def _beside(value: float, start: float, limits: tuple[float, float]) -> list[float]:
    """Counted from the start, so that a step and its reverse lead back to the very same number."""
    steps = round(math.log(value / start, STEP)) if start else 0
    near = (start * STEP**step for step in (steps - 1, steps + 1))
    return [other for other in near if limits[0] <= other <= limits[1]]
