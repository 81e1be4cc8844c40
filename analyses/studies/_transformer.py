"""L-GATr (Spinner et al., arXiv:2405.14806) as a CP-odd network. It needs the package `lgatr`."""

import importlib

import torch
from torch import Tensor, nn

from hepuq.symmetry import Layout


class Transformer(nn.Module):
    """g(x) - g(CP x), where g sums the scalar and the pseudoscalar of each object. Every object sees both beams."""

    order: Tensor
    signs: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, lgatr = layout, importlib.import_module("lgatr")
        self.embed, self.extracts = lgatr.embed_vector, (lgatr.extract_scalar, lgatr.extract_pseudoscalar)
        channels = {"in_mv_channels": 3, "hidden_mv_channels": 8, "out_mv_channels": 1}
        scalars = {"in_s_channels": len(layout.objects) + 4, "hidden_s_channels": 32, "out_s_channels": 0}
        self.net = lgatr.LGATr(num_blocks=3, attention={"num_heads": 4}, mlp={}, **channels, **scalars)
        order, signs = layout.action("cp")
        self.register_buffer("order", torch.tensor(order))
        self.register_buffer("signs", torch.tensor(signs, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        direct, image = self._g(torch.cat([x, x[:, self.order] * self.signs])).chunk(2)
        return direct - image

    def _g(self, x: Tensor) -> Tensor:
        kinds = self.layout.objects
        blocks = [x[:, self.layout.span(s.name)].unflatten(1, (s.count, -1))[..., :6] for s in kinds]
        present, px, py, pz, mass, charge = torch.cat(blocks, dim=1).unbind(-1)
        momenta = torch.stack([torch.sqrt(px * px + py * py + pz * pz), px, py, pz], dim=-1) / 100
        beams = x.new_tensor([[1, 0, 0, 1], [1, 0, 0, -1]]).expand(*momenta.shape[:2], -1, -1)
        names = torch.block_diag(*(x.new_ones(s.count, 1) for s in kinds)).expand(len(x), -1, -1)
        numbers = [present, charge, torch.log1p(torch.hypot(px, py)) - 4 * present, torch.log1p(mass.abs())]
        vectors = self.embed(torch.cat([momenta[:, :, None], beams], dim=2))
        outputs = self.net(vectors, scalars=torch.cat([names, torch.stack(numbers, dim=-1)], dim=-1))[0]
        return (sum(extract(outputs)[:, :, 0, 0] for extract in self.extracts) * present).mean(1, keepdim=True)


class Model(nn.Module):
    """The form that `fit` takes."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.body = Transformer(layout)

    def prepare(self, x: Tensor) -> Tensor:
        return x.to(self.body.signs)
