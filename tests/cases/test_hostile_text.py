"""Text that is too large or too deep, and terminals that know only ASCII."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ALIASES = "[&a0 [x,x,x,x,x,x,x,x,x], " + ", ".join(f"&a{n + 1} [{f'*a{n},' * 9}]" for n in range(10)) + "]"


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (f"define:\n  ? {ALIASES}\n  : x", "A key here"),
        (f"define:\n  ? {{a: {ALIASES}}}\n  : x", "A key here"),
        (f"define: {ALIASES}", "aliases expanded"),
        (f"title: &a {'x' * 20_000}\ndefine: [{'*a,' * 2000}]", "aliases expanded"),
        ("define: &a [*a, *a]", "aliases expanded"),
        (f"seed: 0x{'f' * 5000}", "digits"),
        (f"seed: {'9' * 5000}", "digits"),
    ],
    ids=range(7),
)
def test_a_config_that_would_blow_up_is_refused(cutflow, text, word):
    assert cutflow("samples: {s: {files: t.root}}\n" + text).refused("analysis.yaml:", word)


@pytest.mark.parametrize("text", ["[" * 100_000, "9" * 5000, ""], ids=["deep", "long", "empty"])
def test_damaged_stored_json_is_named(command, run, text):
    Path("run").mkdir()
    for name in ("results.json", "hepuq-folder.json"):
        Path("run", name).write_text(text)
    status, _, error = command("export", "run", "--format", "root", "-o", "out")
    assert (status, "results.json is damaged" in error) == (2, True)
    assert run({"samples": {"s": {"files": "t.root"}}}).refused("hepuq-folder.json is damaged")


def test_a_batch_job_without_a_locale_gets_its_result(reference):
    bare = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = [sys.executable, "-m", "hepuq", "fit", reference / "workspace_small.json", "--workers", "1"]
    assert "±" in subprocess.run(arguments, env=bare, capture_output=True, check=True).stdout.decode()
