"""`model_uncertainty` in a config: every method, on every kind of learnt observable."""

import pickle
import shutil
import sys
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pytest
import uproot

import hepuq
from hepuq import HepuqWarning, InputError
from hepuq.config import ModelUncertainty, load_config
from hepuq.core import collected_warnings
from hepuq.models import Examples, Fold, Trained
from hepuq.plots import shallow_posterior, uncertainty_parts
from hepuq.report import Text, sections
from hepuq.uncertainty import NetworkPosteriors

EVENTS = 1500
SMALL = {"inputs": {"lep": 2}, "network": {"hidden": [6], "dropout": 0.1}, "training": {"folds": 2, "epochs": 2}}
ODD = {**SMALL, "learn": "ctGIm"}
CHAINS = {"warmup": 2, "samples": 8, "draws": 4, "events": 100}
METHODS = {
    "linearised_laplace": {"draws": 4, "events": 300},
    "last_layer_laplace": {"events": 300},
    "kronecker_laplace": {"draws": 4},
    "ensemble": {"members": 2},
    "mc_dropout": {"draws": 8},
    "swa": {"epochs": 7, "draws": 4},
    "swag": {"epochs": 7, "draws": 4},
    "hmc": {"tree_depth": 2, **CHAINS},
    "variational": {"layers": "all", "steps": 3, "draws": 4},
    "shallow_network": {"units": 1, **CHAINS},
    "reversible_jump": {"units": 2, **CHAINS},
}
UNCONVERGED = ("hmc", "variational", "shallow_network", "reversible_jump")
OTHERS = {
    "tagger": {**SMALL, "classify": ["top", "twb"], "model_uncertainty": True},
    "mass": {**SMALL, "regress": {"target": "Gen_mtt", "quantiles": [0.1, 0.5, 0.9]}, "model_uncertainty": True},
    "bagged": {**ODD, "model_uncertainty": {"method": "ensemble", "members": 2, "bagging": True, "adversarial": 0.01}},
    "published": {**ODD, "symmetry": "cp", "model_uncertainty": {"method": "shallow_network", **CHAINS}},
}
OTHERS["mass"]["training"] = {"folds": 2, "epochs": 2, "samples": "top"}
OBSERVABLES = {name: {**ODD, "model_uncertainty": {"method": name, **keys}} for name, keys in METHODS.items()} | OTHERS


@dataclass(frozen=True)
class Fitted:
    """A finished run, and what it stored."""

    results: hepuq.Results

    @classmethod
    def run(cls, given, folder):
        with collected_warnings():
            return cls(hepuq.run(given, folder, workers=1, report=False))

    def folder(self, name, part):
        return self.results.folder / self.results.data["models"][name][part]

    def trained(self, name):
        return Trained.load(self.folder(name, "networks"))

    def posteriors(self, name):
        with collected_warnings():
            return NetworkPosteriors.load(self.folder(name, "spread"))

    def summary(self, name):
        return self.results.record.model_uncertainty[name]

    def inputs(self, name):
        """Two leptons, and the hashes of their events."""
        rng = np.random.default_rng(1)
        leptons = {axis: rng.normal(0, 50, (256, 2)) for axis in ("px", "py", "pz")} | {"charge": [1, -1]}
        return self.trained(name).networks[0].layout.pack({"lep": leptons}), np.arange(256, dtype=np.uint64)


def config(observables, top="top.root", twb="twb.root"):
    points = [{}, {"ctGIm": 1}, {"ctGIm": -1}, {"ctGRe": 1}, {"ctGRe": -1}, {"ctGIm": 1, "ctGRe": 1}]
    eft = {
        "ratios": "LHEReweightingWeight",
        "points": [*points, {"ctGIm": -2, "ctGRe": 0.5}],
        "parity": {"ctGIm": "odd", "ctGRe": "even"},
    }
    samples = {"top": {"files": str(top), "eft": eft}, "twb": {"files": str(twb)}}
    return {"version": 1, "samples": samples, "objects": {"lep": {"from": "Lepton"}}, "observables": observables}


