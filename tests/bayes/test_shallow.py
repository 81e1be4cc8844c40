"""The shallow network as a user meets it, and the relevance of inputs."""

import numpy as np
import pytest
import torch
from torch import nn

from hepuq import HepuqWarning, InputError
from hepuq.bayes import input_relevance, shallow_network, variational
from hepuq.uncertainty import Dataset, WeightPosterior, last_layer_laplace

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
    "shallow": lambda data: shallow_network(data, units=1, signs=(1, -1), warmup=100, samples=600, seed=1),
    "laplace": lambda data: last_layer_laplace(OddFeatures(), data, seed=1),
    "variational": lambda data: variational(OddFeatures(), data, layers="last", steps=400, seed=1),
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
    assert direct.epistemic.min() > 0
    for flip in flips[1:3]:
        image = posterior.predict(data.x[::-1] * flip)
        np.testing.assert_array_equal(image.draws[:, ::-1], -direct.draws)
        np.testing.assert_array_equal(image.aleatoric[::-1], direct.aleatoric)


@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_jumps_add_units_only_where_the_data_bend():
    rng = np.random.default_rng(3)
    x, noise = rng.normal(size=(200, 1)), 10 * rng.normal(size=200)
    straight, bent = (
        shallow_network(Dataset(40 * x, 300 + y + noise), variable_size=True, warmup=100, samples=150, seed=1)
        for y in (50 * x[:, 0], 50 * np.abs(x[:, 0]))
    )
    assert straight.diagnostics["size_posterior"][0] > straight.diagnostics["size_prior"][0]
    assert bent.diagnostics["size_posterior"][0] == 0
    for posterior, truth in ((straight, 250), (bent, 350)):
        predictive = posterior.predict([[-40.0]])
        assert predictive.mean[0] == pytest.approx(truth, abs=3 * predictive.epistemic[0])
        assert posterior.diagnostics["noise"] == pytest.approx(10, rel=3 / np.sqrt(2 * 200))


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
        (Dataset([[0.0], [0.0], [0.0]], [0, 0, 5], [1, 1, -1]), {}, "improper"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        shallow_network(data, **SHORT, **options)
