"""The gradient of the default network, written out. Autograd's bookkeeping costs as much as such small products."""

from typing import Any

import torch
from torch import Tensor, nn

from hepuq.models._backbones import Flat, SharedDropout
from hepuq.models._network import Body

LARGE = 1_000_000
"""The multiplications from which a product repays the cost of calling oneDNN."""
_ONE_DNN = torch.backends.mkldnn.is_available()
_SILU_SLOPE = torch.ops.aten.silu_backward.grad_input


class Backpropagation:
    """`forward` gives what `body` does. `backward` then overwrites the `grad` of every weight.

    Arrays are (units, events), so that no large factor of a product has to be transposed in memory.
    """

    def __init__(self, body: Body) -> None:
        backbone = body.backbone
        assert isinstance(backbone, Flat)
        self.seen, self.signs = backbone.seen, body.signs[:, 0]
        self.layers = [_Layer(layer) for layer in backbone.trunk.children() if isinstance(layer, nn.Linear)]
        self.gate, self.head = backbone.gate and _Layer(backbone.gate), _Layer(body.head)

    @staticmethod
    def suits(body: nn.Module) -> bool:
        """Whether this is a perceptron without dropout, all of whose weights are trained."""
        if not (isinstance(body, Body) and type(body.backbone) is Flat):
            return False
        trunk = body.backbone.trunk
        thinned = any(isinstance(layer, SharedDropout) and layer.p for layer in trunk.children())
        return isinstance(trunk, nn.Sequential) and not thinned and all(w.requires_grad for w in body.parameters())

    def forward(self, prepared: Tensor, size: Tensor) -> Tensor:
        features = prepared.flatten(0, 1)
        self._before, self._inputs = [], [features[:, : self.seen].contiguous().T]
        for layer in self.layers:
            self._before.append(_product(layer.weight, self._inputs[-1]).add_(layer.bias))
            self._inputs.append(nn.functional.silu(self._before[-1]))
        self._units = self._inputs[-1]
        if self.gate:
            self._odd = features[:, self.seen :].contiguous()
            self._gates = _product(self.gate.weight, self._odd.T)
            self._units = self._units * self._gates
        self._factors = size * self.signs
        outputs = (self.head.weight @ self._units).view(-1, *self._factors.shape).mul_(self._factors).sum(2)
        return (outputs if self.head.bias is None else outputs.add_(self.head.bias)).T

    def backward(self, slope: Tensor) -> None:
        """From the derivative of the objective with respect to the outputs."""
        head = self.head
        if head.bias is not None:
            torch.sum(slope, 0, out=head.bias_slope)
        slope = (slope.T[:, :, None] * self._factors).flatten(1)
        torch.mm(slope, self._units.T, out=head.slope)
        slope, last = head.weight.T @ slope, self._inputs.pop()
        if self.gate:
            self.gate.slope.copy_(_product(last.mul_(slope), self._odd))
            slope.mul_(self._gates)
        for layer in reversed(self.layers):
            slope = _SILU_SLOPE(slope, self._before.pop(), grad_input=slope)
            layer.slope.copy_(_product(slope, self._inputs.pop().T))
            torch.sum(slope, 1, out=layer.bias_slope)
            if self._inputs:
                slope = _product(layer.weight.T, slope)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """On AMD processors oneDNN takes about half as long as MKL, to which torch gives products in single precision."""
    if _ONE_DNN and left.is_cpu and left.dtype == torch.float32 and left.shape[0] * right.numel() >= LARGE:
        return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
    return left @ right


class _Layer:
    """The arrays of a linear layer, outside autograd."""

    def __init__(self, layer: nn.Linear) -> None:
        assert layer.weight.grad is not None
        self.weight, self.slope = layer.weight.data, layer.weight.grad
        self.bias: Any = None if layer.bias is None else layer.bias.data[:, None]
        self.bias_slope = None if layer.bias is None else layer.bias.grad
