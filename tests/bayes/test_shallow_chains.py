"""Simulation-based calibration (Talts et al., arXiv:1804.06788) of the samplers for the shallow network.

Each of many chains gets data drawn from the prior. If the sampler is right, the truth of any quantity has a uniform
rank among that chain's draws. The prior is simulated here, apart from the code under test.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from hepuq.bayes import _shallow_chains
from hepuq.bayes._shallow_chains import Hyperprior, Network, Problem, ShallowChain
from hepuq.bayes._shallow_kernel import leapfrog

FIXED = Hyperprior(2, 2, noise_precision=(6.0, 1.0))
VARIABLE = Hyperprior(0, 3, size_ratio=0.6, noise_precision=(6.0, 1.0))
EVENTS, CHAINS, RANKS = 8, 250, 4
# Five quantities are tested at once; each may fail by chance as rarely as a 3.5 sigma fluctuation.
THRESHOLD = 2 * stats.norm.sf(3.5)


def events(odd):
    x = np.column_stack([np.ones(EVENTS), np.linspace(-2.5, 3.5, EVENTS)])
    return (np.stack([x, x * [1, -1]], axis=1), np.array([1.0, -1.0])) if odd else (x[:, None], np.ones(1))


def from_prior(prior, rng):
    size = rng.choice(prior.most_units + 1, p=prior.size_probabilities)
    scales = [rng.lognormal(np.log(m), width) for m, width in (prior.bias_scale, prior.input_scale, prior.output_scale)]
    linear = rng.normal(size=2) * [1, prior.variable]
    beta, gamma = rng.normal(size=size) * scales[2] / np.sqrt(size or 1), rng.normal(size=(size, 2)) * scales[:2]
    return Network(linear, beta, gamma, rng.gamma(prior.noise_precision[0], 1 / prior.noise_precision[1]) ** -0.5)


def fitted(network, inputs, signs):
    return (inputs @ network.linear + np.tanh(inputs @ network.gamma.T) @ network.beta) @ signs / len(signs)


def quantities(network, y, inputs, signs):
    """Those that do not depend on the order of the units."""
    f = fitted(network, inputs, signs)
    squares = [np.square(values).sum() for values in ((y - f) / network.noise, network.beta, network.gamma)]
    return [f[0], *squares, len(network.beta)]


def smallest_p_value(prior, odd=False, sampler=ShallowChain, assumed=None):
    rng, (inputs, signs), ranks = np.random.default_rng(1), events(odd), []
    for _ in range(CHAINS):
        network = from_prior(prior, rng)
        y = rng.normal(fitted(network, inputs, signs), network.noise)
        chain = sampler(Problem(inputs, signs, y, np.ones(EVENTS), np.ones(EVENTS), assumed or prior), rng)
        chain.step.tuned = 0.25
        states = [chain.advance(tune=False) for _ in range(6 + 4 * RANKS)][::-4][:RANKS]
        draws, truth = (
            np.array([quantities(s, y, inputs, signs) for s in states]),
            quantities(network, y, inputs, signs),
        )
        ranks.append((draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1))
    return min(stats.chisquare(np.bincount(column, minlength=RANKS + 1)).pvalue for column in np.transpose(ranks))


def prior_p_value(sampler, step=0.25):
    """Whether a chain without a likelihood returns the prior of the size and of an input weight."""
    (inputs, signs), rng = events(odd=False), np.random.default_rng(2)
    chain = sampler(Problem(inputs, signs, np.zeros(EVENTS), np.zeros(EVENTS), np.ones(EVENTS), VARIABLE), rng)
    chain.step.tuned = step
    states = [chain.advance(tune=False) for _ in range(3000)][::3]
    sizes, expected = np.bincount([len(state.beta) for state in states], minlength=4), 0.6 ** np.arange(4)
    slopes = [state.gamma[0, 1] for state in states if len(state.beta)]
    oracle = rng.lognormal(np.log(0.7), 1.0, 5000) * rng.normal(size=5000)
    found = stats.chisquare(sizes, 1000 * expected / expected.sum()), stats.ks_2samp(np.abs(slopes), np.abs(oracle))
    return min(each.pvalue for each in found)


class WithoutScalePrior(ShallowChain):
    def _rescale(self):
        self._position[0] *= 2
        super()._rescale()
        self._position[0] = np.clip(self._position[0], -3, 3)


@pytest.mark.parametrize(("prior", "odd"), [(FIXED, False), (FIXED, True), (VARIABLE, False), (VARIABLE, True)])
def test_sampler_is_calibrated(prior, odd):
    assert smallest_p_value(prior, odd) > THRESHOLD


def test_calibration_fails_if_every_trajectory_is_accepted(monkeypatch):
    monkeypatch.setattr(_shallow_chains, "leapfrog", lambda *arguments: 0.0 * (leapfrog(*arguments) < np.inf))
    assert smallest_p_value(FIXED) < THRESHOLD


def test_calibration_fails_when_jumps_leave_out_the_size_prior():
    assert smallest_p_value(VARIABLE, assumed=replace(VARIABLE, size_ratio=1.0)) < THRESHOLD


def test_without_a_likelihood_the_chain_returns_its_prior():
    assert prior_p_value(ShallowChain) > THRESHOLD > prior_p_value(WithoutScalePrior)


def test_repeating_a_divergent_trajectory_keeps_the_calibration(monkeypatch):
    monkeypatch.setattr(_shallow_chains, "_DIVERGENCE", 0.05)  # about half of them are then repeated
    assert smallest_p_value(FIXED) > THRESHOLD


@pytest.mark.parametrize("odd", [False, True])
def test_a_trajectory_follows_the_posterior_with_the_output_weights_integrated_out(odd):
    (inputs, signs), rng = events(odd), np.random.default_rng(3)
    y, counts, sizes = np.sin(np.arange(EVENTS)), rng.uniform(0.5, 2, EVENTS), rng.uniform(0.5, 2, EVENTS)
    chain = ShallowChain(Problem(inputs, signs, y, counts, sizes, Hyperprior(0, 7)), rng)
    chain.advance(tune=False)
    chain._work.logs[:] = np.log([4.0, 1.5])

    def energy(position, momentum):
        gamma = position[1:] * np.array([1.0, 0.7]) * np.exp([0.5, 1.0] * position[0])
        units, linear = (signs @ values / len(signs) for values in (np.tanh(inputs @ gamma.T), inputs))
        covariance = units @ units.T * 1.5**2 / 7 + linear @ linear.T + np.diag(sizes**2 / counts / 4)
        return np.square([position, momentum]).sum() / 2 - stats.multivariate_normal(cov=covariance).logpdf(y)

    start, rises = rng.normal(size=(2, 8, 2)), []
    for steps in (4, 40):
        end = start.copy()
        rises.append(leapfrog(chain._model, chain._work, *end, np.array([[0.1, 0.2], [0.4, 0.3]]) / steps, steps))
        assert rises[-1] == pytest.approx(energy(*end) - energy(*start), abs=1e-9)
    assert rises[0] / rises[1] == pytest.approx(100, rel=0.2)  # only the true gradient makes the error of second order
