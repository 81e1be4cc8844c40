"""A run's likelihood as a HistFactory workspace.

A sample can be multiplied by two normfactors, but not twice by one. So a coupling c that enters squared gets two
copies a and b, and a sample is scaled by (a + b) / 2 for c and by a b for c^2. An auxiliary bin for each copy predicts
N + sqrt(N) (c - a) / s and holds N events, which ties the copy to c within s, a small part of the error on c.
With a = b, where a fit starts, the prediction is the run's at some coupling, so pyhf's fits meet no negative total.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hepuq.core import jsonable, write_json
from hepuq.export._likelihood import Likelihood, likelihoods_at
from hepuq.export._names import Identifiers
from hepuq.frequentist import TIE_SAMPLES, Rate, Sample, Shape, digest
from hepuq.parameters import Monomial

Json = dict[str, Any]

SCAN_POINTS = 61
_SLACK = 0.15
"""s over the error on c. The two copies together widen an interval by a quarter of its square."""
_REACH = 70.0
"""The bounds of a tied coupling, in errors. N grows with their square, and pyhf's rounding errors with N."""


@dataclass(frozen=True)
class _Coupling:
    name: str
    bounds: tuple[float, float]
    copies: tuple[str, ...] = ()
    slack: float = 0.0


def export_pyhf(results: Mapping[str, Any], path: Path, observable: str | None, *, linear: bool = False) -> list[Path]:
    written = []
    for likelihood, file in likelihoods_at(results, path, ".json", observable):
        couplings = {name: _coupling(likelihood, name, linear) for name in likelihood.ranges}
        spec, patches = _workspace(likelihood, couplings, linear), file.with_name(f"{file.stem}_patchset.json")
        write_json(file, spec)
        write_json(patches, _patchset(likelihood, couplings, spec))
        written += [file, patches]
    return written


def _coupling(likelihood: Likelihood, name: str, linear: bool) -> _Coupling:
    model, error = likelihood.model, likelihood.errors[name]
    low, high = model.bounds[model.index(name)].tolist()
    if linear or (name, name) not in likelihood.monomials:
        # Where no total is negative: pyhf's fits do not recover from a step beyond.
        origin = model.point(dict.fromkeys(likelihood.ranges, 0.0))
        counts, slopes = model.expected(origin), model.jacobian(origin)[:, model.index(name)]
        zeros = -0.99 * counts[slopes != 0] / slopes[slopes != 0]
        return _Coupling(name, (zeros[zeros < 0].max(initial=low), zeros[zeros > 0].min(initial=high)))
    first, last = likelihood.ranges[name]
    bounds = max(low, first - _REACH * error), min(high, last + _REACH * error)
    return _Coupling(name, bounds, (f"{name}_copy1", f"{name}_copy2"), _SLACK * error)


def _workspace(likelihood: Likelihood, couplings: Mapping[str, _Coupling], linear: bool) -> Json:
    """It has a measurement for each coupling, in which the others are 0."""
    channels, observations = [], []
    for region in likelihood.regions:
        names = Identifiers()
        samples = [
            _sample(
                names(" ".join((term.process, *factors)), term.row), factors, share, likelihood.model.samples[term.row]
            )
            for term in region.terms
            if not (linear and len(term.monomial) > 1)
            for factors, share in _parts(term.monomial, couplings)
        ]
        channels.append({"name": region.name, "samples": samples})
        observations.append({"name": region.name, "data": likelihood.data.counts[region.bins]})
    names = Identifiers(region.name for region in likelihood.regions)
    for coupling in (coupling for coupling in couplings.values() if coupling.copies):
        channel, observation = _tie(coupling, names(f"tie {coupling.name}"))
        channels.append(channel)
        observations.append(observation)
    if likelihood.kind != "observed":
        # The format has no place for a remark, but allows an observation that belongs to no channel.
        observations.append({"name": f"NOTE: the observations are {likelihood.data_label}", "data": [0]})
    measurements = [_measurement(likelihood, couplings, name) for name in couplings]
    return jsonable(
        {"channels": channels, "observations": observations, "measurements": measurements, "version": "1.0.0"}
    )


