"""Chains over networks, run side by side until they have converged or spent their budget."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import joblib
from threadpoolctl import threadpool_limits

from hepuq.bayes._convergence import MAX_RHAT, MIN_ESS, Convergence
from hepuq.bayes._nuts import StepSize
from hepuq.core import InputError
from hepuq.models import one_thread

State = TypeVar("State")
Drawn_co = TypeVar("Drawn_co", covariant=True)

_FIRST_LOOK, _GROWTH = 100, 1.4
_AT_ONCE = 50  # an interrupt waits for this many samples
_SMALLER_STEP = 0.5


class Chain(Protocol[Drawn_co]):
    step: StepSize
    divergences: int

    def advance(self, tune: bool) -> Drawn_co:
        """The next state. While `tune` is set the step size adapts."""


@dataclass(frozen=True)
class Chains(Generic[State]):
    """Chains, each with a random generator of its own, and the threads that run them."""

    chains: Sequence[Chain[State]]
    threads: ThreadPoolExecutor

    def advance(self, count: int, *, tune: bool) -> list[list[State]]:
        """The next states of each chain."""
        traces: list[list[State]] = [[] for _ in self.chains]
        for start in range(0, count, _AT_ONCE):
            parts = self.threads.map(partial(_advanced, min(_AT_ONCE, count - start), tune), self.chains)
            traces = [trace + part for trace, part in zip(traces, parts, strict=True)]
        return traces

    def sample(
        self, judge: Callable[[list[list[State]], int], Convergence], budget: int, draws: int
    ) -> tuple[list[list[State]], Convergence]:
        """At most `budget` states of each chain, and what `judge` says of them and of their number of divergences.

        After a divergence the chains start their record again with shorter steps, if the budget leaves room for that.
        """
        first = max(_FIRST_LOOK, math.ceil(draws / len(self.chains)))
        traces: list[list[State]] = []
        while True:
            if not traces:
                for chain in self.chains:
                    chain.divergences = 0
                traces = [[] for _ in self.chains]
            count = min(budget, round(len(traces[0]) * (_GROWTH - 1)) or first)
            budget -= count
            traces = [old + new for old, new in zip(traces, self.advance(count, tune=False), strict=True)]
            convergence = judge(traces, sum(chain.divergences for chain in self.chains))
            if convergence.divergences and budget >= first:
                for chain in self.chains:
                    chain.step.tuned *= _SMALLER_STEP
                traces = []
            elif not budget or convergence.divergences or clearly_converged(convergence):
                return traces, convergence


def clearly_converged(convergence: Convergence) -> bool:
    """Whether the limits are met with half of each to spare.

    Chains that are judged again and again would sooner or later meet the limits themselves by chance.
    """
    return convergence.converged and convergence.rhat <= (1 + MAX_RHAT) / 2 and convergence.ess >= 2 * MIN_ESS


@contextmanager
def threads(workers: int | None) -> Iterator[ThreadPoolExecutor]:
    """At most `workers` threads (default: one for each core). No sum is split among them, which would round it anew."""
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}. Give at least 1, or None for all cores.")
    with one_thread(), threadpool_limits(1), ThreadPoolExecutor(workers or joblib.cpu_count()) as pool:
        yield pool


def _advanced(count: int, tune: bool, chain: Chain[State]) -> list[State]:
    return [chain.advance(tune) for _ in range(count)]
