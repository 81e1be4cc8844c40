"""A systematic uncertainty: what changes at plus and minus one standard deviation, and in which samples."""

from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import Field, model_validator

from hepuq._errors import InputError
from hepuq.workflow.config._base import Names, Strict, shorthand
from hepuq.workflow.config._objects import Expression, Word
from hepuq.workflow.config._sample import MAX_POINTS, Files, Positive

KINDS = ("normalization", "weight", "shift", "tree", "files", "envelope")

Side = TypeVar("Side")


class Sides(Strict, Generic[Side]):
    """A variation in both directions. A plain value stands for `up`."""

    up: Side
    """At +1 standard deviation."""
    down: Side | None = None
    """At -1 standard deviation. Default: the opposite of `up`."""


class Factors(Sides[Positive]):
    """Positive numbers for both directions. A plain value stands for `up`."""


class Expressions(Sides[Expression]):
    """Expressions for both directions. A plain value stands for `up`."""


class Trees(Sides[str]):
    """Trees for both directions. A plain value stands for `up`."""


class OtherFiles(Sides[Files]):
    """Files for both directions. A plain value stands for `up`."""


class Envelope(Strict):
    """Many weight variations that are combined bin by bin, as for scales and PDFs."""

    factors: str | Annotated[list[Word], Field(min_length=1, max_length=MAX_POINTS)]
    """The factors on the weight: an expression with `length` entries, or a list of branches or expressions."""
    length: int | None = Field(None, ge=1, le=MAX_POINTS)
    """How many entries `factors` must have in every event. Required unless it is a list."""
    members: list[Annotated[int, Field(ge=0)]] | None = Field(None, min_length=1)
    """The entries to use, counted from 0. Default: all."""
    divide_by: Expression | None = None
    """The nominal weight, if `factors` holds weights and not ratios."""
    combine: Literal["envelope", "hessian", "replicas"] = "envelope"
    """The largest deviations, their sum in quadrature, or their standard deviation."""

    @property
    def width(self) -> int:
        return len(self.factors) if isinstance(self.factors, list) else self.length or 0

    @model_validator(mode="after")
    def _known_length(self) -> Self:
        if not self.width or self.length not in (None, self.width):
            raise ValueError("Give `length`, the number of entries that `factors` has in every event.")
        if max(self.members or [0]) >= self.width:
            raise InputError(f"There are only {self.width} entries, counted from 0.", ("members",))
        return self


class Systematic(Strict):
    """Give one of `normalization`, `weight`, `shift`, `tree`, `files` and `envelope`."""

    normalization: Annotated[Factors | None, shorthand("up")] = None
    """The factor on the yield, such as 1.05."""
    weight: Annotated[Expressions | None, shorthand("up")] = None
    """The factor on the weight of each event."""
    shift: Annotated[dict[str, Annotated[Expressions, shorthand("up")]], Field(min_length=1)] | None = None
    """New values of raw branches, in the file's units. Objects, cuts and networks are evaluated again."""
    tree: Annotated[Trees | None, shorthand("up")] = None
    """Other trees in the same files, normalised like the nominal one."""
    files: Annotated[OtherFiles | None, shorthand("up")] = None
    """Other files for one sample, with its cross section and their own sum of weights."""
    sum_of_weights: Annotated[Factors | None, shorthand("up")] = None
    """Those of `files`, if the sample states its own as a number."""
    envelope: Envelope | None = None
    """Scale or PDF variations."""
    samples: Names | None = None
    """The samples or processes that it applies to. Default: all simulation."""
    nuisance: str | None = None
    """The name of its nuisance parameter. Systematics of different samples that share one move together. Default: the
    systematic's name."""
    correlation: float = Field(1.0, ge=0, le=1)
    """The correlation between the samples' periods. Below 1, each period gets a nuisance besides the shared one."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = [kind for kind in KINDS if getattr(self, kind) is not None]
        if len(given) != 1:
            raise ValueError(f"Give exactly one of {', '.join(KINDS)}; found {' and '.join(given) or 'none'}.")
        if self.sum_of_weights is not None and self.files is None:
            raise InputError("This belongs with `files`.", ("sum_of_weights",))
        if self.normalization is not None and not self.normalization.up >= 0.2:
            size = self.normalization.up
            raise InputError(f"This is a factor: write {1 + size:g} for {size:.1%}.", ("normalization",))
        return self
