"""The slices and categories in which an observable's coverage is to hold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepuq.core import InputError, Key
from hepuq.models import IMPOSED
from hepuq.symmetry import unequal_share
from hepuq.uncertainty import Axis, affordable_ranges, require_few_values
from hepuq.workflow._uncertainty.options import conditioned_on
from hepuq.workflow._uncertainty.task import MOST, Rows, SafeguardTask

# Enough to place a tenth to within a fiftieth of itself.
_EVENTS = 25_000


def with_slices(task: SafeguardTask) -> SafeguardTask:
    """With the edges that all folds share. They depend on the events' inputs and scores, and not on their targets."""
    if (options := task.observable.conformal) is None:
        return task
    inputs, name = task.inputs, task.inputs.name
    if options.categories:
        require_few_values(
            Rows(task.samples, MOST["conformal"])[f"value/{options.categories}"], ("conformal", "categories")
        )
    for wanted in conditioned_on(name, task.observable) if inputs.kind == "odd" else ():
        _require_even(task, wanted.expression, wanted.key)
    label = f"{name}.raw" if task.observable.calibration else name
    score = Axis(f"|{label}|" if inputs.kind == "odd" else label, "score")
    cuts: dict[Axis, int | Sequence[float]] = {}
    default = not inputs.classes and options.method != "cv+"
    if default if options.auto_slices is None else options.auto_slices:
        known = inputs.kinematics(Rows(task.samples, 1).weighted(inputs.needs)[0])
        # Given a classifier's score, its class is all but known, and only empty sets could bring coverage down to cl.
        axes = [Axis(each, "kinematics") for each in known] + [score] * (not inputs.classes)
        cuts = dict.fromkeys(axes, _affordable(task, len(axes))) if axes else {}
    cuts |= {score if text == name else Axis(text, "expression"): cut for text, cut in options.slices.items()}
    found = (_cut(task, axis, cut) for axis, cut in cuts.items())
    return replace(task, inputs=replace(inputs, slices=tuple(axis for axis in found if axis.edges)))


def _cut(task: SafeguardTask, axis: Axis, cut: int | Sequence[float]) -> Axis:
    """An expression is cheap, so all its events are looked at, and a rare value gets a slice."""
    expression = axis.source == "expression"
    rows = Rows(task.samples, np.iinfo(np.int32).max if expression else _EVENTS)
    columns, weights = rows.weighted([f"value/{axis.name}"] if expression else task.needs)
    raw = task.outputs(columns)[:, task.inputs.primary] if axis.source == "score" else np.empty(0)
    found = axis.cut(cut, task.inputs.quantities(raw, columns, [axis])[axis], weights)
    if expression and not found.edges:
        message = "This has the same value in every simulated event, so it makes no slices. Remove it, or give edges."
        raise InputError(message, ("conformal", "slices", axis.name))
    return found


def _affordable(task: SafeguardTask, axes: int) -> int:
    splits, rows = task.splits, Rows(task.samples, MOST["conformal"] * task.splits.folds)
    share = splits.conformal * (1 - 1 / splits.folds) or 1 / (2 * splits.folds)
    weights = rows.weighted([])[1]
    classes = rows.truth(task.target) if task.pipeline.by_class else np.zeros(len(weights))
    return min(
        (affordable_ranges(weights[classes == k], share, task.pipeline.cl, axes) for k in set(classes)), default=1
    )


def _require_even(task: SafeguardTask, expression: str, key: Key) -> None:
    column, maps = f"value/{expression}", IMPOSED[task.trained.symmetry] if task.trained else ("cp", "mirror")
    for sample in task.samples:
        for name, image in sample.images.items():
            here, there = sample.paired(image)
            share = unequal_share(image[column][there], sample.nominal[column][here])
            if share and name in maps and name != "beam_exchange":
                message = f"This changes under {name} for {share:.0%} of the events, so the intervals"
                raise InputError(f"{message} would not mirror. Use an even expression, such as abs(...).", key)
