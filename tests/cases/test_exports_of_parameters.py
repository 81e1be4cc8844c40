"""Exports of signal strengths, free normalisations and angles, read by the tools that they are for."""

import json
import math
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pyhf
import pyhf.readxml
import pyhf.writexml
import pytest

import hepuq
from hepuq.config import load_config
from hepuq.export._latex import export_latex
from hepuq.export._tex import tex
from hepuq.frequentist import eft_model
from tests.workflow.test_export import predicted_by_datacard

pytestmark = pytest.mark.filterwarnings("ignore:jsonschema:DeprecationWarning", "ignore::hepuq.HepuqWarning")
QUICK = {"confidence": 0.6827, "toys": 200, "precision": 0.3, "coverage": False}
HOSTILE = r"[Z] \input{x} & 5% $\write18{x}$ _^~# t̄ µ"


def events(first, **columns):
    return {"arrays": {"event": first + np.arange(len(columns["x"])), **columns}}


@pytest.fixture(scope="module")
def search_config():
    """A peak over a background that floats in a control region, with each kind of systematic."""
    rng = np.random.default_rng(2)

    def peak(n):
        return np.column_stack([rng.normal(0.5, 0.1, n), rng.uniform(0, 0.5, n)])

    signal, background, data = peak(20000), rng.random((40000, 2)), np.vstack([peak(130), rng.random((2400, 2))])
    return {
        "parameters": {"mu": {"nominal": 1, "bounds": [0, 20], "label": r"$\mu$"}, "mu_Z": {"nominal": 1}},
        "processes": {"H": {"scale": "mu", "label": r"$H \to b\bar{b}$"}, "Z": {"scale": "mu_Z", "label": HOSTILE}},
        "samples": {
            "H": events(0, x=signal[:, 0], y=signal[:, 1]) | {"weight": 0.005},
            "Z": events(10**6, x=background[:, 0], y=background[:, 1]) | {"weight": 0.05},
            "data": events(10**7, x=data[:, 0], y=data[:, 1]) | {"data": True},
        },
        "regions": {"signal": "y < 0.5", "../control": "y >= 0.5"},
        "observables": {"x": {"expression": "x", "bins": 4, "range": [0, 1]}},
        "systematics": {
            "lumi": {"normalization": 1.1, "samples": ["H"], "group": "Rates"},
            "bump": {"weight": "1 + 0.2 * x * (1 - x) * (y < 0.5)", "only": "shape", "group": "Shapes"},
            "tilt": {"weight": "1 + 0.03 * y", "only": "rate", "group": "Rates"},
            "tiny": {"weight": "1 + 0.0002 * x"},
        },
        "pruning": 0.002,
        "inference": {"parameters": ["mu"], "limit": True, "significance": True, **QUICK},
    }


@pytest.fixture(scope="module")
def search(search_config, tmp_path_factory):
    return hepuq.run(search_config, tmp_path_factory.mktemp("search"), workers=1, unblind=True, report=False)


@pytest.fixture(scope="module")
def angle(tmp_path_factory):
    x = np.random.default_rng(3).uniform(-np.pi, np.pi, 20000)
    points = [{"alpha": alpha} for alpha in (0, math.pi / 2, math.pi / 4)]
    ratios = [f"1 - 0.6 * cos(x - 2 * {point['alpha']})" for point in points]
    config = {
        "parameters": {"mu": {"nominal": 1}, "alpha": {"period": "pi", "parity": "odd", "unit": "deg"}},
        "processes": {"H": {"scale": "mu", "amplitude": ["cos(alpha)", "sin(alpha)"]}},
        "samples": {
            "H": events(0, x=x, **{"w": np.full(len(x), 0.01)})
            | {"eft": {"weights": [f"w * ({r})" for r in ratios], "points": points}}
        },
        "observables": {"x": {"expression": "x", "bins": 6, "range": [-math.pi, math.pi]}},
        "inference": {"parameters": ["alpha"], "inject": {"alpha": 0.4}, **QUICK},
    }
    return hepuq.run(config, tmp_path_factory.mktemp("angle"), workers=1, report=False)


