import copy
import json
import pickle
import shutil

import numpy as np
import pytest

from hepuq.config import load_config
from hepuq.config._network import Design, TrainingOptions
from hepuq.core._errors import HepuqWarning, InputError, collected_warnings
from hepuq.core._files import dumps
from hepuq.core._parallel import Serial
from hepuq.models import Architecture, Training
from hepuq.report._blocks import Plot
from hepuq.report._networks import section
from hepuq.workflow._reading import read
from hepuq.workflow._run import Run
from hepuq.workflow._training import stage as training_stage
from hepuq.workflow._training.examples import request
from hepuq.workflow._training.stage import fold_tasks, train
from hepuq.workflow._training.trained import Trained

SMALL = {
    "inputs": {"lep": 2, "jet": 2, "met": 1},
    "network": {"hidden": [32, 16]},
    "training": {"folds": 2, "epochs": 6, "learning_rate": 0.01},
}
HOOKS = """
from torch import nn

def backbone(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.Dropout(0.1), nn.Tanh(), nn.Linear(32, outputs))

def pull_to_zero(network, batch):
    return 100 * network.body(batch.prepared).square().mean()
"""


class Counting(Serial):
    trainings = 0

    def map(self, function, tasks, *, label=""):
        self.trainings += len(tasks) * (label == "Training networks")
        return super().map(function, tasks)


def small(training=None, **keys):
    return {**SMALL, "training": {**SMALL["training"], **(training or {})}, **keys}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("training")
    (path / "hooks.py").write_text(HOOKS)
    return path


@pytest.fixture(scope="module")
def started(small_analysis, folder):
    def start(observables, executor=None, **sections):
        config = load_config(small_analysis(observables=observables, inference=None, **sections))
        run = Run(config, folder, executor or Serial())
        with collected_warnings():
            return run, read(run, request(config))

    return start


@pytest.fixture(scope="module")
def finished(started, folder):
    triple = "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)"
    mass = "(lep[0] + lep[1] + jet[0] + jet[1]).mass"
    run, events = started(
        {
            "odd": small(learn="ctGIm", event_features={triple: "odd"}, object_features={"jet": ["btag"]}),
            "even": small(learn="ctGRe", network={"module": f"{folder}/hooks.py:backbone", "hidden": 16}),
            "tagger": small({"monotonic": {mass: "decreasing"}}, classify=["ttbar", "tWb"], event_features=[mass]),
            "mass": small({"samples": "ttbar"}, regress={"target": "Gen_mtt", "quantiles": [0.1, 0.5, 0.9]}),
        }
    )
    return run, events, train(run, events)


def scored(events, name, trained):
    table = events.samples["ttbar"].nominal
    return trained.score(table[f"inputs/{name}"], table["hash"])


def test_each_kind_of_network_learns(finished):
    results = training_stage.results(finished[2])
    odd, even = results["odd"]["information"]["ctGIm"], results["even"]["information"]["ctGRe"]
    assert odd["value"] > 5 * odd["error"]
    assert even["value"] > 0.2686**2  # what the rate alone gives
    assert results["tagger"]["roc"]["ttbar"]["area"] > 0.6
    mass = results["mass"]["regression"]
    assert mass["rms_error"] < 0.7 * mass["target_spread"]
    for quantile in mass["quantiles"]:
        assert quantile["below"] == pytest.approx(quantile["level"], abs=0.03)
    assert results["odd"]["importance"][0]["input"].startswith(("lep", "(lep", "jet["))


@pytest.mark.parametrize(("name", "sign"), [("odd", -1), ("even", 1), ("tagger", 1), ("mass", 1)])
def test_the_parity_follows_the_target(finished, name, sign):
    _, events, trained = finished
    table = events.samples["ttbar"].nominal
    x, hashes = table[f"inputs/{name}"][:500], table["hash"][:500]
    image = trained[name].score(events.layouts[name].image(x, "cp"), hashes)
    np.testing.assert_allclose(image, sign * trained[name].score(x, hashes), rtol=1e-11, atol=1e-15)
    assert trained[name].parity == {-1: "odd", 1: "even"}[sign]


def test_an_event_is_scored_by_the_one_network_that_never_saw_it(finished):
    run, events, trained = finished
    table, score = events.samples["ttbar"].nominal, scored(events, "odd", trained["odd"])
    for task, network in zip(fold_tasks(run, events, "odd"), trained["odd"].networks, strict=True):
        own = task.splits.fold(table["hash"]) == task.fold
        np.testing.assert_array_equal(score[own], network.score(table["inputs/odd"][own]))
        seen = [set(task.data.table["hash"][task.examples(role).rows]) for role in ("train", "stop")]
        assert len(seen[0] | seen[1] | set(table["hash"][own])) == len(seen[0]) + len(seen[1]) + own.sum()


