"""The events of one region that pass every score cut, and where their values fall."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hepuq.events import EventSample, SelectedEvents, Variation
from hepuq.templates._binning import LEFT_OUT, Binning, Floats
from hepuq.templates._filling import Locate, histogram, standard_model
from hepuq.workflow import Scores


@dataclass(frozen=True)
class RegionEvents:
    """What every histogram of one region is filled from."""

    events: SelectedEvents
    scores: Scores
    region: str
    cuts: Mapping[str, float]
    """By observable: events with a larger value are kept."""
    fallbacks: Mapping[str, str | None]
    """By observable: what becomes of the events that its gate stops."""
    broken: Mapping[str, str] = field(default_factory=dict)
    """By odd observable: why the events here do not bear out its symmetry."""

    def kept(self, sample: EventSample, variation: Variation | None) -> NDArray[np.bool_]:
        kept = sample.tables[variation]["region"] == self.events.regions.index(self.region)
        for name, threshold in self.cuts.items():
            kept &= self.scores.column(name, sample.name, "score", variation) > threshold
            kept &= ~self.gated(name, sample, variation)
        return kept

    def gated(self, observable: str, sample: EventSample, variation: Variation | None) -> NDArray[np.bool_]:
        """The events whose value is not used. Those that a gate only flags are used."""
        table = self.scores.table(observable, sample.name, variation)
        return table["gated"] if self.fallbacks[observable] in ("drop", "bin") else np.zeros(len(table), bool)

    def locator(self, observable: str, binning: Binning) -> Locate:
        def locate(sample: EventSample, variation: Variation | None) -> NDArray[np.int64]:
            values = self.scores.column(observable, sample.name, "score", variation)
            index = binning.index(values, self.gated(observable, sample, variation))
            return np.where(self.kept(sample, variation), index, LEFT_OUT)

        return locate

    def values(self, observable: str, samples: list[EventSample]) -> tuple[Floats, Floats]:
        """The values in use, and their Standard Model weights."""
        values, weights = [np.empty(0)], [np.empty(0)]
        for sample in samples:
            used = self.kept(sample, None) & ~self.gated(observable, sample, None)
            values.append(self.scores.column(observable, sample.name)[used])
            weights.append(sample.nominal["terms"][used, 0])
        return np.concatenate(values), np.concatenate(weights)

    @property
    def data(self) -> list[EventSample]:
        """The samples of collision data that may be seen here."""
        return [] if self.region in self.events.blind else self.events.data

    def observed(self, locate: Locate, bins: int) -> Floats | None:
        counts = [histogram(locate(s, None), standard_model(s, s.nominal), bins)[:, 0] for s in self.data]
        return np.sum(counts, axis=0) if counts else None
