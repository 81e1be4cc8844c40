import numpy as np
import pytest
from scipy import stats

from hepuq.bayes._nuts import StepSize, transition


def skewed(z):
    """z[0] is the logarithm of a Gamma(2) variable, and z[1] is normal around z[0]."""
    pull = z[1] - z[0]
    return float(np.exp(z[0]) - 2 * z[0] + pull**2 / 2), np.array([np.exp(z[0]) - 2 - pull, pull])


def too_narrow(z):
    energy, gradient = skewed(z)
    return 1.5 * energy, 1.5 * gradient


@pytest.mark.parametrize(("potential", "kept"), [(skewed, True), (too_narrow, False)])
def test_transitions_keep_exact_draws_exact_even_with_a_coarse_step(potential, kept):
    rng = np.random.default_rng(1)
    first = np.log(rng.gamma(2, size=2000))
    starts = np.column_stack([first, rng.normal(first)])
    ends = starts
    for _ in range(2):
        ends = np.array([transition(potential, z, 0.7, 4, rng).position for z in ends])
    assert abs(np.corrcoef(starts[:, 0], ends[:, 0])[0, 1]) < 0.5
    tests = stats.kstest(np.exp(ends[:, 0]), stats.gamma(2).cdf), stats.kstest(np.diff(ends)[:, 0], "norm")
    assert (min(test.pvalue for test in tests) > 0.01) == kept


def test_the_step_is_tuned_to_the_scale_of_the_density():
    rng, z, size = np.random.default_rng(1), np.zeros(10), StepSize(0.85)

    def narrow(z):
        return float(z @ z) / 2e-4, z / 1e-4

    assert transition(narrow, z + 0.01, size.trial, 5, rng).diverged
    for _ in range(150):
        moved = transition(narrow, z, size.trial, 5, rng)
        size.learn(moved.acceptance)
        z = moved.position
    accepted = [transition(narrow, rng.normal(0, 0.01, 10), size.tuned, 5, rng).acceptance for _ in range(200)]
    assert np.mean(accepted) == pytest.approx(0.87, abs=0.07)
