"""The linearised refit against exact posteriors, and the bands that it scales against known functions."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.func import functional_call

from hepuq import HepuqWarning, uncertainty
from hepuq.uncertainty import Dataset, linearised_laplace
from hepuq.uncertainty._model import linearised
from hepuq.uncertainty._model.linearised import linearise
from hepuq.uncertainty._model.staged import Frozen

Z = stats.norm.ppf(0.95)
X = np.random.default_rng(1).normal(size=(60, 2, 3))


class Awkward(nn.Module):
    """Weights outside linear layers, a linear layer with images along its first axis, and one that is used thrice."""

    def __init__(self):
        super().__init__()
        self.mix, self.bend, self.gain = nn.Conv1d(2, 2, 1), nn.PReLU(), nn.Parameter(torch.tensor(0.7))
        self.flat, self.twice, self.head = nn.Linear(3, 2), nn.Linear(2, 2), nn.Linear(2, 1)

    def forward(self, x):
        units = self.flat(self.bend(self.mix(x)).flatten(0, 1)).view(len(x), 2, 2).tanh()
        return self.head(self.twice(self.twice(units).tanh()).sum(1) @ self.twice.weight) * self.gain


def seeded(build):
    torch.manual_seed(1)
    return build().double()


def line(*slopes, bias=False):
    module = seeded(lambda: nn.Linear(len(slopes), 1, bias=bias))
    module.weight.data[0] = torch.tensor(slopes)
    return module


def covered(posterior, x, truth):
    predictive = posterior.predict(x)
    return np.mean(np.abs(predictive.mean - truth) <= Z * predictive.epistemic)


@pytest.mark.parametrize(
    "build", [Awkward, lambda: nn.Sequential(nn.Linear(3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(4, 1))]
)
def test_the_refit_is_the_exact_posterior_of_the_linearised_module(build):
    module, y = seeded(build), np.sin(X[:, 0, 0])
    names, weights = zip(*module.named_parameters(), strict=True)

    def outputs(*values):
        return functional_call(module, dict(zip(names, values, strict=True)), (torch.tensor(X),))[:, 0]

    parts = torch.autograd.functional.jacobian(outputs, weights, vectorize=True)
    jacobian = np.hstack([part.reshape(len(X), -1) for part in parts])
    start, flat = outputs(*weights).detach().numpy(), nn.utils.parameters_to_vector(weights).detach().numpy()
    variance = linearise(Frozen(module), Dataset(X, y), None, 3.0, seed=1).variance
    covariance = np.linalg.inv(jacobian.T @ jacobian / variance + 3 * np.eye(len(flat)))
    found = linearised_laplace(module, Dataset(X, y), prior_precision=3, draws=len(flat) + 1, seed=1).predict(X)
    step = covariance @ (jacobian.T @ (y - start) / variance - 3 * flat)
    np.testing.assert_allclose(found.mean, start + jacobian @ step, atol=1e-4)
    np.testing.assert_allclose(found.epistemic**2, np.sum(jacobian @ covariance * jacobian, axis=1), rtol=1e-3)


def test_the_prior_maximises_the_evidence_wherever_the_training_stopped():
    x = X[:, 0]
    y = x @ [3, -1, 2] + 4 * np.random.default_rng(2).normal(size=len(x))
    refit = linearise(Frozen(line(0.5, -0.5, 0.5)), Dataset(x, y), None, None, seed=1)

    def minus_log_evidence(width):
        return -stats.multivariate_normal(cov=width**2 * x @ x.T + refit.variance * np.eye(len(x))).logpdf(y)

    best = optimize.minimize_scalar(minus_log_evidence, bounds=(0.1, 10), method="bounded").x
    assert 0.5 / refit.precision**0.5 == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("logits", [1, 3])
def test_a_saturated_classifier_is_refitted_to_the_logistic_regression(logits):
    rng, module = np.random.default_rng(3), seeded(lambda: nn.Linear(2, logits, bias=False))
    module.weight.data *= 50
    x = rng.normal(size=(300, 2))
    labels = np.argmax(x @ [[1, -1, 0], [0, 1, -1]] + rng.gumbel(size=(300, 3)), axis=1) % max(logits, 2)
    refit = linearise(Frozen(module), Dataset(x, labels, task="classification"), None, 2.0, seed=1)
    found = module(torch.tensor(x)).detach().numpy() + refit.features(x) @ refit.mean
    exact = LogisticRegression(C=0.5, fit_intercept=False).fit(x, labels).decision_function(x).reshape(300, -1)
    np.testing.assert_allclose(found - found.mean(1, keepdims=True) * (logits > 1), exact, atol=0.03)


def test_the_doubt_follows_uneven_noise_and_signed_weights():
    rng, count = np.random.default_rng(4), 4000
    side = np.arange(count) % 2
    x, noise = np.eye(2)[side], np.where(side, 3.0, 1.0)
    weights = np.where(side, 1.0, np.where(rng.random(count) < 0.25, -2.0, 2.0))
    y = 1 + noise * rng.normal(size=count)
    mean, doubt = linearise(Frozen(line(1.0, 1.0)), Dataset(x, y, weights), None, None, seed=1).truth(np.eye(2))
    exact = np.sqrt((weights * noise) ** 2 @ x) / (weights @ x)
    assert doubt[:, 0] == pytest.approx(exact, rel=3 / np.sqrt(2 * 96))
    assert mean[:, 0] == pytest.approx(weights * y @ x / (weights @ x), abs=0.01)
    uniform = noise.std() * np.sqrt(5 * weights @ weights / weights.sum() / (weights @ x))
    assert doubt[0, 0] != pytest.approx(uniform[0], rel=3 / np.sqrt(2 * 96))


@pytest.mark.parametrize("bend", [0.0, 0.4])
def test_what_the_module_cannot_follow_is_found_in_the_residuals_of_neighbours(bend):
    rng = np.random.default_rng(5)
    x = rng.uniform(-2, 2, (400, 1))
    y = x[:, 0] + bend * np.cos(np.pi * x[:, 0]) + 0.3 * rng.normal(size=400)
    refit = linearise(Frozen(line(1.0, bias=True)), Dataset(np.r_[x, x], np.r_[y, y]), None, None, seed=1)
    assert refit.lack_of_fit == pytest.approx(bend**2 / 2, rel=0.3, abs=0.002)


def test_the_band_of_a_median_is_not_that_of_the_mean():
    x, y = np.ones((1000, 1)), np.random.default_rng(6).exponential(size=1000)
    median, mean = (
        linearised_laplace(line(np.median(y)), Dataset(x, y, quantile=level), seed=1).predict([[1.0]]).epistemic[0]
        for level in (0.5, None)
    )
    assert median == pytest.approx(1 / np.sqrt(1000), rel=0.25)
    assert mean > 4 * median


def test_a_part_of_the_events_gives_the_band_of_all(monkeypatch):
    monkeypatch.setattr(linearised, "REFIT_EVENTS", 1000)
    rng = np.random.default_rng(7)
    x = rng.normal(size=(16_000, 30))
    y = x.sum(axis=1) + rng.normal(size=len(x))
    found = linearised_laplace(line(*np.linalg.lstsq(x, y)[0]), Dataset(x, y), seed=1).predict(x[:300]).epistemic
    assert np.sqrt(np.mean(found**2)) == pytest.approx(np.sqrt(30 / len(x)), rel=0.3)


def test_a_module_that_follows_single_events_needs_a_holdout():
    rng = np.random.default_rng(8)
    x = rng.normal(size=(40, 30))
    y = x.sum(axis=1) + rng.normal(size=40)
    with pytest.warns(HepuqWarning, match="pass `holdout`"):
        assert np.isnan(linearised_laplace(line(*np.ones(30)), Dataset(x, y), seed=1).predict(x).epistemic).all()
    assert linearised_laplace(
        line(*np.ones(30)), Dataset(x[:30], y[:30]), holdout=Dataset(x[30:], y[30:]), seed=1
    ).valid


def test_draws_that_coincide_give_no_band():
    module = nn.Sequential(nn.Dropout(1e-9), line(1.0))
    with pytest.warns(HepuqWarning, match="coincide"):
        assert not uncertainty.mc_dropout(module, Dataset(X[:, 0, :1], X[:, 0, 1]), draws=2, seed=1).valid


def wave(x):
    return np.sin(1.5 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2]


@cache
def trained(seed, steps):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Dropout(0.02), nn.Linear(16, 1)).double().eval()
    x = rng.normal(size=(400, 3))
    y = wave(x) + 0.3 * rng.normal(size=400)
    optimiser, inputs, target = torch.optim.Rprop(module.parameters()), torch.tensor(x[:300]), torch.tensor(y[:300])
    for _ in range(steps):
        optimiser.zero_grad()
        (module(inputs)[:, 0] - target).square().mean().backward()
        optimiser.step()
    return module, Dataset(x[:300], y[:300]), Dataset(x[300:], y[300:]), rng.normal(size=(300, 3))


def coverage(method, steps, **options):
    """Its mean over training sets, and the standard error."""
    found = [
        covered(getattr(uncertainty, method)(module, training, holdout=holdout, seed=1, **options), x, wave(x))
        for module, training, holdout, x in (trained(seed, steps) for seed in range(5))
    ]
    return np.mean(found), stats.sem(found)


@pytest.mark.parametrize(
    ("method", "steps"),
    [("linearised_laplace", 15), ("linearised_laplace", 80), ("last_layer_laplace", 80), ("mc_dropout", 15)],
)
def test_the_band_holds_the_true_function_however_far_the_training_got(method, steps):
    mean, error = coverage(method, steps)
    assert 0.83 < mean < 0.97
    assert error < 0.03


@pytest.mark.parametrize(("method", "steps"), [("last_layer_laplace", 80), ("mc_dropout", 15)])
def test_the_published_band_does_not(method, steps):
    mean, error = coverage(method, steps, scaled=False)
    assert mean + 3 * error < 0.83
