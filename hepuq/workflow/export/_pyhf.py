"""A run's likelihood as a HistFactory workspace.

HistFactory cannot multiply two parameters. Each product of couplings therefore has a normfactor of its own, held at 0,
which leaves the linear model. A patchset sets a coupling and its square together at each point of a scan.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hepuq.frequentist._patches import digest
from hepuq.frequentist._specification import Rate, Sample, Shape
from hepuq.frequentist._templates import Monomial
from hepuq.workflow._files import jsonable, write_json
from hepuq.workflow.export._likelihood import Likelihood, likelihoods_at
from hepuq.workflow.export._names import Identifiers

SCAN_POINTS = 61


def export_pyhf(results: Mapping[str, Any], path: Path, observable: str | None) -> list[Path]:
    written = []
    for likelihood, file in likelihoods_at(results, path, ".json", observable):
        spec, patches = workspace(likelihood), file.with_name(f"{file.stem}_patchset.json")
        write_json(file, spec)
        write_json(patches, patchset(likelihood, spec))
        written += [file, patches]
    return written


def workspace(likelihood: Likelihood) -> dict[str, Any]:
    """It has a measurement for each coupling, in which the others are 0."""
    channels, observations = [], []
    for region in likelihood.regions:
        names = Identifiers()
        samples = [
            _sample(
                names(" ".join((term.process, *term.monomial)), term.row),
                term.monomial,
                likelihood.model.samples[term.row],
            )
            for term in region.terms
        ]
        channels.append({"name": region.name, "samples": samples})
        observations.append({"name": region.name, "data": likelihood.data.counts[region.bins]})
    measurements = [_measurement(likelihood, coupling) for coupling in likelihood.ranges]
    return jsonable(
        {"channels": channels, "observations": observations, "measurements": measurements, "version": "1.0.0"}
    )


def patchset(likelihood: Likelihood, spec: Mapping[str, Any]) -> dict[str, Any]:
    """Each patch leaves one measurement, with one coupling and its square fixed at a point of that coupling's scan."""
    patches: list[dict[str, Any]] = []
    names = Identifiers()
    for coupling in likelihood.ranges:
        low, high = likelihood.ranges[coupling]
        for number, value in enumerate(np.linspace(low, high, SCAN_POINTS).tolist()):
            operation = {"op": "replace", "path": "/measurements", "value": [_measurement(likelihood, coupling, value)]}
            point = {"name": f"{names(coupling)}_{number:02}", "values": [coupling, value]}
            patches.append({"metadata": point, "patch": [operation]})
    metadata = {
        "description": f"Scan points of the model with quadratic terms, for {likelihood.observable}",
        "digests": {"sha256": digest(spec)},
        "labels": ["coupling", "value"],
        "references": {"hepdata": "ins0000000"},  # the format requires a record, which an unpublished result lacks
    }
    return {"metadata": metadata, "patches": patches, "version": "1.0.0"}


def _sample(name: str, monomial: Monomial, sample: Sample) -> dict[str, Any]:
    modifiers: list[dict[str, Any]] = [{"name": "*".join(monomial), "type": "normfactor", "data": None}] * bool(
        monomial
    )
    for modifier in sample.modifiers:
        if isinstance(modifier, Rate):
            factors = {"hi": modifier.up, "lo": modifier.down}
            modifiers.append({"name": modifier.parameter, "type": "normsys", "data": factors})
        elif isinstance(modifier, Shape):
            histograms = {"hi_data": modifier.up, "lo_data": modifier.down}
            modifiers.append({"name": modifier.parameter, "type": "histosys", "data": histograms})
    return {"name": name, "data": sample.nominal, "modifiers": modifiers}


def _measurement(likelihood: Likelihood, coupling: str, value: float | None = None) -> dict[str, Any]:
    """With the coupling free in the linear model, or fixed at `value` in the full one."""
    settings: list[dict[str, Any]] = []
    for monomial in likelihood.monomials:
        if monomial == (coupling,) and value is None:
            low, high = _linear_bounds(likelihood, coupling)
            settings.append({"name": coupling, "inits": [np.clip(0.0, low, high)], "bounds": [[low, high]]})
        else:
            factor = (value or 0.0) ** len(monomial) if set(monomial) == {coupling} else 0.0
            reach = 1 + 2 * abs(factor)
            settings.append({"name": "*".join(monomial), "inits": [factor], "bounds": [[-reach, reach]], "fixed": True})
    settings += [{"name": p.name, "bounds": [p.bounds]} for p in likelihood.model.parameters if p.constraint]
    return {"name": coupling, "config": {"poi": coupling, "parameters": settings}}


def _linear_bounds(likelihood: Likelihood, coupling: str) -> list[float]:
    """Where no total of the linear model is negative: pyhf's fits do not recover from a step beyond."""
    model = likelihood.model
    origin = model.point(dict.fromkeys(likelihood.ranges, 0.0))
    counts, slopes = model.expected(origin), model.jacobian(origin)[:, model.index(coupling)]
    low, high = model.bounds[model.index(coupling)]
    zeros = -0.99 * counts[slopes != 0] / slopes[slopes != 0]
    return [zeros[zeros < 0].max(initial=low), zeros[zeros > 0].min(initial=high)]
