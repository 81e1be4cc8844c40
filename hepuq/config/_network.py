"""The options of a learnt observable."""

from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from hepuq.core import Hook, InputError, Names, Strict, listed, shorthand, suggest
from hepuq.events import Expression, Inputs
from hepuq.models import (
    BACKBONES,
    IMPOSED,
    Architecture,
    Augmentation,
    FeatureSet,
    Parity,
    Schedule,
    Symmetry,
    Training,
)
from hepuq.symmetry import Feature


class Parities(Strict):
    """How a feature behaves under each map. `odd` alone means odd under CP and the mirror."""

    cp: Parity = "even"
    """Under p -> -p and q -> -q."""
    mirror: Parity = "even"
    """Under px -> -px."""
    beam_exchange: Parity = "even"
    """Under py -> -py and pz -> -pz."""


def _features(declared: dict[str, Parities]) -> tuple[Feature, ...]:
    signs = {"odd": -1, "even": 1}
    return tuple(Feature(text, signs[p.cp], signs[p.mirror], signs[p.beam_exchange]) for text, p in declared.items())


def _one_word(given: Any) -> Any:
    if isinstance(given, str) and given not in ("odd", "even"):
        raise ValueError(f"A parity is odd or even, not '{given}'.")
    return {"cp": given, "mirror": given} if isinstance(given, str) else given


def _all_even(given: Any) -> Any:
    return dict.fromkeys(map(str, listed(given)), "even") if isinstance(given, list | str) else given


def _named_after_themselves(given: Any) -> Any:
    return {str(name): [name] for name in listed(given)} if isinstance(given, list | str) else given


_ByName = dict[Expression, Annotated[Parities, BeforeValidator(_one_word, json_schema_input_type=Parities | Parity)]]
_ByClass = dict[str, Names]
Declared = Annotated[_ByName, BeforeValidator(_all_even, json_schema_input_type=_ByName | list[str] | str)]
Classes = Annotated[_ByClass, BeforeValidator(_named_after_themselves, json_schema_input_type=_ByClass | list[str])]
Width = Annotated[int, Field(ge=1, le=4096)]


class Regression(Strict):
    """What a regressor estimates."""

    target: Expression
    """An expression. It may use truth-level branches that only the training samples have."""
    parity: Parity = "even"
    """How the target behaves under the maps of `symmetry`."""
    quantiles: list[float] | None = Field(default=None, min_length=1, max_length=99)
    """Learn these quantiles instead of the mean, such as [0.05, 0.5, 0.95]. The one nearest 0.5 is histogrammed."""

    @model_validator(mode="after")
    def _usable_quantiles(self) -> Self:
        if any(low >= high for low, high in pairwise([0, *(self.quantiles or []), 1])):
            raise InputError("Quantiles must increase and lie strictly between 0 and 1.", ("quantiles",))
        if self.quantiles and self.parity == "odd":
            message = "The quantiles of an odd target are not odd: CP swaps the upper and the lower. Learn its mean."
            raise InputError(message, ("quantiles",))
        return self


