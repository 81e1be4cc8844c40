"""Momenta, and cuts on them, that cannot be in the unit that the config takes them for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import permutations
from typing import Literal

import numpy as np

from hepuq.core import InputError, Key
from hepuq.events._checks.uses import Limit, Quantity, Uses
from hepuq.events._conventions import ENERGIES, MOMENTUM, NINES
from hepuq.events._declarations.dataset import EventsConfig
from hepuq.events._objects.building import candidates
from hepuq.events._objects.frame import Frame, NoEvents
from hepuq.events._selection.plan import SamplePlan
from hepuq.expressions import Array, column

BEAM_ENERGY = 7000.0
"""Of the LHC, in GeV."""
POSSIBLE_PT = (1e-3, 50_000.0)
"""Of any collider's typical particle, in GeV."""
FIRST_ENTRIES = 5000
FIRST_VALUES = 1000
# Units differ by 1000, and the spectra of two processes by a factor of a few.
OTHER_UNIT = (150, 10_000)

Spectra = Mapping[Quantity, Array]


def spectrum(values: Array) -> Array:
    """The distinct positive values in rising order, so that zeros, padding and placeholders carry no weight."""
    return np.unique(values[(values > 0) & (values < 1e9) & ~np.isin(values, NINES)])


def likely_unit(pt: Array, momentum: Array) -> Literal["GeV", "MeV", "TeV"]:
    """From one collection's stored pT and |p|. Forward spectrometers have a low pT even in MeV, but not a low |p|.

    >>> likely_unit(np.array([900.0, 1500.0]), np.array([12_000.0, 40_000.0]))
    'MeV'
    """
    pt, momentum = spectrum(pt), spectrum(momentum)
    if not len(pt):
        return "GeV"
    median, highest = np.quantile(pt, [0.5, 0.99])
    forward = len(momentum) > 0 and np.median(momentum) > BEAM_ENERGY / 2
    if median > 3000 or (median > 100 and (forward or (highest > BEAM_ENERGY and len(pt) >= 100))):
        return "MeV"
    return "TeV" if 1e-4 < median < 0.2 and highest < 1 and len(pt) >= 10 else "GeV"


def is_too_small(limit: float, values: Array) -> bool:
    """Whether a limit is far below nearly all of a `spectrum`, and would lie among them if 1000 times larger."""
    low, median = np.quantile(values, [0.05, 0.5])
    return bool(limit < low / 10 and values[0] < 1000 * limit and (1000 * limit < values[-1] or median > 10_000))


def is_too_large(limit: float, values: Array) -> bool:
    """Whether a limit is far above a `spectrum`, and would lie among them if it were 1000 times smaller."""
    return bool(limit > 10 * values[-1] and values[0] < limit / 1000 < values[-1] and limit not in NINES)


