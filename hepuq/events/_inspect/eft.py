"""The `eft` section of a starter config. It is in force only where the file shows what its weights are."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from hepuq.core import InputError
from hepuq.events._eft import DEFAULT_TOLERANCE, EftBasis
from hepuq.events._formats.lhe import Lhe
from hepuq.events._formats.reweighting import Point, ReweightCard
from hepuq.events._inspect.survey import Survey, quoted, yaml_list, yaml_text
from hepuq.expressions import Array

_CP_ODD = re.compile(r"[tT]il|(im|Im|I)$")


@dataclass(frozen=True)
class _Form:
    key: str
    """`weights` or `ratios`."""
    generated: Point = field(default_factory=dict)
    doubt: str | None = None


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
        found = _Form("weights", doubt="Some of these weights are missing or not finite.")
    else:
        weights = np.stack(columns, axis=1)
        found = _form(survey, weights)
        found = replace(found, doubt=_why_not_polynomial(survey, weights) or found.doubt)
    parities = ", ".join(f"{yaml_text(name)}: {'odd' if _CP_ODD.search(name) else 'even'}" for name in names)
    lines = ["eft:" + f"  # {found.doubt}" * bool(found.doubt)]
    lines += [f"  {found.key}: {yaml_list(map(quoted, survey.points))}", "  points:"]
    lines += [f"    - {_written(point)}" for point in points]
    lines += [f"  parity: {{{parities}}}  # under CP, going by the names: check it"]
    if origin := {name: value for name, value in found.generated.items() if value and name in names}:
        lines += [f"generated_at: {_written(origin)}"]
    yield from (f"# {line}" if found.doubt else line for line in lines)


def _written(point: Point) -> str:
    return f"{{{', '.join(f'{yaml_text(name)}: {value!r}' for name, value in point.items())}}}"


def _form(survey: Survey, weights: Array) -> _Form:
    """At the point where the events were generated, a weight is the event's own and a ratio is 1."""
    if isinstance(survey.source, Lhe):
        return _Form("weights", ReweightCard.of(survey.source.header).generated)
    if survey.weight is None:
        return _Form("weights")
    nominal, points = survey.weight_values[:, None], list(survey.points.values())
    expected = {"weights": nominal, "ratios": np.ones_like(nominal)}
    for key, values in expected.items():
        same = np.isclose(weights, values, rtol=DEFAULT_TOLERANCE, atol=0).all(axis=0) & (len(weights) > 0)
        if same.any():
            return _Form(key, min(compress(points, np.ravel(same)), key=len))
    with suppress(InputError):
        # The Standard Model may be no listed point. Interpolating to it amplifies the rounding.
        sm = EftBasis.from_points(points).terms(weights)[:, :1]
        for key, values in expected.items():
            if np.abs(sm - values).sum() < 3 * DEFAULT_TOLERANCE * np.abs(values).sum():
                return _Form(key)
    size, nominal_size = (np.abs(each).sum() / max(each.size, 1) for each in (weights, nominal))
    absolute = (weights < 0).any() if (nominal < 0).any() else (size - np.sqrt(nominal_size)) * (nominal_size - 1) >= 0
    # CMSSW divides its `LHEWeight_*` by the event's own.
    key = "weights" if absolute and not all(name.startswith("LHEWeight_") for name in survey.points) else "ratios"
    return _Form(key, doubt=f"None is always 1 or {survey.weight}: check `{key}`, and give the sample `generated_at`.")


def _why_not_polynomial(survey: Survey, weights: Array) -> str | None:
    try:
        basis = EftBasis.from_points(list(survey.points.values()))
    except InputError as error:
        return error.message
    if len(weights) and (weights == weights[:, :1]).all():
        return "The weights are the same at all points."
    closes = (basis.misfit(weights) <= DEFAULT_TOLERANCE / 2 * len(weights)).all()
    return None if closes else "The weights are not quadratic in these parameters."
