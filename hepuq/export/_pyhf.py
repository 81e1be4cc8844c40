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
from typing import TypeAlias

import numpy as np

from hepuq.core import jsonable, write_json
from hepuq.export._likelihood import DATA_LABELS, StoredLikelihood, likelihoods_at
from hepuq.export._names import Identifiers
from hepuq.frequentist import TIE_SAMPLES, Floats, Rate, Sample, Shape, digest
from hepuq.parameters import Monomial
from hepuq.results import RunRecord

Json: TypeAlias = "Mapping[str, Json] | Sequence[Json] | Floats | str | float | None"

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


def export_pyhf(run: RunRecord, path: Path, observable: str | None, *, linear: bool = False) -> list[Path]:
    written = []
    for likelihood, file in likelihoods_at(run, path, ".json", observable):
        squared = [] if linear else [c for c in likelihood.couplings if 2 in likelihood.parametrisation.powers(c)]
        couplings = {name: _coupling(likelihood, name, name in squared) for name in likelihood.couplings}
        spec = jsonable(_workspace(likelihood, couplings, linear))
        write_json(file, spec)
        write_json(patches := file.with_name(f"{file.stem}_patchset.json"), _patchset(likelihood, couplings, spec))
        written += [file, patches]
    return written


def _coupling(likelihood: StoredLikelihood, name: str, squared: bool) -> _Coupling:
    model, error = likelihood.model, likelihood.couplings[name].error
    low, high = likelihood.couplings[name].bounds
    if not squared:
        # Where no total is negative: pyhf's fits do not recover from a step beyond.
        origin = model.point(dict.fromkeys(likelihood.couplings, 0.0))
        counts, slopes = model.expected(origin), model.jacobian(origin)[:, model.index(name)]
        zeros = -0.99 * counts[slopes != 0] / slopes[slopes != 0]
        return _Coupling(name, (zeros[zeros < 0].max(initial=low), zeros[zeros > 0].min(initial=high)))
    first, last = likelihood.couplings[name].scan
    bounds = max(low, first - _REACH * error), min(high, last + _REACH * error)
    return _Coupling(name, bounds, (f"{name}_copy1", f"{name}_copy2"), _SLACK * error)


def _workspace(likelihood: StoredLikelihood, couplings: Mapping[str, _Coupling], linear: bool) -> Json:
    """It has a measurement for each coupling, in which the others are 0."""
    channels: list[Json] = []
    observations: list[Json] = []
    kept = likelihood.parametrisation.kept(couplings, linear=linear)
    for region, bins in likelihood.channels.items():
        names = Identifiers()
        samples = [
            _sample(names(" ".join((row.process, *factors)), place), factors, share, likelihood.model.samples[place])
            for place, row in likelihood.rows_in(region).items()
            if kept[place]
            for factors, share in _parts(row.term, couplings)
        ]
        channels.append({"name": region, "samples": samples})
        observations.append({"name": region, "data": likelihood.counts[bins]})
    names = Identifiers(likelihood.channels)
    for coupling in (coupling for coupling in couplings.values() if coupling.copies):
        channel, observation = _tie(coupling, names(f"tie {coupling.name}"))
        channels.append(channel)
        observations.append(observation)
    if likelihood.data != "observed":
        # The format has no place for a remark, but allows an observation that belongs to no channel.
        observations.append({"name": f"NOTE: the observations are {DATA_LABELS[likelihood.data]}", "data": [0]})
    measurements = [_measurement(likelihood, couplings, name) for name in couplings]
    return {"channels": channels, "observations": observations, "measurements": measurements, "version": "1.0.0"}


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
    yields: list[Json] = [[root**2] * 2, [slope] * 2, [-slope, 0.0], [0.0, -slope]]
    samples: list[Json] = [
        {"name": label, "data": counts, "modifiers": [_normfactor(factor)] if factor else []}
        for label, counts, factor in zip(TIE_SAMPLES, yields, (None, coupling.name, *coupling.copies), strict=True)
    ]
    return {"name": name, "samples": samples}, {"name": name, "data": [root**2] * 2}


def _measurement(
    likelihood: StoredLikelihood, couplings: Mapping[str, _Coupling], poi: str, value: float | None = None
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


def _patchset(likelihood: StoredLikelihood, couplings: Mapping[str, _Coupling], spec: Json) -> Json:
    """Each patch leaves one measurement, with its coupling fixed at a point of that coupling's scan."""
    patches: list[Json] = []
    names = Identifiers()
    for name, coupling in couplings.items():
        low, high = np.clip(likelihood.couplings[name].scan, *coupling.bounds)
        for number, value in enumerate(np.linspace(low, high, SCAN_POINTS).tolist()):
            measurements = [_measurement(likelihood, couplings, name, value)]
            point: Json = {"name": f"{names(name)}_{number:02}", "values": [name, value]}
            patches.append(
                {"metadata": point, "patch": [{"op": "replace", "path": "/measurements", "value": measurements}]}
            )
    metadata: Json = {
        "description": f"Scan points for {likelihood.observable}. The observations are {DATA_LABELS[likelihood.data]}.",
        "digests": {"sha256": digest(spec)},
        "labels": ["coupling", "value"],
        "references": {"hepdata": "ins0000000"},  # the format requires a record, which an unpublished result lacks
    }
    return {"metadata": metadata, "patches": patches, "version": "1.0.0"}
