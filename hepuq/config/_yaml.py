"""YAML text to plain data, with the line of every key and hints for the usual quoting mistakes."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from hepuq.core import InputError, Key

MAX_BYTES = 2_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 30
MAX_CHARACTERS = 10 * MAX_BYTES
MAX_DIGITS = 100

_HINTS = (
    (r"(^|[:\-\[,])\s*\*", "A value that starts with * is a YAML alias. Put it in single quotes: '*.root'."),
    (r"(^|[:\-\[,])\s*!", "A value that starts with ! is a YAML tag. Put it in single quotes: '!flag && x > 1'."),
    (r'"[^"]*\\', "Double quotes turn backslashes into control characters. Use single quotes: '$\\tau$'."),
    (r"^\s*\t", "Indent with spaces, not tabs."),
    (r"\?.*:", "An expression with `a ? b : c` needs single quotes around it."),
    (r"\{.*\[", "Inside {...}, an expression with brackets or commas needs single quotes around it."),
)


@dataclass
class Document:
    """A parsed config file."""

    path: Path
    data: Any = None
    lines: dict[Key, int] = field(default_factory=dict)

    def place(self, key: Key) -> str:
        """`file:line` of the key, or of as much of it as the file has."""
        line = next((self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), None)
        return f"{self.path}:{line}" if line else str(self.path)


def read_yaml(path: Path) -> Document:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: A config may have {MAX_BYTES:,} bytes at most. Is this the right file?")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: Cannot read the config: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: This is not UTF-8 text. Save the config as UTF-8.") from error
    document = Document(path)
    try:
        yaml = YAML(typ="safe", pure=True)
        if (root := yaml.compose(text)) is not None:
            _index(root, document, text)
            document.data = yaml.constructor.construct_document(root)
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError, AssertionError) as error:
        raise InputError(_explain(path, text.splitlines(), error)) from error
    except RecursionError as error:
        raise InputError(f"{path}: The config is nested more than {MAX_DEPTH} levels deep.") from error
    return document


def _index(root: Node, document: Document, text: str) -> None:
    """Note each key's line. This walk expands aliases, so it also enforces the limits."""
    pending: list[tuple[Key, Node, Node]] = [((), root, root)]
    seen = characters = 0
    while pending:
        key, start, node = pending.pop()
        line = document.lines[key] = start.start_mark.line + 1
        where = f"{document.path}:{line}"
        seen += 0 if isinstance(node, ScalarNode) else len(node.value)
        characters += sum(len(each.value) for each in {start, node} if isinstance(each, ScalarNode))
        if seen > MAX_VALUES or len(key) > MAX_DEPTH or characters > MAX_CHARACTERS:
            raise InputError(
                f"{where}: With its aliases expanded, a config may have {MAX_VALUES:,} values, {MAX_DEPTH} levels and "
                f"{MAX_CHARACTERS:,} characters."
            )
        if any(str(each.tag).endswith(":int") and len(each.value) > MAX_DIGITS for each in (start, node)):
            raise InputError(f"{where}: A number may have {MAX_DIGITS} digits at most.")
        # `! flag` carries YAML's non-specific tag, which would silently drop the negation.
        if text.startswith("!", node.start_mark.index):
            raise InputError(f"{where}: {_HINTS[1][1]}")
        if isinstance(node, ScalarNode):
            if node.style == '"' and re.search(r"[\x00-\x1f\x85\xa0\u2028\u2029]", node.value):
                raise InputError(f"{where}: {_HINTS[2][1]}")
        elif isinstance(node, MappingNode):
            if any(not isinstance(name, ScalarNode) for name, _ in node.value):
                raise InputError(
                    f"{where}: A key here is a list or a set of keys. Make it a name, in quotes if need be."
                )
            pending += [((*key, str(name.value)), name, value) for name, value in node.value]
        else:
            pending += [((*key, index), item, item) for index, item in enumerate(node.value)]


def _explain(path: Path, lines: list[str], error: Exception) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return f"{path}: This is not valid YAML: {str(error).splitlines()[0]}."
    where = f"{path}:{mark.line + 1}"
    if isinstance(error, DuplicateKeyError):
        return f"{where}: F{str(error.problem).split(' with value')[0][1:]}. Rename or remove one of the two."
    line = lines[mark.line] if mark.line < len(lines) else ""
    if "\xa0" in "".join(lines[: mark.line + 1][-2:]):
        return f"{where}: This line or the one above has a no-break space, as pasted text can. Type a plain one."
    hint = next((hint for pattern, hint in _HINTS if re.search(pattern, line)), "Check the indentation and quotes.")
    return f"{where}: This is not valid YAML: {getattr(error, 'problem', '')}. {hint}"
