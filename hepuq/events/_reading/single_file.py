"""Any file, read with the conventions of one sample."""

from collections.abc import Iterator

from hepuq.config import Config
from hepuq.events._branches import Chunk
from hepuq.events._formats.files import open_events
from hepuq.events._formats.source import Share
from hepuq.events._frame import Frame
from hepuq.events._reading.columns import event_hashes, requested
from hepuq.events._reading.plausibility import check_values, notice_values
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.selection import select
from hepuq.events._reading.tally import Tally
from hepuq.events._sample import Request
from hepuq.expressions import Array


def read_file(config: Config, sample: str, path: str, request: Request) -> Iterator[tuple[range, dict[str, Array]]]:
    """Select the events of any file with a sample's conventions, but without weights, systematics or blinding.

    Yields each range of entries with the `hash`, `entry`, `region` and requested columns of its selected events.
    """
    recipe = Recipe.of(config, sample, request, unblind=True)
    vocabulary, tally = recipe.vocabulary(), Tally()
    with open_events(path) as file:
        source = file.source(recipe.sample.tree)
        for entries in source.ranges(Share()):
            with Frame(Chunk(source, entries, recipe.repairs), vocabulary) as whole:
                kept, region, _ = select(whole, recipe)
                standard = {"hash": event_hashes(kept, recipe), "entry": kept.entries, "region": region}
                columns = standard | requested(kept, recipe)
                notice_values(whole, kept, recipe, tally)
                yield entries, columns
    check_values(recipe, [tally])
