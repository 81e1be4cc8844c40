"""An observable: an expression or a network, what happens to its values, and its bins."""

from fractions import Fraction
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from hepuq.config._bayes import WorkingPointOptions
from hepuq.config._histograms import ObservableHistograms
from hepuq.config._learnt_bins import NOT_FOR_LEARNT_BINS, LearntBinsOptions
from hepuq.config._model_uncertainty import PosteriorOptions
from hepuq.config._outside_model import OutsideModelOptions
from hepuq.config._uncertainty import SafeguardOptions
from hepuq.core import InputError
from hepuq.events import Expression

MAX_BINS = 1000
KINDS = ("expression", "learn", "learn_bins", "classify", "regress", "model", "histogram")


class Observable(
    WorkingPointOptions,
    PosteriorOptions,
    SafeguardOptions,
    LearntBinsOptions,
    OutsideModelOptions,
    ObservableHistograms,
):
    """A number per event: an `expression`, `learn`, `learn_bins`, `classify`, `regress`, `model` or `histogram`."""

    written: Expression | None = Field(None, alias="expression")
    """The value of an observable that is not learnt."""
    parity: Literal["odd", "even", "none"] | None = None
    """How an `expression` or a `model` behaves under CP or the mirror. It is checked on the events."""
    label: str | None = None
    """The axis label, which may hold LaTeX between dollar signs. Default: the observable's name."""
    bins: int | list[float] | None = None
    """A number of bins, or their edges. For an odd observable these are the bins of its absolute value. The outer bins
    also hold the events beyond them, unless `overflow` is false. Default: 8 at quantiles of the simulation in the fit,
    and 30 equal bins in the plot of data against simulation."""
    range: tuple[float, float] | None = None
    """The range that a number of `bins` divides equally."""
    keep_above: float | None = None
    """Use the observable as a cut: every histogram keeps only events with a larger value."""
    fit: bool | None = None
    """Whether it gets an interval of its own. Default: yes, unless it is a cut or a region's observable."""

    @property
    def expression(self) -> str | None:
        """As it was written, or the call of the `model`."""
        return model.call if (model := self.outside_model) else self.written

    @property
    def is_cut(self) -> bool:
        return self.keep_above is not None or self.working_point is not None

    @property
    def is_fitted(self) -> bool:
        """Whether evaluating it takes more than an expression: a network, a calibration or a gate."""
        return self.histogram is None and (self.expression is None or self.has_steps)

    def number_of_bins(self, default: int) -> int:
        return self.bins if isinstance(self.bins, int) else default

    def edges(self, default_bins: int) -> list[float] | None:
        """The bin edges, when the config fixes them."""
        if self.range is not None:
            # In exact arithmetic, so that an edge is the very number that a user would type, such as 0.3.
            (low, high), bins = (Fraction(repr(end)) for end in self.range), self.number_of_bins(default_bins)
            return [float(low + (high - low) * i / bins) for i in range(bins + 1)]
        return self.bins if isinstance(self.bins, list) else None

    @field_validator("bins")
    @classmethod
    def _usable_bins(cls, bins: int | list[float] | None) -> int | list[float] | None:
        if isinstance(bins, list) and any(low >= high for low, high in pairwise(bins)):
            raise ValueError("Bin edges must increase.")
        if bins is not None and not 1 <= (bins if isinstance(bins, int) else len(bins) - 1) <= MAX_BINS:
            raise ValueError(f"There must be between 1 and {MAX_BINS} bins.")
        return bins

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = [kind for kind in KINDS if getattr(self, "written" if kind == "expression" else kind) is not None]
        if len(given) != 1:
            raise ValueError(f"Give exactly one of {', '.join(KINDS)}; found {' and '.join(given) or 'none'}.")
        if self.parity is not None and self.expression is None and self.histogram is None:
            raise InputError("The parity of a network follows from `symmetry`. Remove this key.", ("parity",))
        if self.learn_bins is not None:
            self._usable_for_learnt_bins()
        if self.range is not None and (isinstance(self.bins, list) or self.range[0] >= self.range[1]):
            raise InputError("Give [low, high] with low < high, and a number of `bins`.", ("range",))
        return self

    def _usable_for_learnt_bins(self) -> None:
        for key in (key for key in NOT_FOR_LEARNT_BINS if getattr(self, key) is not None):
            raise InputError("The value of `learn_bins` only numbers a bin. Remove this key, or use `learn`.", (key,))
        if isinstance(self.bins, list) or self.number_of_bins(2) < 2:
            raise InputError("Learnt bins have no edges. Give the most that there may be, at least 2.", ("bins",))
