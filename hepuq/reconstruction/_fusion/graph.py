"""A record of the operations that a function applies to its arrays."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hepuq.reconstruction._arrays import Array

EVENTS = 3
"""The length of the last axis of an example. An array whose last axis is shorter is the same for all events."""
LANES = 8
"""The events that a loop computes at once, and so the fewest that it takes."""

_numbers = count()


class Node(NDArrayOperatorsMixin):
    """Stands for the array `function(*arguments)`, or without a function for an input. Its `example` has the type and
    the leading axes of that array."""

    def __init__(self, example: Array, function: Callable[..., Array] | None = None, *arguments: object) -> None:
        self.example, self.function, self.arguments, self.number = example, function, arguments, next(_numbers)

    @staticmethod
    def of(function: Callable[..., Array], *arguments: Any) -> "Node":
        with np.errstate(all="ignore"):
            example = function(*(each.example if isinstance(each, Node) else each for each in arguments))
        return Node(example, function, *(Node.given(each) if np.ndim(each) else each for each in arguments))

    @staticmethod
    def given(array: Array) -> "Node":
        return array if isinstance(array, Node) else Node(array, lambda: array)

    @property
    def parents(self) -> list["Node"]:
        return [each for each in self.arguments if isinstance(each, Node)]

    @property
    def ndim(self) -> int:
        return int(self.example.ndim)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Node":
        return Node.of(ufunc, *inputs) if method == "__call__" and not options else NotImplemented

    def __array_function__(self, function: Callable[..., Array], _: object, inputs: Any, options: Any) -> Any:
        if function is np.ndim:
            return self.ndim
        if function is np.stack:
            return Node.of(partial(_stacked, **options), *inputs[0])
        return Node.of(np.where, *inputs) if function is np.where else NotImplemented

    def __pow__(self, exponent: Any) -> Any:
        return self * self if exponent == 2 else Node.of(operator.pow, self, exponent)

    def __getitem__(self, index: object) -> "Node":
        return Node.of(operator.itemgetter(index), self)

    def __bool__(self) -> bool:
        raise TypeError("A function that is compiled cannot branch on the data.")

    def astype(self, kind: type[np.float64]) -> "Node":
        return Node.of(np.where, self, kind(1), kind(0)) if self.example.dtype == bool else self

    def clip(self, low: float, high: float) -> "Node":
        raised = Node.of(np.where, self < low, low, self)
        return Node.of(np.where, raised > high, high, raised)

    def sum(self, axis: int) -> "Node":
        return Node.of(partial(np.add.reduce, axis=axis), self)


def ancestry(nodes: Sequence[Node]) -> list[Node]:
    """These nodes and all that they depend on, each after its parents."""
    found, waiting = {}, list(nodes)
    while waiting:
        if (node := waiting.pop()).number not in found:
            found[node.number] = node
            waiting += node.parents
    return [found[number] for number in sorted(found)]


def _stacked(*arrays: Array, axis: int = 0) -> Array:
    return np.stack(arrays, axis)
