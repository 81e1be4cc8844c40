"""The weights of events before normalisation: nominal, by EFT term, and under systematics."""

from dataclasses import dataclass

import numpy as np

from hepuq.events._column import Array, Column, constant
from hepuq.events._eft import parse_monomial
from hepuq.events._frame import Frame
from hepuq.workflow._reading.recipe import Recipe
from hepuq.workflow.config._sample import Eft


@dataclass(frozen=True)
class Weights:
    recipe: Recipe
    default: str | None
    """The weight that the file format implies."""

    @property
    def _text(self) -> str | None:
        sample = self.recipe.sample
        return sample.weight or (None if sample.is_collisions else self.default)

    def generated(self, frame: Frame) -> Column:
        """The weight before any cut. It may be absent, but not for selected events."""
        eft = self.recipe.sample.eft
        if self._text is not None:
            return frame.per_event(self._text, self.recipe.key("weight"))
        if eft is not None and eft.ratios is None:
            return Column(self._polynomial(frame, eft)[:, 0])
        return constant(1.0, frame.size)

    def terms(self, frame: Frame) -> Array:
        """(events, monomials), with the scale factors."""
        eft = self.recipe.sample.eft
        factor = np.ones(frame.size)
        if self._text is not None and (eft is None or eft.ratios is not None):
            factor = frame.numbers(self._text, self.recipe.key("weight"))
        for name, text in self.recipe.sample.scale_factors.items():
            factor = factor * frame.numbers(text, self.recipe.key("scale_factors", name))
        return factor[:, None] if eft is None else factor[:, None] * self._polynomial(frame, eft)

    def _polynomial(self, frame: Frame, eft: Eft) -> Array:
        if eft.terms is None:
            return eft.basis.terms(self._at_points(frame, eft))
        by_monomial = {parse_monomial(name): name for name in eft.terms}
        names = [by_monomial[monomial] for monomial in eft.monomials]
        return np.stack([frame.numbers(eft.terms[name], self.recipe.key("eft", "terms", name)) for name in names], 1)

    def _at_points(self, frame: Frame, eft: Eft) -> Array:
        form = "weights" if eft.ratios is None else "ratios"
        return frame.matrix(getattr(eft, form), len(eft.basis.design), self.recipe.key("eft", form))

    def misfit(self, frame: Frame) -> Array:
        eft = self.recipe.sample.eft
        return np.zeros(1) if eft is None or eft.terms is not None else eft.basis.misfit(self._at_points(frame, eft))
