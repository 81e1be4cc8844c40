import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.covariance import EmpiricalCovariance
from sklearn.metrics import roc_auc_score

from hepuq import HepuqWarning
from hepuq.symmetry import Feature, Layout, Slots
from hepuq.uncertainty import Gate, Novelty, auroc, even_features, odin

LAYOUT = Layout(
    (
        Slots("plus", 2, charged=True, partner="minus"),
        Slots("jet", 2, extras=(Feature("btag"), Feature("flow", cp=-1))),
        Slots("minus", 2, charged=True, partner="plus"),
        Slots("met", 1, transverse=True),
    ),
    (Feature("triple", cp=-1, mirror=-1),),
)


def events(n, rng, digits=9):
    def block(slots):
        values = {field.name: np.round(rng.normal(0, 3, (n, slots.count)), digits) * 20 for field in slots.fields}
        return {
            **values,
            "present": rng.random((n, slots.count)) < 0.9,
            "charge": rng.choice([-1, 1], (n, slots.count)),
        }

    return LAYOUT.pack({slots.name: block(slots) for slots in LAYOUT.objects}, {"triple": rng.normal(size=n)})


def correlated(n, rng):
    return rng.normal(size=(n, 3)) @ [[1, 2, 0], [0, 1, 1], [0, 0, 5]]


def test_mahalanobis_and_knn_equal_their_definitions():
    rng = np.random.default_rng(0)
    x, new = correlated(300, rng), correlated(40, rng)
    covariance = EmpiricalCovariance().fit(x)
    assert Novelty.fit(x)(new) ** 2 == pytest.approx(covariance.mahalanobis(new))
    distances = cdist(new, x, "mahalanobis", VI=covariance.precision_)
    assert Novelty.fit(x, method="knn", neighbours=3)(new) == pytest.approx(np.sort(distances)[:, 2])


def test_mahalanobis_measures_from_the_nearest_class():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    novelty = Novelty.fit(20.0 * y + rng.normal(size=4000), classes=y)
    assert novelty([0.0, 10.0, 22.0]) == pytest.approx([0, 10, 2], abs=0.3)


def test_one_logit_scores_only_measure_its_size_and_miss_far_events():
    z = np.random.default_rng(0).normal(size=500)
    for method in ("max_softmax", "energy"):
        novelty = Novelty.fit(z, method=method)
        assert np.array_equal(np.argsort(novelty(z)), np.argsort(-np.abs(z)))
        assert auroc(novelty(z), novelty(30 * z)) < 0.1
    three = np.random.default_rng(0).normal(size=(50, 3))
    assert Novelty.fit(three, method="max_softmax")(three) == pytest.approx(1 - softmax(three, axis=1).max(axis=1))
    assert Novelty.fit(three, method="energy")(three) == pytest.approx(-np.log(np.exp(three).sum(axis=1)))


def test_odin_of_a_linear_network_equals_its_closed_form():
    network = torch.nn.Linear(2, 1, bias=False).double()
    with torch.no_grad():
        network.weight[:] = torch.tensor([[3.0, -1.0]])
    x = np.random.default_rng(0).normal(size=(30, 2))
    moved = np.abs(x @ [3, -1]) + 0.1 * 3
    assert odin(network, x, temperature=5, step=[0.1, 0]) == pytest.approx(1 / (1 + np.exp(moved / 5)))


def test_auroc_equals_scikit_learn_and_takes_negative_weights():
    rng = np.random.default_rng(0)
    a, b, w = np.round(rng.normal(size=300), 1), np.round(rng.normal(1, 1, 200), 1), rng.random(500)
    expected = roc_auc_score(np.arange(500) >= 300, np.r_[a, b], sample_weight=w)
    assert auroc(a, b, w[:300], w[300:]) == pytest.approx(expected)
    assert auroc(np.r_[a, 0.5, 0.5], b, np.r_[w[:300], 9, -9], w[300:]) == pytest.approx(expected)


def test_the_gate_has_its_stated_efficiency_only_on_events_that_the_score_has_not_seen():
    rng = np.random.default_rng(0)
    known, held_out, new = (rng.normal(size=(2000, 8)) for _ in range(3))
    novelty, error = Novelty.fit(known, method="knn", neighbours=2), np.sqrt(2 * 0.09 / 2000)
    assert abs(Gate.fit(novelty(held_out), efficiency=0.9)(novelty(new)).mean() - 0.1) < 3 * error
    reused = Novelty.fit(known, method="knn", neighbours=1)
    assert Gate.fit(reused(known), efficiency=0.9)(reused(new)).mean() > 0.1 + 10 * error


def test_a_gate_without_enough_events_passes_everything_and_says_so():
    with pytest.warns(HepuqWarning, match="too few"):
        assert not Gate.fit(np.arange(100))([1e9]).any()


@pytest.mark.parametrize("method", ["mahalanobis", "knn", "range"])
def test_a_constant_feature_tolerates_rounding_but_not_a_new_value(method):
    x = np.c_[np.random.default_rng(0).normal(size=500), np.full(500, 0.1057), np.zeros(500)]
    novelty = Novelty.fit(x, method=method)
    usual, rounded, *novel = novelty([[0, 0.1057, 0], [0, np.float32(0.1057), 1e-14], [0, 1, 0], [0, 0.1057, 1]])
    assert rounded == pytest.approx(usual, abs=0.01)
    assert min(novel) > novelty(x).max()


@given(seed=st.integers(0, 10**6), digits=st.sampled_from([0, 9]))
def test_features_are_even_to_the_bit(seed, digits):
    x = events(30, np.random.default_rng(seed), digits)
    for name in ("cp", "mirror", "beam_exchange"):
        assert np.array_equal(even_features(LAYOUT, LAYOUT.image(x, name)).values, even_features(LAYOUT, x).values)


def test_features_have_no_steps_at_ties():
    rng = np.random.default_rng(0)
    x = events(2000, rng, digits=0)
    rounded = LAYOUT.image(x, "cp") * (1 + 1e-7 * rng.normal(size=x.shape))
    assert even_features(LAYOUT, rounded).values == pytest.approx(even_features(LAYOUT, x).values, abs=1e-3)


def test_features_hold_the_pair_mass_and_the_balance():
    layout = Layout((Slots("lep", 2),))
    features = even_features(layout, layout.pack({"lep": {"px": [[50.0, -18.0]], "py": [[0.0, 0.0]]}}))
    values = dict(zip(features.names, features.values[0], strict=True))
    assert values["log pair mass(lep[0], lep[1])"] == pytest.approx(np.log1p(60**2 / 20**2) / 2)
    assert values["pT balance"] == pytest.approx(32)


@pytest.mark.parametrize("method", ["mahalanobis", "knn", "range"])
def test_scores_do_not_depend_on_the_chunk(method):
    features = even_features(LAYOUT, events(3000, np.random.default_rng(0))).values
    novelty = Novelty.fit(features, method=method, references=300)
    chunks = [novelty(chunk) for chunk in np.split(features, [0, 1, 8, 2051])]
    assert np.array_equal(np.concatenate(chunks), novelty(features))
