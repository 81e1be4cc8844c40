import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import expit, softmax
from sklearn.calibration import CalibratedClassifierCV, calibration_curve
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.naive_bayes import GaussianNB

from hepuq import HepuqWarning, InputError
from hepuq.uncertainty import Calibration, reliability

METHODS = ("temperature", "platt", "histogram", "isotonic", "centered_isotonic")
ODD_METHODS = tuple(method for method in METHODS if method != "platt")


def overconfident(n, seed=0, prior=0.0):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 1.5, n)
    return 2.5 * z, (rng.random(n) < expit(z + prior)) * 1, rng.uniform(0.2, 2, n)


@pytest.mark.parametrize("weighted", [False, True])
def test_isotonic_equals_scikit_learn(weighted):
    z, y, w = overconfident(800)
    p, w, new = np.round(expit(z), 2), w if weighted else None, np.linspace(0, 1, 301)
    theirs = IsotonicRegression(out_of_bounds="clip").fit(p, y, sample_weight=w).predict(new)
    assert Calibration.fit(p, y, w, kind="probability", method="isotonic")(new) == pytest.approx(theirs, abs=1e-12)


@pytest.mark.parametrize("method", ["temperature", "platt"])
def test_scaling_equals_logistic_and_linear_regression(method):
    z, y, w = overconfident(2000, prior=-1)
    intercept = method == "platt"
    logistic = LogisticRegression(C=1e12, tol=1e-10, fit_intercept=intercept).fit(z[:, None], y, sample_weight=w)
    ours = Calibration.fit(z, y, w, kind="logit", method=method)
    assert ours(z) == pytest.approx(logistic.predict_proba(z[:, None])[:, 1], abs=1e-6)
    linear = LinearRegression(fit_intercept=intercept).fit(z[:, None], y, sample_weight=w)
    assert Calibration.fit(z, y, w, kind="value", method=method)(z) == pytest.approx(linear.predict(z[:, None]))


@pytest.mark.parametrize("method", ["temperature", "isotonic"])
def test_three_classes_equal_scikit_learn(method):
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=1500)
    x = np.eye(3)[y] + rng.normal(size=(1500, 3))
    model = GaussianNB(var_smoothing=2).fit(x[:300], y[:300])
    theirs = CalibratedClassifierCV(FrozenEstimator(model), method=method).fit(x[300:], y[300:]).predict_proba(x)
    ours = Calibration.fit(model.predict_proba(x[300:]), y[300:], kind="probability", method=method)
    assert ours(model.predict_proba(x)) == pytest.approx(theirs, abs=1e-5)


def test_histogram_equals_the_quantile_calibration_curve():
    z, y, _ = overconfident(1000)
    observed, centres = calibration_curve(y, expit(z), n_bins=10, strategy="quantile")
    assert Calibration.fit(expit(z), y, kind="probability", method="histogram", bins=10)(centres) == pytest.approx(
        observed
    )


def test_only_an_intercept_corrects_a_class_prior():
    z, y, _ = overconfident(20000, prior=-1.5)
    new, labels, _ = overconfident(20000, seed=1, prior=-1.5)
    fits = {method: Calibration.fit(z, y, kind="logit", method=method) for method in ("temperature", "platt")}
    checks = {method: reliability(fit(new), labels) for method, fit in fits.items()}
    assert fits["platt"].temperature == pytest.approx(2.5, rel=0.05)
    assert checks["platt"].ece < 2 * checks["platt"].ece_chance
    assert checks["temperature"].ece > 10 * checks["temperature"].ece_chance


@pytest.mark.parametrize("method", METHODS)
def test_negative_weights_subtract(method):
    # Background with weight -1 cancels as much again with weight +1, so the signed truth is that of `overconfident`.
    z, y, _ = overconfident(40000)
    extra = np.random.default_rng(5).normal(1, 2, 12000)
    scores, labels = np.r_[z, extra, extra + 1e-3], np.r_[y, np.zeros(24000)]
    w = np.r_[np.ones(52000), -np.ones(12000)]
    probe = np.linspace(-3, 3, 13)

    def error(weights):
        calibration = Calibration.fit(scores, labels, weights, kind="logit", method=method, bins=40)
        return np.abs(calibration(probe) - expit(probe / 2.5)).mean()

    assert error(w) < 0.02
    assert error(w.clip(0)) > 0.04


@pytest.mark.parametrize("method", ODD_METHODS)
@given(seed=st.integers(0, 10**6), new=st.lists(st.floats(-50, 50), min_size=1, max_size=20))
def test_the_odd_map_is_exactly_odd(method, seed, new):
    rng = np.random.default_rng(seed)
    f = np.round(rng.normal(size=400), 1)
    w = np.where(rng.random(400) < 0.15, -1.0, 1.0)
    calibration = Calibration.fit(f, f + 0.3 + rng.normal(0, 0.3, 400), w, kind="odd", method=method)
    probe = np.r_[new, f, 0.0]
    assert np.array_equal(calibration(-probe), -calibration(probe))


