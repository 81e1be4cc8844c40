"""The options for calibration, gates and conformal intervals."""

from typing import Annotated, Literal

from pydantic import Field

from hepuq.workflow.config._base import Strict, shorthand

Share = Annotated[float, Field(gt=0, le=0.3)]


class CalibrationOptions(Strict):
    """Maps the score to the mean of what it predicts. For a CP-odd score the map is odd."""

    method: Literal["temperature", "platt", "histogram", "isotonic", "centered_isotonic"] = "centered_isotonic"
    """`temperature` rescales and `platt` also shifts. `histogram` and `isotonic` give steps, which lose the order of
    the events on a step; `centered_isotonic` joins the centres of the steps and keeps it."""
    bins: int = Field(15, ge=1, le=1000)
    """The number of bins of equal weight for `histogram` and `centered_isotonic`."""
    fraction: Share = 0.05
    """The share of the events outside each fold that is kept from training to fit the map."""


class GateOptions(Strict):
    """Marks events that are unlike the training sample. The gate is CP-even."""

    method: Literal["mahalanobis", "knn", "range", "max_softmax", "energy"] = "mahalanobis"
    """The first three use momenta, pair masses, angles and the transverse momentum balance. `max_softmax` and
    `energy` use a classifier's logits."""
    efficiency: float = Field(0.995, gt=0, lt=1)
    """The fraction of events like the training sample that passes."""
    fallback: Literal["flag", "drop", "bin"] = "flag"
    """What the histograms do with gated events: keep them where they are, leave them out, or give them an even bin of
    their own."""
    inputs: dict[str, Annotated[int, Field(ge=1, le=32)]] | None = None
    """The objects that the gate looks at, and how many of each. Default: the network's inputs."""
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


class ChainOptions(Strict):
    calibration: Annotated[CalibrationOptions | None, shorthand("method")] = None
    """Calibrate the score: `true`, a method, or a section."""
    gate: Annotated[GateOptions | None, shorthand("method")] = None
    """Gate unfamiliar events: `true`, a method, or a section."""
    conformal: Annotated[ConformalOptions | None, shorthand("score")] = None
    """Give each event an interval or a set: `true`, a score, or a section."""
    predicts: str | None = None
    """What an `expression` estimates, for `calibration` and `conformal`: a coefficient, meaning w_lin / w_sm, or an
    expression at truth level."""
    groups: str | None = None
    """An expression with a few whole-number values. The report gives coverage and error rates for each."""

    @property
    def held_out(self) -> dict[str, float]:
        """The `calibrate`, `gate` and `conformal` fractions of `Splits`."""
        shares = {"calibrate": self.calibration, "gate": self.gate, "conformal": self.conformal}
        if self.calibration is None and self.conformal is not None and self.conformal.score == "normalized":
            shares["calibrate"] = self.conformal  # the learnt width needs events of its own
        return {role: options.fraction if options else 0.0 for role, options in shares.items()}
