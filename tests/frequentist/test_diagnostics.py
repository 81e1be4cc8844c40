import json

import numpy as np
import pyhf
import pytest

from analyses.studies.random_workspaces import pyhf_model
from hepuq.frequentist._diagnostics import breakdown, diagnose, impacts, yield_errors
from hepuq.frequentist._fit import fit_many
from hepuq.frequentist._likelihood import Likelihood, Row
from hepuq.frequentist._model import Model
from hepuq.frequentist._specification import (
    Data,
    NormalConstraint,
    Parameter,
    PoissonConstraint,
    Rate,
    Sample,
    Scale,
    Shape,
)
from hepuq.frequentist._workspace import read_workspace
from hepuq.frequentist._yields import region_yields


@pytest.fixture
def linear():
    """One bin of 1e6 events: mu = (n - background) / 1000, with errors of 1 (counting), 2 and 0.5."""
    parameters = [Parameter("mu", 0, (-50, 50))] + [Parameter(name, constraint=NormalConstraint()) for name in "ab"]
    shapes = [Shape("a", [1e6 + 500], [1e6 - 500]), Shape("b", [1e6 + 2000], [1e6 - 2000])]
    model = Model(parameters, [Sample("signal", [1000], [Scale("mu")]), Sample("background", [1e6], shapes)])
    return model, model.observe([1e6])


def test_errors_and_correlations_are_those_of_error_propagation(linear):
    result = diagnose(*linear)
    assert [e.error for e in result.estimates] == pytest.approx([np.sqrt(5.25), 1, 1], rel=1e-4)
    assert result.correlation[0] == pytest.approx(np.array([np.sqrt(5.25), -0.5, -2]) / np.sqrt(5.25), rel=1e-4)
    assert yield_errors(linear[0], result.best.values, result.covariance) == pytest.approx([1000], rel=1e-3)


def test_impacts_are_ranked_and_signed(linear):
    ranked = impacts(*linear, "mu")
    assert [impact.name for impact in ranked] == ["b", "a"]
    np.testing.assert_allclose([(*i.postfit, *i.prefit) for i in ranked], [[-2, 2] * 2, [-0.5, 0.5] * 2], atol=3e-3)


def test_the_breakdown_adds_in_quadrature(linear):
    result = breakdown(*linear, "mu", {"small": ["a"]})
    parts = result.total, result.statistical, result.systematic, result.groups["small"]
    np.testing.assert_allclose(parts, np.sqrt([[5.25], [1], [4.25], [0.25]]) * [1, 1], rtol=1e-3)
    assert (result.valid, result.at_bound) == (True, (False, False))
    assert breakdown(linear[0].with_parameter("mu", bounds=(0, 50)), linear[1], "mu").at_bound == (True, False)


@pytest.mark.parametrize("constraint", [NormalConstraint(1, 1e-3), PoissonConstraint(1e6, 1e6)])
def test_an_equally_precise_count_pulls_half_way(constraint):
    model = Model([Parameter("k", 1, (0.5, 2), constraint)], [Sample("all", [1e6], [Scale("k")])])
    (estimate,) = diagnose(model, model.observe([1e6 + 2000])).estimates
    assert (estimate.pull, estimate.constraint) == pytest.approx((1, np.sqrt(0.5)), rel=2e-3)


def test_degenerate_parameters_have_no_error_and_no_band():
    model = Model([Parameter(n, 1, (0, 9)) for n in "ab"], [Sample(n, [50.0], [Scale(n)]) for n in "ab"])
    result = diagnose(model, model.observe([100]))
    assert np.isnan([e.error for e in result.estimates]).all()
    assert np.isnan(yield_errors(model, result.best.values, result.covariance)).all()


@pytest.mark.filterwarnings("ignore:.*RefResolver:DeprecationWarning")
def test_errors_agree_with_minuit_on_pyhfs_likelihood(reference):
    spec = json.loads((reference / "workspace_small.json").read_text())
    ours, (model, data) = read_workspace(spec), pyhf_model(spec)
    minuit = pyhf.optimize.minuit_optimizer(tolerance=1e-4, strategy=2)
    setup = model.config.suggested_init(), model.config.suggested_bounds()
    theirs = minuit.minimize(pyhf.infer.mle.twice_nll, data, model, *setup, return_uncertainties=True)
    errors = {e.name: e.error for e in diagnose(ours.model, ours.data).estimates}
    assert errors == pytest.approx(dict(zip(model.config.par_names, theirs[:, 1], strict=True)), rel=0.02)


def test_the_breakdown_of_an_asymmetry_is_the_scatter_from_the_counts():
    """With the luminosity fixed, the rate would measure c^2 and halve the error."""
    sm, odd, lumi = np.full(2, 10_000.0), np.array([-500.0, 500.0]), Rate("lumi", 1.2, 1 / 1.2)
    samples = [
        Sample("sm", sm, [lumi]),
        Sample("odd", odd, [Scale("c"), lumi]),
        Sample("c^2", sm, [Scale("c", 2), lumi]),
    ]
    model = Model([Parameter("c", 0, (-5, 5)), Parameter("lumi", constraint=NormalConstraint())], samples)
    result = breakdown(model, model.observe(sm), "c", {"all": ["lumi"]})
    toys = Data(np.random.default_rng(1).poisson(sm, (2000, 2)), np.zeros((2000, 2)))
    scatter = fit_many(model, toys, model.initial).values[:, 0].std()
    assert result.statistical == pytest.approx([scatter] * 2, rel=4 * 4000**-0.5 + 0.03)
    assert result.groups["all"] == result.systematic == pytest.approx([0.03] * 2, abs=0.005)


def test_a_constrained_nuisance_counts_as_statistical_where_the_counts_measure_it():
    """Of the variance 1 + 4 * 1/2, the control bin gives 1 and the auxiliary measurement 1."""
    background = Sample("background", [1e6, 1e6], [Shape("a", [1e6 + 2000, 1e6 + 1000], [1e6 - 2000, 1e6 - 1000])])
    parameters = [Parameter("mu", 0, (-50, 50)), Parameter("a", constraint=NormalConstraint())]
    model = Model(parameters, [Sample("signal", [1000, 0], [Scale("mu")]), background])
    result = breakdown(model, model.observe([1e6, 1e6]), "mu")
    assert (*result.statistical, *result.systematic) == pytest.approx([2**0.5, 2**0.5, 1, 1], rel=3e-3)


def test_an_undetermined_parameter_takes_the_errors_of_its_own_yields_alone():
    parameters = [Parameter(name, 1.0, (0, 9)) for name in "abc"]
    samples = [Sample(name, [100.0], [Scale(name)], first_bin=int(name == "c")) for name in "abc"]
    model, rows = Model(parameters, samples), (Row("a", "shared"), Row("b", "shared"), Row("c", "own"))
    fitted = diagnose(model, model.observe([200, 100]))
    likelihood = Likelihood(model, {"shared": slice(0, 1), "own": slice(1, 2)}, rows, {})
    yields = region_yields(likelihood, fitted.best.values, fitted.covariance)
    assert np.isnan(yields["shared"].processes["a"][1])
    assert yields["own"].processes["c"] == pytest.approx((100, 10), rel=1e-3)
