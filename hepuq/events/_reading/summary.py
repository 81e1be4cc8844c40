"""The cutflow of a sample and what was noticed while reading it, with nothing that gives a blind yield away."""

from collections.abc import Iterator

from hepuq.core import effective_size_of_sums, warn
from hepuq.events._reading.eft_checks import check_eft, idle_coefficients
from hepuq.events._reading.plausibility import check_values
from hepuq.events._reading.repeats import count_repeats
from hepuq.events._reading.sample import Read
from hepuq.events._reading.varied_sample import yield_changes
from hepuq.events._summary import CutflowRow, SampleSummary, Yield
from hepuq.expressions import Array


def summarise(read: Read) -> SampleSummary:
    """It issues the sample's warnings, and refuses values and weights that cannot be right."""
    recipe, every = read.recipe, [read, *read.alternatives.values()]
    magnitudes = check_values(
        recipe, [t for each in every for _, outcome in each.pieces for t in outcome.tallies.values()]
    )
    misfit, dropped = check_eft(recipe, read.total), read.total("dropped")
    rows = zip(["all events", *recipe.cuts], read.total("cuts"), _shown_rows(read), strict=True)
    regions = zip(recipe.regions, read.total("regions"), strict=True)
    withheld = recipe.blind if recipe.sample.data else ()
    summary = SampleSummary(
        process=recipe.sample.process or recipe.name,
        cutflow=[CutflowRow(*_yield(moments, read.scale, shown), cut) for cut, moments, shown in rows],
        regions={name: Yield(*_yield(moments, read.scale, name not in withheld)) for name, moments in regions},
        data=recipe.sample.data,
        files=len(recipe.files) - len(read.skipped),
        skipped_files={path: why for each in every for path, why in each.skipped.items()},
        cross_section=read.cross_section,
        sum_of_weights=read.sum_of_weights if read.cross_section else None,
        event_id=list(read.tallies[0].ids),
        repeated_ids=count_repeats([piece.hashes for piece, _ in read.pieces]) + read.total("dropped selected"),
        repeats_dropped=None if dropped and recipe.blind else dropped,
        masked={name: None if recipe.blind else count for name, count in read.masked.items()},
        magnitudes=magnitudes,
        eft_misfit=misfit,
        systematics=yield_changes(read),
    )
    warn(*(f"Sample '{recipe.name}': {concern}" for concern in _concerns(read, summary)))
    return summary


def _yield(moments: Array, scale: float, shown: bool) -> tuple[int | None, float | None, float | None]:
    events, total, squares = map(float, moments)
    return (int(events), total * scale, float(effective_size_of_sums(total, squares))) if shown else (None, None, None)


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


def _concerns(read: Read, summary: SampleSummary) -> Iterator[str]:
    for why in summary.skipped_files.values():
        yield f"a file was skipped, and is not in the sum of weights. {why}"
    ids = ", ".join(summary.event_id)
    if summary.repeats_dropped != 0:
        yield f"{summary.repeats_dropped or 'some'} rows repeat a collision ({ids}), which counts only once."
    if sharing := summary.repeated_ids - read.total("dropped selected"):
        yield (
            f"{sharing} selected rows repeat an earlier ({ids}). They stay in one fold, but count as separate events. "
            "If these are no IDs, set `event_id: []`."
        )
    if weightless := read.total("weightless"):
        yield f"{weightless} events that are not selected have no weight. They count as 0 in the cutflow."
    yield from idle_coefficients(read.recipe, read.total("terms"), summary.eft_misfit or 0.0)