@pytest.fixture
def export(command, tmp_path):
    def export(results, tool, name):
        status, _, error = command("export", results.folder, "--format", tool, "-o", tmp_path / name)
        assert status == 0, error
        return tmp_path / name

    return export


def wilks_ends(results):
    return next(row for row in results.record.intervals if row.method == "wilks").segments[0]


def twice_nll(workspace, poi=None):
    model = workspace.model()
    fit = (
        pyhf.infer.mle.fit if poi is None else lambda *given, **more: pyhf.infer.mle.fixed_poi_fit(poi, *given, **more)
    )
    values, minimum = fit(workspace.data(model), model, return_fitted_val=True, tolerance=1e-10)
    return dict(zip(model.config.par_names, values, strict=True)), float(minimum)


def test_pyhf_fits_the_free_background_and_the_pruned_systematics_as_the_run_does(search, export):
    workspace = pyhf.Workspace(json.loads(export(search, "pyhf", "w.json").read_bytes()))
    best, minimum = twice_nll(workspace)
    own = {estimate.name: estimate.value for estimate in search.record.diagnostics[0].estimates}
    assert own["mu_Z"] > 1.1 and "tiny" not in best
    for ours, theirs in ("mu", "mu"), ("mu_Z", "mu_Z"), ("bump", "bump"), ("tilt", "tilt"), ("lumi", "lumi_2"):
        assert best[theirs] == pytest.approx(own[ours], abs=2e-3)
    assert [twice_nll(workspace, end)[1] - minimum for end in wilks_ends(search)] == pytest.approx([1, 1], abs=5e-3)


def test_the_groups_are_what_moving_pyhfs_auxiliary_data_gives(search, export):
    workspace = pyhf.Workspace(json.loads(export(search, "pyhf", "w.json").read_bytes()))
    model = workspace.model()

    def half_shift(name):
        step = np.arange(len(workspace.data(model))) == model.config.nmaindata + model.config.auxdata_order.index(name)
        up, down = (pyhf.infer.mle.fit(workspace.data(model) + s * step, model, tolerance=1e-10) for s in (1, -1))
        return (up - down)[model.config.poi_index] / 2

    groups = search.record.diagnostics[0].breakdown.groups
    for group, names in ("Rates", ["lumi_2", "tilt"]), ("Shapes", ["bump"]):
        assert np.mean(groups[group]) == pytest.approx(math.hypot(*map(half_shift, names)), rel=0.03)


def test_the_expected_data_of_a_blind_export_are_fitted_exactly(search_config, export, tmp_path):
    regions = {"signal": "y < 0.5", "control": {"where": "y >= 0.5", "blind": False}}
    config = search_config | {"regions": regions, "inference": {"parameters": ["mu"], **QUICK}}
    config["systematics"] = config["systematics"] | {"slope": {"weight": "1 + 0.2 * (x - 0.5)"}}
    blind = hepuq.run(config, tmp_path / "run", workers=1, report=False)
    control = {estimate.name: estimate.value for estimate in blind.record.control_fits[0].estimates}
    best, _ = twice_nll(pyhf.Workspace(json.loads(export(blind, "pyhf", "w.json").read_bytes())))
    assert abs(control["slope"]) > 0.05
    assert [best["mu"], best["mu_Z"], best["slope"]] == pytest.approx([1, control["mu_Z"], 0], abs=2e-3)


def test_the_workspace_survives_histfactorys_xml(search, export, tmp_path):
    spec = json.loads(export(search, "pyhf", "w.json").read_bytes())
    for name in "config", "data":
        (tmp_path / name).mkdir()
    (tmp_path / "top.xml").write_bytes(pyhf.writexml.writexml(spec, tmp_path / "config", tmp_path / "data", "fit"))
    again = pyhf.Workspace(pyhf.readxml.parse(tmp_path / "top.xml", tmp_path))
    for handle, _ in pyhf.readxml.__FILECACHE__.values():
        handle.close()
    assert set(pyhf.Workspace(spec).modifiers) <= set(again.modifiers)


