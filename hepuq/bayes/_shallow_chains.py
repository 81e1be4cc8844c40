"""A Markov chain for the hierarchical shallow network.

    y = linear . x + sum_j beta_j tanh(gamma_j . x) + Normal(0, 1 / tau)
    beta_j ~ Normal(0, b^2 / units),  gamma_jd ~ Normal(0, s_d^2),  and b and each s_d are log-normal

Each term is a signed mean over the images of the event. As in Mueller and Rios Insua, Neural Computation 10 (1998) 749,
the output weights are integrated out of the moves, and the size varies by reversible jumps. The priors have no means,
which would make tanh(z) and -tanh(-z) two modes of unequal height for each unit.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepuq.bayes._belief import Array
from hepuq.bayes._nuts import StepSize
from hepuq.bayes._shallow_kernel import Model, Work, jumps, leapfrog

_ACCEPTANCE = 0.8
_DURATION = 1.5
_MOST_STEPS = (48, 128)
"""Of a trajectory. A chain that is slow to converge rises from the first to the second."""
_SPEEDS = np.array([[0.5], [1.0]])
"""Of the scales, which move all units at once, and of the weights. An input that hardly matters moves faster still."""
_FORGETTING = 0.05
_REFINEMENTS = (1, 4, 16)
_TURNS, _FIXED_TURNS = 300, 32
"""Of `jumps` in each update, with a size that varies and with one that does not."""
_MANY_EVENTS = 2000
_DIVERGENCE = 1000.0
_BLOCK = 32  # numbers that the processor takes in one turn of a loop


@dataclass(frozen=True)
class Hyperprior:
    """For inputs and a target of unit variance. A log-normal is (median, width of the logarithm)."""

    fewest_units: int
    most_units: int
    size_ratio: float = 0.85
    """p(M + 1) / p(M) of the geometric prior on the number of hidden units."""
    noise_precision: tuple[float, float] = (0.1, 0.001)
    """The shape and rate of a gamma distribution. A larger shape would have the network run through few events."""
    output_scale: tuple[float, float] = (2.0, 0.7)
    bias_scale: tuple[float, float] = (1.0, 0.5)
    input_scale: tuple[float, float] = (0.7, 1.0)
    """Its median is divided by the square root of the number of inputs."""

    @property
    def variable(self) -> bool:
        """Whether the size varies. Only then is there a linear term."""
        return self.fewest_units < self.most_units

    @property
    def size_probabilities(self) -> Array:
        """p(M) for M = 0 ... most_units."""
        sizes = np.arange(self.most_units + 1)
        terms = np.where(sizes >= self.fewest_units, self.size_ratio**sizes, 0.0)
        return np.asarray(terms / terms.sum())


class Network(NamedTuple):
    """One state of a chain."""

    linear: Array
    beta: Array
    gamma: Array
    """(units, inputs)."""
    noise: float

    def __call__(self, inputs: Array, signs: Array) -> Array:
        return np.asarray((inputs @ self.linear + np.tanh(inputs @ self.gamma.T) @ self.beta) @ signs / len(signs))


class _End(NamedTuple):
    position: Array
    momentum: Array
    rise: float
    """Of the total energy."""
    failed: tuple[int, ...]
    """The refinements that diverged."""


class Problem:
    """What the chains share. `inputs` is (events, images, inputs), led by the constant 1.

    Each event's likelihood is raised to the power `counts`, and its noise is proportional to `sizes`.
    """

    def __init__(
        self, inputs: Array, signs: Array, targets: Array, counts: Array, sizes: Array, prior: Hyperprior
    ) -> None:
        self.prior, self.signs, self.targets, width = prior, signs, targets, inputs.shape[-1]
        linear = (signs @ inputs).T[: width if prior.variable else 1] / len(signs)
        self.linear_terms = np.flatnonzero(np.abs(linear).max(axis=1) > 1e-9)
        """Those that the symmetry does not cancel."""
        self.linear = linear[self.linear_terms]
        medians, widths = np.array([prior.bias_scale, *[prior.input_scale] * (width - 1)]).T.copy()
        medians[1:] /= math.sqrt(width - 1)
        with np.errstate(divide="ignore"):
            log_size_prior = np.log(np.append(prior.size_probabilities, 0.0))
        self.model = Model(
            _padded(inputs.T).reshape(width, -1),
            signs / len(signs),
            _padded(counts / sizes**2),
            float(counts.sum()),
            len(self.linear_terms),
            log_size_prior,
            np.log(medians),
            widths,
            math.log(prior.output_scale[0]),
            prior.output_scale[1],
            *prior.noise_precision,
        )


class ShallowChain:
    """It starts from a draw of the prior, with a noise of 1."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem, self._model, self._rng = problem, problem.model, rng
        prior, model, known = problem.prior, problem.model, 1 + len(problem.linear)
        room, events = prior.most_units + 1, len(model.weights)
        self._work = Work(
            _padded(np.zeros((known + room, events))),
            np.zeros((known + room, known + room)),
            np.zeros((known + room, known + room)),
            _padded(np.zeros((room, model.inputs.shape[1]))),
            _padded(np.zeros((room, events))),
            np.zeros((room, len(model.inputs))),
            np.zeros((room, len(model.inputs))),
            np.zeros((room, known + room)),
            np.array([0.0, model.output_centre]),
        )
        self._position = rng.standard_normal((1 + room, len(model.inputs)))
        self.size = int(rng.choice(room, p=prior.size_probabilities))
        self.step = StepSize(_ACCEPTANCE, 0.05)
        self.divergences = self._sweeps = 0
        self._targets: Array | None = None
        self._stiffness = np.ones((2, len(model.inputs)))
        """The mean square gradient in each input's scale, and in its weights."""

    def advance(self, tune: bool) -> Network:
        """Update everything once."""
        if self._targets is not self._problem.targets:
            self._targets = self._problem.targets
            rows = _padded(np.vstack([self._targets, self._problem.linear]))
            self._work.design[: len(rows)] = rows
            self._work.gram[: len(rows), : len(rows)] = (rows * self._model.weights) @ rows.T
        self._sweeps += 1
        self._glide(tune)
        self._rescale()
        return self._jump(tune)

    def _glide(self, tune: bool) -> None:
        """Hamiltonian Monte Carlo on all input weights and their scales.

        A trajectory that diverges is repeated with shorter steps. Its end counts only if the way back would have needed
        them too, which keeps the balance (Modi, Barnett and Carpenter, arXiv:2110.00610).
        """
        if not self.size:
            return
        rng, start = self._rng, self._position[: 1 + self.size]
        step = (self.step.trial if tune else self.step.tuned) * rng.uniform(0.5, 1.0)
        most = min(max(self._sweeps // 8, _MOST_STEPS[0]), _MOST_STEPS[1])
        steps = math.ceil(min(_DURATION / step, most) * rng.uniform(0.5, 1.0))
        levels = _REFINEMENTS[:1] if tune else _REFINEMENTS
        strides = step * _SPEEDS * np.cbrt(self._stiffness[1].max() / self._stiffness)
        found = self._trajectory(start, rng.standard_normal(start.shape), strides, steps, levels)
        if tune:
            self.step.learn(math.exp(-max(found.rise, 0.0)) if found else 0.0)
        if found is None:
            self.divergences += 1
        elif found.rise < rng.exponential() and not self._trajectory(
            found.position, -found.momentum, strides, steps, found.failed
        ):
            start[:] = found.position
            if tune:
                squares = np.square(self._work.gradient[: len(start)])
                latest = 1 + np.stack([squares[0], squares[1:].mean(axis=0)])
                self._stiffness += _FORGETTING * (latest - self._stiffness)

    def _trajectory(
        self, position: Array, momentum: Array, strides: Array, steps: int, levels: tuple[int, ...]
    ) -> _End | None:
        """With the strides divided by the first of the `levels` at which it does not diverge."""
        for index, level in enumerate(levels):
            moved, pushed = position.copy(), momentum.copy()
            rise = leapfrog(self._model, self._work, moved, pushed, strides / level, steps * level)
            if abs(rise) < _DIVERGENCE:
                return _End(moved, pushed, rise, levels[:index])
        return None

    def _rescale(self) -> None:
        """Redraw the scales at fixed input weights, which `_glide` cannot do where the events determine those.

        The proposal is what the weights say about their scale, so the ratio of the priors decides.
        """
        rng, (logs, *_), units = self._rng, self._position, self._position[1 : 1 + self.size]
        if not self.size:
            logs[:] = rng.standard_normal(len(logs))
            return
        factors = np.sqrt(np.square(units).sum(axis=0) / rng.chisquare(self.size, len(logs)))
        proposed = logs + np.log(factors) / self._model.input_widths
        accepted = (proposed**2 - logs**2) / 2 < rng.exponential(size=len(logs))
        logs[accepted] = proposed[accepted]
        units[:, accepted] /= factors[accepted]

    def _jump(self, tune: bool) -> Network:
        rng, model, position = self._rng, self._model, self._position
        turns = _TURNS if self._problem.prior.variable else _FIXED_TURNS
        normals, uniforms = rng.standard_normal((turns, position.shape[1])), rng.random((turns, 2))
        if tune:  # the steps in the noise shrink as 1 / sqrt(events), and must still reach it within the warm-up
            normals[::8, 0] *= max(1.0, math.sqrt(model.events / _MANY_EVENTS))
        outputs = rng.standard_normal(len(self._work.gram))
        self.size = jumps(model, self._work, position, self.size, normals, uniforms, outputs)
        linear = np.zeros(position.shape[1])
        linear[self._problem.linear_terms] = outputs[1 : 1 + model.fixed]
        gamma = position[1 : 1 + self.size] * np.exp(model.input_centres + model.input_widths * position[0])
        return Network(linear, outputs[1 + model.fixed :][: self.size], gamma, math.exp(-self._work.logs[0] / 2))


def _padded(rows: Array) -> Array:
    """A copy whose rows start on cache lines and are filled up with zeros, which speeds up the compiled loops."""
    shape = (*rows.shape[:-1], -(-rows.shape[-1] // _BLOCK) * _BLOCK)
    memory = np.zeros(math.prod(shape) + _BLOCK)
    result = memory[-memory.ctypes.data // 8 % _BLOCK :][: math.prod(shape)].reshape(shape)
    result[..., : rows.shape[-1]] = rows
    return result
