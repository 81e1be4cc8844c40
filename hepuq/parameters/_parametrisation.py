"""How a weight or a yield depends on the parameters."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hepuq.parameters._monomials import Monomial, in_order, monomial_name, monomial_values

Point = Mapping[str, float]
"""Values of parameters. Those that are left out are nominal."""


@dataclass(frozen=True)
class Parametrisation:
    """The functions of the parameters that multiply each term of a weight: w(at) = sum_k factors(at)_k w_k.

    >>> eft = Parametrisation(((), ("c",), ("c", "c")), odd=("c",))
    >>> eft.factors({"c": 2}).tolist(), eft.signs.tolist()
    ([1.0, 2.0, 4.0], [1.0, -1.0, 1.0])
    >>> terms = np.array([[2.0, 1.0, 3.0]])
    >>> eft.weight(terms).tolist(), eft.weight(terms, {"c": -1}).tolist(), eft.slope(terms, "c").tolist()
    ([2.0], [4.0], [1.0])
    """

    terms: tuple[Monomial, ...] = ((),)
    odd: tuple[str, ...] = ()
    """The parameters that CP reverses."""
    odd_terms: tuple[Monomial, ...] = ()
    """The terms that it reverses, where those are known instead."""

    @classmethod
    def union(cls, parts: Iterable[Self]) -> Self:
        """One that has every term of these."""
        parts = list(parts)
        terms = in_order({term for part in parts for term in part.terms})
        odd = sorted({name for part in parts for name in part.odd})
        return cls(terms, tuple(odd), in_order({term for part in parts for term in part.odd_terms}))

    @property
    def parameters(self) -> list[str]:
        return sorted({name for term in self.terms for name in term})

    @property
    def labels(self) -> list[str]:
        """Such as `sm`, `c` and `c^2`."""
        return [monomial_name(term) for term in self.terms]

    @property
    def descriptions(self) -> list[str]:
        """As a sentence calls them."""
        return [" × ".join(term) or "Standard Model" for term in self.terms]

    @property
    def signs(self) -> NDArray[np.float64]:
        """What CP does to each factor."""
        signs = self.factors(dict.fromkeys(self.parameters, 1.0) | dict.fromkeys(self.odd, -1.0))
        return np.where([term in self.odd_terms for term in self.terms], -1.0, signs)

    @property
    def nominal(self) -> NDArray[np.bool_]:
        """The terms that contribute at the nominal point."""
        return self.factors() != 0

    def powers(self, parameter: str) -> dict[int, int]:
        """Where the terms in `parameter` alone are, by its power: 1 is the interference and 2 the square."""
        return {len(term): k for k, term in enumerate(self.terms) if set(term) == {parameter}}

    def places(self, part: Self) -> list[int]:
        """Where the terms of `part` are among these."""
        return [self.terms.index(term) for term in part.terms]

    def kept(self, parameters: Collection[str], *, linear: bool = False) -> NDArray[np.bool_]:
        """The terms that matter while only `parameters` vary, or that do so at first order."""
        return np.array([set(term) <= set(parameters) and not (linear and len(term) > 1) for term in self.terms])

    def factors(self, at: Point | None = None) -> NDArray[np.float64]:
        return monomial_values(self.terms, at or {})

    def weight(self, terms: NDArray[Any], at: Point | None = None) -> NDArray[np.float64]:
        """The sum over the last axis of `terms`, each times its factor."""
        return _combined(terms, self.factors(at))

    def slope(self, terms: NDArray[Any], parameter: str) -> NDArray[np.float64]:
        """The derivative of `weight` at the nominal point."""
        return _combined(terms, np.array([float(term == (parameter,)) for term in self.terms]))


def _combined(terms: NDArray[Any], factors: NDArray[np.float64]) -> NDArray[np.float64]:
    # Term by term: the rounding of a matrix product depends on where an event lies, and most factors are 0.
    return sum((factors[k] * terms[..., k] for k in np.flatnonzero(factors)), np.zeros(terms.shape[:-1]))
