"""The quantities that a network sees, computed in torch so that they are exported with it.

All are continuous functions of the momenta. A sort or a sign convention would turn the rounding of a stored angle
into a finite change of the output, and the image of an event would no longer get the opposite score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, permutations

import numpy as np
import torch
from torch import Tensor, nn

from hepuq.models import _frames
from hepuq.models._architecture import Architecture
from hepuq.models._frames import LIGHT, SOFT
from hepuq.symmetry import KINEMATICS, Feature, Layout

MOST_IN_GROUPS = 7
"""Only so many objects, the leading ones of each kind, are taken three and four at a time."""
ROUNDING, PLANAR = 1e-7, 3e-3
"""A feature that varies by less is constant. Directions that lie in a plane leave it by their rounding in a file."""


@dataclass(frozen=True)
class Column:
    """One feature: a quantity of an object (one slot), of several objects, or of the event (none)."""

    name: str
    quantity: str
    slots: tuple[int, ...]
    odd: bool
    """Whether the mirror changes its sign."""
    rounding: float


@dataclass(frozen=True)
class _Quantity:
    name: str
    values: Tensor
    """Shape (owners, events)."""
    owners: Sequence[tuple[int, ...]]
    odd: bool = False
    charged: bool = False
    """Whether it means something only for objects with a charge."""
    longitudinal: bool = False
    """Whether it needs the pz of its objects."""
    rounding: float = ROUNDING
    flips: bool = False
    """Whether beam exchange changes its sign. It must leave the size as it is, to the last bit."""


class Features(nn.Module):
    """Maps events (n, layout.width) to the features of their images (n, images, columns), the mirror-even ones first.

    Where the mirror is imposed they are `invariant`: a rotation about the beam leaves them unchanged, and the size of
    each mirror-odd input is added. `ordered` gives each pair in both orders. Unless the architecture needs the
    `charges`, only products of two are kept. The last `derived` features of the layout come from a reconstruction.
    """

    order: Tensor
    signs: Tensor
    keep: Tensor
    exchanges: Tensor
    """Beam exchange only changes the signs of features, so its images need not be computed."""
    precision = torch.float64

    def __init__(self, layout: Layout, design: Architecture, *, ordered: bool, derived: int = 0) -> None:
        super().__init__()
        self.layout, self.kind, self.ordered, self.derived = layout, design.features, ordered, derived
        self.invariant, self.charges = design.mirrored, design.needs_charges(layout)
        self.slots = [(slots, f"{slots.name}[{i}]") for slots in layout.objects for i in range(slots.count)]
        self.singles = [(slot,) for slot in range(len(self.slots))]
        self.pairs = list((permutations if ordered else combinations)(range(len(self.slots)), 2))
        ranks = [i for slots in layout.objects for i in range(slots.count)]
        leading = sorted(sorted(range(len(ranks)), key=ranks.__getitem__)[:MOST_IN_GROUPS])
        # Shared weights have no place for a quantity of three objects.
        self.leading = leading if self.kind == "reconstructed" and not ordered else []
        # Mapping the column numbers themselves gives each image's order and signs.
        numbers = np.arange(1.0, layout.width + 1)
        computed = [maps for maps in design.images(layout) if "beam_exchange" not in maps]
        numbers = np.stack([reduce(layout.image, maps, numbers) for maps in computed], axis=1)
        self.register_buffer("order", torch.from_numpy(np.abs(numbers) - 1).long(), persistent=False)
        self.register_buffer("signs", torch.from_numpy(np.sign(numbers)[..., None]), persistent=False)
        self.columns, keep, flips = self._select()
        exchanges = [[1] * len(keep), [-1 if each else 1 for each in flips]][: 1 + self.invariant]
        self.register_buffer("exchanges", torch.tensor(exchanges, dtype=torch.float64), persistent=False)
        self.register_buffer("keep", torch.tensor(keep), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        # Events go on the last axis, where picking a column moves contiguous memory.
        rows = x.to(self.precision).T.contiguous()[self.order] * self.signs.to(self.precision)
        values = torch.cat([quantity.values for quantity in self._quantities(rows)])
        kept = values.index_select(0, self.keep).permute(2, 1, 0).contiguous()
        return (kept[:, :, None] * self.exchanges.to(self.precision)).flatten(1, 2)

    def _select(self) -> tuple[tuple[Column, ...], list[int], list[bool]]:
        """The columns that can vary, their rows among all quantities, and whether beam exchange reverses them."""
        quantities = self._quantities(torch.ones(self.layout.width, 1, 1, dtype=torch.float64))
        rows = [(quantity, owner) for quantity in quantities for owner in quantity.owners]
        keep = [row for row, (quantity, owner) in enumerate(rows) if self._defined(quantity, owner)]
        keep.sort(key=lambda row: rows[row][0].odd)
        return tuple(self._column(*rows[row]) for row in keep), keep, [rows[row][0].flips for row in keep]

    def _defined(self, quantity: _Quantity, owner: tuple[int, ...]) -> bool:
        kinds = [self.slots[slot][0] for slot in owner]
        if quantity.charged:
            return all(kind.charged for kind in kinds)
        return not (quantity.longitudinal and any(kind.transverse for kind in kinds))

    def _column(self, quantity: _Quantity, owner: tuple[int, ...]) -> Column:
        of = ", ".join(self.slots[slot][1] for slot in owner)
        return Column(
            f"{quantity.name}({of})" if owner else quantity.name, quantity.name, owner, quantity.odd, quantity.rounding
        )

    def _quantities(self, rows: Tensor) -> Iterator[_Quantity]:
        if self.slots:
            present, px, py, pz, mass, charge = (self._field(rows, field.name) for field in KINEMATICS)
            yield _Quantity("present", present, self.singles)
            yield _Quantity("log_mass", torch.log(1 + mass.abs()), self.singles, longitudinal=True)
            yield from self._charges(charge)
            yield from (self._cartesian if self.kind == "cartesian" else self._geometric)(present, px, py, pz)
            if self.leading:
                yield from self._groups(_frames.four_momenta(px, py, pz))
        yield from self._declared(rows)

    def _field(self, rows: Tensor, field: str) -> Tensor:
        return rows[[self.layout.columns.index(f"{label}.{field}") for _, label in self.slots]]

    def _paired(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values[[pair[0] for pair in self.pairs]], values[[pair[1] for pair in self.pairs]]

    def _charges(self, charge: Tensor) -> Iterator[_Quantity]:
        if self.charges:
            yield _Quantity("charge", charge, self.singles, charged=True)
        if self.pairs and (self.kind != "cartesian" or not self.charges):
            yield _Quantity("charge_product", torch.mul(*self._paired(charge)), self.pairs, charged=True)

    def _cartesian(self, present: Tensor, px: Tensor, py: Tensor, pz: Tensor) -> Iterator[_Quantity]:
        if self.invariant:  # turn the event about the beam until its first object points along y
            first = present * (present.cumsum(0) == 1)
            x, y = (first * px).sum(0), (first * py).sum(0)
            pt = torch.sqrt(x * x + y * y + SOFT)
            px, py = (px * y - py * x) / pt, (px * x + py * y) / pt
        yield _Quantity("px", px, self.singles, odd=True, flips=True)
        yield _Quantity("py", py, self.singles)
        yield _Quantity("pz", pz, self.singles, longitudinal=True, flips=True)

    def _geometric(self, present: Tensor, px: Tensor, py: Tensor, pz: Tensor) -> Iterator[_Quantity]:
        pt = torch.sqrt(px * px + py * py + SOFT)
        p = torch.sqrt(pt * pt + pz * pz)
        eta = (torch.log(p + pz + SOFT) - torch.log(p - pz + SOFT)) / 2
        yield _Quantity("log_pt", torch.log(1 + pt), self.singles)
        yield _Quantity("eta", eta, self.singles, longitudinal=True, flips=True)
        if not self.pairs:
            return
        (x1, x2), (y1, y2), (eta1, eta2) = self._paired(px / pt), self._paired(py / pt), self._paired(eta)
        both = torch.mul(*self._paired(present))
        cos, sin, gap = x1 * x2 + y1 * y2, y1 * x2 - x1 * y2, (eta1 - eta2) * both
        # Between missing momentum and an object, this is their transverse mass.
        reach = torch.tensor([not any(self.slots[i][0].transverse for i in pair) for pair in self.pairs])
        stretch = torch.exp(gap.abs() * reach.to(gap)[:, None, None])
        squared_mass = torch.mul(*self._paired(pt)) * (stretch + 1 / stretch - 2 * cos)
        yield _Quantity("cos_dphi", cos, self.pairs)
        yield _Quantity("deta", gap, self.pairs, longitudinal=True, flips=True)
        yield _Quantity("log_pair_mass", torch.log(LIGHT + squared_mass) / 2, self.pairs)
        yield _Quantity("sin_dphi", sin, self.pairs, odd=True, flips=True)
        yield _Quantity("sin_dphi_tanh_deta", sin * torch.tanh(gap), self.pairs, odd=True, longitudinal=True)

    def _groups(self, momenta: Tensor) -> Iterator[_Quantity]:
        visible = [slot for slot in self.leading if not self.slots[slot][0].transverse]
        if len(visible) < 2:
            return
        singles, pairs, triples, fours = (list(combinations(visible, size)) for size in (1, 2, 3, 4))
        moved, velocity = _frames.along_beam(momenta, visible)
        units = _frames.directions(moved)
        yield _Quantity("velocity_z", velocity, [()], flips=True)
        yield _Quantity("cos_theta", units[2, visible], singles, flips=True)
        yield _Quantity("log_energy", torch.log(1 + moved[0, visible]), singles)
        yield _Quantity("cos_angle", torch.mul(*_frames.members(units, pairs)).sum(0), pairs)
        yield _Quantity("twist", _frames.twist(*_frames.members(units, pairs)), pairs, odd=True, rounding=PLANAR)
        if spans := list(combinations(self.leading, 3)):
            yield _Quantity("triple", _frames.triple(*_frames.members(units, spans)), spans, odd=True, rounding=PLANAR)
        for groups in (triples, [tuple(visible)] if len(visible) > 3 else []):
            if groups:
                mass = _frames.squared_mass(*_frames.members(momenta, groups))
                yield _Quantity("log_joint_mass", torch.log(LIGHT + mass) / 2, groups)
        if fours:
            yield _Quantity("levi_civita", _frames.levi_civita(*_frames.members(momenta, fours)), fours, odd=True)

    def _declared(self, rows: Tensor) -> Iterator[_Quantity]:
        """The extras of objects and the event-level features."""
        for slots in self.layout.objects:
            owners = [(slot,) for slot, (kind, _) in enumerate(self.slots) if kind is slots]
            span, width = self.layout.span(slots.name), len(slots.fields)
            for place, extra in enumerate(slots.extras, start=span.start + len(KINEMATICS)):
                yield from self._with_size(extra, rows[place : span.stop : width], owners)
        for place, feature in enumerate(self.layout.features, start=self.layout.width - len(self.layout.features)):
            if place < self.layout.width - self.derived:
                yield from self._with_size(feature, rows[place : place + 1], [()])
            else:
                yield _as_given(feature, rows[place : place + 1], [()])

    def _with_size(self, feature: Feature, values: Tensor, owners: Sequence[tuple[int, ...]]) -> Iterator[_Quantity]:
        yield _as_given(feature, values, owners)
        if feature.mirror < 0 and self.invariant:
            yield _Quantity(f"|{feature.name}|", values.abs(), owners)


def _as_given(feature: Feature, values: Tensor, owners: Sequence[tuple[int, ...]]) -> _Quantity:
    return _Quantity(feature.name, values, owners, odd=feature.mirror < 0, flips=feature.beam_exchange < 0)
