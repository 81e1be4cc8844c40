"""Bayesian neural networks through Pyro: the No-U-Turn sampler and variational inference."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from hepuq.bayes._convergence import PROBE_EVENTS, check_lengths, diagnose_networks, require_sampler, thinned
from hepuq.bayes._weight_density import Layers, WeightDensity, weight_density
from hepuq.core import InputError, jsonable
from hepuq.uncertainty import Dataset, Diagnostics, WeightPosterior, assemble, check_draws

_START_SCATTER = 2.0
_START_WIDTHS = (0.2, 2.0)
_JUDGED_DRAWS = 400
_BATCH = 1000
_LEARNING_RATES = (0.15, 0.002)


def hmc(
    module: nn.Module,
    training: Dataset,
    *,
    layers: Layers = "all",
    prior_precision: float | None = None,
    holdout: Dataset | None = None,
    chains: int = 2,
    warmup: int = 200,
    samples: int = 300,
    tree_depth: int = 7,
    draws: int = 100,
    seed: int,
) -> WeightPosterior:
    """Sample a module's weights by Hamiltonian Monte Carlo (NUTS: Hoffman and Gelman, arXiv:1111.4246).

    Each sample costs up to 2^tree_depth gradients over all training events, so `layers="all"` suits hundreds of weights
    and thousands of events. `layers="last"` samples only the last layer of a trained module. The priors are normal.
    By default their variance is 1 / fan-in or the mean square of the layer's present weights, whichever is larger; for
    the last layer alone it is that of the highest evidence.

    The chains start scattered about the present weights. If their predictions have not converged, or a transition
    diverged, there is a warning and the result is not `valid`.
    """
    require_sampler()
    check_lengths(chains, warmup, samples)
    check_draws(draws)
    density = weight_density(module, training, layers, prior_precision)
    with _seeded(seed):
        traces, divergences = zip(*(_chain(density, warmup, samples, tree_depth) for _ in range(chains)), strict=True)
    return _posterior("hmc", density, torch.stack(traces), sum(divergences), training, holdout, draws)


def variational(
    module: nn.Module,
    training: Dataset,
    *,
    layers: Layers = "all",
    prior_precision: float | None = None,
    holdout: Dataset | None = None,
    steps: int = 2000,
    draws: int = 100,
    seed: int,
) -> WeightPosterior:
    """Fit independent normals to the posterior of `hmc` by maximising the ELBO (Blundell et al., arXiv:1505.05424).

    The fit is made twice, from a narrow and a wide start. If the two differ by more than two converged chains would,
    there is a warning and the result is not `valid`. Agreement shows that the fit has converged, and not that
    independent normals suit the posterior. For the last layer they do, being fitted along the Hessian's axes.
    """
    require_sampler()
    check_draws(draws)
    if steps < 1:
        raise InputError(f"steps is {steps}. Give at least 1.")
    density = weight_density(module, training, layers, prior_precision)
    with _seeded(seed):
        fits = [_fit_normals(density, steps, width) for width in _START_WIDTHS]
        z = torch.stack([fit.sample((max(draws, _JUDGED_DRAWS),)) for fit in fits])
    return _posterior("variational", density, z, 0, training, holdout, draws)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Pyro draws from torch's global generator, which is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _start(density: WeightDensity) -> Tensor:
    return _START_SCATTER * torch.randn(density.size, dtype=torch.float64)


def _chain(density: WeightDensity, warmup: int, samples: int, tree_depth: int) -> tuple[Tensor, int]:
    """The samples of z, and the number of divergent transitions."""
    from pyro.infer import MCMC, NUTS

    kernel = NUTS(potential_fn=lambda sites: -density.log_density(sites["z"]), max_tree_depth=tree_depth)
    chain = MCMC(kernel, samples, warmup, initial_params={"z": _start(density)}, disable_progbar=True)
    chain.run()
    return chain.get_samples()["z"], len(chain.diagnostics()["divergences"]["chain 0"])


def _fit_normals(density: WeightDensity, steps: int, width: float) -> torch.distributions.Normal:
    import pyro
    from pyro.distributions import Normal
    from pyro.infer import SVI, Trace_ELBO

    start = _start(density)

    def normals() -> Normal:
        return Normal(pyro.param("mean", start), pyro.param("log_width", torch.full_like(start, np.log(width))).exp())

    def model() -> None:
        z = pyro.sample("z", Normal(torch.zeros_like(start), 1.0).to_event(1).mask(False))
        rows = torch.randint(density.events, (_BATCH,)) if density.events > _BATCH else slice(None)
        pyro.factor("posterior", density.log_density(z, rows))

    def guide() -> None:
        pyro.sample("z", normals().to_event(1))

    first, last = _LEARNING_RATES
    schedule = {"lr": first, "lrd": (last / first) ** (1 / steps), "clip_norm": np.inf, "betas": (0.9, 0.99)}
    with pyro.get_param_store().scope():
        inference = SVI(model, guide, pyro.optim.ClippedAdam(schedule), Trace_ELBO())
        for _ in range(steps):
            inference.step()
        return normals()


def _posterior(
    method: str,
    density: WeightDensity,
    z: Tensor,
    divergences: int,
    training: Dataset,
    holdout: Dataset | None,
    draws: int,
) -> WeightPosterior:
    """Judge the chains z, (chains, samples, size), and keep `draws` of their functions."""
    probed = density.draws(z.flatten(0, 1))(training.x[:PROBE_EVENTS])
    noise = {"noise": density.log_noise(z).exp().numpy()} if density.has_noise else {}
    convergence = diagnose_networks(probed.reshape(*z.shape[:2], -1), noise, divergences)
    diagnostics: Diagnostics = {"convergence": jsonable(convergence)}
    if noise:
        diagnostics["noise"] = float(noise["noise"].mean())
    kept = density.draws(torch.tensor(thinned(z.numpy(), draws)))
    return assemble(method, kept, training, holdout, diagnostics, convergence.problems + density.problems)
