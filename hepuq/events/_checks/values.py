"""Stored values that cannot mean what the config takes them for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hepuq.core import InputError
from hepuq.events._checks.placeholders import Placeholders, check_placeholders
from hepuq.events._checks.units import FirstValues, check_units, magnitudes, refuse_second_conversion
from hepuq.events._checks.uses import Uses
from hepuq.events._objects.building import dropped_branch
from hepuq.events._objects.frame import Frame, NoEvents
from hepuq.events._selection.cuts import id_branches
from hepuq.events._selection.parts import Logbook
from hepuq.events._selection.plan import SamplePlan
from hepuq.expressions import names_in, objects


@dataclass
class ValuesLogbook(Logbook):
    """With a record of the stored values of a tree, which are judged when all parts of the sample are read."""

    placeholders: Placeholders | None = None
    first: list[FirstValues] = field(default_factory=list)
    """Of all events, and then of the selected ones if some are blind."""

    def notice(self, whole: Frame, kept: Frame, plan: SamplePlan) -> None:
        """Look at a chunk, after all that the analysis reads of it. Every declared object is built, used or not."""
        if self.placeholders is None:
            uses = _uses(whole, kept, plan)
            _refuse_dropped_fields(whole, uses)
            refuse_second_conversion(plan, uses)
            ignored = {*id_branches(whole, plan), *names_in(plan.sample.weight or "1")}
            self.placeholders = Placeholders(whole.branches.path)
            self.first = [FirstValues.of(whole, uses, ignored) for _ in range(2 if plan.blind else 1)]
        self.placeholders.add(whole, plan)
        for first, frame in zip(self.first, (whole, kept), strict=False):
            first.add(frame)


def _uses(whole: Frame, kept: Frame, plan: SamplePlan) -> Uses:
    uses = Uses(whole)
    for name, declaration in whole.vocabulary.objects.items():
        with suppress(NoEvents):
            built = objects(kept.named(name))
            for declared in declaration.fields:
                built[declared]
            if declaration.where:
                uses.add(declaration.where, (*declaration.key, "where"), inside=(name, built))
    for text, key in plan.cuts.values():
        uses.add(text, key)
    for name, text in plan.regions.items():
        uses.add(text, ("regions", name, "where"))
    for wanted in plan.request.values:
        uses.add(wanted.expression, wanted.key)
    for name, inputs in plan.request.inputs.items():
        for feature in inputs.features:
            uses.add(feature.name, ("observables", name))
    for name, text in plan.sample.scale_factors.items():
        uses.add(text, plan.key("scale_factors", name), scaled=False)
    return uses


def _refuse_dropped_fields(frame: Frame, uses: Uses) -> None:
    for quantity, key in uses.named.items():
        if quantity.owner and (branch := dropped_branch(frame, quantity.owner, quantity.name)):
            raise InputError(
                f"'{quantity.owner}' is taken to be transverse, so `{quantity}` ignores the stored '{branch}'. Use "
                f"that branch, or map eta or pz under the object's `fields`; `fields: {{eta: 0}}` keeps it transverse.",
                key,
            )


def check_values(plan: SamplePlan, logs: Sequence[Logbook]) -> dict[str, float]:
    """Judge what was noticed in all parts of a sample. Returns the typical sizes to compare with other samples."""
    seen = [log for log in logs if isinstance(log, ValuesLogbook) and log.first]
    check_placeholders(plan, [log.placeholders for log in seen if log.placeholders])
    check_units(plan, [log.first[0] for log in seen])
    return magnitudes([log.first[-1] for log in seen])
