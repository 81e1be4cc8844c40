"""The names that expressions can use: objects and definitions."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hepuq.core import Hook, InputError, Strict, listed, shorthand
from hepuq.events._conventions import canonical_field
from hepuq.expressions import parse


def _parsed(text: str) -> str:
    parse(text)
    return text


def _spelt(given: Any) -> Any:
    return str(given).lower() if isinstance(given, bool) else given


Word = Annotated[str, BeforeValidator(_spelt, json_schema_input_type=str | float | bool)]
"""Text that YAML may have read as a number or a truth value."""
Expression = Annotated[Word, AfterValidator(_parsed)]
Named = TypeVar("Named", bound=Iterable[str])


def usable_names(named: Named) -> Named:
    for name in named:
        if not re.fullmatch(r"[^\W\d]\w*", name) or name.lower() in ("true", "false", "and", "or", "not", "in", "if"):
            raise InputError("Expressions cannot use this name. Use letters, digits and underscores.", (name,))
    return named


class Object(Strict):
    """A kind of object, in GeV and ordered by pT. Give `from`, `fields` or both."""

    sources: Annotated[list[Expression], BeforeValidator(listed)] = Field([], alias="from")
    """A collection (`Muon` finds Muon_pt, Muon.PT, Muon_Px ...), another object, or an expression that gives
    four-vectors. A list merges several, and the field `origin` then counts them from 0."""
    fields: dict[str, Expression | Annotated[list[Expression], Field(min_length=1)]] = {}
    """Fields mapped by hand: pt, eta, phi or px, py, pz, and mass or energy, in the file's units; charge; and any
    others, which see the momentum in GeV. Lists, as in `pt: [pt1, pt2]`, make one object from each item."""
    where: Expression | None = None
    """The cut on each object. Its own fields need no prefix."""
    conjugate: str | None = None
    """For objects that the file labels by charge, such as `lplus` and `lminus`: the object that CP turns this into."""

    @model_validator(mode="after")
    def _has_momentum(self) -> Self:
        for name in self.fields:
            if (usual := canonical_field(name)) not in (None, name) and name.lower() != "pe":  # also photoelectrons
                raise InputError(f"Call this field '{usual}'.", ("fields", name))
        if not self.sources and "pt" not in self.fields and not {"px", "py"} <= set(self.fields):
            raise ValueError("Give `from`, or `fields` with at least pt, or px and py.")
        if len({len(given) for given in self.fields.values() if isinstance(given, list)}) > 1:
            raise InputError("These lists must all have the same length.", ("fields",))
        return self


class Definition(Strict):
    """A named quantity. A plain value stands for `expression`."""

    expression: Expression | None = None
    """Numbers or four-vectors, per event or per object."""
    hook: Hook | None = None
    """A Python function of the events, as `file.py:name`. It runs as code, with your rights."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.expression is None) == (self.hook is None):
            raise ValueError("Give either an expression or a `hook`.")
        return self


Objects = Annotated[dict[str, Annotated[Object, shorthand("from")]], AfterValidator(usable_names)]
Definitions = Annotated[
    dict[str, Annotated[Definition, shorthand("expression"), BeforeValidator(_spelt)]], AfterValidator(usable_names)
]
