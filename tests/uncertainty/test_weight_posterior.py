"""What every model-uncertainty method promises, whichever package it lives in."""

import copy
import json
import warnings
from functools import cache

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from hepuq import HepuqWarning, InputError, bayes, uncertainty
from hepuq.models import Architecture, Examples, Network, Training, fit
from hepuq.symmetry import Layout, Slots
from hepuq.uncertainty import Dataset, WeightPosterior
from hepuq.uncertainty._model.predictive import NoiseCurve, split_entropy

LAYOUT = Layout((Slots("lep", 2, charged=True),))
BRIEF = Training(epochs=2, batch_size=20)
MODULE_METHODS = {
    "linearised_laplace": lambda net, data: uncertainty.linearised_laplace(net, data, draws=4, seed=1),
    "ensemble": lambda net, data: uncertainty.deep_ensemble(
        net.untrained, data, members=2, bagging=True, adversarial=0.01, settings=BRIEF, seed=1
    ),
    "mc_dropout": lambda net, data: uncertainty.mc_dropout(net, data, draws=12, seed=1),
    "swa": lambda net, data: uncertainty.swa(net, data, settings=BRIEF, draws=4, seed=1),
    "swag": lambda net, data: uncertainty.swag(net, data, settings=BRIEF, draws=4, seed=1),
    "last_layer_laplace": lambda net, data: uncertainty.last_layer_laplace(net, data, seed=1),
    "kronecker_laplace": lambda net, data: uncertainty.kronecker_laplace(net, data, draws=4, seed=1),
    "hmc": lambda net, data: bayes.hmc(net, data, warmup=5, samples=8, tree_depth=2, draws=4, seed=1),
    "variational": lambda net, data: bayes.variational(net, data, layers="last", steps=10, draws=4, seed=1),
}


def dileptons(count, seed):
    """Events with a target that is odd under CP and the mirror, and some negative weights."""
    rng = np.random.default_rng(seed)
    px, py, pz = 40 * rng.normal(size=(3, count, 2))
    x = LAYOUT.pack({"lep": {"px": px, "py": py, "pz": pz, "charge": [[1, -1]]}})
    triple = (px[:, 0] * py[:, 1] - px[:, 1] * py[:, 0]) * (pz[:, 0] - pz[:, 1])
    return x, np.tanh(triple / 1e5) + 0.3 * rng.normal(size=count), np.where(rng.random(count) < 0.05, -1.0, 1.0)


@cache
def network(symmetry):
    net = Network(LAYOUT, Architecture(symmetry=symmetry, hidden=(6, 4), dropout=0.2), seed=1)
    fit(net, Examples(*dileptons(400, 1)), training=BRIEF)
    return net


@cache
def posterior(method, symmetry="full"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HepuqWarning)  # the chains are far too short
        return MODULE_METHODS[method](network(symmetry), Dataset(*dileptons(400, 1)))


@pytest.mark.parametrize("method", MODULE_METHODS)
@pytest.mark.parametrize(("symmetry", "map"), [("full", "cp"), ("full", "mirror"), ("cp", "cp")])
def test_every_draw_of_an_odd_network_is_odd(method, symmetry, map):
    x = dileptons(64, 2)[0]
    direct, image = (posterior(method, symmetry).predict(events) for events in (x, LAYOUT.image(x, map)))
    assert (direct.draws != 0).mean() > 0.7
    np.testing.assert_array_equal(image.draws, -direct.draws)
    np.testing.assert_array_equal(image.epistemic, direct.epistemic)
    np.testing.assert_array_equal(image.aleatoric, direct.aleatoric)


def test_draws_of_an_unconstrained_network_are_not_odd():
    x = dileptons(64, 2)[0]
    direct, image = (posterior("last_layer_laplace", "none").predict(events) for events in (x, LAYOUT.image(x, "cp")))
    assert not np.allclose(image.draws, -direct.draws, atol=1e-3)


@pytest.mark.parametrize("method", MODULE_METHODS)
def test_a_stored_posterior_predicts_the_same_in_any_chunks(method, tmp_path):
    x, original = dileptons(30, 2)[0], posterior(method)
    original.save(tmp_path)
    loaded = WeightPosterior.load(tmp_path, network("full").untrained(seed=9))
    parts = [loaded.predict(part) for part in (x[:0], x[:1], x[1:])]
    for name in ("mean", "epistemic", "aleatoric"):
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_allclose(joined, getattr(original.predict(x), name), rtol=1e-6, atol=1e-8)
    assert (loaded.method, loaded.problems, loaded.pseudo) == (method, original.problems, True)
    assert loaded.effective_events == pytest.approx(dileptons(400, 1)[2].sum() ** 2 / 400)


