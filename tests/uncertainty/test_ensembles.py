"""Ensembles, dropout and SWAG, on linear models whose answers are known."""

import numpy as np
import pytest
import torch
from torch import nn

from hepuq.models import Training
from hepuq.uncertainty import Dataset, deep_ensemble, mc_dropout, swa
from hepuq.uncertainty._model.swag import gaussian_draws

RNG = np.random.default_rng(1)
X = RNG.choice([-1.0, 1.0], (100, 1))
Y = X[:, 0] + RNG.normal(size=100)
SLOPE = X[:, 0] @ Y / 100
FULL_BATCH = Training(epochs=60, learning_rate=0.1, optimiser="sgd", weight_decay=0, schedule="cosine", check_every=60)


def line(seed):
    return nn.Linear(1, 1, bias=False)


def ensemble(**options):
    return deep_ensemble(line, Dataset(X, Y), settings=FULL_BATCH, scaled=False, seed=1, **options).predict([[1.0]])


def test_only_bagging_finds_the_sampling_error_of_a_convex_fit():
    standard_error = np.std(Y - SLOPE * X[:, 0]) / 10
    assert ensemble(members=25, bagging=True).epistemic[0] == pytest.approx(standard_error, rel=3 / np.sqrt(2 * 24))
    assert ensemble(members=4).epistemic[0] < standard_error / 3


def test_adversarial_smoothing_reaches_the_minimum_of_the_worst_case_loss():
    slopes = np.linspace(0, 1.5, 1501)[:, None]
    residuals = np.abs(Y - slopes * X[:, 0])
    best = slopes[np.argmin((residuals**2 + (residuals + 0.5 * X.std() * slopes) ** 2).mean(axis=1)), 0]
    assert ensemble(members=2, adversarial=0.5).mean[0] == pytest.approx(best, abs=0.03)
    assert best < SLOPE - 0.2


def test_dropout_draws_have_the_moments_of_training_mode():
    module = nn.Sequential(nn.Dropout(0.25), nn.Linear(3, 1, bias=False))
    module[1].weight.data = torch.tensor([[1.0, 2.0, -2.0]])
    predictive = mc_dropout(module, Dataset(np.eye(3), np.ones(3)), draws=2000, scaled=False, seed=1).predict(
        np.ones((1, 3))
    )
    spread = np.sqrt(9 * 0.25 / 0.75)
    assert predictive.mean[0] == pytest.approx(1, abs=3 * spread / np.sqrt(2000))
    assert predictive.epistemic[0] == pytest.approx(spread, rel=3 / np.sqrt(2 * 2000))


def test_swag_covariance_is_half_the_diagonal_and_half_the_full_one():
    rng = np.random.default_rng(2)
    snapshots = rng.multivariate_normal([1, -2], [[1, 0.9], [0.9, 1]], 20)
    draws, covariance = gaussian_draws(torch.tensor(snapshots), 20_000, rng).numpy(), np.cov(snapshots.T)
    tolerance = 3 * covariance.max() * np.sqrt(2 / 20_000)
    np.testing.assert_allclose(np.cov(draws.T), (covariance + np.diag(np.diag(covariance))) / 2, atol=tolerance)
    np.testing.assert_allclose(draws.mean(axis=0), snapshots.mean(axis=0), atol=tolerance)


def test_averaging_removes_the_noise_of_a_constant_rate():
    start = line(0)
    nn.init.constant_(start.weight, SLOPE)
    noisy = Training(epochs=4, batch_size=5, learning_rate=0.02, optimiser="sgd", weight_decay=0)
    slopes = np.array(
        [swa(start, Dataset(X, Y), settings=noisy, draws=2, seed=seed).predict([[1.0]]).mean[0] for seed in range(5)]
    )
    # One iterate of this optimiser scatters by sqrt(rate / (1 - momentum) / batch) = 0.2.
    assert 0 < np.sqrt(np.mean((slopes - SLOPE) ** 2)) < 0.05
