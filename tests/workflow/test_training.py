import pickle
import shutil

import numpy as np
import pytest

import hepuq
from hepuq import HepuqWarning, InputError
from hepuq.config import load_config
from hepuq.events import Request, read_file
from hepuq.models import Architecture, Trained, Training

pytestmark = pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")

TRIPLE = "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)"
MASS = "(lep[0] + lep[1] + jet[0] + jet[1]).mass"
SMALL = {
    "inputs": {"lep": 2, "jet": 2, "met": 1},
    "network": {"hidden": [32, 16], "features": "geometric"},
    "training": {"folds": 2, "epochs": 6, "learning_rate": 0.01},
}
HOOKS = """
from torch import nn

def backbone(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.Dropout(0.1), nn.Tanh(), nn.Linear(32, outputs))

def pull_to_zero(network, batch):
    return 100 * network.body(batch.prepared).square().mean()
"""


def small(training=None, **keys):
    return {**SMALL, "training": {**SMALL["training"], **(training or {})}, **keys}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("training")
    (path / "hooks.py").write_text(HOOKS)
    return path


@pytest.fixture(scope="module")
def run(small_analysis, folder):
    """Trains on a tenth of the files, or on another `fraction`."""

    def train(observables, output="run", fraction=0.1, **sections):
        config = small_analysis(observables=observables, inference=None, **sections)
        for sample in config["samples"].values():
            sample["fraction"] = fraction
        return hepuq.run(config, folder / output, workers=1, report=False)

    return train


@pytest.fixture(scope="module")
def observables(folder):
    return {
        "odd": small(
            learn="ctGIm", event_features={TRIPLE: "odd"}, object_features={"jet": ["btag"]}, network={"hidden": 16}
        ),
        "even": small(
            learn="ctGRe", network={"module": f"{folder}/hooks.py:backbone", "hidden": 16, "features": "geometric"}
        ),
        "tagger": small({"monotonic": {MASS: "decreasing"}}, classify=["ttbar", "tWb"], event_features=[MASS]),
        "mass": small({"samples": "ttbar"}, regress={"target": "Gen_mtt", "quantiles": [0.1, 0.5, 0.9]}),
    }


@pytest.fixture(scope="module")
def finished(run, observables):
    return run(observables)


@pytest.fixture(scope="module")
def events(small_analysis, observables, samples):
    """The inputs of each network, and the hashes, of 500 events."""
    config = load_config(small_analysis(observables=observables))
    request = Request(inputs={name: observable.network_inputs for name, observable in config.observables.items()})
    _, columns = next(read_file(config, "tWb", str(samples / "twb_dilepton.root"), request))
    return {name: (columns[f"inputs/{name}"][:500], columns["hash"][:500]) for name in observables}


def networks(results, name):
    return Trained.load(results.folder / results.record.models[name]["networks"])


def test_each_kind_of_network_learns(finished):
    results = finished.data["networks"]
    odd, even = results["odd"]["information"]["ctGIm"], results["even"]["information"]["ctGRe"]
    assert odd["value"] > 5 * odd["error"]
    assert (results["odd"]["reconstructed"], results["even"]["reconstructed"]) == (["dileptonic_tops"], [])
    assert even["value"] > 0.2686**2  # what the rate alone gives
    assert results["tagger"]["roc"]["ttbar"]["area"] > 0.6
    assert results["tagger"]["overtraining"]["edges"][0] < 0.5  # balanced, although ttbar has 93% of the yield
    mass = results["mass"]["regression"]
    assert mass["rms_error"] < 0.7 * mass["target_spread"]
    for quantile in mass["quantiles"]:
        assert quantile["below"] == pytest.approx(quantile["level"], abs=0.03)
    assert results["odd"]["importance"][0]["input"].startswith(("lep", "(lep", "jet["))


