"""Corrections from correctionlib files, as functions of the expression language."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from hepuq.core import InputError, require, suggest
from hepuq.events._formats.files import stamp
from hepuq.expressions import REJECTED, Array, Column, Function, Value, align, column, derived, flag, integers, worst


def correction(path: str, name: str) -> Function:
    """A function of the correction's inputs, in their order. The file is opened when it is first called."""
    failures: list[str] = []
    return Function(partial(_apply, path, name, failures), 1, 100, failures)


@lru_cache(maxsize=32)
def _load(path: str, name: str, version: object) -> Any:
    library = require("correctionlib", "corrections")
    try:
        corrections = library.CorrectionSet.from_file(path)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot read the corrections in {path}: {error}") from error
    names = [*corrections, *corrections.compound]
    if name not in names:
        raise InputError(f"{path} has no correction '{name}'.{suggest(name, names) or f' It has: {names[:20]}.'}")
    return corrections.compound[name] if name in list(corrections.compound) else corrections[name]


def _apply(path: str, name: str, failures: list[str], *values: Value) -> Column:
    """Inputs that the correction does not cover are marked, so that a guard can discard them."""
    table = _load(path, name, stamp(path))
    if len(values) != len(table.inputs):
        raise InputError(f"'{name}' takes ({', '.join(f'{each.name}: {each.type}' for each in table.inputs)}).")
    operands = align([column(value) for value in values])
    flaws = worst(operand.flaws for operand in operands)
    size = len(operands[0].values)
    result, rejected = np.zeros(size), np.zeros(size, bool)
    inputs = [_argument(*pair) for pair in zip(table.inputs, operands, strict=True)]
    categories = [each for each in inputs if each.dtype.kind != "f"]
    pending = [np.arange(size) if flaws is None else np.flatnonzero(flaws == 0)]
    while pending:
        if not len(rows := pending.pop()):
            continue
        if parts := _by_value([each for each in inputs if each.dtype.kind == "U"], rows):
            pending += parts
            continue
        try:
            result[rows] = table.evaluate(*(str(x[rows[0]]) if x.dtype.kind == "U" else x[rows] for x in inputs))
        except (RuntimeError, ValueError, IndexError) as error:
            failures[:] = [f"'{name}' failed: {error}."]
            # A failure does not say where. Dividing finds that, and a missing category is missing for all its rows.
            if parts := _by_value(categories, rows):
                pending += parts
            elif len(rows) == 1 or "Category" in str(error):
                rejected[rows] = True
            else:
                pending += np.array_split(rows, min(len(rows), 16))
    return derived(result, [*operands, Column(result, None, flag(rejected, REJECTED))])


def _by_value(inputs: list[Array], rows: Array) -> list[Array]:
    """The rows divided by the first input that varies among them, if any does."""
    for values in inputs:
        if values.strides != (0,) and not (same := values[rows] == values[rows[0]]).all():
            return [rows[same], rows[~same]]
    return []


def _argument(variable: Any, operand: Column) -> Array:
    if variable.type != "string":
        return integers(operand, f"The input '{variable.name}'") if variable.type == "int" else operand.reals
    if operand.values.dtype.kind != "U":
        raise InputError(f"The input '{variable.name}' must be text in quotes, such as 'nominal'.")
    return operand.values
