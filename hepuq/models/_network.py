"""Networks whose symmetry is exact for any weights."""

import copy
from typing import Literal, cast, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from hepuq.core import InputError, as_array, as_floats, by_name, one_of
from hepuq.models._architecture import Architecture, Parity
from hepuq.models._backbones import Flat, Pairwise, backbone_class
from hepuq.models._examples import extended
from hepuq.models._features import Features
from hepuq.models._gradient import Backpropagation
from hepuq.models._torch_state import seeded
from hepuq.reconstruction import Reconstruction
from hepuq.symmetry import Layout

CHUNK = 2048
"""Events at a time, so that the layers stay in the processor's cache."""
RECONSTRUCTED = 4 * CHUNK
"""Events that are reconstructed at a time."""
LIMIT = 10.0
"""Standardised features are clipped here, which keeps their parity."""


class Size(nn.Module):
    """The expected size of an event's target, up to a constant: 1 unless the tails were tamed. It is always even."""

    slopes: Tensor
    limits: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.zeros(columns))
        self.register_buffer("limits", torch.zeros(3))

    def forward(self, prepared: Tensor) -> Tensor:
        low, high, offset = self.limits.unbind()
        return torch.exp((prepared @ self.slopes).mean(1, keepdim=True).maximum(low).minimum(high) + offset)


class Body(nn.Module):
    """The trainable part of a network: from prepared features (events, images, columns) to outputs."""

    signs: Tensor

    def __init__(self, backbone: nn.Module, signs: list[int], size: Size, head: nn.Linear) -> None:
        super().__init__()
        self.backbone, self.size, self.head = backbone, size, head
        self.register_buffer("signs", torch.tensor(signs)[:, None] / len(signs), persistent=False)

    def embed(self, prepared: Tensor) -> Tensor:
        return (self.backbone(prepared) * self.signs).sum(1) * self.size(prepared)

    def forward(self, prepared: Tensor) -> Tensor:
        return self.head(self.embed(prepared))


