"""The sum of weights of a sample must be a sum of the weights that its events carry."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hepuq.core import InputError
from hepuq.events._branches import Replaced
from hepuq.events._comparison import SAME, Comparison
from hepuq.events._formats.files import EventFile
from hepuq.events._frame import Frame
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.tally import Tally
from hepuq.events._reading.weights import Weights
from hepuq.expressions import ABSENT, Array, Column

# What NanoAOD's `Runs` sums.
GENERATOR = "genWeight"
# A stored product of the generator weight and corrections, such as that for pile-up, stays this close to it.
CORRECTIONS = 1.25
_PROBE = -2.0


def recorded_sum(recipe: Recipe, file: EventFile, path: str) -> float:
    if recipe.sample.sum_of_weights != "runs":
        return 0.0
    if (total := file.generated_weight()) is None or not np.isfinite(total):
        raise InputError(
            f"{path} has no `Runs` tree with a finite genEventSumw. Use `events` if it holds all generated "
            "events, or give the sum as a number.",
            recipe.key("sum_of_weights"),
        )
    return total


def _present(column: Column) -> Array:
    return np.where(column.marked(ABSENT), 0.0, column.reals)


def generator_weight(frame: Frame) -> Array | None:
    known = GENERATOR in frame.branches.names and frame.branch(GENERATOR).lists is None
    return _present(frame.branch(GENERATOR)) if known else None


def note_generated(whole: Frame, weights: Weights, tally: Tally) -> Array:
    """The generated weight of each event."""
    found, sample = weights.generated(whole), weights.recipe.sample
    generated = _present(found)
    tally.add("weightless", value=int(found.marked(ABSENT).sum()))
    tally.add("generated", value=np.array([generated.sum(), np.einsum("i,i", generated, generated)]))
    if sample.cross_section and weights.text is None and (sample.eft is None or sample.eft.ratios is not None):
        _refuse_unweighted(generator_weight(whole), weights.recipe)
    if sample.sum_of_weights == "runs" and (summed := generator_weight(whole)) is not None:
        tally.add("generator", value=Comparison.of(generated, summed))
        # A weight that is the generator's times other factors follows it exactly, however large they are.
        with whole.on(Replaced(whole.branches, {GENERATOR: lambda: Column(_PROBE * summed)})) as changed:
            follows = np.allclose(_present(weights.generated(changed)), _PROBE * generated, rtol=1e-9, atol=0)
        tally.add("unrelated", value=int(not follows))
    return generated


def _refuse_unweighted(stored: Array | None, recipe: Recipe) -> None:
    if stored is not None and recipe.sample.sum_of_weights == "runs":
        message = f"`Runs` sums {GENERATOR}, so the events must carry it too. Add `weight: {GENERATOR}`."
        raise InputError(message, recipe.key("sum_of_weights"))
    if stored is not None and not np.allclose(stored, stored[:1], rtol=SAME, atol=0):
        message = f"The events differ in {GENERATOR}, which nothing uses. Add `weight: {GENERATOR}`, or `weight: 1`."
        raise InputError(message, recipe.key())


def matched_sum(recipe: Recipe, stated: float, total: Callable[..., Any]) -> float:
    """The sum of weights that the config or the files state, for the weights that the events were given."""
    if found := total("generator"):
        return stated * _scale_of_runs(recipe, found) if total("unrelated") else stated
    present, squares = total("generated")
    # Negative weights among the events that a skim removed can leave it with more than the whole.
    if stated > 0 and present > 1.5 * stated + 5 * np.sqrt(squares):
        raise InputError(
            f"The events in the files have a sum of weights of {present:.6g}, but all generated events only "
            f"{stated:.6g}. It must be a sum of the same `weight`, and no count. Other factors go under "
            "`scale_factors`.",
            recipe.key("sum_of_weights"),
        )
    return stated


def _scale_of_runs(recipe: Recipe, found: Comparison) -> float:
    same_signs = found.opposed <= found.size / 1000
    if same_signs and found.unit and found.constant:
        return found.ratio
    if same_signs and not found.unit and found.within(1 + SAME, CORRECTIONS):
        return 1.0
    problem = f"is {found.ratio:.3g} times that on average" if same_signs else "has other signs"
    raise InputError(
        f"`Runs` sums {GENERATOR}, but the weight of these events is no multiple of it, and {problem}. Use `weight: "
        f"{GENERATOR}` with the rest under `scale_factors`, or give the sum of this weight as `events` or a number.",
        recipe.key("sum_of_weights"),
    )


def summed_events(recipe: Recipe, total: Callable[..., Any]) -> float:
    if recipe.sample.cross_section and (weightless := total("weightless")):
        raise InputError(
            f"This has no value in {weightless} events that are not selected, so the sum of weights would lack them. "
            "Give the generator weight here, and factors that need objects under `scale_factors`.",
            recipe.key("weight"),
        )
    return float(total("generated")[0])
