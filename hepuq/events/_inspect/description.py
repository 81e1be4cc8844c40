"""`hepuq inspect`: what a file holds, in words."""

import os
import textwrap
from collections.abc import Iterator
from pathlib import Path

from hepuq.events._conventions import MOMENTUM, collection_fields
from hepuq.events._formats.files import is_remote, open_events
from hepuq.events._formats.lhe import Lhe
from hepuq.events._inspect.starter import starter_lines
from hepuq.events._inspect.survey import Survey

WIDTH = 110


def _located(path: str | os.PathLike[str]) -> str:
    return str(path) if is_remote(str(path)) else str(Path(path).absolute())


def starter_config(path: str | os.PathLike[str]) -> str:
    """A commented config that reads the file as it stands, from wherever it is saved."""
    with open_events(_located(path)) as file:
        return "\n".join(starter_lines(Survey(file))) + "\n"


def describe(path: str | os.PathLike[str]) -> str:
    with open_events(_located(path)) as file:
        survey = Survey(file)
        facts = [*_overview(survey), *_weights(survey), *_contents(survey)]
    indent = max(len(label) for label, _ in facts) + 2
    lines = (
        textwrap.fill(text, WIDTH, initial_indent=label.ljust(indent), subsequent_indent=" " * indent)
        for label, text in facts
    )
    return "\n".join([str(path), *lines]) + "\n"


def _overview(survey: Survey) -> Iterator[tuple[str, str]]:
    yield "Kind", survey.kind + (", collision data" if survey.is_data else "")
    if survey.trees:
        yield "Trees", ", ".join(f"{name} ({entries} entries)" for name, entries in survey.trees.items())
    yield "Events", f"{survey.entries}" + (f" in {survey.tree}" if survey.tree else "")
    yield "Event ID", ", ".join(survey.event_id) or "none: folds follow from the kinematics"
    if survey.objects:
        yield "Units", f"{survey.units}, judging by the median pT"


def _weights(survey: Survey) -> Iterator[tuple[str, str]]:
    yield "Weight", survey.weight or "none"
    if (generated := survey.file.generated_weight()) is not None:
        yield "Sum of weights", f"{generated:.12g} according to Runs, which may describe more events than are here"
    if isinstance(survey.source, Lhe):
        found = survey.cross_section
        yield "Cross section", found if isinstance(found, str) else f"{found:.6g} pb, from the first events"
    lists = {name: survey.length(name) for name in survey.source.names if "weight" in name.lower().split(".")[-1]}
    if any(lists.values()):
        yield "Weight lists", ", ".join(f"{name} ({length})" for name, length in lists.items() if length)
    if survey.points:
        yield "EFT points", ", ".join(f"{name} {point}" for name, point in survey.points.items())


def _contents(survey: Survey) -> Iterator[tuple[str, str]]:
    others = dict.fromkeys(survey.source.names)
    for collection in survey.collections:
        fields = collection_fields(collection, survey.source.names)
        # Where a branch has two names, the usual one comes last.
        named = list({branch: field for field, branch in fields.items()}.values())
        yield f"from: {collection}", " ".join(dict.fromkeys([*(field for field in MOMENTUM if field in named), *named]))
        for branch in fields.values():
            others.pop(branch, None)
    if others:
        yield "Other branches", " ".join(others)
