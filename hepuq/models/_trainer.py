"""The training loop."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from statistics import geometric_mean

import numpy as np
import torch
from torch import Tensor, nn

from hepuq.core import InputError
from hepuq.models._batches import Batch, Block, Preparation, Stream, augmented
from hepuq.models._examples import Examples
from hepuq.models._gradient import Backpropagation
from hepuq.models._losses import (
    NEGATIVE_REGION,
    CrossEntropy,
    DivergenceError,
    Loss,
    LossFunction,
    SlopeOverWeight,
    SquaredError,
    check_targets,
    flees_negative_weight,
    loss_slope,
)
from hepuq.models._network import CHUNK, Network
from hepuq.models._optimiser import Optimiser
from hepuq.models._penalties import Penalty, SymmetryPenalty
from hepuq.models._relevance import TRIAL_EPOCHS, LinearFit, linear_fit, start_linear
from hepuq.models._scales import adapt
from hepuq.models._settings import Check, History, Training
from hepuq.models._torch_state import seeded

SAMPLE = 2**15
"""The number of events that the scales of features, targets and weights are taken from."""


def fit(
    network: nn.Module,
    examples: Examples,
    *,
    validation: Examples | None = None,
    loss: Loss | LossFunction = SquaredError(),  # noqa: B008
    training: Training = Training(),  # noqa: B008
    seed: int = 0,
    penalty: Penalty | None = None,
    after_step: Callable[[int], object] | None = None,
    on_check: Callable[[Check], object] | None = None,
) -> History:
    """Minimise the weighted mean of `loss`, starting from the network's present weights.

    With `validation` events the network is left with the weights that did best on them. It ends on the CPU, in
    evaluation mode. Negative weights can drive the loss down without bound: that is refused, unless the validation
    events show it to be overfitting, and then earlier weights are kept.

    Besides a `Network`, any module will do that has a method `prepare(x)` without trainable weights
    and a submodule `body` that takes its result.
    """
    device = _device(training.device, small=_has_written_gradient(network.cpu().train(), loss, penalty))
    with seeded(seed, device):
        try:
            network.to(device)
            trainer = _Trainer(network, examples, validation, loss, training, np.random.default_rng(seed), penalty)
            with closing(trainer):
                return trainer.run(after_step, on_check)
        finally:
            network.cpu().eval()


class _Trainer:
    def __init__(
        self,
        network: nn.Module,
        examples: Examples,
        validation: Examples | None,
        loss: LossFunction,
        training: Training,
        rng: np.random.Generator,
        penalty: Penalty | None,
    ) -> None:
        for name, events in (("training", examples), ("validation", validation)):
            if events is not None and not _total_weight(events) > 0:
                raise InputError(f"The {len(events)} {name} events have no positive total weight. Give more events.")
        self.network, self.loss, self.training, self.rng = network, loss, training, rng
        self.body: nn.Module = network.get_submodule("body")
        self.clock = _Clock()
        # A loss of the user's may be negative by its nature.
        self.signed = isinstance(loss, Loss) and examples.weight is not None and examples.weight.min() < 0
        self.penalties = [penalty] if penalty else []
        self.symmetry: SymmetryPenalty | None = None
        self.linear: LinearFit | None = None
        x, target, weight = examples.arrays(next(examples.blocks(SAMPLE, rng)))
        head, spread, augment = None, np.ones(1), None
        fresh = isinstance(network, Network) and not network.adapted
        if isinstance(network, Network):
            head, spread = network.head, self._adapted(network, network.extended(x), target, weight)
            if training.symmetry_penalty:
                self.symmetry = SymmetryPenalty(network, training.symmetry_penalty)
                self.penalties.append(self.symmetry)
            if training.augment:
                signs = np.full(target.shape[1:], -1.0 if network.target_parity == "odd" else 1.0)
                if isinstance(loss, SlopeOverWeight):
                    signs[-1] = 1.0
                augment = partial(augmented, network.inputs, training.augment, signs)
        weight_unit = np.abs(weight).mean() or 1
        stream = partial(Stream, preparation=Preparation.of(network), block=training.block, weight_unit=weight_unit)
        self.stream, self.validation = stream(examples, augment=augment), validation and stream(validation)
        self.loss_unit = geometric_mean(spread) ** (2 if isinstance(loss, SquaredError) else 1)
        self.optimiser = self._optimiser(head, spread, fresh=fresh)
        self.by_hand = Backpropagation(self.body) if _has_written_gradient(network, loss, penalty) else None
        self.tally = _Tally(self.loss, signed=self.signed)

    def _optimiser(self, head: nn.Linear | None, spread: np.ndarray, *, fresh: bool) -> Optimiser:
        """Where relevances are learnt, a `fresh` network starts from a linear fit."""
        network, training = self.network, self.training
        if not (isinstance(network, Network) and training.relevance and training.optimiser == "adamw"):
            return Optimiser(network, training, head, spread)
        layers, start = network.first_layers, None
        if fresh and isinstance(self.loss, Loss):
            start_linear(network.body)
            block = next(self.stream.blocks(self.rng))
            if found := linear_fit(network.body, block, self.loss, self._weight(block)):
                significance = found.significance * math.sqrt(len(self.stream.examples) / len(block.x))
                self.linear, start, training = found, found.relevances, training.for_signal(significance)
        first = [(layer, start if layer is layers[-1] else None) for layer in layers]
        return Optimiser(network, training, head, spread, first)

    def close(self) -> None:
        self.optimiser.release()

    def _adapted(self, network: Network, x: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Scale the network and the loss to these events. Returns the spread of each target."""
        taught = bool(self.training.augment or self.training.symmetry_penalty)
        odd = (network.target_parity if taught else network.parity) == "odd"
        check_targets(self.loss, target, network.outputs, odd=odd)
        labels = isinstance(self.loss, CrossEntropy | SlopeOverWeight)
        spread = adapt(network, x, None if labels else target, weight, tame_tails=self.training.tame_tails)
        if self.loss == SquaredError() and len(spread) > 1:  # a small target counts as much as a large one
            self.loss = SquaredError(tuple(spread / geometric_mean(spread)))
        return spread

    def run(self, after_step: Callable[[int], object] | None, on_check: Callable[[Check], object] | None) -> History:
        checks: list[Check] = []
        best, best_state, ran_away = 0, None, False
        for check, floor in self._checks(after_step):
            checks.append(check)
            with self.clock.paused():
                if on_check is not None:
                    on_check(check)
                if check.loss < floor:
                    self._refuse_runaway(check, recoverable=best_state is not None)
                    ran_away = True
                elif check.validation_loss is None:
                    best = len(checks) - 1
                elif best_state is None or floor <= check.validation_loss < (checks[best].validation_loss or 0):
                    best, best_state = len(checks) - 1, copy.deepcopy(self.network.state_dict())
            if self.training.patience is not None and len(checks) - 1 - best >= self.training.patience:
                break
        if best_state is not None:
            self.network.load_state_dict(best_state)
        return History(tuple(checks), checks[best], checks[-1].epoch < self.training.epochs, ran_away)

    def _checks(self, after_step: Callable[[int], object] | None) -> Iterator[tuple[Check, float]]:
        """Take steps, and pause at each check. It comes with the floor below which the loss has run away.

        No event's loss is negative, so the weighted mean can fall below minus the mean of |w| x loss for an output of
        0 only if the network is driven away from the targets of events with negative weights.
        """
        size, every = len(self.stream.examples), self.training.check_every
        seen = step = 0
        progress = 0.0
        self.network.train()
        while seen < (total := size * self.training.epochs):
            pace = (1 - progress) / (total - seen)
            for batch in self.stream.batches(self.training.batch_size, self.rng):
                self._step(batch, progress + pace * len(batch.rows) / 2)
                step, seen, progress = step + 1, seen + len(batch.rows), progress + pace * len(batch.rows)
                if after_step is not None:
                    after_step(step)
                if seen == total or step in self.training.check_at or (step % every if every else seen % size) == 0:
                    loss, weight, silent = self.tally.taken()
                    # Checks can be so close that the events between two have no positive weight.
                    floor = -silent / weight if self.signed and weight > 0 else -math.inf
                    yield self._check(step, seen / size, loss / weight if weight else math.nan), floor
                    self.network.train()
            if seen == TRIAL_EPOCHS * size < total and self._has_more_to_learn():
                self.training = self.training.prolonged()
                self.optimiser.prolong()

    @torch.no_grad()
    def _has_more_to_learn(self) -> bool:
        if self.linear is None or self.training.prolong == 1 or not isinstance(self.loss, SquaredError):
            return False
        losses = np.zeros(2)
        for batch in islice(self.stream.batches(CHUNK, np.random.default_rng(0)), 4 * SAMPLE // CHUNK):
            outputs = self.body(batch.prepared)
            losses += [float(self._weight(batch) @ self.loss(each, batch.target)) for each in (outputs, 0 * outputs)]
        return losses[1] > 0 and self.linear.is_left_behind(1 - losses[0] / losses[1])

    def _step(self, batch: Batch, progress: float) -> None:
        weight = self._weight(batch)
        if self.by_hand:
            outputs, losses = self._differentiate(self.by_hand, batch, weight), None
        else:
            outputs = self.body(batch.prepared)
            losses = self.loss(outputs, batch.target)
            objective = sum((penalty(self.network, batch) for penalty in self.penalties), (weight * losses).mean())
            self.optimiser.differentiate(objective / self.loss_unit)
            outputs, losses = outputs.detach(), losses.detach()
        self.optimiser.step(progress)
        self.tally.add(batch, weight, outputs, losses)

    def _differentiate(self, by_hand: Backpropagation, batch: Batch, weight: Tensor) -> Tensor:
        """Returns the outputs. The images that a symmetry penalty needs go through the network as further events."""
        if self.symmetry:
            both = torch.cat([batch.prepared, batch.derived(self.symmetry.image)])
            outputs, images = by_hand.forward(both, self.body.get_submodule("size")(both)).chunk(2)
        else:
            outputs = by_hand.forward(batch.prepared, batch.size)
        slope = loss_slope(self.loss, outputs, batch.target).mul_(weight[:, None])
        if self.symmetry:
            direct, mapped = self.symmetry.slopes(outputs, images)
            slope = torch.cat([slope + direct, mapped])
        by_hand.backward(slope.div_(weight.shape[0] * self.loss_unit))
        return outputs

    @torch.no_grad()
    def _refuse_runaway(self, check: Check, *, recoverable: bool) -> None:
        if recoverable and self.validation:
            parts = [(self.body(each.prepared), each.target, each.weight) for each in self.validation.batches(CHUNK)]
            if not flees_negative_weight(self.loss, *map(torch.cat, zip(*parts, strict=True))):
                return
        raise DivergenceError(
            f"The training diverged by step {check.step}: the loss fell to {check.loss:.3g}, because {NEGATIVE_REGION}"
        )

    def _weight(self, batch: Batch | Block) -> Tensor:
        return batch.weight / batch.size[:, 0].square() if self.training.tame_tails else batch.weight

    def _check(self, step: int, epoch: float, loss: float) -> Check:
        seconds, cpu_seconds = self.clock.read()
        with self.clock.paused():
            self.network.eval()
            if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
                raise DivergenceError(f"The training diverged by step {step}. Lower the learning rate.")
            validation_loss = self._mean_loss(self.validation) if self.validation else None
        return Check(step, epoch, seconds, cpu_seconds, loss, validation_loss)

    @torch.no_grad()
    def _mean_loss(self, stream: Stream) -> float:
        total = weight = 0.0
        for batch in stream.batches(CHUNK):
            total += (self._weight(batch) * self.loss(self.body(batch.prepared), batch.target)).double().sum().item()
            weight += batch.weight.double().sum().item()
        return total / weight


class _Tally:
    """Sums over the events of many steps, taken together, which is quicker than at each step."""

    def __init__(self, loss: LossFunction, *, signed: bool) -> None:
        self.loss, self.signed, self.sums, self.waiting = loss, signed, np.zeros(3), list[list[Tensor]]()

    def add(self, batch: Batch, weight: Tensor, outputs: Tensor, losses: Tensor | None) -> None:
        self.waiting.append([batch.weight, batch.target, weight, outputs, *([] if losses is None else [losses])])
        if len(self.waiting) * len(weight) >= SAMPLE:
            self._sum()

    def taken(self) -> list[float]:
        """Since the last time: the weighted loss, the weight, and |w| x the loss of an output of 0."""
        if self.waiting:
            self._sum()
        sums, self.sums = self.sums, np.zeros(3)
        return sums.tolist()

    def _sum(self) -> None:
        plain, target, weight, outputs, *known = map(torch.cat, zip(*self.waiting, strict=True))
        losses = known[0] if known else self.loss(outputs, target)
        silent = weight.abs() * self.loss(torch.zeros_like(outputs), target) if self.signed else 0 * weight
        self.sums += [float(part.double().sum()) for part in (weight * losses, plain, silent)]
        self.waiting.clear()


class _Clock:
    """Wall and CPU time that can be paused."""

    def __init__(self) -> None:
        self.start = np.zeros(2)
        self.start = np.array(self.read())

    def read(self) -> tuple[float, float]:
        return time.perf_counter() - float(self.start[0]), time.process_time() - float(self.start[1])

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = self.read()
        yield
        self.start += np.subtract(self.read(), before)


def _total_weight(examples: Examples) -> float:
    return len(examples) if examples.weight is None else np.nan_to_num(examples.weight[examples.index], nan=1).sum()


def _has_written_gradient(network: nn.Module, loss: LossFunction, penalty: Penalty | None) -> bool:
    if not (isinstance(network, Network) and isinstance(loss, Loss)) or penalty:
        return False
    return all(weight.requires_grad for weight in network.parameters()) and Backpropagation.suits(network.body)


def _device(name: str, *, small: bool) -> torch.device:
    """A step of a `small` network takes under a millisecond on one core, and on a GPU about a hundred launches."""
    if name == "auto":
        return torch.device("cuda" if not small and torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no CUDA device '{name}' here. Use the device 'auto' or 'cpu'.")
    return device
