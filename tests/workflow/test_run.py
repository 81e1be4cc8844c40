"""One analysis from files to report, and all that can be done with its folder."""

import json
import re
import shutil
from html.parser import HTMLParser

import awkward as ak
import numpy as np
import onnx
import onnxruntime
import pytest
import uproot

import hepuq
from hepuq.config import load_config
from hepuq.events import Request, read_file
from hepuq.models import Trained
from hepuq.report import _page
from hepuq.results import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")

NASTY = "<script>alert(1)</script> $x_"
TRIPLE = "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)"
HOOK = "def hardness(events):\n    return events.lep.pt[:, 0] + events.lep.pt[:, 1]\n"
PAIRS = 7001


def with_cp_image(source, path):
    """Events followed by their CP images, stored in single precision as a user's script would."""
    with uproot.open(source) as file:
        events = file["Events"].arrays(filter_name=["event", "run", "lumi*", "Lepton_*", "Jet_*", "MET_*"])[:PAIRS]
    image = {name: events[name] for name in events.fields}
    for name, values in image.items():
        if name.endswith(("_eta", "_charge", "_pdgId")):
            image[name] = -values
        elif name.endswith("_phi"):
            image[name] = ak.values_astype(ak.where(values > 0, values - np.pi, values + np.pi), np.float32)
    joined = {name: ak.concatenate([events[name], image[name]]) for name in events.fields}
    with uproot.recreate(path) as file:
        file.mktree("Events", joined)


@pytest.fixture(scope="module")
def analysis(small_analysis, samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysis")
    with_cp_image(samples / "ttbar_dilepton.root", folder / "data.root")
    (folder / "hook.py").write_text(HOOK)
    config = small_analysis(title=NASTY, luminosity=1, define={"hardness": {"hook": f"{folder}/hook.py:hardness"}})
    config["samples"][NASTY] = config["samples"].pop("tWb")
    config["samples"]["collisions"] = {"files": str(folder / "data.root"), "data": True}
    config["observables"]["cp_net"] |= {"calibration": "isotonic", "gate": {"fallback": "bin"}, "conformal": True}
    config["observables"]["cp_net"] |= {"event_features": "hardness", "label": NASTY}
    config["observables"]["triple"] = {"expression": TRIPLE, "parity": "odd", "bins": [0, 0.5, 1.5, 5]}
    config["systematics"]["jes"] = {"shift": {"Jet_pt": {"up": "Jet_pt * 1.02", "down": "Jet_pt * 0.98"}}}
    return config


@pytest.fixture(scope="module")
def finished(analysis, tmp_path_factory):
    """Every figure is built, and the first that each function draws is also turned into a PNG and a PDF."""
    rendered, files = _page._rendered, {}

    def once_for_each_kind(plot):
        kind = getattr(plot.draw, "func", plot.draw).__code__
        if kind in files:
            plot.draw()
        else:
            files[kind] = rendered(plot)
        return files[kind]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_page, "_rendered", once_for_each_kind)
        return hepuq.run(analysis, tmp_path_factory.mktemp("run"), workers=1, unblind=True)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "run")


def channel_of(results, observable):
    return next(fit for fit in results.data["templates"] if fit["observable"] == observable)["channels"][0]


@pytest.mark.parametrize("observable", ["cp_net", "triple"])
def test_a_sample_joined_with_its_cp_image_has_exactly_equal_mirror_bins(finished, observable):
    channel = channel_of(finished, observable)
    observed = np.array(channel["observed"])
    assert observed.sum() > 10_000
    assert channel["mirror"][0] > 0
    assert np.array_equal(observed, observed[channel["mirror"]])


def test_templates_equal_a_plain_script(finished, samples):
    with uproot.open(samples / "ttbar_dilepton.root") as file:
        read = finished.data["events"]["samples"]["ttbar"]["cutflow"][0]["events"]
        events = file["Events"].arrays(filter_name=["Lepton_*", "Jet_pt", "LHERe*"], entry_stop=read)
        weight = 1000 * 23.58 / 300_000 * file["Events"].num_entries / read
    eta, phi, ratios, jets = (
        np.asarray(events[name], float) for name in ("Lepton_eta", "Lepton_phi", "LHEReweightingWeight", "Jet_pt")
    )
    value = (eta[:, 0] - eta[:, 1]) * np.sin(phi[:, 0] - phi[:, 1])

    def folded(weights, scale=1.0):
        kept = (value != 0) & np.all(jets * scale > 25, axis=1)
        return weight / 2 * np.histogram(np.abs(value[kept]), [0, 0.5, 1.5, 99], weights=weights[kept])[0]

    ours = {tuple(t["monomial"]): t for t in channel_of(finished, "triple")["templates"] if t["name"] == "ttbar"}
    linear = folded(np.sign(value) * (ratios[:, 1] - ratios[:, 2]) / 2)
    assert ours[()]["yields"][3:6] == pytest.approx(folded(ratios[:, 0]), rel=1e-4)
    assert ours[()]["shapes"]["jes"][0][3:6] == pytest.approx(folded(ratios[:, 0], 1.02), rel=1e-4)
    assert ours["ctGIm",]["yields"][:6] == pytest.approx([*-linear[::-1], *linear], abs=0.01)


