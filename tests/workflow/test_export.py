import json
import math
import re

import numpy as np
import pytest
import uproot
from ruamel.yaml import YAML

import hepuq
from analyses.studies.pyhf_export import ends, pyhf_scan
from analyses.studies.random_workspaces import pyhf_model
from hepuq.frequentist import eft_model, read_workspace, wilks

# pyhf and hepdata-validator use an interface of jsonschema that is on its way out, and the latter leaves files open.
pytestmark = pytest.mark.filterwarnings(
    "ignore:jsonschema:DeprecationWarning", "ignore:unclosed file:ResourceWarning", "ignore::hepuq.HepuqWarning"
)

TRIPLE = "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)"
COUPLINGS = ["ctGIm", "ctGRe"]


@pytest.fixture(scope="module")
def run(small_analysis, samples, tmp_path_factory):
    """A folder with nothing but results.json: two couplings, a blind and an open region, and awkward names."""
    config = small_analysis(
        regions={"../2 jets": "lep[0].pt < 70", "bin": {"where": "lep[0].pt >= 70", "blind": False}},
        observables={"triple": {"expression": TRIPLE, "parity": "odd", "bins": 2}},
        systematics={
            "rate": {"normalization": 1.05},
            "lepton #1": {"weight": {"up": "1 + 0.02 * abs(lep[0].eta)", "down": "1 - 0.01 * abs(lep[0].eta)"}},
        },
    )
    config["inference"] |= {"parameters": COUPLINGS, "detector_asymmetry": 0.002}
    config["samples"]["ttbar"]["process"] = "t t̄ * $x"
    config["samples"]["tWb"]["process"] = "data_obs"
    config["samples"]["collisions"] = {"files": str(samples / "twb_dilepton.root"), "data": True}
    finished = hepuq.run(config, tmp_path_factory.mktemp("run"), workers=1, report=False)
    folder = tmp_path_factory.mktemp("results")
    (folder / "results.json").write_bytes((finished.folder / "results.json").read_bytes())
    return folder


@pytest.fixture(scope="module")
def results(run):
    return json.loads((run / "results.json").read_text())


@pytest.fixture(scope="module")
def channels(run):
    return hepuq.load(run).record.templates[0].channels


@pytest.fixture
def export(command, run, tmp_path):
    def write(tool, name, *options):
        status, out, err = command("export", run, "--format", tool, "-o", tmp_path / name, *options)
        assert status == 0, err
        files = (path for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != ".hepuq-written")
        assert sorted(out.splitlines()) == sorted(map(str, files))
        return tmp_path / name

    return write


def own_interval(results, parameter, terms):
    labels = {"method": "wilks", "parameter": parameter, "terms": terms}
    (interval,) = (row for row in results["intervals"] if labels.items() <= row.items())
    return np.ravel(interval["segments"])


def test_the_stored_likelihood_names_its_nuisances_and_holds_no_blind_data(results, channels):
    (stored,) = results["likelihoods"]
    assert (stored["observable"], list(stored["couplings"]), stored["data"]) == ("triple", COUPLINGS, "expected")
    np.testing.assert_allclose(stored["counts"], np.concatenate([channel.total() for channel in channels]))
    kinds = [stored["nuisances"][name]["kind"] for name in ("rate", "detector_asymmetry", "simulation[bin 3 odd]")]
    assert kinds == ["systematic", "detector asymmetry", "simulation statistics"]
    for name, coupling in stored["couplings"].items():
        interval = own_interval(results, name, "quadratic")
        assert coupling["bounds"][0] < coupling["scan"][0] < interval[0] < interval[-1] < coupling["scan"][1]


def test_an_export_follows_the_stored_likelihood_or_makes_the_same_one(command, export, results, tmp_path):
    def workspace(name, likelihoods):
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.json").write_text(json.dumps(results | {"likelihoods": likelihoods}))
        assert command("export", tmp_path / name, "--format", "pyhf", "-o", tmp_path / f"{name}.json")[0] == 0
        return (tmp_path / f"{name}.json").read_text()

    (stored,), expected = results["likelihoods"], export("pyhf", "w.json").read_text()
    assert workspace("without", []) == expected
    edited = json.loads(workspace("edited", [stored | {"counts": [7.0] * len(stored["counts"])}]))
    assert set(edited["observations"][0]["data"]) == {7.0}