def test_classes_are_balanced_on_the_training_events(finished):
    _, labels, weight = fold_tasks(*finished[:2], "tagger")[0].examples("train").arrays()
    assert weight[labels[:, 0] == 0].sum() == pytest.approx(weight[labels[:, 0] == 1].sum())


def test_a_copy_of_the_folder_is_all_that_is_needed(finished, tmp_path):
    _, events, trained = finished
    loaded = Trained.load(shutil.copytree(trained["even"].folder, tmp_path / "copy"))
    np.testing.assert_array_equal(scored(events, "even", loaded), scored(events, "even", trained["even"]))
    assert len(pickle.dumps(loaded)) < 2000


def test_only_what_changed_is_trained_again(finished, started):
    odd = copy.deepcopy(finished[0].config.observables["odd"].model_dump(exclude_defaults=True))
    shifted = {"scale": {"shift": {"Jet_pt": {"up": "Jet_pt * 1.02", "down": "Jet_pt * 0.98"}}}}
    train(*started({"odd": odd | {"label": "new"}}, counting := Counting(), systematics=shifted))
    assert counting.trainings == 0
    odd["training"]["epochs"] = 2
    train(*started({"odd": odd}, counting))
    assert counting.trainings == 2


def test_a_penalty_of_the_users_acts_and_a_useless_network_is_reported(finished, started, folder):
    run, events = started({"odd": small({"penalty": f"{folder}/hooks.py:pull_to_zero", "epochs": 2}, learn="ctGIm")})
    with collected_warnings():
        pulled = train(run, events)["odd"]
    assert scored(events, "odd", pulled).std() < 0.2 * scored(finished[1], "odd", finished[2]["odd"]).std()
    with pytest.warns(HepuqWarning, match="learnt nothing"):
        train(
            *started(
                {
                    "odd": small(
                        {"epochs": 1},
                        learn="ctGIm",
                        inputs={"met": 1},
                        symmetry="cp",
                        event_features=["event % 7"],
                        network={"features": "cartesian"},
                    )
                }
            )
        )


def test_the_section_draws_every_plot(finished):
    blocks = section({"networks": json.loads(dumps(training_stage.results(finished[2])))}).blocks
    plots = {block.name: block for block in blocks if isinstance(block, Plot)}
    assert {"odd_training", "mass_overtraining", "tagger_roc"} <= plots.keys()
    assert all(plots[f"tagger_{kind}"].draw().axes for kind in ("training", "overtraining", "roc"))
    assert section({}) is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"learn": ["ctGIm", "ctGRe"]}, "'ctGRe' is CP-even, and an odd network cannot learn it"),
        ({"learn": "ctgim"}, "Did you mean 'ctGIm'"),
        ({"learn": "ctGIm", "training": {"samples": "tWb"}}, "no linear term"),
        ({"learn": "ctGIm", "training": {"stop_fraction": 1e-6}}, "to stop on"),
        ({"learn": "ctGIm", "inputs": {"lep": 1}}, "at least two objects"),
        ({"learn": "ctGIm", "inputs": {}}, "needs `inputs`"),
        ({"learn": "ctGIm", "event_features": {"met.pt": "evn"}}, "odd or even"),
        (
            {"learn": "ctGIm", "event_features": ["met.pt"], "training": {"monotonic": {"met.pt": "increasing"}}},
            "cannot rise",
        ),
        ({"learn": "ctGIm", "training": {"label_smoothing": 0.1}}, "Only `classify`"),
        ({"classify": ["ttbar", "twb"]}, "Did you mean 'tWb'"),
        ({"classify": {"a": "ttbar", "b": ["ttbar", "tWb"]}}, "in two classes"),
        ({"regress": {"target": "met.pt", "parity": "odd", "quantiles": [0.1, 0.9]}}, "are not odd"),
    ],
)
def test_mistakes_are_explained(started, keys, message):
    with pytest.raises(InputError, match=message):
        train(*started({"net": small(**keys)}))


def test_a_class_that_the_selection_empties_is_named(started, small_analysis):
    samples = small_analysis()["samples"]
    samples["tWb"]["selection"] = {"two jets": "false"}
    with pytest.raises(InputError, match="class 'tWb' has no positive weight"):
        train(*started({"net": small(classify=["ttbar", "tWb"])}, samples=samples))


def test_the_defaults_of_the_config_are_those_of_the_library():
    assert Design().hidden == list(Architecture().hidden)
    for key in ("batch_size", "learning_rate", "schedule", "patience", "weight_decay"):
        assert getattr(TrainingOptions(), key) == getattr(Training(), key)
