"""Placeholders such as -999 are refused where they change the result, and nowhere else."""

import awkward as ak
import numpy as np
import pytest

from hepuq.events._checks.placeholders import Census
from hepuq.events._selection import parts

EFT = {"terms": {"sm": 1, "c": "0.1*sin(angle)", "c^2": 0.001}, "parity": {"c": "odd"}}


def sine_analysis(**data):
    return {
        "samples": {"s": {"files": "mc.root", "eft": EFT}, "data": {"files": "data.root", "data": True, **data}},
        "selection": {"isolated": "iso < 5"},
        "observables": {"sine": {"expression": "sin(angle)", "parity": "odd", "bins": 1}},
        "inference": {"parameters": ["c"], "confidence": 0.95, "toys": 400, "precision": 0.2, "coverage": False},
    }


@pytest.fixture
def events(rng):
    def make(n, missing=0, value=-999):
        columns = {"angle": rng.uniform(-np.pi, np.pi, n + missing), "iso": rng.exponential(1, n + missing)}
        columns |= {"sf": rng.normal(1, 0.05, n + missing), "hits": rng.poisson(3, n + missing)}
        for values in columns.values():
            values[n:] = value
        return columns | {"found": np.arange(n + missing) < n}

    return make


def test_a_placeholder_in_data_gives_no_signal(write, events, run):
    write("mc.root", Events=events(5000))
    write("data.root", Events=events(5000, 500))
    assert run(sine_analysis(), "--unblind").refused("data.root", "sentinels", "iso: [-999]")
    low, high = run(sine_analysis(sentinels={"*": -999}), "--unblind").ends(data="observed")
    assert low < 0 < high


def test_the_refusal_for_blind_data_has_no_count(write, events, cutflow):
    write("mc.root", Events=events(500))
    write("data.root", Events=events(731, 57))
    result = cutflow(sine_analysis())
    assert result.refused("'iso'", "-999")
    assert not any(count in result.error.partition("data.root")[2] for count in ("731", "57", "788"))


def test_a_network_is_not_trained_on_placeholders(write, leptons, run):
    columns = leptons(400)
    columns["phi2"][300:] = -999
    write("mc.root", Events=columns)
    fields = {"pt": ["pt1", "pt2"], "eta": ["eta1", "eta2"], "phi": ["phi1", "phi2"], "charge": ["q1", "q2"]}
    config = {
        "samples": {"s": {"files": "mc.root", "eft": {**EFT, "terms": {"sm": 1, "c": "0.1*odd", "c^2": 0.001}}}},
        "objects": {"lep": {"fields": fields}},
        "observables": {"net": {"learn": "c", "inputs": {"lep": 2}, "training": {"folds": 2, "epochs": 2}}},
    }
    assert run(config).refused("'phi2'", "-999")


@pytest.mark.parametrize(
    ("value", "written"), [(-1, "-1"), (-10, "-10"), (-99, "-99"), (-999.9, "-999.9"), (9999, "9999"), (1e30, "1e+30")]
)
def test_a_single_one_in_a_later_chunk_is_found_and_the_remedy_works(write, rng, cutflow, monkeypatch, value, written):
    monkeypatch.setattr(parts, "CHUNK", 100)
    write("a.root", Events={"x": rng.exponential(1, 300).astype("f4")})
    write("b.root", Events={"x": np.append(rng.exponential(1, 200), value).astype("f4")})
    config = "{samples: {s: {files: '*.root', %s}}, selection: {cut: 'x < 5 || x > 6'}}"
    remedy = f"sentinels: {{x: [{written}]}}"
    assert cutflow(config % "").refused("b.root", remedy, "sentinels: {x: []}")
    masked, real = (cutflow(config % line).results["samples"]["s"][-1] for line in (remedy, "sentinels: {x: []}"))
    assert real["events"] - masked["events"] == 1


@pytest.mark.parametrize(
    ("own", "shared", "branch"),
    [
        ({"weight": "sf"}, {"selection": {"found": "found"}}, "sf"),
        ({"scale_factors": {"id": "sf"}}, {}, "sf"),
        ({"eft": EFT}, {}, "angle"),
        ({}, {"systematics": {"id": {"weight": "1 + iso / 10000"}}}, "iso"),
        ({}, {"selection": {"few": "hits < 3"}}, "hits"),
        ({}, {"selection": {"negated": "!(iso > 1)"}}, "iso"),
        ({}, {"selection": {"backward": "angle < 0"}}, "angle"),
        ({}, {"selection": {"either": "iso < 1 || angle < 1"}}, "angle"),
        ({}, {"regions": {"low": "iso < 1", "high": "iso >= 1"}}, "iso"),
        ({"sentinels": {"iso": -99}}, {"selection": {"isolated": "iso < 1"}}, "iso"),
        ({}, {"define": {"x": {"hook": "hooks.py:double"}}, "selection": {"isolated": "x < 1"}}, "iso"),
    ],
)
def test_every_use_is_covered(write, events, cutflow, tmp_path, own, shared, branch):
    write("in.root", Events=events(300, 3))
    (tmp_path / "hooks.py").write_text("def double(events):\n    return 2 * events.iso\n")
    assert cutflow({"samples": {"s": {"files": "in.root", **own}}, **shared}).refused("sentinels", f"{branch}: [-999]")


