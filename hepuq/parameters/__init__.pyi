from ._monomials import (
    Monomial as Monomial,
    in_order as in_order,
    monomial_name as monomial_name,
    monomial_values as monomial_values,
    parse_monomial as parse_monomial,
)
from ._parametrisation import Parametrisation as Parametrisation, Point as Point
