"""One Markov chain: NUTS on the compiled likelihood, alternating with jumps between modes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hepuq.bayes._belief import Array
from hepuq.bayes._coordinates import Coordinates
from hepuq.bayes._jumps import Jumps
from hepuq.bayes._nuts import StepSize, transition
from hepuq.frequentist import compiled_gradient

# The coordinates are whitened, so only the step size adapts and a longer trajectory would only retrace itself.
_WARMUP = 60
_TREE_DEPTH = 7
_JUMPS = 2
_ACCEPTANCE = 0.85
_LEAST_PINNED_STEP = 0.15  # a smaller one would not lessen the error of an inexact force


@dataclass(frozen=True, eq=False)
class ChainTask:
    coordinates: Coordinates
    jumps: Jumps
    draws: int
    start: float
    """The quantile of the proposal at which the chain starts."""
    seed: tuple[int, int]
    stride: float
    """The fraction of the tuned step that is taken."""


class Potential:
    """-ln posterior and its gradient at z = (v, u).

    With pinned nuisances the gradient leaves out how the thickness of their sheet varies. Any force that depends on the
    position alone keeps the chain exact, since states are weighted by their true energy.
    """

    def __init__(self, coordinates: Coordinates) -> None:
        self._coordinates, self._target = coordinates, coordinates.target
        self._deviance = compiled_gradient(self._target.model, coordinates.data)
        self._means, self._widths = np.array([(prior.mean, prior.std) for prior in self._target.priors.values()]).T

    def __call__(self, z: Array) -> tuple[float, Array]:
        maps, target = self._coordinates, self._target
        v, u = z[: len(target.couplings)], z[len(target.couplings) :]
        couplings, c_log_slope, c_derivative = maps.coupling_bounds(maps.coupling_root @ v)
        values, log_slope, derivative, sheet = maps.place(couplings, u)
        deviance, gradient = self._deviance(values)
        if not np.isfinite(deviance):
            return np.inf, np.zeros_like(z)
        if sheet is not None:
            across, gradient = gradient, self._deviance(sheet)[1]
            gradient[target.nuisances[maps.pinned]] = across[target.nuisances[maps.pinned]]
        pull = (couplings - self._means) / self._widths
        by_nuisances = gradient[target.nuisances] / 2 * np.exp(log_slope) - derivative
        along_ridge = maps.ridge.slopes(couplings) @ (by_nuisances * ~maps.pinned)
        by_couplings = gradient[target.couplings] / 2 + pull / self._widths + along_ridge
        by_v = (by_couplings * np.exp(c_log_slope) - c_derivative) @ maps.coupling_root
        energy = (deviance + pull @ pull) / 2 - log_slope.sum() - c_log_slope.sum()
        return float(energy), np.concatenate([by_v, by_nuisances @ maps.nuisance_root])

    def log_density(self, u: Array, couplings: Array) -> float:
        """ln posterior in the couplings themselves, at fixed u."""
        values, log_slope, *_ = self._coordinates.place(couplings, u)
        return float(self._target.log_prior(couplings) - self._deviance(values)[0] / 2 + log_slope.sum())


def run_chain(task: ChainTask) -> dict[str, Array]:
    """The draws of the `couplings` and of `u`, the number of `divergences`, and the fraction of `jumps` accepted."""
    rng, potential = np.random.default_rng(task.seed), Potential(task.coordinates)
    z, size = _start(task, potential, rng), StepSize(_ACCEPTANCE)
    least = _LEAST_PINNED_STEP * task.coordinates.pinned.any()
    states, jumps, divergences = [], [], 0
    for number in range(_WARMUP + task.draws):
        step = max(size.trial, least) if number < _WARMUP else task.stride * max(size.tuned, least)
        moved = transition(potential, z, step, _TREE_DEPTH, rng)
        if number < _WARMUP:
            size.learn(moved.acceptance)
        else:
            divergences += moved.diverged
        z, accepted = _jumped(task, potential, moved.position, rng)
        states.append(z)
        jumps.append(accepted / _JUMPS)
    v, u = np.hsplit(np.array(states[_WARMUP:]), [len(task.coordinates.target.couplings)])
    return {
        "couplings": task.coordinates.couplings_of(v),
        "u": u,
        "divergences": np.array(divergences),
        "jumps": np.array(np.mean(jumps[_WARMUP:])),
    }


def _jumped(task: ChainTask, potential: Potential, z: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """The state after some jumps in the couplings, and how many of them were accepted."""
    v, u = np.split(z, [len(task.coordinates.target.couplings)])
    couplings, accepted = task.jumps.walk(
        task.coordinates.couplings_of(v), partial(potential.log_density, u), _JUMPS, rng
    )
    return np.concatenate([task.coordinates.v_of(couplings) if accepted else v, u]), accepted


def _start(task: ChainTask, potential: Potential, rng: np.random.Generator) -> Array:
    """Scattered more widely than the posterior, so that R-hat can tell, unless that is beyond a wall."""
    v = task.coordinates.v_of(task.jumps.point(task.start, rng))
    u = rng.normal(size=len(task.coordinates.target.nuisances))
    candidates = [np.concatenate([v, scale * u]) for scale in (1.5, 0.5, 0.0)]
    return next((z for z in candidates if np.isfinite(potential(z)[0])), candidates[-1])
