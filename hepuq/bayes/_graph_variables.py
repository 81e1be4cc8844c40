"""Named discrete variables and numpy tables, and their translation to pyAgrum."""

import graphlib
import importlib
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepuq.bayes._belief import Array
from hepuq.core import InputError, as_floats, require, suggest

States = Mapping[str, Sequence[Hashable]]
Parents = Mapping[str, Sequence[str]]

MAX_TABLE = 1_000_000


def agrum(part: str = "") -> ModuleType:
    """pyAgrum, or one of its subpackages."""
    with warnings.catch_warnings():
        # Its SWIG types warn as they load, and the interpreter crashes if that warning is an error.
        warnings.filterwarnings("ignore", "builtin type .* has no __module__", DeprecationWarning)
        package = require("pyagrum", "bayes")
        return importlib.import_module(f"pyagrum.{part}") if part else package


class Variables:
    """Variables with their states. pyAgrum only sees aliases and state numbers, so any name or state will do."""

    def __init__(self, states: States) -> None:
        self.states = {name: tuple(values) for name, values in states.items()}
        for name, values in self.states.items():
            if isinstance(states[name], str) or not 0 < len(values) == len(set(values)):
                raise InputError(f"The variable {name!r} needs a list of distinct states, not {states[name]!r}.")
        self._aliases = {name: f"v{index}" for index, name in enumerate(self.states)}

    def alias(self, name: str) -> str:
        if name not in self._aliases:
            raise InputError(f"There is no variable {name!r}.{suggest(name, self._aliases)}")
        return self._aliases[name]

    def aliases(self, names: str | Iterable[str]) -> list[str]:
        aliases = [self.alias(name) for name in ([names] if isinstance(names, str) else names)]
        if len(set(aliases)) < len(aliases):
            raise InputError(f"A variable is named twice in {names}.")
        return aliases

    def variable(self, name: str) -> Any:
        return agrum().RangeVariable(self.alias(name), "", 0, len(self.states[name]) - 1)

    def position(self, name: str, state: Hashable) -> int:
        self.alias(name)
        if state not in self.states[name]:
            raise InputError(f"{name!r} has no state {state!r}. Its states are {list(self.states[name])}.")
        return self.states[name].index(state)

    def evidence(self, given: Mapping[str, Hashable] | None) -> dict[str, int]:
        return {self.alias(name): self.position(name, state) for name, state in (given or {}).items()}

    def shape(self, names: Sequence[str]) -> tuple[int, ...]:
        self.aliases(names)
        shape = tuple(len(self.states[name]) for name in names)
        if np.prod(shape, dtype=float) > MAX_TABLE:
            raise InputError(f"A table over {list(names)} has more than {MAX_TABLE:,} entries. Use fewer states.")
        return shape

    def table(self, names: Sequence[str], values: ArrayLike) -> Array:
        """`values` as an array with one axis per name."""
        shape = self.shape(names)
        problem = InputError(f"The table over {list(names)} must hold finite numbers, in the shape {shape}.")
        try:
            table = as_floats(values, "The table").copy()
        except ValueError as error:
            raise problem from error
        if table.shape != shape or not np.isfinite(table).all():
            raise problem
        return table

    def conditional_table(self, name: str, parents: Sequence[str], values: ArrayLike) -> Array:
        table = self.table([*parents, name], values)
        if (table < 0).any() or not np.allclose(table.sum(axis=-1), 1, rtol=0, atol=1e-6):
            raise InputError(
                f"The probabilities of {name!r} must be zero or more and add up to 1 along the last axis, "
                "which runs over its own states."
            )
        return table

    def acyclic(self, parents: Parents) -> dict[str, tuple[str, ...]]:
        """The parents of every variable, each variable coming after its own."""
        self.aliases(parents)
        complete = {name: tuple(parents.get(name, ())) for name in self.states}
        for names in complete.values():
            self.aliases(names)
        try:
            return {name: complete[name] for name in graphlib.TopologicalSorter(complete).static_order()}
        except graphlib.CycleError as error:
            raise InputError(f"The arrows form a cycle: {' -> '.join(error.args[1])}. Remove one of them.") from error

    def write(self, tensor: Any, names: Sequence[str], table: Array) -> None:
        # In a pyAgrum tensor the first variable changes fastest.
        aliases = self.aliases(names)
        order = [aliases.index(alias) for alias in tensor.names if alias in aliases]
        tensor.fillWith(table.transpose(order).ravel(order="F").tolist())

    def read(self, tensor: Any, names: Sequence[str]) -> Array:
        """The tensor with one axis per name. It is repeated along those that it does not depend on."""
        present, aliases = list(tensor.names)[::-1], self.aliases(names)
        table = np.transpose(tensor.toarray(), [present.index(alias) for alias in aliases if alias in present])
        absent = [axis for axis, alias in enumerate(aliases) if alias not in present]
        return np.broadcast_to(np.expand_dims(table, absent), self.shape(names)).copy()
