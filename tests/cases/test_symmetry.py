"""Standard Model data in which a symmetry that does not hold could fake a signal."""

import numpy as np
import pytest

QUICK = {"parameters": "c", "confidence": 0.95, "toys": 400, "precision": 0.1, "coverage": False}
LEPTONS = {
    "lep": {
        "fields": {
            f: [f"{b}1", f"{b}2"]
            for f, b in zip(("pt", "eta", "phi", "charge"), ("pt", "eta", "phi", "q"), strict=True)
        }
    }
}
TRIPLE = "tanh(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)"
FLAT_TRIPLE = "tanh(eta1 - eta2) * sin(phi1 - phi2)"


def analysis(weight, expression=TRIPLE, bins=1, **sections):
    terms = {"sm": weight, "c": f"{weight / 10} * odd", "c^2": weight / 1000}
    return {
        "samples": {
            "s": {"files": "mc.root", "eft": {"terms": terms, "parity": {"c": "odd"}}},
            "data": {"files": "data.root", "data": True},
        },
        "objects": LEPTONS if "lep" in expression else {},
        "define": {"f": expression},
        "observables": {"f": {"expression": "f", "parity": "odd", "bins": bins}},
        "inference": QUICK,
        **sections,
    }


def symmetrised(outcome):
    (channel,) = outcome.results["templates"][0]["channels"]
    return channel["mirror"] != sorted(channel["mirror"])


@pytest.fixture
def files(write, leptons):
    write("mc.root", Events=leptons(4000))
    write("data.root", Events=leptons(200_000))


@pytest.mark.usefixtures("files")
class TestCuts:
    def test_a_cut_on_one_side(self, run):
        outcome = run(analysis(50, selection={"one side": "f > -0.92"}), "--unblind")
        assert outcome.ends() == pytest.approx((-0.23, 1.32), abs=0.12)
        assert outcome.results["asymmetries"][0]["significance"] < 2

    @pytest.mark.parametrize(
        ("expression", "cut"),
        [(TRIPLE, "f > -0.995"), (TRIPLE, "odd > -0.98"), (FLAT_TRIPLE, "f > -0.98"), ("odd", "odd > -0.98")],
        ids=["too mild for the simulation", "on a stored copy", "without objects", "on a stored observable"],
    )
    def test_other_cuts_on_one_side(self, run, expression, cut):
        assert not symmetrised(run(analysis(50, expression, selection={"one side": cut}), "--unblind"))

    def test_default_bins_are_merged_where_the_cut_empties_one_side(self, run):
        low, high = run(analysis(50, bins=None, selection={"one side": "f > -0.5"}), "--unblind").ends()
        assert low < 0 < high

    @pytest.mark.parametrize("cut", ["f > -0.97", "odd > -0.97", "abs(f) < 0.97"])
    def test_a_network_needs_an_invariant_selection_too(self, run, cut):
        network = {"learn": "c", "inputs": {"lep": 2}, "bins": 2, "training": {"folds": 2, "epochs": 3}}
        outcome = run(analysis(50, selection={"cut": cut}, observables={"net": network}))
        assert symmetrised(outcome) == cut.startswith("abs")

    def test_regions_that_split_the_signs_are_not_symmetrised(self, run):
        regions = {"most": "f * (pt1 - 50) > -20", "rest": "f * (pt1 - 50) <= -20"}
        low, high = (outcome := run(analysis(50, regions=regions), "--unblind")).ends()
        assert all(channel["mirror"] == [0, 1] for channel in outcome.results["templates"][0]["channels"])
        assert low - (high - low) / 2 < 0 < high + (high - low) / 2

    def test_a_scale_factor_that_is_odd(self, run):
        config = analysis(50)
        config["samples"]["s"]["scale_factors"] = {"efficiency": "1 + 0.02 * f"}
        assert not symmetrised(run(config))

    def test_a_score_cut_on_an_odd_quantity(self, run):
        config = analysis(50)
        config["observables"]["score"] = {"expression": "odd", "keep_above": -0.98}
        assert not symmetrised(run(config))

    @pytest.mark.parametrize("expression", [TRIPLE, FLAT_TRIPLE, "odd"])
    def test_symmetric_cuts_cost_nothing(self, run, expression):
        cuts = {"both sides": "f > -0.92 && f < 0.92", "hard": "pt1 + pt2 > 55", "absolute": "abs(odd) < 0.95"}
        outcome = run(analysis(50, expression, selection=cuts))
        assert symmetrised(outcome)
        assert outcome.ends()[1] < 0.15

    def test_a_cut_on_the_data_alone_is_refused(self, run):
        config = analysis(50)
        config["samples"]["data"]["selection"] = {"one side": "f > -0.85"}
        assert run(config, "--unblind").refused("samples.data", "not invariant")


