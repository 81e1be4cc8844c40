"""The posterior density of a torch module's weights, in coordinates z that suit a sampler."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from hepuq.core import InputError, one_of
from hepuq.uncertainty import (
    Dataset,
    Frozen,
    HeadDraws,
    ModuleDraws,
    WeightDraws,
    check_outputs,
    check_precision,
    head_gaussian,
    noise_variance,
)

Layers = Literal["all", "last"]
Rows = Tensor | slice

_EVERY_EVENT = slice(None)
_LOG_NOISE_WIDTH = 2.0
_PRIOR_WIDTHS_PER_UNIT = 0.1


class WeightDensity:
    """Normal priors times the weighted likelihood. z = 0 is the module as it is, and the posterior's width is near 1.

    A regression has one more coordinate, the logarithm of the noise. Its prior is normal about that of the module's
    present residuals, with a width of 2.
    """

    problems: tuple[str, ...] = ()

    def __init__(self, module: Frozen, training: Dataset, precision: Tensor, inputs: Tensor) -> None:
        self.module, self.events = module, len(training)
        self.has_noise = training.task == "regression"
        self.size = len(precision) + self.has_noise
        self._precision, self._inputs = precision, inputs
        self._targets, self._counts = torch.tensor(training.y), torch.tensor(training.counts)
        if self.has_noise:
            self._counts /= torch.tensor(module.sizes(training.x)).square()
        self._total = training.effective_events
        self._log_noise = float(np.log(noise_variance(module, training))) / 2

    def weights(self, z: Tensor) -> Tensor:
        """The flat weights at z, which may have leading axes."""
        raise NotImplementedError

    def draws(self, z: Tensor) -> ModuleDraws:
        """The functions at z, (draws, size)."""
        raise NotImplementedError

    def outputs(self, weights: Tensor, rows: Rows) -> Tensor:
        """(events, outputs) for some of the training events."""
        raise NotImplementedError

    def log_noise(self, z: Tensor) -> Tensor:
        return self._log_noise + z[..., -1] / (2 * self._total) ** 0.5

    def log_density(self, z: Tensor, rows: Rows = _EVERY_EVENT) -> Tensor:
        """Up to a constant. With random `rows`, an unbiased estimate."""
        weights = self.weights(z)
        log_prior = -(self._precision * weights.square()).sum() / 2
        if not self.has_noise:
            return log_prior - self._summed(_cross_entropy(self.outputs(weights, rows), self._targets[rows]), rows)
        log_noise = self.log_noise(z)
        log_prior = log_prior - ((log_noise - self._log_noise) / _LOG_NOISE_WIDTH).square() / 2
        return log_prior - self._total * log_noise - self._squares(weights, rows) * torch.exp(-2 * log_noise) / 2

    def _squares(self, weights: Tensor, rows: Rows) -> Tensor:
        return self._summed((self.outputs(weights, rows)[:, 0] - self._targets[rows]).square(), rows)

    def _summed(self, values: Tensor, rows: Rows) -> Tensor:
        return self._counts[rows] @ values * (self.events / len(values))


class _AllLayers(WeightDensity):
    def __init__(self, module: Frozen, training: Dataset, prior_precision: float | None) -> None:
        self._parameters = {name: value.detach() for name, value in module.named_parameters() if value.requires_grad}
        if not self._parameters:
            raise InputError("Every weight of the module is frozen. Set requires_grad on those to be sampled.")
        self._centre = torch.cat([value.flatten() for value in self._parameters.values()])
        precisions = [
            torch.full((value.numel(),), prior_precision or _default_precision(value), dtype=torch.float64)
            for value in self._parameters.values()
        ]
        super().__init__(module, training, torch.cat(precisions), module.prepare(training.x))

    def weights(self, z: Tensor) -> Tensor:
        return self._centre + _PRIOR_WIDTHS_PER_UNIT * z[..., : len(self._centre)] / self._precision.sqrt()

    def draws(self, z: Tensor) -> ModuleDraws:
        return WeightDraws(self.module, self._named(self.weights(z)))

    def outputs(self, weights: Tensor, rows: Rows) -> Tensor:
        output: Tensor = functional_call(self.module, self._named(weights), (self._inputs[rows],))
        return output

    def _named(self, weights: Tensor) -> dict[str, Tensor]:
        parts = weights.split([value.numel() for value in self._parameters.values()], dim=-1)
        return {
            name: part.reshape(weights.shape[:-1] + value.shape)
            for (name, value), part in zip(self._parameters.items(), parts, strict=True)
        }


class _LastLayer(WeightDensity):
    """z is whitened by the Laplace approximation, since learnt features are too collinear for a diagonal metric."""

    def __init__(self, module: Frozen, training: Dataset, prior_precision: float | None) -> None:
        gaussian = head_gaussian(module, training, None, prior_precision)
        self._name, self._centre, self._root = gaussian.name, torch.tensor(gaussian.centre), torch.tensor(gaussian.root)
        self.problems = gaussian.spectrum.problems
        features = torch.tensor(module.inputs_of(gaussian.name, training.x))
        super().__init__(module, training, torch.tensor(gaussian.spectrum.precisions), features)
        columns = torch.column_stack([features, self._targets - features @ self._centre[0]])
        self._moments = (columns.T * self._counts) @ columns

    def weights(self, z: Tensor) -> Tensor:
        return self._centre.flatten() + z[..., : len(self._root)] @ self._root.T

    def draws(self, z: Tensor) -> ModuleDraws:
        return HeadDraws(self.module, {self._name: self.weights(z).reshape(-1, *self._centre.shape)})

    def outputs(self, weights: Tensor, rows: Rows) -> Tensor:
        return self._inputs[rows] @ weights.reshape(self._centre.shape).T

    def _squares(self, weights: Tensor, rows: Rows) -> Tensor:
        """A quadratic form, whose cost does not grow with the number of events."""
        step = nn.functional.pad(weights - self._centre[0], (0, 1), value=-1.0)
        return step @ self._moments @ step


def weight_density(
    module: nn.Module, training: Dataset, layers: Layers, prior_precision: float | None
) -> WeightDensity:
    one_of(layers, ("all", "last"), "layers")
    check_precision(prior_precision)
    frozen = Frozen(module)
    check_outputs(frozen.outputs(training.x[:2]), training)
    return (_AllLayers if layers == "all" else _LastLayer)(frozen, training, prior_precision)


def _default_precision(values: Tensor) -> float:
    """A variance of 1 / fan-in keeps a layer's outputs of order 1. Weights that were trained to be larger get room."""
    fan_in = values[0].numel() if values.ndim > 1 else 1
    return 1 / max(1 / fan_in, float(values.square().mean()))


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels, reduction="none")
    return nn.functional.cross_entropy(logits, labels.long(), reduction="none")
