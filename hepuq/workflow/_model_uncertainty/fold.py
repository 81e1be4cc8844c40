"""The posterior of one fold, from that fold's training and stopping events, as a task that a worker can store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hepuq import bayes, models, uncertainty
from hepuq.config import ModelUncertainty
from hepuq.core import collected_warnings, digest, effective_size, write_json
from hepuq.events import Role, blamed
from hepuq.models import one_thread
from hepuq.uncertainty import (
    MEMBERS,
    REFIT_EVENTS,
    SHALLOW,
    Dataset,
    Floats,
    FoldPosterior,
    Frozen,
    ImageFeatures,
    Recipe,
    WeightPosterior,
    further_training,
    of_members,
    with_one_output,
)
from hepuq.workflow._training.stage import FoldTask, trained_fold

_ON_WEIGHTS = ("hmc", "variational")
_STAND_IN = ("linearised_laplace", "last_layer_laplace", "kronecker_laplace", "ensemble", "mc_dropout", *_ON_WEIGHTS)
"""Methods for which some events can stand in for all of them."""
_SAMPLED_EVENTS, _TRAINED_EVENTS = 2000, 200_000
_READ_PER_SAMPLED = 16
"""The shallow networks get further events, from which they reduce their inputs."""
_HOLDOUT_EVENTS, _HOLDOUT_SHARE = 1000, 0.2
_TEST_EVENTS, _RELEVANCE_EVENTS = 1000, 300


@dataclass(frozen=True)
class PosteriorTask:
    """All that the posterior of one fold depends on."""

    fold: FoldTask
    options: ModelUncertainty

    @property
    def identity(self) -> list[Any]:
        return [self.fold.identity, self.options]

    @property
    def members(self) -> range:
        """The networks that an ensemble must train. Unless they are trained in another way, the fold's own is one."""
        first = 0 if self.options.bagging or self.options.adversarial else 1
        return range(first, self.options.members or MEMBERS) if self.options.method == "ensemble" else range(0)

    def member_identity(self, number: int) -> list[Any]:
        return [self.fold.identity, number, bool(self.options.bagging), self.options.adversarial or 0.0]

    @property
    def seed(self) -> int:
        return _seed(self.fold.seed, "posterior")

    def dataset(self, role: Role, most: int, *, stand_in: bool = False) -> Dataset:
        """At most `most` events of a role, with the target that is histogrammed."""
        examples = self.fold.examples(role)
        rows = np.random.default_rng(self.seed).choice(examples.index, min(most, len(examples)), replace=False)
        x, target, weight = examples.arrays(np.sort(rows))
        learnt = self.fold.data.target
        return Dataset(
            x,
            target[:, 0],
            weight,
            task="classification" if learnt.kind == "classifier" else "regression",
            quantile=learnt.quantiles[learnt.primary] if learnt.quantiles else None,
            effective_events=effective_size(np.asarray(examples.weight)[examples.index]) if stand_in else None,
        )


def trained_member(member: tuple[PosteriorTask, int]) -> Path:
    """The folder with one more network for a fold, trained as the fold's own was."""
    task, number = member
    with blamed(("observables", task.fold.name, "model_uncertainty")):
        return task.fold.cache.folder("member", task.member_identity(number), partial(_train_member, task, number))


def fitted_fold(task: PosteriorTask) -> Path:
    """The folder with the fold's posterior, and what it says about some of the fold's test events."""
    with blamed(("observables", task.fold.name, "model_uncertainty")):
        return task.fold.cache.folder("posterior", task.identity, partial(_fit, task))


def _seed(*inputs: int | str) -> int:
    return int(digest(inputs)[:8], 16)


def _train_member(task: PosteriorTask, number: int, folder: Path) -> None:
    fold, seed = task.fold, _seed(task.fold.seed, "member", number)
    network = fold.network(seed)
    recipe = Recipe(fold.loss, fold.training, bool(task.options.bagging), task.options.adversarial or 0.0, fold.penalty)
    with one_thread():
        recipe.train(network, fold.examples("train"), fold.examples("stop"), seed)
    models.save(network, folder)