def _parts(monomial: Monomial, couplings: Mapping[str, _Coupling]) -> Iterator[tuple[Sequence[str], float]]:
    """The normfactors of each sample that stands for a term, and its share of the term."""
    stand_ins = [couplings[name].copies or (name,) for name in monomial]
    if len(set(monomial)) < len(monomial):
        yield stand_ins[0], 1.0
    else:
        products = list(itertools.product(*stand_ins))
        yield from ((factors, 1 / len(products)) for factors in products)


def _sample(name: str, factors: Sequence[str], share: float, sample: Sample) -> Json:
    modifiers = [_normfactor(factor) for factor in factors]
    for modifier in sample.modifiers:
        if isinstance(modifier, Rate):
            rates = {"hi": modifier.up, "lo": modifier.down}
            modifiers.append({"name": modifier.parameter, "type": "normsys", "data": rates})
        elif isinstance(modifier, Shape):
            histograms = {"hi_data": np.multiply(share, modifier.up), "lo_data": np.multiply(share, modifier.down)}
            modifiers.append({"name": modifier.parameter, "type": "histosys", "data": histograms})
    return {"name": name, "data": np.multiply(share, sample.nominal), "modifiers": modifiers}


def _normfactor(name: str) -> Json:
    return {"name": name, "type": "normfactor", "data": None}


def _tie(coupling: _Coupling, name: str) -> tuple[Json, Json]:
    """The channel and its observation. N keeps the prediction positive throughout the bounds."""
    root = math.ceil(1.1 * (coupling.bounds[1] - coupling.bounds[0]) / coupling.slack)
    slope = root / coupling.slack
    yields = [root**2] * 2, [slope] * 2, [-slope, 0.0], [0.0, -slope]
    samples = [
        {"name": label, "data": counts, "modifiers": [_normfactor(factor)] if factor else []}
        for label, counts, factor in zip(TIE_SAMPLES, yields, (None, coupling.name, *coupling.copies), strict=True)
    ]
    return {"name": name, "samples": samples}, {"name": name, "data": [root**2] * 2}


def _measurement(
    likelihood: Likelihood, couplings: Mapping[str, _Coupling], poi: str, value: float | None = None
) -> Json:
    """With the coupling `poi` free, or with it and all copies fixed at `value`."""
    settings: list[Json] = []
    for coupling in couplings.values():
        start = float(np.clip((value or 0.0) * (coupling.name == poi), *coupling.bounds))
        for name in coupling.name, *coupling.copies:
            fixed = value is not None or (name == coupling.name and name != poi)
            settings.append({"name": name, "inits": [start], "bounds": [coupling.bounds], "fixed": fixed})
    settings += [{"name": p.name, "bounds": [p.bounds]} for p in likelihood.model.parameters if p.constraint]
    return {"name": poi, "config": {"poi": poi, "parameters": settings}}


def _patchset(likelihood: Likelihood, couplings: Mapping[str, _Coupling], spec: Json) -> Json:
    """Each patch leaves one measurement, with its coupling fixed at a point of that coupling's scan."""
    patches: list[Json] = []
    names = Identifiers()
    for name, coupling in couplings.items():
        low, high = np.clip(likelihood.ranges[name], *coupling.bounds)
        for number, value in enumerate(np.linspace(low, high, SCAN_POINTS).tolist()):
            measurements = jsonable([_measurement(likelihood, couplings, name, value)])
            point = {"name": f"{names(name)}_{number:02}", "values": [name, value]}
            patches.append(
                {"metadata": point, "patch": [{"op": "replace", "path": "/measurements", "value": measurements}]}
            )
    metadata = {
        "description": f"Scan points for {likelihood.observable}. The observations are {likelihood.data_label}.",
        "digests": {"sha256": digest(spec)},
        "labels": ["coupling", "value"],
        "references": {"hepdata": "ins0000000"},  # the format requires a record, which an unpublished result lacks
    }
    return {"metadata": metadata, "patches": patches, "version": "1.0.0"}
