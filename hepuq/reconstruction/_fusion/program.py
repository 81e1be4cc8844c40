"""The order in which recorded operations are carried out: in compiled loops, and between them by numpy."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from hepuq.reconstruction._arrays import Array
from hepuq.reconstruction._fusion.graph import Node, ancestry
from hepuq.reconstruction._fusion.loop import Loop, can_compute


@dataclass(frozen=True)
class _Step:
    function: Callable[..., Sequence[Array]]
    """Of the number of events and the inputs."""
    inputs: list[int]
    outputs: list[int]


class Program:
    """Computes the arrays of `outputs` from those of `inputs`."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self._inputs, self._outputs = ([node.number for node in nodes] for nodes in (inputs, outputs))
        needed, self._steps = set(self._outputs), list[_Step]()
        for group in _groups([node for node in ancestry(outputs) if node.function]):
            self._steps.insert(0, step := _step(group, needed))
            needed.update(step.inputs)

    def __call__(self, events: int, inputs: Sequence[Array]) -> list[Array]:
        values = dict(zip(self._inputs, inputs, strict=True))
        for step in self._steps:
            values.update(zip(step.outputs, step.function(events, *map(values.get, step.inputs)), strict=True))
        return [values[number] for number in self._outputs]


def _groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """The nodes that share a step, from the last step to the first.

    Each is put off for as long as its users allow, which leaves few arrays to be stored between steps.
    """

    def kind(node: Node) -> object:
        return node.example.shape if can_compute(node) else node.number

    depths, groups = defaultdict[int, int](int), defaultdict[tuple[int, object], list[Node]](list)
    for node in reversed(nodes):
        groups[depths[node.number], kind(node)].insert(0, node)
        for parent in node.parents:
            depths[parent.number] = max(depths[parent.number], depths[node.number] + (kind(parent) != kind(node)))
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _step(group: list[Node], needed: set[int]) -> _Step:
    if len(group) == 1:
        return _Step(partial(_by_numpy, group[0]), [each.number for each in group[0].parents], [group[0].number])
    own = {node.number for node in group}
    inputs = {parent.number: parent for node in group for parent in node.parents if parent.number not in own}
    outputs = {node.number: node for node in group if node.number in needed}
    return _Step(Loop(list(inputs.values()), group, list(outputs.values())), list(inputs), list(outputs))


def _by_numpy(node: Node, _: int, *inputs: Array) -> list[Array]:
    assert node.function is not None
    arrays = iter(inputs)
    return [node.function(*(next(arrays) if isinstance(each, Node) else each for each in node.arguments))]