def test_pyhf_has_the_runs_likelihood_with_both_couplings(export, channels):
    theirs, data = pyhf_model(json.loads(export("pyhf", "w.json").read_text()))
    ours = eft_model(channels, COUPLINGS, asymmetry=0.002, simulation="terms")
    values = dict(zip(ours.names, np.random.default_rng(1).normal(0, 0.7, len(ours.names)), strict=True))
    reduced = {re.sub(r"\W+", "_", name).strip("_"): value for name, value in values.items()}
    point = [reduced[name.partition("_copy")[0]] for name in theirs.config.par_names]
    rise = 2 * (theirs.logpdf(np.zeros(len(point)), data) - theirs.logpdf(point, data))[0]
    assert rise == pytest.approx(ours.deviance(ours.point(values), ours.asimov(ours.initial)), abs=1e-6)


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize(("terms", "options"), [("quadratic", ()), ("linear", ("--linear",))])
def test_the_workspace_is_the_runs_model_or_its_linear_part(export, results, coupling, terms, options):
    workspace = read_workspace(export("pyhf", "w.json", *options), measurement=coupling)
    interval = wilks(workspace.model, workspace.data, workspace.poi, cl=0.9)
    assert np.ravel(interval.segments) == pytest.approx(own_interval(results, coupling, terms), rel=1e-3)


def test_pyhfs_scan_of_the_patchset_gives_the_quadratic_interval_and_not_the_linear(export, results):
    found = ends(*pyhf_scan(export("pyhf", "w.json"), "ctGIm", every=10), 0.9)
    assert found == pytest.approx(own_interval(results, "ctGIm", "quadratic"), rel=0.02)
    assert found != pytest.approx(own_interval(results, "ctGIm", "linear"), rel=0.02)


def predicted_by_datacard(card, couplings, nuisance=None, side=1):
    """The counts in each channel, read as Combine's manual describes, with one nuisance at +1 or -1."""
    rows = [line.split() for line in card.read_text().splitlines() if line[0] not in "#-"]
    _, _, _, file, nominal, varied = next(row for row in rows if row[0] == "shapes")
    bins, processes = [row[1:] for row in rows if row[0] == "bin"][1], next(r[1:] for r in rows if r[0] == "process")
    rates = next(row[1:] for row in rows if row[0] == "rate")
    kind, *effects = next((row[1:] for row in rows if row[0] == nuisance), [None] + ["-"] * len(bins))
    totals = {}
    with uproot.open(card.with_name(file)) as shapes:
        for channel, process, rate, effect in zip(bins, processes, rates, effects, strict=True):
            key, shifted = (k.replace("$CHANNEL", channel).replace("$PROCESS", process) for k in (nominal, varied))
            assert shapes[key].values().sum() == pytest.approx(float(rate))
            if kind in ("shape", "shape?") and effect == "1":
                key = shifted.replace("$SYSTEMATIC", nuisance + ("Up" if side > 0 else "Down"))
            counts = shapes[key].values()
            assert counts.min() >= 0
            if kind in ("lnN", "shape?") and "/" in effect:
                counts = counts * float(effect.split("/")[side > 0])
            for formula, arguments in (row[4:] for row in rows if row[1:4] == ["rateParam", channel, process]):
                assert set(re.findall(r"@(\d)", formula)) == {str(i) for i in range(arguments.count(",") + 1)}
                values = [couplings[name] for name in arguments.split(",")]
                counts = counts * eval(re.sub(r"@(\d)", r"values[\1]", formula), {"values": values, **vars(math)})
            totals[channel] = totals.get(channel, 0) + counts
    return np.concatenate(list(totals.values()))


