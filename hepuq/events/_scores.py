"""The values of the observables on the selected events."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hepuq.core import Table
from hepuq.events._sample import Variation

Columns = Mapping[str, np.ndarray]
"""Arrays by name, each with one row for each event."""


@dataclass(frozen=True)
class Scores:
    """The columns that each observable gave, row by row with the tables of the selected events."""

    tables: Mapping[tuple[str, str, Variation | None], Table]

    def table(self, observable: str, sample: str, variation: Variation | None = None) -> Table:
        return self.tables[observable, sample, variation]

    def column(
        self, observable: str, sample: str, name: str = "score", variation: Variation | None = None
    ) -> np.ndarray:
        return self.table(observable, sample, variation)[name]
