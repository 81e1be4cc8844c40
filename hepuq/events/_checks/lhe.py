"""What the headers of a sample's LHE files say of it."""

import re

from hepuq.core import InputError
from hepuq.events._formats.lhe import Lhe
from hepuq.events._formats.lhe_header import ReweightCard
from hepuq.events._formats.source import Source
from hepuq.events._objects.vocabulary import blamed
from hepuq.events._selection.parts import Logbook
from hepuq.events._selection.plan import SamplePlan

_SHOWN_POINTS = 12


def check_header(source: Source, plan: SamplePlan) -> None:
    """Before a file's events are read."""
    if not isinstance(source, Lhe) and plan.sample.cross_section == "file":
        raise InputError(f"Only LHE files state one. Give it in pb for {source.path}.", plan.key("cross_section"))
    if not isinstance(source, Lhe) or (eft := plan.sample.eft) is None or eft.points is None:
        return
    stated, given = ReweightCard.of(source.header), eft.ratios or eft.weights or []
    ids = [each for text in ([given] if isinstance(given, str) else given) for each in _weight_ids(source, text)]
    if len(ids) != len(eft.points):
        return
    known = [(name, point) for name, point in zip(ids, eft.points, strict=True) if name in stated.points]
    if any(point for _, point in known) and stated.contradicts([name for name, _ in known], [p for _, p in known]):
        listed = stated.listed
        points = "; ".join(f"{name} at {listed[name]}".replace("'", "") for name, _ in known[:_SHOWN_POINTS])
        raise InputError(
            f"These points contradict the header of {source.path}, which has {points}"
            f"{' and so on' * (len(known) > _SHOWN_POINTS)}. List its values, as `hepuq inspect --config` does. A "
            "coefficient with another normalisation needs a name of its own.",
            plan.key("eft", "points"),
        )


def _weight_ids(source: Lhe, text: str) -> list[str]:
    """The weights that an expression stands for. One that mixes several, or has none, stands for an unknown one."""
    lists = {"LHEReweightingWeight": source.header.reweighted, "LHEWeights": source.weight_ids}
    found = []
    for quoted, plain, index in re.findall(r"(?:`([^`]*)`|\b([^\W\d]\w*))(?:\[([^\]]*)\])?", text):
        name = quoted or plain
        if name in lists and (ends := re.fullmatch(r"(?:(\d+)|(\d*):(\d*))?", index.replace(" ", ""))):
            start, stop = ends[1] or ends[2], int(ends[1]) + 1 if ends[1] else ends[3]
            found.append(lists[name][int(start or 0) : int(stop) if stop else None])
        elif name in source.weight_ids:
            found.append([name])
    # In a ratio, the weight that it is taken to comes last.
    return found[0] if len(found) == 1 or (len(found) == 2 and re.fullmatch(r"[^-+*/]+/[^-+*/]+", text)) else [""]


def note_header(source: Source, plan: SamplePlan, log: Logbook) -> None:
    """After a file's events are read."""
    if not isinstance(source, Lhe) or plan.sample.cross_section != "file":
        return
    with blamed(plan.key("cross_section")):
        stated = log.cross_section = source.cross_section()
    name, total = (plan.sample.weight or "").strip("` "), log.total("generated")[0]
    if name in source.weight_ids and abs(total - source.sums.total) > 1e-3 * source.sums.sizes:
        raise InputError(
            f"{source.path} states {stated.value:.6g} pb for its event weights, which add up to "
            f"{source.sums.total:.6g}, but the weights '{name}' add up to {total:.6g}. Give the `cross_section` that "
            "you mean in pb, with `sum_of_weights: events`.",
            plan.key("cross_section"),
        )
