"""NUTS and variational inference against posteriors that can be integrated."""

import sys

import numpy as np
import pytest
from scipy import special, stats
from torch import nn

from hepuq import HepuqWarning, InputError
from hepuq.bayes import _linear_density, hmc, shallow_network, variational
from hepuq.bayes._neural import _Target
from hepuq.models import seeded
from hepuq.uncertainty import Dataset

RNG = np.random.default_rng(1)
X = RNG.normal(size=(40, 1))
WEIGHTS = np.where(np.arange(40) % 8 == 0, -3.0, 3.0)
COUNTS = WEIGHTS / 3 * 0.75  # 35 - 5 events have N_eff = 22.5
SLOPES = np.linspace(-6, 6, 1201)
CURVE = Dataset(X, X[:, 0] + 0.5 * RNG.normal(size=40), WEIGHTS)
LABELS = Dataset(X, RNG.random(40) < special.expit(X[:, 0]), WEIGHTS, task="classification")


def line(slope=1.0):
    module = nn.Linear(1, 1, bias=False)
    nn.init.constant_(module.weight, slope)
    return module


def integrated(data):
    """Mean and width of the slope, for a Normal(0, 1/2) prior."""
    f = SLOPES[:, None] * X[:, 0]
    if data.task == "classification":
        log_likelihood = special.log_expit((2 * data.y - 1) * f) @ COUNTS
    else:
        centre = np.log(np.average((data.y - X[:, 0]) ** 2, weights=WEIGHTS)) / 2
        log_noise = np.linspace(-4, 2, 601)[:, None]
        squares = (data.y - f) ** 2 @ COUNTS
        terms = -22.5 * log_noise - squares * np.exp(-2 * log_noise) / 2 - (log_noise - centre) ** 2 / 8
        log_likelihood = special.logsumexp(terms, axis=0)
    density = special.softmax(log_likelihood - SLOPES**2)
    return density @ SLOPES, np.sqrt(density @ SLOPES**2 - (density @ SLOPES) ** 2)


@pytest.mark.parametrize("data", [CURVE, LABELS], ids=["regression", "classification"])
@pytest.mark.parametrize("layers", ["linearised", "last", "all"])
@pytest.mark.parametrize(("method", "options"), [(hmc, {"warmup": 30, "chains": 2}), (variational, {})])
def test_posterior_matches_numerical_integration(method, options, data, layers):
    posterior = method(line(), data, layers=layers, prior_precision=2, draws=500, workers=1, seed=1, **options)
    draws = posterior.predict([[1.0]]).draws[:, 0]
    slopes = special.logit(draws[:, 1]) if data.task == "classification" else draws
    (mean, width), ess = integrated(data), min(posterior.diagnostics["convergence"]["ess"], 200)
    if layers == "linearised" and data is CURVE:  # its curvature is the sandwich of the weights and their squares
        width *= np.sqrt(COUNTS**2 @ X[:, 0] ** 2 / (COUNTS @ X[:, 0] ** 2))
    assert posterior.valid
    assert posterior.pseudo
    assert slopes.mean() == pytest.approx(mean, abs=3 * width / np.sqrt(ess))
    assert slopes.std() == pytest.approx(width, rel=3 / np.sqrt(2 * ess))


def test_minibatches_stand_for_all_events():
    x = np.random.default_rng(2).normal(size=(4000, 1))
    y = np.random.default_rng(3).random(4000) < special.expit(x[:, 0])
    posterior = variational(line(), Dataset(x, y, task="classification"), layers="all", draws=400, seed=1)
    p = special.expit(x[:, 0])
    width = special.logit(posterior.predict([[1.0]]).draws[:, 0, 1]).std()
    assert width == pytest.approx((p * (1 - p) @ x[:, 0] ** 2) ** -0.5, rel=0.2)  # one batch would give twice that


def test_a_skewed_posterior_is_sampled_and_not_approximated(monkeypatch):
    def skewness():
        posterior = hmc(line(), separable, prior_precision=0.1, draws=1000, seed=1)
        return stats.skew(special.logit(posterior.predict([[0.1]]).draws[:, 0, 1]))

    separable, slopes = Dataset(X[:10], X[:10, 0] > 0, task="classification"), np.linspace(-10, 25, 2000)
    density = special.softmax(special.log_expit(slopes[:, None] * np.abs(X[:10, 0])).sum(axis=1) - slopes**2 / 20)
    second, third = (density @ (slopes - density @ slopes) ** power for power in (2, 3))
    exact = third / second**1.5
    assert skewness() == pytest.approx(exact, abs=0.35)  # 3 standard errors for 450 independent draws
    monkeypatch.setattr(_linear_density, "_EXACT_NUMBERS", 0)
    assert skewness() != pytest.approx(exact, abs=0.35)


@pytest.mark.parametrize("layers", ["linearised", "last", "all"])
@pytest.mark.parametrize(("task", "outputs"), [("regression", 1), ("classification", 3)])
def test_the_gradient_is_that_of_the_density(layers, task, outputs):
    rng = np.random.default_rng(4)
    with seeded(1):
        module = nn.Sequential(nn.Linear(1, 3), nn.Tanh(), nn.Linear(3, outputs))
    data = Dataset(X, rng.integers(3, size=40), WEIGHTS, task=task)
    density = _Target.of(module, data, None, layers, 1.0, False, 1).density
    z, step = rng.normal(size=(2, density.size)) * [[1], [1e-5]]
    assert density(z + step)[0] - density(z - step)[0] == pytest.approx(2 * density(z)[1] @ step, rel=1e-5)


@pytest.mark.parametrize("layers", ["linearised", "all"])
@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_the_result_does_not_depend_on_the_number_of_threads(layers):
    for method, options in ((hmc, {"warmup": 3, "samples": 8, "tree_depth": 3}), (variational, {"steps": 10})):
        one, three = (method(line(), CURVE, layers=layers, workers=n, seed=1, **options) for n in (1, 3))
        np.testing.assert_array_equal(one.predict(X).draws, three.predict(X).draws)


@pytest.mark.parametrize(("method", "options"), [(hmc, {"warmup": 2, "samples": 10}), (variational, {"steps": 5})])
def test_an_unconverged_result_is_flagged(method, options):
    with pytest.warns(HepuqWarning, match="not valid"):
        posterior = method(line(), CURVE, seed=1, **options)
    assert not posterior.predict(X).valid
    assert not posterior.diagnostics["convergence"]["converged"]


def test_frozen_weights_are_not_sampled():
    module = nn.Linear(1, 1)
    nn.init.ones_(module.bias).requires_grad_(False)
    with pytest.warns(HepuqWarning):
        predictive = variational(module, CURVE, layers="all", steps=2, seed=1).predict([[0.0], [1.0]])
    assert np.ptp(predictive.draws[:, 0]) == 0 < np.ptp(predictive.draws[:, 1])
    with pytest.raises(InputError, match="frozen"):
        hmc(module.requires_grad_(False), CURVE, layers="all", seed=1)


def test_without_the_extra_each_method_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz_stats", None)
    for method, arguments in ((hmc, (line(), CURVE)), (variational, (line(), CURVE)), (shallow_network, (CURVE,))):
        with pytest.raises(InputError, match="'bayes' extra"):
            method(*arguments, seed=1)
