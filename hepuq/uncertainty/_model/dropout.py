"""Monte Carlo dropout."""

import numpy as np
import torch
from torch import nn

from hepuq.core import InputError
from hepuq.uncertainty._model.band import with_band
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.linearised import linearise
from hepuq.uncertainty._model.module_draws import DropoutDraws
from hepuq.uncertainty._model.posterior import WeightPosterior, check_draws
from hepuq.uncertainty._model.staged import Frozen


def mc_dropout(
    module: nn.Module,
    training: Dataset,
    *,
    holdout: Dataset | None = None,
    draws: int = 32,
    scaled: bool = True,
    seed: int,
) -> WeightPosterior:
    """Draws of a module trained with `nn.Dropout` layers (Gal and Ghahramani, arXiv:1506.02142).

    A draw drops the same units, counted along the last axis, for every event and every image of an event, so it keeps
    the module's symmetry. Their own spread is set by the dropout rate and not by the events, so they are `scaled` until
    their band covers.
    """
    check_draws(draws)
    frozen = Frozen(module)
    with frozen.recorded(nn.Dropout) as calls:
        frozen.outputs(training.x[:2])
    rng = np.random.default_rng(seed)
    masks: dict[str, torch.Tensor] = {}
    rates = set()
    for name, inputs, _ in calls:
        rate = frozen.get_submodule(name).p
        if not isinstance(rate, float) or not 0 < rate < 1:
            continue
        if name in masks and masks[name].shape[1] != inputs.shape[-1]:
            raise InputError(f"The dropout layer {name!r} serves layers of different widths. Give each its own.")
        kept = rng.random((draws, inputs.shape[-1])) >= rate
        masks[name] = torch.tensor(kept / (1 - rate))
        rates.add(rate)
    if not masks:
        raise InputError("MC dropout needs a module that was trained with nn.Dropout layers, at a rate above 0.")
    refit = linearise(frozen, training, holdout, None, seed) if scaled else None
    return with_band("mc_dropout", DropoutDraws(frozen, masks), refit, training, holdout, {"rates": sorted(rates)})
