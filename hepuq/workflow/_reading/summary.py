"""The cutflow of a sample and what was noticed while reading it, with nothing that gives a blind yield away."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hepuq._errors import InputError, warn
from hepuq.events._column import Array
from hepuq.workflow._reading.plausibility import check_values
from hepuq.workflow._reading.repeats import count_repeats
from hepuq.workflow._reading.sample import Read, ReadSample
from hepuq.workflow._reading.varied_sample import yield_changes


def summarise(sample: ReadSample) -> dict[str, Any]:
    """Plain data about one sample. It issues the sample's warnings, and refuses EFT weights that do not close."""
    read, recipe = sample.nominal, sample.nominal.recipe
    check_values(recipe, read.tallies)
    shown = _shown_rows(read)
    rows = zip(["all events", *recipe.cuts], read.total("cuts"), shown, strict=True)
    withheld = recipe.blind if recipe.sample.data else ()
    summary = {
        "cutflow": [{"cut": cut, **_yield(moments, read.scale, show)} for cut, moments, show in rows],
        "regions": {
            name: _yield(moments, read.scale, name not in withheld)
            for name, moments in zip(recipe.regions, read.total("regions"), strict=True)
        },
        "data": recipe.sample.data,
        "files": len(recipe.files) - len(read.skipped),
        "skipped_files": {
            path: why for each in (read, *sample.alternatives.values()) for path, why in each.skipped.items()
        },
        "cross_section": read.cross_section,
        "sum_of_weights": read.sum_of_weights if read.cross_section else None,
        "event_id": list(read.tallies[0].ids),
        "repeated_ids": count_repeats([piece.hashes for piece, _ in read.pieces]),
        "masked": {name: None if recipe.blind else count for name, count in read.masked.items()},
        "eft_misfit": _misfit(read),
        "systematics": yield_changes(sample),
    }
    warn(*(f"Sample '{recipe.name}': {concern}" for concern in _concerns(read, summary)))
    return summary


def _yield(moments: Array, scale: float, shown: bool) -> dict[str, Any]:
    """With N_eff = (sum w)^2 / sum w^2."""
    if not shown:
        return {"events": None, "weight": None, "n_eff": None}
    events, total, squares = map(float, moments)
    return {"events": int(events), "weight": total * scale, "n_eff": total * total / squares if squares else 0.0}


def _shown_rows(read: Read) -> list[bool]:
    """A row of collision data is shown only if it holds more events that are rejected later than blind ones.

    Then neither it nor its difference from any visible number is near the blind yield. A data-driven sample shows
    the rejected events, so beside one no row of the data is safe, nor are its own before the last cut that it replaces.
    """
    recipe, counts = read.recipe, read.total("cuts")[:, 0]
    if not recipe.blind:
        return [True] * len(counts)
    if recipe.sample.data and recipe.inverted:
        return [False] * len(counts)
    if recipe.sample.data:
        return list(counts - read.total("regions")[:, 0].sum() > 2 * read.total("withheld"))
    last = max(row for row, cut in enumerate(recipe.selection, 1) if cut in recipe.sample.selection)
    return [row >= last for row in range(len(counts))]


def _misfit(read: Read) -> float | None:
    eft, events = read.recipe.sample.eft, read.total("regions")[:, 0].sum()
    if eft is None or eft.points is None or len(eft.points) == len(eft.monomials) or not events:
        return None
    misfit = read.total("misfit") / events
    if misfit.max() > eft.tolerance:
        raise InputError(
            f"The weights are not quadratic in these points: they miss the best polynomial by {misfit.max():.2%} on "
            f"average at {eft.points[misfit.argmax()] or 'the Standard Model point'}. Check the order and values of "
            "the points; if they are right, raise `tolerance`.",
            read.recipe.key("eft", "points"),
        )
    return float(misfit.max())


def _concerns(read: Read, summary: dict[str, Any]) -> Iterator[str]:
    for why in summary["skipped_files"].values():
        yield f"a file was skipped, and is not in the sum of weights. {why}"
    if summary["repeated_ids"]:
        yield (
            f"{summary['repeated_ids']} selected rows repeat an earlier ({', '.join(summary['event_id'])}). They stay "
            "in one fold, but count as separate events. If these are no IDs, set `event_id: []`."
        )
    if len({bool(tally.ids) for tally in read.tallies}) > 1:
        yield "only some files have event IDs."
    if weightless := read.total("weightless"):
        yield f"{weightless} events that are not selected have no weight. They count as 0 in sums of weights."
    yield from _idle_coefficients(read, summary["eft_misfit"] or 0.0)


def _idle_coefficients(read: Read, noise: float) -> Iterator[str]:
    recipe, sizes = read.recipe, read.total("terms")
    eft = recipe.sample.eft
    if eft is None or not sizes[0]:
        return
    reach = np.ones(len(sizes)) if eft.points is None else np.abs(eft.basis.design).max(axis=0)
    for name in eft.coefficients:
        effect = (sizes * reach)[[name in monomial for monomial in recipe.monomials]].max() / sizes[0]
        if effect <= max(1e-7, 3 * noise):
            yield f"'{name}' has no effect on the weights of selected events, beyond their rounding."
