"""The systematic variations of one file: what it says of them, factors on its weights, and shifts of its branches."""

from hepuq.events._formats.files import EventFile
from hepuq.events._formats.root import RootFile
from hepuq.events._formats.source import Source
from hepuq.events._reading.factors import note_factors
from hepuq.events._reading.recipe import Recipe
from hepuq.events._reading.tally import Tally


def note_file(file: EventFile, source: Source, recipe: Recipe, tally: Tally) -> None:
    """What a file says of its variations, apart from its events."""
    tally.notes.pop("bodies", None)  # only the chunks needed them
    tally.notes["tree"] = recipe.sample.tree or (file.main_tree() if isinstance(file, RootFile) else None)
    note_factors(file, source, recipe, tally)
