"""Fixed draws of a torch module. Each draw is one function, the same for every event and every image of an event."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.func import functional_call

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats, project
from hepuq.uncertainty._model.staged import Frozen

_STATE, _DRAW = "state/", "draw/"
_SMALL, _LONG = 2.0**-24, 8.0


class ModuleDraws:
    """A module, and named arrays with one row for each draw. Calling it gives (draws, events, outputs)."""

    kind: ClassVar[str]

    def __init__(self, module: Frozen, varied: Mapping[str, Tensor]) -> None:
        self.module, self.odd = module, module.odd
        self.varied = {name: values.detach() for name, values in varied.items()}

    @classmethod
    def stacked(cls, module: Frozen, draws: Sequence[Mapping[str, Tensor]]) -> Self:
        return cls(module, {name: torch.stack([draw[name] for draw in draws]) for name in draws[0]})

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """Everything but the architecture."""
        tensors = {_STATE + name: value for name, value in self.module.state_dict().items()}
        tensors |= {_DRAW + name: values for name, values in self.varied.items()}
        return {name: value.numpy() for name, value in tensors.items()}

    @classmethod
    def restore(cls, module: nn.Module, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """The inverse of `arrays`. The weights that `module` has now are ignored."""
        frozen = Frozen(module)
        try:
            frozen.load_state_dict(_tensors_under(_STATE, arrays))
        except RuntimeError as error:
            raise InputError(f"The stored draws are of another architecture. Pass the same one. {error}") from error
        return cls(frozen, _tensors_under(_DRAW, arrays))

    def __call__(self, x: NDArray[Any]) -> Floats:
        prepared = self.module.prepare(x)
        with torch.no_grad():
            return torch.stack([self._evaluate(draw, prepared) for draw in self._each()]).numpy()

    def sizes(self, x: NDArray[Any]) -> Floats:
        return self.module.sizes(x)

    def _each(self) -> Iterator[dict[str, Tensor]]:
        for values in zip(*self.varied.values(), strict=True):
            yield dict(zip(self.varied, values, strict=True))

    def _evaluate(self, draw: dict[str, Tensor], prepared: Tensor) -> Tensor:
        output: Tensor = functional_call(self.module, draw, (prepared,))
        return output


class WeightDraws(ModuleDraws):
    """Each draw replaces weights of the body."""

    kind = "weights"


class MemberDraws(ModuleDraws):
    """Each draw is the whole state of a module, which may also standardise its inputs in its own way."""

    kind = "members"

    def __call__(self, x: NDArray[Any]) -> Floats:
        return np.stack([member.outputs(x) for member in self._members])

    @cached_property
    def _members(self) -> list[Frozen]:
        members = []
        for state in self._each():
            members.append(copy.deepcopy(self.module))
            members[-1].load_state_dict(state)
        return members


class LinearisedDraws(ModuleDraws):
    """Each draw is a step d of the weights, taken to first order: f(x) + J(x) d.

    J d is a finite difference, which is good to 7 digits and needs only one pass through the module.
    """

    kind = "linearised"

    def __call__(self, x: NDArray[Any]) -> Floats:
        centre = self.module.outputs(x)
        return centre + (super().__call__(x) - centre) / self._fraction

    @property
    def average(self) -> Self:
        """The one draw that is the mean of these."""
        return type(self)(self.module, {name: steps.mean(0, keepdim=True) for name, steps in self.varied.items()})

    @cached_property
    def _fraction(self) -> float:
        """Of a step, for the finite difference. Steps that the events do not determine can be far above the weights."""
        pairs = [
            (step.norm() / len(step) ** 0.5, self.module.get_parameter(name).norm())
            for name, step in self.varied.items()
        ]
        longest = max((step.item() / weights.item() for step, weights in pairs if weights), default=0.0)
        return float(_SMALL / 2.0 ** np.ceil(np.log2(max(longest / _LONG, 1.0))))

    def _evaluate(self, draw: dict[str, Tensor], prepared: Tensor) -> Tensor:
        moved = {name: self.module.get_parameter(name) + self._fraction * step for name, step in draw.items()}
        return super()._evaluate(moved, prepared)


class DropoutDraws(ModuleDraws):
    """Each draw is one mask for each dropout layer."""

    kind = "dropout"

    def _evaluate(self, draw: dict[str, Tensor], prepared: Tensor) -> Tensor:
        with ExitStack() as hooks:
            for name, mask in draw.items():
                hooks.enter_context(self.module.get_submodule(name).register_forward_hook(partial(_masked, mask)))
            output: Tensor = self.module(prepared)
        return output


class HeadDraws(ModuleDraws):
    """Each draw is a last layer, (outputs, features), so the layers below it run only once."""

    kind = "head"

    def __call__(self, x: NDArray[Any]) -> Floats:
        ((name, heads),) = self.varied.items()
        products = project(self.module.inputs_of(name, x), heads.flatten(0, 1).numpy().T)
        return np.ascontiguousarray(products.reshape(len(x), *heads.shape[:2]).swapaxes(0, 1))


def _masked(mask: Tensor, _layer: nn.Module, _inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output * mask


def _tensors_under(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): torch.tensor(value) for name, value in arrays.items() if name.startswith(prefix)}
