"""`apply` runs no code unasked, shows no blind data, and reads each file as its own sample was read."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import uproot

from hepuq.results import is_named

HOOK = 'from pathlib import Path\ndef doubled(events):\n    Path("ran").touch()\n    return 2 * events["x"]\n'
HOOKED = {
    "samples": {"s": {"files": "mc.root"}},
    "define": {"y": {"hook": "hook.py:doubled"}},
    "observables": {"y": {"expression": "y"}},
}
BLIND = {
    "samples": {"s": {"files": "mc.root"}, "data": {"files": "data/**/*.root", "data": True}},
    "regions": {"SR": {"where": "x > 1", "blind": True}, "CR": {"where": "x <= 1", "blind": False}},
    "observables": {"x": {"expression": "x"}},
}


@pytest.fixture
def events(write, rng):
    return lambda path, **more: write(path, Events={"event": np.arange(500), "x": rng.normal(size=500), **more})


@pytest.fixture
def apply(command):
    """Gives the status, and all that was printed."""

    def apply_run(file, *flags):
        status, out, error = command("apply", "run", file, "-o", "friend.root", *flags)
        return status, out + error

    return apply_run


def refused(outcome, word):
    return outcome[0] == 2 and word in outcome[1]


@pytest.fixture
def hooked(events, run):
    events("mc.root")
    Path("hook.py").write_text(HOOK)
    assert run(HOOKED).status == 0
    Path("ran").unlink()
    return next(Path("run/hooks").glob("*/hook.py"))


@pytest.mark.usefixtures("hooked")
def test_hooks_run_only_when_asked(apply):
    assert refused(apply("mc.root"), "--run-hooks")
    assert not Path("ran").exists()
    assert apply("mc.root", "--run-hooks")[0] == 0
    with uproot.open("friend.root") as friend, uproot.open("mc.root") as source:
        assert friend["Friends/y"].array().tolist() == (2 * source["Events/x"].array()).tolist()


def test_an_altered_hook_never_runs(hooked, apply):
    hooked.write_text(HOOK.replace("2 *", "3 *"))
    assert refused(apply("mc.root", "--run-hooks"), "altered")
    assert not Path("ran").exists()


def test_a_stored_config_names_no_hook_outside_the_folder(hooked, apply):
    results = json.loads(Path("run/results.json").read_bytes())
    for place in ("../hook.py", "hooks/../../hook.py", Path("hook.py").absolute()):
        results["config"]["define"]["y"]["hook"] = f"{place}:doubled"
        Path("run/results.json").write_text(json.dumps(results))
        assert refused(apply("mc.root", "--run-hooks"), "is not in")
    assert not Path("ran").exists()


def test_a_hook_whose_table_has_changed_does_not_run(events, run, apply):
    events("mc.root")
    Path("hook.py").write_text("import numpy as np\ndef doubled(events):\n    return events.x * np.loadtxt('by.txt')\n")
    Path("by.txt").write_text("2")
    assert run(HOOKED).status == apply("mc.root", "--run-hooks")[0] == 0
    Path("by.txt").write_text("3")
    assert refused(apply("mc.root", "--run-hooks"), "by.txt")


def test_a_networks_own_module_is_a_hook_too(write, rng, run, apply, command):
    x = rng.normal(size=3000)
    write("mc.root", Events={"event": np.arange(3000), "x": x, "t": x + rng.normal(size=3000)})
    Path("net.py").write_text("import torch\ndef body(inputs, outputs):\n    return torch.nn.Linear(inputs, outputs)\n")
    learnt = {"regress": "t", "event_features": "x", "network": {"module": "net.py:body"}}
    learnt["training"] = {"folds": 2, "epochs": 1}
    outcome = run({"samples": {"s": {"files": "mc.root"}}, "observables": {"net": learnt}})
    assert outcome.status == 0, outcome.error
    export = ("export", "run", "--format", "onnx", "-o", "net.onnx")
    assert refused(apply("mc.root"), "--run-hooks")
    assert "--run-hooks" in command(*export)[2]
    assert apply("mc.root", "--run-hooks")[0] == 0
    next(Path("run/models").glob("*/backbone.py")).write_text("open('ran', 'w').close()")
    assert refused(apply("mc.root", "--run-hooks"), "altered")
    assert "altered" in command(*export, "--run-hooks")[2]
    assert not Path("ran").exists()


@pytest.fixture(params=["recorded", "unrecorded"])
def blind(request, events, run):
    """A run of format 1 has no record of its inputs."""
    events("mc.root")
    events("data/2018/A/d.root", genWeight=np.ones(500))
    assert run(BLIND).status == 0
    if request.param == "unrecorded":
        Path("run/inputs.json").unlink()


@pytest.mark.usefixtures("blind")
def test_blind_data_is_known_by_its_place_and_its_content(events, write, apply):
    shutil.copy("data/2018/A/d.root", "copy.root")
    events("data/2019/B/later.root")
    for file in ("data/2018/A/d.root", "copy.root", "data/2019/B/later.root"):
        assert refused(apply(file), "is collision data")
        assert refused(apply(file, "--sample", "s"), "is collision data")
    with uproot.open("copy.root") as file:
        write("slimmed.root", Events={"x": file["Events/x"].array(library="np")[:300].astype(np.float32)})
    assert refused(apply("slimmed.root", "--sample", "s"), "holds the collision data")
    assert not Path("friend.root").exists()
    assert apply("copy.root", "--unblind")[0] == 0


@pytest.mark.usefixtures("blind")
def test_an_unknown_file_needs_a_mark_of_simulation_or_a_sample(events, apply, rng):
    for marks in ({}, {"mcWeight": np.zeros(500)}, {"genWeight": np.ones(500)}):  # the run's data has the last too
        events("new.root", **marks)
        assert refused(apply("new.root"), "--sample")
    assert refused(apply("new.root", "--sample", "data"), "--unblind")
    assert apply("new.root", "--sample", "s")[0] == 0
    for marks in ({"genWeight": rng.normal(size=500)}, {"mcWeight": np.ones(500)}):
        events("new.root", **marks)
        assert apply("new.root")[0] == 0
    assert apply(shutil.copy("mc.root", "renamed.root"))[0] == 0


def test_urls_are_matched_as_text():
    assert is_named("http://127.0.0.1/data/2018/A/d.root?token=1", "http://127.0.0.1/data/**/*.root")
    assert not is_named("http://127.0.0.1/mc/d.root", "http://127.0.0.1/data/**/*.root")


def test_a_file_is_read_with_the_units_and_tree_of_its_sample(write, rng, run, apply):
    def muons(unit):
        angles = {"mu_eta": rng.normal(size=5000), "mu_phi": rng.uniform(-3, 3, 5000)}
        return {"event": np.arange(5000), "mu_pt": unit * pt, **angles}

    pt = 10 + rng.exponential(20, 5000)
    write("gev.root", Events=muons(1))
    write("mev.root", Events=muons(1e6), mini=muons(1000))
    write("new.root", Events=muons(1) | {"genWeight": np.full(5000, 2.0)})
    config = {
        "samples": {"first": {"files": "gev.root"}, "second": {"files": "mev.root", "units": "MeV", "tree": "mini"}},
        "objects": {"mu": {"fields": {"pt": "mu_pt", "eta": "mu_eta", "phi": "mu_phi"}}},
        "selection": {"hard": "mu.pt > 30"},
        "observables": {"pt": {"expression": "mu.pt"}},
    }
    assert run(config).status == 0
    Path("mev.root").rename("moved.root")
    for arguments in (["gev.root"], ["moved.root"], ["new.root", "--sample", "first"]):
        assert f"Selected {(pt > 30).sum():,} of" in apply(*arguments)[1]
    assert refused(apply("moved.root", "--sample", "first"), "units")
    assert refused(apply("new.root"), "--sample")


def test_a_network_takes_no_pz_that_it_was_trained_without(write, rng, run, command):
    px, py, pz = rng.normal(0, 30, (3, 600))
    flat = {"event": np.arange(600), "genWeight": np.ones(600), "MET_px": px, "MET_py": py}
    write("mc.root", Events=flat)
    write("other.root", Events=flat | {"MET_pz": pz})
    network = {"regress": "met.pt", "inputs": {"met": 1}, "training": {"folds": 2, "epochs": 1}}
    config = {"samples": {"s": {"files": "mc.root"}}, "objects": {"met": "MET"}, "observables": {"net": network}}
    assert run(config).status == 0
    status, _, error = command("apply", "run", "other.root", "-o", "friend.root")
    assert (status, "trained without one" in error, Path("friend.root").exists()) == (2, True, False)


def test_lhe_jets_of_a_format_1_run_keep_the_charge_of_their_quark(run, samples, command):
    file = str(samples / "ttbar_dilepton_300.lhe.gz")
    config = {"samples": {"s": {"files": file}}, "objects": {"jet": "Jet"}}
    stored = run(config | {"observables": {"q": {"expression": "abs(jet[0].charge)"}}}).results
    for version, charge in (2, 0), (1, 1 / 3):
        Path("run/results.json").write_text(json.dumps(stored | {"format_version": version}))
        assert command("apply", "run", file, "-o", "friend.root")[0] == 0
        with uproot.open("friend.root") as friend:
            assert friend["Friends"]["q"].array(library="np") == pytest.approx(charge)
