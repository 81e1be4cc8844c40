"""Each event's gradient in all the weights of a module, without forming it where two thin factors will do."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from hepuq.core import InputError
from hepuq.uncertainty._model.staged import Frozen

Factors = tuple[Tensor, Tensor]
"""g, (events, uses, rows), and a, (events, uses, columns). An event's gradient is the sum of g a^T over the uses."""

_PROBE_EVENTS = 7
_NORMALISATIONS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)


class Layers:
    """The weights of a module as matrices: one for each `nn.Linear` with its bias, and one for each other parameter.

    One backward pass gives the gradients of all events in a linear layer that takes them along its first axis. Any
    other parameter needs a pass for each event. So those of normalisations are left out: the layers beside them can
    do what they do.
    """

    def __init__(self, module: Frozen, prepared: Tensor) -> None:
        self.module = module.requires_grad_()
        probe = prepared[torch.arange(_PROBE_EVENTS) % len(prepared)]
        self._linear = self._batched_layers(probe)
        self.matrices = {name: module.matrix(name) for name in self._linear}
        batched = module.parameters_of(self.matrices.items())
        others = {name: value for name, value in self._used(probe).items() if name not in batched}
        self._others = {name: value for name, value in others.items() if not _normalises(module, name)}
        if not self._others and not self._linear:
            raise InputError("The module's output depends on no weights but those of normalisations. Add a layer.")
        self.matrices |= {name: _as_matrix(value.detach()) for name, value in self._others.items()}

    def parameters_of(self, matrices: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The module's parameters, from matrices with one leading axis."""
        others = {name: matrices[name].reshape(-1, *value.shape) for name, value in self._others.items()}
        return self.module.parameters_of((name, matrices[name]) for name in self._linear) | others

    def gradients(self, prepared: Tensor, directions: Tensor) -> Iterator[dict[str, Factors]]:
        """The gradient in every matrix of `directions` . outputs, for each turn of (events, turns, outputs)."""
        with torch.enable_grad(), self.module.recorded(nn.Linear) as calls:
            output = self.module(prepared)
        calls = [call for call in calls if call[0] in self._linear]
        for direction in directions.unbind(1):
            yield self._factors(calls, output, direction) | self._one_by_one(prepared, direction)

    @torch.enable_grad()
    def _factors(
        self, calls: list[tuple[str, Tensor, Tensor]], output: Tensor, direction: Tensor
    ) -> dict[str, Factors]:
        slopes = _slopes((output * direction).sum(), [result for _, _, result in calls])
        uses: dict[str, list[Factors]] = {}
        for (name, inputs, _), slope in zip(calls, slopes, strict=True):
            g, a = (t.reshape(len(t), -1, t.shape[-1]) for t in (slope, inputs.detach()))
            uses.setdefault(name, []).append((g, self.module.with_bias_input(name, a)))
        return {name: (_joined([g for g, _ in each]), _joined([a for _, a in each])) for name, each in uses.items()}

    @torch.enable_grad()
    def _one_by_one(self, prepared: Tensor, direction: Tensor) -> dict[str, Factors]:
        if not self._others:
            return {}
        parameters = list(self._others.values())
        events = zip(prepared.split(1), direction, strict=True)
        each = [_slopes(self.module(event)[0] @ along, parameters) for event, along in events]
        whole = (torch.stack([_as_matrix(slope) for slope in slopes]) for slopes in zip(*each, strict=True))
        return {
            name: (torch.eye(a.shape[1], dtype=a.dtype).expand(len(a), -1, -1), a)
            for name, a in zip(self._others, whole, strict=True)
        }

    @torch.enable_grad()
    def _used(self, probe: Tensor) -> dict[str, Tensor]:
        named: dict[str, Tensor] = dict(self.module.named_parameters())
        slopes = torch.autograd.grad(self.module(probe).sum(), list(named.values()), allow_unused=True)
        return {
            name: named[name] for name, slope in zip(named, slopes, strict=True) if slope is not None and slope.numel()
        }

    @torch.enable_grad()
    def _batched_layers(self, probe: Tensor) -> list[str]:
        """The linear layers whose factors give the gradient of the last of some events, as autograd finds it."""
        with self.module.recorded(nn.Linear) as calls:
            output = self.module(probe)
        own = self._used(probe)
        unfit = {name for name, a, _ in calls if a.ndim < 2 or len(a) != len(probe) or f"{name}.weight" not in own}
        along, found = torch.arange(1.0, output.shape[1] + 1).to(output), []
        for name, (g, a) in self._factors([call for call in calls if call[0] not in unfit], output, along).items():
            ours = self.module.parameters_of([(name, g[-1].T @ a[-1])])
            exact = _slopes(output[-1] @ along, [own[key] for key in ours])
            if all(map(torch.allclose, ours.values(), exact)):
                found.append(name)
        return found


def _slopes(value: Tensor, tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(value, tensors, retain_graph=True, materialize_grads=True) if tensors else ()


def _normalises(module: nn.Module, parameter: str) -> bool:
    return isinstance(module.get_submodule(parameter.rpartition(".")[0]), _NORMALISATIONS)


def _joined(uses: list[Tensor]) -> Tensor:
    return torch.cat(uses, dim=1) if len(uses) > 1 else uses[0]


def _as_matrix(values: Tensor) -> Tensor:
    return values.flatten(1) if values.ndim > 1 else values.reshape(1, -1)
