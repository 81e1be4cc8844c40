"""Stored values that cannot mean what the config takes them for."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hepuq._errors import warn
from hepuq.events import _building
from hepuq.events._frame import Frame, NoEvents
from hepuq.events._operators import objects
from hepuq.workflow._reading.recipe import Recipe
from hepuq.workflow._reading.tally import Tally

PLAUSIBLE_PT = (0.2, 3000.0)


def notice_values(whole: Frame, kept: Frame, recipe: Recipe, tally: Tally) -> None:
    """Look at a chunk, after all that the analysis reads of it. Every declared object is built, used or not."""
    if "median_pt" in tally.notes:
        return
    medians = tally.notes["median_pt"] = {}
    for name, declaration in whole.vocabulary.objects.items():
        with suppress(NoEvents):
            built = objects(kept.named(name))
            for declared in declaration.fields:
                built[declared]
            if _building.is_stored(name, whole.vocabulary):
                pt = _building.candidates(whole, name)["pt"]
                if len(values := pt.reals[pt.passes]) >= 10:
                    medians[name] = float(np.median(values))


def check_values(recipe: Recipe, tallies: Sequence[Tally]) -> None:
    """Judge what was noticed in all pieces of a sample."""
    medians = {name: pt for tally in tallies for name, pt in tally.notes["median_pt"].items()}
    name = max(medians, key=medians.__getitem__, default=None)
    if name is not None and not PLAUSIBLE_PT[0] < medians[name] < PLAUSIBLE_PT[1]:
        units = recipe.sample.units or "GeV"
        warn(
            f"Sample '{recipe.name}': with `units: {units}`, the median pT of '{name}' is {medians[name]:.3g} GeV. Is "
            "that the right unit?"
        )
