"""The time to gate an event, from its momenta, does not grow with the number of events."""

from functools import partial

import numpy as np

from benchmarks._table import Row, cpu_seconds, show
from hepuq.symmetry import Layout, Slots
from hepuq.uncertainty import Gate, Novelty, even_features

LAYOUT = Layout((Slots("lep", 2), Slots("jet", 2), Slots("met", 1, transverse=True)))


def events(n: int) -> np.ndarray:
    rng = np.random.default_rng(n)
    momenta = ("px", "py", "pz")
    return LAYOUT.pack({s.name: {p: rng.normal(0, 50, (n, s.count)) for p in momenta} for s in LAYOUT.objects})


def gate_events(novelty: Novelty, gate: Gate, x: np.ndarray) -> None:
    gate(novelty(even_features(LAYOUT, x).values))


def measure() -> list[Row]:
    known, held_out = (even_features(LAYOUT, events(n)).values for n in (50_000, 10_000))
    samples, rows = (events(1_000_000), events(100_000)), []
    for method in ("mahalanobis", "knn"):
        novelty = Novelty.fit(known, method=method)
        gate = Gate.fit(novelty(held_out))
        # Interleaved, and the best of two: the first round also pays for fresh memory.
        rounds = [[cpu_seconds(partial(gate_events, novelty, gate, x)) / len(x) for x in samples] for _ in range(2)]
        large, small = 1e6 * np.min(rounds, axis=0)
        rows.append(Row(f"Gating 1,000,000 events, {method}", "µs/event", large, "100,000 events", small, "about 1"))
    return rows


if __name__ == "__main__":
    show(measure())