def _fit(task: PosteriorTask, folder: Path) -> None:
    options = task.options
    slow = options.method in SHALLOW or (options.method, options.layers) == ("hmc", "all")
    stand_in = options.method in _STAND_IN and options.layers != "all"
    most = options.events or (REFIT_EVENTS if stand_in else _SAMPLED_EVENTS if slow else _TRAINED_EVENTS)
    read = max(most, min(_READ_PER_SAMPLED * most, _TRAINED_EVENTS)) if options.method in SHALLOW else most
    training = task.dataset("train", read, stand_in=stand_in)
    holdout = task.dataset("stop", max(_HOLDOUT_EVENTS, int(_HOLDOUT_SHARE * most)), stand_in=stand_in)
    with one_thread():
        network = _loaded(task.fold, trained_fold(task.fold) / "network", training.x)
        with collected_warnings():  # `NetworkPosteriors.load` states the problems, with the observable's name
            posterior = _posterior(task, network, training, holdout)
        fitted, test = FoldPosterior(network, posterior), task.dataset("test", _TEST_EVENTS)
        fitted.save(folder / "posterior")
        found = fitted.predict(test.x)
        if options.method in SHALLOW:
            some = test.sample(_RELEVANCE_EVENTS, task.seed)
            relevance = bayes.input_relevance(posterior, ImageFeatures(network)(some.x), some.weights, seed=task.seed)
            write_json(folder / "relevance.json", relevance)
    columns = {name: getattr(found, name) for name in ("mean", "epistemic", "aleatoric")}
    np.savez(folder / "test.npz", y=test.y, weight=test.weights, **columns)


def _posterior(task: PosteriorTask, network: models.Network, training: Dataset, holdout: Dataset) -> WeightPosterior:
    method = task.options.method
    arguments: dict[str, Any] = task.options.arguments
    if method == "ensemble":
        members = [_loaded(task.fold, trained_member((task, number)), training.x) for number in task.members]
        own, scaled = [network] if task.members[0] else [], task.options.scaled is not False
        return of_members(own + members, training, holdout, scaled=scaled, seed=task.seed)
    if method in SHALLOW:
        images = ImageFeatures(network)
        arguments |= {
            "events": task.options.events or _SAMPLED_EVENTS,
            "noise_sizes": Frozen(network).sizes(training.x),
        }
        training, holdout = (replace(data, x=images(data.x)) for data in (training, holdout))
        arguments |= {"signs": images.signs, "variable_size": method == "reversible_jump"}
        return bayes.shallow_network(training, holdout=holdout, workers=1, seed=task.seed, **arguments)
    if method in ("swa", "swag"):
        schedule = {key: arguments.pop(key) for key in ("epochs", "learning_rate") if key in arguments}
        arguments["settings"] = replace(further_training(task.fold.training, len(training)), **schedule)
    elif method in _ON_WEIGHTS:
        arguments["workers"] = 1  # the folds share the cores
    elif method == "kronecker_laplace" and task.options.events:
        arguments["curvature_events"] = len(training)
    function: Callable[..., WeightPosterior] = getattr(uncertainty, method, None) or getattr(bayes, method)
    return function(network, training, holdout=holdout, seed=task.seed, **arguments)


def _loaded(fold: FoldTask, folder: Path, x: Floats) -> models.Network:
    """A stored network. One with several coefficients or quantiles is cut down to the output that is histogrammed."""
    network = models.load(folder, fold.observable.network.module)
    if network.outputs == 1 or fold.data.target.kind == "classifier":
        return network
    # Quantiles are sorted after the last layer, so no single row of it need be the median. This finds the nearest.
    return with_one_output(network, x, fold.loss.predict(network.score(x))[:, fold.data.target.primary])
