from hepuq.core import jsonable
from hepuq.models import TrialResult, race
from hepuq.report import race_tables

FAST, SLOW, NEVER = [1, 1, 1], [3, 2, 1], [3, 2, 2]


def raced(losses, information=(4.0, 4.0, 4.0)):
    """A race of three seeds. `losses` has the curve of each seed for some entries; the others are fast."""

    def result(trial):
        seconds = [1.0, 2.0, 3.0]
        return TrialResult(
            events=100,
            step=[10, 20, 30],
            seconds=seconds,
            cpu_seconds=seconds,
            validation_loss=losses.get(trial.entry.name, [FAST] * 3)[trial.seed],
            information=information[trial.seed],
            information_error=1.0,
            asymmetry_step=[10, 30],
            asymmetry=[0.3, -0.4],
            asymmetry_error=0.01,
        )

    return race(lambda trials, label: map(result, trials), search_seed=0, seeds=[0, 1, 2], epochs=1)


def test_a_seed_that_never_reaches_the_target_counts_against_its_entry():
    mostly = dict.fromkeys(("unconstrained", "geometric features", "full"), (FAST, SLOW, NEVER))
    found = raced(mostly | {"cp": (FAST, NEVER, NEVER)})
    baseline = found.entries[0]
    assert (baseline.reached, jsonable(baseline.iterations)) == (2, {"median": 30, "low": 10, "high": None})
    standings, ratios = race_tables(found)
    assert standings.rows[3][2:4] == ["1 of 3", "never (10 to never)"]
    assert [row[2] for row in ratios.rows] == [1, None, 1, 1]


def test_the_baseline_is_doubted_only_if_its_median_seed_has_learnt_nothing():
    assert not raced({}, information=(0.0, 4.0, 5.0)).warnings
    assert raced({}, information=(0.0, 2.0, 5.0)).warnings
