"""The grammar of expressions, and the trees that it produces."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field, replace
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from hepuq.core import InputError

MAX_LENGTH = 20_000
MAX_DEPTH = 100

# The two habits keep their own precedence: `!a == b` is `(!a) == b`, and `not a == b` is `not (a == b)`.
_GRAMMAR = r"""
?start: choice
?choice: either
    | either "?" choice ":" choice -> c_choice
    | either "if" either "else" choice -> python_choice
?either: both (("||" | "or") both)*
?both: negation (("&&" | "and") negation)*
?negation: comparison | "not" negation -> word_not
?comparison: bit_or (COMPARE bit_or)*
    | bit_or "in" options -> among
    | bit_or "not" "in" options -> not_among
options: "(" choice ("," choice)* ")" | "[" choice ("," choice)* "]"
?bit_or: bit_and | bit_or BAR bit_and -> binary
?bit_and: shift | bit_and AMPERSAND shift -> binary
?shift: sum | shift SHIFT sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: unary | product TIMES unary -> binary
?unary: power | (PLUS | MINUS | BANG | TILDE) unary -> prefix
?power: postfix | postfix POWER unary -> binary
?postfix: atom
    | postfix "." NAME -> attribute
    | postfix "[" choice "]" -> index
    | postfix "[" [either] ":" [either] "]" -> part
?atom: NUMBER -> number
    | STRING -> text
    | NAME -> name
    | QUOTED -> quoted
    | NAME "(" [choice ("," choice)*] ")" -> call
    | "(" choice ")" -> group

