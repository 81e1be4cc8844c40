"""NUTS and variational inference against posteriors that can be integrated."""

import sys

import numpy as np
import pytest
from scipy import special
from torch import nn

from hepuq import HepuqWarning, InputError
from hepuq.bayes import hmc, shallow_network, variational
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


@pytest.mark.parametrize(("data", "layers"), [(CURVE, "all"), (CURVE, "last"), (LABELS, "last")])
@pytest.mark.parametrize(
    ("method", "options"), [(hmc, {"warmup": 40, "samples": 250, "tree_depth": 4}), (variational, {"steps": 600})]
)
def test_posterior_matches_numerical_integration(method, options, data, layers):
    posterior = method(line(), data, layers=layers, prior_precision=2, draws=500, seed=1, **options)
    draws = posterior.predict([[1.0]]).draws[:, 0]
    slopes = special.logit(draws[:, 1]) if data.task == "classification" else draws
    (mean, width), ess = integrated(data), min(posterior.diagnostics["convergence"]["ess"], 200)
    assert posterior.valid
    assert posterior.pseudo
    assert slopes.mean() == pytest.approx(mean, abs=3 * width / np.sqrt(ess))
    assert slopes.std() == pytest.approx(width, rel=3 / np.sqrt(2 * ess))


def test_minibatches_stand_for_all_events():
    x = np.random.default_rng(2).normal(size=(4000, 1))
    y = np.random.default_rng(3).random(4000) < special.expit(x[:, 0])
    posterior = variational(line(), Dataset(x, y, task="classification"), layers="last", steps=700, draws=400, seed=1)
    p = special.expit(x[:, 0])
    width = special.logit(posterior.predict([[1.0]]).draws[:, 0, 1]).std()
    assert width == pytest.approx((p * (1 - p) @ x[:, 0] ** 2) ** -0.5, rel=0.2)  # one batch would give twice that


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
        predictive = variational(module, CURVE, steps=2, seed=1).predict([[0.0], [1.0]])
    assert predictive.epistemic[0] == 0 < predictive.epistemic[1]
    with pytest.raises(InputError, match="frozen"):
        hmc(module.requires_grad_(False), CURVE, seed=1)


def test_without_the_extra_each_method_says_what_to_install(monkeypatch):
    for package in ("pyro", "arviz_stats"):
        monkeypatch.setitem(sys.modules, package, None)
    for method, arguments in ((hmc, (line(), CURVE)), (variational, (line(), CURVE)), (shallow_network, (CURVE,))):
        with pytest.raises(InputError, match="'bayes' extra"):
            method(*arguments, seed=1)
