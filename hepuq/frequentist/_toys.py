"""The distribution of the test statistic, from pseudo-experiments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import Executor, InputError, Serial, as_number, weighted_quantiles
from hepuq.frequentist._approximation import Approximation
from hepuq.frequentist._few_events import is_small
from hepuq.frequentist._fit import check_bounds
from hepuq.frequentist._fitter import Fitter
from hepuq.frequentist._model import Model
from hepuq.frequentist._profile import profile
from hepuq.frequentist._screening import PILOT, Aim, Screen, worth_screening
from hepuq.frequentist._specification import Data, Floats
from hepuq.frequentist._weak_signal import least_favourable

MAX_TOYS = 20_000_000
BLOCK = 10_000  # toys in a task, or a tenth of that if each needs the exact fit of a large model
BATCH = 1000  # toys in memory, unless that is more than BATCH_NUMBERS
BATCH_NUMBERS = 4_000_000
TIE = 1e-4  # statistics that differ by less are equal: above the fits' precision, and far below that of any p-value


@dataclass(frozen=True)
class PValue:
    """p = (1 + #{t_toy >= t}) / (N + 1). `value` and `high` count failed toys as exceeding t, and `low` does not."""

    value: float
    low: float
    high: float
    error: float
    screening_error: float = 0.0
    """The part of `error`, in quadrature, that comes from not fitting every toy."""


@dataclass(frozen=True)
class Toys:
    """The test statistic of each pseudo-experiment. Where toys were screened, those of weight 0 are approximate."""

    t: Floats
    """NaN where a fit failed."""
    best: Floats
    """(toys, tested parameters): their values in the free fit."""
    deviance: Floats
    """Of the free fit."""
    retried: NDArray[np.bool_]
    approximate: Floats = field(default_factory=lambda: np.empty(0))
    """t without a fit. The default is `t`."""
    weights: Floats = field(default_factory=lambda: np.empty(0))
    """One over the chance with which a toy was fitted, or 0 if it was not. The default is 1."""

    def __post_init__(self) -> None:
        if not len(self.weights):
            vars(self).update(approximate=np.nan_to_num(self.t), weights=np.ones(len(self.t)))

    @property
    def failed(self) -> NDArray[np.bool_]:
        """Whether a fit failed with iminuit too."""
        return np.isnan(self.t)

    @property
    def exact(self) -> NDArray[np.bool_]:
        """Whether a toy was fitted."""
        return self.weights > 0

    def p_value(self, observed: float) -> PValue:
        """The chance of a statistic at least as large as `observed`. Ties count."""
        toys, guessed = len(self.t), self.approximate >= observed - TIE
        surprises = (~(self.t < observed - TIE)).astype(float) - guessed
        exceeding = 1 + np.count_nonzero(guessed) + self.weights @ surprises
        low, high = np.clip([exceeding - self.weights @ self.failed, exceeding], 1, toys + 1) / (toys + 1)
        screening = np.sqrt((self.weights * (self.weights - 1)) @ surprises**2) / toys
        error = np.sqrt(high * (1 - high) / toys + screening**2)
        return PValue(float(high), float(low), float(high), float(error), float(screening))

    def critical(self, cl: float) -> float:
        """The largest statistic that is accepted at this confidence level. A failed toy counts as the largest."""
        return self.quantile(cl, failed=float(np.nan_to_num(self.t).max()))

    def quantile(self, level: float, *, failed: float) -> float:
        """The value of t that this fraction of the toys do not exceed, with `failed` for the t of those that failed."""
        values = np.append(np.nan_to_num(self.t, nan=failed), self.approximate)
        rank = min(np.ceil(level * (len(self.t) - 1)) + 0.5, len(self.t) - 0.5)
        return float(weighted_quantiles(values, np.append(self.weights, 1 - self.weights), rank / len(self.t)))

    @classmethod
    def joined(cls, parts: Sequence["Toys"]) -> "Toys":
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))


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
        point = model.point(tested, near)
        check_bounds(model, point)
        drawn_here = drawn_near and np.array_equal(point, near)
        self.held = Fitter(model, point, model.free(tested), drawn_here=drawn_here)
        self.free = Fitter(model, point, model.free(), drawn_here=drawn_here)

    def __call__(self, data: Data, start: Floats) -> tuple[Toys, Floats]:
        """The statistics, and the conditional fits."""
        starts = np.broadcast_to(self.model.point(self.tested, start), data.auxiliary.shape)
        held = self.held(data, starts)
        free = self.free.onward(data, held)  # so a negative t is a failed fit
        with np.errstate(invalid="ignore"):
            t = held.deviance - free.deviance
        t = np.where(held.valid & free.valid & (t > -10 * TIE), np.maximum(t, 0.0), np.nan)
        best = free.values[:, [self.model.index(name) for name in self.tested]]
        return Toys(t, best, free.deviance, held.retried | free.retried), held.values

    def one_sided(self, data: Data, start: Floats) -> Toys:
        """The statistic for an upper limit. It is 0, and needs no second fit, for a best fit above the tested value."""
        ((name, value),) = self.tested.items()
        index, free = self.model.index(name), self.free(data, start)
        t, valid, retried = np.zeros(len(free.valid)), free.valid.copy(), free.retried.copy()
        if (rows := np.flatnonzero(free.values[:, index] <= value)).size:
            held = self.held(data[rows], self.model.point(self.tested, free.values[rows]), warm=True)
            if (lower := held.deviance < free.deviance[rows] - TIE).any():
                free[rows[lower]] = self.free.onward(data[rows[lower]], held[lower])
            with np.errstate(invalid="ignore"):
                t[rows] = held.deviance - free.deviance[rows]
            valid[rows] = held.valid & free.valid[rows] & (t[rows] > -10 * TIE)
            retried[rows] |= held.retried
        t = np.where(valid, np.where(free.values[:, index] > value, 0.0, np.maximum(t, 0.0)), np.nan)
        return Toys(t, free.values[:, [index]], free.deviance, retried)


