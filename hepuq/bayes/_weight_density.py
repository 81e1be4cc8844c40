"""The posterior density of a torch module's weights, in coordinates z that suit a sampler."""

import copy
import math
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.func import functional_call

from hepuq.bayes._belief import Array
from hepuq.bayes._convergence import probe_rows
from hepuq.uncertainty import Dataset, Diagnostics, Frozen, ModuleDraws, Task, WeightDraws, noise_variance, output_roots

_LOG_NOISE_WIDTH = 2.0
_BATCH = 1000
_CURVATURE_PROBES = 16


class WeightDensity:
    """Normal priors times the weighted likelihood. The posterior lies near z = 0, with a width near 1.

    A regression has one more coordinate, the logarithm of the noise. Its prior is normal about that of `variance`, with
    a width of 2.
    """

    problems: tuple[str, ...] = ()

    def __init__(self, task: Task, events: float, weights: int, variance: float) -> None:
        self.has_noise = task == "regression"
        self.size = weights + self.has_noise
        self.diagnostics: Diagnostics = {"directions": weights}
        self._weights, self._events, self._variance = weights, events, variance
        self._log_ratio = 0.0
        """ln(noise / square root of `variance`) at z = 0."""

    def __call__(self, z: Array, rng: Generator | None = None) -> tuple[float, Array]:
        """-ln density up to a constant, and its gradient. With `rng` they may be unbiased estimates."""
        if not self.has_noise:
            prior, misfit, gradient = self._terms(z, 1.0, rng)
            return prior + misfit, gradient
        log_ratio = float(self._log_noise_ratio(z))
        if abs(log_ratio) > 100:
            return math.inf, np.zeros_like(z)
        power, pull = math.exp(-2 * log_ratio), log_ratio / _LOG_NOISE_WIDTH
        prior, misfit, gradient = self._terms(z[:-1], power, rng)
        by_noise = (self._events + pull / _LOG_NOISE_WIDTH - 2 * power * misfit) / math.sqrt(2 * self._events)
        return prior + power * misfit + self._events * log_ratio + pull**2 / 2, np.append(gradient, by_noise)

    def noise(self, z: Array) -> Array:
        return np.asarray(math.sqrt(self._variance) * np.exp(self._log_noise_ratio(z)))

    def probed(self, z: Array) -> Array:
        """The outputs for some training events, up to a constant for each: (draws, values) for z of (draws, size)."""
        raise NotImplementedError

    def draws(self, z: Array, rng: Generator) -> ModuleDraws:
        """The functions at z, (draws, size)."""
        raise NotImplementedError

    def for_a_thread(self) -> Self:
        """One that can be called while others are."""
        return self

    def _terms(self, z: Array, power: float, rng: Generator | None) -> tuple[float, float, Array]:
        """-ln prior, -ln likelihood at a noise of `variance`, and the gradient of the first plus power x the second."""
        raise NotImplementedError

    def _log_noise_ratio(self, z: Array) -> Array:
        return self._log_ratio + z[..., -1] / math.sqrt(2 * self._events)


class AllLayers(WeightDensity):
    """The module as it is. Each weight is scaled by its curvature at the start."""

    def __init__(self, module: Frozen, training: Dataset, prior_precision: float | None) -> None:
        self._module, self._inputs = module, module.prepare(training.x)
        self._parameters = {name: value.detach() for name, value in module.named_parameters() if value.requires_grad}
        self._centre = torch.cat([value.flatten() for value in self._parameters.values()])
        super().__init__(training.task, training.effective_events, len(self._centre), noise_variance(module, training))
        self._precision = torch.cat(
            [
                torch.full((value.numel(),), prior_precision or _default_precision(value), dtype=torch.float64)
                for value in self._parameters.values()
            ]
        )
        variances = self._variance * module.sizes(training.x) ** 2
        self._targets = torch.tensor(training.y)
        self._counts = torch.tensor(training.counts / variances if self.has_noise else training.counts)
        roots = output_roots(module.outputs(training.x), training, variances)
        curvatures = self._curvatures(roots * np.abs(training.counts)[:, None, None] ** 0.5)
        self._scale = (self._precision + curvatures) ** -0.5

    def probed(self, z: Array) -> Array:
        inputs = self._inputs[probe_rows(len(self._inputs))]
        return torch.stack([self._outputs(weights, inputs).flatten() for weights in self._at(z)]).detach().numpy()

    def draws(self, z: Array, rng: Generator) -> ModuleDraws:
        return WeightDraws(self._module, self._named(self._at(z)))

    def for_a_thread(self) -> Self:
        other = copy.copy(self)
        other._module = copy.deepcopy(self._module)  # `functional_call` puts the weights into it
        return other

    @torch.enable_grad()
    def _terms(self, z: Array, power: float, rng: Generator | None) -> tuple[float, float, Array]:
        events, weights = len(self._inputs), self._at(z).requires_grad_()
        rows = torch.tensor(rng.integers(events, size=_BATCH)) if rng and events > _BATCH else slice(None)
        outputs, targets = self._outputs(weights, self._inputs[rows]), self._targets[rows]
        losses = (outputs[:, 0] - targets).square() / 2 if self.has_noise else _cross_entropy(outputs, targets)
        prior, misfit = self._precision @ weights.square() / 2, self._counts[rows] @ losses * (events / len(losses))
        (gradient,) = torch.autograd.grad(prior + power * misfit, weights)
        return prior.item(), misfit.item(), (gradient * self._scale).numpy()

    @torch.enable_grad()
    def _curvatures(self, roots: Array) -> Tensor:
        """The diagonal of the Gauss-Newton matrix, roughly: it is the variance of the gradient under random targets."""
        weights, rng = self._centre.clone().requires_grad_(), np.random.default_rng(0)
        outputs = self._outputs(weights, self._inputs)
        pushes = np.einsum("pnc,nck->pnk", rng.choice([-1.0, 1.0], (_CURVATURE_PROBES, *outputs.shape)), roots)
        gradients = [torch.autograd.grad(outputs, weights, push, retain_graph=True)[0] for push in torch.tensor(pushes)]
        return torch.stack(gradients).square().mean(0)

    def _at(self, z: Array) -> Tensor:
        return self._centre + self._scale * torch.tensor(z[..., : self._weights])

    def _outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        output: Tensor = functional_call(self._module, self._named(weights), (inputs,))
        return output

    def _named(self, weights: Tensor) -> dict[str, Tensor]:
        parts = weights.split([value.numel() for value in self._parameters.values()], dim=-1)
        return {
            name: part.reshape(weights.shape[:-1] + value.shape)
            for (name, value), part in zip(self._parameters.items(), parts, strict=True)
        }


def _default_precision(values: Tensor) -> float:
    """A variance of 1 / fan-in keeps a layer's outputs of order 1. Weights that were trained to be larger get room."""
    fan_in = values[0].numel() if values.ndim > 1 else 1
    return 1 / max(1 / fan_in, float(values.square().mean()))


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels, reduction="none")
    return nn.functional.cross_entropy(logits, labels.long(), reduction="none")
