"""The histogram stages: the templates of each fit and of each sign test, and the distributions to plot."""

from hepuq.core import from_json, jsonable
from hepuq.templates import Distribution, RegionEvents
from hepuq.workflow import _distributions, _templates

request = _templates.request


def by_region(events, scores, cuts, fallbacks, symmetry):
    return [
        RegionEvents(events, scores, r, cuts, fallbacks, symmetry.broken_in(r) if symmetry else {})
        for r in events.regions
    ]


def templates(run, regions, parities):
    return _templates.build_templates(run.config, regions, parities)


def signed_channels(run, regions, parities, fitted):
    return _templates.signed_channels(run.config, regions, parities, fitted)


def distributions(run, regions, parities):
    return from_json(list[Distribution], jsonable(_distributions.distributions(run.config, regions, parities)))
