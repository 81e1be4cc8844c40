"""A finished run, for a notebook or a script."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import hist
import numpy as np
from matplotlib.figure import Figure

from hepuq.report import Plot, named_plots, sections, summary
from hepuq.results import RunRecord, run_record, stored_results
from hepuq.templates import Distribution


@dataclass(frozen=True)
class Results:
    """What a run found. Printing it gives the headline."""

    folder: Path
    data: Mapping[str, Any] = field(repr=False)
    """All of results.json."""

    @cached_property
    def record(self) -> RunRecord:
        """The same as typed records."""
        return run_record(self.data, self.folder)

    @property
    def valid(self) -> bool:
        """Whether every answer passed its checks."""
        return self.data["valid"]

    @property
    def failures(self) -> list[dict[str, Any]]:
        """Each check that failed, with the labels of the results that it concerns and a `message`."""
        return self.data["failures"]

    @property
    def intervals(self) -> list[dict[str, Any]]:
        return self.data["intervals"]

    @property
    def coverage(self) -> list[dict[str, Any]]:
        return self.data["coverage"]

    @cached_property
    def histograms(self) -> dict[tuple[str, str], hist.Hist]:
        """By (observable or input, region). The first axis has each process and, where it may be seen, `data`."""
        return {(stored.name, stored.region): _histogram(stored) for stored in self.record.distributions}

    @cached_property
    def figures(self) -> Mapping[str, Figure]:
        """The plots of the report, by their file names. Each is drawn anew when it is asked for."""
        return _Figures(named_plots(sections(self.record)))

    def __str__(self) -> str:
        return summary(self.record)


def load(folder: str | os.PathLike[str]) -> Results:
    """Open a finished run. This reads results.json alone, and runs none of the run's hooks."""
    return Results(Path(folder), stored_results(folder))


class _Figures(Mapping[str, Figure]):
    def __init__(self, plots: Mapping[str, Plot]) -> None:
        self._plots = plots

    def __getitem__(self, name: str) -> Figure:
        return self._plots[name].draw()

    def __iter__(self) -> Iterator[str]:
        return iter(self._plots)

    def __len__(self) -> int:
        return len(self._plots)

    def __repr__(self) -> str:
        return f"Figures({', '.join(self)})"


def _histogram(stored: Distribution) -> hist.Hist:
    rows = {process: (yields, stored.variances[process]) for process, yields in stored.processes.items()}
    if stored.observed is not None:
        rows["data" if "data" not in rows else "collision data"] = stored.observed, stored.observed
    histogram = hist.Hist(
        hist.axis.StrCategory(list(rows), name="process"),
        hist.axis.Variable(stored.edges, name="value", label=stored.label, flow=False),
        storage=hist.storage.Weight(),
    )
    if rows:
        histogram[...] = np.array(list(rows.values())).transpose(0, 2, 1)
    return histogram
