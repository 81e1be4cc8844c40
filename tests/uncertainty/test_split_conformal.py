import math
from fractions import Fraction

import numpy as np
import pytest
from crepes import ConformalClassifier, ConformalRegressor
from crepes.extras import hinge, margin
from hypothesis import given, strategies as st
from mapie.classification import SplitConformalClassifier
from mapie.conformity_scores import GammaConformityScore
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor

from hepuq import HepuqWarning, InputError
from hepuq.uncertainty import ConformalIntervals, ConformalSets, DensityRatio


def regression(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 3, (n, 1))
    return x, 10 * x[:, 0] + rng.normal(0, x[:, 0] ** 2)


def classification(n, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    return np.eye(3)[y] + rng.normal(0, 0.8, (n, 3)), y


def bounds(intervals):
    return np.column_stack([intervals.lower, intervals.upper])


def half_width(scores, weights=None, **options):
    return ConformalIntervals.fit(np.zeros(len(scores)), scores, weights, **options)([0.0]).upper.item()


@pytest.mark.parametrize("score", ["absolute", "relative"])
def test_intervals_equal_mapie(score):
    model, (x, y), (new, _) = LinearRegression().fit(*regression(200, 0)), regression(333, 1), regression(50, 2)
    their_score = GammaConformityScore() if score == "relative" else "absolute"
    theirs = SplitConformalRegressor(model, 0.9, their_score).conformalize(x, y)
    ours = ConformalIntervals.fit(model.predict(x), y, score=score)
    if score == "absolute":
        assert bounds(ours(model.predict(new))) == pytest.approx(theirs.predict_interval(new)[1][:, :, 0])
    else:  # MAPIE keeps the sign of this score and bounds each tail alone
        threshold = np.sort(np.abs(theirs.conformity_scores))[math.ceil(334 * 0.9) - 1]
        assert ours(model.predict(new)).upper == pytest.approx(model.predict(new) * (1 + threshold))


def test_cqr_equals_mapie():
    models = [QuantileRegressor(quantile=q, alpha=0).fit(*regression(200, 0)) for q in (0.05, 0.95, 0.5)]
    (x, y), (new, _) = regression(333, 1), regression(50, 2)
    theirs = ConformalizedQuantileRegressor(models, 0.9, prefit=True).conformalize(x, y)

    def band(inputs):
        return np.column_stack([model.predict(inputs) for model in models[:2]])

    ours = ConformalIntervals.fit(band(x), y, score="quantile")(band(new))
    assert bounds(ours) == pytest.approx(theirs.predict_interval(new, symmetric_correction=True)[1][:, :, 0])


def test_normalized_mondrian_intervals_equal_crepes():
    (x, y), (new, _) = regression(777, 1), regression(50, 2)
    x, new = x[:, 0], new[:, 0]
    theirs = ConformalRegressor().fit(y - 10 * x, sigmas=x, bins=x > 2)
    ours = ConformalIntervals.fit(10 * x, y, score="normalized", scale=x, categories=x > 2)
    expected = theirs.predict_int(10 * new, sigmas=new, bins=new > 2, confidence=0.9)
    assert bounds(ours(10 * new, scale=new, categories=new > 2)) == pytest.approx(expected)


@pytest.mark.parametrize(("score", "their_score"), [("hinge", hinge), ("margin", margin)])
def test_sets_equal_crepes(score, their_score):
    model, (x, y), (new, _) = (
        LogisticRegression().fit(*classification(200, 0)),
        classification(777, 1),
        classification(300, 2),
    )
    p, p_new, classes = model.predict_proba(x), model.predict_proba(new), np.arange(3)
    alphas, options = their_score(p, classes, y), {"confidence": 0.9, "smoothing": False}
    theirs = ConformalClassifier().fit(alphas).predict_set(their_score(p_new), **options)
    assert np.array_equal(ConformalSets.fit(p, y, score=score)(p_new).members, theirs)
    by_class = ConformalClassifier().fit(alphas, bins=y)
    theirs = [by_class.predict_set(their_score(p_new), bins=np.full(300, k), **options)[:, k] for k in classes]
    assert np.array_equal(ConformalSets.fit(p, y, score=score, by_class=True)(p_new).members, np.transpose(theirs))


def test_sets_equal_mapie():
    model, (x, y), (new, _) = (
        LogisticRegression().fit(*classification(200, 0)),
        classification(779, 1),
        classification(300, 2),
    )
    theirs = SplitConformalClassifier(model, 0.9).conformalize(x, y)
    assert np.array_equal(
        ConformalSets.fit(model.predict_proba(x), y)(model.predict_proba(new)).members,
        theirs.predict_set(new)[1][:, :, 0],
    )


def test_adaptive_sets_cover_exactly_with_noise_and_are_never_empty_without():
    rng = np.random.default_rng(0)
    p = rng.dirichlet([0.4] * 3, 40000)
    y, noise = (rng.random((40000, 1)) > p.cumsum(axis=1)).sum(axis=1), rng.random(40000)
    sets = ConformalSets.fit(p[::2], y[::2], score="adaptive", noise=noise[::2])(p[1::2], noise=noise[1::2])
    for group in (p[1::2].max(axis=1) > 0.8, p[1::2].max(axis=1) <= 0.8):
        assert abs(sets.covers(y[1::2])[group].mean() - 0.9) < 3 * np.sqrt(0.09 / group.sum() + 0.09 / 20000)
    plain = ConformalSets.fit(p[::2], y[::2], score="adaptive")(p[1::2])
    assert plain.size_fractions()[0] == 0 < sets.size_fractions()[0]


@pytest.mark.filterwarnings("ignore:Too few calibration events")
@given(n=st.integers(1, 300), percent=st.integers(1, 99), weight=st.sampled_from([1.0, 0.1, 7e-5]))
def test_the_threshold_is_the_kth_smallest_score(n, percent, weight):
    k = math.ceil((n + 1) * Fraction(percent, 100))
    assert half_width(np.arange(1, n + 1), np.full(n, weight), cl=1 - (100 - percent) / 100) == (
        k if k <= n else np.inf
    )


def test_the_rank_survives_float_rounding_and_the_threshold_is_inclusive():
    assert half_width(np.arange(1, 100), cl=1 - 0.45) == half_width(np.arange(1, 100), cl=0.55) == 55
    assert ConformalIntervals.fit(np.zeros(20), np.ones(20))([0.0]).covers([1.0]).all()


def test_too_few_events_and_unseen_categories_give_infinite_intervals():
    with pytest.warns(HepuqWarning, match="Too few"):
        assert half_width(np.arange(8)) == np.inf
    conformal = ConformalIntervals.fit(np.zeros(20), np.ones(20), categories=["ee"] * 20)
    with pytest.warns(HepuqWarning, match="category 'mumu'"):
        assert conformal([0.0, 0.0], categories=["ee", "mumu"]).upper.tolist() == [1, np.inf]


def test_a_new_event_weighs_the_bound_and_sits_at_infinity():
    scores, w = [1, 2, 3, 4], [4, 3, 2, 1]
    assert half_width(scores, w, cl=0.5) == 2  # 7 of 14
    assert half_width(scores, w, cl=0.5, weight_bound=8) == 3  # 9 of 18
    with pytest.raises(InputError, match="below the calibration weight"):
        half_width(scores, w, cl=0.5, weight_bound=1)


def test_a_signed_distribution_is_cut_at_its_last_crossing():
    assert half_width([1, 2, 3, 4, 5, 6], [1, 1, -1, 1, 1, 1], cl=0.4) == 4


def test_coverage_over_splits_follows_its_beta_law():
    rng, n, k = np.random.default_rng(0), 40, 37
    coverages = [half_width(rng.random(n)) for _ in range(1500)]  # a uniform score's threshold is its coverage
    assert stats.kstest(coverages, stats.beta(k, n + 1 - k).cdf).pvalue > 0.003
    uncorrected = np.quantile(rng.random((1500, n)), 0.9, axis=1, method="inverted_cdf")
    assert stats.kstest(uncorrected, stats.beta(k, n + 1 - k).cdf).pvalue < 1e-10


@pytest.mark.parametrize(("treat", "covers"), [(np.positive, True), (np.abs, False), (lambda w: w.clip(0), False)])
def test_coverage_with_negative_weights_that_depend_on_the_score(treat, covers):
    # A fifth of the events have weight -1, mostly at small scores. They cancel as many positive ones, so the physical
    # scores are exactly half-normal.
    rng, coverages = np.random.default_rng(0), []
    for _ in range(40):
        scores = np.abs(np.r_[rng.normal(size=3000), rng.normal(0, 0.5, 2000)])
        coverages.append(2 * stats.norm.cdf(half_width(scores, treat(np.r_[np.ones(4000), -np.ones(1000)]))) - 1)
    pull = (np.mean(coverages) - 0.9) / stats.sem(coverages)
    assert abs(pull) < 3 if covers else pull < -10


def test_each_result_names_its_guarantee():
    y = np.arange(100.0)
    kinds = [ConformalIntervals.fit(y * 0, y, w)([0]).guarantee for w in (None, 1 + y, np.where(y % 5, 1, -1))]
    assert [guarantee.kind for guarantee in kinds] == ["finite_sample", "finite_sample", "asymptotic"]
    assert "exceed 100" in str(kinds[1])


def test_weighted_conformal_regains_coverage_under_covariate_shift():
    rng, n = np.random.default_rng(0), 20000
    ratio = DensityRatio.fit(rng.normal(size=n), rng.normal(0.8, 1, n))
    x, new = rng.normal(size=n), rng.normal(0.8, 1, n)
    y, y_new = rng.normal(0, np.exp(x / 2)), rng.normal(0, np.exp(new / 2))
    assert np.log(ratio([-1.0, 0.0, 2.0])) == pytest.approx(0.8 * np.array([-1, 0, 2]) - 0.32, abs=0.06)
    assert ratio.effective_fraction == pytest.approx(np.exp(-0.64), rel=0.1)
    error = np.sqrt(0.09 / n + 0.09 * 4 / n)  # the uncovered events are those of large weight
    weighted = ConformalIntervals.fit(0 * x, y, ratio=ratio(x))(0 * new, ratio=ratio(new))
    assert abs(weighted.covers(y_new).mean() - 0.9) < 3 * error
    assert ConformalIntervals.fit(0 * x, y)(0 * new).covers(y_new).mean() < 0.9 - 10 * error


def test_the_density_ratio_honours_signed_weights():
    rng = np.random.default_rng(1)
    source = np.r_[rng.normal(size=20000), rng.normal(1, 0.5, 8000)]
    w, probe = np.r_[np.ones(24000), -np.ones(4000)], [-1.0, 0.0, 1.0]
    assert DensityRatio.fit(source, rng.normal(size=20000), w)(probe) == pytest.approx(1, abs=0.06)
    assert DensityRatio.fit(source, rng.normal(size=20000), np.abs(w))(probe) != pytest.approx(1, abs=0.15)


def test_quantile_intervals_never_cross_and_mirror_exactly():
    conformal = ConformalIntervals.fit(np.tile([-5.0, 5.0], (20, 1)), np.zeros(20), score="quantile")
    band = np.array([[0.3, 1.1], [20.0, -7.0]])
    intervals, mirrored = conformal(band), conformal(-band[:, ::-1])
    assert bounds(intervals) == pytest.approx(np.array([[0.7, 0.7], [-2, 15]]))
    assert np.array_equal(intervals.lower, -mirrored.upper)


@pytest.mark.parametrize(
    ("fit", "call", "message"),
    [
        ({"cl": 90}, {}, "between 0 and 1"),
        ({"score": "normalized"}, {}, "Pass `scale`"),
        ({"score": "relative"}, {}, "prediction of zero"),
        ({"score": "quantile"}, {}, "a low and a high quantile"),
        ({"categories": [1] * 20}, {}, "Pass `categories` both"),
        ({}, {"ratio": [1]}, "Pass `ratio` both"),
        ({"ratio": [-1] * 20}, {}, "cannot be negative"),
    ],
)
def test_bad_input_is_refused(fit, call, message):
    with pytest.raises(InputError, match=message):
        ConformalIntervals.fit(np.zeros(20), np.ones(20), **fit)([0.0], **call)
