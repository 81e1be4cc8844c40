"""Where a noisy test changes its verdict along a parameter, and where to spend toys to know that better.

Each tested value has a score (p - alpha) / error, and so a chance Phi(score) of being accepted. Between a value that is
surely accepted and one that is surely rejected, the edge lies in a given cell with a probability proportional to the
cell's length times the chance that all verdicts on either side agree with it. That assumes nothing of smoothness, so it
holds for the jumps of a discrete model too. Testing near its median is probabilistic bisection (Waeber, Frazier and
Henderson, SIAM J. Control Optim. 51 (2013) 2261).
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special

from hepuq.frequentist._specification import Floats

SURE = 3.5


@dataclass(frozen=True)
class Edge:
    value: float
    error: float
    next_tests: tuple[float, ...] = ()
    """Empty for an edge that is the end of the scan."""


def segments(values: Floats, scores: Floats) -> list[tuple[Edge, Edge]]:
    """The accepted ranges of the increasing `values`."""
    edges = [
        _edge(values[left : right + 1], scores[left : right + 1] * (1 if scores[left] > 0 else -1))
        for left, right in pairwise(anchors(scores))
        if (scores[left] > 0) != (scores[right] > 0)
    ]
    first, last = ([Edge(float(values[i]), 0.0)] if scores[i] > 0 else [] for i in (0, -1))
    edges = first + edges + last
    return list(zip(edges[::2], edges[1::2], strict=True))


def anchors(scores: Floats) -> list[int]:
    """The values whose verdict is taken as it stands.

    Those are the sure ones, the two ends, and between two that agree the one that dissents most: a gap or an island.
    """
    chosen = sorted({0, len(scores) - 1, *np.flatnonzero(np.abs(scores) >= SURE).tolist()})
    dissenters = []
    for left, right in pairwise(chosen):
        accepted = scores[left] > 0
        between = scores[left : right + 1]
        extreme = int(between.argmin() if accepted else between.argmax())
        if (scores[right] > 0) == accepted != (between[extreme] > 0):
            dissenters.append(left + extreme)
    return sorted(chosen + dissenters)


def _edge(values: Floats, agreement: Floats) -> Edge:
    """`agreement` is each score, signed to be positive where the verdict is that of the first value."""
    lengths, middles = np.diff(values), (values[1:] + values[:-1]) / 2
    inner = agreement[1:-1]
    before = np.append(0.0, np.cumsum(special.log_ndtr(inner)))
    after = np.append(np.cumsum(special.log_ndtr(-inner)[::-1])[::-1], 0.0)
    weights = special.softmax(before + after + np.log(lengths))
    mean = weights @ middles
    variance = weights @ ((middles - mean) ** 2 + lengths**2 / 12)
    next_tests = np.interp([0.25, 0.75], np.append(0.0, np.cumsum(weights)), values)
    return Edge(float(mean), float(np.sqrt(variance)), tuple(next_tests.tolist()))
