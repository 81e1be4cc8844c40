"""Stored values that cannot mean what the config takes them for."""

from collections.abc import Sequence
from contextlib import suppress

from hepuq.core import InputError
from hepuq.events._building import dropped_branch
from hepuq.events._frame import Frame, NoEvents
from hepuq.events._reading.columns import id_branches
from hepuq.events._reading.placeholders import Placeholders, check_placeholders
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.tally import Tally
from hepuq.events._reading.units import FirstValues, check_units, magnitudes, refuse_second_conversion
from hepuq.events._uses import Uses
from hepuq.expressions import names_in, objects


def notice_values(whole: Frame, kept: Frame, recipe: Recipe, tally: Tally) -> None:
    """Look at a chunk, after all that the analysis reads of it. Every declared object is built, used or not."""
    notes = tally.notes
    if "placeholders" not in notes:
        uses = _uses(whole, kept, recipe)
        _refuse_dropped_fields(whole, uses)
        refuse_second_conversion(recipe, uses)
        ignored = {*id_branches(whole, recipe), *names_in(recipe.sample.weight or "1")}
        notes["placeholders"] = Placeholders(whole.branches.path)
        notes["first"], notes["first visible"] = (FirstValues.of(whole, uses, ignored) for _ in range(2))
    notes["placeholders"].add(whole, recipe)
    notes["first"].add(whole)
    if recipe.blind:
        notes["first visible"].add(kept)


def _uses(whole: Frame, kept: Frame, recipe: Recipe) -> Uses:
    uses = Uses(whole)
    for name, declaration in whole.vocabulary.objects.items():
        with suppress(NoEvents):
            built = objects(kept.named(name))
            for declared in declaration.fields:
                built[declared]
            if declaration.where:
                uses.add(declaration.where, (*declaration.key, "where"), inside=(name, built))
    for text, key in recipe.cuts.values():
        uses.add(text, key)
    for name, text in recipe.regions.items():
        uses.add(text, ("regions", name, "where"))
    for wanted in recipe.request.values:
        uses.add(wanted.expression, wanted.key)
    for name, inputs in recipe.request.inputs.items():
        for feature in inputs.features:
            uses.add(feature.name, ("observables", name))
    for name, text in recipe.sample.scale_factors.items():
        uses.add(text, recipe.key("scale_factors", name), scaled=False)
    return uses


def _refuse_dropped_fields(frame: Frame, uses: Uses) -> None:
    for quantity, key in uses.named.items():
        if quantity.owner and (branch := dropped_branch(frame, quantity.owner, quantity.name)):
            raise InputError(
                f"'{quantity.owner}' is taken to be transverse, so `{quantity}` ignores the stored '{branch}'. Use "
                f"that branch, or map eta or pz under the object's `fields`; `fields: {{eta: 0}}` keeps it transverse.",
                key,
            )


def check_values(recipe: Recipe, tallies: Sequence[Tally]) -> dict[str, float]:
    """Judge what was noticed in all pieces of a sample. Returns the typical sizes to compare with other samples."""
    notes = [tally.notes for tally in tallies if "placeholders" in tally.notes]
    check_placeholders(recipe, [note["placeholders"] for note in notes])
    check_units(recipe, [note["first"] for note in notes])
    return magnitudes([note["first visible" if recipe.blind else "first"] for note in notes])
