"""The whole config."""

import glob
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from hepuq.config._bayes import Bayes
from hepuq.config._histograms import TemplateSettings
from hepuq.config._observable import Observable
from hepuq.config._plots import PlotSettings
from hepuq.core import Cluster, Hook, InputError, Key, shorthand, suggest, warn
from hepuq.events import EventsConfig, File, OutsideModel, named_samples
from hepuq.inference import Inference


class Config(PlotSettings, TemplateSettings, EventsConfig):
    """An analysis. Everything after `samples` is optional."""

    version: Annotated[Literal[1], BeforeValidator(lambda given: 1 if given == "1" else given)] = 1
    """The version of the config format."""
    title: str | None = None
    """The heading of the report."""
    seed: int = Field(1, ge=0, lt=2**63)
    """All randomness follows from this."""
    observables: dict[str, Observable] = {}
    """The observables, by name."""
    inference: Inference | None = None
    """Intervals and coverage. Without this section nothing is fitted, and only regions with `blind: true` are blind."""
    bayes: Annotated[Bayes | None, shorthand("observables")] = None
    """Bayesian answers beside the frequentist ones."""
    frozen: File | None = None
    """The folder of a run that `hepuq freeze` approved, whose networks, thresholds and bins are reused. Default: the
    output folder, if that was frozen."""
    cluster: Cluster | None = None
    """A batch farm to work on. Default: this machine."""

    _hooks: list[Hook] = PrivateAttr(default_factory=list)

    @property
    def hooks(self) -> list[Hook]:
        return self._hooks

    @property
    def models(self) -> dict[Key, OutsideModel]:
        return {("observables", name): model for name, o in self.observables.items() if (model := o.outside_model)}

    @property
    def local_files(self) -> list[str]:
        """One existing input of each folder, or of each pattern the folder above it: what a worker must see."""
        named = [file for sample in self.samples.values() for file in sample.files or ()]
        named += [correction.file for correction in self.corrections.values()]
        paths = [Path(*takewhile(lambda part: not glob.has_magic(part), Path(file).parts)) for file in named]
        return sorted({path.parent: str(path) for path in paths if path.is_absolute() and path.exists()}.values())

    @property
    def from_histograms(self) -> bool:
        """Whether the observables were filled elsewhere, so that there are no events."""
        return any(observable.histogram is not None for observable in self.observables.values())

    @property
    def fitted(self) -> list[str]:
        """The observables that get an interval."""
        if self.inference is None:
            return []
        named = [region.observable for region in self.regions.values() if region.observable is not None]
        own = [region.observable for region in self.regions.values() if region.fit]
        if None not in own:  # every fitted region names its own, so there is only one fit
            return [name for name in own[:1] if name]
        return [
            name
            for name, observable in self.observables.items()
            if observable.fit or not (observable.fit is False or observable.is_cut or name in named)
        ]

    @property
    def varied(self) -> set[str] | None:
        return {*self.inference.parameters, *self.inference.inject} if self.inference else None

    @property
    def observed(self) -> tuple[str, ...]:
        texts: set[str | None] = set()
        for each in self.observables.values():
            texts |= {each.expression, *each.inputs, *each.event_features}
            texts |= {text for declared in each.object_features.values() for text in declared}
        return tuple(sorted(text for text in texts if text))

    def observable_in(self, region: str, fitted: str) -> str:
        return self.regions[region].observable or fitted

    def label(self, observable: str) -> str:
        own = self.observables[observable]
        return (own.label or observable) + (f" [{own.unit}]" if own.unit else "")

    @model_validator(mode="after")
    def _known_observables(self) -> Self:
        for name, region in self.regions.items():
            if region.observable is not None and region.observable not in self.observables:
                hint = suggest(region.observable, self.observables) or " Declare it under `observables`."
                raise InputError(
                    f"There is no observable '{region.observable}'.{hint}", ("regions", name, "observable")
                )
        return self

    @model_validator(mode="after")
    def _known_logarithms(self) -> Self:
        for name in sorted(set(self.plots.log if self.plots else ()) - set(self.observables)):
            raise InputError(f"There is no observable '{name}'.{suggest(name, self.observables)}", ("plots", "log"))
        return self

    def check_labels(self) -> None:
        """Warn of a label for what looks like a mistyped name. Others may be for nuisances that only a run names."""
        names = {*self.regions, *self.observables, *self.samples, *self.systematics, *self.parameter_names}
        names |= {sample.process for sample in self.samples.values() if sample.process}
        names |= {systematic.group for systematic in self.systematics.values() if systematic.group}
        parts = tuple(f"{name}_" for name in self.systematics)
        for name in self.plots.labels if self.plots else ():
            if name not in names and not name.startswith(parts) and (hint := suggest(name, sorted(names))):
                warn(f"plots.labels: nothing is called '{name}', so its label is not used.{hint}")

    def training_samples(self, observable: str, processes: Mapping[str, str]) -> list[str]:
        """Those that its `training.samples` names, if any. `processes` has the process of each sample on offer."""
        named = self.observables[observable].training.samples or []
        return named_samples(named, processes, ("observables", observable, "training", "samples"))

    def check_training(self) -> None:
        """Refuse to train on a sample that does not exist, before any file is read or another network is trained."""
        for name, observable in self.observables.items():
            for names in (observable.classify or {}).values():
                named_samples(names, self.processes, ("observables", name, "classify"))
            self.training_samples(name, self.processes)

    def check_fit(self) -> None:
        """Refuse an `inference` section that cannot be carried out. A cutflow does not mind."""
        if self.inference is None:
            return
        if not any(region.fit for region in self.regions.values()):
            raise InputError(
                "Every region has `fit: false`, so there is nothing to fit. Remove it from one, or remove `inference`.",
                ("regions",),
            )
        if not self.fitted:
            raise InputError("There is nothing to fit. Add an observable that is not a cut.", ("inference",))
        for key in ("parameters", "inject"):
            for name in sorted(set(getattr(self.inference, key)) - set(self.parameter_names)):
                hint = suggest(name, self.parameter_names) or " Declare it under `parameters` or a sample's `eft`."
                raise InputError(
                    f"No sample has the coefficient '{name}', nor such a parameter.{hint}", ("inference", key)
                )
        self.require_radians(self.inference.inject, ("inference", "inject"))
