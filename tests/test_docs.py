"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console|yaml title=(\S+))\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples(page, command, tmp_path, monkeypatch):
    """`python` blocks share a namespace, `yaml title=NAME` blocks become files, `console` blocks run their commands."""
    for name in ("data_samples", "configs", "analyses", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    namespace = {}
    for kind, name, text in BLOCK.findall(page.read_text()):
        if kind == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif name:
            Path(name).write_text(text)
        for line in re.findall(r"^\$ hepuq (.*)", text, re.MULTILINE) if kind == "console" else ():
            arguments, _, target = line.partition(" > ")
            status, out, error = command(*shlex.split(arguments, comments=True))
            assert status == 0, f"{line}: {error}"
            if target:
                Path(target).write_text(out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
