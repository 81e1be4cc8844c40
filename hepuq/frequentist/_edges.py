"""Where a noisy test changes its verdict along a parameter, and where to spend toys to know that better.

Each tested value has a score (p - alpha) / error. Between a value that is surely accepted and one that is surely
rejected, p is taken to be monotone and nothing more, so the jumps of a discrete model are allowed. A cell between two
tested values is weighted by its length, and by the likelihood of the best monotone p that crosses alpha there (Banerjee
and Wellner, Ann. Statist. 29 (2001) 1699). The edge and its error are the mean and the spread of those weights, and the
next tests go to their quartiles. Where p stays close to alpha, the error stays large.

Where p is known to be smooth, a line through the tests near the edge needs several times fewer toys for the same error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from hepuq.frequentist._specification import Floats

SURE, DOUBT = 3.5, 1.5
# The 95% quantile of that likelihood ratio is 2.29, where a smooth model's is 3.84.
CALIBRATION = 3.84 / 2.29
# How far a smooth p may leave a straight line, in standard deviations of the parameter: by a kink, and by a bend.
KINK, BEND = 0.15, 0.5
NEAR = 0.8


@dataclass(frozen=True)
class Edge:
    value: float
    error: float
    next_tests: tuple[float, ...] = ()
    """Empty for an edge that is the end of the scan."""
    error_of_one_toy: float | None = None
    """For a smooth p: n toys at the edge fix it to this over sqrt(n)."""


def segments(values: Floats, scores: Floats, toys: Floats) -> list[tuple[Edge, Edge]]:
    """The accepted ranges of the increasing `values`, whose scores rest on these numbers of toys."""
    edges = [edge for _, _, edge in _crossings(values, scores, toys)]
    first, last = ([Edge(float(values[i]), 0.0)] if scores[i] > 0 else [] for i in (0, -1))
    edges = first + edges + last
    return list(zip(edges[::2], edges[1::2], strict=True))


def smoothed(edge: Edge, values: Floats, scores: Floats, toys: Floats, alpha: float, half_width: float) -> Edge:
    """The edge from a straight line through z = -ndtri(p / 2) near it, or as it is if no such line fits.

    For a Gaussian z is the distance from the best fit. A kink and a bend are fitted too, within limits, so that tests
    count for less the further away they are.
    """
    if not edge.next_tests:
        return edge
    level = -special.ndtri(alpha / 2)
    # Without the one toy that each p-value adds, which for few toys would widen the interval.
    p = alpha + scores * np.sqrt(alpha * (1 - alpha) / toys)
    p = np.clip(p - (1 - p) / toys, 0.5 / toys, 1 - 0.5 / toys)
    z, errors, place, unit = -special.ndtri(p / 2), _error_of_z(p) / np.sqrt(toys), edge.value, half_width / level
    for _ in range(3):
        near = (np.abs(values - place) < NEAR * unit) & (toys > 1)
        x = (values[near] - place) / unit
        if not ((x < 0).any() and (x > 0).any()):
            return edge
        design = np.stack([np.ones_like(x), x, np.abs(x), x**2], axis=1) / errors[near, None]
        design = np.vstack([design, np.diag([0, 0, 1 / KINK, 1 / BEND])])
        wanted = np.append((z[near] - level) / errors[near], np.zeros(4))
        covariance = np.linalg.inv(design.T @ design)
        fitted = covariance @ design.T @ wanted
        misfit = special.chdtrc(max(len(x) - 2, 1), np.sum((design @ fitted - wanted) ** 2))
        if misfit < 1e-3:
            return edge
        if fitted[1] ** 2 < SURE**2 * covariance[1, 1]:
            flanks = np.clip(edge.value + np.array([-0.5, 0.5]) * unit, values[0], values[-1])
            return replace(edge, next_tests=(*edge.next_tests, *flanks.tolist()))
        step, per_z = -fitted[0] / fitted[1] * unit, abs(unit / fitted[1])
        place, unit = place + step, min(unit, per_z)
    error = float(np.hypot(np.sqrt(covariance[0, 0]) * per_z, step))
    if abs(place - edge.value) > SURE * edge.error:
        return edge
    return Edge(float(place), error, (float(place),), float(_error_of_z(np.array(alpha)) * per_z))


def _error_of_z(p: Floats) -> Floats:
    """From a single toy."""
    return np.asarray(np.sqrt(p * (1 - p) * np.pi / 2) * np.exp(special.ndtri(p / 2) ** 2 / 2))


def suspects(scores: Floats, toys: Floats) -> list[int]:
    """The values whose verdict more toys might overturn, although no edge is known near them.

    Those are the ends of the scan, and between two sure values that agree the one that could dissent most: it may lie
    in a gap or on an island.
    """
    found = [i for i in (0, len(scores) - 1) if abs(scores[i]) < DOUBT]
    for left, right in pairwise(_anchors(scores)):
        if (scores[left] > 0) == (scores[right] > 0):
            found += _could_dissent(np.arange(left + 1, right), scores * np.sign(scores[left]), toys)
    return found


def suspects_beside_edges(values: Floats, scores: Floats, toys: Floats, resolution: float) -> list[int]:
    """The same between an edge and the sure value on either side of it, at more than `resolution` from the edge.

    A p that jumps need not be monotone there: it can stay near alpha for long, and cross it twice on the way.
    """
    found = []
    for left, right, edge in _crossings(values, scores, toys):
        inner = np.arange(left + 1, right)
        away = (values[inner] - edge.value) / (resolution + SURE * edge.error)
        for sure, side in ((left, away < -1), (right, away > 1)):
            found += _could_dissent(inner[side], scores * np.sign(scores[sure]), toys)
    return found


def _could_dissent(among: NDArray[np.int64], agreement: Floats, toys: Floats) -> list[int]:
    """The one whose p could lie furthest on the other side of alpha, if any could."""
    room = (DOUBT - agreement[among]) / np.sqrt(toys[among])
    return [int(among[room.argmax()])] if (room > 0).any() else []


def _crossings(values: Floats, scores: Floats, toys: Floats) -> Iterator[tuple[int, int, Edge]]:
    """Each two neighbouring anchors that disagree, and the edge between them."""
    for left, right in pairwise(_anchors(scores)):
        if (scores[left] > 0) != (scores[right] > 0):
            zone = slice(left, right + 1)
            yield left, right, _edge(values[zone], scores[zone] * (-1 if scores[left] > 0 else 1), toys[zone])


def _anchors(scores: Floats) -> list[int]:
    """The values whose verdict is taken as it stands: the sure ones and the two ends."""
    return sorted({0, len(scores) - 1, *np.flatnonzero(np.abs(scores) >= SURE).tolist()})


def _edge(values: Floats, scores: Floats, toys: Floats) -> Edge:
    """Where `scores`, which start negative and end positive, cross zero."""
    lengths, middles = np.diff(values), (values[1:] + values[:-1]) / 2
    excess = scores / np.sqrt(toys)

    def misfit(cell: int) -> float:
        before = optimize.isotonic_regression(excess[:cell], weights=toys[:cell]).x
        after = optimize.isotonic_regression(excess[cell:], weights=toys[cell:]).x
        return float(toys @ (np.append(np.minimum(before, 0), np.maximum(after, 0)) - excess) ** 2)

    misfits = np.array([misfit(cell) for cell in range(1, len(values))])
    weights = special.softmax(np.log(lengths) - CALIBRATION * misfits / 2)
    mean = weights @ middles
    variance = weights @ ((middles - mean) ** 2 + lengths**2 / 12)
    next_tests = np.interp([0.25, 0.75], np.append(0.0, np.cumsum(weights)), values)
    return Edge(float(mean), float(np.sqrt(variance)), tuple(next_tests.tolist()))
