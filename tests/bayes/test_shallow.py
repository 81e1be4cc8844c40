"""The shallow network as a user meets it, and the relevance of inputs."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import special
from torch import nn

from hepuq import HepuqWarning, InputError
from hepuq.bayes import _shallow, input_relevance, shallow_network, variational
from hepuq.uncertainty import Dataset, ShallowDraws, WeightPosterior, last_layer_laplace

NOISE = 0.5
SHORT = {"warmup": 10, "samples": 10, "seed": 1}


def images(x):
    return np.stack([x, x * [-1, 1, -1]], axis=1)


def odd_events(count, seed):
    """Only the first input matters."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3))
    return Dataset(images(x), np.tanh(2 * x[:, 0]) + NOISE * rng.normal(size=count), odd=True)


class OddFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 1, bias=False)
        self.head.weight.data = torch.tensor([[0.5, 0.0, 0.0]])

    def forward(self, x):
        return self.head((2 * x[:, 0]).tanh() - (2 * x[:, 1]).tanh())


FITS = {
    "shallow": lambda data: shallow_network(data, units=2, signs=(1, -1), seed=1),
    "laplace": lambda data: last_layer_laplace(OddFeatures(), data, seed=1),
    "variational": lambda data: variational(OddFeatures(), data, layers="last", seed=1),
}


@pytest.mark.parametrize("method", FITS)
def test_more_events_shrink_the_epistemic_part_and_not_the_aleatoric(method):
    test = odd_events(300, 0)
    few, many = (FITS[method](odd_events(count, 1)).predict(test.x) for count in (100, 1600))
    assert many.valid
    assert 2.5 < few.epistemic.mean() / many.epistemic.mean() < 6  # sqrt(16) once the prior no longer matters
    for predictive, count in ((few, 100), (many, 1600)):
        assert predictive.aleatoric.mean() == pytest.approx(NOISE, rel=3 / np.sqrt(2 * count))
    assert np.mean(((many.mean - np.tanh(2 * test.x[:, 0, 0])) / many.epistemic) ** 2) < 3**2


@pytest.mark.parametrize("variable_size", [False, True])
def test_short_chains_are_flagged_and_every_stored_draw_is_exactly_odd(variable_size, tmp_path):
    flips = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]])
    x = np.random.default_rng(2).normal(0.3, 1, size=(101, 3))
    data = Dataset(x[:, None] * flips, x[:, 0] * x[:, 1] + x[:, 2])
    with pytest.warns(HepuqWarning, match="effective sample size"):
        shallow_network(data, variable_size=variable_size, signs=(1, -1, -1, 1), **SHORT).save(tmp_path)
    posterior = WeightPosterior.load(tmp_path)
    direct = posterior.predict(data.x)
    assert not direct.valid
    assert direct.draws.std(axis=0).min() > 0
    for flip in flips[1:3]:
        image = posterior.predict(data.x[::-1] * flip)
        np.testing.assert_array_equal(image.draws[:, ::-1], -direct.draws)
        np.testing.assert_array_equal(image.aleatoric[::-1], direct.aleatoric)


@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_jumps_add_units_only_where_the_data_bend():
    rng = np.random.default_rng(3)
    x, noise = rng.normal(size=(200, 1)), 10 * rng.normal(size=200)
    straight, bent = (
        shallow_network(Dataset(40 * x, 300 + y + noise), variable_size=True, units=4, samples=100, seed=1)
        for y in (50 * x[:, 0], 50 * np.abs(x[:, 0]))
    )
    assert straight.diagnostics["size_posterior"][0] > straight.diagnostics["size_prior"][0]
    assert bent.diagnostics["size_posterior"][0] == 0
    for posterior, truth in ((straight, 250), (bent, 350)):
        predictive = posterior.predict([[-40.0]])
        assert predictive.mean[0] == pytest.approx(truth, abs=3 * predictive.draws.std())
        assert posterior.diagnostics["noise"] == pytest.approx(10, rel=3 / np.sqrt(2 * 200))


def test_the_result_does_not_depend_on_the_number_of_threads():
    data = odd_events(60, 5)
    with pytest.warns(HepuqWarning):
        one, three = (shallow_network(data, signs=(1, -1), variable_size=True, workers=n, **SHORT) for n in (1, 3))
    np.testing.assert_array_equal(one.predict(data.x).draws, three.predict(data.x).draws)


