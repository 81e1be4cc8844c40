"""From signed templates to a likelihood in EFT coefficients."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError, suggest
from hepuq.frequentist._likelihood import Likelihood, Nuisance, Row
from hepuq.frequentist._model import Model
from hepuq.frequentist._specification import (
    DefaultBounds,
    Floats,
    Modifier,
    NormalConstraint,
    Parameter,
    Rate,
    Sample,
    Scale,
    Shape,
)
from hepuq.frequentist._starts import quartic
from hepuq.frequentist._templates import Channel, Template
from hepuq.parameters import Monomial

Terms = Literal["linear", "quadratic"]

ASYMMETRY = "detector_asymmetry"
_SIMULATION = Nuisance("simulation statistics", "simulation statistics")
REACH = 200.0  # the default bounds on a coefficient, in units of its expected error


def eft_model(
    channels: Sequence[Channel],
    parameters: Sequence[str],
    *,
    terms: Terms = "quadratic",
    bounds: Mapping[str, tuple[float, float]] | None = None,
    asymmetry: float = 0.0,
    bins: Sequence[str] | None = None,
) -> Model:
    """The likelihood for nu = sm + sum_i c_i linear_i + sum_ij c_i c_j quadratic_ij, over the channels' bins in order.

    Simulation errors are Gaussian nuisances that move all terms of a bin with their correlations, and the mirror bin
    with them. Templates are never clipped.

    Args:
        channels: The templates.
        parameters: The coefficients that vary, which come first in the model. Any others are 0.
        terms: `linear` leaves out the products of coefficients.
        bounds: The allowed range of a coefficient. The default reaches 200 expected errors and any second minimum.
        asymmetry: The uncertainty on a detector-induced (N+ - N-) / (N+ + N-) of an odd observable. It can take
            the shape of the signal.
        bins: What messages call each bin.
    """
    asymmetries = detector_asymmetries(channels, parameters, asymmetry)
    return eft_likelihood(channels, parameters, terms, bounds or {}, asymmetries, bins).model


def eft_likelihood(
    channels: Sequence[Channel],
    parameters: Sequence[str],
    terms: Terms,
    bounds: Mapping[str, tuple[float, float]],
    asymmetries: Mapping[str, Floats],
    bins: Sequence[str] | None = None,
) -> Likelihood:
    """The model of `eft_model` with these `detector_asymmetries`, and what its rows and nuisances stand for."""
    known = {name for channel in channels for name in channel.parametrisation.parameters}
    for name in parameters:
        if name not in known:
            raise InputError(f"No template depends on {name!r}.{suggest(name, known)}")
    labels = bins or [f"bin {i + 1} of {channel.name!r}" for channel in channels for i in range(len(channel.signs))]
    spans = [slice(*ends) for ends in pairwise(accumulate((len(channel.signs) for channel in channels), initial=0))]
    meanings = dict.fromkeys(asymmetries, Nuisance("detector asymmetry"))
    parts: list[tuple[Row, Sample]] = []
    for channel, span in zip(channels, spans, strict=True):
        _check_total(channel, labels[span])
        kept = np.flatnonzero(channel.parametrisation.kept(parameters, linear=terms == "linear"))
        errors = dict(_simulation_errors(channel, kept))
        meanings |= dict.fromkeys(errors, _SIMULATION)
        own = {name: change[span] for name, change in asymmetries.items() if change[span].any()}
        parts += _samples(channel, [channel.monomials[k] for k in kept], own, errors, span.start)
    rows, samples = zip(*parts, strict=True)
    varied = {m.parameter for sample in samples for m in sample.modifiers if isinstance(m, Rate | Shape)}
    order = sorted(varied, key=lambda name: (meanings.get(name) == _SIMULATION, name))
    nuisances = {name: meanings.get(name, Nuisance()) for name in order}
    reaches = {name: 5.0 if nuisance.kind == "systematic" else 50.0 for name, nuisance in nuisances.items()}
    constrained = [Parameter(name, 0.0, DefaultBounds(-r, r), NormalConstraint()) for name, r in reaches.items()]
    trial = Model([*(Parameter(name) for name in parameters), *constrained], samples, labels)
    ranges = [bounds.get(name) or _default_bounds(trial, name, parameters) for name in parameters]
    couplings = [Parameter(name, float(np.clip(0, *pair)), pair) for name, pair in zip(parameters, ranges, strict=True)]
    regions = {channel.name: span for channel, span in zip(channels, spans, strict=True)}
    return Likelihood(Model([*couplings, *constrained], samples, labels), regions, rows, nuisances)


def _check_total(channel: Channel, labels: Sequence[str]) -> None:
    total = channel.total()
    if not (total > 0).all():
        i = int(np.argmin(total > 0))
        raise InputError(
            f"The total prediction in {labels[i]} is {total[i]:.4g}, and it must be positive. "
            "Merge the bin with a neighbour, by giving fewer bins or other edges."
        )


def detector_asymmetries(
    channels: Sequence[Channel], parameters: Sequence[str], asymmetry: float, *, flat: bool = False
) -> dict[str, Floats]:
    """By nuisance, the relative change of every bin under a detector asymmetry of unknown shape, or a `flat` one.

    One of another shape than the signal's would be fitted away and protect nothing, so each odd coupling gets one in
    its own shape. What those leave of an asymmetry that is equal in all bins is a further nuisance.
    """
    signs = np.concatenate([channel.signs for channel in channels]).astype(float)
    total = np.concatenate([channel.total() for channel in channels])
    if not asymmetry or not (total > 0).all():  # `eft_likelihood` refuses such a total, and names its bin
        return {}
    found: dict[str, Floats] = {}
    for name in () if flat else parameters:
        linear = np.abs(signs) * np.concatenate([channel.total((name,)) for channel in channels])
        odd = any((name,) in channel.odd for channel in channels) or abs(linear @ signs) > abs(linear.sum())
        if odd and linear.any():
            size = np.copysign(total @ np.abs(signs) / np.abs(linear).sum(), linear @ signs)
            found[f"{ASYMMETRY}_{name}" if found else ASYMMETRY] = size * linear / total
    rest = signs
    if found:
        shapes, metric = np.array(list(found.values())).T, np.sqrt(total)
        rest = signs - shapes @ np.linalg.lstsq(shapes * metric[:, None], signs * metric)[0]
    if np.abs(rest).max() > 1e-6:
        found[f"{ASYMMETRY}_shape" if found else ASYMMETRY] = rest
    return {name: asymmetry * change for name, change in found.items()}


def _samples(
    channel: Channel,
    monomials: list[Monomial],
    asymmetries: Mapping[str, Floats],
    errors: Mapping[str, Floats],
    first_bin: int,
) -> Iterator[tuple[Row, Sample]]:
    templates = [template for template in channel.templates if template.monomial in monomials]
    for template in templates:
        modifiers: list[Modifier] = [
            *(Scale(name, power) for name, power in Counter(template.monomial).items()),
            *(Rate(name, up, down) for name, (up, down) in template.normalizations.items()),
            *(Shape(name, up, down) for name, (up, down) in template.shapes.items()),
            *(_shift(name, template, change * template.yields) for name, change in asymmetries.items()),
        ]
        # The error of a sum over processes rides on the largest of them, and is scaled with it.
        rivals = (other for other in templates if other.monomial == template.monomial)
        if template is max(rivals, key=lambda other: np.abs(other.yields).sum()):
            row = monomials.index(template.monomial)
            modifiers += [_shift(name, template, shifts[row]) for name, shifts in errors.items() if shifts[row].any()]
        name = " ".join([template.name, "*".join(template.monomial)]).strip()
        yield Row(template.name, channel.name, template.monomial), Sample(name, template.yields, modifiers, first_bin)


def _shift(name: str, template: Template, change: Floats) -> Shape:
    return Shape(name, template.yields + change, template.yields - change)


def _simulation_errors(channel: Channel, kept: NDArray[np.intp]) -> Iterator[tuple[str, Floats]]:
    """Independent unit nuisances, each with its shifts (monomials, bins), that reproduce the simulation covariance.

    They are the columns of its Cholesky factor: the first moves the Standard Model yield and whatever the same events
    carry along, and each later one moves what is left of its own term.
    """
    parity = channel.parametrisation.signs[kept]
    for b in np.flatnonzero(channel.mirror <= np.arange(len(channel.mirror))):
        whole = channel.covariance[b][np.ix_(kept, kept)]
        left = whole.copy()
        for k, place in enumerate(kept):
            if left[k, k] > 1e-10 * whole[k, k]:
                column = np.where(np.arange(len(kept)) < k, 0.0, left[k] / np.sqrt(left[k, k]))
                left -= np.outer(column, column)
                shifts = np.zeros((len(kept), len(channel.mirror)))
                shifts[:, channel.mirror[b]] = parity * column
                shifts[:, b] = column
                yield f"simulation[{channel.name} {b + 1} {'*'.join(channel.monomials[place]) or 'sm'}]", shifts


def _default_bounds(model: Model, name: str, couplings: Sequence[str]) -> tuple[float, float]:
    shapes = [quartic(model, model.initial, model.index(name), model.free(held)) for held in (couplings, ())]
    reaches = [REACH * shape.width + (4 * abs(shape.b / shape.c) if shape.c else 0.0) for shape in shapes]
    reach = float(f"{max((reach for reach in reaches if np.isfinite(reach)), default=REACH):.1e}")
    return -reach, reach
