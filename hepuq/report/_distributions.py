"""The report sections that show histograms."""

from collections import defaultdict
from functools import partial

import numpy as np

from hepuq.frequentist import Channel, Template
from hepuq.plots import distributions, templates
from hepuq.report._blocks import Block, Grid, Plot, Section, Text
from hepuq.results import RunRecord

PANELS = 9


def templates_section(results: RunRecord) -> Section | None:
    fits, inference = results.templates, results.config.inference
    if not fits or inference is None:
        return None
    blocks: list[Block] = [
        Plot(
            f"templates {fit.observable} {channel.name}",
            f"The bins of the fit to {fit.observable}, with each term at a coefficient of 1."
            + " The templates are symmetrised." * channel.symmetrised,
            partial(templates, channel, axis, inference.parameters, _title(results, channel.name)),
        )
        for fit in fits
        for channel, axis in zip(fit.channels, fit.axes, strict=True)
    ]
    return Section("Templates", [*blocks, *map(_yields, fits[0].channels)])


def distributions_section(results: RunRecord) -> Section:
    groups = defaultdict(list)
    for histogram in results.distributions:
        name = histogram.name if histogram.group is None else f"inputs {histogram.group}"
        groups[histogram.region, name].append(histogram)
    blocks: list[Block] = [
        Plot(
            f"distribution {name} {region}",
            f"{name}, in the region '{region}'.",
            partial(distributions, histograms[start : start + PANELS], _title(results, region)),
        )
        for (region, name), histograms in groups.items()
        for start in range(0, len(histograms), PANELS)
    ]
    note = Text(
        "Before any fit. The band adds simulation statistics and systematics in quadrature. The outer bins also hold "
        "the events beyond them."
    )
    return Section("Data and simulation", [note, *blocks] if blocks else [])


def _title(results: RunRecord, region: str) -> str:
    luminosity = results.config.luminosity
    return f"{region}, {luminosity:g} fb⁻¹" if luminosity else region


def _yields(channel: Channel) -> Grid:
    standard = channel.nominal_templates
    names = list(dict.fromkeys(name for t in standard for name in (*t.normalizations, *t.shapes)))

    def effect(name: str, template: Template) -> str | None:
        total = template.yields.sum()
        if total == 0 or not (name in template.shapes or name in template.normalizations):
            return None
        shape = np.sum(template.shapes.get(name, (template.yields, template.yields)), axis=1) / total
        up, down = shape * template.normalizations.get(name, (1, 1)) - 1
        return f"{up:+.1%} / {down:+.1%}"

    return Grid(
        f"Standard Model yields in '{channel.name}', and their change at ±1 standard deviation of each systematic.",
        ["", *(template.name for template in standard)],
        [
            ["Events", *(float(template.yields.sum()) for template in standard)],
            *([name, *(effect(name, template) for template in standard)] for name in names),
        ],
    )
