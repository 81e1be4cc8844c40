import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

from analyses.studies.toy_fitter import KINDS, differences, failures, random_model
from hepuq.core._errors import InputError
from hepuq.frequentist import (
    Model,
    NormalConstraint,
    Parameter,
    Sample,
    Scale,
    Shape,
    _solving,
    fit,
    hypothesis_test,
    profile,
    read_workspace,
)
from hepuq.frequentist._compiled import Fits
from hepuq.frequentist._fit import covariance, fit_many, hessian, solve
from hepuq.frequentist._toys import Statistic, Toys, run_toys


def counting(background=3.0):
    return Model([Parameter("mu", 1.0, (0, 50))], [Sample("s", [1.0], [Scale("mu")]), Sample("b", [background])])


def two_minima():
    terms = [Sample("lin", [-9, -4, 4, 9], [Scale("c")]), Sample("quad", [30, 10, 10, 30], [Scale("c", 2)])]
    return Model([Parameter("c", 0.0, (-4, 4))], [Sample("sm", [500, 400, 400, 500]), *terms])


@pytest.mark.parametrize("kind", KINDS)
def test_the_toy_fitter_agrees_with_iminuit(kind):
    seeds = range(1 if kind in ("negative totals", "two couplings") else 2)
    assert np.abs([differences(kind, seed, 1) for seed in seeds]).max() < 1e-3


def test_the_lower_of_two_minima_is_found_where_one_start_misses_it():
    model, truth = two_minima(), np.array([1.0])
    data = model.sample(truth, 300, np.random.default_rng(2))
    grid = np.linspace(-2.5, 2.5, 2501)[:, None]
    lowest = np.array([model.deviance(grid, data[i]).min() for i in range(300)])
    assert fit_many(model, data, truth).deviance == pytest.approx(lowest, abs=1e-3)
    one_start = solve(model, data, np.tile(truth, (300, 1)), model.free(), np.array([[np.nan]]))
    assert np.mean(one_start.deviance > lowest + 0.1) > 0.1


def test_a_one_sided_systematic_gets_both_of_its_minima():
    parameters = [Parameter("mu", 1.0, (0, 5)), Parameter("alpha", constraint=NormalConstraint())]
    lopsided = Shape("alpha", [130.0, 100.0, 100.0], [125.0, 108.0, 100.0])
    model = Model(parameters, [Sample("s", [0.0, 5.0, 30.0], [Scale("mu")]), Sample("b", [100.0] * 3, [lopsided])])
    truth = np.array([1.0, 0.8])
    data = model.sample(truth, 200, np.random.default_rng(3))
    held = Statistic(model, {"mu": 1.0}, truth, drawn_near=True)(data, truth)[1]
    grid = np.column_stack([np.ones(4001), np.linspace(-4, 4, 4001)])
    assert np.mean(held[:, 1] < 0) > 0.1
    assert all(model.deviance(held[i], data[i]) < model.deviance(grid, data[i]).min() + 1e-4 for i in range(200))


def test_a_stationary_start_is_left():
    model = Model([Parameter("c")], [Sample("sm", [100.0]), Sample("quad", [10.0], [Scale("c", 2)])])
    assert abs(fit(model, model.observe([140]))["c"]) == pytest.approx(2, abs=1e-5)


def test_an_empty_bin_stops_the_fit_where_its_total_is_zero():
    model = Model([Parameter("c")], [Sample("sm", [1.0, 5.0]), Sample("lin", [-1.0, 2.0], [Scale("c")])])
    result = fit(model, model.observe([0, 30]))
    assert result.valid
    assert result["c"] == pytest.approx(1, abs=1e-6)
    assert profile(model, model.observe([0, 30]), "c", [1.5]).t[0] == np.inf


def test_a_bin_that_nothing_fills_is_harmless():
    model = Model([Parameter("mu", 1.0, (0, 10))], [Sample("s", [2.0, 0.0], [Scale("mu")])])
    assert fit(model, model.observe([5, 0]))["mu"] == pytest.approx(2.5, abs=1e-5)
    with pytest.raises(InputError, match="bin 1 is 0 where 1 events"):
        profile(model, model.observe([5, 1]), "mu", [1.0])


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_units_of_a_coupling_and_the_size_of_the_counts_do_not_matter(scale):
    samples = [Sample("sm", [1e10, 1e10]), Sample("lin", [-1e5 / scale, 1e5 / scale], [Scale("c")])]
    model = Model([Parameter("c", 0.0, (-100 * scale, 100 * scale))], samples)
    scan = profile(model, model.asimov([3 * scale]), "c", [4 * scale])
    assert scan.best["c"] / scale == pytest.approx(3, abs=1e-4)
    assert scan.t[0] == pytest.approx(2, abs=1e-4)


def test_a_fit_does_not_depend_on_its_neighbours():
    model, truth = random_model("two minima", np.random.default_rng(5))
    data = model.sample(truth, 100, np.random.default_rng(6))
    backwards = np.arange(100)[::-1]
    assert np.array_equal(
        fit_many(model, data, truth).values, fit_many(model, data[backwards], truth).values[backwards]
    )


