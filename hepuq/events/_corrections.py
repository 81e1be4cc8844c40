"""Corrections from correctionlib files, as functions of the expression language."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from hepuq._errors import InputError, require, suggest
from hepuq.events._column import Array, Column, align, derived, worst
from hepuq.events._files import stamp
from hepuq.events._functions import Function
from hepuq.events._objects import Value
from hepuq.events._operators import column, integers


def correction(path: str, name: str) -> Function:
    """A function of the correction's inputs, in their order. The file is opened when it is first called."""
    return Function(partial(_apply, path, name), 1, 100)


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


def _apply(path: str, name: str, *values: Value) -> Column:
    table = _load(path, name, stamp(path))
    if len(values) != len(table.inputs):
        raise InputError(f"'{name}' takes ({', '.join(f'{each.name}: {each.type}' for each in table.inputs)}).")
    operands = align([column(value) for value in values])
    flaws = worst(operand.flaws for operand in operands)
    usable = np.ones(len(operands[0].values), bool) if flaws is None else flaws == 0
    result = np.zeros(len(usable))
    if usable.any():
        arguments = [_argument(*pair, usable) for pair in zip(table.inputs, operands, strict=True)]
        try:
            result[usable] = table.evaluate(*arguments)
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(f"'{name}' failed: {error}. Keep its inputs in range, with clip(x, low, high).") from error
    return derived(result, operands)


def _argument(variable: Any, operand: Column, usable: Array) -> Any:
    if variable.type != "string":
        return (integers(operand, f"The input '{variable.name}'") if variable.type == "int" else operand.reals)[usable]
    texts = operand.values[usable]
    if texts.dtype.kind != "U" or (texts != texts[0]).any():
        raise InputError(f"The input '{variable.name}' must be one text in quotes, such as 'nominal'.")
    return str(texts[0])