@dataclass(frozen=True)
class Order:
    """Toys to be drawn at `truth` and tested at `tested`. The same `stream` gives the same toys."""

    tested: Mapping[str, float]
    truth: Floats
    toys: int
    stream: tuple[int, ...]
    aim: Aim | None = None
    """With one, toys are screened where that pays. Without, every toy is fitted."""
    one_sided: bool = False
    """Whether t is 0 for a best fit above the tested value."""


def run_toys(
    model: Model,
    tested: Mapping[str, float],
    truth: ArrayLike,
    *,
    toys: int,
    seed: int,
    executor: Executor | None = None,
    screen_near: float | None = None,
) -> Toys:
    """Draw counts and auxiliary measurements at `truth`, and fit each toy with `tested` fixed and with it free.

    With `screen_near`, the toys are screened for the p-value of that t, and only a part of them is fitted.
    """
    aim = None if screen_near is None else Aim((as_number(screen_near, "screen_near"),))
    return fill_orders(model, [Order(tested, np.asarray(truth, dtype=float), toys, (seed,), aim)], executor)[0]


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
    truth = least_favourable(model, tested, observed.points[0])
    drawn = run_toys(model, tested, truth, toys=toys, seed=seed, executor=executor)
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
        aim = order.aim if order.tested and order.toys > 4 * PILOT and worth_screening(model) else None
        for block, size in enumerate(split(order.toys, BLOCK if aim or is_small(model) else BLOCK // 10)):
            tasks.append((model, replace(order, toys=size, stream=(*order.stream, block), aim=aim), order.toys))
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


def split(total: int, most: int) -> list[int]:
    """The sizes of the fewest parts."""
    return [min(most, total - first) for first in range(0, total, most)]


def numbers_in(experiment: Data) -> int:
    """How many numbers describe one experiment."""
    return sum(int(np.size(part)) for part in vars(experiment).values())


def batch_size(experiment: Data) -> int:
    """How many toys like this experiment are held in memory at once."""
    return int(np.clip(BATCH_NUMBERS // numbers_in(experiment), PILOT, BATCH))


def screened(
    data: Data,
    exact: Callable[[Data], Toys],
    approximate: tuple[Floats, Floats],
    screen: Screen,
    rng: np.random.Generator,
) -> Toys:
    """Fit those of the toys that the screen picks, from their approximate t and best fits."""
    guess, best = approximate
    chances = screen.chances(guess)
    picked = np.flatnonzero(rng.random(len(guess)) < chances)
    unknown = np.full(len(guess), np.nan)
    toys = Toys(guess.copy(), best, unknown, np.zeros(len(guess), bool), guess, np.zeros(len(guess)))
    if picked.size:
        fitted = exact(data[picked])
        screen.learn(fitted.t, guess[picked])
        for name in "t", "best", "deviance", "retried":
            getattr(toys, name)[picked] = getattr(fitted, name)
        toys.weights[picked] = 1 / chances[picked]
    return toys


def _block(task: tuple[Model, Order, int]) -> dict[str, np.ndarray]:
    model, order, whole = task
    statistic = Statistic(model, order.tested, order.truth, drawn_near=True)
    mean, rng = model.asimov(order.truth), generator(order.stream)
    ceiling = next(iter(order.tested.values())) if order.one_sided else None

    def exact(data: Data) -> Toys:
        return statistic.one_sided(data, order.truth) if order.one_sided else statistic(data, order.truth)[0]

    def approximate(data: Data) -> tuple[Floats, Floats]:
        t, best = approximation(data, mean)
        return t if ceiling is None else np.where(best[:, 0] > ceiling, 0.0, t), best

    if order.aim is None or order.toys <= PILOT:
        sizes = split(order.toys, batch_size(mean))
        return vars(Toys.joined([exact(model.fluctuate(mean, size, rng)) for size in sizes]))
    parts = [exact(pilot := model.fluctuate(mean, PILOT, rng))]
    approximation = Approximation(model, order.tested, order.truth, parts[0].best[~parts[0].failed])
    screen = Screen(order.aim, whole)
    screen.learn(parts[0].t, approximate(pilot)[0])
    for size in split(order.toys - PILOT, batch_size(mean)):
        data = model.fluctuate(mean, size, rng)
        parts.append(screened(data, exact, approximate(data), screen, rng))
    return vars(Toys.joined(parts))
