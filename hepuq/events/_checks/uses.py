"""The stored quantities that expressions name, and the numbers that they compare them with."""

from itertools import pairwise, permutations
from typing import NamedTuple

from hepuq.core import Key
from hepuq.events._objects.frame import Frame
from hepuq.expressions import FUNCTIONS, Node, Objects, dotted_name, find_function, parse

_KEEP_UNIT = [FUNCTIONS[name] for name in ("abs", "min", "max", "sum", "mean", "default", "hypot", "float", "take")]


class Quantity(NamedTuple):
    """A field of a declared object, a raw branch, or a formula of raw branches."""

    name: str
    owner: str | None = None

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name


class Limit(NamedTuple):
    quantity: Quantity
    size: float
    text: str
    key: Key


class Uses:
    """Collects them from expressions, through the definitions that those name."""

    def __init__(self, frame: Frame) -> None:
        self.limits: list[Limit] = []
        self.divided: list[Limit] = []
        """Those that are divided by 1000."""
        self.named: dict[Quantity, Key] = {}
        self.scaled: dict[Quantity, Key] = {}
        """Those named outside ratios and choices, so that their unit matters."""
        self._frame = frame
        self._visited: set[tuple[str, bool]] = set()
        self._units: dict[str, list[Quantity]] = {}
        self._inside: tuple[str, Objects] | None = None

    def add(self, text: str, key: Key, *, scaled: bool = True, inside: tuple[str, Objects] | None = None) -> None:
        """`inside` has the name and the objects whose fields need no prefix."""
        outer, self._inside = self._inside, inside
        self._visit(parse(text), key, scaled)
        self._inside = outer

    def _visit(self, node: Node, key: Key, scaled: bool) -> None:
        if (definition := self._definition(node)) and (node.value, scaled) not in self._visited:
            self._visited.add((node.value, scaled))
            self.add(*definition, scaled=scaled)
        # Within its own definition, a name is the branch that it shadows.
        if (quantity := self._quantity(node)) and (not definition or key == definition[1]):
            self.named.setdefault(quantity, key)
            if scaled:
                self.scaled.setdefault(quantity, key)
        if node.kind == "compare" or (node.kind == "binary" and node.value in ("+", "-")):
            for first, second in (order for pair in pairwise(node.operands) for order in permutations(pair)):
                if size := self._size(second):
                    self.limits += [Limit(each, size, str(node), key) for each in self._in_unit_of(first, key)]
        if node.kind == "binary" and node.value in ("*", "/"):
            for first, second in permutations(node.operands) if node.value == "*" else [node.operands]:
                if self._size(second) == (1000 if node.value == "/" else 0.001):
                    self.divided += [Limit(each, 1000, str(node), key) for each in self._in_unit_of(first, key)]
        ratio = node.kind == "binary" and node.value == "/" and not self._size(node.operands[1])
        for operand in () if dotted_name(node) else node.operands:
            self._visit(operand, key, scaled and not ratio and node.kind != "choice")

    def _definition(self, node: Node) -> tuple[str, Key] | None:
        found = self._frame.vocabulary.definitions.get(node.value) if node.kind == "name" else None
        hidden = self._inside is not None and node.kind == "name" and node.value in self._inside[1]
        return (found.value, found.key) if found and isinstance(found.value, str) and not hidden else None

    def _size(self, node: Node) -> float | None:
        """Of a number, also one with a name."""
        node = parse(definition[0]) if (definition := self._definition(node)) else node
        node = node.operands[0] if node.kind == "prefix" and node.value == "-" else node
        return float(node.value) if node.kind == "constant" and type(node.value) in (int, float) else None

    def _quantity(self, node: Node) -> Quantity | None:
        if node.kind == "name" and self._inside and node.value in self._inside[1]:
            return Quantity(node.value, self._inside[0])
        head = node.operands[0] if node.kind == "attribute" else node
        while head.kind in ("index", "part"):
            head = head.operands[0]
        if node.kind == "attribute" and head.kind == "name" and head.value in self._frame.vocabulary.objects:
            return Quantity(node.value, head.value)
        name = ".".join(dotted_name(node) or ())
        return Quantity(name) if name in self._frame.branches.names else None

    def _is_raw(self, node: Node) -> bool:
        if not (path := dotted_name(node)):
            return all(map(self._is_raw, node.operands))
        return path[0] not in self._frame.vocabulary and not (self._inside and path[0] in self._inside[1])

    def _in_unit_of(self, node: Node, key: Key) -> list[Quantity]:
        """The quantities whose unit the value of an expression has."""
        if (definition := self._definition(node)) and key != definition[1]:
            if node.value not in self._units:
                self._units[node.value], outer, self._inside = [], self._inside, None
                self._units[node.value] = list(dict.fromkeys(self._in_unit_of(parse(definition[0]), definition[1])))
                self._inside = outer
            return self._units[node.value]
        if quantity := self._quantity(node):
            return [quantity]
        operands = node.operands[:1] if node.kind in ("index", "part") else ()
        if node.kind in ("binary", "prefix") and node.value in ("+", "-"):
            operands = node.operands
        elif node.kind == "call" and node.operands and node.value not in self._frame.vocabulary.functions:
            operands = node.operands if find_function(node.value) in _KEEP_UNIT else ()
        if not operands and node.kind in ("binary", "call") and self._is_raw(node):
            return [Quantity(str(node))]
        return [quantity for operand in operands for quantity in self._in_unit_of(operand, key)]
