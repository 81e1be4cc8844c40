"""The parameters that a workspace's modifiers call for, with pyhf's names and defaults."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepuq.core import InputError
from hepuq.frequentist._specification import DefaultBounds, NormalConstraint, Parameter, PoissonConstraint
from hepuq.frequentist._workspace_schema import ChannelSpec, ModifierSpec, SampleSpec, Settings, place

_FREE, _GAMMA = DefaultBounds(0.0, 10.0), DefaultBounds(1e-10, 10.0)
_CONSTRAINT_KEYS = {
    "histosys": ("auxdata",),
    "normsys": ("auxdata",),
    "lumi": ("auxdata", "sigmas"),
    "staterror": ("auxdata", "sigmas"),
    "shapesys": ("auxdata", "factors"),
}


class Use(NamedTuple):
    """A modifier where it is listed."""

    channel: ChannelSpec
    sample: SampleSpec
    modifier: ModifierSpec


def declare(uses: Sequence[Use], settings: Settings | None) -> list[Parameter]:
    """The parameters behind all the modifiers of one name."""
    _check_sharing(uses)
    first = uses[0]
    name, kind = first.modifier.name, first.modifier.type
    if kind == "lumi":
        return [_lumi(first, settings)]
    if kind == "normfactor":
        parameters = [Parameter(name, 1.0, _FREE)]
    elif kind == "shapefactor":
        parameters = [Parameter(f"{name}[{i}]", 1.0, _FREE) for i in range(len(first.sample.data))]
    elif kind == "shapesys":
        parameters = _shapesys(first)
    elif kind == "staterror":
        parameters = _staterror(uses)
    else:
        parameters = [Parameter(name, constraint=NormalConstraint())]
    return _configured(parameters, first, settings) if settings else parameters


def bin_parameters(use: Use, uses: Sequence[Use]) -> list[str]:
    """The parameter of each bin for a per-bin modifier. A staterror counts on through its channels."""
    offset = 0
    if use.modifier.type == "staterror":
        offset = sum({u.channel.name: len(u.sample.data) for u in uses if u.channel.name < use.channel.name}.values())
    return [f"{use.modifier.name}[{offset + i}]" for i in range(len(use.sample.data))]


def _check_sharing(uses: Sequence[Use]) -> None:
    first = uses[0]
    for use in uses[1:]:
        kinds = {first.modifier.type, use.modifier.type}
        if len(kinds) > 1 and kinds != {"histosys", "normsys"}:
            reason = "Of different types, only a normsys and a histosys can share a parameter."
        elif kinds == {"shapesys"}:
            reason = "A shapesys belongs to one sample in one channel."
        elif kinds == {"shapefactor"} and len(use.sample.data) != len(first.sample.data):
            reason = "A shared shapefactor needs the same number of bins everywhere."
        else:
            continue
        raise InputError(f"{place(*use)}: the name is taken by {place(*first)}. {reason} Rename one of them.")


def _errors(use: Use) -> np.ndarray:
    return np.array(use.modifier.data, dtype=float)


def _shapesys(use: Use) -> list[Parameter]:
    parameters = []
    for i, (count, error) in enumerate(zip(use.sample.data, _errors(use).tolist(), strict=True)):
        if count > 0 > error:
            raise InputError(
                f"{place(*use)}: the uncertainty of bin {i} is negative, which pyhf takes for none. Give {-error:g} "
                "for its size, or 0 for none."
            )
        usable = count > 0 and error > 0
        tau = (count / error) ** 2 if usable else 1.0
        parameters.append(Parameter(f"{use.modifier.name}[{i}]", 1.0, _GAMMA, PoissonConstraint(tau, tau), not usable))
    return parameters


def _staterror(uses: Sequence[Use]) -> list[Parameter]:
    widths = []
    for channel in sorted({use.channel.name for use in uses}):
        here = [use for use in uses if use.channel.name == channel]
        total, variance = np.sum([u.sample.data for u in here], axis=0), np.sum([_errors(u) ** 2 for u in here], axis=0)
        widths += np.divide(np.sqrt(variance), total, out=np.zeros_like(total), where=total > 0).tolist()
    # pyhf holds a bin without uncertainty fixed, but keeps a constraint of width 1 in the likelihood's constant.
    return [
        Parameter(f"{uses[0].modifier.name}[{i}]", 1.0, _GAMMA, NormalConstraint(1.0, width or 1.0), fixed=not width)
        for i, width in enumerate(widths)
    ]


def _lumi(use: Use, settings: Settings | None) -> Parameter:
    if use.modifier.name != "lumi":
        raise InputError(f"{place(*use)}: a modifier of this type must be named 'lumi'.")
    if settings is None or not (settings.auxdata and settings.sigmas and settings.bounds and settings.inits):
        raise InputError(
            f"{place(*use)}: the measurement must give its auxdata, sigmas, bounds and inits, such as "
            '{"name": "lumi", "auxdata": [1], "sigmas": [0.017], "bounds": [[0.9, 1.1]], "inits": [1]}.'
        )
    return _configured([Parameter("lumi", constraint=NormalConstraint())], use, settings)[0]


def _configured(parameters: list[Parameter], use: Use, settings: Settings) -> list[Parameter]:
    for key, values in settings:
        if not isinstance(values, list):
            continue
        if key not in ("inits", "bounds", *_CONSTRAINT_KEYS.get(use.modifier.type, ())):
            raise InputError(f"{place(*use)}: the measurement sets {key!r}, which this type does not take. Remove it.")
        if len(values) != len(parameters):
            raise InputError(
                f"{place(*use)}: the measurement gives {len(values)} {key}, but needs one for each of the modifier's "
                f"{len(parameters)} parameters."
            )
    return [_with_settings(parameter, i, use, settings) for i, parameter in enumerate(parameters)]


def _with_settings(parameter: Parameter, i: int, use: Use, settings: Settings) -> Parameter:
    low, high = bounds = settings.bounds[i] if settings.bounds else parameter.bounds
    initial = settings.inits[i] if settings.inits else min(max(parameter.initial, low), high)
    if not low <= initial <= high:
        raise InputError(
            f"{place(*use)}: the measurement starts {parameter.name!r} at {initial:g}, outside its bounds "
            f"[{low:g}, {high:g}]. Change its inits or its bounds."
        )
    constraint = parameter.constraint
    if constraint and settings.auxdata:
        constraint = replace(constraint, observed=settings.auxdata[i])
    if isinstance(constraint, NormalConstraint) and settings.sigmas:
        constraint = replace(constraint, width=settings.sigmas[i])
    if isinstance(constraint, PoissonConstraint) and settings.factors:
        constraint = replace(constraint, tau=settings.factors[i])
    fixed = parameter.fixed if settings.fixed is None else settings.fixed
    return Parameter(parameter.name, initial, bounds, constraint, fixed)
