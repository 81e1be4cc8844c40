"""Envelope systematics as the nuisances of one fit."""

from collections.abc import Sequence

from hepuq.workflow._histograms.filling import Locate
from hepuq.workflow._selected import Events


def with_components(events: Events, regions: Sequence[tuple[Locate, int]]) -> Events:
    """The events as one fit sees them. `regions` has the locator and the number of bins of each of its regions."""
    return events
