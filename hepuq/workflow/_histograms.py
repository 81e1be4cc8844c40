"""The histogram stages: the templates of each fit and of each sign test, and the distributions to plot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from hepuq.config import Config
from hepuq.core import from_json
from hepuq.events import Request, Wanted
from hepuq.frequentist import Channel
from hepuq.templates import (
    FIT_BINS,
    PLOT_BINS,
    BinnedRegion,
    Bins,
    Distribution,
    FitTemplates,
    Parity,
    RegionEvents,
    TemplateOptions,
    fit_templates,
    region_distributions,
    signed_channel,
)
from hepuq.workflow._run import Run

Parities = Mapping[str, Parity]


def request(config: Config) -> Request:
    validity = config.inference and config.inference.validity
    if not validity:
        return Request()
    signals = tuple(name for name, sample in config.samples.items() if sample.eft)
    return Request((Wanted(validity.mass, ("inference", "validity", "mass"), signals),))


def templates(run: Run, regions: Sequence[RegionEvents], parities: Parities) -> list[FitTemplates]:
    return [_fit(run, regions, name, parities) for name in run.config.fitted]


def signed_channels(
    run: Run, regions: Sequence[RegionEvents], parities: Parities, fitted: Sequence[FitTemplates]
) -> dict[tuple[str, str], Channel]:
    """The templates of every odd observable in every region with simulation, whether they are fitted or not."""
    found = {(run.config.observable_in(c.name, fit.observable), c.name): c for fit in fitted for c in fit.channels}
    options = _options(run.config)
    for region, name in product(regions, parities):
        if parities[name] == "odd" and (name, region.region) not in found:
            inputs, build = [_contents(region, [name]), options], partial(signed_channel, region, name, options)
            if stored := run.cache.json("templates", inputs, build):
                found[name, region.region] = from_json(Channel, stored)
    return found


def distributions(run: Run, regions: Sequence[RegionEvents], parities: Parities) -> list[Distribution]:
    bins = {name: _bins(run.config, name, PLOT_BINS) for name in run.config.observables}
    odd, found = [name for name in bins if parities[name] == "odd"], []
    for region in regions:
        inputs, build = [_contents(region, list(bins)), bins, odd], partial(region_distributions, region, bins, odd)
        found += from_json(list[Distribution], run.cache.json("distributions", inputs, build))
    return [each if each.group else replace(each, label=run.config.label(each.name)) for each in found]


def _fit(run: Run, regions: Sequence[RegionEvents], name: str, parities: Parities) -> FitTemplates:
    config, options = run.config, _options(run.config)
    shown = [(region, config.observable_in(region.region, name)) for region in regions]

    def build() -> FitTemplates:
        binned = [BinnedRegion.of(r, o, _bins(config, o, FIT_BINS), odd=parities[o] == "odd") for r, o in shown]
        return fit_templates(name, parities[name], binned, options)

    inputs = [[_contents(region, [own]), _bins(config, own, FIT_BINS), parities[own]] for region, own in shown]
    fit = from_json(FitTemplates, run.cache.json("templates", [name, parities[name], inputs, options], build))
    return replace(fit, axes=tuple(replace(axis, label=config.label(axis.label)) for axis in fit.axes))


def _bins(config: Config, name: str, default: int) -> Bins:
    return config.observables[name].edges(default) or config.observables[name].number_of_bins(default)


def _options(config: Config) -> TemplateOptions:
    other = {
        sample: [e.nuisance for e in config.effects(sample) if e.systematic.tree or e.systematic.files]
        for sample in config.samples
    }
    validity = config.inference and config.inference.validity
    return TemplateOptions(other, validity.mass, validity.cuts) if validity else TemplateOptions(other)


def _contents(region: RegionEvents, observables: Sequence[str]) -> object:
    """All that histograms of these observables depend on."""
    used = [*observables, *region.cuts]
    samples = [(s.name, s.key, s.process, s.normalizations, s.parametrisation) for s in region.events.samples.values()]
    scores = [table.folder.name for (name, *_), table in region.scores.tables.items() if name in used]
    treatment = [(name, str(region.cuts.get(name)), region.fallbacks[name], region.broken.get(name)) for name in used]
    return [region.region, region.events.blind, samples, scores, treatment]
