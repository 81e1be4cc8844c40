"""The No-U-Turn Sampler, for any potential whose coordinates are roughly whitened.

Hoffman and Gelman, JMLR 15 (2014) 1593, with the multinomial choice of a state and the stopping rule of Betancourt,
arXiv:1701.02434. A step of a general-purpose library costs ten times as much as the gradient of a likelihood.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepuq.bayes._belief import Array

Potential = Callable[[Array], tuple[float, Array]]
"""From a position to -ln density, which may be infinite, and its gradient."""

_DIVERGENCE = 1000.0  # an error in the energy


class _State(NamedTuple):
    position: Array
    momentum: Array
    gradient: Array


class _Path(NamedTuple):
    """Consecutive states, in the order in which they were made, and the one among them that was drawn."""

    first: _State
    last: _State
    drawn: Array
    log_weight: float
    momenta: Array
    """Their sum."""

    def reversed(self) -> "_Path":
        return self._replace(first=self.last, last=self.first)


@dataclass(frozen=True, eq=False)
class Transition:
    position: Array
    acceptance: float
    """The mean over the trajectory of min(1, exp(H_old - H_new))."""
    diverged: bool
    steps: int


def transition(potential: Potential, position: Array, step: float, depth: int, rng: np.random.Generator) -> Transition:
    """The next state of a chain, after at most 2^depth - 1 leapfrog steps of size `step`."""
    energy, gradient = potential(position)
    start = _State(position, rng.standard_normal(len(position)), gradient)
    trajectory = _Trajectory(potential, energy + float(start.momentum @ start.momentum) / 2, rng)
    path = _Path(start, start, position, 0.0, start.momentum)
    for level in range(depth):
        if rng.random() < 0.5:
            path, step = path.reversed(), -step
        if (added := trajectory.grown(path.last, step, level)) is None:
            break
        # Preferring the new half moves the chain further, and keeps the distribution.
        path, turned = _joined(path, added, -rng.exponential() < added.log_weight - path.log_weight)
        if turned:
            break
    return Transition(path.drawn, trajectory.accepted / trajectory.steps, trajectory.diverged, trajectory.steps)


@dataclass
class StepSize:
    """Tunes the step for a mean acceptance of `target`, by dual averaging. Use `trial` while tuning, then `tuned`."""

    target: float
    trial: float = 0.5

    def __post_init__(self) -> None:
        self.tuned, self._centre, self._shortfall, self._count = self.trial, math.log(2 * self.trial), 0.0, 0

    def learn(self, acceptance: float) -> None:
        self._count += 1
        self._shortfall += (self.target - acceptance - self._shortfall) / (self._count + 10)
        self.trial = math.exp(self._centre - 20 * math.sqrt(self._count) * self._shortfall)
        self.tuned *= (self.trial / self.tuned) ** (self._count**-0.75)


@dataclass
class _Trajectory:
    potential: Potential
    energy: float
    rng: np.random.Generator
    accepted: float = 0.0
    steps: int = 0
    diverged: bool = False

    def grown(self, end: _State, step: float, level: int) -> _Path | None:
        """The next 2^level states, or None if they diverge or turn back."""
        if level == 0:
            return self._leapfrog(end, step)
        if (near := self.grown(end, step, level - 1)) is None or (
            far := self.grown(near.last, step, level - 1)
        ) is None:
            return None
        share = far.log_weight - _log_sum(near.log_weight, far.log_weight)
        path, turned = _joined(near, far, -self.rng.exponential() < share)
        return None if turned else path

    def _leapfrog(self, end: _State, step: float) -> _Path | None:
        momentum = end.momentum - step / 2 * end.gradient
        position = end.position + step * momentum
        energy, gradient = self.potential(position)
        momentum -= step / 2 * gradient
        log_weight = self.energy - energy - float(momentum @ momentum) / 2
        self.steps += 1
        if not log_weight > -_DIVERGENCE:
            self.diverged = True
            return None
        self.accepted += math.exp(min(log_weight, 0.0))
        state = _State(position, momentum, gradient)
        return _Path(state, state, position, log_weight, momentum)


def _joined(near: _Path, far: _Path, draw_far: bool) -> tuple[_Path, bool]:
    """Both paths as one, and whether it turns back: as a whole, or either half with one state of the other."""
    momenta = near.momenta + far.momenta
    turned = _turns(near.first, far.last, momenta) or (
        near.first is not near.last
        and (
            _turns(near.first, far.first, near.momenta + far.first.momentum)
            or _turns(near.last, far.last, far.momenta + near.last.momentum)
        )
    )
    log_weight = _log_sum(near.log_weight, far.log_weight)
    return _Path(near.first, far.last, (far if draw_far else near).drawn, log_weight, momenta), turned


def _turns(one: _State, other: _State, momenta: Array) -> bool:
    return bool(one.momentum @ momenta <= 0 or other.momentum @ momenta <= 0)


def _log_sum(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