COMPARE: "==" | "!=" | "<=" | ">=" | /<(?!<)/ | />(?!>)/
SHIFT: "<<" | ">>"
BAR: /\|(?!\|)/
AMPERSAND: /&(?!&)/
PLUS: "+"
MINUS: "-"
BANG: /!(?!=)/
TILDE: "~"
POWER: "**" | "^"
TIMES: /\*(?!\*)/ | "//" | "/" | "%"
NAME: /[^\W\d]\w*(::[^\W\d]\w*)*\$?/
QUOTED: /`[^`]+`/
STRING: /"[^"]*"/ | /'[^']*'/
NUMBER: /0[xX][0-9a-fA-F]+|0[bB][01]+|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?f?/
%ignore /\s+/
"""

_TRUTH = {"true": True, "True": True, "kTRUE": True, "false": False, "False": False, "kFALSE": False}


@dataclass(frozen=True)
class Node:
    """One operation. `value` is a constant, a name, an operator, or the operators of a chained comparison."""

    kind: str
    value: Any = None
    operands: tuple[Node, ...] = ()
    bracketed: bool = field(default=False, compare=False)
    depth: int = field(default=1, compare=False)

    def __str__(self) -> str:
        parts = [str(operand) for operand in self.operands]
        if self.kind == "compare":
            text = parts[0] + "".join(f" {sign} {part}" for sign, part in zip(self.value, parts[1:], strict=True))
        elif self.kind in ("binary", "logic"):
            text = f" {self.value} ".join(parts)
        elif self.kind == "constant":
            text = "" if self.value is None else repr(self.value)
        else:
            text = _SPELLING[self.kind].format(*parts, value=self.value, all=", ".join(parts))
        return f"({text})" if self.bracketed else text


_SPELLING = {
    "name": "{value}",
    "prefix": "{value}{0}",
    "choice": "{0} ? {1} : {2}",
    "attribute": "{0}.{value}",
    "index": "{0}[{1}]",
    "part": "{0}[{1}:{2}]",
    "call": "{value}({all})",
}


def _node(kind: str, value: Any, *operands: Node) -> Node:
    depth = 1 + max((operand.depth for operand in operands), default=0)
    if depth > MAX_DEPTH:
        raise InputError(f"The expression nests more than {MAX_DEPTH} operations. Name its parts under `define`.")
    return Node(kind, value, operands, depth=depth)


def _is_bare_bitwise(node: Node) -> bool:
    return node.kind == "binary" and node.value in ("&", "|") and not node.bracketed


def _refuse_ambiguous(comparison: Node) -> None:
    """C binds `&` more loosely than `==` and Python more tightly, so a mix without parentheses has two readings."""
    if not any(map(_is_bare_bitwise, comparison.operands)):
        return
    as_bits = [replace(each, bracketed=each.bracketed or _is_bare_bitwise(each)) for each in comparison.operands]
    pieces = re.split(r" ([&|]) ", str(comparison))
    as_cuts = " ".join(p if p in ("&", "|") or (p[0], p[-1]) == ("(", ")") else f"({p})" for p in pieces)
    raise InputError(
        f"`{comparison}` is ambiguous: C++ and Python bind `&` and `|` differently. Write `{as_cuts}` to combine "
        f"cuts, or `{Node('compare', comparison.value, tuple(as_bits))}` to test bits."
    )


def _number(text: str) -> int | float:
    if text[:2].lower() in ("0x", "0b"):
        if int(text, 0) >= 2**63:
            raise InputError(f"The mask {text[:40]} needs more than 63 bits.")
        return int(text, 0)
    return int(text) if text.isdigit() and len(text) < 20 and int(text) < 2**63 else float(text.rstrip("f"))


class _Builder(Transformer[Token, Node]):
    def number(self, items: list[Token]) -> Node:
        return Node("constant", _number(str(items[0])))

    def text(self, items: list[Token]) -> Node:
        return Node("constant", items[0][1:-1])

    def name(self, items: list[Token]) -> Node:
        return Node("constant", _TRUTH[items[0]]) if items[0] in _TRUTH else Node("name", str(items[0]))

    def quoted(self, items: list[Token]) -> Node:
        return Node("name", items[0][1:-1])

    def group(self, items: list[Node]) -> Node:
        return replace(items[0], bracketed=True)

    def call(self, items: list[Any]) -> Node:
        return _node("call", str(items[0]), *(item for item in items[1:] if item is not None))

    def attribute(self, items: list[Any]) -> Node:
        return _node("attribute", str(items[1]), items[0])

    def index(self, items: list[Node]) -> Node:
        return _node("index", None, *items)

    def part(self, items: list[Node | None]) -> Node:
        return _node("part", None, *(item or Node("constant") for item in items))

    def prefix(self, items: list[Any]) -> Node:
        return _node("prefix", str(items[0]), items[1])

    def word_not(self, items: list[Node]) -> Node:
        return _node("prefix", "!", replace(items[0], bracketed=True))

    def binary(self, items: list[Any]) -> Node:
        return _node("binary", str(items[1]), items[0], items[2])

    def comparison(self, items: list[Any]) -> Node:
        node = _node("compare", tuple(map(str, items[1::2])), *items[::2])
        _refuse_ambiguous(node)
        return node

    def options(self, items: list[Node]) -> list[Node]:
        return items

    def among(self, items: list[Any]) -> Node:
        return _node("call", "isin", items[0], *items[1])

    def not_among(self, items: list[Any]) -> Node:
        return _node("prefix", "!", self.among(items))

    def both(self, items: list[Node]) -> Node:
        return _node("logic", "&&", *items)

    def either(self, items: list[Node]) -> Node:
        return _node("logic", "||", *items)

    def c_choice(self, items: list[Node]) -> Node:
        return _node("choice", None, *items)

    def python_choice(self, items: list[Node]) -> Node:
        return _node("choice", None, items[1], items[0], items[2])


@functools.cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder(), maybe_placeholders=True)


def _explain(text: str, error: UnexpectedInput) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return "it ends too early. Is a bracket or an operand missing?"
    position = error.pos_in_stream or 0
    found = error.char if isinstance(error, UnexpectedCharacters) else text[position:].split()[0][:20]
    problem = f"unexpected {found!r} at character {position + 1}."
    if found[0] == "=":
        return f"{problem} Compare with `==`, `<=` or `>=`."
    if found[0] == "(":
        return f"{problem} Fields take no brackets (`lep[0].pt`), and functions no prefix (`sqrt(x)`)."
    return problem


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    """The tree of an expression. Nothing in the text is ever executed.

    >>> print(parse("not 1<a<3 and b"))
    !(1 < a < 3) && b
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"The expression is longer than {MAX_LENGTH} characters. Name its parts under `define`.")
    try:
        tree: Any = _parser().parse(text)
    except UnexpectedInput as error:
        shown = text if len(text) <= 200 else text[:200] + "..."
        raise InputError(f"Cannot read the expression `{shown}`: {_explain(text, error)}") from None
    return tree
