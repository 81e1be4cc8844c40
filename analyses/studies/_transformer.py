"""L-GATr (Spinner et al., arXiv:2405.14806) with the symmetry of the default network. It needs the package `lgatr`."""

import importlib
from functools import partial

import torch
from torch import Tensor, nn

from hepuq.symmetry import Layout

BLOCKS, MULTIVECTORS, SCALARS, HEADS = 3, 4, 24, 2
"""Small enough for a CPU, and for 40,000 events."""
SCALE = 300.0
"""It brings the first outputs near the target's size. Left as small as they are, they fall to 0 and stay there."""


class Transformer(nn.Module):
    """The sum of the objects' pseudoscalars, which the mirror reverses.

    Each object comes with the time and beam axes, and with its products with them. Without those products a
    pseudoscalar is of so high an order that the training never starts. The beam axis points from the second object to
    the first, so exchanging the beams changes nothing. Unless the network gets the `charges`, it sees only their
    products with the first one, and is then odd under CP too.
    """

    def __init__(self, layout: Layout, *, charges: bool) -> None:
        super().__init__()
        self.layout, self.charges, lgatr = layout, charges, importlib.import_module("lgatr")
        primitives = lgatr.PrimitivesConfig(subgroup=False, sparse_gp=False)
        self.embed, self.extract = lgatr.embed_vector, lgatr.extract_pseudoscalar
        self.product = partial(lgatr.primitives.bilinear.geometric_product, config=primitives)
        self.net = lgatr.LGATr(
            num_blocks=BLOCKS,
            in_mv_channels=6,
            hidden_mv_channels=MULTIVECTORS,
            out_mv_channels=1,
            in_s_channels=len(layout.objects) + 5,
            hidden_s_channels=SCALARS,
            out_s_channels=0,
            attention={"num_heads": HEADS},
            mlp={"mlp_ratio": 2},
            primitives=primitives,
        )

    def forward(self, x: Tensor) -> Tensor:
        kinds = self.layout.objects
        blocks = [x[:, self.layout.span(s.name)].unflatten(1, (s.count, -1))[..., :6] for s in kinds]
        present, px, py, pz, mass, charge = torch.cat(blocks, dim=1).unbind(-1)
        pt = torch.hypot(px, py) + 1e-3
        eta, momenta = torch.asinh(pz / pt), torch.stack([torch.hypot(pt, pz), px, py, pz], dim=-1)
        forward = torch.sign(eta[:, :1] - eta[:, 1:2]).expand_as(eta)
        time, beam = (torch.eye(4).to(x)[axis] * size[..., None] for axis, size in ((0, present), (3, forward)))
        vectors = self.embed(torch.stack([momenta / 100, momenta / pt[..., None], time, beam], dim=2))
        vectors = torch.cat([vectors, self.product(vectors[:, :, 1:2], vectors[:, :, 2:])], dim=2)
        names = torch.block_diag(*(x.new_ones(s.count, 1) for s in kinds)).expand(len(x), -1, -1)
        charge = charge if self.charges else charge * charge[:, :1]
        numbers = [present, charge, torch.log1p(pt) - 4 * present, eta * forward, torch.log1p(mass.abs())]
        scalars = torch.cat([names, torch.stack(numbers, dim=-1)], dim=-1)
        outputs = self.net(vectors, scalars=scalars, attn_mask=present[:, None, None] > 0)[0]
        return SCALE * (self.extract(outputs)[:, :, 0, 0] * present).sum(1, keepdim=True)


class Model(nn.Module):
    """The form that `fit` takes."""

    def __init__(self, layout: Layout, *, charges: bool) -> None:
        super().__init__()
        self.body = Transformer(layout, charges=charges)

    def prepare(self, x: Tensor) -> Tensor:
        return x.to(next(self.parameters()))