@pytest.mark.parametrize("method", MODULE_METHODS)
@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_a_seed_fixes_the_result_and_nothing_of_the_caller_changes(method):
    net, expected = network("full"), posterior(method)
    weights, generator = copy.deepcopy(net.state_dict()), torch.manual_seed(123).get_state()
    again = MODULE_METHODS[method](net, Dataset(*dileptons(400, 1)))
    x = dileptons(5, 2)[0]
    np.testing.assert_array_equal(again.predict(x).draws, expected.predict(x).draws)
    torch.testing.assert_close(net.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize("method", MODULE_METHODS)
@pytest.mark.parametrize("logits", [1, 3])
@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_any_module_can_be_a_classifier(method, logits):
    def build(seed):
        layers = nn.Linear(2, 5), nn.BatchNorm1d(5), nn.ELU(inplace=True), nn.Dropout(0.2), nn.Linear(5, logits)
        return nn.Sequential(*layers)

    rng, classes = np.random.default_rng(3), max(logits, 2)
    torch.manual_seed(3)
    module = build(0)
    module.untrained = build
    data = Dataset(rng.normal(size=(200, 2)), rng.integers(classes, size=200), task="classification")
    predictive = MODULE_METHODS[method](module, data).predict(data.x[:7])
    assert predictive.mean.shape == (7, classes)
    assert not predictive.pseudo
    np.testing.assert_allclose(predictive.aleatoric, stats.entropy(predictive.draws, axis=2).mean(axis=0))
    assert predictive.valid or method in ("hmc", "variational")
    assert (predictive.epistemic > 0).all() if predictive.valid else np.isnan(predictive.epistemic).all()


def test_epistemic_entropy_is_the_mutual_information_of_label_and_draw():
    draws = np.random.default_rng(4).dirichlet(np.ones(3), size=(50, 1))
    joint = draws[:, 0] / 50
    information = stats.entropy(joint.ravel(), np.outer(joint.sum(axis=1), joint.sum(axis=0)).ravel())
    assert split_entropy(draws)[1][0] == pytest.approx(information)


def test_noise_follows_the_prediction_and_respects_negative_weights():
    rng, count = np.random.default_rng(5), 48_000
    prediction = rng.uniform(-1, 1, count)
    # A third of the events are wide ones of both signs, which cancel.
    weights = np.resize([1, 1, 1, 1, 1, -1], count)
    width = (1 + np.abs(prediction)) * np.resize([1, 1, 1, 1, 1.5, 1.5], count)
    y, at = prediction + width * rng.normal(size=count), np.array([-0.8, 0.2, 0.8])
    signed, absolute = (
        NoiseCurve.measure(prediction, np.ones(count), Dataset(y[:, None], y, w), odd=True)(at, np.ones(3))
        for w in (weights, np.abs(weights))
    )
    error = np.sqrt((4 * 2 + 2 * 1.5**4 * 2.3) / 16 / (count / 6 / 12))
    assert np.abs(signed / (1 + np.abs(at)) ** 2 - 1).max() < 3 * error
    assert np.abs(absolute / (1 + np.abs(at)) ** 2 - 1).min() > 3 * error
    assert signed[0] == signed[2]


@pytest.mark.parametrize("method", ["last_layer_laplace", "variational"])
def test_a_network_with_tamed_tails_gets_the_likelihood_that_it_was_trained_with(method):
    x, rng = dileptons(3000, 6)[0], np.random.default_rng(6)
    net = Network(LAYOUT, Architecture(hidden=(1,)), seed=1)
    fit(net, Examples(x, rng.normal(0, x[:, 1] ** 2 + x[:, 2] ** 2)), training=Training(epochs=1, tame_tails=True))
    phi, noise = net.embedding(x)[:, 0], 3 * net.body.size(net.prepare(x)).numpy()[:, 0]
    y = rng.normal(net.score(x)[:, 0], noise)
    options = {"layers": "last", "steps": 400, "draws": 800} if method == "variational" else {}
    function = getattr(bayes if method == "variational" else uncertainty, method)
    found = function(net, Dataset(x, y), prior_precision=1e-9, seed=1, **options).predict(x)
    assert np.median(np.abs(np.log(found.aleatoric / noise))) < 0.1
    width = np.median(found.epistemic / np.abs(phi))
    assert width == pytest.approx(np.sum((phi / noise) ** 2) ** -0.5, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1.0, 2.0]}, "shapes"),
        ({"y": [1.0]}, "shapes"),
        ({"y": [1.0, np.nan]}, "NaN"),
        ({"weights": [1, -1]}, "sum to 0"),
        ({"task": "ranking"}, "ranking"),
        ({"y": [-1, 1], "task": "classification"}, "class numbers"),
    ],
)
def test_bad_events_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Dataset(**{"x": [[1.0], [2.0]], "y": [0.0, 1.0], **arguments})


@pytest.mark.parametrize(
    ("method", "module", "message"),
    [
        ("mc_dropout", nn.Linear(1, 1), "nn.Dropout"),
        ("last_layer_laplace", nn.Sequential(nn.Linear(1, 1), nn.Sigmoid()), "return logits"),
        ("last_layer_laplace", nn.Linear(1, 2), "one output"),
        ("kronecker_laplace", nn.Identity(), "with weights"),
        ("swag", nn.Linear(1, 1), "more epochs"),
    ],
)
def test_unsuitable_modules_are_refused(method, module, message):
    with pytest.raises(InputError, match=message):
        MODULE_METHODS[method](module, Dataset([[1.0], [2.0]], [0.0, 1.0]))


def test_a_posterior_of_the_first_format_keeps_the_draws_that_it_had(tmp_path):
    net, data, x = network("full"), Dataset(*dileptons(400, 1)), dileptons(5, 2)[0]
    plain = uncertainty.last_layer_laplace(net, data, scaled=False, seed=1)
    posterior("last_layer_laplace").save(tmp_path)
    stored = json.loads((tmp_path / "posterior.json").read_text())
    assert stored.pop("scale") > 1.1
    (tmp_path / "posterior.json").write_text(json.dumps(stored | {"format_version": 1, "problems": ["it is old"]}))
    np.testing.assert_array_equal(WeightPosterior.load(tmp_path, net).predict(x).epistemic, plain.predict(x).epistemic)


def test_loading_says_what_is_wrong(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        WeightPosterior.load(tmp_path)
    posterior("swag").save(tmp_path)
    with pytest.raises(InputError, match="no code"):
        WeightPosterior.load(tmp_path)
    with pytest.raises(InputError, match="another architecture"):
        WeightPosterior.load(tmp_path, nn.Linear(1, 1))
    (tmp_path / "posterior.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="version 99"):
        WeightPosterior.load(tmp_path)
