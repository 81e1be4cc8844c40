"""Signed templates for each fitted observable: one channel per region."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hepuq.config import Config
from hepuq.core import InputError, Table, warn
from hepuq.events import EventSample, Request, Variation, Wanted, half_of
from hepuq.frequentist import Channel, Granularity, Template
from hepuq.parameters import Monomial
from hepuq.symmetry import lopsided_p_value
from hepuq.templates import (
    FALSE_ALARM,
    FELT,
    GATED,
    LEFT_OUT,
    ZERO,
    Axis,
    Binning,
    Filled,
    FitTemplates,
    Floats,
    RegionEvents,
    Weigh,
    all_terms,
    asymmetric_systematics,
    fill,
    histogram,
    monomial_signs,
    quantile_edges,
    symmetrised,
    symmetry_p_value,
    well_populated,
    with_components,
)

DEFAULT_BINS = 8
Parity = Literal["odd", "even", "none"]


def request(config: Config) -> Request:
    validity = config.inference and config.inference.validity
    if not validity:
        return Request()
    signals = tuple(name for name, sample in config.samples.items() if sample.eft)
    return Request((Wanted(validity.mass, ("inference", "validity", "mass"), signals),))


def build_templates(
    config: Config, views: Sequence[RegionEvents], parities: Mapping[str, Parity]
) -> list[FitTemplates]:
    return [_binned(config, views, name, parities) for name in config.fitted]


def signed_channels(
    config: Config, views: Sequence[RegionEvents], parities: Mapping[str, Parity], fitted: Sequence[FitTemplates]
) -> dict[tuple[str, str], Channel]:
    """The templates of every odd observable in every region with simulation, whether they are fitted or not."""
    found = {(config.observable_in(c.name, b.observable), c.name): c for b in fitted for c in b.channels}
    for view, name in product(views, (name for name, parity in parities.items() if parity == "odd")):
        values, weights = view.values(name, view.events.simulation)
        known = np.isfinite(values)
        if (name, view.region) not in found and weights[known & (values != 0)].sum() > 0:
            binning = Binning(quantile_edges(values[known], weights[known], DEFAULT_BINS, odd=True), odd=True)
            found[name, view.region] = _makers(config, [(view, name, binning)])[0].channel(all_terms)
    return found


def _makers(config: Config, regions: Sequence[tuple[RegionEvents, str, Binning]]) -> list["_ChannelMaker"]:
    located = [(view.locator(name, binning), binning.size) for view, name, binning in regions]
    events = with_components(regions[0][0].events, located)
    return [_ChannelMaker(config, replace(view, events=events), name, binning) for view, name, binning in regions]


def _binned(config: Config, views: Sequence[RegionEvents], name: str, parities: Mapping[str, Parity]) -> FitTemplates:
    shown = [(view, config.observable_in(view.region, name)) for view in views]
    makers = _makers(config, [(v, own, _binning(config, v, own, parities[own] == "odd")) for v, own in shown])

    def channels(weigh: Weigh) -> tuple[Channel, ...]:
        return tuple(maker.channel(weigh) for maker in makers)

    validity = config.inference and config.inference.validity
    return FitTemplates(
        name,
        parities[name],
        channels=tuple(replace(maker.channel(all_terms), observed=maker.observed()) for maker in makers),
        axes=tuple(
            Axis(config.label(m.observable), tuple(m.binning.signed_edges.tolist()), m.binning.extra) for m in makers
        ),
        halves=tuple(channels(partial(_half, half)) for half in (0, 1)),
        truncated={cut: channels(partial(_below, validity.mass, cut)) for cut in validity.cuts} if validity else {},
        granularity=tuple(maker.granularity() for maker in makers),
    )


def _half(half: int, sample: EventSample, table: Table) -> Floats:
    return table["terms"] * (2.0 * (half_of(table["hash"]) == half))[:, None]


def _below(mass: str, cut: float, sample: EventSample, table: Table) -> Floats:
    terms = np.array(table["terms"])
    if len(sample.monomials) > 1:
        terms[~(table[f"value/{mass}"] < cut), 1:] = 0
    return terms


def _binning(config: Config, view: RegionEvents, name: str, odd: bool) -> Binning:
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
    config: Config
    view: RegionEvents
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
            self.mirror,
            odd=tuple(monomial for monomial, sign in zip(self.monomials, signs, strict=True) if sign < 0),
        )

    @property
    def mirror(self) -> NDArray[np.int64]:
        return self.binning.mirror if self.symmetric else np.arange(self.binning.size)

    def granularity(self) -> Granularity:
        locate, bins = self.view.locator(self.observable, self.binning), self.binning.size
        fourths, events = {}, {}
        for sample in self.view.events.simulation:
            index, terms = locate(sample, None), sample.nominal["terms"]
            fourths[sample.name] = np.zeros((bins, len(self.monomials)))
            fourths[sample.name][:, list(map(self.monomials.index, sample.monomials))] = histogram(
                index, terms**4, bins
            )
            events[sample.name] = histogram(index, np.ones((len(index), 1)), bins)[:, 0]
        return Granularity.of(fourths, events, self.mirror)

    def observed(self) -> Floats | None:
        """Events that are gated or at 0 are left out of data and simulation alike, if they have no bin."""
        view, locate = self.view, self.view.locator(self.observable, self.binning)

        def left_out(samples: Sequence[EventSample]) -> Floats:
            dropping = view.fallbacks[self.observable] == "drop"
            used = (view.kept(s, None) & ~(dropping & view.gated(self.observable, s, None)) for s in samples)
            lost = (
                s.nominal["terms"][u & (locate(s, None) == LEFT_OUT), 0] for s, u in zip(samples, used, strict=True)
            )
            return np.concatenate([np.empty(0), *lost])

        if (counts := view.observed(locate, self.binning.size)) is None:
            return None
        lost, simulated = len(left_out(view.data)), left_out(view.events.simulation)
        typical = np.abs(view.values(self.observable, view.events.simulation)[1]).mean()
        noise = np.sqrt(simulated @ simulated + 4 * typical**2 + abs(simulated.sum()) + 4)
        if lost - simulated.sum() > max(5 * noise, FELT * np.sqrt(counts.sum())):
            raise InputError(
                f"{lost} collision events in the region '{view.region}' are gated or have the value 0, where the "
                f"simulation predicts {simulated.sum():.3g}, so they would be missing from the other bins. Find out "
                "why; if 0 means that there is no value, add a cut that the simulation describes.",
                ("observables", self.observable),
            )
        return counts

    @cached_property
    def symmetric(self) -> bool:
        """Whether the events bear out the symmetry, and each summed template has its monomial's parity."""
        if not self.binning.odd:
            return False
        if cause := self.view.broken.get(self.observable) or self._lopsided():
            warn(
                f"The templates of '{self.observable}' in the region '{self.view.region}' are used as they are, since "
                f"{cause}. Their simulation errors then weaken the result. To impose the symmetry, cut on absolute "
                "values, treat both charges alike, and check the `parity` of the observable and the coefficients."
            )
        return not cause

    def _lopsided(self) -> str | None:
        events = self.view.events
        yields, covariance = self._summed({sample.name: self._fill(sample, all_terms) for sample in events.simulation})
        for i, sign in enumerate(monomial_signs(self.monomials, events.parities)):
            p_value = symmetry_p_value(yields[:, i], covariance[:, i, i], self.binning, sign)
            if p_value < FALSE_ALARM / len(self.monomials):
                term = " × ".join(self.monomials[i]) or "Standard Model"
                return f"the {term} template is not {'even' if sign > 0 else 'odd'} (p = {p_value:.1g})"
        values, weights = self.view.values(self.observable, events.simulation)
        signed = np.abs(values) > 1e-10 * self.binning.edges[1]
        if (p_value := lopsided_p_value(values[signed], weights[signed])) < FALSE_ALARM:
            return f"a range of the simulated values favours one sign (p = {p_value:.1g})"
        return None

    @cached_property
    def asymmetric(self) -> dict[str, list[str]]:
        def values(sample: EventSample, variation: Variation | None) -> Floats:
            return self.view.scores.column(self.observable, sample.name, "score", variation)

        locate, found = self.view.locator(self.observable, self.binning), {}
        for sample in self.view.events.simulation:
            other = [e.nuisance for e in self.config.effects(sample.name) if e.systematic.tree or e.systematic.files]
            found[sample.name] = asymmetric_systematics(sample, locate, values, self.binning, other)
        for name in sorted({name for names in found.values() for name in names}):
            warn(
                f"The systematic '{name}' changes the asymmetry of '{self.observable}'. It keeps that effect, which "
                "can mimic a coupling and so weakens the result."
            )
        return found

    def _fill(self, sample: EventSample, weigh: Weigh) -> Filled:
        return fill(sample, self.view.locator(self.observable, self.binning), self.binning.size, weigh)

    def _summed(self, filled: Mapping[str, Filled]) -> tuple[Floats, Floats]:
        yields = np.zeros((self.binning.size, len(self.monomials)))
        covariance = np.zeros((*yields.shape, len(self.monomials)))
        for sample in self.view.events.simulation:
            at = np.array([self.monomials.index(monomial) for monomial in sample.monomials])
            yields[:, at] += filled[sample.name].nominal
            covariance[:, at[:, None], at] += filled[sample.name].covariance
        return yields, covariance


def _templates(samples: Sequence[EventSample], filled: Mapping[str, Filled]) -> tuple[Template, ...]:
    """One template per process and monomial. Samples with other normalisation systematics stay apart."""
    groups: dict[tuple[str, object], list[EventSample]] = defaultdict(list)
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
