"""Signed templates for each fitted observable: one channel per region."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from hepuq._errors import InputError, warn
from hepuq.frequentist._templates import Channel, Template
from hepuq.workflow._histograms.binned import Axis, Binned
from hepuq.workflow._histograms.binning import GATED, LEFT_OUT, ZERO, Binning, Floats, quantile_edges, well_populated
from hepuq.workflow._histograms.envelopes import with_components
from hepuq.workflow._histograms.filling import Filled, Weigh, all_terms, fill
from hepuq.workflow._histograms.mirroring import (
    FALSE_ALARM,
    asymmetric_systematics,
    monomial_signs,
    symmetrised,
    symmetry_p_value,
)
from hepuq.workflow._histograms.view import View
from hepuq.workflow._selected import Monomial, Request, Selected, Wanted
from hepuq.workflow._splits import half_of
from hepuq.workflow._table import Table
from hepuq.workflow.config import Config

DEFAULT_BINS = 8
Parity = Literal["odd", "even", "none"]


def request(config: Config) -> Request:
    validity = config.inference and config.inference.validity
    if not validity:
        return Request()
    signals = tuple(name for name, sample in config.samples.items() if sample.eft)
    return Request((Wanted(validity.mass, ("inference", "validity", "mass"), signals),))


def build_templates(config: Config, views: Sequence[View], parities: Mapping[str, Parity]) -> list[Binned]:
    return [_binned(config, views, name, parities) for name in config.fitted]


def _binned(config: Config, views: Sequence[View], name: str, parities: Mapping[str, Parity]) -> Binned:
    shown = [config.observable_in(view.region, name) for view in views]
    bins = [
        (v, other, _binning(config, v, other, parities[other] == "odd")) for v, other in zip(views, shown, strict=True)
    ]
    events = with_components(views[0].events, [(v.locator(other, binning), binning.size) for v, other, binning in bins])
    makers = [_ChannelMaker(replace(view, events=events), other, binning) for view, other, binning in bins]

    def channels(weigh: Weigh) -> tuple[Channel, ...]:
        return tuple(maker.channel(weigh) for maker in makers)

    validity = config.inference and config.inference.validity
    return Binned(
        name,
        parities[name],
        channels=tuple(replace(maker.channel(all_terms), observed=maker.observed()) for maker in makers),
        axes=tuple(
            Axis(config.label(m.observable), tuple(m.binning.signed_edges.tolist()), m.binning.extra) for m in makers
        ),
        halves=tuple(channels(partial(_half, half)) for half in (0, 1)),
        truncated={cut: channels(partial(_below, validity.mass, cut)) for cut in validity.cuts} if validity else {},
    )


def _half(half: int, sample: Selected, table: Table) -> Floats:
    return table["terms"] * (2.0 * (half_of(table["hash"]) == half))[:, None]


def _below(mass: str, cut: float, sample: Selected, table: Table) -> Floats:
    terms = np.array(table["terms"])
    if len(sample.monomials) > 1:
        terms[~(table[f"value/{mass}"] < cut), 1:] = 0
    return terms


def _binning(config: Config, view: View, name: str, odd: bool) -> Binning:
    values, weights = view.values(name, view.events.simulation)
    key = ("observables", name)
    if len(values) == 0:
        raise InputError(f"No simulated event is left in the region '{view.region}'. Loosen its cuts.", key)
    if missing := np.isnan(values).sum() + np.isnan(view.values(name, view.data)[0]).sum():
        raise InputError(f"{missing} selected events have no value. Add a cut that requires the objects it uses.", key)
    observable = config.observables[name]
    given = observable.edges(DEFAULT_BINS)
    if given is None:
        edges = quantile_edges(values, weights, observable.number_of_bins(DEFAULT_BINS), odd=odd)
    else:
        edges = _absolute_edges(np.array(given), name) if odd else np.array(given)
    binning = Binning(edges, odd, (ZERO,) * odd + (GATED,) * (view.fallbacks[name] == "bin"))
    locate = view.locator(name, binning)
    index = np.concatenate([locate(sample, None) for sample in view.events.simulation])
    weights = np.concatenate([sample.nominal["terms"][:, 0] for sample in view.events.simulation])
    # An extra bin that the simulation barely reaches has no usable prediction.
    extra = (label for i, label in enumerate(binning.extra) if well_populated(weights[index == binning.intervals + i]))
    return replace(binning, extra=tuple(extra))


def _absolute_edges(edges: Floats, name: str) -> Floats:
    if edges[0] != 0 and not np.allclose(edges, -edges[::-1]):
        raise InputError(
            "An odd observable's bins start at 0, or are symmetric about 0.", ("observables", name, "bins")
        )
    return np.concatenate([[0.0], edges[edges > 1e-12 * edges[-1]]])


@dataclass(frozen=True)
class _ChannelMaker:
    view: View
    observable: str
    binning: Binning

    @cached_property
    def monomials(self) -> tuple[Monomial, ...]:
        found = {monomial for sample in self.view.events.simulation for monomial in sample.monomials}
        return tuple(sorted(found, key=lambda monomial: (len(monomial), monomial)))

    def channel(self, weigh: Weigh) -> Channel:
        events, binning = self.view.events, self.binning
        filled = {sample.name: self._fill(sample, weigh) for sample in events.simulation}
        for sample in events.simulation if self.symmetric else ():
            signs = monomial_signs(sample.monomials, events.parities)
            filled[sample.name] = symmetrised(filled[sample.name], binning, signs, self.asymmetric[sample.name])
        signs = monomial_signs(self.monomials, events.parities)
        return Channel(
            self.view.region,
            _templates(events.simulation, filled),
            self.monomials,
            self._summed(filled)[1],
            binning.signs,
            binning.mirror if self.symmetric else np.arange(binning.size),
            odd=tuple(monomial for monomial, sign in zip(self.monomials, signs, strict=True) if sign < 0),
        )

    def observed(self) -> Floats | None:
        locate = self.view.locator(self.observable, self.binning)
        dropping = self.view.fallbacks[self.observable] == "drop"
        for sample in self.view.data:
            used = self.view.kept(sample, None) & ~(dropping & self.view.gated(self.observable, sample, None))
            if lost := np.sum(used & (locate(sample, None) == LEFT_OUT)):
                warn(
                    f"{lost} events of '{sample.name}' are gated or have {self.observable} = 0, where the simulation "
                    "has too few events for a bin. They are left out of the fit."
                )
        return self.view.observed(locate, self.binning.size)

    @cached_property
    def symmetric(self) -> bool:
        """Whether each summed template has its monomial's parity, within simulation noise."""
        if not self.binning.odd:
            return False
        events = self.view.events
        yields, covariance = self._summed({sample.name: self._fill(sample, all_terms) for sample in events.simulation})
        for i, sign in enumerate(monomial_signs(self.monomials, events.parities)):
            p_value = symmetry_p_value(yields[:, i], covariance[:, i, i], self.binning, sign)
            if p_value < FALSE_ALARM / len(self.monomials):
                warn(
                    f"The {' × '.join(self.monomials[i]) or 'Standard Model'} template of '{self.observable}' in the "
                    f"region '{self.view.region}' is not {'even' if sign > 0 else 'odd'} (p = {p_value:.1g}). Its "
                    "templates are not symmetrised, so the result rests on the simulated asymmetry. Check the "
                    "coefficients' parities and the selection, or use an observable that is odd under the mirror."
                )
                return False
        return True

    @cached_property
    def asymmetric(self) -> dict[str, list[str]]:
        locate = self.view.locator(self.observable, self.binning)
        found = {s.name: asymmetric_systematics(s, locate, self.binning) for s in self.view.events.simulation}
        for name in sorted({name for names in found.values() for name in names}):
            warn(f"The systematic '{name}' changes the asymmetry of '{self.observable}', so it can mimic a coupling.")
        return found

    def _fill(self, sample: Selected, weigh: Weigh) -> Filled:
        return fill(sample, self.view.locator(self.observable, self.binning), self.binning.size, weigh)

    def _summed(self, filled: Mapping[str, Filled]) -> tuple[Floats, Floats]:
        yields = np.zeros((self.binning.size, len(self.monomials)))
        covariance = np.zeros((*yields.shape, len(self.monomials)))
        for sample in self.view.events.simulation:
            at = np.array([self.monomials.index(monomial) for monomial in sample.monomials])
            yields[:, at] += filled[sample.name].nominal
            covariance[:, at[:, None], at] += filled[sample.name].covariance
        return yields, covariance


