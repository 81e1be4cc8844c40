"""Deep ensembles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hepuq.core import Executor, InputError, Serial
from hepuq.models import Batch, CrossEntropy, Examples, Penalty, SquaredError, Training, fit, seeded
from hepuq.uncertainty._model.band import with_band
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.linearised import linearise
from hepuq.uncertainty._model.module_draws import MemberDraws
from hepuq.uncertainty._model.posterior import WeightPosterior, check_draws, check_outputs
from hepuq.uncertainty._model.staged import Frozen, staged

Loss = Callable[[Tensor, Tensor], Tensor]

MEMBERS = 5


@dataclass(frozen=True)
class Recipe:
    """How each member is trained."""

    loss: Loss
    settings: Training
    bagging: bool
    adversarial: float
    penalty: Penalty | None = None

    def train(self, module: nn.Module, examples: Examples, validation: Examples | None, seed: int) -> None:
        if self.bagging:
            rows = np.random.default_rng(seed).choice(examples.index, len(examples))
            examples = replace(examples, rows=np.sort(rows))
        penalty = self._smoothed if self.adversarial else self.penalty
        fit(
            staged(module),
            examples,
            validation=validation,
            loss=self.loss,
            training=self.settings,
            seed=seed,
            penalty=penalty,
        )

    def _smoothed(self, network: Any, batch: Batch) -> Tensor:
        """The loss again, with each input moved the way that raises it most (Goodfellow et al., arXiv:1412.6572)."""
        inputs = batch.prepared.detach().requires_grad_()
        # Unweighted, since a negative weight would turn the step round.
        (slope,) = torch.autograd.grad(self.loss(network.body(inputs), batch.target).sum(), inputs)
        moved = batch.prepared + self.adversarial * batch.prepared.std(dim=0, correction=0) * slope.sign()
        loss = (batch.weight * self.loss(network.body(moved), batch.target)).mean()
        return loss + self.penalty(network, batch) if self.penalty else loss


def deep_ensemble(
    build: Callable[[int], nn.Module],
    training: Dataset,
    *,
    holdout: Dataset | None = None,
    members: int = MEMBERS,
    bagging: bool = False,
    adversarial: float = 0.0,
    scaled: bool = True,
    settings: Training | None = None,
    executor: Executor | None = None,
    seed: int,
) -> WeightPosterior:
    """Train several modules from different random starts (Lakshminarayanan et al., arXiv:1612.01474).

    `build(seed)` returns an untrained module, as `Network.untrained` does; torch's generator is seeded for the call.
    The members stop early on `holdout`. With `bagging` each trains on a bootstrap resample. `adversarial` smooths each
    member by also training on inputs moved by that many standard deviations. The members share their bias and, without
    `bagging`, the noise of their events, so the draws are `scaled` about their mean until their band covers.
    """
    check_draws(members, "members")
    if not adversarial >= 0:
        raise InputError(f"adversarial is {adversarial}. Give 0, or a small positive number such as 0.01.")
    settings = settings or Training(epochs=Training.for_scores(len(training)).epochs)
    recipe = Recipe(for_training(training)[1], settings, bagging, adversarial)
    train = partial(_member, build, recipe, training, holdout)
    seeds = np.random.SeedSequence(seed).generate_state(members).tolist()
    trained = list((executor or Serial()).map(train, seeds, label="ensemble"))
    return of_members(trained, training, holdout, scaled=scaled, seed=seed)


def of_members(
    members: Sequence[nn.Module], training: Dataset, holdout: Dataset | None, *, scaled: bool = True, seed: int
) -> WeightPosterior:
    """The posterior whose draws are these trained modules."""
    frozen = [Frozen(member) for member in members]
    draws = MemberDraws.stacked(frozen[0], [member.state_dict() for member in frozen])
    refit = linearise(frozen[0], training, holdout, None, seed) if scaled else None
    return with_band("ensemble", draws, refit, training, holdout, {"members": len(members)})


def for_training(data: Dataset) -> tuple[Examples, Loss]:
    """What `hepuq.models.fit` needs to minimise the task's -log likelihood."""
    return Examples(data.x, data.y, data.weights), SquaredError() if data.task == "regression" else CrossEntropy()


def _member(
    build: Callable[[int], nn.Module], recipe: Recipe, training: Dataset, holdout: Dataset | None, seed: int
) -> nn.Module:
    with seeded(seed):
        module = build(seed)
    check_outputs(Frozen(module).outputs(training.x[:2]), training)
    recipe.train(module, for_training(training)[0], for_training(holdout)[0] if holdout else None, seed)
    return module
