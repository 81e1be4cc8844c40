"""Feldman-Cousins intervals from toys."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise

import numpy as np
from numpy.typing import NDArray

from hepuq.core import Executor, InputError, warn
from hepuq.frequentist import _edges
from hepuq.frequentist._binomial import check_cl
from hepuq.frequentist._few_events import is_large
from hepuq.frequentist._fit import Fit
from hepuq.frequentist._model import Model
from hepuq.frequentist._plateau import PROBE, bounded_levels
from hepuq.frequentist._profile import ConfidenceSet, Scan, chi_squared
from hepuq.frequentist._screening import Aim
from hepuq.frequentist._specification import Data, Floats
from hepuq.frequentist._toys import TIE, Order, Toys, fill_orders, stream_key
from hepuq.frequentist._weak_signal import least_favourable

MAX_CL = 0.9999
GRID = 17  # values tested first, in each range of t that might be accepted
COARSE_GRID = 13  # the same for a large model
PLAIN_ROUNDS = 4
STRAGGLERS = 5  # so few best fits in a tail are no second branch of the belt
SUSPECT_TOYS = 64  # the most that a possible gap or island gets, in units of what an edge needs


@dataclass(frozen=True)
class ToyBelt:
    """The test at each tested value."""

    values: Floats
    t: Floats
    """Of the data."""
    p_values: Floats
    toys: NDArray[np.int64]
    critical: Floats
    """(levels, values): the largest accepted t."""
    estimates: Floats
    """(levels, values, 4): the ends of two ranges that hold the best-fit values of 99.8% of the accepted toys.

    The ranges touch unless the fits fall into two minima.
    """


@dataclass(frozen=True)
class FeldmanCousins:
    """`intervals` and `wilks` are keyed by confidence level."""

    best: Fit
    intervals: Mapping[float, ConfidenceSet]
    wilks: Mapping[float, ConfidenceSet]
    belt: ToyBelt
    toys: int
    retried_toys: int
    failed_toys: int
    exact_toys: int = 0
    """Those that were fitted. The others were screened."""


def feldman_cousins(
    model: Model,
    data: Data,
    parameter: str,
    *,
    cls: Sequence[float] = (0.6827, 0.95),
    seed: int,
    precision: float = 0.02,
    toys: int | None = None,
    max_toys: int = 2_000_000,
    scan: tuple[float, float] | None = None,
    executor: Executor | None = None,
    screen: bool = True,
) -> FeldmanCousins:
    """The values that the likelihood-ratio test accepts, with its distribution taken from toys at each of them.

    A value is accepted when p = (1 + #{t_toy >= t}) / (N + 1) exceeds 1 - cl (Feldman and Cousins, Phys. Rev. D 57
    (1998) 3873). Toys are drawn at the nuisance values that fit the data at that value.

    Args:
        model: The likelihood. The parameter's bounds are the physical ones.
        data: One experiment.
        parameter: The name of the parameter. All others are profiled.
        cls: The confidence levels.
        seed: The result depends on this, and not on the executor.
        precision: Toys are added near each edge until its error is this fraction of half the accepted length.
        toys: The number at each value of the first scan. The default is 2,000, or 40 / (1 - cl) if that is more. A
            large model starts with 20 / (1 - cl), and at least 400.
        max_toys: No more are added once this many were drawn. With 0 the first scan is all.
        scan: The range to look in. The default is all that the bounds allow.
        executor: Runs the blocks of toys.
        screen: Fit only the toys whose approximate t is near that of the data, and a random sample of the others.

    >>> from hepuq.frequentist import Parameter, Sample, Scale
    >>> counting = Model([Parameter("mu", 1.0, (0, 50))], [Sample("s", [1.0], [Scale("mu")]), Sample("b", [3.0])])
    >>> result = feldman_cousins(counting, counting.observe([9]), "mu", cls=[0.9], seed=1)
    >>> np.round(result.intervals[0.9].segments)
    array([[ 2., 12.]])
    """
    levels = sorted(set(cls))
    first = first_toys(levels, toys, large=is_large(model))
    if not 0 < precision < 1:
        raise InputError(f"The precision must be a fraction between 0 and 1, not {precision}.")
    construction = _Construction(Scan(model, data, parameter, scan), seed, executor, 1 - levels[-1] if screen else None)
    bounded = construction.survey(levels, first)
    construction.refine(bounded, precision, first, max_toys)
    return construction.result(levels, bounded, precision if max_toys else np.inf)


def first_toys(levels: Sequence[float], toys: int | None, *, large: bool = False) -> int:
    """The toys at each value of a first scan for these increasing confidence levels: `toys`, or the default."""
    if not levels:
        raise InputError("Give at least one confidence level.")
    for cl in levels:
        check_cl(cl)
    if levels[-1] > MAX_CL:
        raise InputError(f"Toys reach confidence levels up to {MAX_CL}, not {levels[-1]}.")
    # With fewer, even a value that no toy exceeds is not surely rejected.
    needed = round(20 / (1 - levels[-1]))
    if toys is not None and toys < needed:
        raise InputError(f"A confidence level of {levels[-1]} needs at least {needed} toys per value, not {toys}.")
    return toys or (max(400, needed) if large else max(2000, 2 * needed))


class _Construction:
    """The toys at each tested value so far."""

    def __init__(self, scan: Scan, seed: int, executor: Executor | None, screen_for: float | None) -> None:
        self.scan, self.seed, self.executor, self.screen_for = scan, seed, executor, screen_for
        self.large = is_large(scan.model)
        period = scan.model.periods[scan.model.index(scan.name)]
        self.twins: tuple[float, ...] = scan.limits if period and np.ptp(scan.limits) > (1 - 1e-9) * period else ()
        """The two ends of a period are one point, with one set of toys."""
        self.deviance: dict[float, float] = {}
        self.drawn: dict[float, Toys] = {}

    @property
    def values(self) -> Floats:
        return np.array(sorted(self.deviance))

    @property
    def toys(self) -> int:
        return sum(len(toys.t) for toys in self.distinct)

    @property
    def distinct(self) -> list[Toys]:
        return [toys for value, toys in self.drawn.items() if value not in self.twins[1:]]

    def t(self, value: float) -> float:
        return max(self.deviance[value] - self.scan.best.deviance, 0.0)

    def test(self, requests: Mapping[float, int]) -> None:
        """Add this many toys at each value. One where the likelihood is zero needs none."""
        if not requests:
            return
        requests = {self.twins[0] if value in self.twins else value: toys for value, toys in requests.items()}
        observed = self.scan.at(list(requests))
        name, orders = self.scan.name, []
        truths = least_favourable(self.scan.model, [name], observed.points)
        for (value, toys), t, point in zip(requests.items(), observed.t, truths, strict=True):
            self.deviance[value] = t + observed.best.deviance
            if np.isfinite(t):
                earlier = len(self.drawn[value].t) if value in self.drawn else 0
                aim = Aim((float(t),), level=self.screen_for) if self.screen_for else None
                orders.append(Order({name: value}, point, toys, (self.seed, stream_key(value), earlier), aim))
        for order, new in zip(orders, fill_orders(self.scan.model, orders, self.executor), strict=True):
            value = order.tested[name]
            self.drawn[value] = Toys.joined([self.drawn[value], new]) if value in self.drawn else new
        if self.twins and self.twins[0] in requests:
            self.deviance[self.twins[1]] = self.deviance[self.twins[0]]
            if self.twins[0] in self.drawn:
                self.drawn[self.twins[1]] = self.drawn[self.twins[0]]

    def scores(self, cl: float, *, failed_exceed: bool = True) -> tuple[Floats, Floats]:
        """(p - alpha) / error at each value, and the number of exact toys that would give the same error."""
        scores, worth = np.full(len(self.deviance), -100.0), np.ones(len(self.deviance))
        for i, value in enumerate(self.values):
            if toys := self.drawn.get(value):
                p = toys.p_value(self.t(value))
                worth[i] = 1 / (1 / len(toys.t) + p.screening_error**2 / (cl * (1 - cl)))
                scores[i] = ((p.high if failed_exceed else p.low) - (1 - cl)) / np.sqrt(cl * (1 - cl) / worth[i])
        return scores, worth

    def segments(self, cl: float) -> list[tuple[_edges.Edge, _edges.Edge]]:
        tests = self.values, *self.scores(cl)
        segments = _edges.segments(*tests)
        if not self.large or self._discrete():
            return segments
        smooth = partial(_edges.smoothed, values=tests[0], scores=tests[1], toys=tests[2], alpha=1 - cl)
        smoothed = [
            (smooth(low, half_width=_half_length([(low, high)])), smooth(high, half_width=_half_length([(low, high)])))
            for low, high in segments
        ]
        return smoothed if (np.diff([edge.value for pair in smoothed for edge in pair]) > 0).all() else segments

    def unbounded(self, cl: float) -> bool:
        """Whether the scan cuts the interval off, so that no number of toys could make it valid."""
        scan, scores, values = self.scan, self.scores(cl)[0], self.values
        ends = (values[i] == scan.limits[i] != scan.bounds[i] and scores[i] > _edges.DOUBT for i in (0, -1))
        return not self.twins and any(ends)

    def doubtful(self, cl: float, errors: float) -> bool:
        """Whether counting failed toys the other way would move a p-value near alpha by so many of its errors."""
        scores, lower = self.scores(cl)[0], self.scores(cl, failed_exceed=False)[0]
        return bool(((scores - lower > errors) & (lower < _edges.SURE) & (scores > -_edges.SURE)).any())

    def sketch(self) -> None:
        """Draw a few toys near the best fit, for the plots of a result that is not valid."""
        best = self.scan.best[self.scan.name]
        windows = self.scan.below(0.5) or [self.scan.limits]
        nearest = min(windows, key=lambda ends: abs(np.clip(best, *ends) - best))
        self.test(dict.fromkeys(np.linspace(*nearest, 3).tolist(), PROBE // 2))

    def survey(self, levels: Sequence[float], toys: int) -> Sequence[float]:
        """Test a grid wherever t is below a level, and raise that level until it is above every critical value.

        Gives the confidence levels at which the interval may have ends.
        """
        level = (np.sqrt(chi_squared(cl := levels[-1])) + 1) ** 2
        for _ in range(8):
            windows = self.scan.below(level)
            bounded = bounded_levels(self.scan, np.ravel(windows).tolist(), levels, self.seed, self.executor)
            if not bounded:
                self.sketch()
                return bounded
            if len(bounded) < len(levels):
                return self.survey(bounded, toys)
            size = COARSE_GRID if self.large else GRID
            grid = np.concatenate([[], *(np.linspace(low, high, size) for low, high in windows)])
            near = [centre for centre in self.scan.centres if any(low <= centre <= high for low, high in windows)]
            self.test(dict.fromkeys([*grid.tolist(), *map(float, near or self.scan.centres)], toys))
            if not self.drawn:
                raise InputError(
                    f"A total is negative for every {self.scan.name} in {self.scan.limits}. Move the scan."
                )
            highest = max(drawn.critical(cl) for drawn in self.drawn.values())
            if level > 1.25 * highest or windows == [self.scan.limits]:
                break
            level = 1.6 * highest
        # A window can end where the likelihood drops to zero. What lies beyond must be on record as rejected.
        outside = np.ravel([[low - 1e-3 * (high - low), high + 1e-3 * (high - low)] for low, high in windows])
        beyond = self.scan.at(np.clip(outside, *self.scan.limits))
        self.test(dict.fromkeys(beyond.values[np.isinf(beyond.t)].tolist(), toys))
        return levels

    def refine(self, levels: Sequence[float], precision: float, first: int, max_toys: int) -> None:
        """Add toys until every edge is known to `precision`."""
        for round_ in count():
            # An edge that outlasts the first rounds lies where p is flatter than a Gaussian's, and needs more toys.
            growth = 1.3 ** np.clip(round_ - PLAIN_ROUNDS, 0, 10)
            requests: dict[float, int] = {}
            for cl in levels:
                for value, toys in self._requests(cl, precision, first, growth):
                    requests[value] = max(toys, requests.get(value, 0))
            if not requests or self.toys + sum(requests.values()) > max_toys:
                return
            self.test(requests)

    def _requests(self, cl: float, precision: float, first: int, growth: float) -> Iterable[tuple[float, int]]:
        if self.unbounded(cl) or self.doubtful(cl, _edges.SURE):
            return
        values, (scores, so_far) = self.values, self.scores(cl)
        segments = self.segments(cl)
        half_length = _half_length(segments)
        for edge in (edge for pair in segments for edge in pair if edge.error > precision * half_length):
            toys = toys_to_resolve(cl, max(edge.error / half_length / 2, precision))
            if edge.error_of_one_toy:
                goal = max(0.9 * precision * half_length, edge.error / 4)
                toys = int(edge.error_of_one_toy**2 * (goal**-2 - edge.error**-2))
            yield from ((value, int(growth * max(toys, first))) for value in edge.next_tests)
        suspects, resolution = _edges.suspects(scores, so_far), 4 * precision * half_length
        if self._discrete():
            suspects += _edges.suspects_beside_edges(values, scores, so_far, resolution)
            yield from ((value, first) for value in self._saw_teeth(cl, resolution))
        for i in suspects:
            if so_far[i] < (4 if self.large else SUSPECT_TOYS) * toys_to_resolve(cl, precision):
                yield float(values[i]), int(so_far[i])

    def _discrete(self) -> bool:
        """Whether t takes few values, so that p jumps along the parameter and can cross alpha many times."""
        positive = [toys.t[:500][toys.t[:500] > TIE] for toys in self.drawn.values()]
        return 2 * sum(len(np.unique(t.round(5))) for t in positive) < sum(map(len, positive))

    def _saw_teeth(self, cl: float, resolution: float) -> Iterable[float]:
        """The middle of each cell, wider than `resolution`, with an end whose p is within a factor 2 of alpha."""
        p = {value: toys.p_value(self.t(value)).value / (1 - cl) for value, toys in self.drawn.items()}
        for low, high in pairwise(sorted(p)):
            if high - low > resolution and max(p[low], p[high]) > 0.5 and min(p[low], p[high]) < 2:
                yield (low + high) / 2

    def result(self, levels: Sequence[float], bounded: Sequence[float], precision: float) -> FeldmanCousins:
        endless = partial(self.scan.confidence_set, segments=[self.scan.limits], errors=[(0.0, 0.0)], valid=False)
        intervals = {cl: self._confidence_set(cl, precision) if cl in bounded else endless(cl) for cl in levels}
        wilks = {cl: self.scan.wilks(cl) for cl in levels}
        retried = sum(int(toys.retried.sum()) for toys in self.distinct)
        failed = sum(int(toys.failed.sum()) for toys in self.distinct)
        exact = sum(int(toys.exact.sum()) for toys in self.distinct)
        if failed and bounded:
            warn(f"{failed} of {self.toys} toys for {self.scan.name} failed. They count towards accepting a value.")
        return FeldmanCousins(self.scan.best, intervals, wilks, self._belt(levels), self.toys, retried, failed, exact)

    def _confidence_set(self, cl: float, precision: float) -> ConfidenceSet:
        segments = self.segments(cl)
        errors = [(low.error, high.error) for low, high in segments]
        if np.max(errors, initial=0.0) / precision > 1.5 * _half_length(segments) and not self.unbounded(cl):
            warn(
                f"An edge of the {100 * cl:g}% interval on {self.scan.name} is known to {np.max(errors):.2g} only, "
                f"after {self.toys} toys. Raise `max_toys` to reach the precision that was asked for."
            )
        ends = [(low.value, high.value) for low, high in segments]
        return self.scan.confidence_set(cl, ends, errors, valid=not self.doubtful(cl, 1.0))

    def _belt(self, levels: Sequence[float]) -> ToyBelt:
        values = sorted(self.drawn)
        drawn = [self.drawn[value] for value in values]
        t = np.array([self.t(value) for value in values])
        critical = np.array([[toys.critical(cl) for toys in drawn] for cl in levels])
        estimates = np.array([[_estimates(toys, cl) for toys in drawn] for cl in levels])
        p_values = np.array([toys.p_value(observed).value for toys, observed in zip(drawn, t, strict=True)])
        return ToyBelt(np.array(values), t, p_values, np.array([len(toys.t) for toys in drawn]), critical, estimates)


def _estimates(toys: Toys, cl: float) -> Floats:
    accepted = np.sort(toys.best[toys.t <= toys.critical(cl) + TIE, 0])
    if not accepted.size:
        return np.full(4, np.nan)
    kept = accepted[len(accepted) // 1000 : len(accepted) - len(accepted) // 1000]
    gaps = np.diff(kept)
    gaps[:STRAGGLERS] = gaps[-STRAGGLERS:] = 0
    middle = np.abs(kept - (kept[0] + kept[-1]) / 2).argmin()
    split = gaps.argmax() + np.arange(2) if gaps.max(initial=0) > np.ptp(kept) / 10 else [middle] * 2
    return kept[[0, *split, -1]]


def _half_length(segments: Sequence[tuple[_edges.Edge, _edges.Edge]]) -> float:
    return sum(high.value - low.value for low, high in segments) / 2


def toys_to_resolve(cl: float, fraction: float) -> int:
    """The toys that fix an edge to this fraction of the half-width, if p falls as it does for a Gaussian."""
    z = np.sqrt(chi_squared(cl))
    return int(cl * (1 - cl) / (z * np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) * fraction) ** 2) + 1
