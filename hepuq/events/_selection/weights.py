"""The weights of events before normalisation: as generated, at the Standard Model point, and by EFT term."""

from dataclasses import dataclass

import numpy as np

from hepuq.events._declarations.sample import Eft
from hepuq.events._objects.frame import Frame
from hepuq.events._selection.plan import SamplePlan
from hepuq.expressions import ABSENT, Array, Column, constant, flag
from hepuq.parameters import parse_monomial


@dataclass(frozen=True)
class Weights:
    plan: SamplePlan
    default: str | None
    """The weight that the file format implies."""

    @property
    def text(self) -> str | None:
        sample = self.plan.sample
        return sample.weight or (None if sample.is_collisions else self.default)

    @property
    def origin(self) -> Array:
        """The factor on each term at the point where the events were generated."""
        return self.plan.parametrisation.factors(self.plan.sample.generated_at)

    def generated(self, frame: Frame) -> Column:
        """The weight before any cut. It may be absent, but not for selected events."""
        eft = self.plan.sample.eft
        if self.text is not None:
            return frame.per_event(self.text, self.plan.key("weight"))
        if eft is not None and eft.ratios is None:
            return self._combined(frame, eft, self.origin)
        return constant(1.0, frame.size)

    def before_cuts(self, frame: Frame, generated: Array, factors: Array) -> Array:
        """The sum of the terms times these factors, without scale factors.

        Events that are not selected may lack their EFT weights, and then have the generated weight at every point.
        """
        if (eft := self.plan.sample.eft) is None:
            return generated
        found = self._combined(frame, eft, factors)
        weights = found.reals if eft.ratios is None else found.reals * generated
        return np.where(found.marked(ABSENT), self.plan.parametrisation.weight(factors) * generated, weights)

    def terms(self, frame: Frame) -> Array:
        """(events, monomials), with the scale factors."""
        eft = self.plan.sample.eft
        factor = np.ones(frame.size)
        if self.text is not None and (eft is None or eft.ratios is not None):
            factor = frame.numbers(self.text, self.plan.key("weight"))
        for name, text in self.plan.sample.scale_factors.items():
            factor = factor * frame.numbers(text, self.plan.key("scale_factors", name))
        return factor[:, None] if eft is None else factor[:, None] * self._polynomial(frame, eft)

    def _polynomial(self, frame: Frame, eft: Eft) -> Array:
        if eft.terms is None:
            return eft.basis.terms(self.at_points(frame, eft))
        return np.stack([frame.numbers(text, self.plan.key("eft", *key)) for text, key in _stored(frame, eft)], 1)

    def at_points(self, frame: Frame, eft: Eft) -> Array:
        return frame.matrix(getattr(eft, eft.form), len(eft.basis.design), self.plan.key("eft", eft.form))

    def _combined(self, frame: Frame, eft: Eft, factors: Array) -> Column:
        """One value of the polynomial. Only the stored weights that it needs are evaluated."""
        shares = factors if eft.terms is not None else eft.basis.shares(factors)
        total, absent = np.zeros(frame.size), np.zeros(frame.size, bool)
        for share, (text, key) in zip(shares, _stored(frame, eft), strict=True):
            if share:
                values = frame.per_event(text, self.plan.key("eft", *key))
                absent |= values.marked(ABSENT)
                total += share * np.where(absent, 0.0, values.reals)
        return Column(total, flaws=flag(absent, ABSENT))


def _stored(frame: Frame, eft: Eft) -> list[tuple[str, tuple[str, ...]]]:
    """The expression of each term or of each point, with its key under `eft`."""
    if eft.terms is not None:
        names = {parse_monomial(name): name for name in eft.terms}
        return [(eft.terms[names[monomial]], ("terms", names[monomial])) for monomial in eft.monomials]
    given = getattr(eft, eft.form)
    if isinstance(given, str):
        return [(f"({given})[{index}]", (eft.form,)) for index in range(len(eft.basis.design))]
    return [(frame.quoted(text), (eft.form,)) for text in given]
