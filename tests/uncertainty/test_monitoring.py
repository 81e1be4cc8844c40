import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix

from hepuq.uncertainty import DriftReference, error_rates


def test_drift_with_unit_weights_is_pearsons_test():
    rng = np.random.default_rng(0)
    old, new = rng.integers(5, size=4000), rng.integers(5, size=700)
    (drift,) = DriftReference.fit(old, names=["jets"])(new, periods=np.full(700, 316000.0))
    table = np.array([np.bincount(old), np.bincount(new)])
    assert drift.period == "316000"
    assert drift.p_values["jets"] == pytest.approx(stats.chi2_contingency(table).pvalue)
    assert drift.distances["jets"] == pytest.approx(np.abs(table[0] / 4000 - table[1] / 700).sum() / 2)


@pytest.mark.parametrize("signed", [True, False])
def test_drift_p_values_are_uniform_only_with_the_signed_weights(signed):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(100):
        old, w = np.r_[rng.normal(size=3000), rng.normal(0, 0.7, 2000)], np.r_[np.ones(4000), -np.ones(1000)]
        order = rng.permutation(5000)
        reference = DriftReference.fit(old[order], w[order] if signed else None, names=["x"], bins=8)
        p_values.append(reference(rng.normal(size=2000), periods=np.zeros(2000))[0].p_value)
    assert (stats.kstest(p_values, "uniform").pvalue > 0.003) == signed


def test_drift_names_the_period_and_the_feature_and_adds_up_over_chunks():
    rng = np.random.default_rng(1)
    reference = DriftReference.fit(np.c_[rng.normal(size=(5000, 2)), np.ones(5000)], names=["a", "b", "constant"])
    x, periods = np.c_[rng.normal(size=(3003, 2)), np.ones(3003)], np.repeat(list("ABCD"), [1000, 1000, 1000, 3])
    x[periods == "B", 1] += 0.4
    x[periods == "C", 2] = np.arange(1000) % 10 > 0
    a, b, c, d = reference(x, periods=periods)
    assert (a.drifted, b.drifted, b.feature, c.drifted, c.feature) == (False, True, "b", True, "constant")
    assert d.p_value is None
    halves = [reference.tallies(x[k::2], periods=periods[k::2]) for k in (0, 1)]
    assert reference.compare({name: halves[0][name] + halves[1][name] for name in "ABCD"}) == [a, b, c, d]


def test_error_rates_equal_the_confusion_matrix():
    rng = np.random.default_rng(0)
    y, w, groups = rng.integers(2, size=2000), rng.uniform(0, 2, 2000), rng.choice(["ee", "mm"], 2000)
    accepted = y + rng.normal(size=2000) > 0.5
    everything, _, muons = error_rates(y, accepted, w, groups=groups)
    for rates, rows in ((everything, slice(None)), (muons, groups == "mm")):
        tn, fp, fn, tp = confusion_matrix(y[rows], accepted[rows], sample_weight=w[rows]).ravel()
        ours = [rates.false_positive, rates.false_negative, rates.false_discovery, rates.false_omission]
        assert [rate.value for rate in ours] == pytest.approx(
            [fp / (fp + tn), fn / (fn + tp), fp / (fp + tp), fn / (fn + tn)]
        )


def test_bootstrap_intervals_cover_with_signed_weights_and_binomial_ones_do_not():
    rng, ours, binomial = np.random.default_rng(0), [], []
    for seed in range(150):
        accepted, w = rng.random(2000) < 0.2, np.where(rng.random(2000) < 0.25, -1.0, 1.0)
        rate = error_rates(np.zeros(2000), accepted, w, cl=0.8, replicas=100, seed=seed)[0].false_positive
        ours.append(rate.lower <= 0.2 <= rate.upper)
        binomial.append(abs(rate.value - 0.2) <= stats.norm.ppf(0.9) * np.sqrt(0.16 / 2000))
    tolerance = 3 * np.sqrt(0.16 / 150)
    assert abs(np.mean(ours) - 0.8) < tolerance < 0.8 - np.mean(binomial)


def test_no_observed_error_still_has_an_upper_limit():
    (rates,) = error_rates(np.zeros(10), np.zeros(10))
    assert rates.false_positive.upper == pytest.approx(0.3085, abs=1e-4)
    assert rates.false_negative is None
