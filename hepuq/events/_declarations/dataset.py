"""The part of the config that says which events to read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hepuq.core import InputError, Key, Strict, shorthand, suggest
from hepuq.events._declarations.dependence import Dependence, Hypotheses
from hepuq.events._declarations.objects import Definitions, Expression, Objects, usable_names
from hepuq.events._declarations.parameter_checks import check_hypotheses, require_radians
from hepuq.events._declarations.process import Process
from hepuq.events._declarations.region import Region
from hepuq.events._declarations.sample import File, Positive, Sample
from hepuq.events._declarations.systematic import Systematic
from hepuq.events._objects.vocabulary import blamed
from hepuq.events._onnx.function import OutsideModel
from hepuq.parameters import ParameterOptions, Parametrisation


class Correction(Strict):
    """A correctionlib table. Expressions call it by its name here, with the table's inputs in their order."""

    file: File
    """The JSON file, plain or gzipped."""
    name: str
    """The name of the correction in the file."""


@dataclass(frozen=True)
class Effect:
    """What one nuisance parameter does to one sample: `strength` times the variation of a systematic."""

    nuisance: str
    name: str
    systematic: Systematic
    strength: float


class EventsConfig(Strict):
    luminosity: Positive | None = None
    """In fb^-1. It scales the samples that give a cross section."""
    luminosity_in_weights: bool = False
    """True if the weights of all samples without a `cross_section` are expected events at that luminosity."""
    samples: dict[str, Sample] = Field(min_length=1)
    """Simulation and collision data, by name."""
    parameters: Annotated[
        dict[str, Annotated[ParameterOptions, shorthand("nominal")]], AfterValidator(usable_names)
    ] = {}
    """The parameters that formulas use, besides the coefficients that a sample's `eft` declares."""
    process_options: dict[str, Process] = Field({}, alias="processes")
    """How processes depend on the parameters, and how they are drawn. A process is the samples that name it."""
    objects: Objects = {}
    """The objects that cuts and networks use, by name. The CP map follows from them."""
    define: Definitions = {}
    """Named expressions and Python hooks. Each is evaluated when first used, on the events that are left by then."""
    corrections: Annotated[dict[str, Correction], AfterValidator(usable_names)] = {}
    """Scale factors and other corrections from correctionlib files."""
    selection: dict[str, Expression] = {}
    """Named cuts, in order."""
    regions: dict[str, Annotated[Region, shorthand("where")]] = Field({"signal": Region()}, min_length=1)
    """Disjoint categories that are fitted together. Default: one region with every selected event."""
    systematics: dict[str, Systematic] = {}
    """Systematic uncertainties, by name."""

    @property
    def varied(self) -> set[str] | None:
        """The coefficients that a fit moves away from 0, or None if nothing is fitted."""
        return None

    @property
    def models(self) -> dict[Key, OutsideModel]:
        """Those that expressions can call, by their places in the config."""
        return {}

    def process(self, sample: str) -> str:
        return self.samples[sample].process or sample

    @property
    def processes(self) -> dict[str, str]:
        """By sample."""
        return {name: self.process(name) for name in self.samples}

    @property
    def parities(self) -> dict[str, Literal["odd", "even"]]:
        """The CP parity of each parameter for which it is stated, and of those that can only be even."""
        return self.hypotheses.parities

    @property
    def coefficients(self) -> list[str]:
        """The Wilson coefficients that the samples declare, apart from those under `parameters`."""
        return self.hypotheses.coefficients

    @property
    def parameter_names(self) -> list[str]:
        """The coefficients and the declared parameters."""
        return sorted([*self.coefficients, *self.parameters])

    @property
    def parametrisation(self) -> Parametrisation:
        """The terms of all samples."""
        return Parametrisation.union(self.dependence(name).whole for name in self.samples)

    @property
    def signals(self) -> list[str]:
        """The samples that are reweighted, belong to an amplitude, or are scaled by a parameter that is `varied`."""
        model, varied = self.hypotheses, self.varied or set()
        scaled = {
            name for name in self.samples for scale in model.scales(name).values() if varied & {*scale.parameters}
        }
        return [name for name, sample in self.samples.items() if sample.eft or model.amplitude(name) or name in scaled]

    @property
    def hypotheses(self) -> Hypotheses:
        return Hypotheses(self.samples, self.process_options, self.parameters, self.luminosity)

    def dependence(self, sample: str) -> Dependence:
        return self.hypotheses.dependence(sample)

    def require_radians(self, point: Mapping[str, float], key: Key) -> None:
        """Refuse values of angles that are evidently in degrees."""
        require_radians(self.parametrisation, point, key)

    def affected(self, systematic: Systematic) -> list[str]:
        if systematic.samples is None:
            return [name for name, sample in self.samples.items() if not sample.is_collisions]
        return named_samples(systematic.samples, self.processes)

    def effects(self, sample: str) -> list[Effect]:
        """A correlation rho splits a variation into sqrt(rho) that periods share and sqrt(1 - rho) that they do not."""
        effects = []
        for name, systematic in self.systematics.items():
            shared, rho = systematic.nuisance or name, systematic.correlation
            if sample in self.affected(systematic):
                parts = {shared: rho, f"{shared}_{self.samples[sample].period}": 1 - rho}
                effects += [Effect(part, name, systematic, math.sqrt(size)) for part, size in parts.items() if size]
        return effects

    @model_validator(mode="after")
    def _consistent_samples(self) -> Self:
        check_hypotheses(self.hypotheses)
        for name, systematic in self.systematics.items():
            if (nuisance := systematic.nuisance or name) in self.parameters:
                raise InputError(f"'{nuisance}' is also under `parameters`. Rename one.", ("systematics", name))
        for name, sample in self.samples.items():
            with blamed(("samples", name)):
                self._check_sample(name, sample)
        by_lower: dict[str, str] = {}
        for name in self.parameter_names:
            if (other := by_lower.setdefault(name.lower(), name)) != name:
                raise InputError(f"The parameters '{other}' and '{name}' differ only in case.", ("samples",))
        return self

    def _check_sample(self, name: str, sample: Sample) -> None:
        if sample.cross_section is not None and not (sample.luminosity or self.luminosity):
            raise InputError("A cross section needs `luminosity`, in fb^-1, at the top of the config.")
        if sample.data_driven and not sample.selection.keys() & self.selection.keys():
            raise InputError("A data-driven sample must replace a cut under its own `selection`, or it is the data.")
        for coefficient, parity in (sample.eft.parity if sample.eft else {}).items():
            if self.parities[coefficient] != parity:
                raise InputError(f"'{coefficient}' is {parity} here, but not in another sample or under `parameters`.")
        objects = {**self.objects, **sample.objects}
        for shared in objects.keys() & {*self.define, *sample.define}:
            raise InputError(f"'{shared}' is under both `objects` and `define`. Rename one.")
        for own, declared in objects.items():
            other = objects.get(declared.conjugate or "")
            if declared.conjugate and (other is None or other.conjugate != own):
                key = ("samples", name) if own in sample.objects else ()
                message = f"'{declared.conjugate}' must be an object with `conjugate: {own}`."
                raise InputError(message, (*key, "objects", own, "conjugate"))

    @model_validator(mode="after")
    def _consistent_systematics(self) -> Self:
        for name, systematic in self.systematics.items():
            with blamed(("systematics", name)):
                self._check_systematic(systematic)
        for sample in self.samples:
            seen: dict[str, str] = {}
            for effect in self.effects(sample):
                if (other := seen.setdefault(effect.nuisance, effect.name)) != effect.name:
                    message = f"This and '{other}' both give '{sample}' the nuisance '{effect.nuisance}'."
                    raise InputError(message, ("systematics", effect.name))
        return self

    def _check_systematic(self, systematic: Systematic) -> None:
        samples = {name: self.samples[name] for name in self.affected(systematic)}
        for name, sample in samples.items():
            if sample.data:
                raise InputError(f"'{name}' is observed data, which systematics do not change.")
            if systematic.correlation < 1 and sample.period is None:
                raise InputError(f"A `correlation` is between periods, but the sample '{name}' has no `period`.")
            if systematic.files and isinstance(sample.sum_of_weights, float):
                sums = systematic.sum_of_weights
                if sums is None or (systematic.files.down and sums.down is None):
                    raise InputError(f"'{name}' states its sum of weights, so give `sum_of_weights` for these files.")
        if systematic.files and len(samples) != 1:
            raise InputError("Other `files` stand for one sample. Name it under `samples`.")


def named_samples(names: Sequence[str], processes: Mapping[str, str], key: Key = ()) -> list[str]:
    """The samples that have one of these names, or belong to a process that has. `processes` is by sample."""
    samples = []
    for name in names:
        if not (found := [sample for sample, process in processes.items() if name in (sample, process)]):
            hint = suggest(name, [*processes, *processes.values()])
            raise InputError(f"There is no sample or process '{name}'.{hint}", key)
        samples += found
    return list(dict.fromkeys(samples))
