import numpy as np
import pytest
from scipy import stats

from hepuq import InputError
from hepuq.bayes import Beta, hierarchical_efficiency

PASSED, TRIALS = np.array([18, 9, 30, 0]), np.array([20, 15, 40, 2])


def from_the_prior(rng, size, periods):
    mean, spread = rng.uniform(size=(2, size, 1))
    strength = spread**-2 - 1
    return rng.beta(mean * strength, (1 - mean) * strength, (size, periods))


def test_it_matches_importance_sampling_from_the_prior():
    efficiencies = from_the_prior(np.random.default_rng(1), 400_000, 5)
    weights = stats.binom.pmf(PASSED, TRIALS, np.clip(efficiencies[:, :4], 1e-100, 1)).prod(axis=1)
    weights /= weights.sum()
    result = hierarchical_efficiency(PASSED, TRIALS)
    for belief, draws in zip([*result.periods, result.new_period], efficiencies.T, strict=True):
        for values, exact in [(draws, belief.mean), (draws < belief.quantile(0.2), 0.2)]:
            estimate = weights @ values
            assert exact == pytest.approx(estimate, abs=4 * np.sqrt(weights**2 @ (values - estimate) ** 2))


@pytest.mark.parametrize(("pool", "calibrated"), [(False, True), (True, False)])
def test_the_truth_falls_at_a_uniform_quantile_unless_the_periods_are_merged(pool, calibrated):
    rng = np.random.default_rng(2)
    efficiencies = from_the_prior(rng, 300, 3)
    # An efficiency that rounds to 0 or 1 has no defined quantile. Cutting on the data leaves the posterior as it is.
    counts = rng.binomial(30, efficiencies)
    kept = np.flatnonzero((counts[:, 0] > 0) & (counts[:, 0] < 30))[:80]
    beliefs = [Beta().update(k, 30) if pool else hierarchical_efficiency(k, 30).periods[0] for k in counts[kept]]
    ranks = [float(belief.cdf(truth)) for belief, truth in zip(beliefs, efficiencies[kept, 0], strict=True)]
    assert (stats.cramervonmises(ranks, "uniform").pvalue > 0.01) == calibrated


def test_large_periods_that_agree_are_pooled_and_ones_that_differ_are_not():
    trials = 10_000_000
    alone = Beta().update(9_000_000, trials)
    agreeing = hierarchical_efficiency([9_000_000] * 20, trials)
    assert agreeing.periods[0].std < 0.5 * alone.std
    differing = hierarchical_efficiency(np.linspace(9_000_000, 8_050_000, 20), trials)
    assert differing.periods[0].interval() == pytest.approx(alone.interval(), abs=0.02 * alone.std)
    assert differing.scatter == pytest.approx(np.linspace(0.9, 0.805, 20).std(), rel=0.15)


def test_periods_without_a_failure_or_a_trial():
    result = hierarchical_efficiency([50, 80, 0], [50, 80, 0])
    assert result.periods[0].mean > Beta().update(50, 50).mean
    assert result.periods[2].mean == pytest.approx(result.new_period.mean)
    assert result.periods[0].interval(0.9, kind="highest_density")[1] == pytest.approx(1)


def test_one_period_is_refused():
    with pytest.raises(InputError, match="two periods"):
        hierarchical_efficiency([3], [5])
