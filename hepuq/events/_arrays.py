"""Expressions on arrays that are already in memory."""

from collections.abc import Mapping

import awkward as ak

from hepuq.events._formats.source import Arrays, as_records
from hepuq.events._objects.branches import Chunk, Repairs
from hepuq.events._objects.building import AnalysisFrame
from hepuq.events._objects.vocabulary import Declaration, Vocabulary
from hepuq.expressions import column, to_awkward


def evaluate(expression: str, arrays: object, objects: Mapping[str, str] | None = None) -> ak.Array:
    """The value of an expression for each event, or None where it needs an object that the event lacks.

    `arrays` is a dict of columns, an awkward array or a data frame. `objects` gives names to its collections.

    >>> evaluate("jet[1].pt", {"Jet_pt": [[30.0, 80.0], [50.0]]}, objects={"jet": "Jet"}).tolist()
    [30.0, None]
    """
    source = Arrays(as_records(arrays))
    vocabulary = Vocabulary({name: Declaration((collection,)) for name, collection in (objects or {}).items()})
    frame = AnalysisFrame(Chunk(source, range(source.entries), Repairs()), vocabulary)
    return to_awkward(column(frame.value(expression)))
