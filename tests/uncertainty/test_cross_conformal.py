import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st
from mapie.classification import CrossConformalClassifier
from mapie.regression import CrossConformalRegressor
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import LeaveOneOut, PredefinedSplit

from hepuq import InputError
from hepuq.uncertainty import CrossConformal, full_conformal, refit_intervals


def least_squares(x, y, w):
    coefficients = np.linalg.lstsq(x * np.sqrt(w)[:, None], y * np.sqrt(w))[0]
    return lambda new: new @ coefficients


def linear_sample(n, features, rng):
    x = rng.normal(size=(n, features))
    return x, x.sum(axis=1) / np.sqrt(features) + rng.normal(size=n)


def column_models(count):
    return [lambda x, k=k: x[:, k] for k in range(count)]


@pytest.mark.parametrize(
    ("method", "theirs"),
    [("cv+", "plus"), ("jackknife+", "plus"), ("jackknife-minmax", "minmax"), ("jackknife", "base")],
)
def test_intervals_equal_mapie(method, theirs):
    rng = np.random.default_rng(0)
    (x, y), (new, _) = linear_sample(45, 4, rng), linear_sample(30, 4, rng)
    cv = PredefinedSplit(np.random.default_rng(7).permutation(45) % 5) if method == "cv+" else LeaveOneOut()
    peer = CrossConformalRegressor(LinearRegression(fit_intercept=False), 0.9, method=theirs, cv=cv)
    peer.fit_conformalize(x, y)
    expected = peer.predict_interval(new, aggregate_point_predictions=None)[1][:, :, 0]
    ours = refit_intervals(least_squares, x, y, new, method=method, folds=5, seed=7)
    assert np.column_stack([ours.lower, ours.upper]) == pytest.approx(expected, abs=1e-10)


def test_cross_conformal_sets_equal_mapie():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=500)
    x = np.eye(3)[y] + rng.normal(0, 0.7, (500, 3))
    # MAPIE keeps a class when alpha (n - 1) scores are as large, and we when more than alpha (n + 1) - 1 are. The two
    # coincide unless alpha (n - 1) lies just above a whole number.
    x, new, y, folds = x[:205], x[205:], y[:205], np.arange(205) % 5
    peer = CrossConformalClassifier(LogisticRegression(), 0.8, cv=PredefinedSplit(folds)).fit_conformalize(x, y)
    models = [LogisticRegression().fit(x[folds != k], y[folds != k]).predict_proba for k in range(5)]
    held_out = np.array([models[k](x[[i]])[0] for i, k in enumerate(folds)])
    ours = CrossConformal.fit(held_out, y, folds=folds, cl=0.8, score="hinge").sets(models, new)
    assert np.array_equal(ours.members, peer.predict_set(new, agg_scores="crossval")[1][:, :, 0])


@given(seed=st.integers(0, 10**6), count=st.integers(2, 7), digits=st.sampled_from([0, 1, 12]), weighted=st.booleans())
def test_cv_plus_equals_sorting_the_whole_matrix(seed, count, digits, weighted):
    rng, n = np.random.default_rng(seed), 61
    residuals, folds = np.round(rng.exponential(size=n), digits), np.arange(n) % count
    w = rng.uniform(0.5, 2, n) if weighted else np.ones(n)
    predictions = np.round(rng.normal(0, 2, (20, count)), digits)
    cross = CrossConformal.fit(np.zeros(n), residuals, w, folds=folds, cl=0.8)
    ours = cross.intervals(column_models(count), predictions)
    for sign, bound in ((1, ours.upper), (-1, -ours.lower)):
        sums = np.column_stack([sign * predictions[:, folds] + residuals, np.full(20, np.inf)])
        expected = np.quantile(sums, 0.8, axis=1, weights=np.append(w, w.max()), method="inverted_cdf")
        assert bound == pytest.approx(expected, abs=1e-12)
    candidates = np.linspace(-9, 9, 50)
    inside = (ours.lower[:, None] - 1e-9 <= candidates) & (candidates <= ours.upper[:, None] + 1e-9)
    members = cross.sets(column_models(count), predictions, candidates=candidates).members
    assert members.any() and not (members & ~inside).any()


def test_cv_plus_builds_no_matrix_of_all_pairs():
    rng, n = np.random.default_rng(0), 20000
    cross = CrossConformal.fit(np.zeros(n), rng.normal(size=n), folds=np.arange(n) % 5)
    predictions = rng.normal(size=(n, 5))
    tracemalloc.start()
    cross.intervals(column_models(5), predictions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * n * 8 / 100


def test_cv_plus_with_negative_weights_covers_the_signed_distribution():
    rng = np.random.default_rng(0)
    y, w = np.r_[rng.normal(size=30000), rng.normal(0, 0.5, 20000)], np.r_[np.ones(40000), -np.ones(10000)]
    cross = CrossConformal.fit(0 * y, y, w, folds=np.arange(50000) % 2)
    intervals = cross.intervals(column_models(2), [[-0.01, 0.01]])
    assert 2 * stats.norm.cdf(intervals.upper.item()) - 1 == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / 18000))
    assert intervals.guarantee.kind == "asymptotic"


def test_the_baselines_fail_where_training_is_unstable_and_the_others_hold():
    # Least squares with as many features as events: the example of Barber et al.
    rng, methods = np.random.default_rng(0), ("naive", "jackknife", "jackknife+", "jackknife-minmax", "cv+")
    covered = {method: [] for method in methods}
    for _ in range(40):
        (x, y), (new, truth) = linear_sample(20, 20, rng), linear_sample(50, 20, rng)
        results = {method: refit_intervals(least_squares, x, y, new, method=method, folds=5) for method in methods}
        for method, intervals in results.items():
            covered[method].append(intervals.covers(truth).mean())
    for method, values in covered.items():
        promise = results[method].guarantee.coverage
        assert (promise is None) == (np.mean(values) < 0.9 - 3 * stats.sem(values)), method
    assert [results[m].guarantee.coverage for m in methods[2:]] == pytest.approx([0.8, 0.9, 0.8 - np.sqrt(0.1)])


def test_full_conformal_covers_k_of_n_plus_one_events_exactly():
    # Leaving out each of n + 1 events in turn ranks the same residuals, so exactly k of them are covered.
    x, y = linear_sample(20, 12, np.random.default_rng(0))
    covered = [
        full_conformal(least_squares, np.delete(x, i, 0), np.delete(y, i), x[[i]], candidates=y[[i]], cl=0.8)
        for i in range(20)
    ]
    assert sum(sets.members.item() for sets in covered) == 16
    far = full_conformal(least_squares, x[:, :1], y, x[:1, :1], candidates=[-99, 0, 99])
    assert far.members.tolist() == [[False, True, False]]


def test_mismatched_folds_are_refused():
    with pytest.raises(InputError, match="none left out"):
        CrossConformal.fit([0, 0], [1, 1], folds=[1, 2])
    with pytest.raises(InputError, match="3 models for 2 folds"):
        CrossConformal.fit([0, 0], [1, 1], folds=[0, 1]).intervals(column_models(3), np.zeros((1, 3)))
    with pytest.raises(InputError, match="cannot fill 10 folds"):
        refit_intervals(least_squares, np.ones((5, 1)), np.ones(5), np.ones((1, 1)))
