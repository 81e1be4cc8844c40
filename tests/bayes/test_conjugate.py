import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import integrate, stats

from hepuq import HepuqWarning, InputError
from hepuq.bayes import Beta, Gamma

SIX_DIGITS = {"abs": 5e-7}


def test_nine_of_twelve_and_then_three_of_five():
    first = Beta().update(9, 12)
    assert first == Beta(10, 4)
    assert first.update(3, 5) == Beta().update([9, 3], [12, 5]) == Beta(13, 6)


def test_summaries_of_beta_10_4():
    beta = Beta(10, 4)
    assert (beta.mean, beta.median, beta.mode) == pytest.approx((0.714286, 0.724724, 0.75), **SIX_DIGITS)
    assert beta.probability(above=0.5) == pytest.approx(0.953857, **SIX_DIGITS)
    assert beta.interval(0.9) == pytest.approx((0.505350, 0.887334), **SIX_DIGITS)
    assert beta.interval(0.9, kind="highest_density") == pytest.approx((0.530550, 0.905604), **SIX_DIGITS)
    assert beta.asymmetry(0.9) == pytest.approx((0.010700, 0.774668), abs=1e-6)
    assert beta.predict(7).sf(4) == pytest.approx(0.664087, **SIX_DIGITS)


def test_comparison_of_two_efficiencies():
    assert Beta(10, 4).exceeds(Beta(7, 5)) == pytest.approx(0.765289, **SIX_DIGITS)
    assert Beta(7, 5).exceeds(Beta(10, 4)) == pytest.approx(1 - 0.765289, **SIX_DIGITS)


def test_comparison_of_a_sharp_with_a_vague_efficiency():
    assert Beta().exceeds(Beta(9.99e8, 1e6)) == pytest.approx(1e-3, rel=1e-4)


def test_comparison_of_two_rates_is_a_beta_probability():
    assert Gamma(8, 2).exceeds(Gamma(3, 1)) == pytest.approx(stats.beta.sf(2 / 3, 8, 3), abs=1e-7)


def test_the_densest_interval_reaches_the_boundary_when_the_mode_does():
    assert Beta().update(0, 10).interval(0.9, kind="highest_density") == pytest.approx((0, 1 - 0.1 ** (1 / 11)))
    assert Beta().update(10, 10).interval(0.9, kind="highest_density")[1] == 1
    assert Gamma().update(0).interval(0.9, kind="highest_density") == pytest.approx((0, np.log(10)))


@pytest.mark.parametrize(("a", "b", "mode"), [(1, 3, 0), (3, 1, 1), (0.5, 1, 0), (1, 0.5, 1), (1, 1, np.nan)])
def test_modes_at_the_boundary(a, b, mode):
    assert Beta(a, b).mode == pytest.approx(mode, nan_ok=True)


@given(st.floats(1.5, 1e4), st.floats(0.3, 0.99))
def test_the_densest_interval_has_equal_density_at_its_ends(shape, cl):
    lower, upper = Gamma(shape, 3).interval(cl, kind="highest_density")
    exact = stats.gamma(shape, scale=1 / 3)
    assert exact.cdf(upper) - exact.cdf(lower) == pytest.approx(cl)
    assert exact.pdf(lower) == pytest.approx(exact.pdf(upper), rel=1e-3)


@given(st.sampled_from([Beta, Gamma]), st.floats(1e-4, 0.9), st.floats(1e-3, 0.09), st.sampled_from([0.05, 0.5]))
def test_a_prior_has_the_stated_quantiles(family, low, gap, p):
    assert family.from_quantiles({p: low, 0.95: low + gap}).cdf([low, low + gap]) == pytest.approx([p, 0.95], abs=1e-7)


def test_a_prior_has_the_stated_mean():
    beta, gamma = Beta.from_mean(0.8, 0.05), Gamma.from_mean(3, 2)
    assert stats.beta.stats(beta.a, beta.b) == pytest.approx((0.8, 0.05**2))
    assert stats.gamma.stats(gamma.shape, scale=1 / gamma.rate) == pytest.approx((3, 4))
    assert (beta.std, gamma.mean, gamma.std) == pytest.approx((0.05, 3, 2))


def test_gamma_update_and_prediction_match_integration():
    def joint(rate):
        return stats.gamma.pdf(rate, 2, scale=2) * stats.poisson.pmf(7, 3 * rate) * stats.poisson.pmf(1, rate)

    def average(function):
        return integrate.quad(lambda r: function(r) * joint(r), 0, 30)[0] / integrate.quad(joint, 0, 30)[0]

    rate = Gamma(2, 0.5).update([7, 1], exposure=[3, 1])
    assert rate.mean == pytest.approx(average(lambda r: r))
    assert rate.mode == pytest.approx(2.0)
    assert rate.predict(2.5).pmf(4) == pytest.approx(average(lambda r: stats.poisson.pmf(4, 2.5 * r)))


def test_bayes_factor_of_a_symmetric_count_against_a_flat_prior():
    assert Beta().bayes_factor(0.5, 9, 12) == pytest.approx(13 * 220 / 4096)


def test_equal_weights_amount_to_counting():
    efficiency = Beta().update_weighted([True] * 9 + [False] * 3, np.full(12, 250.0))
    assert (efficiency.a, efficiency.b, efficiency.pseudo) == (pytest.approx(10), pytest.approx(4), False)


def test_signed_weights_are_rescaled_to_their_effective_number_and_say_so():
    efficiency = Beta().update_weighted([1, 1, 1, 0], [3.0, 2.0, -1.0, 1.0])
    effective = 25 / 15
    assert (efficiency.a, efficiency.b) == pytest.approx((1 + 0.8 * effective, 1 + 0.2 * effective))
    assert efficiency.pseudo and efficiency.update(1, 2).pseudo


def test_a_negative_sum_of_weights_warns():
    with pytest.warns(HepuqWarning, match="Negative weights"):
        assert Beta().update_weighted([1, 0, 0], [-1.0, 1.0, 1.0]).a == 1


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: Beta().update(12, 9), "swapped"),
        (lambda: Beta().update(2.5, 9), "update_weighted"),
        (lambda: Beta(0, 1), "positive"),
        (lambda: Beta(2, 2).interval(95), "0.95"),
        (lambda: Beta(0.5, 0.5).interval(kind="highest_density"), "U-shaped"),
        (lambda: Beta.from_mean(0.9, 0.4), "deviation"),
        (lambda: Beta.from_quantiles({0.1: 0.8, 0.9: 0.7}), "rise"),
        (lambda: Gamma().mean, "Update it"),
        (lambda: Gamma().update(3, exposure=0), "positive"),
    ],
)
def test_mistakes_are_explained(mistake, remedy):
    with pytest.raises(InputError, match=remedy):
        mistake()
