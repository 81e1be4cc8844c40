"""Signed histograms from which a likelihood in EFT coefficients is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hepuq.parameters import Monomial, Parametrisation


@dataclass(frozen=True)
class Template:
    """The yield per bin that multiplies one monomial, for samples that share their systematics. It may be negative."""

    name: str
    """The process, made unique when its samples differ in their normalisation systematics."""
    monomial: Monomial
    yields: NDArray[np.float64]
    shapes: Mapping[str, tuple[NDArray[np.float64], NDArray[np.float64]]] = field(default_factory=dict)
    """The yields at +1 and -1 standard deviations of each nuisance."""
    normalizations: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The factors at +1 and -1 standard deviations of each nuisance."""

    @property
    def parametrisation(self) -> Parametrisation:
        """Its one term."""
        return Parametrisation((self.monomial,))


@dataclass(frozen=True)
class Channel:
    """One histogram in the fit: the prediction in a bin is the sum over templates of monomial times yield."""

    name: str
    templates: tuple[Template, ...]
    monomials: tuple[Monomial, ...]
    """Every monomial among the templates, `()` first. This is the order of `covariance`."""
    covariance: NDArray[np.float64]
    """(bins, monomials, monomials): the simulation covariance of the summed templates within each bin."""
    signs: NDArray[np.int64]
    """For an odd observable, the sign of its values in each bin (0 for an even bin). Otherwise all zero."""
    mirror: NDArray[np.int64]
    """Each bin's mirror bin when the templates were symmetrised, otherwise the bin itself.

    Mirror bins were filled from the same events, so their simulation errors are one fluctuation: the same for an even
    monomial and opposite for an odd one.
    """
    odd: tuple[Monomial, ...] = ()
    """The monomials with an odd number of CP-odd coefficients."""
    observed: NDArray[np.float64] | None = None
    """Collision data, unless there is none or it is blind."""

    @property
    def parametrisation(self) -> Parametrisation:
        """The terms, in the order of `yields` and `covariance`."""
        return Parametrisation(self.monomials, odd_terms=self.odd)

    @property
    def yields(self) -> NDArray[np.float64]:
        """(bins, terms): the summed templates."""
        return np.array([self.total(monomial) for monomial in self.monomials]).T

    @property
    def nominal_templates(self) -> list[Template]:
        """Those that contribute at the nominal point: the Standard Model's, one for each process."""
        return [template for template in self.templates if template.parametrisation.nominal.any()]

    @property
    def symmetrised(self) -> bool:
        return bool((self.mirror != np.arange(len(self.mirror))).any())

    def total(self, monomial: Monomial = ()) -> NDArray[np.float64]:
        """The summed templates of one monomial."""
        return sum((t.yields for t in self.templates if t.monomial == monomial), np.zeros(len(self.signs)))


def null_asymmetry(channel: Channel) -> tuple[float, float]:
    """The Standard Model's (N+ - N-) / (N+ + N-) in a channel, and its error from simulation and systematics."""

    def asymmetry(yields: NDArray[np.float64]) -> float:
        return round(float(yields @ channel.signs / (yields @ np.abs(channel.signs))), 12)

    total, nominal = channel.total(), channel.parametrisation.factors()
    central, varied = asymmetry(total), dict[str, NDArray[np.float64]]()
    for template in channel.nominal_templates:
        scaled = {name: np.outer(factors, template.yields) for name, factors in template.normalizations.items()}
        for name, sides in (dict(template.shapes) | scaled).items():
            varied[name] = varied.get(name, total) + np.array(sides) - template.yields
    variance = sum(max((asymmetry(side) - central) ** 2 for side in sides) for sides in varied.values())
    alone = (channel.mirror == np.arange(len(total))) & (channel.signs != 0)
    slopes = alone * (channel.signs - central) / (total @ np.abs(channel.signs))
    return central, float(np.sqrt(variance + slopes**2 @ (channel.covariance @ nominal @ nominal)))
