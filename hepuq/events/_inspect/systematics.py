"""The systematics that a starter config suggests."""

import re
from collections.abc import Iterator

from hepuq.events._formats.lhe import Lhe
from hepuq.events._inspect.quoting import yaml_list
from hepuq.events._inspect.survey import Survey
from hepuq.events._pdf_sets import pdf_ids, pdf_rule

# Without the variations in opposite directions. Some samples do not store the nominal weight.
_SEVEN_POINT = {9: [0, 1, 3, 5, 7, 8], 8: [0, 1, 3, 4, 6, 7]}
_TOTAL = "cross_section: varies}  # or fixed, for the acceptance alone"


def systematics_lines(survey: Survey) -> Iterator[str]:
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
