"""Writes the API reference, docs/api, from the docstrings of the names in each package's `__all__`."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe

DOCS = Path(__file__).parent
NOTE = "<!-- `make docs` writes this page from the docstrings. -->"
ELSEWHERE = {"hepuq.config.Config": "Its keys are in the [config reference](../config.md)."}
Member = griffe.Object | griffe.Alias


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    top = griffe.load("hepuq", search_paths=[DOCS.parent], allow_inspection=False)
    inner = [module for name, module in sorted(top.modules.items()) if module.exports and name != "workflow"]
    packages = [top, *inner]
    rows = [f"| [`{package.path}`]({package.name}.md) | {_prose(package).splitlines()[0]} |" for package in packages]
    index = [
        "# API reference",
        NOTE,
        "Every public name, by package. [Python API](../python-api.md) shows where to start.",
        "\n".join(["| Package | For |", "|---|---|", *rows]),
    ]
    parts = {"index.md": index} | {f"{package.name}.md": list(_package(package)) for package in packages}
    return {name: "\n\n".join(filter(None, paragraphs)) + "\n" for name, paragraphs in parts.items()}


def _package(package: Member) -> Iterator[str]:
    names = sorted((str(name) for name in package.exports or () if not str(name).startswith("_")), key=str.lower)
    yield from (f"# {package.path}", NOTE, _prose(package))
    for name in names:
        member = package[name]
        yield f"## {name}"
        if pointer := ELSEWHERE.get(f"{package.path}.{name}"):
            yield from (_prose(member), pointer)
        elif member.is_class:
            yield from _class(member)
        else:
            yield from (_signature(member, name) if member.is_function else "", _prose(member))


def _class(owner: Member) -> Iterator[str]:
    members = owner.all_members
    if "__init__" in members and members["__init__"].lineno:  # that of a dataclass would only repeat its fields
        yield _signature(members["__init__"], owner.name, returns=False)
    yield _prose(owner)
    public = {name: member for name, member in members.items() if not name.startswith("_") or name == "__call__"}
    rows = [
        f"| `{name}` | {_cell(f'`{member.annotation}`') if member.annotation else ''} | {_default(member)} "
        f"| {_cell(member.docstring.value) if member.docstring else ''} |"
        for name, member in public.items()
        if member.is_attribute and (member.annotation or member.docstring)
    ]
    yield "\n".join(["| Attribute | Type | Default | Meaning |", "|---|---|---|---|", *rows]) if rows else ""
    for name, member in public.items():
        if member.is_function:
            yield from (f"### {owner.name}.{name}", _signature(member, name), _prose(member))


def _default(attribute: Member) -> str:
    of_class = "class-attribute" in attribute.labels or "dataclass" in attribute.parent.labels
    stated = attribute.value is not None and of_class
    return _cell(f"`{attribute.value}`") if stated and not str(attribute.value).lower().startswith("field(") else ""


def _signature(function: Member, name: str, *, returns: bool = True) -> str:
    parts, starred = [], False
    for parameter in function.parameters:
        kind = parameter.kind.name
        if kind == "keyword_only" and not starred:
            parts.append("*")
        starred = starred or kind in ("keyword_only", "var_positional")
        stars = {"var_positional": "*", "var_keyword": "**"}.get(kind, "")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default is not None and not stars else ""
        if parameter.name not in ("self", "cls"):
            parts.append(stars + parameter.name + annotation + default)
    result = f" -> {function.returns}" if returns and function.returns else ""
    text = f"{name}({', '.join(parts)}){result}"
    if len(text) > 100:
        text = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return f"```text\n{text}\n```"


def _prose(member: Member) -> str:
    """The docstring, with its arguments as a list and its doctests indented so that they show as code."""
    text = member.docstring.value if member.docstring else ""
    text = re.sub(r"(?m)^Args:(?:\n .+)+", lambda block: re.sub(r"(?m)^    (\S+):", r"- `\1`:", block[0]), text)
    return re.sub(r"(?m)^>>>.*(?:\n.+)*", lambda test: textwrap.indent(test[0], "    "), text)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    written = pages()
    (DOCS / "api").mkdir(exist_ok=True)
    for stale in (DOCS / "api").iterdir():
        stale.unlink()
    for file, page in written.items():
        (DOCS / "api" / file).write_text(page, encoding="utf-8")
