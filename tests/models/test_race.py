import math

import numpy as np
import pytest

from hepuq.core import jsonable
from hepuq.models import Setting, TrialResult, Tuning, race
from hepuq.report import race_tables

START = Setting(3e-3, 0.1, 4)


def raced(final=None, gain=lambda setting: 1.0, most_epochs=4, course=(1, 2, 3, 4)):
    """A race of three seeds, whose information grows linearly with the steps and with the logarithm of the events.

    `final` has the information that each seed ends with for some entries. The others end with 8.
    """

    def result(trial):
        end = (final or {}).get(trial.entry.name, [8.0] * 3)[trial.seed]
        return TrialResult(
            events=round(6400 * trial.fraction),
            step=[10, 20, 30, 40],
            seconds=[1.0, 2.0, 3.0, 4.0],
            cpu_seconds=[1.0, 2.0, 3.0, 4.0],
            validation_loss=[9 - gain(trial.setting)] * 4,
            gain=gain(trial.setting),
            information_so_far=[end * n / 4 for n in course],
            information=end * (1 + math.log(trial.fraction, 256)),
            information_error=0.5,
            asymmetry_step=[10, 40],
            asymmetry=[0.3, -0.4],
            asymmetry_error=0.01,
        )

    return race(lambda trials, label: map(result, trials), Tuning(START, most_epochs, noise=0.01), 0, [0, 1, 2])


def test_costs_are_interpolated_and_have_errors_over_seeds():
    found = raced({"unconstrained": [4.0, 5.0, 8.0]})
    low, middle, high = found.entries[0].levels
    assert (low.information, middle.information, high.information) == (2, 4, 6)
    assert (middle.iterations.mean, middle.iterations.error) == pytest.approx((92 / 3, 5.812), abs=1e-3)  # 40, 32, 20
    assert (middle.events.low, middle.events.high) == pytest.approx((400, 6400))
    assert jsonable(high.iterations) == {"median": None, "low": 30, "high": None, "mean": None, "error": None}
    _, levels, ratios = race_tables(found)
    assert levels.rows[2 * len(found.entries)][2] == "not with every seed"
    assert ratios.rows[0][2:5] == ["1.41 ± 0.3", "4.0e+00", "0.652 ± 0.12"]


def test_a_level_that_is_lost_again_has_not_been_reached():
    assert [level.iterations.mean for level in raced(course=(4, 0, 2, 4)).entries[0].levels] == [25, 30, 35]


def test_a_training_that_diverged_reaches_no_level():
    assert raced(course=()).entries[0].levels[0].iterations.low == math.inf


def test_the_false_asymmetry_of_the_trained_network_is_told_from_that_on_the_way():
    assert race_tables(raced())[0].rows[0][-2:] == ["40.00% ± 0.00%", "35.36% ± 0.00%"]


@pytest.mark.parametrize("best", [1e-4, 0.25])
def test_a_search_that_ends_on_its_edge_is_widened(best):
    entry = raced(gain=lambda setting: 1 / (1 + math.log(setting.learning_rate / best) ** 2)).entries[0]
    rates = [trial["learning_rate"] for trial in entry.search]
    assert rates[0] < entry.learning_rate < rates[-1]
    assert entry.learning_rate == pytest.approx(best, rel=0.2)


@pytest.mark.parametrize(("most_epochs", "epochs", "converged"), [(1000, 64, True), (32, 32, False), (8, 8, False)])
def test_an_entry_is_trained_past_a_plateau_until_it_stops_improving(most_epochs, epochs, converged):
    found = raced(gain=lambda setting: 0 if setting.epochs < 16 else min(setting.epochs, 64), most_epochs=most_epochs)
    assert (found.entries[0].epochs, found.entries[0].converged, not found.warnings) == (epochs, converged, converged)


def test_a_training_is_shortened_again_where_a_better_decay_needs_fewer_epochs():
    def gain(setting):
        return setting.epochs / 1000 if setting.weight_decay > 0.05 else min(setting.epochs, 32)

    entry = raced(gain=gain, most_epochs=400).entries[0]
    assert (entry.epochs, entry.converged) == (32, True)


@pytest.mark.parametrize("seed", range(20))
def test_the_climb_ends_however_noisy_the_gains_are(seed):
    rng, gains, tuning = np.random.default_rng(seed), {}, Tuning(START, 100)
    while untried := tuning.climb(gains)[1]:
        gains |= {setting: setting.epochs**0.03 * rng.normal(1, 0.02) for setting in untried}
    assert gains[tuning.climb(gains)[0]] >= gains[START]


def test_on_a_plateau_the_rate_does_not_follow_the_noise():
    def gain(setting):
        learns = setting.epochs >= 16 and setting.learning_rate < 0.005
        return setting.learning_rate * 100 if learns else -1e-5 / setting.learning_rate

    assert raced(gain=gain, most_epochs=16).entries[0].learning_rate == START.learning_rate


def test_the_baseline_is_doubted_only_if_its_median_seed_has_learnt_nothing():
    assert not raced({"unconstrained": [0.0, 4.0, 5.0]}, most_epochs=8).warnings
    assert "learnt nothing" in raced({"unconstrained": [0.0, 1.0, 5.0]}, most_epochs=8).warnings[0]