@pytest.mark.parametrize(
    ("ours", "theirs", "side"),
    [
        ("rate", None, 0),
        ("rate", "rate_2", -1),
        ("lepton #1", "lepton_1", -1),
        ("detector_asymmetry", "detector_asymmetry", 1),
        ("simulation[bin 3 ctGIm]", "simulation_bin_3_ctGIm", 1),
    ],
)
def test_the_datacard_predicts_the_runs_counts_from_positive_templates(export, channels, ours, theirs, side):
    model, couplings = (
        eft_model(channels, COUPLINGS, asymmetry=0.002, simulation="terms"),
        {"ctGIm": -1.7, "ctGRe": 0.3},
    )
    found = predicted_by_datacard(export("combine", "my card.txt"), couplings, theirs, side)
    np.testing.assert_allclose(found, model.expected(model.point({**couplings, ours: side})), rtol=1e-8)


def test_the_datacard_counts_its_parts_and_holds_only_plain_names(export):
    rows = [line.split() for line in (export("combine", "cards") / "triple.txt").read_text().splitlines()]
    first = {row[0]: row[1:] for row in reversed(rows)}
    nuisances = [row[0] for row in rows if row[1:2] in (["lnN"], ["shape"])]
    counts = [len(first["bin"]), len(set(first["process"])) - 1, len(set(nuisances))]
    assert [int(first[key][0]) for key in ("imax", "jmax", "kmax")] == counts
    assert all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in first["bin"] + first["process"] + nuisances)
    assert "data_obs" not in first["process"]


def test_root_histograms_hold_the_templates_and_no_blind_data(export, channels):
    with uproot.open(export("root", "h.root")) as file:
        blind, open_ = file["templates/triple/x2_jets"], file["templates/triple/bin"]
        linear = channels[0].monomials.index(("ctGIm",))
        np.testing.assert_array_equal(blind["total__ctGIm"].values(), channels[0].total(("ctGIm",)))
        np.testing.assert_array_equal(blind["total__ctGIm"].variances(), channels[0].covariance[:, linear, linear])
        np.testing.assert_allclose(blind["t_t_x__rateUp"].values(), 1.05 * blind["t_t_x"].values())
        np.testing.assert_array_equal(open_["data_obs"].values(), channels[1].observed)
        with_data = {key for key in file.keys(cycle=False) if key.endswith("/data_obs")}
        assert with_data == {"templates/triple/bin/data_obs", "distributions/triple/bin/data_obs"}


@pytest.fixture
def new_validator():
    from hepdata_validator.full_submission_validator import FullSubmissionValidator  # warns when imported

    return FullSubmissionValidator


def test_hepdata_passes_its_validator_and_holds_the_intervals(export, results, new_validator):
    folder, validator = export("hepdata", "submission"), new_validator()
    assert validator.validate(directory=str(folder)), validator.get_messages()
    lower = YAML(typ="safe", pure=True).load(folder / "Intervals.yaml")["dependent_variables"][0]["values"]
    assert [cell["value"] for cell in lower] == [s[0] for row in results["intervals"] for s in row["segments"]]
    (folder / "Intervals.yaml").write_text("dependent_variables: []")
    assert not new_validator().validate(directory=str(folder))


def test_hepdata_as_an_archive(export, new_validator):
    assert new_validator().validate(archive=str(export("hepdata", "submission.zip")))


@pytest.mark.parametrize("tool", ["pyhf", "combine", "root", "hepdata"])
def test_mistakes_end_in_a_message_and_write_nothing(command, run, results, tmp_path, tool):
    nothing = {key: [] if isinstance(value, list) else value for key, value in results.items()}
    (tmp_path / "results.json").write_text(json.dumps(nothing))
    for folder, options, words in [
        (run, ("-o", tmp_path / "out", "--observable", "tripel"), "Did you mean 'triple'"),
        (tmp_path, ("-o", tmp_path / "out"), "to its config"),
        (tmp_path, ("-o", tmp_path / "results.json"), "another path"),
        (tmp_path / "absent", ("-o", tmp_path / "out"), "no results.json"),
    ]:
        status, _, err = command("export", folder, "--format", tool, *options)
        assert (status, words in err) == (2, True), err
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]
