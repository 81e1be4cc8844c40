"""The systematics that a starter config suggests."""

import re
from collections.abc import Iterator

from hepuq.events._lhe import Lhe
from hepuq.events._survey import Survey
from hepuq.workflow._inspect.quoting import yaml_list


def systematics_lines(survey: Survey) -> Iterator[str]:
    if survey.is_data:
        return
    yield from ("", "# systematics:", "#   lumi: {normalization: 1.016}")
    if survey.length("LHEScaleWeight") == 9:
        yield "#   scale: {envelope: {factors: LHEScaleWeight, length: 9, members: [0, 1, 3, 5, 7, 8]}}"
    if length := survey.length("LHEPdfWeight"):
        yield f"#   pdf: {{envelope: {{factors: LHEPdfWeight, length: {length}, combine: hessian}}}}  # or replicas"
    if isinstance(survey.source, Lhe) and (scales := _scale_weights(survey.source)):
        yield f"#   scale: {{envelope: {{factors: {yaml_list(scales)}, divide_by: genWeight}}}}"


def _scale_weights(source: Lhe) -> list[str]:
    """Those that vary the two scales alone, and not in opposite directions."""
    factor = re.compile(r"mu[rf]=\s*(\d+\.?\d*(?:e[-+]?\d+)?)", re.I)
    scales = {
        name: factor.findall(text) for name, text in source.header.weights.items() if "dyn_scale_choice" not in text
    }
    return [name for name, found in scales.items() if found and {*map(float, found)} not in ({1.0}, {0.5, 2.0})]
