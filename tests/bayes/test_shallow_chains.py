"""Simulation-based calibration (Talts et al., arXiv:1804.06788) of the samplers for the shallow network.

Each of many chains gets data drawn from the prior. If the sampler is right, the truth of any quantity has a uniform
rank among that chain's draws. The prior is simulated here with scipy, apart from the code under test.
"""

import numpy as np
import pytest
from scipy import special, stats

from hepuq.bayes import _shallow_chains
from hepuq.bayes._shallow_chains import Chains, Hyperprior

FIXED = Hyperprior(2, 2, noise_precision=(6.0, 1.0), extra_degrees=4)
VARIABLE = Hyperprior(0, 3, noise_precision=(6.0, 1.0), extra_degrees=4)
WIDTH, EVENTS, CHAINS, RANKS = 2, 8, 300, 4
# Five quantities are tested at once; each may fail by chance as rarely as a 3.5 sigma fluctuation.
THRESHOLD = 2 * stats.norm.sf(3.5)


def events(odd):
    x = np.column_stack([np.ones(EVENTS), np.linspace(-2.5, 3.5, EVENTS)])
    return (np.stack([x, x * [1, -1]], axis=1), np.array([1.0, -1.0])) if odd else (x[:, None], np.ones(1))


def from_prior(prior, inputs, signs, rng):
    """One network and its data."""
    size = rng.choice(prior.most_units + 1, p=prior.size_probabilities)
    degrees = WIDTH + prior.extra_degrees
    omega = stats.wishart.rvs(degrees, np.eye(WIDTH) * WIDTH / degrees / prior.gamma_variance, random_state=rng)
    gamma = rng.multivariate_normal(rng.normal(0, WIDTH**-0.5, WIDTH), np.linalg.inv(omega), size)
    tau, tau_beta = (rng.gamma(shape, 1 / rate) for shape, rate in (prior.noise_precision, prior.beta_precision))
    beta = rng.normal(rng.normal(), tau_beta**-0.5, size)
    linear = rng.normal(size=WIDTH) * prior.variable
    fitted = (inputs @ linear + special.expit(inputs @ gamma.T) @ beta) @ signs / len(signs)
    y = rng.normal(fitted, tau**-0.5)
    return y, quantities(y, fitted, tau, beta, gamma, size)


def quantities(y, fitted, tau, beta, gamma, size):
    """Quantities that do not depend on the order of the units."""
    return [
        fitted[..., 0],
        np.square(y - fitted).sum(axis=-1) * tau,
        np.square(beta).sum(axis=-1),
        (np.square(gamma).sum(axis=-1) * (beta != 0)).sum(axis=-1),
        size,
    ]


def smallest_p_value(prior, odd=False, sampler=Chains):
    rng = np.random.default_rng(1)
    inputs, signs = events(odd)
    y, truth = map(np.array, zip(*(from_prior(prior, inputs, signs, rng) for _ in range(CHAINS)), strict=True))
    chains = sampler(inputs, signs, y, np.ones(EVENTS), prior, rng)
    draws = []
    for sweeps in [100] + [20] * (RANKS - 1):
        for _ in range(sweeps):
            chains.sweep()
        draws.append(np.transpose(quantities(y, chains.fitted, chains.tau, chains.beta, chains.gamma, chains.size)))
    below, tied = (np.array(draws) < truth).sum(axis=0), (np.array(draws) == truth).sum(axis=0)
    ranks = below + rng.integers(tied + 1)
    return min(stats.chisquare(np.bincount(column, minlength=RANKS + 1)).pvalue for column in ranks.T)


def size_p_value(sampler):
    """Whether chains without a likelihood, all started from one size, end up with the geometric prior."""
    inputs, signs = events(odd=False)
    chains = sampler(inputs[:1], signs, np.zeros((1000, 1)), np.zeros(1), VARIABLE, np.random.default_rng(2))
    chains.size[:] = 3
    for _ in range(20):
        chains.sweep()
    expected = 0.7 ** np.arange(4)
    return stats.chisquare(np.bincount(chains.size, minlength=4), 1000 * expected / expected.sum()).pvalue


class WithoutSizePrior(Chains):
    def _log_size_prior(self, size):
        return np.zeros(len(size))


class Inverted(Chains):
    def _accept(self, proposed, current):
        return super()._accept(current, proposed)


@pytest.mark.parametrize(("prior", "odd"), [(FIXED, False), (FIXED, True), (VARIABLE, False), (VARIABLE, True)])
def test_sampler_is_calibrated(prior, odd):
    assert smallest_p_value(prior, odd) > THRESHOLD


def test_calibration_fails_without_the_hastings_correction(monkeypatch):
    monkeypatch.setattr(_shallow_chains, "_log_proposal", lambda offset, root, step: 0.0)
    assert smallest_p_value(FIXED) < THRESHOLD


def test_calibration_fails_when_jumps_leave_out_the_size_prior():
    assert smallest_p_value(VARIABLE, sampler=WithoutSizePrior) < THRESHOLD


def test_jumps_return_the_size_prior_without_a_likelihood():
    assert size_p_value(Chains) > THRESHOLD


@pytest.mark.parametrize("sampler", [WithoutSizePrior, Inverted])
def test_a_wrong_acceptance_ratio_does_not_return_the_size_prior(sampler):
    assert size_p_value(sampler) < THRESHOLD


def test_a_weight_of_two_counts_as_two_events_and_a_negative_weight_cancels_one():
    inputs, signs = events(odd=False)
    y = np.tile(np.sin(np.arange(EVENTS)), (3, 1))
    rows, counts = np.array([*range(EVENTS), 0, 1]), np.array([1.0] * EVENTS + [1.0, -1.0])
    merged = np.bincount(rows, counts)
    listed = Chains(inputs[rows], signs, y[:, rows], counts, VARIABLE, np.random.default_rng(3))
    weighted = Chains(inputs, signs, y, merged, VARIABLE, np.random.default_rng(3))
    for _ in range(10):
        listed.sweep()
        weighted.sweep()
    np.testing.assert_allclose(listed.fitted[:, :EVENTS], weighted.fitted, atol=1e-7)
