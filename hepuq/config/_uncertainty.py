"""The options for calibration, gates and conformal intervals."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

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


class ConformalOptions(Strict):
    """Gives each event that passes the gate an interval on its target, or a set of classes."""

    score: Literal["absolute", "normalized", "relative", "quantile", "hinge", "margin", "adaptive"] | None = None
    """The nonconformity score. `absolute` gives one width, `normalized` a width learnt from the event's kinematics,
    `relative` one proportional to the prediction, and `quantile` widens a network's outer `quantiles` (CQR). The last
    three are for classifiers. Default: `quantile` if there are quantiles, `hinge` for a classifier, else `absolute`."""
    confidence: float = Field(0.9, gt=0, lt=1)
    """The fraction of events to cover."""
    categories: str | None = None
    """An expression with a few whole-number values, such as `count(jet)`. Coverage then holds within each (Mondrian).
    For a CP-odd observable it must be even."""
    by_class: bool = False
    """For a classifier: cover each true class separately."""
    shift_to: str | None = None
    """A sample whose inputs are distributed differently from the training sample's. A density ratio is learnt, and
    the coverage is then aimed at that sample."""
    fraction: Share = 0.05
    """The share of the events outside each fold that is kept from training to set the threshold."""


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
    def held_out(self) -> dict[str, float]:
        """The `calibrate`, `gate` and `conformal` fractions of `Splits`."""
        shares = {"calibrate": self.calibration, "gate": self.gate, "conformal": self.conformal}
        if self.calibration is None and self.conformal is not None and self.conformal.score == "normalized":
            shares["calibrate"] = self.conformal  # the learnt width needs events of its own
        return {role: options.fraction if options else 0.0 for role, options in shares.items()}