class Network(nn.Module):
    """f(x) = g(x) - g(CP x) (Sanchez Cruz et al., Phys. Rev. D 110, 096023), and its extension to other maps.

    It takes the flat array that `layout` describes. `parity` is that of the quantity to learn: an even network adds
    the two terms. The images are taken before standardising and the head of an odd network has no bias, so the
    symmetry holds for any weights.

    A `reconstruction` adds its features to the inputs. They are slow to compute, so every method also takes the result
    of `extended`, in which they are further columns.

    >>> from hepuq.symmetry import Slots
    >>> layout = Layout((Slots("lep", 2, charged=True),))
    >>> x = layout.pack({"lep": {"px": [[40, 5]], "py": [[3, -30]], "pz": [[7, 60]], "charge": [[1, -1]]}})
    >>> network = Network(layout)
    >>> np.allclose(network.score(layout.image(x, "cp")), -network.score(x), rtol=1e-12, atol=0)
    True
    """

    shift: Tensor
    scale: Tensor
    adapted: Tensor

    def __init__(
        self,
        layout: Layout,
        architecture: Architecture = Architecture(),  # noqa: B008
        *,
        parity: Parity = "odd",
        outputs: int = 1,
        seed: int = 0,
        reconstruction: Reconstruction = Reconstruction(),  # noqa: B008
    ) -> None:
        super().__init__()
        one_of(parity, get_args(Parity), "parity")
        self.layout, self.architecture, self.target_parity, self.outputs = layout, architecture, parity, outputs
        self.reconstruction = architecture.usable(reconstruction)
        derived = self.reconstruction.features
        self.inputs = Layout(layout.objects, layout.features + derived)
        """The layout of `extended` events."""
        ordered = backbone_class(architecture).pairwise
        self.features = Features(self.inputs, architecture, ordered=ordered, derived=len(derived))
        self.register_buffer("shift", torch.zeros(len(self.features.columns)))
        self.register_buffer("scale", torch.ones(len(self.features.columns)))
        self.register_buffer("adapted", torch.tensor(False))
        signs = [-1 if "cp" in maps and parity == "odd" else 1 for maps in architecture.images(self.inputs)]
        with seeded(seed):
            head = nn.Linear(architecture.hidden[-1], outputs, bias=self.parity != "odd")
            self.body = Body(self._backbone(), signs, Size(len(self.features.columns)), head)

    @property
    def parity(self) -> Literal["odd", "even", "none"]:
        """How the outputs behave under the imposed maps."""
        return "none" if self.architecture.symmetry == "none" else self.target_parity

    @property
    def head(self) -> nn.Linear:
        return self.body.head

    @property
    def first_layers(self) -> list[nn.Linear]:
        """The layers of ours that take the features, a column for each."""
        return cast(Flat | Pairwise, self.body.backbone).first_layers

    @property
    def feature_names(self) -> list[str]:
        """The names of the last axis of `prepare`."""
        return [column.name for column in self.features.columns]

    def untrained(self, seed: int) -> "Network":
        """A network of the same kind with new random weights."""
        kind = {"parity": self.target_parity, "outputs": self.outputs, "reconstruction": self.reconstruction}
        return Network(self.layout, self.architecture, seed=seed, **kind)  # type: ignore[arg-type]

    def extended(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """The events with the columns of the reconstruction, unless they have them."""
        return extended(self.layout, self.reconstruction, x) if x.shape[1:] == (self.layout.width,) else x

    def prepare(self, x: Tensor | ArrayLike) -> Tensor:
        """Standardised features (events, images, columns). Nothing trainable enters, so they can be reused."""
        return self.standardised(self.features(self._tensor(x)))

    def standardised(self, features: Tensor) -> Tensor:
        standard = (features - self.shift.to(features)).div_(self.scale.to(features))
        return standard.to(self.shift.dtype).clamp(-LIMIT, LIMIT)

    def embed(self, x: Tensor) -> Tensor:
        """The last hidden layer, which has the parity of the network."""
        return self.body.embed(self.prepare(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(self.prepare(x))

    def score(self, x: ArrayLike) -> NDArray[np.float64]:
        """The outputs (events, outputs), in double precision so that rounding moves no event over a bin edge."""
        return self._evaluated(x, embed=False)

    def embedding(self, x: ArrayLike) -> NDArray[np.float64]:
        """`embed` on plain arrays, in double precision."""
        return self._evaluated(x, embed=True)

    def _backbone(self) -> nn.Module:
        design, columns = self.architecture, self.features.columns
        seen = sum(not column.odd for column in columns) if design.mirrored else len(columns)
        gated = design.mirrored and self.parity == "odd"
        if gated and seen == len(columns):
            raise InputError(
                "No function of these inputs is odd under the mirror and unchanged by rotation about the beam. Give "
                "at least two objects, or an event feature with odd parity."
            )
        return backbone_class(design)(design, self.features, seen=seen, gated=gated)

    def _tensor(self, x: Tensor | ArrayLike) -> Tensor:
        if not isinstance(x, Tensor):
            x = torch.from_numpy(as_floats(by_name(x, self.layout.columns), "x").copy())
        if x.dim() != 2 or x.shape[1] not in (self.layout.width, self.inputs.width):
            raise InputError(f"The inputs must have the shape (events, {self.layout.width}), not {tuple(x.shape)}.")
        if x.shape[1] < self.inputs.width:
            derived = self.reconstruction.evaluate(self.layout, x.detach().cpu().numpy())
            x = torch.cat([x.double(), torch.from_numpy(derived).to(x.device)], dim=1)
        return x.to(self.shift.device)

    def _evaluated(self, x: ArrayLike, *, embed: bool) -> NDArray[np.float64]:
        frozen = self.layout, self.inputs, self.reconstruction, self.features.columns, self.features.slots
        exact = copy.deepcopy(self, {id(each): each for each in frozen}).to("cpu", torch.float64).eval()
        events, body, parts = as_array(by_name(x, self.layout.columns), "x"), exact.body, list[Tensor]()
        by_hand = Backpropagation(body) if len(events) and not embed and Backpropagation.suits(body) else None
        with torch.inference_mode():
            for start in range(0, max(len(events), 1), RECONSTRUCTED):
                for prepared in map(exact.prepare, exact._tensor(events[start : start + RECONSTRUCTED]).split(CHUNK)):
                    if by_hand:
                        parts += map(by_hand.forward, prepared.split(256), body.size(prepared).split(256))
                    else:
                        parts.append(body.embed(prepared) if embed else body(prepared))
            return torch.cat(parts).numpy()
