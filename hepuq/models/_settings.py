"""How a network is trained, and the record that training leaves."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from hepuq.core import InputError, one_of

Augmentation = Literal["cp", "mirror", "beam_exchange", "rotation"]
Schedule = Literal["one_cycle", "cosine", "constant"]
Optimiser = Literal["adamw", "sgd"]

WARM_UP = 0.1
DECAY_PER_EPOCH, MOST_DECAY = 60.0, 0.6
FAINT = 16.0
"""In standard deviations. Beside a signal of that size, the noise that ten free numbers fit costs 4% of it."""


@dataclass(frozen=True)
class Training:
    """The settings of `fit`."""

    epochs: int = 12
    batch_size: int = 256
    learning_rate: float = 3e-3
    """The peak of the schedule."""
    schedule: Schedule = "one_cycle"
    optimiser: Optimiser = "adamw"
    weight_decay: float = 0.1
    """Each step shrinks the weight matrices by the fraction learning rate x weight decay."""
    relevance: float = 0.0
    """How fast the relevance of each feature is learnt, over the learning rate. 0 leaves all features equal."""
    faint_decay: float = 0.0
    """With `relevance`, what the weight decay is raised to where the events show only a faint signal."""
    prolong: int = 1
    """With `relevance`: where the first epochs find much that a linear fit does not, the layers have more to learn.
    The epochs and the patience are then multiplied by this, and the weight decay is divided by it."""
    patience: int | None = 5
    """Stop after this many checks without a better validation loss. None: never stop early."""
    check_every: int | None = None
    """Steps between checks of the validation loss. Default: one epoch."""
    check_at: tuple[int, ...] = ()
    """Further steps after which it is checked."""
    augment: tuple[Augmentation, ...] = ()
    """Maps that are applied to the events at random in each epoch, with the target following its parity."""
    symmetry_penalty: float = 0.0
    """The strength of the term (f(x) + f(CP x))^2, for networks that are not odd by construction."""
    tame_tails: bool = False
    """For a target with a heavy tail: fit its typical size s(x), learn the target in units of s, and weight the loss by
    1 / s^2. A weight that depends on the inputs alone leaves the best output, E[target | x], as it was."""
    block: int = 2**18
    """The number of events in memory at a time."""
    device: str = "auto"
    """A torch device. `auto` is the CPU for a plain, narrow perceptron, and otherwise CUDA where torch finds it."""

    def __post_init__(self) -> None:
        one_of(self.schedule, get_args(Schedule), "schedule")
        one_of(self.optimiser, get_args(Optimiser), "optimiser")
        for name in self.augment:
            one_of(name, get_args(Augmentation), "augment")
        for key in ("epochs", "batch_size", "learning_rate", "prolong", "patience", "check_every", "block"):
            if (value := getattr(self, key)) is not None and not value > 0:
                raise InputError(f"{key} must be positive, not {value}.")

    @staticmethod
    def for_scores(events: int, batch_size: int = batch_size) -> "Training":
        """What a config's `learn` uses for this many training events.

        The weight decay is the same in each epoch, so that more events outweigh it as they would a prior.

        >>> Training.for_scores(38_400).weight_decay, Training.for_scores(5000).epochs
        (0.4, 50)
        """
        steps = math.ceil(max(events, 1) / batch_size)
        return Training(
            epochs=min(max(Training.epochs, math.ceil(1000 / steps)), 100),
            batch_size=batch_size,
            weight_decay=min(DECAY_PER_EPOCH * batch_size / max(events, 1), MOST_DECAY),
            faint_decay=MOST_DECAY,
            prolong=2,
            relevance=3.0,
            tame_tails=True,
        )

    def for_signal(self, significance: float) -> "Training":
        """With the weight decay for a signal of this many standard deviations.

        >>> [Training(faint_decay=0.6).for_signal(sigmas).weight_decay for sigmas in (5, 32, 200)]
        [0.6, 0.15, 0.1]
        """
        least = self.faint_decay * (FAINT / max(significance, FAINT)) ** 2
        return replace(self, weight_decay=max(self.weight_decay, least))

    def prolonged(self) -> "Training":
        """For a target whose structure the layers have to find."""
        factor = self.prolong
        patience, decay = self.patience and factor * self.patience, self.weight_decay / factor
        return replace(self, epochs=factor * self.epochs, patience=patience, weight_decay=decay, prolong=1)

    def rate_factor(self, progress: float) -> float:
        """The learning rate over its peak, after this fraction of the training.

        >>> [round(Training().rate_factor(progress), 2) for progress in (0.05, 0.1, 0.55, 1)]
        [0.5, 1.0, 0.5, 0.0]
        """
        if self.schedule == "constant":
            return 1.0
        if self.schedule == "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        return min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))


@dataclass(frozen=True)
class Check:
    """The state of a training after some steps."""

    step: int
    epoch: float
    seconds: float
    """Wall time since `fit` began, including the features and excluding checks and callbacks."""
    cpu_seconds: float
    loss: float
    """The weighted mean over the steps since the last check, without penalties."""
    validation_loss: float | None


@dataclass(frozen=True)
class History:
    """Every check of a training."""

    checks: tuple[Check, ...]
    best: Check
    """The check whose weights the network was left with. Without validation events that is the last."""
    stopped_early: bool
    ran_away: bool = False
    """Whether negative weights drove the loss down without bound. The network is left with weights from before."""

    def curve(self, quantity: str) -> list[Any]:
        """One attribute of every check."""
        return [getattr(check, quantity) for check in self.checks]
