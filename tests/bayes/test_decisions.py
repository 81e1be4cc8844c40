import numpy as np
import pytest
from scipy import special, stats

from hepuq import InputError
from hepuq.bayes import Beta, Gamma, bayes_rule, combine, decide, expected_utility, shift_prior


def binary(p):
    return np.stack([1 - np.asarray(p), p], axis=-1)


def exact_posterior(x, prior):
    """For independent features that are Normal(0, 1) in class 0 and Normal(1, 1) in class 1."""
    return binary(special.expit((x - 0.5).sum(axis=-1) + special.logit(prior)))


@pytest.mark.parametrize(("prior", "posterior"), [(0.001, 0.090164), (0.01, 0.5), (0.1, 0.916667)])
def test_a_positive_result_of_a_99_percent_test(prior, posterior):
    assert bayes_rule([prior, 1 - prior], [0.99, 0.01])[0] == pytest.approx(posterior, abs=5e-7)
    shifted = shift_prior([0.99, 0.01], trained=[0.5, 0.5], actual=[prior, 1 - prior])
    assert shifted[0] == pytest.approx(posterior, abs=5e-7)


def test_when_a_miss_costs_1000_false_alarms_act_above_one_in_1001():
    decision = decide(binary(np.array([1 - 1e-9, 1 + 1e-9]) / 1001), [[0, 1000], [1, 0]])
    assert decision.action.tolist() == [0, 1]
    assert decision.expected_loss == pytest.approx(1000 / 1001)


def test_rejection_follows_chows_rule():
    decision = decide(binary([0.05, 0.19, 0.21, 0.79, 0.81]), 1 - np.eye(2), reject=0.2)
    assert decision.rejected.tolist() == [False, False, True, True, False]
    assert decision.expected_loss == pytest.approx([0.05, 0.19, 0.2, 0.2, 0.19])


def test_the_second_of_two_options_has_the_larger_expected_utility():
    assert expected_utility(Beta(10, 4), lambda theta: 0.8 * theta) == pytest.approx(4 / 7)
    assert expected_utility(Beta(7, 5), lambda theta: 0.2 + 0.8 * theta) == pytest.approx(2 / 3)


def test_risk_aversion_follows_the_moment_generating_function_and_prefers_the_surer_option():
    gamble, sure = Gamma.from_mean(10, 5), Gamma.from_mean(9, 0.5)
    assert expected_utility(gamble, lambda x: x, risk_aversion=0.4) == pytest.approx(4 * np.log(2) / 0.4)
    assert expected_utility(sure, lambda x: x, risk_aversion=0.4) > 8.9


def test_utility_over_posterior_draws():
    draws = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000, 3, 2)
    assert expected_utility(draws, lambda x: x, risk_aversion=0.25) == pytest.approx(3 - 0.25 * 4 / 2, abs=1e-3)


def test_shifting_the_prior_and_multiplying_evidence_recover_the_exact_posterior():
    x = np.random.default_rng(1).normal(size=(50, 3))
    shifted = shift_prior(exact_posterior(x, 0.3), trained=[0.7, 0.3], actual=[0.99, 0.01])
    assert shifted == pytest.approx(exact_posterior(x, 0.01))
    members = [exact_posterior(x[:, [i]], 0.3) for i in range(3)]
    assert combine(members, rule="product", prior=[0.7, 0.3]) == pytest.approx(exact_posterior(x, 0.3))
    assert combine([[0.2, 0.8], [0.6, 0.4]]) == pytest.approx([0.4, 0.6])


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: decide([0.2, 0.9, 0.4], np.eye(2)), "binary score"),
        (lambda: decide([0.2, 0.8], np.eye(3)), "one column"),
        (lambda: shift_prior([0.2, 0.8], trained=[1, 0], actual=[0.5, 0.5]), "positive fraction"),
        (lambda: combine([[1, 0], [0, 1]], rule="product", prior=[0.5, 0.5]), "ruled out"),
        (lambda: combine([[1, 0]], rule="product"), "prior"),
        (lambda: expected_utility(Beta(), lambda x: x, risk_aversion=-1), "positive"),
    ],
)
def test_mistakes_are_explained(mistake, remedy):
    with pytest.raises(InputError, match=remedy):
        mistake()
