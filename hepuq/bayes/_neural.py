"""Bayesian neural networks: the No-U-Turn sampler and variational inference, on the weights of any torch module."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self, get_args

import numpy as np
from numpy.random import Generator
from torch import nn

from hepuq.bayes._belief import Array
from hepuq.bayes._convergence import Convergence, check_lengths, diagnose_networks, require_sampler, thinned
from hepuq.bayes._linear_density import LinearDensity, of_all_layers, of_last_layer
from hepuq.bayes._nuts import StepSize, transition
from hepuq.bayes._rounds import Chains, clearly_converged, threads
from hepuq.bayes._variational import Normals
from hepuq.bayes._weight_density import AllLayers, WeightDensity
from hepuq.core import InputError, jsonable, one_of
from hepuq.uncertainty import (
    Dataset,
    Diagnostics,
    Frozen,
    Linearised,
    WeightPosterior,
    check_draws,
    check_outputs,
    check_precision,
    linearise,
    with_band,
)

Layers = Literal["linearised", "last", "all"]

_START_SCATTER = 2.0
_ACCEPTANCE = 0.85
_START_WIDTHS = (0.2, 2.0)
_FIRST_STEPS = 500
_JUDGED_DRAWS = 400


def hmc(
    module: nn.Module,
    training: Dataset,
    *,
    layers: Layers = "linearised",
    prior_precision: float | None = None,
    holdout: Dataset | None = None,
    scaled: bool = True,
    chains: int = 4,
    warmup: int = 100,
    samples: int = 1000,
    tree_depth: int = 7,
    draws: int = 100,
    workers: int | None = None,
    seed: int,
) -> WeightPosterior:
    """Sample a trained module's weights and the noise by Hamiltonian Monte Carlo (NUTS, arXiv:1111.4246).

    | `layers` | What is sampled | The normal prior, unless `prior_precision` is given |
    |---|---|---|
    | `linearised` | all weights, to first order about the trained ones | that of the highest evidence |
    | `last` | the last layer | likewise |
    | `all` | the weights that have `requires_grad`, exactly | a variance of 1 / fan-in, or the layer's mean square |

    `linearised` samples the directions that the events constrain most, and draws the others from their Laplace
    approximation. With `all` a sample costs up to 2^tree_depth gradients over all events, which suits tens of weights.
    The other two are `scaled` like `linearised_laplace`, so that their 90% band holds the true function. With a
    `prior_precision` of your own, or without `scaled`, the draws are the chains' own.

    The chains start scattered about the present weights, and run in `workers` threads (default: all cores) until they
    have converged, or kept `samples` states each. If they have not by then, there is a warning and the result is not
    `valid`.
    """
    require_sampler()
    check_lengths(chains, warmup, samples)
    check_draws(draws)
    if tree_depth < 1:
        raise InputError(f"tree_depth is {tree_depth}. Give at least 1.")
    rng = np.random.default_rng(seed)
    with threads(workers) as pool:
        target = _Target.of(module, training, holdout, layers, prior_precision, scaled, seed)
        density = target.density
        team = Chains([_Chain(density.for_a_thread(), tree_depth, own) for own in rng.spawn(chains)], pool)
        team.advance(warmup, tune=True)
        traces, convergence = team.sample(partial(_judge, density), samples, draws)
        z = np.array(traces)
        return target.posterior("hmc", z, convergence, {"samples": z.shape[1]}, draws, rng)


def variational(
    module: nn.Module,
    training: Dataset,
    *,
    layers: Layers = "linearised",
    prior_precision: float | None = None,
    holdout: Dataset | None = None,
    scaled: bool = True,
    steps: int = 8000,
    draws: int = 100,
    workers: int | None = None,
    seed: int,
) -> WeightPosterior:
    """Fit independent normals to the posterior of `hmc` by maximising the ELBO (Blundell et al., arXiv:1505.05424).

    Two fits, from a narrow and a wide start, go on until they agree as well as two converged chains would. If they do
    not after `steps` steps each, there is a warning and the result is not `valid`. Agreement shows that the fit has
    converged, and not that independent normals suit the posterior. They do, being fitted along the Hessian's axes,
    unless `layers` is `all`.
    """
    require_sampler()
    check_draws(draws)
    if steps < 1:
        raise InputError(f"steps is {steps}. Give at least 1.")
    rng, taken = np.random.default_rng(seed), 0
    with threads(workers) as pool:
        target = _Target.of(module, training, holdout, layers, prior_precision, scaled, seed)
        density = target.density
        starts = zip(_START_WIDTHS, rng.spawn(len(_START_WIDTHS)), strict=True)
        fits = [Normals(density.for_a_thread(), _start(density, own), width, own) for width, own in starts]
        while True:
            more = max(taken, _FIRST_STEPS)
            more = more if taken + 2 * more <= steps else steps - taken
            list(pool.map(partial(Normals.improve, steps=more), fits))
            taken += more
            z = np.array([fit.sample(max(draws, _JUDGED_DRAWS)) for fit in fits])
            convergence = _judge(density, z, 0)
            if taken == steps or clearly_converged(convergence):
                break
        return target.posterior("variational", z, convergence, {"steps": taken}, draws, rng)


class _Chain:
    def __init__(self, density: WeightDensity, tree_depth: int, rng: Generator) -> None:
        self._density, self._depth, self._rng, self._z = density, tree_depth, rng, _start(density, rng)
        self.step, self.divergences = StepSize(_ACCEPTANCE), 0

    def advance(self, tune: bool) -> Array:
        moved = transition(self._density, self._z, self.step.trial if tune else self.step.tuned, self._depth, self._rng)
        if tune:
            self.step.learn(moved.acceptance)
        self._z, self.divergences = moved.position, self.divergences + moved.diverged
        return self._z


@dataclass(frozen=True)
class _Target:
    """The density to sample, and what turns its samples into a result."""

    density: WeightDensity
    training: Dataset
    holdout: Dataset | None
    refit: Linearised | None
    """What the band is scaled by."""

    @classmethod
    def of(
        cls,
        module: nn.Module,
        training: Dataset,
        holdout: Dataset | None,
        layers: Layers,
        prior_precision: float | None,
        scaled: bool,
        seed: int,
    ) -> Self:
        one_of(layers, get_args(Layers), "layers")
        check_precision(prior_precision)
        frozen, scaled = Frozen(module), scaled and prior_precision is None
        check_outputs(frozen.outputs(training.x[:2]), training)
        if layers == "all":
            if not any(value.requires_grad for value in module.parameters()):
                raise InputError("Every weight of the module is frozen. Set requires_grad on those to be sampled.")
            return cls(AllLayers(frozen, training, prior_precision), training, holdout, None)
        if layers == "last":
            density = LinearDensity(frozen, of_last_layer(frozen, training, prior_precision))
            return cls(density, training, holdout, linearise(frozen, training, holdout, None, seed) if scaled else None)
        refit = linearise(frozen, training, holdout, prior_precision, seed)
        density = LinearDensity(frozen, of_all_layers(refit, training, holdout, cautious=scaled))
        return cls(density, training, holdout, refit if scaled else None)

    def posterior(
        self, method: str, z: Array, convergence: Convergence, length: Diagnostics, draws: int, rng: Generator
    ) -> WeightPosterior:
        """Keep `draws` of the functions at z, (chains, samples, size)."""
        density = self.density
        diagnostics: Diagnostics = {"convergence": jsonable(convergence), **length, **density.diagnostics}
        if density.has_noise:
            diagnostics["noise"] = float(density.noise(z).mean())
        kept = density.draws(np.array(thinned(list(z.reshape(-1, density.size)), draws)), rng)
        named = self.refit.problems if self.refit else ()  # by `with_band`
        problems = [*convergence.problems, *(problem for problem in density.problems if problem not in named)]
        return with_band(method, kept, self.refit, self.training, self.holdout, diagnostics, problems)


def _start(density: WeightDensity, rng: Generator) -> Array:
    return _START_SCATTER * rng.standard_normal(density.size)


def _judge(density: WeightDensity, traces: Sequence[Sequence[Array]] | Array, divergences: int) -> Convergence:
    z = np.array(traces)
    predictions = density.probed(z.reshape(-1, density.size)).reshape(*z.shape[:2], -1)
    return diagnose_networks(predictions, {"noise": density.noise(z)} if density.has_noise else {}, divergences)
