"""The options for calibration, gates and conformal intervals."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from hepuq.core import Names, Strict, shorthand

Share = Annotated[float, Field(gt=0, le=0.3)]


class CalibrationOptions(Strict):
    """Maps the score to the mean of what it predicts. For a CP-odd score the map is odd."""

    method: Literal["temperature", "platt", "histogram", "isotonic", "centered_isotonic"] = "centered_isotonic"
    """`temperature` rescales and `platt` also shifts. `histogram` and `isotonic` give steps, which lose the order of
    the events on a step; `centered_isotonic` joins the centres of the steps and keeps it."""
    bins: int = Field(15, ge=1, le=1000)
    """The number of bins of equal weight for `histogram` and `centered_isotonic`. For a classifier the latter weighs
    the classes equally, and takes fewer bins if one has under ten events for each."""
    fraction: Share = 0.05
    """The share of the events outside each fold that is kept from training to fit the map."""


class GateOptions(Strict):
    """Marks events that are unlike the training sample. The gate is CP-even."""

    method: Literal["mahalanobis", "knn", "range", "max_softmax", "energy"] = "mahalanobis"
    """The first three use the momenta, pair masses, angles and transverse momentum balance of the observable's
    `inputs`, which an `expression` may list too. `max_softmax` and `energy` use a classifier's logits."""
    efficiency: float = Field(0.995, gt=0, lt=1)
    """The fraction of events like the training sample that passes."""
    fallback: Literal["flag", "drop", "bin"] = "flag"
    """What the histograms do with gated events: keep them where they are, leave them out, or give them an even bin of
    their own."""
    fraction: Share = 0.05
    """The share of the events outside each fold that is kept from training to set the threshold."""


def _in_tenths(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError("Give expressions here. The key `auto_slices` turns the default slices on or off.")
    names = [given] if isinstance(given, str) else given
    return dict.fromkeys(names, 10) if isinstance(names, list) and all(isinstance(n, str) for n in names) else given


def _usable_ranges(cut: int | list[float]) -> int | list[float]:
    if isinstance(cut, list) and any(low >= high for low, high in pairwise(cut)):
        raise ValueError("The edges must increase.")
    if not 2 <= (cut if isinstance(cut, int) else len(cut) + 1) <= 50:
        raise ValueError("Give a number of ranges from 2 to 50, or a list of up to 49 edges between them.")
    return cut


Cuts = Annotated[int | list[FiniteFloat], AfterValidator(_usable_ranges)]
HELD_OUT_SHARE = 0.05


class ConformalOptions(Strict):
    """Gives each event that passes the gate an interval on its target, or a set of classes."""

    score: (
        Literal["shortest", "normalized", "absolute", "relative", "quantile", "hinge", "margin", "adaptive"] | None
    ) = None
    """The shape of the intervals. `normalized` learns a width from the event's kinematics and score, and `shortest`
    also shifts it to suit skewed errors. `absolute` starts from one width, `relative` from one proportional to the
    prediction, and `quantile` from a network's outer `quantiles` (CQR). The last three are for classifiers. Default:
    `shortest`, or `hinge` for a classifier."""
    confidence: float = Field(0.9, gt=0, lt=1)
    """The fraction of events to cover."""
    auto_slices: bool | None = None
    """Make coverage hold in each tenth of the leading pT and the visible mass of the `inputs`, and for intervals in
    each tenth of the score. Few events get fewer ranges. Default: yes for intervals, except with `cv+`."""
    slices: Annotated[dict[str, Cuts], BeforeValidator(_in_tenths, json_schema_input_type=dict[str, Cuts] | Names)] = {}
    """More quantities, in each range of which coverage is to hold: an expression or the observable's own name, each
    with a number of ranges of equal weight or with the edges between them. A list of expressions gives tenths, or one
    slice for each value of a cut or a count. For a CP-odd observable they must be even."""
    categories: str | None = None
    """An expression with a few whole-number values, such as `count(jet)`. Coverage then holds within each (Mondrian).
    For a CP-odd observable it must be even."""
    by_class: bool = False
    """For a classifier: cover each true class separately."""
    shift_to: str | None = None
    """A sample whose inputs are distributed differently from the training sample's. A density ratio is learnt, and
    the coverage is then aimed at that sample."""
    method: Literal["within_fold", "split", "cv+"] | None = None
    """Which events set the thresholds. With `within_fold`, each half of a fold sets those of the other half. `split`
    keeps a `fraction` from training for it. `cv+` gives new events an interval from the networks of all folds, with a
    weaker guarantee and without slices. Default: `within_fold`, or `split` if a `fraction` is given."""
    fraction: Share | None = None
    """The share of the events outside each fold that is kept from training: with `split` to set the thresholds, and
    with `cv+` to test them. Default: 0.05."""

    @property
    def chosen_method(self) -> Literal["within_fold", "split", "cv+"]:
        return self.method or ("within_fold" if self.fraction is None else "split")

    @property
    def held_out(self) -> float:
        return 0.0 if self.chosen_method == "within_fold" else self.fraction or HELD_OUT_SHARE


class Predicted(Strict):
    """What an `expression` estimates. Give one of `value`, `coefficient` and `process`."""

    value: str | None = None
    """An expression, which may use truth-level branches."""
    coefficient: str | None = None
    """The expression estimates w_lin / w_sm of this coefficient."""
    process: str | None = None
    """The expression is the probability that an event comes from this process or sample, such as a stored BDT
    output between 0 and 1."""
    samples: Names | None = Field(None, min_length=1)
    """The samples or processes to fit on. Default: all simulation, or for a `coefficient` what depends on it."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if [self.value, self.coefficient, self.process].count(None) != 2:
            raise ValueError("Give exactly one of value, coefficient and process.")
        return self


class SafeguardOptions(Strict):
    calibration: Annotated[CalibrationOptions | None, shorthand("method")] = None
    """Calibrate the score: `true`, a method, or a section."""
    gate: Annotated[GateOptions | None, shorthand("method")] = None
    """Gate unfamiliar events: `true`, a method, or a section."""
    conformal: Annotated[ConformalOptions | None, shorthand("score")] = None
    """Give each event an interval or a set: `true`, a score, or a section."""
    predicts: Annotated[Predicted | None, shorthand("value")] = None
    """What an `expression` estimates. `calibration` and `conformal` need to know."""
    groups: str | None = None
    """An expression with a few whole-number values. The report gives coverage and error rates for each."""

    @property
    def has_steps(self) -> bool:
        return any(step is not None for step in (self.calibration, self.gate, self.conformal))

    @property
    def held_out(self) -> dict[str, float]:
        """The `calibrate`, `gate` and `conformal` fractions of `Splits`."""
        return {
            "calibrate": self.calibration.fraction if self.calibration else 0.0,
            "gate": self.gate.fraction if self.gate else 0.0,
            "conformal": self.conformal.held_out if self.conformal else 0.0,
        }
