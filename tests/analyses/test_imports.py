"""The analyses, studies and benchmarks use hepuq as a user would: by its public names."""

import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FILES = sorted(path.relative_to(ROOT) for name in ("analyses", "benchmarks") for path in (ROOT / name).rglob("*.py"))
PACKAGES = {path.parent.name for path in (ROOT / "hepuq").glob("*/__init__.py")} - {"workflow", "commands"}


def used_names(source):
    """The full name of each import, and of each attribute of something imported."""
    nodes, bound = list(ast.walk(ast.parse(source))), {}
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        for alias in node.names:
            name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            bound[alias.asname or alias.name] = name
            yield name
    for node in (node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) in bound):
        yield f"{bound[ast.unparse(node.value)]}.{node.attr}"


def is_public(name):
    module, *rest = name.split(".")
    if rest and rest[0] in PACKAGES:
        module = f"hepuq.{rest.pop(0)}"
    listed = getattr(importlib.import_module(module), "__all__", ())
    return not rest or (rest[0] in listed and not any(part.startswith("_") for part in rest[1:]))


def private_names(source):
    return [name for name in used_names(source) if name.split(".")[0] == "hepuq" and not is_public(name)]


@pytest.mark.parametrize("path", FILES, ids=str)
def test_only_public_names_are_used(path):
    assert private_names((ROOT / path).read_text()) == []


@pytest.mark.parametrize(
    "source",
    [
        "import hepuq.workflow",
        "from hepuq.workflow import run",
        "from hepuq.bayes._posterior import posterior",
        "from hepuq.plots import _style",
        "from hepuq.core import write_json",
        "from hepuq import bayes as b; b.laplace_check",
        "import hepuq; hepuq.workflow.run",
    ],
)
def test_a_private_name_is_noticed(source):
    assert private_names(source)