def test_results_have_the_documented_keys_and_symmetric_data_fit_zero(finished):
    stored = json.loads((finished.folder / "results.json").read_text())
    assert (stored["format_version"], stored["seed"], stored["config"]["luminosity"]) == (FORMAT_VERSION, 1, 1)
    keys = {"observable", "parameter", "method", "terms", "cl", "data", "segments", "edge_errors", "valid"}
    assert all(keys <= interval.keys() for interval in stored["intervals"])
    assert {interval["data"] for interval in stored["intervals"]} == {"expected", "observed"}
    linear = [i["best_fit"] for i in stored["intervals"] if (i["observable"], i["terms"]) == ("cp_net", "linear")]
    assert linear == pytest.approx([0] * 4, abs=2e-3)


def test_the_page_opens_with_the_answer_needs_no_network_and_shows_names_as_text(finished):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((finished.folder / "report.html").read_text())
    words = [text.strip() for text in texts if text.strip()]
    assert "script" not in {tag for tag, _ in tags}
    assert all(attributes["src"].startswith("data:") for _, attributes in tags if "src" in attributes)
    assert words[2:4] == [NASTY, "Answer"]
    assert re.match(r"ctGIm in \[-[\d.]+, [\d.]+\] at 90% CL \(observed", words[4])
    links = [attributes["href"] for tag, attributes in tags if tag == "a" and attributes["href"][0] != "#"]
    assert len(links) > 10
    assert all((finished.folder / link).is_file() for link in links)


def test_load_gives_results_histograms_and_figures(finished):
    loaded = hepuq.load(finished.folder)
    assert loaded.intervals == finished.intervals
    histogram = loaded.histograms["lep[0].pt", "signal"]
    selected = loaded.data["events"]["samples"]["ttbar"]["cutflow"][-1]["weight"]
    assert histogram["ttbar", :].sum().value == pytest.approx(selected)
    assert set(loaded.figures) == {path.stem for path in (finished.folder / "plots").glob("*.png")}
    legend = loaded.figures["templates_cp_net_signal"].axes[0].get_legend()
    assert NASTY.replace("$", r"\$") in [text.get_text() for text in legend.get_texts()]


def stages(folder):
    return {path.name for path in (folder / "cache").iterdir()}


def test_a_change_redoes_only_what_depends_on_it(analysis, finished, copy, tmp_path):
    def redone(**changes):
        before = stages(copy)
        results = hepuq.run(analysis | changes, copy, workers=1, unblind=True, report=False)
        return results, {name.rpartition("-")[0] for name in stages(copy) - before}

    observables = analysis["observables"]
    results, new = redone(observables=observables | {"triple": observables["triple"] | {"label": "O"}})
    assert new <= {"inference", "diagnostics", "likelihoods"}
    assert results.intervals == finished.intervals
    shift = {"shift": {"Jet_pt": "Jet_pt * 1.01"}}
    new = redone(systematics={"rate": {"normalization": 1.1}, "jes": shift}, inference=None)[1]
    assert ("events" in new, "fold" in new) == (True, False)
    (tmp_path / "hook.py").write_text(HOOK.replace("+", "*"))
    assert {"events", "fold"} <= redone(define={"hardness": {"hook": f"{tmp_path}/hook.py:hardness"}}, inference=None)[
        1
    ]


