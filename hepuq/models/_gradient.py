"""The default network and its gradient, written out. Autograd's bookkeeping costs more than such small products."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hepuq.models._backbones import Flat, SharedDropout
from hepuq.models._kernels import Kernels

WIDEST = 256
"""For wider layers the calls into torch hardly count, and its products use the cache better."""


class Backpropagation:
    """`forward` gives what a network's `body` does. `backward` then overwrites the `grad` of every weight.

    The weights and their gradients must stay where they are in memory, or they are no longer followed.
    """

    def __init__(self, body: nn.Module) -> None:
        backbone, head = body.backbone, body.head
        assert isinstance(backbone, Flat)
        assert isinstance(head, nn.Linear)
        self.seen, self.signs, self.type = backbone.seen, body.get_buffer("signs")[:, 0].numpy(), head.weight.dtype
        self.layers = [_Layer(layer) for layer in backbone.trunk.children() if isinstance(layer, nn.Linear)]
        self.gate, self.head = backbone.gate and _Layer(backbone.gate), _Layer(head)
        self.columns = len(body.get_buffer("size.slopes"))
        self.kernels, self.pitch = Kernels.of(self.type.itemsize), 0

    @staticmethod
    def suits(body: nn.Module) -> bool:
        """Whether this is a narrow perceptron on the CPU, which drops no unit at present."""
        backbone = getattr(body, "backbone", None)
        if type(backbone) is not Flat or not isinstance(backbone.trunk, nn.Sequential):
            return False
        thinned = any(isinstance(layer, SharedDropout) and layer.p and layer.training for layer in backbone.trunk)
        kinds = {(weight.dtype, weight.is_cpu and weight.is_contiguous()) for weight in body.parameters()}
        narrow = all(len(weight) <= WIDEST and weight.numel() for weight in body.parameters())
        return narrow and not thinned and kinds in ({(torch.float32, True)}, {(torch.float64, True)})

    def forward(self, prepared: Tensor, size: Tensor) -> Tensor:
        if prepared.shape[1:] != (len(self.signs), self.columns) or prepared.dtype != self.type or not len(prepared):
            raise ValueError("These features are not the network's.")
        kernels, prepared, self.used = self.kernels, prepared.contiguous(), len(prepared) * len(self.signs)
        self.events = -(-self.used // kernels.tile) * kernels.tile
        if self.events >= self.pitch:
            self._allocate()
        span, below = (self.events, self.pitch), self.features.address
        kernels.transposed(below, prepared.data_ptr(), self.columns, self.used, self.pitch)
        for layer, units, slopes in zip(self.layers, self.units, self.slopes, strict=True):
            kernels.activated(units.address, layer.weight, below, layer.bias, slopes.address, *layer.forth, *span)
            below = units.address
        if self.gate:
            kernels.plain(self.gates.address, self.gate.weight, self.odd, 0, 0, *self.gate.forth, *span)
            np.multiply(self.units[-1].values, self.gates.values, out=self.last.values)
        kernels.plain(self.outputs.address, self.head.weight, self.last.address, 0, 0, *self.head.forth, *span)
        images = len(self.signs)
        self.size = size.numpy()[:, 0]
        total = sum(self.outputs.values[:, n : self.used : images] * sign for n, sign in enumerate(self.signs))
        outputs = torch.from_numpy((total * self.size).T)
        return outputs if self.head.module.bias is None else outputs.add_(self.head.module.bias.data)

    def backward(self, slope: Tensor) -> None:
        """From the derivative of the objective with respect to the outputs."""
        kernels, head, span, above = self.kernels, self.head, (self.events, self.pitch), self.outputs
        if head.module.bias is not None:
            torch.sum(slope, 0, out=head.module.bias.grad)
        scaled, above.values[:, self.used :] = slope.numpy().T * self.size, 0
        for n, sign in enumerate(self.signs):
            np.multiply(scaled, sign, out=above.values[:, n : self.used : len(self.signs)])
        kernels.overlaps(head.slope, above.address, self.last.address, *head.shape, *span)
        if self.gate:
            kernels.scaled(self.last.address, head.weight, above.address, 0, self.units[-1].address, *head.back, *span)
            kernels.overlaps(self.gate.slope, self.last.address, self.odd, *self.gate.shape, *span)
            self.slopes[-1].values *= self.gates.values
        inputs, following = [self.features, *self.units], head
        for index, layer in reversed(list(enumerate(self.layers))):
            own, slopes = self.units[index], self.slopes[index]  # the units are needed no more, so they make room
            kernels.scaled(own.address, following.weight, above.address, 0, slopes.address, *following.back, *span)
            kernels.overlaps(layer.slope, own.address, inputs[index].address, *layer.shape, *span)
            kernels.overlaps(layer.bias_slope, own.address, self.ones.address, layer.shape[0], 1, *span)
            above, following = own, layer

    def _allocate(self) -> None:
        self.pitch = self.events + self.kernels.lanes  # rows that are a power of two apart would evict each other

        def rows(count: int) -> _Rows:
            return _Rows(torch.zeros(count, self.pitch, dtype=self.type))

        self.features, self.outputs, self.ones = rows(self.columns), rows(self.head.shape[0]), rows(1)
        self.units, self.slopes = ([rows(layer.shape[0]) for layer in self.layers] for _ in range(2))
        self.gates, self.last = rows(self.head.shape[1]), rows(self.head.shape[1]) if self.gate else self.units[-1]
        self.odd = self.features.address + self.seen * self.pitch * self.type.itemsize
        self.ones.values += 1


class _Rows:
    def __init__(self, array: Tensor) -> None:
        self.values: NDArray[np.floating] = array.numpy()
        self.address = array.data_ptr()


class _Layer:
    """The addresses of a linear layer's arrays, and the kernels' arguments for its weights and their transpose."""

    def __init__(self, layer: nn.Linear) -> None:
        arrays = layer.weight, layer.weight.grad, layer.bias, None if layer.bias is None else layer.bias.grad
        self.module, self._kept = layer, [array.data for array in arrays if array is not None]
        self.weight, self.slope, self.bias, self.bias_slope = (0 if a is None else a.data_ptr() for a in arrays)
        rows, columns = self.shape = tuple(layer.weight.shape)
        self.forth, self.back = (rows, columns, columns, 1), (columns, rows, 1, columns)