@pytest.mark.parametrize(("name", "sign"), [("odd", -1), ("even", 1), ("tagger", 1), ("mass", 1)])
def test_the_parity_follows_the_target(finished, events, name, sign):
    trained, (x, hashes) = networks(finished, name), events[name]
    image = trained.score(trained.networks[0].layout.image(x, "cp"), hashes)
    np.testing.assert_allclose(image, sign * trained.score(x, hashes), rtol=1e-11, atol=1e-15)
    assert trained.parity == {-1: "odd", 1: "even"}[sign]


def test_a_copy_of_the_folder_is_all_that_is_needed(finished, events, tmp_path):
    trained = networks(finished, "even")
    loaded = Trained.load(shutil.copytree(trained.folder, tmp_path / "copy"))
    np.testing.assert_array_equal(loaded.score(*events["even"]), trained.score(*events["even"]))
    assert len(pickle.dumps(loaded)) < 2000


def test_only_what_changed_is_trained_again(run, folder):
    def trainings(epochs, label, **sections):
        run({"odd": small({"epochs": epochs}, learn="ctGIm", label=label)}, "again", 0.005, **sections)
        return len(list(folder.glob("again/cache/fold-*")))

    shifted = {"scale": {"shift": {"Jet_pt": {"up": "Jet_pt * 1.02", "down": "Jet_pt * 0.98"}}}}
    assert trainings(1, "old") == trainings(1, "new", systematics=shifted) == 2
    assert trainings(2, "old") == 4


def test_a_penalty_of_the_users_acts_and_a_useless_network_is_reported(finished, events, observables, run, folder):
    pulled = observables["odd"] | small({"penalty": f"{folder}/hooks.py:pull_to_zero", "epochs": 2})
    useless = {"inputs": {"met": 1}, "event_features": ["event % 7"], "network": {"features": "cartesian"}}
    useless = small({"epochs": 1}, learn="ctGIm", symmetry="cp", **useless)
    with pytest.warns(HepuqWarning, match="'useless' has learnt nothing"):
        other = run({"odd": pulled, "useless": useless}, "other")
    small_std, usual_std = (networks(each, "odd").score(*events["odd"]).std() for each in (other, finished))
    assert small_std < 0.2 * usual_std


def test_the_report_draws_every_plot(finished):
    assert {"odd_training", "mass_overtraining", "tagger_roc"} <= finished.figures.keys()
    assert all(finished.figures[f"tagger_{kind}"].axes for kind in ("training", "overtraining", "roc"))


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
def test_mistakes_are_explained(run, keys, message):
    with pytest.raises(InputError, match=message):
        run({"net": small(**keys)}, "mistake", 0.005)


@pytest.mark.parametrize("keys", [{"classify": ["ttbar", "twb"]}, {"learn": "ctGIm", "training": {"samples": "twb"}}])
def test_a_mistyped_sample_is_refused_before_any_events_are_read(run, small_analysis, keys):
    samples = small_analysis()["samples"]
    samples["ttbar"]["selection"] = {"unreadable": "no_such_branch > 0"}
    with pytest.raises(InputError, match="Did you mean 'tWb'"):
        run({"net": small(**keys)}, "mistake", 0.005, samples=samples)


def test_a_class_that_the_selection_empties_is_named(run, small_analysis):
    samples = small_analysis()["samples"]
    samples["tWb"]["selection"] = {"two jets": "false"}
    with pytest.raises(InputError, match="class 'tWb' has no positive weight"):
        run({"net": small(classify=["ttbar", "tWb"])}, "mistake", 0.005, samples=samples)


def test_the_defaults_of_the_config_are_those_of_the_library(small_analysis):
    config = load_config(small_analysis(observables={"net": {"learn": "ctGIm", "inputs": {"lep": 2}}}))
    assert config.observables["net"].architecture == Architecture()
    assert config.observables["net"].training_settings(events=10**6) == Training.for_scores(10**6)


@pytest.mark.parametrize("given", [{"epochs": 12}, {"weight_decay": 0.1}])
def test_a_training_that_the_user_has_set_is_never_prolonged(small_analysis, given):
    net = {"learn": "ctGIm", "inputs": {"lep": 2}, "training": given}
    assert (
        load_config(small_analysis(observables={"net": net})).observables["net"].training_settings(10**5).prolong == 1
    )