@pytest.mark.parametrize(
    "cuts",
    [
        ["iso > -900 && iso < 5"],
        ["iso < 5", "iso != -999"],
        ["found", "iso < 5 && sin(angle) > 0"],
        ["iso > 0.5"],
        ["abs(angle) < 2"],
        ["iso < 0 || iso > 0.5"],
        ["(iso == -999 ? 0 : iso) < 1"],
        ["(abs(angle) < 900 ? angle : 0) < 1"],
        ["(found ? angle : 0) < 1"],
        ["hits != -999 && hits < 3"],
    ],
)
def test_a_placeholder_that_the_analysis_deals_with_passes(write, events, cutflow, cuts):
    write("in.root", Events=events(300, 30))
    result = cutflow({"samples": {"s": {"files": "in.root"}}, "selection": {f"cut {i}": c for i, c in enumerate(cuts)}})
    assert result.status == 0, result.error


def test_a_field_of_jets(write, rng, cutflow):
    jets = {"Jet_pt": rng.uniform(20, 100, 600), "Jet_pull": rng.normal(size=600)}
    jets["Jet_pull"][jets["Jet_pt"] < 25] = -99
    write("in.root", Events={name: ak.unflatten(values, 3) for name, values in jets.items()})
    config = {"samples": {"s": {"files": "in.root"}}, "selection": {"cut": "sum(jet.pull) < 0"}}
    assert cutflow({**config, "objects": {"jet": "Jet"}}).refused("'Jet_pull'", "-99")
    assert cutflow({**config, "objects": {"jet": {"from": "Jet", "where": "pt > 25"}}}).status == 0


def test_padded_jets_with_a_shift_and_a_negated_cut_pass(write, rng, cutflow):
    jets = {"pt": rng.uniform(20, 100, 600), "eta": rng.normal(size=600), "phi": rng.uniform(-3, 3, 600)}
    jets |= {"mass": rng.uniform(2, 9, 600), "flavour": rng.choice([0, 5], 600)}
    real = (np.arange(3) < rng.integers(0, 4, (200, 1))).ravel()
    columns = {f"Jet_{name}": ak.unflatten(np.where(real, values, -999), 3) for name, values in jets.items()}
    write("in.root", Events=columns | {"MET_pt": rng.exponential(40, 200), "MET_phi": rng.uniform(-3, 3, 200)})
    config = {
        "samples": {"s": {"files": "in.root"}},
        "objects": {"jet": {"from": "Jet", "where": "pt < 90"}, "met": "MET"},
        "selection": {"light": "!(jet[1].flavour == 5)", "met": "met.pt > 30"},
        "systematics": {"scale": {"shift": {"Jet_pt": {"up": "Jet_pt * 1.05", "down": "Jet_pt * 0.95"}}}},
    }
    result = cutflow(config)
    assert result.status == 0, result.error


def test_a_spike_among_real_values_is_found(rng):
    assert Census.of(np.append(rng.normal(0, 5e4, 5000), [-999.0] * 20)).placeholders() == [-999]
    assert sorted(Census.of(np.append(rng.uniform(size=100), [-1, -2, -2, -2])).placeholders()) == [-2, -1]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.integers(-1, 5, n),
        lambda rng, n: rng.choice([-1.0, 1.0], n),
        lambda rng, n: rng.choice([-10.0, 10.0], n, p=[0.1, 0.9]),
        lambda rng, n: rng.choice([-1.0, 1.25], n),
        lambda rng, n: rng.choice([-211, -13, -11, 11, 13, 22, 211], n),
        lambda rng, n: np.full(n, 1000.0),
        lambda rng, n: np.arange(n),
        lambda rng, n: np.where(rng.random(n) < 0.3, 0, 50 + rng.exponential(9, n)),
        lambda rng, n: np.where(rng.random(n) < 0.3, 125, rng.normal(20, 2, n)),
        lambda rng, n: np.clip(rng.normal(0, 1, n), -1, 1),
        lambda rng, n: rng.normal(0, 40, n).round(1),
        lambda rng, n: rng.normal(0, 1000, n).round(),
        lambda rng, n: (1e6 * rng.standard_cauchy(n)).astype("f4").astype(float),
    ],
)
def test_ordinary_values_are_no_placeholders(rng, draw):
    assert not any(Census.of(draw(rng, n)).placeholders() for n in [5, 30, 100, 1000, 10_000] * 10)


def test_an_undefined_cut_counts_no_blind_events(write, events, cutflow):
    write("mc.root", Events=events(500))
    write("data.root", Events=events(731, 57))
    config = sine_analysis(sentinels={"*": []}) | {"selection": {"root": "sqrt(iso) < 5"}}
    assert cutflow(config).refused("is NaN in some events")
    assert cutflow(config, "--unblind").refused("is NaN in 57 event(s)")
