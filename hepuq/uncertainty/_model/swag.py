"""Stochastic weight averaging, and the Gaussian fitted to the same trajectory."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.swa_utils import update_bn

from hepuq.core import InputError
from hepuq.models import Training, fit, seeded
from hepuq.uncertainty._model.band import laplace_band, with_band
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.ensemble import for_training
from hepuq.uncertainty._model.linearised import linearise
from hepuq.uncertainty._model.module_draws import WeightDraws
from hepuq.uncertainty._model.posterior import WeightPosterior, check_draws, check_outputs
from hepuq.uncertainty._model.staged import BATCH, Frozen, staged

_EPOCHS, _FEWEST_STEPS, _LEARNING_RATE = 5, 100, 1e-3
_SNAPSHOTS = 20
_NORMALISING_EVENTS = 8 * BATCH


def swa(
    module: nn.Module,
    training: Dataset,
    *,
    holdout: Dataset | None = None,
    settings: Training | None = None,
    draws: int = 32,
    seed: int,
) -> WeightPosterior:
    """Train a trained module further at a constant rate, and average its weights (Izmailov et al., arXiv:1803.05407).

    The mean is the network with those weights. One network has no spread, so the draws about it are those of
    `linearised_laplace`. By default the training takes 5 epochs, or 100 steps if that is more, at a rate of 0.001.
    """
    check_draws(draws)
    averaged = _averaged(module, _trajectory(module, training, settings, seed), training, seed)
    refit = linearise(averaged, training, holdout, None, seed)
    return laplace_band("swa", refit, 0.0, training, holdout, {"snapshots": _SNAPSHOTS}, draws, seed)


def swag(
    module: nn.Module,
    training: Dataset,
    *,
    holdout: Dataset | None = None,
    settings: Training | None = None,
    draws: int = 32,
    scaled: bool = True,
    seed: int,
) -> WeightPosterior:
    """Draws from a Gaussian fitted to the trajectory of `swa` (Maddox et al., arXiv:1902.02476).

    Its covariance is half the diagonal plus half the whole sample covariance of 20 snapshots. That is the optimiser's
    noise, which follows the learning rate and not the events, so the draws are `scaled` until their band covers.
    """
    check_draws(draws)
    snapshots = _trajectory(module, training, settings, seed)
    states = _states(module, gaussian_draws(snapshots, draws, np.random.default_rng(seed)), training, seed)
    functions = WeightDraws.stacked(Frozen(module), states)
    refit = linearise(_averaged(module, snapshots, training, seed), training, holdout, None, seed) if scaled else None
    return with_band("swag", functions, refit, training, holdout, {"snapshots": _SNAPSHOTS})


def further_training(settings: Training, events: int) -> Training:
    """`settings` with the default length and rate of `swa` and `swag`."""
    steps = -(-events // settings.batch_size)
    return replace(settings, epochs=max(_EPOCHS, -(-_FEWEST_STEPS // steps)), learning_rate=_LEARNING_RATE)


def gaussian_draws(snapshots: Tensor, draws: int, rng: np.random.Generator) -> Tensor:
    """Equation 1 of Maddox et al., from (snapshots, weights) to (draws, weights)."""
    mean, (count, size) = snapshots.mean(dim=0), snapshots.shape
    diagonal = torch.tensor(rng.standard_normal((draws, size))) * snapshots.std(dim=0)
    low_rank = torch.tensor(rng.standard_normal((draws, count))) @ (snapshots - mean) / (count - 1) ** 0.5
    return mean + (diagonal + low_rank) / 2**0.5


def _trajectory(module: nn.Module, training: Dataset, settings: Training | None, seed: int) -> Tensor:
    """The weights at evenly spaced steps, (snapshots, weights)."""
    check_outputs(Frozen(module).outputs(training.x[:2]), training)
    model, settings = copy.deepcopy(staged(module)), settings or further_training(Training(), len(training))
    steps = settings.epochs * -(-len(training) // settings.batch_size)
    if steps < _SNAPSHOTS:
        raise InputError(f"{steps} steps cannot give {_SNAPSHOTS} snapshots. Give more epochs or smaller batches.")
    snapshots = []

    def keep(step: int) -> None:
        if step * _SNAPSHOTS % steps < _SNAPSHOTS:
            snapshots.append(parameters_to_vector(model.parameters()).detach().to("cpu", torch.float64))

    examples, loss = for_training(training)
    constant = replace(settings, schedule="constant", patience=None)
    fit(model, examples, loss=loss, training=constant, seed=seed, after_step=keep)
    return torch.stack(snapshots)


def _averaged(module: nn.Module, snapshots: Tensor, training: Dataset, seed: int) -> Frozen:
    averaged = Frozen(module)
    averaged.load_state_dict(_states(module, snapshots.mean(dim=0, keepdim=True), training, seed)[0], strict=False)
    return averaged


def _states(module: nn.Module, weights: Tensor, training: Dataset, seed: int) -> list[dict[str, Tensor]]:
    """Batch normalisation holds statistics of the old weights, so they are measured again for each draw."""
    scratch, states = Frozen(module), []
    prepared = scratch.prepare(training.sample(_NORMALISING_EVENTS, seed).x)
    for vector in weights:
        vector_to_parameters(vector, scratch.parameters())
        with seeded(seed):
            update_bn([prepared], scratch)
        named = (*scratch.named_parameters(), *scratch.named_buffers())
        states.append({name: value.detach().clone() for name, value in named})
    return states