def test_a_cut_that_was_made_before_the_files_were_written(run, write, leptons):
    for name, size in ("mc.root", 4000), ("data.root", 200_000):
        events = leptons(size)
        write(name, Events={key: values[events["odd"] > -0.92] for key, values in events.items()})
    low, high = run(analysis(50), "--unblind").ends()
    assert low < 0 < high


@pytest.mark.parametrize("shape", [lambda odd: 0.05 * odd, lambda odd: 0.025 * np.sign(odd)], ids=["signal's", "flat"])
def test_a_declared_detector_asymmetry_is_no_signal(run, write, leptons, rng, shape):
    write("mc.root", Events=leptons(20_000))
    data = leptons(210_000)
    kept = rng.random(210_000) < (1 + shape(data["odd"])) / 1.05
    write("data.root", Events={key: values[kept] for key, values in data.items()})
    outcome = run(analysis(10, bins=None, inference=QUICK | {"detector_asymmetry": 0.025}), "--unblind")
    low, high = outcome.ends()
    assert low < 0 < high
    assert outcome.results["asymmetries"][0]["significance"] == pytest.approx(1.0, abs=0.2)


@pytest.mark.parametrize("kept", [slice(1, None), slice(None, None, -1)], ids=["lacks one", "reversed"])
@pytest.mark.parametrize("ids", [True, False])
def test_a_varied_tree_keeps_its_asymmetry(run, write, rng, kept, ids):
    x = rng.normal(size=20_000)
    nominal = {"x": x, "x_true": x} | ({"event": np.arange(20_000)} if ids else {})
    write("mc.root", nominal=nominal, varied={key: v[kept] for key, v in (nominal | {"x": x + 0.02}).items()})
    eft = {"terms": {"sm": 10, "c": "x_true", "c^2": "0.025 * x_true^2"}, "parity": {"c": "odd"}}
    config = {
        "samples": {"s": {"files": "mc.root", "tree": "nominal", "eft": eft}},
        "observables": {"x": {"expression": "x", "parity": "odd"}},
        "systematics": {"twist": {"tree": "varied"}},
        "inference": QUICK,
    }
    assert run(config).ends() == pytest.approx((-0.142, 0.142), abs=0.02)


@pytest.mark.parametrize("simulated", [True, False])
def test_a_mass_that_is_declared_odd_is_refused(run, write, rng, simulated):
    for name in "mc.root", "data.root":
        write(name, Events={"m": rng.normal(91, 3, 5000)})
    samples = {"data": {"files": "data.root", "data": True}} | ({"s": {"files": "mc.root"}} if simulated else {})
    config = {"samples": samples, "observables": {"m": {"expression": "m", "parity": "odd"}}}
    assert run(config).refused("observables.m.parity", "same sign")


def test_the_sign_test_allows_for_the_asymmetry_of_the_simulation(run, write, rng):
    for name in "mc.root", "data.root":
        write(name, Events={"m": rng.normal(91, 3, 20_000)})
    samples = {"data": {"files": "data.root", "data": True}, "s": {"files": "mc.root"}}
    outcome = run({"samples": samples, "observables": {"m": {"expression": "m - 90", "parity": "odd"}}})
    (test,) = outcome.results["asymmetries"]
    assert test["expected"] == pytest.approx(0.261, abs=0.025)  # 2 Phi(1/3) - 1
    assert test["significance"] < 3


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_on_bin_edges(run, write, dtype):
    write("in.root", Events={"score": (np.arange(100) % 10 / 10).astype(dtype)})
    observables = {"ranged": {"bins": 10, "range": [0, 1]}, "listed": {"bins": [i / 10 for i in range(11)]}}
    config = {
        "samples": {"s": {"files": "in.root"}},
        "observables": {name: {"expression": "score", **bins} for name, bins in observables.items()},
    }
    assert [shown["processes"]["s"] for shown in run(config).results["distributions"]] == [[10] * 10] * 2