@pytest.fixture(scope="module")
def files(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, source in (("top", "ttbar_dilepton.root"), ("twb", "twb_dilepton.root")):
        with uproot.open(samples / source) as whole, uproot.recreate(folder / f"{name}.root") as part:
            branches = whole["Events"].arrays(
                filter_name=["event", "Lepton_*", "LHE*", "Gen_mtt"], entry_stop=EVENTS, how=dict
            )
            part.mktree("Events", branches)
    return folder / "top.root", folder / "twb.root"


@pytest.fixture(scope="module")
def fitted(files, tmp_path_factory):
    return Fitted.run(config(OBSERVABLES, *files), tmp_path_factory.mktemp("run"))


def test_every_method_is_tried():
    assert set(METHODS) == set(get_args(ModelUncertainty.model_fields["method"].annotation))


@pytest.mark.parametrize("name", [*METHODS, "bagged", "published"])
@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_a_copied_folder_gives_an_image_the_mirror_result(fitted, name, tmp_path):
    copied = shutil.copytree(fitted.folder(name, "spread"), tmp_path / "copy")
    posteriors = pickle.loads(pickle.dumps(NetworkPosteriors.load(copied)))
    x, hashes = fitted.inputs(name)
    direct = posteriors.apply(x, hashes)
    assert direct["posterior_mean"].std() > 0
    assert np.median(direct["epistemic"]) > 0 if posteriors.valid else np.isnan(direct["epistemic"]).all()
    for map in ["cp"] if name == "published" else ["cp", "mirror"]:
        image = posteriors.apply(fitted.trained(name).networks[0].layout.image(x, map), hashes)
        for column, sign in (("posterior_mean", -1), ("epistemic", 1), ("aleatoric", 1)):
            np.testing.assert_allclose(
                image[column],
                sign * direct[column],
                rtol=1e-12,
                atol=1e-7 * (name in ("linearised_laplace", "kronecker_laplace", "swa")),
            )
    assert {path.suffix for path in copied.rglob("*.*")} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", ["last_layer_laplace", "kronecker_laplace"])
def test_laplace_is_centred_on_the_network_of_each_events_own_fold(fitted, name):
    x, hashes = fitted.inputs(name)
    score = fitted.trained(name).score(x, hashes)[:, 0]
    np.testing.assert_allclose(fitted.posteriors(name).apply(x, hashes)["posterior_mean"], score, atol=1e-7)
    assert not np.allclose(fitted.posteriors(name).apply(x, hashes + 1)["posterior_mean"], score, atol=1e-4)
    assert len(fitted.posteriors(name).apply(x[:0], hashes[:0])["epistemic"]) == 0


@pytest.mark.parametrize("name", ["tagger", "mass"])
def test_the_mean_follows_the_output_that_is_histogrammed(fitted, name):
    x, hashes = fitted.inputs(name)
    outputs, mean = fitted.trained(name).score(x, hashes), fitted.posteriors(name).apply(x, hashes)["posterior_mean"]
    assert np.abs(outputs - mean[:, None]).mean(axis=0).argmin() == fitted.trained(name).primary


def test_a_part_of_the_events_stands_for_all_in_laplace_but_not_in_a_shallow_network(fitted):
    trained_on = fitted.results.data["networks"]["last_layer_laplace"]["folds"][0]["events"]["train"]
    assert fitted.summary("last_layer_laplace").folds[0]["effective_events"] == pytest.approx(trained_on)
    assert fitted.summary("shallow_network").folds[0]["effective_events"] == pytest.approx(100)
    assert fitted.summary("tagger").method == "linearised_laplace"
    assert fitted.summary("tagger").pseudo
    assert not fitted.summary("hmc").pseudo


def test_the_truth_of_test_events_has_no_effect(fitted, files, tmp_path, monkeypatch):
    examples = Fold.examples

    def with_other_test_truth(task, role):
        found = examples(task, role)
        target = np.array(found.target)
        target[task.rows("test")] += 5
        return Examples(found.x, target, found.weight, found.rows)

    monkeypatch.setattr(Fold, "examples", with_other_test_truth)
    other = Fitted.run(config({name: OBSERVABLES[name] for name in ("swag", "bagged")}, *files), tmp_path)
    for name in ("swag", "bagged"):
        np.testing.assert_equal(*(run.posteriors(name).apply(*fitted.inputs(name)) for run in (other, fitted)))
        assert other.summary(name).observed > 4 > fitted.summary(name).observed


def test_a_larger_ensemble_trains_only_its_new_members(fitted, files, tmp_path):
    folder = shutil.copytree(fitted.results.folder, tmp_path / "run")
    before = set(folder.glob("cache/member-*"))
    larger = {**ODD, "model_uncertainty": {"method": "ensemble", "members": 3}}
    summary = Fitted.run(config({"ensemble": larger}, *files), folder).summary("ensemble")
    assert len(set(folder.glob("cache/member-*")) - before) == 2
    assert [fold["members"] for fold in summary.folds] == [3, 3]


def test_unconverged_chains_are_flagged_in_the_run_the_report_and_on_loading(fitted):
    (section,) = (section for section in sections(fitted.results.record) if section.title == "Model uncertainty")
    boxes = [block.text for block in section.blocks if isinstance(block, Text) and block.tone == "warning"]
    for name in METHODS:
        flagged = name in UNCONVERGED
        assert fitted.summary(name).valid != flagged
        assert any(f"of '{name}' is not valid" in message for message in fitted.results.data["warnings"]) == flagged
        assert any(f"for {name} are not valid" in text for text in boxes) == flagged
    with pytest.warns(HepuqWarning, match="effective sample size"):
        NetworkPosteriors.load(fitted.folder("hmc", "spread"))


@pytest.mark.parametrize(
    ("name", "titles"), [("reversible_jump", ["reversible_jump: NOT VALID"] * 2), ("swa", ["swa"])]
)
def test_a_posterior_that_is_not_valid_is_left_out_of_the_report_and_the_columns(fitted, name, titles):
    summary, drawn = fitted.summary(name), fitted.results.figures
    figures = [drawn[key] for key in (f"{name}_model_uncertainty", f"{name}_relevance") if key in drawn]
    if not summary.valid:
        assert not figures
        assert np.isnan(list(fitted.posteriors(name).columns(*fitted.inputs(name)).values())).all()
        figures = [uncertainty_parts(name, summary), shallow_posterior(summary)]
    assert [figure.axes[0].get_title("left") for figure in figures] == titles


@pytest.mark.parametrize(
    ("observable", "message"),
    [
        ({"expression": "lep[0].pt", "model_uncertainty": True}, "no weights"),
        ({**ODD, "network": {}, "model_uncertainty": "mc_dropout"}, "dropout: 0.1"),
        ({**OTHERS["tagger"], "model_uncertainty": "reversible_jump"}, "cannot classify"),
        ({**ODD, "model_uncertainty": {"method": "swag", "members": 3}}, "members: swag has no use"),
    ],
)
def test_options_that_cannot_work_are_refused(observable, message):
    with pytest.raises(InputError, match=message):
        load_config(config({"net": observable}))


def test_a_missing_extra_is_reported_before_any_file_is_read(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "arviz_stats", None)
    with pytest.raises(InputError, match=r"top\.root"):
        Fitted.run(config({"net": {**ODD, "model_uncertainty": "ensemble"}}), tmp_path)
    with pytest.raises(InputError, match=r"net\.model_uncertainty: .*'bayes' extra"):
        Fitted.run(config({"net": {**ODD, "model_uncertainty": "hmc"}}), tmp_path)
