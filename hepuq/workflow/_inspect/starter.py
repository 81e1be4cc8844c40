"""`hepuq inspect --config`: a starter config. What the file cannot tell is left as a comment, and never guessed."""

import re
from collections.abc import Iterator

import numpy as np

from hepuq._errors import InputError
from hepuq.events._eft import DEFAULT_TOLERANCE, EftBasis
from hepuq.events._lhe import Lhe
from hepuq.events._survey import Found, Survey, quoted
from hepuq.workflow._inspect.quoting import yaml_list, yaml_text
from hepuq.workflow._inspect.systematics import systematics_lines

_CP_ODD = re.compile(r"[tT]il|(im|Im|I)$")


def starter_lines(survey: Survey) -> Iterator[str]:
    yield f"# {survey.kind}, {survey.entries} events. Try it with: hepuq cutflow THIS_FILE"
    yield "version: 1"
    if not survey.is_data:
        yield "# luminosity: 138  # fb^-1; needed with a cross section"
    yield from ("", "samples:", f"  {'collisions' if survey.is_data else 'sample'}:")
    yield from (f"    {line}" for line in _sample(survey))
    yield from _objects(survey)
    yield from _selection(survey)
    yield from systematics_lines(survey)


def _sample(survey: Survey) -> Iterator[str]:
    yield f"files: {yaml_text(survey.source.path)}  # a path, glob, URL or list"
    if survey.tree:
        yield f"tree: {yaml_text(survey.tree)}"
    if survey.units != "GeV":
        yield f"units: {survey.units}  # judging by the median pT"
    if survey.is_data:
        yield "data: true  # it has no generator weights"
        return
    yield f"weight: {yaml_text(survey.weight)}" if survey.weight else "# data: true  # if this is collision data"
    if isinstance(survey.source, Lhe):
        yield f"# cross_section: file  # about {survey.source.cross_section():.4g} pb; normalises to the luminosity"
    else:
        yield "# cross_section: 1.0  # pb; without it, weights are used as they stand"
        if survey.file.generated_weight() is None:
            yield "# sum_of_weights: events  # right if nothing was cut before; otherwise give the number"
        else:
            yield "# sum_of_weights: runs  # right for a skim; for a truncated copy use events"
    yield from _eft(survey)


def _eft(survey: Survey) -> Iterator[str]:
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
    parities = ", ".join(f"{name}: {'odd' if _CP_ODD.search(name) else 'even'}" for name in names)
    lines = ["eft:", f"  weights: {yaml_list(survey.points)}", "  points:"]
    lines += [f"    - {{{', '.join(f'{name}: {value!r}' for name, value in point.items())}}}" for point in points]
    lines += [f"  parity: {{{parities}}}  # under CP, going by the names: check it"]
    problem = _why_not_polynomial(survey)
    yield from lines if problem is None else [f"# {line}" for line in [problem, *lines]]


def _why_not_polynomial(survey: Survey) -> str | None:
    try:
        basis = EftBasis.from_points(list(survey.points.values()))
    except InputError as error:
        return error.message
    columns = [column.reals for name in survey.points if (column := survey.column(name)) and not column.lists]
    if len(columns) < len(survey.points):
        return "Some of these weights are missing or not finite."
    weights = np.stack(columns, axis=1)
    closes = (basis.misfit(weights) <= DEFAULT_TOLERANCE / 2 * len(weights)).all()
    return None if closes else "The weights are not quadratic in these parameters."


def _objects(survey: Survey) -> Iterator[str]:
    if survey.objects:
        yield from ("", "objects:  # in GeV, ordered by pT; add cuts such as `where: pt > 25 && abs(eta) < 2.5`")
    for name, found in survey.objects.items():
        yield from _object(name, found)
    used = {source for found in survey.objects.values() for source in found.declaration.sources}
    if others := [name for name in survey.collections if quoted(name) not in used]:
        yield f"  # Other collections: {', '.join(others)}"


def _object(name: str, found: Found) -> Iterator[str]:
    sources = found.declaration.sources
    if sources:
        origin = yaml_text(sources[0]) if len(sources) == 1 else yaml_list(sources)
        yield f"  {yaml_text(name)}: {{from: {origin}}}" + (
            "" if found.single else f"  # {found.per_event:.2g} per event"
        )
    else:
        yield from (f"  {yaml_text(name)}:", "    fields:")
        yield from (f"      {field}: {yaml_list(branches)}" for field, branches in found.declaration.fields.items())


def _selection(survey: Survey) -> Iterator[str]:
    common = [name for name, found in survey.objects.items() if not found.single and found.per_event]
    if not common:
        yield from ("", "# selection:  # named cuts, in order", "#   a cut: some_branch > 20")
        return
    name = max(common, key=lambda name: min(survey.objects[name].per_event, 1.0))
    yield from ("", "selection:  # named cuts, in order", f"  at least one {name}: count({name}) >= 1")
    yield from ("", "observables:", f"  leading_{name}_pt:", f"    expression: {name}[0].pt")