def _templates(samples: Sequence[Selected], filled: Mapping[str, Filled]) -> tuple[Template, ...]:
    """One template per process and monomial. Samples with other normalisation systematics stay apart."""
    groups: dict[tuple[str, object], list[Selected]] = defaultdict(list)
    for sample in samples:
        groups[sample.process, tuple(sorted(sample.normalizations.items()))].append(sample)
    templates = []
    for (process, _), group in groups.items():
        name = process if sum(other == process for other, _ in groups) == 1 else f"{process} ({group[0].name})"
        for monomial in dict.fromkeys(monomial for sample in group for monomial in sample.monomials):
            parts = [(filled[s.name], s.monomials.index(monomial)) for s in group if monomial in s.monomials]
            templates.append(_template(name, monomial, parts, group[0].normalizations))
    return tuple(templates)


def _template(
    name: str, monomial: Monomial, parts: list[tuple[Filled, int]], normalizations: Mapping[str, tuple[float, float]]
) -> Template:
    def varied(systematic: str, direction: int) -> Floats:
        return np.sum([f.varied.get(systematic, (f.nominal, f.nominal))[direction][:, i] for f, i in parts], axis=0)

    systematics = dict.fromkeys(systematic for filled, _ in parts for systematic in filled.varied)
    shapes = {systematic: (varied(systematic, 0), varied(systematic, 1)) for systematic in systematics}
    return Template(name, monomial, np.sum([f.nominal[:, i] for f, i in parts], axis=0), shapes, dict(normalizations))
