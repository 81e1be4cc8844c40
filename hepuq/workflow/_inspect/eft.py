"""The `eft` section of a starter config. It is in force only where the file shows what its weights are."""

import re
from collections.abc import Iterator

import numpy as np

from hepuq._errors import InputError
from hepuq.events._column import Array
from hepuq.events._eft import DEFAULT_TOLERANCE, EftBasis
from hepuq.events._lhe import Lhe
from hepuq.events._survey import Survey, quoted
from hepuq.workflow._inspect.quoting import yaml_list, yaml_text

_CP_ODD = re.compile(r"[tT]il|(im|Im|I)$")


def eft_lines(survey: Survey) -> Iterator[str]:
    if survey.points:
        yield from _known_points(survey)
        return
    for form, branch in (("ratios", "LHEReweightingWeight"), ("weights", "WeightLHEF.Weight")):
        if length := survey.length(branch):
            yield f"# eft:  # the file does not say at which {length} points these are: list them in order"
            yield f"#   {form}: {branch}"
            yield "#   points: [{}, {cOdd: 1}, {cOdd: -1}]"
            yield "#   parity: {cOdd: odd}"


def _known_points(survey: Survey) -> Iterator[str]:
    points = list(survey.points.values())
    names = sorted({name for point in points for name in point})
    columns = [column.reals for name in survey.points if (column := survey.column(name)) and not column.lists]
    if len(columns) < len(points):
        form, problem = "weights", "Some of these weights are missing or not finite."
    else:
        weights = np.stack(columns, axis=1)
        form, doubt = _form(survey, weights)
        problem = _why_not_polynomial(survey, weights) or doubt
    parities = ", ".join(f"{yaml_text(name)}: {'odd' if _CP_ODD.search(name) else 'even'}" for name in names)
    lines = ["eft:", f"  {form}: {yaml_list(map(quoted, survey.points))}", "  points:"]
    lines += [f"    - {_written(point)}" for point in points]
    lines += [f"  parity: {{{parities}}}  # under CP, going by the names: check it"]
    yield from lines if problem is None else [f"# {line}" for line in [f"{lines[0]}  # {problem}", *lines[1:]]]


def _written(point: dict[str, float]) -> str:
    return f"{{{', '.join(f'{yaml_text(name)}: {value!r}' for name, value in point.items())}}}"


def _form(survey: Survey, weights: Array) -> tuple[str, str | None]:
    """Whether they are `weights` or `ratios`, and why that is in doubt. The generated point tells, if it is there."""
    nominal = survey.weight_values[:, None]
    if isinstance(survey.source, Lhe) or survey.weight is None or _has_column(weights, nominal):
        return "weights", None
    # CMSSW divides its `LHEWeight_*` by the event's own.
    if _has_column(weights, np.ones_like(nominal)) or all(name.startswith("LHEWeight_") for name in survey.points):
        return "ratios", None
    size, nominal_size = np.median(np.abs(weights)), np.median(np.abs(nominal))
    absolute = (weights < 0).any() if (nominal < 0).any() else (size - np.sqrt(nominal_size)) * (nominal_size - 1) >= 0
    doubt = f"None is 1 or {survey.weight} throughout. Check that they are EFT weights, and `weights` or `ratios`."
    return "weights" if absolute else "ratios", doubt


def _has_column(weights: Array, values: Array) -> bool:
    return len(weights) > 0 and bool(np.isclose(weights, values, rtol=DEFAULT_TOLERANCE, atol=0).all(axis=0).any())


def _why_not_polynomial(survey: Survey, weights: Array) -> str | None:
    try:
        basis = EftBasis.from_points(list(survey.points.values()))
    except InputError as error:
        return error.message
    if len(weights) and (weights == weights[:, :1]).all():
        return "The weights are the same at all points."
    closes = (basis.misfit(weights) <= DEFAULT_TOLERANCE / 2 * len(weights)).all()
    return None if closes else "The weights are not quadratic in these parameters."