def test_covariance_and_determinant_match_numerical_ones(reference):
    workspace = read_workspace(reference / "workspace_small.json")
    model, data = workspace.model, workspace.data
    best = fit(model, data)
    numerical = optimize.approx_fprime(
        best.values, lambda x: optimize.approx_fprime(x, lambda y: model.deviance(y, data), 1e-5), 1e-5
    )
    assert covariance(model, data, best) == pytest.approx(2 * np.linalg.inv(numerical), abs=2e-3)
    determinant = fit_many(model, data[None], model.initial).log_determinant[0]
    assert determinant == pytest.approx(np.linalg.slogdet(hessian(model, data, best.values) / 2)[1], abs=0.02)


def test_parameters_that_the_data_cannot_separate_have_no_errors():
    parameters = [Parameter(name, 1.0, (0, 10)) for name in "abc"]
    samples = [Sample("a", [5.0], [Scale("a")]), Sample("b", [5.0], [Scale("b")]), Sample("c", [4.0], [Scale("c")], 1)]
    model = Model(parameters, samples)
    data = model.observe([12, 4])
    variances = np.diag(covariance(model, data, fit(model, data)))
    assert variances == pytest.approx([np.nan, np.nan, 0.25], nan_ok=True, abs=1e-4)


def test_fewer_than_one_toy_in_ten_thousand_fails():
    counts = [failures(kind, 10, 500) for kind in KINDS]
    assert sum(count["failed"] for count in counts) < 1e-4 * sum(count["toys"] for count in counts)


@pytest.fixture
def stalled_kernel(monkeypatch):
    """A compiled fit that gets nowhere."""

    def stall(model, data, jobs, *_, **__):
        no = np.zeros(len(jobs.rows), bool)
        return Fits(
            jobs.starts[jobs.rows],
            no + 1e9,
            no,
            no.copy(),
            no + 0.0,
            no + 0,
            np.zeros((len(no), 1)),
            np.zeros((len(no), 0), np.int8),
            np.zeros((len(no), 0)),
        )

    return lambda: monkeypatch.setattr(_solving, "minimise", stall)


def test_iminuit_takes_over_a_failed_toy(stalled_kernel):
    good = run_toys(counting(30.0), {"mu": 10.0}, [10.0], toys=10, seed=1)
    stalled_kernel()
    rescued = run_toys(counting(30.0), {"mu": 10.0}, [10.0], toys=10, seed=1)
    assert rescued.retried.all()
    assert not good.retried.any()
    assert rescued.t == pytest.approx(good.t, abs=1e-3)


def test_a_toy_that_fails_twice_is_counted(stalled_kernel, monkeypatch):
    stalled_kernel()
    monkeypatch.setattr(_solving, "minuit_fit", lambda model, data, start, free, compiled: (start, 1e9, False))
    assert run_toys(counting(), {"mu": 1.0}, [1.0], toys=10, seed=1).failed.sum() == 10


def test_failed_toys_bound_the_p_value_and_ties_count():
    t = np.array([0.0, 1.0, 2.0 - 1e-7, 3.0, np.nan, np.nan, 0.5, 0.5, 0.5])
    p = Toys(t, t[:, None], t, np.isnan(t)).p_value(2.0)
    assert (p.low, p.high, p.value) == (0.3, 0.5, 0.5)


class Backwards:
    def map(self, function, tasks, *, label=""):
        return reversed([function(task) for task in reversed(pickle.loads(pickle.dumps(tasks)))])


def test_toys_do_not_depend_on_where_or_when_a_block_runs():
    serial, other = (
        run_toys(counting(), {"mu": 2.0}, [2.0], toys=25_000, seed=4, executor=e) for e in (None, Backwards())
    )
    assert np.array_equal(serial.t, other.t)
    assert not np.array_equal(serial.t[:10_000], serial.t[10_000:20_000])


def test_a_p_value_matches_the_exact_poisson_sum():
    n = np.arange(60)
    t = 2 * (special.kl_div(n, 5.0) - special.kl_div(n, np.maximum(n, 3.0)))
    result = hypothesis_test(counting(), counting().observe([9]), {"mu": 2.0}, toys=20_000, seed=1)
    assert result.t == pytest.approx(t[9], abs=1e-6)
    assert abs(result.p_value - stats.poisson.pmf(n, 5.0)[t >= t[9]].sum()) < 4 * result.error


@pytest.mark.parametrize(
    ("tested", "toys", "message"),
    [({"mu": 60.0}, 10, "outside its bounds"), ({"nu": 1.0}, 10, "no parameter 'nu'"), ({"mu": 1.0}, 0, "between 1")],
)
def test_a_meaningless_test_is_refused(tested, toys, message):
    with pytest.raises(InputError, match=message):
        hypothesis_test(counting(), counting().observe([3]), tested, toys=toys, seed=1)


def test_toys_drawn_where_a_total_is_zero_need_no_second_attempt():
    rng = np.random.default_rng([53, KINDS.index("negative totals")])
    model, truth = random_model("negative totals", rng)
    best = fit(model, model.sample(truth, 1, rng)[0])
    assert model.expected(best.values).min() < 1e-6
    assert run_toys(model, {"c": best["c"]}, best.values, toys=1000, seed=1).retried.sum() <= 2
