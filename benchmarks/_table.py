"""The rows that benchmarks report."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One quantity, measured for hepuq and for a peer in the same run."""

    what: str
    unit: str
    ours: float
    peer: str
    theirs: float
    target: str = ""
    """What the ratio `ours / theirs` should be, such as ">= 200"."""


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def show(rows: Iterable[Row]) -> None:
    """Print a Markdown table."""
    print("| Benchmark | Unit | hepuq | Peer | Peer's | Ratio | Target |\n|---|---|--:|---|--:|--:|---|")
    for row in rows:
        figures = f"{row.ours:.4g} | {row.peer} | {row.theirs:.4g} | {row.ours / row.theirs:.3g}"
        print(f"| {row.what} | {row.unit} | {figures} | {row.target} |", flush=True)
