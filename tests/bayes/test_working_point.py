import numpy as np
import pytest
from scipy import special, stats

from hepuq import InputError
from hepuq.bayes import working_point


def simulate(rng, events, *, signal=100.0, background=10_000.0):
    """Scores that are Normal(2, 1) for signal and Normal(0, 1) for background, weighted to the given yields."""
    is_signal = np.arange(2 * events) < events
    return rng.normal(2.0 * is_signal), is_signal, np.where(is_signal, signal, background) / events


def true_yields(threshold):
    return 100 * stats.norm.sf(threshold, 2), 10_000 * stats.norm.sf(threshold)


def test_with_ample_simulation_it_finds_the_true_optimum():
    s, b = true_yields(np.linspace(0, 5, 501))
    chosen = working_point(*simulate(np.random.default_rng(1), 100_000))
    chosen_s, chosen_b = true_yields(chosen.threshold)
    assert chosen_s / np.sqrt(chosen_s + chosen_b) > 0.99 * np.max(s / np.sqrt(s + b))
    assert chosen.signal_efficiency.mean == pytest.approx(chosen_s / 100, abs=4 * chosen.signal_efficiency.std)


def test_linear_costs_cut_at_the_likelihood_ratio():
    chosen = working_point(*simulate(np.random.default_rng(2), 100_000), utility=lambda s, b: 100 * s - b)
    assert chosen.threshold == pytest.approx(1.0, abs=0.1)


def test_a_cut_beyond_the_last_background_event_keeps_an_exponential_background():
    scores, is_signal = [0.0] * 10 + [1.0] * 400, [False] * 10 + [True] * 400
    chosen = working_point(scores, is_signal, [5.0] * 10 + [0.1] * 400, utility=lambda s, b: s / np.sqrt(b + 1))
    exact = 40 * np.sqrt(np.pi / 5) * special.erfcx(1 / np.sqrt(5))
    assert chosen.utility == pytest.approx(exact, rel=1e-4)
    assert 0 < chosen.threshold < 1


def test_a_coarsely_simulated_process_counts_even_when_none_of_it_passes():
    scores, process = [0.0] * 2 + [0.0, 1.0] * 500 + [1.0] * 100, ["coarse"] * 2 + ["fine"] * 1000 + ["signal"] * 100
    weights = [30.0] * 2 + [0.01] * 1000 + [10.0] * 100
    chosen = working_point(scores, np.equal(process, "signal"), weights, utility=lambda s, b: -b, processes=process)
    assert chosen.utility == pytest.approx(-(5 + 0.01 + 30), rel=1e-4)


def test_risk_aversion_loosens_a_cut_that_rests_on_few_events():
    events = simulate(np.random.default_rng(3), 400)
    neutral, averse = (working_point(*events, utility="discovery", risk_aversion=r) for r in (0, 20))
    assert averse.threshold < neutral.threshold
    assert averse.utility < neutral.utility


def test_negative_weights_cancel():
    scores, is_signal, weights = simulate(np.random.default_rng(4), 50_000)
    extra = np.full(2000, 3.0)
    with_pairs = working_point(
        np.r_[scores, extra], np.r_[is_signal, extra < 0], np.r_[weights, np.tile([0.2, -0.2], 1000)]
    )
    assert with_pairs.utility == pytest.approx(working_point(scores, is_signal, weights).utility, rel=0.02)


def test_a_useless_classifier_cuts_nothing():
    assert working_point([0.5] * 4, [0, 1, 0, 1]).threshold < 0.5


def test_one_class_is_refused():
    with pytest.raises(InputError, match="background events"):
        working_point([0.1, 0.2], [True, True])
