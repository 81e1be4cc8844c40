"""Which events a run's histograms hold, and when they are filled again."""

import json
from pathlib import Path

import numpy as np
import pytest

from hepuq.templates import _filling

ETA = {"expression": "l.eta", "parity": "odd", "bins": [0, 1, 5]}
QUICK = {"parameters": "c", "confidence": 0.68, "toys": 100, "precision": 0.5, "coverage": False}


@pytest.fixture
def events(write, rng):
    def leptons(n):
        kinematics = {"l_pt": rng.uniform(20, 100, n), "l_eta": rng.normal(size=n), "l_phi": rng.uniform(-3, 3, n)}
        return {"event": np.arange(n), "w": np.where(rng.random(n) < 0.2, -1.0, 1.0), **kinematics}

    write("data.root", Events=leptons(12_000))
    write("mc.root", Events=(simulated := leptons(20_000)))
    return simulated


def analysis(**sections):
    eft = {"terms": {"sm": "w", "c": "0.1 * w * l_eta", "c^2": "0.02 * w"}, "parity": {"c": "odd"}}
    return {
        "samples": {"mc": {"files": "mc.root", "eft": eft}},
        "objects": {"l": "l"},
        "observables": {"eta": ETA},
    } | sections


def totals(channel):
    return {tuple(template["monomial"]): template["yields"] for template in channel["templates"]}


@pytest.mark.usefixtures("events")
def test_a_declared_parity_is_checked(run):
    assert run(analysis(observables={"eta": ETA | {"expression": "abs(l.eta) - 0.7"}})).refused("odd under neither")


@pytest.mark.usefixtures("events")
def test_a_selection_that_is_not_invariant_is_not_symmetrised(run):
    results = run(analysis(selection={"one-sided": "l.eta < 2.8"}, inference=QUICK)).results
    assert any("not invariant under CP" in message for message in results["warnings"])
    assert results["templates"][0]["channels"][0]["mirror"] == [0, 1, 2, 3]


def test_a_control_region_is_fitted_in_its_own_observable(run, events):
    regions = {"signal": "l.pt > 50", "control": {"where": "l.pt <= 50", "observable": "pt", "blind": False}}
    observables = {"eta": ETA, "pt": {"expression": "l.pt", "bins": [20, 30, 50], "label": "pT"}}
    (binned,) = run(analysis(regions=regions, observables=observables, inference=QUICK)).results["templates"]
    assert [channel["name"] for channel in binned["channels"]] == ["signal", "control"]
    assert [axis["label"] for axis in binned["axes"]] == ["eta", "pT"]
    expected = np.histogram(events["l_pt"], [20, 30, 50], weights=events["w"])[0]
    assert totals(binned["channels"][1])[()] == expected.tolist()


def test_score_cuts_and_the_validity_scan(run, events):
    observables = {"eta": ETA, "pt": {"expression": "l.pt", "keep_above": 40}}
    inference = QUICK | {"validity": {"mass": "l.pt", "cuts": [60]}}
    (binned,) = run(analysis(observables=observables, inference=inference)).results["templates"]
    below, pt, w = totals(*binned["truncated"]["60.0"]), events["l_pt"], events["w"]
    assert sum(below[()]) == w[pt > 40].sum()
    assert sum(below["c", "c"]) == pytest.approx(0.02 * w[(pt > 40) & (pt < 60)].sum())


@pytest.mark.usefixtures("events")
def test_a_rerun_fills_nothing_and_a_blind_one_keeps_no_count(run, monkeypatch):
    def observed():
        stored = [json.loads(path.read_bytes()) for path in Path("run/cache").glob("*/result.json")]
        fits = [each["channels"][0] for each in stored if isinstance(each, dict) and "axes" in each]
        shown = [json.loads(path.read_bytes())[0] for path in Path("run/cache").glob("distributions-*/result.json")]
        return [each["observed"] is not None for each in (*fits, *shown)]

    config = analysis(inference=QUICK, systematics={"tilt": {"weight": {"up": "1 + 0.003 * l.eta"}}})
    config["samples"]["data"] = {"files": "data.root", "data": True}
    config["observables"]["tanh"] = {"expression": "tanh(l.eta)", "parity": "odd", "fit": False}
    first = run(config, "--unblind").results
    assert observed() == [True, True]
    with monkeypatch.context() as patched:
        patched.delattr(_filling, "_sums")
        assert run(config, "--unblind").results == first
    assert any("'tilt' changes the asymmetry" in message for message in first["warnings"])
    assert run(config).status == 0
    assert observed() == [False, False]


@pytest.mark.usefixtures("events")
def test_every_edit_that_changes_a_histogram_fills_it_again(run):
    config = analysis(observables={"eta": ETA, "pt": {"expression": "l.pt", "keep_above": 40}})
    edits = [
        ("observables", "eta", ETA | {"bins": [0, 2, 5]}),
        ("observables", "eta", ETA | {"bins": [0, 2, 5], "parity": "none"}),
        ("observables", "pt", {"expression": "l.pt", "keep_above": 50}),
        ("samples", "mc", config["samples"]["mc"] | {"process": "top"}),
        ("systematics", "rate", {"normalization": 1.1}),
    ]
    before = run(config).results["distributions"]
    for section, name, edited in edits:
        config[section] = config.get(section, {}) | {name: edited}
        after = run(config).results["distributions"]
        assert after != before, edited
        before = after
