"""A threshold on an out-of-distribution score, for a stated efficiency."""

import math
import warnings
from dataclasses import dataclass

from numpy.typing import ArrayLike

from hepuq.core import HepuqWarning
from hepuq.uncertainty._arrays import Flags, event_weights, finite, level
from hepuq.uncertainty._ranks import Guarantee, Ranks, guarantee_for
from hepuq.uncertainty._storage import Stored


@dataclass(frozen=True)
class Gate(Stored):
    """Lets through at least the fraction `efficiency` of events like those it was fitted on.

    The threshold is the conformal quantile of any score that is large for unusual events, such as a `Novelty`.

    >>> gate = Gate.fit(range(1, 100), efficiency=0.95)
    >>> gate.threshold, gate([95, 96]).tolist()
    (95.0, [False, True])
    """

    efficiency: float
    threshold: float
    guarantee: Guarantee

    @classmethod
    def fit(cls, scores: ArrayLike, weights: ArrayLike | None = None, *, efficiency: float = 0.995) -> "Gate":
        """Set the threshold on normal events that neither the model nor the score was fitted to."""
        values = finite(scores, "scores")
        w = event_weights(weights, len(values))
        efficiency = level(efficiency, "efficiency")
        threshold = float(Ranks.of(values, w).threshold(efficiency))
        if math.isinf(threshold):
            warnings.warn(
                f"{len(values)} events are too few to set a gate of efficiency {efficiency:g}, so it lets everything "
                "through. Add events or lower the efficiency.",
                HepuqWarning,
                stacklevel=2,
            )
        return cls(efficiency, threshold, guarantee_for(w, efficiency))

    def __call__(self, scores: ArrayLike) -> Flags:
        """True for the events that are gated, that is, refused."""
        return finite(scores, "scores") > self.threshold
