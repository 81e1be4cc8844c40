import numpy as np
import pytest
from scipy.stats import norm

from hepuq import InputError
from hepuq.symmetry import information

TRIALS, N = 300, 2000


def repeated(strength, negative=0.0):
    """Results on independent samples in which E[w_lin / w_sm | f] = strength x f, for a standard normal f."""
    rng, results = np.random.default_rng(0), []
    for _ in range(TRIALS):
        f, w = rng.normal(size=N), np.where(rng.random(N) < negative, -1.0, 1.0)
        results.append(information(f, w, w * rng.normal(strength * f)))
    return (np.array([getattr(result, key) for result in results]) for key in ("value", "error", "bias"))


@pytest.mark.parametrize("negative", [0.0, 0.1])
def test_value_and_error_match_the_gaussian_case(negative):
    levels = 1 - (np.arange(8, -1, -1) / 8) ** 2
    exact = 0.5**2 * np.sum((2 * np.diff(norm.pdf(norm.ppf((1 + levels) / 2)))) ** 2 / np.diff(levels))
    value, error, _ = repeated(0.5, negative)
    assert value.mean() == pytest.approx(exact, abs=4 * value.std() / np.sqrt(TRIALS))
    assert error.mean() / value.std() == pytest.approx(1, abs=4 / np.sqrt(2 * TRIALS))


def test_noise_carries_no_information_once_the_bias_is_subtracted():
    value, _, bias = repeated(0.0)
    standard_error = value.std() / np.sqrt(TRIALS)
    assert abs(value.mean()) < 4 * standard_error
    assert (value + bias).mean() > 20 * standard_error


def test_only_an_unfolded_histogram_sees_an_even_coefficient():
    f = np.random.default_rng(0).normal(size=50_000)
    ones, linear = np.ones_like(f), 0.1 * f**2
    assert information(f, ones, linear, parity="even").value == pytest.approx(0.03, rel=0.08)  # binning costs 3%
    assert abs(information(f, ones, linear).value) < 1e-4


def test_events_at_zero_dilute_no_other_bin():
    f = np.repeat([0.0, 1.0, -1.0], [9000, 500, 500])
    assert information(f, np.ones_like(f), f).value == pytest.approx((1000**2 - 1000) / 1000 / 10_000)


def test_unusable_weights_are_flagged_or_refused():
    assert not information([1.0, 2.0, 3.0], [5.0, 1.0, -1.0], [1.0, 1.0, 1.0]).valid
    with pytest.raises(InputError, match="finite"):
        information([np.nan], [1.0], [1.0])
