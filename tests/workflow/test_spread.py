"""`model_uncertainty` in a config: every method, on every kind of learnt observable."""

import pickle
import shutil
import sys
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import pytest
import uproot

from hepuq.config import load_config
from hepuq.config._model_uncertainty import Method
from hepuq.core._errors import HepuqWarning, InputError, collected_warnings
from hepuq.core._parallel import Serial
from hepuq.models import Examples
from hepuq.plots._model_uncertainty import shallow_posterior, uncertainty_parts
from hepuq.report._blocks import Plot, Text
from hepuq.report._model_uncertainty import section
from hepuq.workflow._model_uncertainty import stage as spread_stage
from hepuq.workflow._model_uncertainty.stored import Spread
from hepuq.workflow._reading import read
from hepuq.workflow._run import Run
from hepuq.workflow._training import stage as training_stage
from hepuq.workflow._training.examples import request
from hepuq.workflow._training.fold import FoldTask

EVENTS = 1500
SMALL = {"inputs": {"lep": 2}, "network": {"hidden": [6], "dropout": 0.1}, "training": {"folds": 2, "epochs": 2}}
ODD = {**SMALL, "learn": "ctGIm"}
CHAINS = {"warmup": 2, "samples": 8, "draws": 4, "events": 100}
METHODS = {
    "last_layer_laplace": {"events": 300},
    "kronecker_laplace": {"draws": 4},
    "ensemble": {"members": 2},
    "mc_dropout": {"draws": 4},
    "swa": {"epochs": 7},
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


@dataclass(frozen=True)
class Fitted:
    run: Run
    events: object
    trained: dict
    spreads: dict
    warnings: list

    def inputs(self, name):
        table = self.events.samples["top"].nominal
        return table[f"inputs/{name}"][:256], table["hash"][:256]


def config(observables, top="top.root", twb="twb.root"):
    points = [{}, {"ctGIm": 1}, {"ctGIm": -1}, {"ctGRe": 1}, {"ctGRe": -1}, {"ctGIm": 1, "ctGRe": 1}]
    eft = {
        "ratios": "LHEReweightingWeight",
        "points": [*points, {"ctGIm": -2, "ctGRe": 0.5}],
        "parity": {"ctGIm": "odd", "ctGRe": "even"},
    }
    samples = {"top": {"files": str(top), "eft": eft}, "twb": {"files": str(twb)}}
    return load_config(
        {"version": 1, "samples": samples, "objects": {"lep": {"from": "Lepton"}}, "observables": observables}
    )


@pytest.fixture(scope="module")
def fitted(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spread")
    for name, source in (("top", "ttbar_dilepton.root"), ("twb", "twb_dilepton.root")):
        with uproot.open(samples / source) as whole, uproot.recreate(folder / f"{name}.root") as part:
            branches = whole["Events"].arrays(
                filter_name=["event", "Lepton_*", "LHE*", "Gen_mtt"], entry_stop=EVENTS, how=dict
            )
            part.mktree("Events", branches)
    observables = {name: {**ODD, "model_uncertainty": {"method": name, **options}} for name, options in METHODS.items()}
    observables |= OTHERS
    observables["mass"] = {**OTHERS["mass"], "training": {"folds": 2, "epochs": 2, "samples": "top"}}
    run = Run(config(observables, folder / "top.root", folder / "twb.root"), folder / "run", Serial())
    with collected_warnings() as messages:
        events = read(run, request(run.config))
        trained = training_stage.train(run, events)
        return Fitted(run, events, trained, spread_stage.fit_spreads(run, events, trained), messages)


def test_every_method_is_tried():
    assert set(METHODS) == set(get_args(Method))


@pytest.mark.parametrize("name", [*METHODS, "bagged", "published"])
@pytest.mark.filterwarnings("ignore::hepuq._errors.HepuqWarning")
def test_a_copied_folder_gives_an_image_the_mirror_result(fitted, name, tmp_path):
    spread = pickle.loads(pickle.dumps(Spread.load(shutil.copytree(fitted.spreads[name].folder, tmp_path / "copy"))))
    x, hashes = fitted.inputs(name)
    direct = spread.apply(x, hashes)
    assert direct["posterior_mean"].std() > 0
    assert np.isnan(direct["epistemic"]).all() if name == "swa" else np.median(direct["epistemic"]) > 0
    for map in ["cp"] if name == "published" else ["cp", "mirror"]:
        image = spread.apply(fitted.events.layouts[name].image(x, map), hashes)
        for column, sign in (("posterior_mean", -1), ("epistemic", 1), ("aleatoric", 1)):
            np.testing.assert_allclose(
                image[column], sign * direct[column], rtol=1e-12, atol=1e-7 * (name == "kronecker_laplace")
            )
    assert {path.suffix for path in spread.folder.rglob("*.*")} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", ["last_layer_laplace", "kronecker_laplace"])
def test_laplace_is_centred_on_the_network_of_each_events_own_fold(fitted, name):
    x, hashes = fitted.inputs(name)
    score = fitted.trained[name].score(x, hashes)[:, 0]
    np.testing.assert_allclose(fitted.spreads[name].apply(x, hashes)["posterior_mean"], score, atol=1e-7)
    assert not np.allclose(fitted.spreads[name].apply(x, hashes + 1)["posterior_mean"], score, atol=1e-4)
    assert len(fitted.spreads[name].apply(x[:0], hashes[:0])["epistemic"]) == 0


@pytest.mark.parametrize("name", ["tagger", "mass"])
def test_the_mean_follows_the_output_that_is_histogrammed(fitted, name):
    x, hashes = fitted.inputs(name)
    outputs, mean = fitted.trained[name].score(x, hashes), fitted.spreads[name].apply(x, hashes)["posterior_mean"]
    assert np.abs(outputs - mean[:, None]).mean(axis=0).argmin() == fitted.trained[name].primary


def test_a_part_of_the_events_stands_for_all_in_laplace_but_not_in_a_sampler(fitted):
    summaries = spread_stage.results(fitted.spreads)
    trained_on = fitted.trained["last_layer_laplace"].summary["folds"][0]["events"]["train"]
    assert summaries["last_layer_laplace"]["folds"][0]["effective_events"] == pytest.approx(trained_on)
    assert summaries["hmc"]["folds"][0]["effective_events"] == pytest.approx(100)
    assert summaries["tagger"]["pseudo"]
    assert not summaries["hmc"]["pseudo"]


@pytest.mark.parametrize("name", ["swag", "bagged"])
def test_the_truth_of_test_events_has_no_effect(fitted, name, tmp_path, monkeypatch):
    examples = FoldTask.examples

    def with_other_test_truth(task, role):
        found = examples(task, role)
        target = np.array(found.target)
        target[task.rows("test")] += 5
        return Examples(found.x, target, found.weight, found.rows)

    monkeypatch.setattr(FoldTask, "examples", with_other_test_truth)
    alone = fitted.run.config.model_copy(update={"observables": {name: fitted.run.config.observables[name]}})
    spread = spread_stage.fit_spreads(
        replace(fitted.run, config=alone, folder=tmp_path), fitted.events, fitted.trained
    )[name]
    np.testing.assert_equal(spread.apply(*fitted.inputs(name)), fitted.spreads[name].apply(*fitted.inputs(name)))
    assert spread.summary["observed"] > 4 > fitted.spreads[name].summary["observed"]


def test_a_larger_ensemble_trains_only_its_new_members(fitted):
    observable = fitted.run.config.observables["ensemble"]
    larger = observable.model_copy(
        update={"model_uncertainty": observable.model_uncertainty.model_copy(update={"members": 3})}
    )
    run = replace(fitted.run, config=fitted.run.config.model_copy(update={"observables": {"ensemble": larger}}))
    before = len(list(run.cache.root.glob("member-*")))
    spread = spread_stage.fit_spreads(run, fitted.events, fitted.trained)["ensemble"]
    assert len(list(run.cache.root.glob("member-*"))) == before + 2
    assert [fold["members"] for fold in spread.summary["folds"]] == [3, 3]


def test_unconverged_chains_are_flagged_in_the_run_the_report_and_on_loading(fitted):
    blocks = section({"model_uncertainty": spread_stage.results(fitted.spreads)}).blocks
    boxes = [block.text for block in blocks if isinstance(block, Text) and block.tone == "warning"]
    for name in METHODS:
        flagged = name in UNCONVERGED
        assert fitted.spreads[name].summary["valid"] != flagged
        assert any(f"of '{name}' is not valid" in message for message in fitted.warnings) == flagged
        assert any(f"for {name} are not valid" in text for text in boxes) == flagged
    with pytest.warns(HepuqWarning, match="effective sample size"):
        Spread.load(fitted.spreads["hmc"].folder)


@pytest.mark.parametrize(
    ("name", "titles"), [("reversible_jump", ["reversible_jump: NOT VALID"] * 2), ("swa", ["swa"])]
)
def test_a_posterior_that_is_not_valid_is_left_out_of_the_report_and_the_columns(fitted, name, titles):
    blocks = section({"model_uncertainty": {name: fitted.spreads[name].summary}}).blocks
    summary = fitted.spreads[name].summary
    figures = [block.draw() for block in blocks if isinstance(block, Plot)]
    if not summary["valid"]:
        assert not figures
        assert np.isnan(list(fitted.spreads[name].columns(*fitted.inputs(name)).values())).all()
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
        config({"net": observable})


def test_a_missing_extra_is_reported_before_any_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyro", None)
    spread_stage.check(config({"net": {**ODD, "model_uncertainty": "ensemble"}}))
    with pytest.raises(InputError, match=r"net\.model_uncertainty: .*'bayes' extra"):
        spread_stage.check(config({"net": {**ODD, "model_uncertainty": "hmc"}}))
