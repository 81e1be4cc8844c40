"""The likelihood that a finished run fitted, rebuilt from its results.json."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hepuq.config import Config
from hepuq.core import InputError, suggest, warn
from hepuq.export._names import Identifiers
from hepuq.frequentist import Data, Model, Scan
from hepuq.inference import Inference, Problem, Region, regions
from hepuq.parameters import Monomial
from hepuq.templates import FitTemplates

_SCAN_LEVEL = 9.0  # three standard deviations
_DATA_LABELS = {
    "observed": "collision data",
    "injected": "pseudo-data with injected couplings (Asimov data, unless fluctuated), not collisions",
    "expected": "Asimov data for couplings of 0, not collisions",
}


@dataclass(frozen=True)
class Likelihood:
    """One observable's model in all the measured couplings, with quadratic terms, and its headline data."""

    observable: str
    model: Model
    data: Data
    kind: str
    regions: tuple[Region, ...]
    ranges: Mapping[str, tuple[float, float]]
    """For each coupling, a range worth scanning, whether the others are 0 or profiled."""
    errors: Mapping[str, float]
    """For each coupling, half the length of its shortest 1 sigma segment when the others are 0."""

    @property
    def data_label(self) -> str:
        """What the counts are."""
        return _DATA_LABELS[self.kind]

    @property
    def monomials(self) -> list[Monomial]:
        """All but the Standard Model's."""
        return list(dict.fromkeys(term.monomial for region in self.regions for term in region.terms if term.monomial))


def templates_of(results: Mapping[str, Any], observable: str | None) -> list[FitTemplates]:
    """The histograms of every fitted observable, or of the one that is named."""
    found = {stored["observable"]: FitTemplates.from_json(stored) for stored in results.get("templates", [])}
    if observable is None:
        return list(found.values())
    if observable not in found:
        hint = suggest(observable, found) or f" It fitted: {', '.join(found) or 'nothing'}."
        raise InputError(f"The run did not fit {observable!r}.{hint}")
    return [found[observable]]


def likelihoods_at(
    results: Mapping[str, Any], path: Path, suffix: str, observable: str | None
) -> Iterator[tuple[Likelihood, Path]]:
    """Each likelihood and its file: the first at `path` if that has the suffix, or else all in that folder."""
    templates, names = templates_of(results, observable), Identifiers()
    if not templates:
        raise InputError("The run fitted nothing, so it has no likelihood. Add `inference` to its config.")
    if path.suffix != suffix:
        yield from ((_rebuilt(results, binned), path / f"{names(binned.observable)}{suffix}") for binned in templates)
        return
    if len(templates) > 1:
        warn(f"{path.name} holds '{templates[0].observable}'. For the others, give --observable or a folder.")
    yield _rebuilt(results, templates[0]), path


def _rebuilt(results: Mapping[str, Any], binned: FitTemplates) -> Likelihood:
    # The rest of the config names event files and hooks, which may be gone and must not run.
    options = Inference.model_validate(results["config"]["inference"])
    config = Config.model_construct(samples={}, seed=results["config"]["seed"], inference=options)
    problem = Problem(config, binned, options.parameters[0], "quadratic", "profiled")
    kind, data = next(iter(problem.datasets.items()))
    ranges, errors = {}, {}
    for name in options.parameters:
        scans = [_scan(Problem(config, binned, name, "quadratic"))]
        scans += [_scan(replace(problem, parameter=name))] if len(options.parameters) > 1 else []
        ends = np.ravel([segment for scan in scans for segment in scan.below(_SCAN_LEVEL) or [scan.limits]])
        ranges[name] = float(ends.min()), float(ends.max())
        errors[name] = float(np.diff(scans[0].below(1.0) or [ranges[name]]).min() / 2)
    return Likelihood(binned.observable, problem.model, data, kind, regions(problem), ranges, errors)


def _scan(problem: Problem) -> Scan:
    return Scan(problem.model, next(iter(problem.datasets.values())), problem.parameter, problem.scan)
