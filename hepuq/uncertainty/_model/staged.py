"""Any torch module in the two stages of a `Network`: fixed inputs that are prepared once, and a trainable body."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hepuq.core import InputError
from hepuq.models import Network
from hepuq.uncertainty._arrays import Floats

BATCH = 1024
"""Events at a time, which keeps the layers in the processor's cache."""


class _Plain(nn.Module):
    """A module whose inputs need no preparing."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(module, _Columns())

    def prepare(self, x: Tensor) -> Tensor:
        return x.to(next(self.parameters()))


class _Columns(nn.Module):
    def forward(self, output: Tensor) -> Tensor:
        return output[:, None] if output.ndim == 1 else output


def staged(module: nn.Module) -> Network | _Plain:
    """What `hepuq.models.fit` can train. It shares its weights with `module`."""
    if not isinstance(module, nn.Module) or next(module.parameters(), None) is None:
        raise InputError(f"This method needs a torch module with weights, but got {type(module).__name__}.")
    return module if isinstance(module, Network) else _Plain(module)


class Frozen(nn.Module):
    """A private copy of a module, in evaluation mode and double precision. Calling it runs the body."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.model = copy.deepcopy(staged(module)).to("cpu", torch.float64)
        self.odd = isinstance(module, Network) and module.parity == "odd"
        self.eval()

    def prepare(self, x: NDArray[Any]) -> Tensor:
        with torch.no_grad():
            return self.model.prepare(torch.from_numpy(np.array(x, dtype=np.float64)))

    def forward(self, prepared: Tensor) -> Tensor:
        output: Tensor = self.model.body(prepared)
        return output

    def outputs(self, x: NDArray[Any]) -> Floats:
        """(events, outputs)."""
        with torch.no_grad():
            return torch.cat([self(self.prepare(part)) for part in batches(x)]).numpy()

    def sizes(self, x: NDArray[Any]) -> Floats:
        """Each event's noise, up to a constant. It differs from 1 for a `Network` that was trained with tamed tails."""
        if not isinstance(self.model, Network):
            return np.ones(len(x))
        return np.concatenate([self.sizes_of(self.prepare(part)) for part in batches(x)])

    def sizes_of(self, prepared: Tensor) -> Floats:
        if not isinstance(self.model, Network):
            return np.ones(len(prepared))
        return np.asarray(self.model.body.size(prepared)[:, 0])

    @contextmanager
    def recorded(self, kind: type[nn.Module]) -> Iterator[list[tuple[str, Tensor, Tensor]]]:
        """A list that gains (name, input, output) whenever a layer of this kind is called."""
        calls: list[tuple[str, Tensor, Tensor]] = []

        def record(name: str, _layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            calls.append((name, inputs[0], output))
            # An in-place activation would otherwise overwrite what was recorded.
            return output.clone()

        with ExitStack() as hooks:
            for name, layer in self.named_modules():
                if isinstance(layer, kind):
                    hooks.enter_context(layer.register_forward_hook(partial(record, name)))
            yield calls

    def head(self, x: NDArray[Any]) -> str:
        """The name of the linear layer whose output is the module's output."""
        with self.recorded(nn.Linear) as calls:
            output = self.outputs(x[:BATCH])
        names = [name for name, _, _ in calls]
        if not calls or names.count(names[-1]) > 1 or not np.array_equal(calls[-1][2].numpy(), output):
            raise InputError(
                "A last-layer method needs a module whose output is that of an nn.Linear, called once. Write an odd "
                "network as head(phi(x) - phi(image)) and return logits, or use a method that covers all layers."
            )
        return names[-1]

    def inputs_of(self, name: str, x: NDArray[Any]) -> Floats:
        """What the linear layer `name` is given, followed by a constant 1 if it has a bias."""
        seen: list[Tensor] = []
        with self.get_submodule(name).register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
            self.outputs(x)
        return self.with_bias_input(name, torch.cat(seen)).numpy()

    def with_bias_input(self, name: str, inputs: Tensor) -> Tensor:
        return inputs if self.get_submodule(name).bias is None else nn.functional.pad(inputs, (0, 1), value=1.0)

    def matrix(self, name: str) -> Tensor:
        """The weights of a linear layer, with its bias as a last column."""
        weight, bias = self.get_parameter(f"{name}.weight"), self.get_submodule(name).bias
        return (torch.column_stack([weight, bias]) if isinstance(bias, Tensor) else weight).detach()

    def parameters_of(self, matrices: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
        """The inverse of `matrix`, for several layers. The matrices may have leading axes."""
        parameters = {}
        for name, matrix in matrices:
            if self.get_submodule(name).bias is None:
                parameters[f"{name}.weight"] = matrix
            else:
                parameters |= {f"{name}.weight": matrix[..., :-1], f"{name}.bias": matrix[..., -1]}
        return parameters


def batches(x: NDArray[Any], size: int = BATCH) -> Iterator[NDArray[Any]]:
    """Consecutive slices of `x`; one empty slice if it has no events."""
    return (x[start : start + size] for start in range(0, max(len(x), 1), size))