def test_patches_scan_an_angle_with_its_strength_profiled(angle, export):
    file = export(angle, "pyhf", "w.json")
    spec, patchset = (
        json.loads(file.read_bytes()),
        pyhf.PatchSet(json.loads(file.with_name("w_patchset.json").read_bytes())),
    )
    assert "alpha cannot be fitted here" in spec["observations"][-1]["name"]
    scan = [(patch.values[1], twice_nll(patchset.apply(spec, patch.name))[1]) for patch in patchset.patches[15:46:5]]
    values, minima = np.array(scan).T
    curve = np.polynomial.Polynomial.fit(values, minima, 4)
    t = curve(np.array(wilks_ends(angle))) - curve(np.linspace(values[0], values[-1], 1000)).min()
    assert t == pytest.approx([1, 1], abs=0.01)


def test_datacards_predict_the_runs_counts(search, angle, export):
    for results, point in (search, {"mu": 2.5, "mu_Z": 0.8}), (angle, {"alpha": -1.1, "mu": 1.3}):
        model = eft_model(results.record.templates[0].channels, list(point), simulation="terms")
        found = predicted_by_datacard(export(results, "combine", f"{len(model.bins)}.txt"), point)
        np.testing.assert_allclose(found, model.expected(model.point(point)), rtol=1e-8)


def test_the_tables_hold_the_results(search, angle, export):
    folder = export(search, "latex", "tables")
    (interval,) = (row for row in search.record.intervals if (row.method, row.data) == ("feldman_cousins", "observed"))
    assert "$[{:.3f}, {:.3f}]$".format(*interval.segments[0]) in (folder / "results.tex").read_text()
    rows = [line.split(" & ") for line in (folder / "yields_prefit_x.tex").read_text().splitlines()]
    yields = {row[0][2:]: [float(x) for x in re.findall(r"[\d.]+", row[1])] for row in rows if len(row) == 3}
    assert yields[r"$H \to b\bar{b}$"] == pytest.approx([100, np.hypot(9.5, 0.75)], abs=0.6)
    rows = [line.split(" & ") for line in (folder / "yields_postfit_x.tex").read_text().splitlines()]
    total, data = ([float(x) for x in re.findall(r"[\d.]+", row[2])] for row in rows[-5:-2:2])
    assert total == pytest.approx([data[0], data[0] ** 0.5], rel=0.2) and abs(total[0] - data[0]) < total[1]
    assert "Shapes" in (folder / "uncertainties_x_mu.tex").read_text()
    assert "alpha [deg] & x & injected & $22.9" in (export(angle, "latex", "angle") / "results.tex").read_text()


def test_a_table_shows_the_best_fit_in_the_turn_of_its_interval(angle, tmp_path):
    across = {"best_fit": -1.5, "segments": ((-math.pi / 2, -1.4), (1.2, math.pi / 2))}
    export_latex(
        replace(angle.record, intervals=[replace(row, **across) for row in angle.record.intervals]), tmp_path, None
    )
    assert "$94.1$ & $[68.8, 99.8]$" in (tmp_path / "results.tex").read_text()


def test_a_label_for_a_mistyped_name_is_pointed_out(search_config):
    labels = {"lumni": "Luminosity", "Rates": "Normalisations", "simulation statistics": "MC"}
    with pytest.warns(hepuq.HepuqWarning, match="'lumni'.*Did you mean 'lumi'") as warned:
        load_config(search_config | {"plots": {"labels": labels}}).check_labels()
    assert len(warned) == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_compile_without_packages(search, export):
    folder = export(search, "latex", "tables")
    body = "\n\n\\medskip ".join(f"\\input{{{file.stem}}}" for file in sorted(folder.glob("*.tex")))
    (folder / "all.tex").write_text(f"\\documentclass{{article}}\\begin{{document}}{body}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "all"], cwd=folder, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.parametrize("label", [HOSTILE, r"$^^5cinput x$", r"$\text{\input{x}}$", "$}$", "$a % b$", "a\n\\end"])
def test_a_label_runs_no_command(label):
    assert not re.search(r"\\(input|write|end)|\^\^|(?<!\\)[%&#]|\n|\$\}", tex(label).replace(r"\$", ""))