class Design(Strict):
    """The shape of the network."""

    features: FeatureSet = "reconstructed"
    """What is computed from the momenta. `cartesian` is px, py and pz as they stand. `geometric` is pT, eta, and the
    angles and masses of pairs. `reconstructed` adds quantities of three and four objects, and those of the tops and
    bosons that the objects can form."""
    backbone: Literal[*BACKBONES] = "mlp"  # type: ignore[valid-type]
    """`set` and `attention` share their weights between like objects, and cost several times more for each event."""
    module: Hook | None = None
    """Your own backbone: a function of the numbers of inputs and outputs that returns a torch module."""
    hidden: Annotated[list[Width], BeforeValidator(listed)] = Field(default=[64, 64, 32], min_length=1, max_length=32)
    """The widths of the layers, with at most 20 million weights. A `module` gives as many outputs as the last."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """The fraction of units dropped in each step. All images of an event share one mask."""

    @model_validator(mode="after")
    def _one_backbone(self) -> Self:
        if self.module is not None and self.backbone != "mlp":
            raise InputError("A `module` replaces the backbone. Give one of the two.", ("backbone",))
        return self


class TrainingOptions(Strict):
    """How the network of each fold is trained."""

    samples: Names | None = Field(default=None, min_length=1)
    """The samples or processes to train on. Default: for `learn` those that depend on the coefficient, and for
    `regress` all simulation. A sample whose weights add up to less than zero is left out."""
    folds: int = Field(default=5, ge=2, le=20)
    """Each event is scored by the network of its own fold, which never saw it."""
    stop_fraction: float = Field(default=0.05, gt=0, le=0.3)
    """The share of the events outside each fold that is kept from training to decide when to stop."""
    epochs: int | None = Field(default=None, ge=1, le=10_000)
    """The length of the schedule. Default: 12, or up to 100 on a small sample, to make 1000 steps. Unless you
    set this or `weight_decay`, `learn` doubles it where the first epochs find much more than a linear fit does."""
    batch_size: int = Field(default=256, ge=2, le=2**18)
    """Events in each step."""
    learning_rate: float = Field(default=3e-3, gt=0, le=1)
    """AdamW's rate at the peak of the schedule."""
    schedule: Schedule = "one_cycle"
    """`one_cycle` rises for a tenth of the steps and then falls linearly to 0."""
    patience: int | None = Field(default=5, ge=1)
    """Stop after this many epochs without a better loss on the stopping events; null never stops. The best weights
    are kept either way."""
    weight_decay: float | None = Field(default=None, ge=0, le=100)
    """Each step shrinks the weight matrices by the fraction learning rate x weight decay. Default: 0.1, or with
    `relevance` 60 over the steps in an epoch, or more if the signal is faint, up to 0.6."""
    relevance: bool = True
    """For `learn`: also learn a factor on each feature, by which weight decay switches off those that do not help."""
    tame_tails: bool = True
    """For `learn`: weight each event's loss by the inverse square of the size of w_lin / w_sm that its inputs lead one
    to expect. A few large weights then no longer decide the training, and the optimum stays the same."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    """For `classify`: the share of each label that is spread over all classes."""
    balance: bool = True
    """For `classify`: give each class the same total weight. Otherwise the outputs follow the expected yields."""
    augment: Annotated[list[Augmentation], BeforeValidator(listed)] = []
    """Maps that are applied at random in each epoch. They teach a symmetry that `symmetry` does not impose."""
    symmetry_penalty: float = Field(default=0.0, ge=0)
    """The strength of the term (f(x) + f(CP x))^2, for `symmetry: none`."""
    monotonic: dict[str, Literal["increasing", "decreasing"]] = {}
    """Event features in which each output, or the probability of the first class, should be monotonic. This is a
    penalty, not a guarantee."""
    monotonic_strength: float = Field(default=10.0, gt=0)
    """The weight of that penalty."""
    penalty: Hook | None = None
    """A penalty of your own: a function of (network, batch) that returns a scalar tensor."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train. `auto` is the CPU for an `mlp` of widths up to 256 without dropout or a penalty, and otherwise
    CUDA where torch finds it. Scoring is always done on the CPU."""


class NetworkOptions(Strict):
    learn: Names | None = Field(default=None, min_length=1)
    """Learn the optimal observable w_lin / w_sm of a coefficient, or of several that have the same CP parity. The
    first is histogrammed."""
    classify: Classes | None = None
    """Learn to tell classes apart: a list of samples or processes, or a name and such a list for each class. The
    probability of the first is histogrammed."""
    regress: Annotated[Regression | None, shorthand("target")] = None
    """Learn to estimate an expression."""
    inputs: dict[str, Annotated[int, Field(ge=1, le=32)]] = {}
    """The objects that the network sees, and how many of each, in order of pT. Events may have fewer."""
    object_features: dict[str, Declared] = {}
    """For each object, further expressions such as `btag`: a list of even ones, or each with its parity."""
    event_features: Declared = {}
    """Event-level expressions: a list of even ones, or each with its parity."""
    symmetry: Literal["auto", Symmetry] = "auto"
    """The maps under which the network is exactly odd (for a CP-odd target) or unchanged (for any other). `auto` is
    `full`, but `mirror` for a CP-odd parameter in events of which one charge is more common, such as WZ."""
    network: Design = Design()
    """The shape of the network."""
    training: TrainingOptions = TrainingOptions()
    """How it is trained."""

    @property
    def learnt(self) -> bool:
        return any(target is not None for target in (self.learn, self.classify, self.regress))

    @property
    def network_inputs(self) -> Inputs:
        extras = {name: _features(declared) for name, declared in self.object_features.items()}
        return Inputs(self.inputs, extras, _features(self.event_features), IMPOSED[self.symmetry])

    @property
    def architecture(self) -> Architecture:
        """With `full` for `auto`, which only the events can change."""
        design, symmetry = self.network, "full" if self.symmetry == "auto" else self.symmetry
        return Architecture(
            symmetry, design.features, design.module or design.backbone, tuple(design.hidden), design.dropout
        )

    def training_settings(self, events: int) -> Training:
        """For this many training events."""
        options = self.training
        same = ("batch_size", "learning_rate", "schedule", "patience", "symmetry_penalty", "device")
        settings = Training.for_scores(events, options.batch_size)
        if not (options.relevance and self.learn):
            settings = Training(epochs=settings.epochs)
        return replace(
            settings,
            epochs=options.epochs or settings.epochs,
            weight_decay=settings.weight_decay if options.weight_decay is None else options.weight_decay,
            faint_decay=settings.faint_decay if options.weight_decay is None else 0.0,
            prolong=settings.prolong if options.epochs is None and options.weight_decay is None else 1,
            tame_tails=options.tame_tails and self.learn is not None,
            augment=tuple(options.augment),
            **{key: getattr(options, key) for key in same},
        )

    @model_validator(mode="after")
    def _usable_inputs(self, info: ValidationInfo) -> Self:
        if self.learnt and not (self.inputs or self.event_features):
            raise InputError("A network needs `inputs`, such as {lep: 2, jet: 2, met: 1}, or `event_features`.")
        for name in self.object_features.keys() - self.inputs.keys():
            raise InputError(
                f"'{name}' is not among the inputs.{suggest(name, self.inputs)}", ("object_features", name)
            )
        stored = (info.context or {}).get("stored")  # such a config spells out the defaults that its run had
        for key in () if stored else ("object_features", "event_features", "network", "training"):
            if not self.learnt and getattr(self, key) != NetworkOptions.model_fields[key].default:
                raise InputError("This is for `learn`, `classify` and `regress`. Remove it.", (key,))
        return self

    @model_validator(mode="after")
    def _usable_targets(self) -> Self:
        if self.learn is not None and len(set(self.learn)) < len(self.learn):
            raise InputError("A coefficient is listed twice.", ("learn",))
        if self.classify is not None and (len(self.classify) < 2 or not all(self.classify.values())):
            raise InputError("Give at least two classes, each with a sample.", ("classify",))
        if self.classify is not None and self.training.samples is not None:
            raise InputError("A classifier trains on the samples of its classes. Remove this.", ("training", "samples"))
        if self.classify is None and self.training.label_smoothing:
            raise InputError("Only `classify` has labels to smooth.", ("training", "label_smoothing"))
        return self

    @model_validator(mode="after")
    def _usable_penalties(self) -> Self:
        for name in self.training.monotonic.keys() - self.event_features.keys():
            message = f"'{name}' is not among the event_features.{suggest(name, self.event_features)}"
            raise InputError(message, ("training", "monotonic", name))
        return self
