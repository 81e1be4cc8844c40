"""EFT weights that contradict what the config says of them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from hepuq.core import InputError
from hepuq.events._comparison import Comparison
from hepuq.events._declarations.sample import Eft
from hepuq.events._eft_checks import (
    ENOUGH_EVENTS,
    changes_rate,
    generated_point,
    linear_sums,
    negative_squares,
    ratio_sums,
    square_sums,
)
from hepuq.events._frame import Frame
from hepuq.events._reading.normalisation import generator_weight
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.tally import Tally
from hepuq.events._reading.weights import Weights
from hepuq.expressions import Array

# A ratio that differs from event to event may be that of a sample generated near the Standard Model.
FAR_IF_CONSTANT, FAR_IF_VARYING = 1.25, 4.0

Total = Callable[..., Any]


def note_eft(whole: Frame, generated: Array, kept: Frame, terms: Array, weights: Weights, tally: Tally) -> None:
    if (eft := weights.recipe.sample.eft) is None:
        return
    tally.add("terms", value=np.abs(terms).sum(axis=0))
    tally.add("eft scale", value=Comparison.of(weights.before_cuts(whole, generated, weights.origin), generated))
    if eft.terms is not None:
        return
    stored, parametrisation = weights.at_points(kept, eft), weights.recipe.parametrisation
    tally.add("misfit", value=eft.basis.misfit(stored))
    nominal = None if eft.ratios else generated if weights.text else generator_weight(whole)
    with_origin = np.column_stack([stored, stored @ eft.basis.shares(weights.origin)])
    nominal = np.ones(kept.size) if nominal is None else nominal[kept.rows]
    tally.add("ratios", value=ratio_sums(with_origin, nominal))
    tally.add("squares", value=square_sums(parametrisation.weight(terms), terms[:, _squares(eft)]))
    for name in _odd(eft):
        linear = weights.before_cuts(whole, generated, parametrisation.slope(np.eye(terms.shape[1]), name))
        tally.add("linear", name, value=linear_sums(linear))


def _squares(eft: Eft) -> list[int]:
    return [eft.monomials.index((name, name)) for name in eft.coefficients]


def _odd(eft: Eft) -> list[str]:
    return [name for name, parity in eft.parity.items() if parity == "odd"]


def _named(point: Mapping[str, float] | None) -> str:
    values = [f"{name}: {value:g}" for name, value in (point or {}).items() if value]
    return f"{{{', '.join(values)}}}" if values else "the Standard Model point"


def check_eft(recipe: Recipe, total: Total) -> float | None:
    """Refuse weights that are in another order or on another scale. Gives their misfit, if there are spare points."""
    if (eft := recipe.sample.eft) is None:
        return None
    misfit = None
    if eft.terms is None:
        misfit = _check_closure(recipe, eft, total)
        _check_origin(recipe, eft, total)
    _check_scale(recipe, eft, total("eft scale"))
    if eft.terms is None:
        if misfit is None and total("regions")[:, 0].sum() >= ENOUGH_EVENTS:
            _check_squares(recipe, eft, total)
        _check_odd(recipe, eft, total)
    return misfit


def _check_closure(recipe: Recipe, eft: Eft, total: Total) -> float | None:
    events, points = total("regions")[:, 0].sum(), eft.points or []
    if len(points) == len(eft.monomials) or not events:
        return None
    misfit = total("misfit") / events
    if misfit.max() > eft.tolerance:
        raise InputError(
            f"The weights are not quadratic in these points: they miss the best polynomial by {misfit.max():.2%} on "
            f"average at {_named(points[misfit.argmax()])}. Check the order and values of the points; if they are "
            "right, raise `tolerance`.",
            recipe.key("eft", "points"),
        )
    return float(misfit.max())


def _check_origin(recipe: Recipe, eft: Eft, total: Total) -> None:
    origin, points = recipe.sample.generated_at, eft.points or []
    listed = [index for index, point in enumerate(points) if _named(point) == _named(origin)]
    claimed, noise = (listed[0], 0.0) if listed else (len(points), eft.tolerance)
    found = generated_point(total("ratios"), claimed, noise)
    if found is not None and found < len(points):
        sign = "The ratio that is always 1" if eft.ratios else "The weight that is always the generated one"
        raise InputError(
            f"{sign} is number {found + 1} of {len(points)}, which is listed as {_named(points[found])} and not as "
            f"{_named(origin)}. List the points in the order of the weights. If the events were generated at that "
            f"point, give the sample `generated_at: {_named(points[found]) if any(points[found].values()) else '{}'}`.",
            recipe.key("eft", "points"),
        )


def _check_scale(recipe: Recipe, eft: Eft, found: Comparison) -> None:
    sample = recipe.sample
    if found.within(FAR_IF_CONSTANT, FAR_IF_VARYING) or not (sample.weight or sample.cross_section or eft.ratios):
        return
    remedy = {
        "ratios": "If these are weights and no ratios, give them as `weights`.",
        "weights": "If these are ratios to it, give them as `ratios`.",
        "terms": "Put the terms on its scale, or leave `weight` out and use `sum_of_weights: events` or a number.",
    }
    raise InputError(
        f"At {_named(sample.generated_at)}, the EFT weight is {found.ratio:.3g} times the sample's `weight`, which "
        f"stands for the same events. {remedy[eft.form]} If the events were generated at another point, state it "
        f"under the sample's `generated_at`, as in `{{{next(iter(eft.coefficients), 'c')}: 1}}`.",
        recipe.key("eft", eft.form),
    )


def _reach(eft: Eft) -> Array:
    """The largest value of each monomial at the points."""
    return np.ones(len(eft.monomials)) if eft.points is None else np.abs(eft.basis.design).max(axis=0)


def _check_squares(recipe: Recipe, eft: Eft, total: Total) -> None:
    negligible = eft.tolerance * recipe.parametrisation.weight(total("terms")) / _reach(eft)[_squares(eft)]
    for index in np.flatnonzero(negative_squares(total("squares"), negligible)):
        size, negative = total("squares")[:, index]
        raise InputError(
            f"With these points, {negative / size:.0%} of the term {eft.coefficients[index]}^2 is negative, but it is "
            "the square of an amplitude. Check the order and values of the points. If they are right, add a spare "
            f"point or set `tolerance: {2 * eft.tolerance * negative / negligible[index]:.1g}`.",
            recipe.key("eft", "points"),
        )


def _check_odd(recipe: Recipe, eft: Eft, total: Total) -> None:
    for name in _odd(eft):
        negligible = eft.tolerance * total("eft scale").size / recipe.parametrisation.slope(_reach(eft), name)
        if changes_rate(total("linear", name), negligible):
            raise InputError(
                f"'{name}' is declared CP-odd, but its linear term changes the rate before any cut. Check the order "
                "of the `points`, and this parity. If the files were skimmed with a cut that is not symmetric, give "
                "the weights as `terms`.",
                recipe.key("eft", "parity", name),
            )


def idle_coefficients(recipe: Recipe, sizes: Array, noise: float) -> Iterator[str]:
    if (eft := recipe.sample.eft) is None or not (nominal := recipe.parametrisation.weight(sizes)):
        return
    for name in eft.coefficients:
        effect = (sizes * _reach(eft))[~recipe.parametrisation.kept(set(eft.coefficients) - {name})].max() / nominal
        if effect <= max(1e-7, 3 * noise):
            yield f"'{name}' has no effect on the weights of selected events, beyond their rounding."
