"""What a release stored opens whole in this one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import uproot

import hepuq

RUNS = sorted((Path(__file__).parent / "stored").glob("format-*"))
pytestmark = pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)


def test_results_histograms_and_figures(run):
    results, stored = hepuq.load(run), json.loads((run / "results.json").read_text())
    assert results.intervals == stored["intervals"]
    assert results.coverage == stored["coverage"]
    assert "Feldman-Cousins" in str(results)
    selected = stored["events"]["samples"]["ttbar"]["regions"]["signal"]["weight"]
    assert results.histograms["tagger", "signal"]["ttbar", :].sum().value == pytest.approx(selected)
    listed = json.loads((run / "hepuq-folder.json").read_text())["files"]["run"]
    for name in (Path(file).stem for file in listed if file.endswith(".png")):
        assert results.figures[name].axes


def test_apply_gives_the_same_scores(run, samples, command, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    status, _, error = command(
        "apply", moved, samples / "twb_dilepton.root", "-o", tmp_path / "friend.root", "--run-hooks"
    )
    assert status == 0, error
    with uproot.open(tmp_path / "friend.root") as file:
        for name, expected in json.loads((run / "scores.json").read_text()).items():
            found = file["Friends"][name].array(library="np", entry_stop=len(expected))
            np.testing.assert_allclose(found.astype(float), np.array(expected, float), rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("tool", ["pyhf", "combine", "root", "hepdata", "onnx"])
def test_export(run, tool, command, tmp_path):
    status, out, error = command("export", run, "--format", tool, "-o", tmp_path / "exported")
    assert status == 0, error
    assert min(Path(line).stat().st_size for line in out.splitlines()) > 100
