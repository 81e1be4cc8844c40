"""The distribution of the test statistic, from pseudo-experiments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import Executor, InputError, Serial, as_number
from hepuq.frequentist._fit import check_bounds, solve
from hepuq.frequentist._model import Model
from hepuq.frequentist._profile import profile
from hepuq.frequentist._specification import Data, Floats
from hepuq.frequentist._starts import toy_jumps

MAX_TOYS = 20_000_000
BLOCK = 10_000  # toys in a task
BATCH = 1000  # toys in memory
TIE = 1e-4  # statistics that differ by less are equal: above the fits' precision, and far below that of any p-value


@dataclass(frozen=True)
class PValue:
    """p = (1 + #{t_toy >= t}) / (N + 1). `value` and `high` count failed toys as exceeding t, and `low` does not."""

    value: float
    low: float
    high: float
    error: float


@dataclass(frozen=True)
class Toys:
    """The test statistic of each pseudo-experiment."""

    t: Floats
    """NaN where a fit failed."""
    best: Floats
    """(toys, tested parameters): their values in the free fit."""
    deviance: Floats
    """Of the free fit."""
    retried: NDArray[np.bool_]

    @property
    def failed(self) -> NDArray[np.bool_]:
        """Whether a fit failed with iminuit too."""
        return np.isnan(self.t)

    def p_value(self, observed: float) -> PValue:
        """The chance of a statistic at least as large as `observed`. Ties count."""
        exceeding = 1 + int(np.count_nonzero(self.t >= observed - TIE))
        low, high = exceeding / (len(self.t) + 1), (exceeding + int(self.failed.sum())) / (len(self.t) + 1)
        return PValue(high, low, high, float(np.sqrt(high * (1 - high) / len(self.t))))

    def critical(self, cl: float) -> float:
        """The largest statistic that is accepted at this confidence level."""
        return float(np.nanquantile(self.t, cl, method="higher"))

    @classmethod
    def joined(cls, parts: Sequence["Toys"]) -> "Toys":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class HypothesisTest:
    """The two-sided likelihood-ratio test of one point."""

    t: float
    p_value: float
    p_bounds: tuple[float, float]
    """With failed toys counted as below t, and as above it."""
    error: float
    toys: int
    failed_toys: int
    valid: bool
    """Whether the fits to the data converged."""


class Statistic:
    """t = -2 ln [L(tested values, others profiled) / L(best fit)] for many experiments that lie near one point."""

    def __init__(self, model: Model, tested: Mapping[str, float], near: Floats, *, drawn_near: bool) -> None:
        self.model, self.tested = model, tested
        self.held, self.free = model.free(tested), model.free()
        point = model.point(tested, near)
        check_bounds(model, point)
        drawn_here = drawn_near and np.array_equal(point, near)
        self.held_jumps = toy_jumps(model, point, self.held, drawn_here=drawn_here)
        self.free_jumps = toy_jumps(model, point, self.free, drawn_here=drawn_here)

    def __call__(self, data: Data, start: Floats) -> tuple[Toys, Floats]:
        """The statistics, and the conditional fits."""
        starts = np.broadcast_to(self.model.point(self.tested, start), data.auxiliary.shape)
        held = solve(self.model, data, starts, self.held, self.held_jumps)
        # Starting from the conditional fit, the free one can only go down: a negative t is a failed fit.
        free = solve(self.model, data, held.values, self.free, self.free_jumps)
        with np.errstate(invalid="ignore"):
            t = held.deviance - free.deviance
        t = np.where(held.valid & free.valid & (t > -10 * TIE), np.maximum(t, 0.0), np.nan)
        best = free.values[:, [self.model.index(name) for name in self.tested]]
        return Toys(t, best, free.deviance, held.retried | free.retried), held.values


@dataclass(frozen=True)
class Order:
    """Toys to be drawn at `truth` and tested at `tested`. The same `stream` gives the same toys."""

    tested: Mapping[str, float]
    truth: Floats
    toys: int
    stream: tuple[int, ...]


def run_toys(
    model: Model,
    tested: Mapping[str, float],
    truth: ArrayLike,
    *,
    toys: int,
    seed: int,
    executor: Executor | None = None,
) -> Toys:
    """Draw counts and auxiliary measurements at `truth`, and fit each toy with `tested` fixed and with it free."""
    return fill_orders(model, [Order(tested, np.asarray(truth, dtype=float), toys, (seed,))], executor)[0]


def hypothesis_test(
    model: Model, data: Data, tested: Mapping[str, float], *, toys: int, seed: int, executor: Executor | None = None
) -> HypothesisTest:
    """Test one point with toys drawn at the nuisance values that fit the data there.

    This is the profile construction (Cranmer, physics/0511028), with the ordering of Feldman and Cousins.
    """
    tested, toys = {name: as_number(value, name) for name, value in tested.items()}, int(toys)
    observed = profile(model, data, list(tested), [list(tested.values())])
    t = float(observed.t[0])
    if np.isinf(t):
        at = ", ".join(f"{name} = {value:g}" for name, value in tested.items())
        worst = model.bins[model.expected(model.point(tested, observed.best.values)).argmin()]
        raise InputError(f"At {at} the total prediction in {worst} cannot be positive. Test another value.")
    drawn = run_toys(model, tested, observed.points[0], toys=toys, seed=seed, executor=executor)
    p = drawn.p_value(t)
    return HypothesisTest(t, p.value, (p.low, p.high), p.error, toys, int(drawn.failed.sum()), bool(observed.valid[0]))


def fill_orders(model: Model, orders: Sequence[Order], executor: Executor | None, label: str = "toys") -> list[Toys]:
    """The toys of each order, in blocks whose random numbers depend on nothing but the order and their position."""
    owners, tasks = [], []
    for number, order in enumerate(orders):
        if not 1 <= order.toys <= MAX_TOYS:
            raise InputError(f"The number of toys must be between 1 and {MAX_TOYS:,}, not {order.toys}.")
        if min(order.stream) < 0:
            raise InputError(f"The seed must be 0 or more, not {min(order.stream)}.")
        for block, first in enumerate(range(0, order.toys, BLOCK)):
            size = min(BLOCK, order.toys - first)
            tasks.append((model, Order(order.tested, order.truth, size, (*order.stream, block))))
            owners.append(number)
    blocks: list[list[Toys]] = [[] for _ in orders]
    for number, arrays in zip(owners, (executor or Serial()).map(_block, tasks, label=label), strict=True):
        blocks[number].append(Toys(**arrays))
    return [Toys.joined(parts) for parts in blocks]


def generator(stream: Sequence[int]) -> np.random.Generator:
    """Random numbers that are independent of those of every other stream."""
    return np.random.default_rng(np.random.SeedSequence(stream[0], spawn_key=tuple(stream[1:])))


def stream_key(value: float) -> int:
    """A number's bits, to give each tested value a stream of its own."""
    return int(np.float64(value + 0.0).view(np.uint64))


def _block(task: tuple[Model, Order]) -> dict[str, np.ndarray]:
    model, order = task
    statistic = Statistic(model, order.tested, order.truth, drawn_near=True)
    mean, rng = model.asimov(order.truth), generator(order.stream)
    sizes = np.diff([*range(0, order.toys, BATCH), order.toys])
    return vars(Toys.joined([statistic(model.fluctuate(mean, size, rng), order.truth)[0] for size in sizes]))