def test_a_blind_run_holds_no_observed_yield(analysis, finished, copy, command, tmp_path, monkeypatch):
    monkeypatch.setattr("hepuq.report._page._rendered", lambda plot: {"png": b"", "pdf": b""})  # only text is searched
    networks = {name for name in stages(copy) if name.startswith("fold-")}
    config = tmp_path / "blind.yaml"
    config.write_text(json.dumps(analysis))
    outputs = [command("run", config, "-o", copy, "--workers", 1), command("cutflow", config, "--workers", 1)]
    outputs.append(command("cutflow", config, "--json", "--workers", 1))
    for tool in ("pyhf", "combine", "root", "hepdata"):
        outputs.append(command("export", copy, "--format", tool, "-o", tmp_path / "exports" / tool))
    assert [status for status, *_ in outputs] == [0] * 7
    counts = channel_of(finished, "triple")["observed"]
    total = finished.data["events"]["samples"]["collisions"]["cutflow"][-1]["events"]
    secrets = [total, *(int(count) for count in counts if count > 1000)]
    pattern = re.compile(rf"(?<![\w.,+/])({'|'.join(f'{n}|{n:,}' for n in secrets)})(\.0+)?(?![\w.+/]|,\d)")

    def leaks(*folders):
        files = [p for f in folders for p in f.rglob("*") if p.suffix in (".json", ".html", ".txt", ".yaml")]
        return [path.name for path in files if pattern.search(path.read_text())]

    assert {"results.json", "report.html"} <= set(leaks(finished.folder))
    assert {name for name in stages(copy) if name.startswith("fold-")} == networks
    assert leaks(copy, tmp_path / "exports") == []
    assert not pattern.search("".join(out + err for _, out, err in outputs))
    blind = hepuq.load(copy)
    assert all("data" not in list(histogram.axes[0]) for histogram in blind.histograms.values())
    assert {interval["data"] for interval in blind.intervals} == {"expected"}
    status, _, error = command(
        "apply", copy, analysis["samples"]["collisions"]["files"], "-o", tmp_path / "f.root", "--run-hooks"
    )
    assert (status, "--unblind" in error) == (2, True)


def test_a_friend_tree_lines_up_and_mirrors_and_needs_only_the_run_folder(analysis, finished, copy, command, tmp_path):
    shutil.rmtree(copy / "cache")
    data = analysis["samples"]["collisions"]["files"]
    assert command("apply", copy, data, "-o", tmp_path / "friend.root", "--run-hooks")[0] == 0
    with uproot.open(tmp_path / "friend.root") as file, uproot.open(data) as source:
        assert file["Friends"].classname == "TTree"
        friend, events = file["Friends"].arrays(library="np"), source["Events"].arrays()
    eta, phi = (np.asarray(events[name], float) for name in ("Lepton_eta", "Lepton_phi"))
    selected = np.asarray(ak.all(events["Jet_pt"] > 25, axis=1))
    assert np.array_equal(friend["selected"], selected)
    expected = np.where(selected, (eta[:, 0] - eta[:, 1]) * np.sin(phi[:, 0] - phi[:, 1]), np.nan)
    np.testing.assert_allclose(friend["triple"], expected, atol=1e-9)
    for event, image in (("cp_net", "cp_net"), ("cp_net_lower", "cp_net_upper")):  # the image's phi is rounded
        np.testing.assert_allclose(friend[event][:PAIRS], -friend[image][PAIRS:], atol=2e-5)
    assert friend["cp_net_gated"].sum() == channel_of(finished, "cp_net")["observed"][-1]
    assert len((tmp_path / "friend.gated.csv").read_text().splitlines()) == 1 + friend["cp_net_gated"].sum()
    drift = json.loads((tmp_path / "friend.drift.json").read_text())["drift"]["cp_net"]
    assert sum(period["events"] for period in drift) == selected.sum()


def test_apply_overwrites_no_other_file(finished, samples, command, tmp_path):
    events = shutil.copy(samples / "twb_dilepton.root", tmp_path)
    status, _, error = command("apply", finished.folder, events, "-o", events, "--run-hooks")
    assert (status, "left alone" in error) == (2, True)


def test_onnxruntime_matches_torch(analysis, finished, samples, command, tmp_path):
    assert command("export", finished.folder, "--format", "onnx", "-o", tmp_path / "net.onnx")[0] == 0
    config = load_config(analysis)
    request = Request(inputs={"cp_net": config.observables["cp_net"].network_inputs})
    _, columns = next(read_file(config, "ttbar", str(samples / "twb_dilepton.root"), request))
    trained = Trained.load(finished.folder / finished.data["models"]["cp_net"]["networks"])
    x, session = columns["inputs/cp_net"], onnxruntime.InferenceSession(tmp_path / "net.onnx")
    inputs = {"x": np.float32(x), "fold": np.float32(trained.splits.fold(columns["hash"]))}
    (outputs,) = session.run(None, inputs)
    assert outputs.std() > 0.005
    np.testing.assert_allclose(outputs, trained.score(x, columns["hash"]), atol=2e-5)
    model = onnx.load(tmp_path / "net.onnx")
    onnx.checker.check_model(model)
    assert (model.ir_version, [(each.domain, each.version) for each in model.opset_import]) == (8, [("", 18)])
    (image,) = session.run(None, inputs | {"x": trained.networks[0].layout.image(inputs["x"], "cp")})
    np.testing.assert_allclose(image, -outputs, atol=1e-6)
