import numpy as np
import pytest
import uproot

from hepuq.symmetry import Layout, Slots, check_symmetry


def leptons(path, count, twist=0.0):
    with uproot.open(path) as file:
        branches = file["Events"].arrays(filter_name="Lepton_*")
    pt, eta, phi, charge = (np.asarray(branches[f"Lepton_{f}"], float) for f in ("pt", "eta", "phi", "charge"))
    phi = phi + twist * eta
    layout = Layout((Slots("lep", count, charged=True),))
    fields = {"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pt * np.sinh(eta), "charge": charge}
    return layout.pack({"lep": fields}), layout


@pytest.mark.parametrize(
    ("file", "count", "twist", "holding"),
    [
        ("ttbar_dilepton.root", 2, 0.0, {"cp", "mirror"}),
        ("wz_3l.root", 3, 0.0, {"mirror"}),
        ("ttbar_dilepton.root", 2, 0.1, set()),
    ],
)
def test_which_maps_hold_in_the_samples(samples, file, count, twist, holding):
    x, layout = leptons(samples / file, count, twist)
    assert {map for map in ("cp", "mirror") if check_symmetry(x, layout, map).symmetric} == holding


def test_symmetric_samples_with_signed_weights_fail_at_most_at_the_stated_rate(samples):
    x, layout = leptons(samples / "ttbar_dilepton.root", 2)
    weights = np.where(np.random.default_rng(1).random(390) < 0.2, -1.0, 1.0)
    tests = [check_symmetry(part, layout, "cp", weights, false_alarm=0.1) for part in x[:156_000].reshape(400, 390, -1)]
    assert 0 < np.mean([not test.symmetric for test in tests]) <= 0.1 + 3 * 0.015


def test_the_trees_find_what_no_simple_correlation_shows():
    rng = np.random.default_rng(2)
    pt, eta = rng.uniform(20, 60, 8000), rng.uniform(0, 2, 8000)
    eta = np.abs(eta) * np.where(rng.random(8000) < np.where(pt < 40, 0.8, 0.2), 1, -1)
    layout = Layout((Slots("jet", 1),))
    x = layout.pack({"jet": {"px": 0 * pt[:, None], "py": pt[:, None], "pz": (pt * np.sinh(eta))[:, None]}})
    x = np.where(rng.random((8000, 1)) < 0.5, x, x * [1, 1, -1, 1, 1, 1])
    test = check_symmetry(x, layout, "cp")
    assert not test.symmetric
    assert "classifier" in test.worst
