"""What a release stored opens in this one with the values that it was stored with."""

import json
import shutil
from itertools import chain
from pathlib import Path

import awkward as ak
import jsonschema
import numpy as np
import onnxruntime
import pytest
import uproot
from ruamel.yaml import YAML

import hepuq
from analyses.studies.pyhf_export import ends, pyhf_scan
from hepuq.core import jsonable
from hepuq.results import matching
from tests.workflow.test_export import predicted_by_datacard

pytestmark = pytest.mark.filterwarnings("ignore:jsonschema:DeprecationWarning")

STORED = Path(__file__).parent / "stored"
KNOWN = {  # the 90% intervals on ctGIm with the quadratic term, and how many of 100 toys at 0 the first covered
    "format-1": {"feldman_cousins": (-1.0662518, 1.0302781), "wilks": (-0.9743650, 0.9743650), "covered": 91},
    "format-2": {"feldman_cousins": (-1.0344563, 1.0812923), "wilks": (-0.9824882, 0.9824882), "covered": 86},
    "format-3": {"feldman_cousins": (-1.0423522, 1.0868806), "wilks": (-0.9870346, 0.9870346), "covered": 85},
    "format-4": {"feldman_cousins": (-1.0380221, 1.0260307), "wilks": (-0.9739006, 0.9739006), "covered": 91},
}


@pytest.fixture(scope="module", params=sorted(STORED.glob("format-*")), ids=lambda folder: folder.name)
def run(request):
    return request.param


@pytest.fixture(scope="module")
def stored(run):
    return json.loads((run / "results.json").read_bytes())


@pytest.fixture(scope="module")
def channel(stored):
    return stored["templates"][0]["channels"][0]


@pytest.fixture
def export(command, tmp_path):
    def write(run, tool, name):
        status, _, error = command("export", run, "--format", tool, "-o", tmp_path / name)
        assert status == 0, error
        return tmp_path / name

    return write


def scores(run):
    return {name: np.array(values, float) for name, values in json.loads((run / "scores.json").read_bytes()).items()}


def total(channel, *monomial):
    return np.sum([t["yields"] for t in channel["templates"] if tuple(t["monomial"]) == monomial], axis=0)


def lost(stored, found, place=""):
    """The places at which `found` lacks a stored value, or has another."""
    if isinstance(stored, dict) and isinstance(found, dict):
        return [p for key in stored for p in lost(stored[key], found.get(key), f"{place}.{key}")]
    if isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        return [p for i, pair in enumerate(zip(stored, found, strict=True)) for p in lost(*pair, f"{place}[{i}]")]
    return [] if stored == found else [place]


def test_the_records_hold_the_known_numbers(run):
    results, known = hepuq.load(run), KNOWN[run.name]
    for method in "feldman_cousins", "wilks":
        (interval,) = matching(results.record.intervals, method=method, terms="quadratic")
        assert (interval.parameter, interval.cl, interval.valid) == ("ctGIm", 0.9, True)
        np.testing.assert_allclose(interval.segments, [known[method]], rtol=1e-6)
    point = matching(results.record.coverage, method="feldman_cousins", terms="quadratic", true_value=0.0)[0]
    assert (point.covered, point.trials) == (known["covered"], 100)
    assert f"{known['feldman_cousins'][1]:.2f}" in str(results)


def test_the_records_hold_every_stored_value(run, stored):
    results = hepuq.load(run)
    found = jsonable(results.record)
    assert lost(stored, found) == []
    found["intervals"][0]["segments"][0][1] += 1e-9
    assert lost(stored, found) == [".intervals[0].segments[0][1]"]
    selected = stored["events"]["samples"]["ttbar"]["regions"]["signal"]["weight"]
    assert results.histograms["tagger", "signal"]["ttbar", :].sum().value == pytest.approx(selected)


def draws(figure, values):
    """Whether a line or a filled histogram of the figure has these values along one of its axes."""
    series = [xy for axes in figure.axes for line in axes.lines for xy in line.get_xydata().T]
    series += [p.get_data().values for axes in figure.axes for p in axes.patches if hasattr(p, "get_data")]
    return any(len(drawn) == len(values) and np.allclose(drawn, values, rtol=1e-6) for drawn in series)


