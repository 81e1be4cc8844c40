"""What the headers of a sample's LHE files say of it."""

from collections.abc import Sequence

import numpy as np

from hepuq._errors import InputError
from hepuq.events._lhe import Lhe
from hepuq.events._source import Source
from hepuq.workflow._reading.recipe import Recipe
from hepuq.workflow._reading.tally import Tally


def check_header(source: Source, recipe: Recipe) -> None:
    """Before a file's events are read."""
    if recipe.sample.cross_section == "file" and not isinstance(source, Lhe):
        raise InputError(f"Only LHE files state one. Give it in pb for {source.path}.", recipe.key("cross_section"))


def note_header(source: Source, recipe: Recipe, tally: Tally) -> None:
    """After a file's events are read."""
    if isinstance(source, Lhe) and recipe.sample.cross_section == "file":
        tally.notes["cross_section"] = source.cross_section()


def stated_cross_section(recipe: Recipe, tallies: Sequence[Tally]) -> float:
    """That of all files together, in pb."""
    sizes = [tally.sums["cuts",][0, 0] for tally in tallies]
    return float(np.average([tally.notes["cross_section"] for tally in tallies], weights=np.maximum(sizes, 1e-9)))
