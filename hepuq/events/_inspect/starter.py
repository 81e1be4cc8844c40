"""`hepuq inspect --config`: a starter config. What the file cannot tell is left as a comment, and never guessed."""

import re
from collections.abc import Iterator

from hepuq.events._formats.lhe import Lhe
from hepuq.events._inspect.eft import eft_lines
from hepuq.events._inspect.survey import Found, Survey, quoted, yaml_list, yaml_text
from hepuq.events._pdf_sets import pdf_ids, pdf_rule

_MOST_NAMES = 12
_SOFTEST_MEV = 200
# Without the variations in opposite directions. Some samples do not store the nominal weight.
_SEVEN_POINT = {9: [0, 1, 3, 5, 7, 8], 8: [0, 1, 3, 4, 6, 7]}
_TOTAL = "cross_section: varies}  # or fixed, for the acceptance alone"


def starter_lines(survey: Survey) -> Iterator[str]:
    yield f"# {survey.kind}, {survey.entries} events. Try it with: hepuq cutflow THIS_FILE"
    yield "version: 1"
    if not survey.is_data:
        yield "# luminosity: 138  # fb^-1; needed with a cross section"
    yield from ("", "samples:", f"  {'collisions' if survey.is_data else 'sample'}:")
    yield from (f"    {line}" for line in _sample(survey))
    yield from _objects(survey)
    yield from _selection(survey)
    yield from _systematics(survey)


def _sample(survey: Survey) -> Iterator[str]:
    yield f"files: {yaml_text(survey.source.path)}  # a path, glob, URL or list"
    if survey.tree:
        others = survey.candidates[1:]
        yield f"tree: {yaml_text(survey.tree)}" + f"  # or: {_some(others)}" * bool(others)
    if survey.units != "GeV":
        yield f"units: {survey.units}  # judging by the median pT"
    elif any(found.unit == "MeV" for found in survey.objects.values()):
        yield "units: GeV  # as in every LHE file"
    if survey.is_data:
        yield "data: true  # it has no generator weights"
        return
    if survey.weight is None:
        yield "# data: true  # if this is collision data"
    elif (survey.weight_values == 1).all():
        yield f"weight: {yaml_text(survey.weight)}  # for collision data, write `data: true` in its place"
    else:
        yield f"weight: {yaml_text(survey.weight)}"
    if others := survey.other_weights:
        yield f"# Not used, but named like weights: {_some(others)}. Factors go under `scale_factors`."
    yield from _lhe_cross_section(survey, survey.source) if isinstance(survey.source, Lhe) else _cross_section(survey)
    yield from eft_lines(survey)


def _some(names: list[str]) -> str:
    return ", ".join(map(yaml_text, names[:_MOST_NAMES])) + " and more" * (len(names) > _MOST_NAMES)


def _cross_section(survey: Survey) -> Iterator[str]:
    yield "# cross_section: 1.0  # pb; without it, weights are used as they stand"
    if survey.file.generated_weight() is not None:
        yield "# sum_of_weights: runs  # right for a skim; for a truncated copy use events"
    elif total := survey.recorded_weight:
        yield f"# sum_of_weights: {total!r}  # from the tree sumWeights of this file alone; add those of any others"
    else:
        yield "# sum_of_weights: events  # right if nothing was cut before; otherwise give the number"


def _lhe_cross_section(survey: Survey, source: Lhe) -> Iterator[str]:
    if isinstance(found := survey.cross_section, str):
        why = "after jet merging" if source.header.merging else "the file has none that can be trusted"
        yield from (f"# cross_section: 1.0  # pb; {why}", "# sum_of_weights: events")
    else:
        yield f"# cross_section: file  # about {found:.4g} pb; normalises to the luminosity"


def _objects(survey: Survey) -> Iterator[str]:
    if survey.objects:
        yield from ("", "objects:  # in GeV, ordered by pT; add cuts such as `where: pt > 25 && abs(eta) < 2.5`")
    for name, found in survey.objects.items():
        if _in_other_unit(survey, found):
            yield f"  # Left out: {name}, whose median pT of {found.median_pt:.3g} cannot be in MeV."
        else:
            yield from _object(name, found)
    used = {source for found in survey.objects.values() for source in found.declaration.sources}
    if others := [name for name in survey.collections if quoted(name) not in used]:
        yield f"  # Other collections: {', '.join(others)}"


def _in_other_unit(survey: Survey, found: Found) -> bool:
    return survey.units == "MeV" and 0 < found.median_pt < _SOFTEST_MEV


def _object(name: str, found: Found) -> Iterator[str]:
    sources = found.declaration.sources
    if sources:
        origin = yaml_text(sources[0]) if len(sources) == 1 else yaml_list(sources)
        note = "" if found.single else f"  # {found.per_event:.2g} per event"
        yield f"  {yaml_text(name)}: {{from: {origin}}}{note}"
    else:
        yield from (f"  {yaml_text(name)}:", "    fields:")
        yield from (f"      {field}: {yaml_list(branches)}" for field, branches in found.declaration.fields.items())


def _selection(survey: Survey) -> Iterator[str]:
    common = [name for name, found in survey.objects.items() if not found.single and found.per_event]
    common = [name for name in common if not _in_other_unit(survey, survey.objects[name])]
    if not common:
        yield from ("", "# selection:  # named cuts, in order", "#   a cut: some_branch > 20")
        return
    name = max(common, key=lambda name: min(survey.objects[name].per_event, 1.0))
    yield from ("", "selection:  # named cuts, in order", f"  at least one {name}: count({name}) >= 1")
    yield from ("", "observables:", f"  leading_{name}_pt:", f"    expression: {name}[0].pt")


def _systematics(survey: Survey) -> Iterator[str]:
    if survey.is_data:
        return
    yield from ("", "# systematics:", "#   lumi: {normalization: 1.016}")
    if members := _SEVEN_POINT.get(length := survey.length("LHEScaleWeight")):
        yield f"#   scale: {{envelope: {{factors: LHEScaleWeight, length: {length}, members: {members}}}, {_TOTAL}"
    if (length := survey.length("LHEPdfWeight")) > 1:
        rule = pdf_rule(pdf_ids(survey.source, "LHEPdfWeight"))
        if rule is None:
            yield "#   # The PDF set is not known. Add `combine: hessian`, `paired` or `replicas`, as its authors say."
        combine = f", combine: {rule.combine}" if rule else ""
        yield f"#   pdf: {{envelope: {{factors: LHEPdfWeight, length: {length}{combine}}}, {_TOTAL}"
    if isinstance(survey.source, Lhe) and (scales := _scale_weights(survey.source)):
        yield f"#   scale: {{envelope: {{factors: {yaml_list(scales)}, divide_by: genWeight}}}}"


def _scale_weights(source: Lhe) -> list[str]:
    """Those that vary the two scales alone, and not in opposite directions."""
    factor = re.compile(r"mu[rf]=\s*(\d+\.?\d*(?:e[-+]?\d+)?)", re.I)
    scales = {
        name: factor.findall(text) for name, text in source.header.weights.items() if "dyn_scale_choice" not in text
    }
    return [name for name, found in scales.items() if found and {*map(float, found)} not in ({1.0}, {0.5, 2.0})]
