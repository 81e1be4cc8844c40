"""Bands that hold the true function: the default method, and the scale that the others take from it."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from torch import nn

from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._model.curvature import matched_normals
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.linear_fit import contrasts
from hepuq.uncertainty._model.linearised import Linearised, linearise
from hepuq.uncertainty._model.module_draws import ModuleDraws
from hepuq.uncertainty._model.performance import Diagnostics
from hepuq.uncertainty._model.posterior import WeightPosterior, assemble, check_draws, draw_outputs
from hepuq.uncertainty._model.staged import Frozen

CL = 0.9
_WIDER = 5.0
_FEWEST_PROBES, _PROBES = 100, 512
_LOG_SCALES = (-15.0, 15.0)


def linearised_laplace(
    module: nn.Module,
    training: Dataset,
    *,
    holdout: Dataset | None = None,
    prior_precision: float | None = None,
    draws: int = 32,
    scaled: bool = True,
    seed: int,
) -> WeightPosterior:
    """A band about a trained module that holds the true function, from a Gaussian posterior of all its weights.

    The module is linearised in its weights (Immer et al., arXiv:2008.08400) and fitted again, with the prior and the
    noise that the events prefer. The linear model holds only near the module, so the mean moves towards that refit by
    less than one of its standard deviations, and the band is `scaled` to hold what is left. With a `prior_precision`
    of your own, or without `scaled`, the draws are the linear model's plain posterior.

    >>> line = nn.Linear(1, 1, bias=False)
    >>> training = Dataset(np.ones((101, 1)), 2 + np.r_[0, np.resize([-0.5, 0.5], 100)])
    >>> predictive = linearised_laplace(line, training, prior_precision=1e-9, seed=1).predict([[1.0]])
    >>> round(float(predictive.mean[0]), 4), round(float(predictive.epistemic[0]), 3)
    (2.0, 0.05)
    """
    check_draws(draws)
    refit, rng = linearise(Frozen(module), training, holdout, prior_precision, seed), np.random.default_rng(seed)
    if scaled and prior_precision is None:
        share = 1 / np.hypot(1, refit.misfit)
        return laplace_band("linearised_laplace", refit, share, training, holdout, refit.diagnostics, draws, seed)
    z = refit.mean + matched_normals(draws, len(refit.mean), rng) / np.sqrt(refit.curvatures + 1)
    return assemble("linearised_laplace", refit.draws(z, rng), training, holdout, refit.diagnostics, refit.problems)


def laplace_band(
    method: str,
    refit: Linearised,
    share: float,
    training: Dataset,
    holdout: Dataset | None,
    diagnostics: Diagnostics,
    draws: int,
    seed: int,
) -> WeightPosterior:
    """The band about a module that is moved by this `share` of the way to its refit.

    The evidence tells the prior's width only where there are events. The band takes its shape from a wider prior,
    which changes little there and opens it faster beyond them.
    """
    rng = np.random.default_rng(seed)
    functions = refit.draws(share * refit.mean + refit.scatter(draws, rng, _WIDER), rng, _WIDER)
    unseen = refit.unseen(_WIDER) / refit.unseen(1.0)
    return with_band(method, functions, refit, training, holdout, diagnostics, unseen=unseen)


def with_band(
    method: str,
    draws: ModuleDraws,
    refit: Linearised | None,
    training: Dataset,
    holdout: Dataset | None,
    diagnostics: Diagnostics,
    problems: Sequence[str] = (),
    unseen: float = 1.0,
) -> WeightPosterior:
    """The posterior of `draws`, scaled so that their band holds the true function as the `refit` knows it.

    That is judged on events of the refit. On new ones the draws' spread grows `unseen` times more than the doubt.
    """
    if refit is None:
        return assemble(method, draws, training, holdout, diagnostics, problems)
    # Networks agree best on the events that they were trained on, so others are used where there are enough.
    probes = (holdout if holdout and len(holdout) >= _FEWEST_PROBES else training).sample(_PROBES, seed=0)
    outputs = draw_outputs(draws, probes.x) @ contrasts(refit.outputs).T
    truth, doubt = refit.truth(probes.x)
    spread, miss = unseen * outputs.std(axis=0, ddof=1), truth - outputs.mean(axis=0)
    scale = covering_scale(spread, miss, doubt, np.abs(probes.weights))
    problems = [*problems, *refit.problems]
    if scale is None:
        problems.append("its draws coincide on too many events for any band of theirs to cover")
    diagnostics = diagnostics | {"misfit": refit.misfit} | ({"scale": scale} if scale else {})
    return assemble(method, draws, training, holdout, diagnostics, problems, scale or 1.0)


def covering_scale(spread: Floats, miss: Floats, doubt: Floats, weights: Floats) -> float | None:
    """The factor on `spread` whose band holds Normal(`miss`, `doubt`) with the probability `CL`, if there is one.

    All are (events, contrasts). Where nothing is in doubt, such as at a fixed point of a mirror, every band is right,
    so those events do not count.

    >>> one = np.ones((1, 1))
    >>> round(covering_scale(0.5 * one, 0 * one, one, np.ones(1)), 6)
    2.0
    """
    counted = (doubt > 0) & (weights[:, None] > 0)
    weights = np.broadcast_to(weights[:, None], doubt.shape)[counted]
    half, miss = ndtri((1 + CL) / 2) * spread[counted] / doubt[counted], miss[counted] / doubt[counted]

    def excess(log_scale: float | Floats) -> float:
        width = np.exp(log_scale) * half
        return float(weights @ (ndtr(width - miss) - ndtr(-width - miss) - CL))

    return float(np.exp(brentq(excess, *_LOG_SCALES))) if excess(_LOG_SCALES[0]) < 0 < excess(_LOG_SCALES[1]) else None
