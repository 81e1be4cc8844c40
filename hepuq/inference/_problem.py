"""The likelihood and the data that the options ask for, from an observable's histograms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, TypedDict

import numpy as np

from hepuq.core import InputError
from hepuq.frequentist import (
    Channel,
    Data,
    Floats,
    Likelihood,
    Model,
    Terms,
    detector_asymmetries,
    eft_likelihood,
    eft_model,
    generator,
)
from hepuq.inference._options import Inference
from hepuq.templates import FitTemplates

Kind = Literal["observed", "injected", "expected"]
TERMS: tuple[Terms, ...] = ("quadratic", "linear")


class _Labels(TypedDict):
    observable: str
    parameter: str
    terms: Terms
    others: Literal["fixed", "profiled"]


@dataclass(frozen=True)
class Problem:
    """One parameter to be measured with one observable."""

    options: Inference
    binned: FitTemplates
    parameter: str
    terms: Terms
    others: Literal["fixed", "profiled"] = "fixed"
    seed: int = field(default=0, kw_only=True)
    """For the fluctuations of injected data."""
    flat_asymmetry: bool = field(default=False, kw_only=True)
    """Whether the detector's asymmetry is known to be the same in all bins."""

    @property
    def labels(self) -> _Labels:
        """What identifies this problem in results.json."""
        observable = self.binned.observable
        return {"observable": observable, "parameter": self.parameter, "terms": self.terms, "others": self.others}

    @property
    def title(self) -> str:
        profiled = ", others profiled" if self.others == "profiled" else ""
        return f"{self.parameter} from '{self.binned.observable}' ({self.terms}{profiled})"

    @property
    def couplings(self) -> list[str]:
        return self.options.parameters if self.others == "profiled" else [self.parameter]

    @property
    def asymmetries(self) -> dict[str, Floats]:
        size = self.options.detector_asymmetry
        return detector_asymmetries(self.binned.channels, self.couplings, size, flat=self.flat_asymmetry)

    @cached_property
    def likelihood(self) -> Likelihood:
        """In `couplings`, with default bounds that reach well beyond every value that is asked about."""
        channels, bounds = self.binned.channels, self.options.bounds
        try:
            built = eft_likelihood(channels, self.couplings, self.terms, bounds, self.asymmetries, self.bins)
        except InputError as error:
            raise InputError(error.message, ("observables", self.binned.observable)) from error
        model = built.model
        for name in set(self.couplings) - set(bounds):
            asked = [*self.options.requested_values(name), *self.options.scan.get(name, ())]
            reach = max([model.parameters[model.index(name)].bounds[1], *(4 * abs(value) for value in asked)])
            model = model.with_parameter(name, bounds=(-reach, reach))
        return replace(built, model=model)

    @property
    def model(self) -> Model:
        return self.likelihood.model

    @property
    def scan(self) -> tuple[float, float]:
        """Where to look. It stops short of unphysical bounds, so that an interval that gets there is flagged."""
        low, high = self.model.parameters[self.model.index(self.parameter)].bounds
        default = (low, high) if self.parameter in self.options.bounds else (low / 2, high / 2)
        return self.options.scan.get(self.parameter, default)

    @cached_property
    def datasets(self) -> dict[Kind, Data]:
        """The data to fit, with the headline first. Collision data count only when no region is blind."""
        found: dict[Kind, Data] = {}
        observed = [channel.observed for channel in self.binned.channels if channel.observed is not None]
        if len(observed) == len(self.binned.channels):
            found["observed"] = self.model.observe(np.concatenate(observed))
        if self.options.inject:
            found["injected"] = self.model.observe(self._injected())
        found["expected"] = self.model.asimov(self.model.point(dict.fromkeys(self.couplings, 0.0)))
        return found

    def with_channels(self, channels: Sequence[Channel]) -> "Problem":
        """The same question, put to other templates in the same bins."""
        return replace(self, binned=replace(self.binned, channels=tuple(channels)))

    @property
    def bins(self) -> list[str]:
        return [
            f"the bin {span} of '{self.binned.observable}' in the region '{channel.name}'"
            for channel, axis in zip(self.binned.channels, self.binned.axes, strict=True)
            for span in (*(f"[{low:.4g}, {high:.4g}]" for low, high in pairwise(axis.edges)), *map(repr, axis.extra))
        ]

    def _injected(self) -> np.ndarray:
        """Counts at the injected couplings, with the terms of this problem."""
        inject = self.options.inject
        try:
            source = eft_model(self.binned.channels, list(inject), terms=self.terms, bins=self.bins)
            counts = source.asimov(source.point(inject)).counts
        except InputError as error:
            raise InputError(f"In the {self.terms} model: {error.message}", ("inference", "inject")) from error
        return generator([self.seed]).poisson(counts) if self.options.fluctuate else counts
