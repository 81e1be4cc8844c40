"""Fits of the kinds that published likelihoods pose, against grids, closed forms and the dense Hessian."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from analyses.studies import _published
from hepuq.frequentist import (
    BinScale,
    Model,
    NormalConstraint,
    Parameter,
    PoissonConstraint,
    Rate,
    Sample,
    Scale,
    Shape,
    Statistic,
    compiled_gradient,
    fit,
)
from hepuq.frequentist._compiled import Jobs, Method, minimise
from hepuq.frequentist._fit import fit_many, solve
from hepuq.frequentist._fitter import Fitter, needed_jumps
from hepuq.frequentist._plan import plans_of
from hepuq.frequentist._runaway import Runaway

MU = Parameter("mu", 1.0, (0, 10))


def nuisances(count):
    return [Parameter(f"a{i}", constraint=NormalConstraint()) for i in range(count)]


def one_start(model, data, truth, fixed=()):
    return solve(model, data, truth, model.free(fixed), np.full((1, len(truth)), np.nan))


def crowded(bins, count, events):
    """Two backgrounds with `count` slightly uneven rates and shapes, and a Poisson constraint in each bin."""
    rng, names = np.random.default_rng(bins), [f"gamma {b}" for b in range(bins)]
    samples = [Sample("s", events * np.linspace(0, 0.3, bins), [Scale("mu")])]
    for name in "ab":
        yields = events * rng.uniform(0.5, 1.5, bins)
        changes = yields * rng.normal(0, 0.01, (count, bins))
        shapes = [Shape(f"a{i}", yields + change, yields - 0.9 * change) for i, change in enumerate(changes)]
        rates = [Rate(f"a{i}", *np.exp(rng.normal(0, 0.02) * np.array([1, -0.9]))) for i in range(0, count, 3)]
        samples.append(Sample(name, yields, [*shapes, *rates, BinScale(names)]))
    gammas = [Parameter(name, 1.0, (1e-10, 10), PoissonConstraint(400, 400)) for name in names]
    return Model([MU, *nuisances(count), *gammas], samples)


@pytest.mark.parametrize(("bins", "count", "among_bins"), [(9, 60, True), (40, 7, False)])
def test_every_solver_reaches_the_same_minimum(bins, count, among_bins):
    model = crowded(bins, count, 200.0)
    assert (plans_of(model).quick is not plans_of(model).careful) == among_bins
    data, information = model.sample(model.initial, 20, np.random.default_rng(1)), model.information(model.initial)
    jobs, method = Jobs.every(np.tile(model.initial, (20, 1))), Method(1e-10)
    for how in (method, replace(method, careful=True), replace(method, covariance=np.linalg.inv(information))):
        fits = minimise(model, data, jobs, model.free(["mu"]) if how.covariance is None else model.free(), how)
        assert fits.valid.all()
        assert fits.deviance == pytest.approx(model.deviance(fits.values, data), abs=1e-9)
        assert max(np.abs(model.gradient(fits.values[i], data[i])[1:]).max() for i in range(20)) < 2e-3
    determinant = fit_many(model, model.asimov(model.initial)[None], model.initial).log_determinant[0]
    assert determinant == pytest.approx(np.linalg.slogdet(information)[1], abs=1e-8)


def test_the_compiled_gradient_has_no_barrier_at_empty_bins():
    model = crowded(9, 6, 0.5)
    data = model.sample(model.initial, 1, np.random.default_rng(1))[0]
    assert (data.counts == 0).any()
    assert compiled_gradient(model, data)(model.initial)[1] == pytest.approx(model.gradient(model.initial, data))


def test_a_step_slides_along_the_bound_of_a_normalisation_that_another_nearly_replaces():
    parameters = [Parameter(name, 1.0, (-5, 5)) for name in "ab"] + nuisances(1)
    samples = [Sample("a", [1000, 10.0], [Scale("a")]), Sample("b", [100, 1.1], [Scale("b")])]
    model = Model(parameters, [*samples, Sample("c", [0, 300.0], [Rate("a0", 1.05, 0.95)])])
    fits = one_start(model, model.sample(model.initial, 100, np.random.default_rng(2)), model.initial)
    assert np.mean(np.abs(fits.values[:, 1]) == 5) > 0.8
    assert fits.valid.all()
    assert fits.steps.max() < 10


def test_a_tiny_sample_that_can_take_over_its_bin_is_found():
    steep = [Rate(f"a{i}", 12.0, 1 / 12) for i in range(2)]
    model = Model(
        [MU, *nuisances(2)], [Sample("s", [1.0], [Scale("mu")]), Sample("b", [99.0]), Sample("x", [0.02], steep)]
    )
    data = model.observe(np.arange(120.0, 150.0)[:, None])
    grid = np.column_stack([np.ones(3001), *[np.linspace(0, 3, 3001)] * 2])
    lowest = np.array([model.deviance(grid, data[i]).min() for i in range(30)])
    found = Fitter(model, model.initial, model.free(["mu"]), drawn_here=True)(data, model.initial)
    assert found.deviance == pytest.approx(lowest, abs=1e-3)
    assert np.mean(one_start(model, data, model.initial, ["mu"]).deviance > lowest + 0.1) > 0.3


def test_a_runaway_sample_ends_at_a_root_where_its_bin_is_free():
    rates = [Rate("a0", 1.0, 200.0), *(Rate(f"a{i}", 25.0, 25.0) for i in range(1, 25))]
    samples = [Sample("s", [3.0, 20.0], [Scale("mu")]), Sample("b", [10.0, 50.0]), Sample("x", [1e-3], rates)]
    model = Model([MU, *nuisances(25)], samples)
    data = model.sample(model.initial, 30, np.random.default_rng(3))
    toys, held = Statistic(model, {"mu": 1.0}, model.initial, drawn_near=True)(data, model.initial)
    n = data.counts[:, 1]
    assert toys.t == pytest.approx(2 * (70 - n - n * np.log(70 / n)), abs=0.01)
    assert not toys.retried.any()
    assert model.expected(held)[:, 0] == pytest.approx(data.counts[:, 0], rel=0.05)


def test_a_free_fit_goes_on_along_the_narrow_valley_of_the_held_one(monkeypatch):
    rates = [Rate("a0", 1.0, 200.0), *(Rate(f"a{i}", 25.0, 25.0) for i in range(1, 25))]
    samples = [Sample("s", [3.0, 20.0], [Scale("mu")]), Sample("b", [10.0, 50.0]), Sample("x", [1e-3], rates)]
    model = Model([MU, *nuisances(25)], samples)
    data = model.sample(model.initial, 30, np.random.default_rng(3))
    statistic = Statistic(model, {"mu": 1.0}, model.initial, drawn_near=True)
    held, at_roots = statistic.held(data, model.initial), Runaway._at_roots
    best = statistic.free.onward(data, held).deviance

    def astray(*arguments):
        fits, roots = at_roots(*arguments)
        fits.deviance[:] += 50
        return fits, roots

    monkeypatch.setattr(Runaway, "_at_roots", astray)
    assert statistic.free.onward(data, held).deviance == pytest.approx(best, abs=0.01)
    assert (statistic.free(data, held.values, warm=True).deviance > best + 0.1).any()


@pytest.mark.parametrize("folded", [False, True])
def test_many_couplings_get_further_starts_only_where_the_counts_fold_back(folded):
    rng, names = np.random.default_rng(4), list("cde")
    amplitudes = dict(zip(names, rng.normal(0, 0.1, (3, 12)), strict=True))
    if folded:  # the amplitude is -1 at c = d = -10
        amplitudes["d"] = 0.2 - amplitudes["c"]
    samples = [Sample("sm", np.full(12, 1e4)), *(Sample(a, 2e4 * amplitudes[a], [Scale(a)]) for a in names)]
    for i, a in enumerate(names):
        samples.append(Sample(2 * a, 1e4 * amplitudes[a] ** 2, [Scale(a, 2)]))
        samples += [Sample(a + b, 2e4 * amplitudes[a] * amplitudes[b], [Scale(a), Scale(b)]) for b in names[:i]]
    model = Model([Parameter(name, 0.0, (-40, 40)) for name in names], samples)
    assert (len(needed_jumps(model, model.initial, model.free())) > 1) == folded


@pytest.mark.skipif(not _published.FOLDER.is_dir(), reason="needs the published likelihoods")
@pytest.mark.parametrize(("name", "twice_nll", "mu"), [("ttZ_3l", 346.81091, 1.1656), ("stau", 216.97918, 0.2199)])
def test_published_likelihoods_have_pyhfs_minima_and_toys_that_converge(name, twice_nll, mu):
    found, tested = _published.workspace(_published.specification(name))
    model, best = found.model, fit(found.model, found.data)
    assert (best.twice_nll, best[found.poi]) == pytest.approx((twice_nll, mu), abs=1e-4)
    truth = fit(model, found.data, fixed=tested).values
    toys, _ = Statistic(model, tested, truth, drawn_near=True)(
        model.sample(truth, 300, np.random.default_rng(5)), truth
    )
    assert not (toys.retried | toys.failed).any()


def test_the_fitter_loads_where_numba_can_write_no_cache():
    # With no locator, numba has nowhere to keep compiled code: as with a read-only installation and home.
    program = (
        "from numba.core import caching; caching.CacheImpl._locator_classes = []\n"
        "from hepuq.frequentist import _kernel; print(_kernel.minimise.stats.cache_path)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "None"
