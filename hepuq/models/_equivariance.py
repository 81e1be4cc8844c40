"""A check that a model has the symmetry that it claims."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hepuq.core import as_floats, by_name, one_of
from hepuq.models._architecture import Symmetry
from hepuq.models._batches import rotated
from hepuq.models._network import Network
from hepuq.symmetry import Layout

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}


def assert_equivariant(
    model: Callable[[Tensor], Tensor],
    x: ArrayLike,
    *,
    layout: Layout | None = None,
    symmetry: Symmetry | None = None,
    parity: Literal["odd", "even"] | None = None,
) -> float:
    """Raise `AssertionError` unless the model behaves as the table of `Architecture` says on the events `x`.

    A `Network` knows its layout, symmetry and parity; any other model needs all three. Each evaluation gets the same
    random numbers, so a model in training mode can be checked. Returns the largest violation, relative to the largest
    output. It may be 1e-4 in single precision and 1e-9 in double.
    """
    if isinstance(model, Network):
        layout, symmetry = layout or model.layout, symmetry or model.architecture.symmetry
        parity = parity or model.target_parity
    if layout is None or symmetry is None or parity is None:
        raise TypeError("A model that is not a Network needs layout, symmetry and parity.")
    one_of(symmetry, get_args(Symmetry), "symmetry")
    events, sign = as_floats(by_name(x, layout.columns), "x"), -1 if parity == "odd" else 1
    cases = []
    if symmetry in ("cp", "full"):
        cases.append(("CP", layout.image(events, "cp"), sign))
    if symmetry in ("mirror", "full"):
        cases.append(("the mirror", layout.image(events, "mirror"), sign))
        cases.append(("beam exchange", layout.image(events, "beam_exchange"), 1))
        cases.append(("rotation about the beam", rotated(layout, events, np.arange(1.0, len(events) + 1)), 1))
    direct, worst = _outputs(model, events), 0.0
    for name, image, factor in cases:
        violation = ((_outputs(model, image) - factor * direct).abs().max() / (direct.abs().max() + 1e-30)).item()
        if not violation <= TOLERANCE[direct.dtype]:
            claim = "odd" if factor < 0 else "unchanged"
            raise AssertionError(f"The model is not {claim} under {name}: it misses by {violation:.2g} of its size.")
        worst = max(worst, violation)
    return worst


def _outputs(model: Callable[[Tensor], Tensor], x: np.ndarray) -> Tensor:
    gpus = {weight.device for weight in model.parameters() if weight.is_cuda} if isinstance(model, nn.Module) else ()
    with torch.no_grad(), torch.random.fork_rng(list(gpus)):
        return model(torch.tensor(x))
