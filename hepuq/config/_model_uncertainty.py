"""The options for model uncertainty."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hepuq.config._network import NetworkOptions
from hepuq.core import InputError, Strict, shorthand
from hepuq.uncertainty import SHALLOW

Method = Literal[
    "linearised_laplace",
    "last_layer_laplace",
    "kronecker_laplace",
    "ensemble",
    "mc_dropout",
    "swa",
    "swag",
    "hmc",
    "variational",
    "shallow_network",
    "reversible_jump",
]

_LAPLACE = ("prior_precision", "draws", "events", "scaled")
_CHAINS = ("chains", "warmup", "samples", "draws", "events")
_KEYS: dict[Method, tuple[str, ...]] = {
    "linearised_laplace": _LAPLACE,
    "last_layer_laplace": _LAPLACE,
    "kronecker_laplace": _LAPLACE,
    "ensemble": ("members", "bagging", "adversarial", "events", "scaled"),
    "mc_dropout": ("draws", "events", "scaled"),
    "swa": ("epochs", "learning_rate", "draws", "events"),
    "swag": ("epochs", "learning_rate", "draws", "events", "scaled"),
    "hmc": ("layers", "prior_precision", "tree_depth", "scaled", *_CHAINS),
    "variational": ("layers", "prior_precision", "steps", "draws", "events", "scaled"),
    "shallow_network": ("units", *_CHAINS),
    "reversible_jump": ("units", *_CHAINS),
}


class ModelUncertainty(Strict):
    """Gives each event a posterior mean, an epistemic part and an aleatoric part. The templates are not affected."""

    method: Method = "linearised_laplace"
    """The default also covers beyond the training events. The last four need the `bayes` extra, and the last two fit a
    small network of their own, for `learn` or `regress`."""
    scaled: bool | None = None
    """Scale the draws so that their 90% band holds the true function. Without that they are the published method's,
    whose band seldom does. Default: yes, unless `prior_precision` is given."""
    draws: int | None = Field(None, ge=2, le=1000)
    """How many functions stand for the posterior. Default: 32 to 100, by method."""
    events: int | None = Field(None, ge=20)
    """The most training events to use in each fold. With `swa`, `swag`, the shallow networks and `layers: all` the
    result describes a training set of this size; otherwise they stand in for all. Default: 40,000 where they stand in,
    2000 for the shallow networks and for `hmc` on all layers, and otherwise 200,000."""
    prior_precision: float | None = Field(None, gt=0)
    """1 / variance of the normal prior on the weights. Default: that of the highest evidence."""
    members: int | None = Field(None, ge=2, le=100)
    """The networks in each fold's `ensemble`. Default: 5."""
    bagging: bool | None = None
    """Train each member on a bootstrap resample of the fold's training events. Default: no."""
    adversarial: float | None = Field(None, ge=0, le=1)
    """Also train each member on features moved by this many standard deviations to raise the loss. Default: 0."""
    epochs: int | None = Field(None, ge=1, le=10_000)
    """How long `swa` and `swag` go on training. Default: 5, or 100 steps if that is more."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """Their constant rate. Default: 0.001."""
    layers: Literal["linearised", "last", "all"] | None = None
    """The weights that `hmc` and `variational` treat as uncertain. Default: `linearised`, which is all of them to first
    order. `all` is exact, and suits only tiny networks."""
    chains: int | None = Field(None, ge=2, le=64)
    """Independent Markov chains. Default: 4."""
    warmup: int | None = Field(None, ge=0)
    """Samples that each chain discards first. Default: 100 for `hmc` and 80 for the shallow networks."""
    samples: int | None = Field(None, ge=8)
    """The most samples that each chain draws; they stop once they have converged. Default: 1000 for `hmc` and 3000 for
    the shallow networks."""
    tree_depth: int | None = Field(None, ge=1, le=12)
    """An `hmc` sample takes at most 2^tree_depth gradients. Default: 7."""
    steps: int | None = Field(None, ge=1)
    """The most optimiser steps of each of the two `variational` fits; they stop once they agree. Default: 8000."""
    units: int | None = Field(None, ge=1, le=64)
    """The hidden units of `shallow_network` (default: 16), and the most that `reversible_jump` may have (32)."""

    @property
    def arguments(self) -> dict[str, float | str]:
        """What the method's function takes. The library's defaults hold for the keys that are not set."""
        return self.model_dump(exclude={"method", "events"}, exclude_none=True)

    @model_validator(mode="after")
    def _keys_of_the_method(self) -> Self:
        for key in self.model_dump(exclude={"method", *_KEYS[self.method]}, exclude_none=True):
            raise InputError(
                f"{self.method} has no use for this. Its keys are: {', '.join(_KEYS[self.method])}.", (key,)
            )
        return self


class PosteriorOptions(NetworkOptions):
    model_uncertainty: Annotated[ModelUncertainty | None, shorthand("method")] = None
    """How sure the network of each fold is of its output: the name of a method, or a section."""

    @model_validator(mode="after")
    def _usable_method(self) -> Self:
        if self.model_uncertainty is None:
            return self
        method, key = self.model_uncertainty.method, ("model_uncertainty",)
        if not self.learnt:
            raise InputError("An expression has no weights to be unsure of. Remove this key.", key)
        if method == "mc_dropout" and not (self.network.dropout or self.network.module):
            raise InputError("mc_dropout needs a network trained with dropout. Add `network: {dropout: 0.1}`.", key)
        if method in SHALLOW and self.classify is not None:
            raise InputError(f"{method} has Gaussian noise, so it cannot classify. Choose hmc or variational.", key)
        return self
