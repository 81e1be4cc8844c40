"""After a blind run, its folder holds no collision data that it could not see."""

import json
from pathlib import Path

import numpy as np
import pytest

SECRET = 1.2345678
SIMULATION = {
    "files": "mc.root",
    "eft": {"terms": {"sm": 0.1, "c": "0.01*x", "c^2": "0.001*x*x"}, "parity": {"c": "even"}},
}


def analysis(cut=1, blind=True, data=True):
    return {
        "samples": {"s": SIMULATION, "observed": {"files": "data.root", "data": data}},
        "regions": {"SR": {"where": f"x > {cut}", "blind": blind}, "CR": {"where": f"x <= {cut}", "blind": False}},
        "observables": {"x": {"expression": "x", "bins": [-5, 0, 5]}},
    }


@pytest.fixture(autouse=True)
def files(write, rng):
    write("mc.root", Events={"event": np.arange(5000), "x": rng.normal(size=5000)})
    write("data.root", Events={"event": np.arange(500), "x": np.append(rng.normal(size=499), SECRET)})


def listing(folder):
    return {path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()}


def holds_the_event():
    return any(np.float64(SECRET).tobytes() in Path("run", path).read_bytes() for path in listing("run"))


def test_a_blind_rerun_leaves_what_a_first_blind_run_would(run):
    inference = {"parameters": "c", "confidence": 0.9, "toys": 400, "precision": 0.3, "coverage": False}
    config = analysis() | {"regions": {"SR": "true"}, "inference": inference}
    assert run(config, "--unblind").status == 0
    assert holds_the_event()
    (simulated,) = (p for p in Path("run/cache").glob("events-*/sample.json") if '"data": false' in p.read_text())
    stored = simulated.stat().st_mtime_ns
    Path("run/cache/.partial-killed").write_bytes(np.float64(SECRET).tobytes())
    assert run(config).status == run(config, output="fresh").status == 0
    assert listing("run") == listing("fresh")
    assert not holds_the_event()
    assert simulated.stat().st_mtime_ns == stored


@pytest.mark.parametrize("earlier", [analysis(blind=False), analysis(cut=1.5), analysis(data=False)])
def test_an_edit_of_the_config_can_make_events_blind(run, earlier):
    assert run(earlier).status == 0
    assert holds_the_event()
    assert run(analysis()).status == 0
    assert not holds_the_event()


def test_a_folder_of_format_1_is_cleared_too(run):
    assert run(analysis(), "--unblind").status == 0
    manifest = Path("run/hepuq-folder.json")
    manifest.write_text(json.dumps({"format_version": 1, "files": json.loads(manifest.read_bytes())["files"]}))
    assert run(analysis()).status == 0
    assert not holds_the_event()


def test_a_blind_run_that_fails_loses_nothing_and_forgets_nothing(run):
    unblinded = run(analysis(), "--unblind").results
    assert run(analysis() | {"selection": {"typo": "z > 0"}}).status == 2
    assert json.loads(Path("run/results.json").read_bytes()) == unblinded
    assert run(analysis()).status == 0
    assert not holds_the_event()


def test_other_files_are_named_and_not_deleted(run, command):
    assert run(analysis(), "--unblind").status == command("apply", "run", "data.root", "-o", "run/friend.root")[0] == 0
    Path("run/cache/notes.txt").write_text("mine")
    before = listing("run")
    assert run(analysis()).refused("friend.root", "notes.txt", "--unblind")
    assert listing("run") == before


def test_other_files_are_no_obstacle_where_no_region_becomes_blind(run):
    assert run(analysis()).status == 0
    Path("run/notes.txt").write_text("mine")
    assert run(analysis(cut=0.5)).status == run(analysis(), "--unblind").status == 0
    assert Path("run/notes.txt").read_text() == "mine"