def test_the_figures_show_the_stored_values(run, stored, channel):
    listed = chain(*json.loads((run / "hepuq-folder.json").read_text())["files"].values())
    drawn = hepuq.load(run).figures
    figures = {name: drawn[name] for name in (Path(file).stem for file in listed if file.endswith(".png"))}
    assert all(figure.axes for figure in figures.values())
    assert draws(figures["scan_cp_net_ctGIm"], KNOWN[run.name]["feldman_cousins"])
    assert not draws(figures["scan_cp_net_ctGIm"], 1.001 * np.array(KNOWN[run.name]["feldman_cousins"]))
    assert draws(figures["scan_cp_net_ctGIm"], stored["scans"][0]["curve"]["t"])
    assert draws(figures["belt_cp_net_ctGIm"], [stored["scans"][0]["best_fit"]] * 2)
    assert draws(figures["templates_cp_net_signal"], total(channel))
    for shown in (each for each in stored["distributions"] if each["name"] in ("cp_net", "tagger")):
        assert draws(figures[f"distribution_{shown['name']}_signal"], np.sum(list(shown["processes"].values()), axis=0))


def test_apply_gives_the_same_scores(run, samples, command, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    status, _, error = command(
        "apply", moved, samples / "twb_dilepton.root", "-o", tmp_path / "friend.root", "--run-hooks"
    )
    assert status == 0, error
    with uproot.open(tmp_path / "friend.root") as file:
        for name, expected in scores(run).items():
            found = file["Friends"][name].array(library="np", entry_stop=len(expected))
            np.testing.assert_allclose(found.astype(float), expected, rtol=1e-6, err_msg=name)


@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_the_stored_approval_gives_the_stored_templates(tmp_path, monkeypatch):
    monkeypatch.chdir(run := STORED / "format-3")
    stored = json.loads((run / "results.json").read_bytes())
    config = stored["config"] | {"frozen": str(run), "bayes": None}
    config["inference"]["coverage"] = False
    again = hepuq.run(config, tmp_path, workers=1, report=False)
    assert again.record.approval.identity == "2c081a8ae156"
    np.testing.assert_allclose(
        again.record.templates[0].channels[0].total(), total(stored["templates"][0]["channels"][0])
    )


def test_pyhf_scans_the_workspace_to_the_stored_interval(run, export):
    found = ends(*pyhf_scan(export(run, "pyhf", "w.json"), "ctGIm", every=6), 0.9)
    assert found == pytest.approx(KNOWN[run.name]["wilks"], rel=2e-3)


def test_the_datacard_predicts_the_stored_templates(run, channel, export):
    card, c = export(run, "combine", "card.txt"), 0.7
    kept = [t for t in channel["templates"] if set(t["monomial"]) <= {"ctGIm"}]
    for nuisance, side, varied in [
        (None, 0, lambda t: t["yields"]),
        ("jet_scale", 1, lambda t: t["shapes"]["jet_scale"][0]),
        ("jet_scale", -1, lambda t: t["shapes"]["jet_scale"][1]),
        ("lumi", 1, lambda t: np.multiply(1.016, t["yields"])),
    ]:
        expected = sum(c ** len(t["monomial"]) * np.array(varied(t)) for t in kept)
        np.testing.assert_allclose(predicted_by_datacard(card, {"ctGIm": c}, nuisance, side), expected, rtol=1e-8)
    with uproot.open(card.with_name("card_shapes.root")) as shapes:
        np.testing.assert_allclose(shapes["signal/data_obs"].values(), total(channel), rtol=1e-12)


def test_the_root_histograms_are_the_stored_ones(run, stored, channel, export):
    with uproot.open(export(run, "root", "h.root")) as file:
        folder = file["templates/cp_net/signal"]

        def bins(key):
            return [*folder[key].values(), *folder[f"extra/{key}"].values()]

        for template in channel["templates"]:
            key = "__".join(filter(None, [template["name"].replace("-", "_"), "_x_".join(template["monomial"])]))
            assert bins(key) == template["yields"]
            assert [bins(f"{key}__jet_scale{side}") for side in ("Up", "Down")] == template["shapes"]["jet_scale"]
        assert folder["total"].axis().edges().tolist() == stored["templates"][0]["axes"][0]["edges"]
        assert folder["total"].variances().tolist() == [matrix[0][0] for matrix in channel["covariance"][:-1]]
        tagger = next(each for each in stored["distributions"] if each["name"] == "tagger")
        assert file["distributions/tagger/signal/ttbar"].values().tolist() == tagger["processes"]["ttbar"]


def test_the_hepdata_tables_are_the_stored_ones(run, stored, channel, export):
    folder = export(run, "hepdata", "submission")

    def columns(name):
        table = YAML(typ="safe", pure=True).load(folder / f"{name}.yaml")
        variables = table["independent_variables"] + table["dependent_variables"]
        return {column["header"]["name"]: [cell.get("value") for cell in column["values"]] for column in variables}

    intervals, coverage, yields = map(columns, ("Intervals", "Coverage", "Yields_cp_net_signal"))
    rows = zip(*(intervals[name] for name in ("Method", "Terms", "Lower end", "Upper end")), strict=True)
    assert list(rows) == [(row["method"], row["terms"], *row["segments"][0]) for row in stored["intervals"]]
    assert coverage["Covered"] == [point["covered"] for point in stored["coverage"]]
    assert yields["Standard Model total"] == total(channel).tolist()
    assert yields["Term in ctGIm"] == total(channel, "ctGIm").tolist()


def test_onnx_gives_the_stored_scores(samples, export):
    """For one run only, as the export is slow. The inputs are made as the manual describes them."""
    folder, expected = export(STORED / "format-1", "onnx", "networks"), scores(STORED / "format-1")
    chosen = expected["selected"] == 1
    with uproot.open(samples / "twb_dilepton.root") as file:
        events = file["Events"].arrays(filter_name=["Lepton_*", "Jet_pt"], entry_stop=len(chosen))[chosen]
    order = ak.argsort(events.Lepton_pt, ascending=False)[:, :2]
    pt, eta, phi, mass, charge = (
        np.asarray(events[f"Lepton_{field}"][order], float) for field in ("pt", "eta", "phi", "mass", "charge")
    )
    leptons = [np.ones_like(pt), pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), mass, charge]
    x = np.stack(leptons, axis=-1).reshape(len(pt), -1)
    for name, inputs, outputs in [
        ("cp_net", np.column_stack([x, np.asarray(ak.max(events.Jet_pt, axis=1))]), ["raw"]),
        ("tagger", x, ["ttbar", "Drell_Yan"]),
    ]:
        session = onnxruntime.InferenceSession(folder / f"{name}.onnx")
        (found,) = session.run(None, {"x": np.float32(inputs), "fold": np.float32(expected[f"{name}_fold"][chosen])})
        np.testing.assert_allclose(found.T, [expected[f"{name}_{output}"][chosen] for output in outputs], atol=1e-5)


def test_a_detector_asymmetry_of_format_1_stays_the_flat_one_that_was_fitted(export, tmp_path):
    results = json.loads((STORED / "format-1/results.json").read_bytes())
    results["config"]["inference"]["detector_asymmetry"] = 0.01
    (tmp_path / "results.json").write_text(json.dumps(results))
    for sample in json.loads(export(tmp_path, "pyhf", "w.json").read_bytes())["channels"][0]["samples"]:
        (modifier,) = (each for each in sample["modifiers"] if each["name"].startswith("detector_asymmetry"))
        np.testing.assert_allclose(
            modifier["data"]["hi_data"], np.multiply(sample["data"], [0.99, 0.99, 1.01, 1.01, 1])
        )


def test_the_schema_describes_a_run_and_refuses_a_damaged_one(run):
    schema = json.loads((Path(__file__).parents[1] / "docs" / "results.schema.json").read_bytes())
    stored = hepuq.load(run).data
    jsonschema.validate(stored, schema)
    stored["intervals"][0]["segments"] = "wide"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(stored, schema)
    with pytest.raises(hepuq.InputError, match=r"damaged at intervals\.0\.segments"):
        str(hepuq.Results(run, stored))
