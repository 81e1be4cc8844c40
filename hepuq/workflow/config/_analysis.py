"""The whole config."""

from typing import Literal

from pydantic import Field, PrivateAttr

from hepuq.workflow._hooks import Hook
from hepuq.workflow.config._bayes import Bayes
from hepuq.workflow.config._cluster import Cluster
from hepuq.workflow.config._events import EventsConfig
from hepuq.workflow.config._inference import Inference
from hepuq.workflow.config._observable import Observable


class Config(EventsConfig):
    """An analysis. Everything after `samples` is optional."""

    version: Literal[1] = 1
    """The version of the config format."""
    title: str | None = None
    """The heading of the report."""
    seed: int = Field(1, ge=0, lt=2**63)
    """All randomness follows from this."""
    observables: dict[str, Observable] = {}
    """The observables, by name."""
    inference: Inference | None = None
    """Intervals and coverage. Without this section nothing is fitted and nothing is blind."""
    bayes: Bayes | None = None
    """Bayesian answers beside the frequentist ones."""
    cluster: Cluster | None = None
    """A batch farm to work on. Default: this machine."""

    _hooks: list[Hook] = PrivateAttr(default_factory=list)

    @property
    def hooks(self) -> list[Hook]:
        return self._hooks
