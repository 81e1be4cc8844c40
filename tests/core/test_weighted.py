"""N_eff, quantiles and the ROC curve against numpy, scikit-learn and closed forms."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from hepuq.core import InputError, effective_size, effective_size_of_sums, roc, weighted_quantiles

LEVELS = np.array([0.05, 0.3, 0.5, 0.9])


def test_effective_size_of_unit_weights_with_a_negative_fraction():
    weights = np.repeat([0.3, -0.3], [800, 200])
    assert effective_size(weights) == pytest.approx(1000 * (1 - 2 * 0.2) ** 2)
    assert effective_size(np.empty(0)) == 0
    assert effective_size_of_sums([180, 0, 4], [90, 0, 4]).tolist() == [360, 0, 4]


def test_quantiles_of_positive_weights_equal_numpy():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=999).round(1), rng.exponential(size=999)
    expected = np.quantile(values, LEVELS, weights=weights, method="inverted_cdf")
    assert weighted_quantiles(values, weights, LEVELS).tolist() == expected.tolist()


def test_quantiles_keep_the_sign_of_the_weights():
    """A unit normal, with a bump added and an independent sample of the bump subtracted."""
    rng = np.random.default_rng(1)
    values, weights = np.r_[rng.normal(size=100_000), rng.normal(2, 0.5, 40_000)], np.repeat([1, -1], [120_000, 20_000])
    error = 0.5 / np.sqrt(effective_size(weights))
    assert norm.cdf(weighted_quantiles(values, weights, LEVELS)) == pytest.approx(LEVELS, abs=4 * error)
    assert norm.cdf(weighted_quantiles(values, np.abs(weights), LEVELS)) != pytest.approx(LEVELS, abs=4 * error)


def test_a_quantile_is_the_last_crossing():
    rng = np.random.default_rng(2)
    values, weights = rng.integers(0, 40, 60), rng.choice([1.1, -1.0], 60, p=[0.6, 0.4])
    cdf = {v: weights[values <= v].sum() / weights.sum() for v in values}
    expected = [min(v for v in cdf if all(cdf[u] >= level for u in cdf if u >= v)) for level in LEVELS]
    assert expected != [min(v for v in cdf if cdf[v] >= level) for level in LEVELS]
    assert weighted_quantiles(values, weights, LEVELS).tolist() == expected


def test_roc_area_equals_scikit_learn_and_negative_weights_undo_events():
    rng = np.random.default_rng(3)
    signal, weight = rng.random(1000) < 0.4, rng.exponential(size=1000)
    score = (rng.normal(size=1000) + signal).round(1)
    assert roc(score, signal, weight).area == pytest.approx(roc_auc_score(signal, score, sample_weight=weight))
    undone = roc(np.append(score, score[:200]), np.append(signal, signal[:200]), np.append(weight, -weight[:200]))
    assert undone.area == pytest.approx(roc_auc_score(signal[200:], score[200:], sample_weight=weight[200:]))
    with pytest.raises(InputError, match="both classes"):
        roc(score, signal, weight * ~signal)