@pytest.mark.parametrize("method", ["histogram", "isotonic"])
def test_rounding_noise_around_zero_is_not_lifted_onto_the_first_step(method):
    f = np.linspace(-1, 1, 200)
    calibration = Calibration.fit(f, np.sign(f) + f, kind="odd", method=method)
    assert calibration([1e-17, -1e-17]).tolist() == [0, 0]
    assert calibration([1e-3]) > 1


def test_centered_isotonic_keeps_the_order_where_isotonic_has_plateaus():
    rng = np.random.default_rng(2)
    f = rng.normal(size=3000)
    y, probe = np.tanh(f) + rng.normal(0, 3, 3000), np.linspace(-8, 8, 1001)
    assert (np.diff(Calibration.fit(f, y, kind="odd")(probe)) > 0).all()
    assert (np.diff(Calibration.fit(f, y, kind="value")(probe)) > 0).all()
    assert (np.diff(Calibration.fit(f, y > 0, kind="logit")(probe)) > 0).all()
    assert (np.diff(Calibration.fit(f, y, kind="odd", method="isotonic")(probe)) == 0).mean() > 0.5


@pytest.mark.parametrize("method", ["temperature", "isotonic", "centered_isotonic"])
def test_a_score_that_falls_with_its_target_warns(method):
    f = np.linspace(-1, 1, 200)
    with pytest.warns(HepuqWarning, match="does not rise"):
        Calibration.fit(f, -f, kind="odd", method=method)


@pytest.mark.parametrize(
    ("scores", "targets", "weights", "options", "message"),
    [
        ([1, 2], [1, 2], None, {"kind": "odd", "method": "platt"}, "intercept"),
        ([1, 2], [1, 2], None, {"kind": "value", "method": "isotonc"}, "Did you mean 'isotonic'"),
        ([1, np.nan], [1, 2], None, {"kind": "value"}, "1 NaN or infinite values, first in row 1"),
        ([1, 2], [1, 2], [1, -1], {"kind": "value"}, "weights sum to 0"),
        ([1, 2], [1], None, {"kind": "value"}, "1 rows for 2 events"),
        ([-1, 2], [0, 1], None, {"kind": "probability"}, "logits"),
        ([-1, 2], [-1, 1], None, {"kind": "logit"}, "label -1"),
        ([-1, 2], [1, 1], None, {"kind": "logit"}, "Class 0 has no weight"),
        ([-1, 2], [0, 1], None, {"kind": "logit", "method": "platt"}, "do not overlap"),
    ],
)
def test_bad_input_is_refused(scores, targets, weights, options, message):
    with pytest.raises(InputError, match=message):
        Calibration.fit(scores, targets, weights, **options)


def test_metrics_equal_scikit_learn():
    z, y, w = overconfident(3000)
    p = expit(z)
    ours, weighted = reliability(p, y), reliability(z, y, w, kind="logit")
    observed, predicted = calibration_curve(y, p, n_bins=15)
    assert ours.observed == pytest.approx(observed)
    assert ours.predicted == pytest.approx(predicted)
    assert ours.ece == pytest.approx(np.histogram(p, 15, (0, 1))[0] @ np.abs(observed - predicted) / 3000)
    assert ours.sharpness == pytest.approx(p.var())
    assert weighted.brier == pytest.approx(brier_score_loss(y, p, sample_weight=w))
    assert weighted.log_loss == pytest.approx(log_loss(y, p, sample_weight=w))
    three, labels = softmax(np.random.default_rng(0).normal(size=(3000, 3)), axis=1), np.arange(3000) % 3
    assert reliability(three, labels).brier == pytest.approx(brier_score_loss(labels, three))
    assert reliability(three, labels).log_loss == pytest.approx(log_loss(labels, three))


@pytest.mark.parametrize(("n", "kind"), [(100, "probability"), (1000, "probability"), (3000, "odd")])
def test_the_chance_level_is_the_mean_ece_of_a_perfect_model(n, kind):
    rng, checks = np.random.default_rng(n), []
    for _ in range(150):
        p, w = rng.random(n), np.where(rng.random(n) < 0.1 * (n > 100), -1.0, 1.0)
        y = p - 0.5 + rng.normal(0, p) if kind == "odd" else rng.random(n) < p
        checks.append(reliability(p - 0.5 * (kind == "odd"), y, w, kind=kind))
    ece = np.array([check.ece for check in checks])
    # Three standard errors, and 4% for the normal approximation.
    tolerance = 3 * ece.std() / np.sqrt(150) + 0.04 * ece.mean()
    assert np.mean([check.ece_chance for check in checks]) == pytest.approx(ece.mean(), abs=tolerance)
    assert np.mean([check.p_value < 0.05 for check in checks]) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 150)


def test_a_miscalibrated_score_is_far_above_chance():
    z, y, _ = overconfident(3000)
    assert reliability(z, y, kind="logit").p_value < 1e-10
    assert reliability([1.0] * 20, [1] * 19 + [0]).p_value == 0
