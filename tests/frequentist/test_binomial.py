import csv

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from hepuq.core._errors import InputError
from hepuq.frequentist._binomial import clopper_pearson, sign_test, wald, weighted_clopper_pearson, wilson
from hepuq.frequentist._neyman import exact_coverage


def test_clopper_pearson_reproduces_the_table(reference):
    rows = list(csv.DictReader((reference / "clopper_pearson.csv").read_text().splitlines()))
    assert len(rows) == 45
    for row in rows:
        result = clopper_pearson(int(row["k"]), int(row["n"]), cl=float(row["cl"]))
        assert (result.lower, result.upper) == pytest.approx((float(row["lower"]), float(row["upper"])), abs=1e-9)


@given(st.integers(1, 10**6), st.floats(0, 1), st.floats(0.01, 0.9999))
def test_each_end_leaves_half_the_error_rate_in_a_binomial_tail(n, fraction, cl):
    k = round(fraction * n)
    result = clopper_pearson(k, n, cl=cl)
    assert stats.binom.sf(k - 1, n, result.lower) == pytest.approx((1 - cl) / 2 if k else 1, rel=1e-6)
    assert stats.binom.cdf(k, n, result.upper) == pytest.approx((1 - cl) / 2 if k < n else 1, rel=1e-6)


@pytest.mark.parametrize("k", [0, 1, 7, 20])
def test_wilson_agrees_with_scipy(k):
    result = wilson(k, 20, cl=0.9)
    assert (result.lower, result.upper) == pytest.approx(stats.binomtest(k, 20).proportion_ci(0.9, "wilson"))


def test_wald_is_the_textbook_formula():
    result = wald(50, 100, cl=0.95)
    assert (result.lower, result.upper) == pytest.approx((0.402, 0.598), abs=1e-5)


@pytest.mark.parametrize("method", [clopper_pearson, wilson, wald])
def test_arrays_broadcast_and_no_trials_say_nothing(method):
    result = method([0, 3], [0, 10])
    assert result.lower.tolist() == [0, method(3, 10).lower]
    assert result.upper.tolist() == [1, method(3, 10).upper]


@pytest.mark.parametrize(("method", "covers"), [(clopper_pearson, True), (wilson, False), (wald, False)])
def test_only_clopper_pearson_always_covers(method, covers):
    coverage = exact_coverage(
        lambda k: method(k, 25, cl=0.9), lambda k, p: stats.binom.pmf(k, 25, p), np.linspace(0, 1, 301), range(26)
    )
    assert (coverage.min() >= 0.9) == covers


@pytest.mark.parametrize(
    ("k", "n", "cl", "words"),
    [
        (5, 3, 0.9, "impossible"),
        (-1, 3, 0.9, "impossible"),
        (np.nan, 3, 0.9, "impossible"),
        (1.5, 3, 0.9, "weighted"),
        (1, 3, 95, "give 0.95"),
    ],
)
def test_impossible_counts_are_refused(k, n, cl, words):
    with pytest.raises(InputError, match=words):
        clopper_pearson(k, n, cl=cl)


def test_equal_weights_give_clopper_pearson_without_its_guarantee():
    weighted, plain = weighted_clopper_pearson([0.3] * 4, [0.3] * 9), clopper_pearson(4, 13)
    assert (weighted.lower, weighted.upper) == pytest.approx((plain.lower, plain.upper))
    assert (weighted.guarantee, plain.guarantee) == ("approximate", "exact")


def test_weighted_interval_covers_where_counting_events_does_not():
    rng, trials = np.random.default_rng(1), 600
    weighted = naive = 0
    for _ in range(trials):
        weights = rng.exponential(size=200) * np.where(rng.random(200) < 0.1, -1, 1)
        passed = rng.random(200) < 0.3
        weighted += weighted_clopper_pearson(weights[passed], weights[~passed], cl=0.9).contains(0.3)
        naive += clopper_pearson(round(200 * weights[passed].sum() / weights.sum()), 200, cl=0.9).contains(0.3)
    floor = 0.9 - 3 * np.sqrt(0.9 * 0.1 / trials)
    assert naive / trials < floor < weighted / trials


def test_a_negative_weighted_fraction_is_refused():
    with pytest.raises(InputError, match="no fraction"):
        weighted_clopper_pearson([-1.0], [2.0, 3.0])


@pytest.mark.parametrize(("positive", "negative"), [(9, 1), (0, 7), (50, 50), (5100, 4900)])
def test_sign_test_agrees_with_scipy(positive, negative):
    result, oracle = sign_test(positive, negative, cl=0.95), stats.binomtest(positive, positive + negative)
    assert result.p_value == pytest.approx(oracle.pvalue)
    assert 2 * stats.norm.sf(result.significance) == pytest.approx(oracle.pvalue)
    assert (result.lower, result.upper) == pytest.approx(2 * np.array(oracle.proportion_ci(0.95)) - 1)


def test_significance_stays_finite_when_the_p_value_underflows():
    assert sign_test(525_000, 475_000).significance == pytest.approx(50, rel=1e-3)