def is_narrow(values: Array) -> bool:
    """Whether a `spectrum` has a typical size, as momenta do and discriminants need not."""
    return len(values) >= 10 and bool(values[len(values) * 3 // 4] < 10 * values[len(values) // 4])


@dataclass
class FirstValues:
    """Of one part, before any cut: the pT of stored objects, and the quantities that cuts and observables use."""

    path: str
    limits: list[Limit]
    momenta: list[Quantity]
    scaled: dict[Quantity, Key]
    """The raw branches whose unit matters."""
    entries: int = 0
    negative: dict[Quantity, Array] = field(default_factory=dict)
    values: dict[Quantity, Array] = field(default_factory=dict)
    """The positive ones."""

    @classmethod
    def of(cls, frame: Frame, uses: Uses, ignored: set[str]) -> "FirstValues":
        stored = [name for name in frame.vocabulary.objects if frame.vocabulary.is_stored(name)]

        def wanted(quantity: Quantity) -> bool:
            return quantity.owner in stored if quantity.owner else quantity.name not in ignored

        limits = [limit for limit in uses.limits if wanted(limit.quantity)]
        scaled = {each: key for each, key in uses.scaled.items() if wanted(each) and not each.owner}
        return cls(frame.branches.path, limits, [Quantity("pt", name) for name in stored], scaled)

    def add(self, frame: Frame) -> None:
        if not (size := min(frame.size, FIRST_ENTRIES - self.entries)):
            return
        first = frame.narrow(np.arange(size))
        self.entries += size
        for quantity in dict.fromkeys([*self.momenta, *self.scaled, *(limit.quantity for limit in self.limits)]):
            self._add(first, quantity)
        for pt in self.momenta:
            if self.values.get(pt, np.zeros(0)).max(initial=0) > 100:
                self._add(first, Quantity("p", pt.owner))

    def _add(self, first: Frame, quantity: Quantity) -> None:
        name, owner = quantity
        with suppress(NoEvents, InputError):  # what the analysis needs of it has been evaluated already
            if owner:
                found = candidates(first, owner)[name]
            else:
                found = first.branch(name) if name in first.branches.names else column(first.value(name))
            reals = found.reals[found.passes]
            values = np.concatenate([self.values.get(quantity, []), reals[reals > 0]])
            self.values[quantity] = values[:FIRST_VALUES]
            self.negative[quantity] = np.union1d(self.negative.get(quantity, []), reals[reals < 0])[:FIRST_VALUES]


def _spectra(parts: Sequence[FirstValues]) -> Spectra:
    quantities = dict.fromkeys(quantity for part in parts for quantity in part.values)
    spectra = {q: spectrum(np.concatenate([part.values.get(q, []) for part in parts])) for q in quantities}
    return {quantity: values for quantity, values in spectra.items() if len(values)}


def _rounded(values: Array) -> float:
    return float(f"{np.median(values):.2g}")


def check_units(plan: SamplePlan, parts: Sequence[FirstValues]) -> None:
    """Judge the files of a sample, against each other and then together."""
    sizes = {part.path: magnitudes([part], shared=False) for part in reversed(parts)}
    for name in dict.fromkeys(name for each in sizes.values() for name in each):
        paths = sorted((path for path in sizes if name in sizes[path]), key=lambda path: sizes[path][name])
        if difference := _other_unit(sizes[paths[-1]], sizes[paths[0]]):
            raise InputError(
                f"{difference.format(paths[-1], paths[0])} If these files differ in their unit, put them in two "
                "samples of one `process`, each with its `units`.",
                plan.files_key,
            )
    for part in parts:
        _check_signs(part)
    spectra = _spectra(parts)
    _check_momenta(plan, spectra, list(dict.fromkeys(pt for part in parts for pt in part.momenta)))
    for limit in dict.fromkeys(limit for part in parts for limit in part.limits if limit.quantity in spectra):
        _check_limit(plan, limit, spectra[limit.quantity])


def refuse_second_conversion(plan: SamplePlan, uses: Uses) -> None:
    """Nobody wants an isolation sum or an error in TeV, as they may a mass."""
    for quantity, _, text, key in uses.divided if plan.sample.units == "MeV" else ():
        declared = {**plan.objects, **plan.sample.objects}.get(quantity.owner or "")
        stored = declared is not None and quantity.name not in (*declared.fields, *MOMENTUM, "p", "m", "E")
        if stored and ENERGIES.fullmatch(quantity.name):
            raise InputError(f"`{quantity}` is in GeV already, so `{text}` converts it twice. Drop the factor.", key)


def _check_signs(part: FirstValues) -> None:
    for pt in part.momenta:
        if len(part.negative.get(pt, ())) > max(5, len(part.values.get(pt, ())) / 4):
            raise InputError(
                f"In {part.path}, the pT of '{pt.owner}' has many different negative values, and such objects are "
                "taken for padding. If the sign is the charge, write `fields: {pt: abs(...)}`; if they are padding, "
                "`fields: {pt: 'max(..., -1)'}`.",
                ("objects", str(pt.owner)),
            )


def _check_momenta(plan: SamplePlan, spectra: Spectra, momenta: list[Quantity]) -> None:
    units, momenta = plan.sample.units, [pt for pt in momenta if pt in spectra]
    for pt in sorted(momenta, key=lambda pt: -np.median(spectra[pt])):
        hardest = np.median(spectra[pt]) == max(np.median(spectra[other]) for other in momenta)
        likely = likely_unit(spectra[pt], spectra.get(Quantity("p", pt.owner), np.zeros(0)))
        if units is None and (likely == "MeV" or (likely == "TeV" and hardest)):
            raise InputError(
                f"The median pT of '{pt.owner}' is {_rounded(spectra[pt]):g}, so these momenta seem to be in {likely}. "
                f"Give the sample `units: {likely}`, or `units: GeV` if they are in GeV.",
                plan.key(),
            )
        possible = POSSIBLE_PT[0] < np.median(spectra[pt]) < POSSIBLE_PT[1]
        if units is not None and hardest and not possible and len(spectra[pt]) >= 10 and spectra[pt][-1] > 1e-4:
            raise InputError(
                f"With `units: {units}`, the median pT of '{pt.owner}' is {_rounded(spectra[pt]):g} GeV, which no "
                "collider gives. State the unit of the stored momenta: MeV, GeV or TeV.",
                plan.key("units"),
            )


def _check_limit(plan: SamplePlan, limit: Limit, values: Array) -> None:
    units, quantity, median = plan.sample.units, limit.quantity, _rounded(values)
    converted = quantity.owner is not None and ENERGIES.fullmatch(quantity.name) is not None
    found = f"In sample '{plan.name}', `{quantity}` is typically {median:g}, but `{limit.text}` has {limit.size:g}."
    in_mev = median > (300 if converted or units == "MeV" else 1000) and is_too_small(limit.size, values)
    if in_mev and converted and units is None:
        raise InputError(f"{found} Give the sample `units: MeV`, or `units: GeV` if it is in GeV.", limit.key)
    if in_mev and not converted and units in (None, "MeV"):
        raise InputError(
            f"{found} It seems to be in MeV, and `units: MeV` converts only the momenta of objects. Write "
            f"{1000 * limit.size:g}, or divide it by 1000. If it is not in MeV, give the sample `units: GeV`.",
            limit.key,
        )
    if units == ("MeV" if converted else "TeV") and len(values) >= 2 and is_too_large(limit.size, values):
        where = "The momenta of objects are in GeV" if converted else "Only the momenta of objects are converted"
        raise InputError(f"{found} {where}: write {limit.size / 1000:g}, or correct the sample's `units`.", limit.key)


def magnitudes(parts: Sequence[FirstValues], *, shared: bool = True) -> dict[str, float]:
    """The typical pT of objects in GeV, and sizes of raw branches in backticks: those `shared` with other samples."""
    spectra = _spectra(parts)
    names = {pt: str(pt) for part in parts for pt in part.momenta if len(spectra.get(pt, ())) >= 3}
    for quantity, key in (item for part in parts for item in part.scaled.items()):
        if is_narrow(spectra.get(quantity, np.zeros(0))) and not (shared and key[:1] == ("samples",)):
            names[quantity] = f"`{quantity}`"
    return {name: _rounded(spectra[quantity]) for quantity, name in names.items()}


def _other_unit(large: Mapping[str, float], small: Mapping[str, float]) -> str | None:
    """A sentence with a gap for each side, if one raw branch or the pT of all objects differs as units do."""
    common = [name for name in large if name in small]
    apart = [name for name in common if OTHER_UNIT[0] < large[name] / small[name] < OTHER_UNIT[1]]
    momenta = [name for name in common if name[0] != "`"]
    found = [name for name in apart if (large[name] > 1000 if name[0] == "`" else set(momenta) <= set(apart))]
    if not found:
        return None
    name = found[0].replace("{", "{{").replace("}", "}}")
    return f"{name} is typically {large[found[0]]:g} in {{}}, but {small[found[0]]:g} in {{}}."


def check_units_agree(config: EventsConfig, magnitudes: Mapping[str, Mapping[str, float]]) -> None:
    """Compare the `magnitudes` of all samples."""
    for large, small in permutations(magnitudes, 2):
        believed = config.samples[large].units == config.samples[small].units == "GeV"
        if not believed and (difference := _other_unit(magnitudes[large], magnitudes[small])):
            raise InputError(
                f"{difference.format(repr(large), repr(small))} State each sample's `units`; if they are alike, "
                "`units: GeV` in both. Raw branches stay as stored, so convert one under the sample's own `define`.",
                ("samples", large),
            )
