"""The likelihood that a run stores for each observable."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hepuq.core import InputError
from hepuq.frequentist import Scan
from hepuq.inference._options import Inference
from hepuq.inference._problem import Problem, problems
from hepuq.results import ControlFitRecord, CouplingRecord, LikelihoodRecord
from hepuq.templates import FitTemplates

_SCAN_LEVEL = 9.0  # three standard deviations
_FEW_COUPLINGS = 3  # each is scanned with all the others free


def likelihood_records(
    options: Inference, fitted: Sequence[FitTemplates], *, seed: int, control_fits: Sequence[ControlFitRecord] = ()
) -> list[LikelihoodRecord]:
    """Those that cost a run next to nothing: unless it fits many couplings one by one, that is all of them."""
    records = []
    for templates in fitted if options.joint or len(options.parameters) <= _FEW_COUPLINGS else ():
        with suppress(InputError):  # a joint model that the run did not ask for must not stop it
            records.append(likelihood_record(options, templates, seed=seed, control_fits=control_fits))
    return records


def likelihood_record(
    options: Inference,
    templates: FitTemplates,
    *,
    seed: int,
    control_fits: Sequence[ControlFitRecord] = (),
    flat_asymmetry: bool = False,
) -> LikelihoodRecord:
    """One observable's likelihood in all the measured parameters. Free parameters follow the `control_fits`."""
    first = next(problems(options, [templates], seed, control_fits))
    # Another tool gets the counts alone. With auxiliary measurements of 0, Asimov counts need nuisances of 0.
    free = {name: value for name, value in first.expected_at.items() if name in first.parametrisation.declared}
    joint = replace(first, others="profiled", flat_asymmetry=flat_asymmetry, expected_at=free)
    kind, data = next(iter(joint.datasets.items()))
    couplings = {name: _coupling(joint, name) for name in joint.couplings}
    nuisances = dict(joint.likelihood.nuisances)
    floating = {name: _record(joint, [Scan(joint.model, data, name)], name) for name in joint.likelihood.floating}
    return LikelihoodRecord(templates.observable, couplings, nuisances, joint.asymmetries, kind, data.counts, floating)


def _coupling(joint: Problem, name: str) -> CouplingRecord:
    asked = [joint.about(name), *([replace(joint, parameter=name, others="fixed")] if len(joint.couplings) > 1 else [])]
    scans = [Scan(each.model, next(iter(each.datasets.values())), name, each.scan) for each in asked[::-1]]
    return _record(joint, scans, name)


def _record(joint: Problem, scans: Sequence[Scan], name: str) -> CouplingRecord:
    ends = np.ravel([segment for scan in scans for segment in scan.below(_SCAN_LEVEL) or [scan.limits]])
    reach = float(ends.min()), float(ends.max())
    error = float(np.diff(scans[0].below(1.0) or [reach]).min() / 2)
    return CouplingRecord(tuple(joint.model.bounds[joint.model.index(name)].tolist()), reach, error)
