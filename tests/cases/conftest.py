"""Inputs that could give a wrong number, lose a file or leak data, put to the command line in a scratch folder."""

import json
import textwrap
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from hepuq.report import _page


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Works in a new folder, in one process, and draws no plots: other tests look at those."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setattr(_page, "_rendered", lambda plot: {"png": b"", "pdf": b""})


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def write():
    """`write("mc.root", Events={"x": values})` writes TTrees."""

    def write_trees(path, **trees):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with uproot.recreate(path) as file:
            for name, given in trees.items():
                columns = {branch: ak.Array(values) for branch, values in given.items()}
                file.mktree(name, {branch: values.type.content for branch, values in columns.items()}).extend(columns)

    return write_trees


@pytest.fixture
def leptons(rng):
    """Flat branches of two leptons that are symmetric under every map, and a triple product of them, `odd`."""

    def make(n):
        columns = {"event": np.arange(n)}
        for i, charge in ((1, 1), (2, -1)):
            columns |= {f"pt{i}": 25 + rng.exponential(30, n), f"eta{i}": rng.normal(0, 1, n)}
            columns |= {f"phi{i}": rng.uniform(-np.pi, np.pi, n), f"q{i}": np.full(n, charge)}
        return columns | {"odd": np.tanh(columns["eta1"] - columns["eta2"]) * np.sin(columns["phi1"] - columns["phi2"])}

    return make


@dataclass
class Outcome:
    status: int
    out: str
    error: str
    results: dict | None

    def refused(self, *words):
        """Whether it ended with status 2 and a message that has all these words."""
        return self.status == 2 and all(word in self.error for word in words)

    def interval(self, **labels):
        """The first Feldman-Cousins interval with the quadratic term, or with other labels."""
        assert self.results is not None, self.error
        labels = {"method": "feldman_cousins", "terms": "quadratic"} | labels
        return next(row for row in self.results["intervals"] if labels.items() <= row.items())

    def ends(self, **labels):
        """Of an interval that is valid and in one piece."""
        interval = self.interval(**labels)
        assert self.status == 0, self.out + self.error
        assert interval["valid"]
        ((low, high),) = interval["segments"]
        return low, high


def _saved(config):
    Path("analysis.yaml").write_text(textwrap.dedent(config) if isinstance(config, str) else json.dumps(config))
    return "analysis.yaml"


@pytest.fixture
def run(command):
    """`hepuq run` on YAML text or a dict, into the folder `run`."""

    def run_config(config, *flags, output="run"):
        status, out, error = command("run", _saved(config), "-o", output, *flags)
        results = json.loads(Path(output, "results.json").read_bytes()) if status in (0, 3) else None
        return Outcome(status, out, error, results)

    return run_config


@pytest.fixture
def cutflow(command):
    """`hepuq cutflow --json` on YAML text or a dict."""

    def count(config, *flags):
        status, out, error = command("cutflow", _saved(config), "--json", *flags)
        return Outcome(status, out, error, json.loads(out) if status == 0 else None)

    return count
