"""What a config must say before its events can be counted.

These are no validators: the configs of finished runs are validated again when they are applied.
"""

from hepuq.core import InputError
from hepuq.events._declarations.dataset import EventsConfig
from hepuq.parameters import Monomial, monomial_name


def check_samples(config: EventsConfig) -> None:
    _check_luminosity(config)
    _check_processes(config)


def _check_luminosity(config: EventsConfig) -> None:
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


def _check_processes(config: EventsConfig) -> None:
    """The samples that share the Standard Model yield of a process must all follow its coefficients."""
    varied = config.varied or set()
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
