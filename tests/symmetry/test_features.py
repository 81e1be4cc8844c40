import numpy as np
import pytest
import torch
import vector

from hepuq.models import Architecture
from hepuq.models._features import Features
from hepuq.symmetry import Feature, Layout, Slots


def test_geometric_features_agree_with_the_vector_package():
    layout = Layout((Slots("lep", 2, charged=True), Slots("met", 1, transverse=True)))
    p = np.random.default_rng(0).normal(0, 50, (3, 200, 3))
    objects = {
        "lep": {"px": p[0, :, :2], "py": p[1, :, :2], "pz": p[2, :, :2], "charge": [[1, -1]]},
        "met": {"px": p[0, :, 2:], "py": p[1, :, 2:]},
    }
    features = Features(layout, Architecture("mirror", "geometric"), ordered=False)
    values = features(torch.tensor(layout.pack(objects)))[:, 0].numpy()
    found = dict(zip((column.name for column in features.columns), values.T, strict=True))
    a, b, met = (
        vector.array({"px": p[0, :, i], "py": p[1, :, i], "pz": p[2, :, i], "M": np.zeros(200)}) for i in range(3)
    )
    expected = {
        "eta(lep[1])": b.eta,
        "log_pt(met[0])": np.log1p(met.pt),
        "deta(lep[0], lep[1])": a.deltaeta(b),
        "sin_dphi(lep[0], lep[1])": np.sin(a.deltaphi(b)),
        "cos_dphi(lep[1], met[0])": np.cos(b.deltaphi(met)),
        "log_pair_mass(lep[0], lep[1])": np.log(np.hypot((a + b).mass, 10)),
        "log_pair_mass(lep[0], met[0])": np.log(100 + 2 * a.pt * met.pt * (1 - np.cos(a.deltaphi(met)))) / 2,
        "charge_product(lep[0], lep[1])": -np.ones(200),
    }
    for name, truth in expected.items():
        assert found[name] == pytest.approx(truth, abs=1e-4), name
    assert "eta(met[0])" not in found


def test_declared_features_come_from_their_own_columns():
    extras, spin = (Feature("btag"), Feature("pull", mirror=-1)), Feature("spin", cp=-1, mirror=-1)
    layout = Layout((Slots("lep", 1), Slots("jet", 2, extras=extras)), (spin,))
    features = Features(layout, Architecture("mirror", "cartesian"), ordered=False)
    values = features(-torch.arange(1.0, layout.width + 1)[None])[0, 0].tolist()
    found = dict(zip((column.name for column in features.columns), values, strict=True))
    for name, column in {"btag(jet[0])": "jet[0].btag", "pull(jet[1])": "jet[1].pull", "spin": "spin"}.items():
        assert found[name] == -1 - layout.columns.index(column)
    assert found["|spin|"] == layout.width
