"""Which raw branches change in an image of the events: those behind the declared objects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from hepuq.events import _conventions as conventions
from hepuq.events._building import counterpart, stored_collection
from hepuq.events._maps import is_mapped
from hepuq.expressions import names_in

if TYPE_CHECKING:
    from hepuq.events._frame import Frame


def branch_images(frame: Frame) -> dict[str, tuple[str, str]]:
    """For each branch behind the objects: the branch that the frame's map takes it from, and its field."""
    behind = {name: _branches_behind(frame, name) for name in frame.vocabulary.objects}
    images: dict[str, tuple[str, str]] = {}
    for name in behind:
        origin = behind[counterpart(frame, name)]
        images |= {branch: (origin.get(place, branch), place[0]) for place, branch in behind[name].items()}
    return images


def _branches_behind(frame: Frame, name: str) -> Mapping[tuple[str, int], str]:
    declaration, names = frame.vocabulary.objects[name], frame.branches.names
    found = {}
    for position, source in enumerate(declaration.sources):
        collection = stored_collection(source, name, frame.vocabulary)
        for field, branch in (conventions.collection_fields(collection, names) if collection else {}).items():
            usual = conventions.canonical_field(field, missing=conventions.is_missing_momentum(source))
            found[usual or field, position] = branch
    for field, given in declaration.fields.items():
        texts = [given] if isinstance(given, str) else given
        found |= {(field, position): text.strip("`") for position, text in enumerate(texts) if text.strip("`") in names}
    return found


def is_opaque(frame: Frame, text: str, owner: str | None = None) -> bool:
    """Whether an expression rests only on stored values that no map is known to act on, such as a ready-made angle.

    Its parity can then be declared, but not derived. `owner` is the object whose fields it may name.
    """
    changing = {
        branch for branch, (origin, field) in branch_images(frame).items() if origin != branch or is_mapped(field)
    }
    declared = frame.vocabulary.objects[owner].fields if owner else {}

    def opaque(name: str) -> bool:
        field = conventions.canonical_field(name) or name
        return not (
            name in changing
            or name.split(".")[0] in frame.vocabulary
            or name in declared
            or (owner and is_mapped(field))
        )

    return all(map(opaque, names_in(text)))