def test_negative_weights_cancel_a_contamination_and_widen_the_band():
    rng, at = np.random.default_rng(6), np.array([[-1.0], [0.0], [1.0]])
    x, weights = rng.normal(size=(600, 1)), np.resize([1.0, 1.0, 1.0, 1.0, 1.0, -1.0], 600)
    y = np.tanh(x[:, 0]) + NOISE * rng.normal(size=600) + np.resize([0, 0, 0, 0, 1.5, 1.5], 600)
    signed, absolute = (shallow_network(Dataset(x, y, w), units=3, seed=1).predict(at) for w in (weights, abs(weights)))
    assert np.abs((signed.mean - np.tanh(at[:, 0])) / signed.epistemic).max() < 3
    assert np.abs((absolute.mean - np.tanh(at[:, 0])) / absolute.epistemic).min() > 3
    assert (signed.epistemic > absolute.epistemic).all()


def test_precise_events_count_for_more():
    rng = np.random.default_rng(7)
    x, sizes = np.resize([-1.0, 1.0], 200)[:, None], np.resize([1.0, 4.0], 200)
    posterior = shallow_network(Dataset(x, rng.normal(x[:, 0], sizes)), noise_sizes=sizes, units=4, draws=400, seed=1)
    np.testing.assert_allclose(posterior.predict(x[:2]).epistemic, [0.1, 0.4], rtol=0.2)


def test_many_inputs_are_reduced_by_other_events_and_stay_exactly_odd(tmp_path, monkeypatch):
    rng, flip = np.random.default_rng(8), np.resize([-1, 1], 20)
    x = rng.normal(size=(2600, 20))
    x, truth = np.stack([x, x * flip], axis=1), np.tanh(x[:, 4] - x[:, 10])
    data, seen = Dataset(x[:2400], rng.normal(truth[:2400], NOISE)), {}
    for name in ("learnt_directions", "Problem"):
        monkeypatch.setattr(_shallow, name, partial(noting_targets, seen, name, getattr(_shallow, name)))
    shallow_network(data, signs=(1, -1), units=4, events=150, seed=1).save(tmp_path)
    assert (len(seen["Problem"]), len(seen["learnt_directions"]), len(set.union(*seen.values()))) == (150, 2250, 2400)
    posterior = WeightPosterior.load(tmp_path)
    direct, image = (posterior.predict(events) for events in (x[2400:], x[2400:, ::-1]))
    assert (posterior.diagnostics["directions"], posterior.effective_events) == (8, 150)
    np.testing.assert_array_equal(image.draws, -direct.draws)
    assert np.mean(((direct.mean - truth[2400:]) / direct.epistemic) ** 2) < 2**2
    assert np.std(direct.mean - truth[2400:]) < 0.3 * truth.std()


def noting_targets(seen, name, function, *arguments):
    seen[name] = set(arguments[2])
    return function(*arguments)


def test_stored_draws_without_directions_are_logistic_units():
    rng, x = np.random.default_rng(9), np.array([[0.5, -2.0]])
    linear, beta, gamma = rng.normal(size=(1, 3)), rng.normal(size=(1, 2)), rng.normal(size=(1, 2, 3))
    frame = {"signs": np.ones(1), "centre": np.ones(2), "scale": np.full(2, 2.0), "offset": np.array(7.0)}
    found = ShallowDraws(frame | {"linear": linear, "beta": beta, "gamma": gamma})(x)
    inputs = np.array([1.0, -0.25, -1.5])
    assert found.item() == pytest.approx(7 + linear[0] @ inputs + beta[0] @ special.expit(gamma[0] @ inputs))


def test_relevance_singles_out_the_input_that_matters():
    data = odd_events(400, 4)
    relevance = input_relevance(FITS["shallow"](data), data.x, seed=1)
    assert relevance.lower[0] > 0.9
    assert relevance.upper[1:].max() < 0.05


def test_relevance_of_a_linear_model_is_its_share_of_the_variance():
    line, rng = nn.Linear(3, 1), np.random.default_rng(5)
    line.weight.data = torch.tensor([[1.0, 1.0, 0.0]])
    x = rng.normal(size=(5000, 3)) * [1, 2, 1]
    posterior = last_layer_laplace(line, Dataset(x, x[:, 0] + x[:, 1] + rng.normal(size=5000)), seed=1)
    np.testing.assert_allclose(
        input_relevance(posterior, x, seed=1).median, [0.2, 0.8, 0], atol=3 * 0.8 / np.sqrt(5000)
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (odd_events(9, 1), {}, "one image for each"),
        (odd_events(9, 1), {"signs": (1, 2)}, "half -1"),
        (odd_events(9, 1), {"signs": (1, -1), "chains": 1}, "at least 2 chains"),
        (Dataset([[0.0], [1.0]], [0, 1], task="classification"), {}, "cannot classify"),
        (Dataset([[0.0], [0.0], [0.0]], [0, 0, 5], [1, 1, -1]), {}, "negative"),
        (odd_events(9, 1), {"signs": (1, -1), "noise_sizes": np.zeros(9)}, "one positive number"),
        (odd_events(9, 1), {"signs": (1, -1), "events": 0}, "events is 0"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        shallow_network(data, **SHORT, **options)
