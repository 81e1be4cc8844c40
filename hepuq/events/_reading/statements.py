"""What a config must say before its events can be counted.

These are no validators: the configs of finished runs are validated again when they are applied.
"""

from hepuq.config import Config
from hepuq.core import InputError
from hepuq.parameters import Monomial, monomial_name


def check_samples(config: Config) -> None:
    _check_luminosity(config)
    _check_processes(config)


def _check_luminosity(config: Config) -> None:
    for name, sample in config.samples.items():
        luminosity = sample.luminosity or config.luminosity
        stated = sample.luminosity_in_weights or config.luminosity_in_weights
        if luminosity and not (sample.is_collisions or sample.cross_section or stated):
            raise InputError(
                f"This sample has no `cross_section`, so the `luminosity` of {luminosity:g} fb^-1 does not scale it. "
                "Give one in pb, or `cross_section: file` for LHE files. If its weights are expected events at that "
                "luminosity already, add `luminosity_in_weights: true`, here or at the top of the config.",
                ("samples", name),
            )


def _varied(config: Config) -> set[str]:
    """The coefficients that the inference moves away from 0."""
    return {*config.inference.parameters, *config.inference.inject} if config.inference else set()


def _check_processes(config: Config) -> None:
    """The samples that share the Standard Model yield of a process must all follow its coefficients."""
    varied = _varied(config)
    from_data = {config.process(name) for name, sample in config.samples.items() if sample.is_collisions}
    terms: dict[str, set[Monomial]] = {
        name: {term for term in (sample.eft.monomials if sample.eft else ()) if term and set(term) <= varied}
        for name, sample in config.samples.items()
        if config.process(name) not in from_data and not (sample.eft and sample.eft.lacks_sm)
    }
    for name, own in terms.items():
        for other, theirs in terms.items():
            if config.process(name) == config.process(other) and theirs - own:
                raise InputError(
                    f"'{other}' has the term {monomial_name(min(theirs - own))} under `eft` and this sample does not, "
                    f"so only a part of the process '{config.process(name)}' would depend on it. Give it the same "
                    "`eft`. If it does not depend on that coefficient, give it a `process` of its own.",
                    ("samples", name),
                )


def check_parities(config: Config) -> None:
    """A coefficient's parity decides which of its templates are odd, and whether its network is."""
    for name, observable in config.observables.items():
        learnt = (observable.learn or []) if observable.symmetry != "none" else []
        own = [observable.parity, observable.regress and observable.regress.parity, *map(config.parities.get, learnt)]
        needed = {*learnt, *(_varied(config) if "odd" in own else ())} - set(config.parities)
        for sample, declared in config.samples.items():
            for unstated in sorted(needed.intersection(declared.eft.coefficients if declared.eft else ())):
                raise InputError(
                    f"The symmetry of '{name}' depends on the CP parity of '{unstated}', which no sample states. Add "
                    f"`parity: {{{unstated}: odd}}`, or `even`.",
                    ("samples", sample, "eft"),
                )
