from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import optimize, stats

from hepuq import HepuqWarning, InputError
from hepuq.bayes import Prior, credible_covers, posterior, predictive_check, prior_sensitivity
from hepuq.bayes._coordinates import Coordinates
from hepuq.bayes._coupling_chain import Potential
from hepuq.bayes._jumps import Jumps
from hepuq.bayes._marginal import Target, laplace
from hepuq.frequentist import Model, NormalConstraint, Parameter, PoissonConstraint, Rate, Sample, Scale

SM, LINEAR, QUADRATIC = np.array([[50, 40, 40, 10], [-1.8, -0.8, 0.8, 1.8], [3, 1, 1, 8]])
TWO_MODES = np.array([64, 44, 48, 64])


def eft(*, rate=1.1, scale=1.0):
    """Its yields are rate^n (sm + c lin + c^2 quad), with n ~ Normal(0, 1)."""
    common = [Rate("n", rate, 1 / rate)]
    return Model(
        [Parameter("c", 0, (-10, 10)), Parameter("n", 0, (-5, 5), NormalConstraint())],
        [
            Sample("sm", scale * SM, common),
            Sample("linear", scale * LINEAR, [Scale("c"), *common]),
            Sample("quadratic", scale * QUADRATIC, [Scale("c", 2), *common]),
        ],
    )


def on_off():
    """2 s + 3 b events are expected, and an empty control region of a third the size is all that is known of b."""
    parameters = [Parameter("s", 1, (0, 30)), Parameter("b", 1, (0, 20), PoissonConstraint(0, 1.0))]
    return Model(parameters, [Sample("signal", [2.0], [Scale("s")]), Sample("background", [3.0], [Scale("b")])])


def integrated(density, x, y):
    """The distribution functions of x and y, by the midpoint rule on a plain grid."""
    edges = [np.linspace(*bounds, 601) for bounds in (x, y)]
    joint = density(*np.meshgrid(*[(e[1:] + e[:-1]) / 2 for e in edges], indexing="ij"))
    totals = [np.r_[0, joint.sum(axis=1 - i).cumsum()] / joint.sum() for i in (0, 1)]
    return [partial(np.interp, xp=e, fp=total) for e, total in zip(edges, totals, strict=True)]


def eft_density(c, n):
    yields = 1.1 ** n[..., None] * (SM + c[..., None] * LINEAR + c[..., None] ** 2 * QUADRATIC)
    return stats.poisson.pmf(TWO_MODES, yields).prod(axis=-1) * stats.norm.pdf(n) * stats.norm.pdf(c, 0, 3)


def assert_draws_follow(result, name, cdf):
    """At five quantiles, within 4 standard errors."""
    levels = np.array([0.05, 0.2, 0.5, 0.8, 0.95])
    found = np.mean(cdf(result.draws[name].reshape(-1, 1)) < levels, axis=0)
    errors = np.sqrt(levels * (1 - levels) / result.convergence.quantities[name][1])
    assert (np.abs(found - levels) < 4 * errors).all()


@pytest.fixture(scope="module")
def bimodal():
    return posterior(eft(), eft().observe(TWO_MODES), {"c": Prior(0, 3)}, chains=2, draws=500, seed=1)


def test_two_modes_match_numerical_integration(bimodal):
    c, n = integrated(eft_density, (-5, 5), (-5, 5))
    assert bimodal.valid
    assert 0.1 < c(0) < 0.3
    assert_draws_follow(bimodal, "c", c)
    assert_draws_follow(bimodal, "n", n)
    assert [mode.probability for mode in bimodal.marginal().modes()] == pytest.approx([c(0), 1 - c(0)], abs=1e-3)
    interval = bimodal.interval(0.95)
    assert len(interval.segments) == 2
    assert np.diff(c(interval.segments)).sum() == pytest.approx(0.95, abs=1e-3)


def test_laplace_matches_where_the_nuisance_is_nearly_normal(bimodal):
    approximate = posterior(bimodal.model, bimodal.data, bimodal.priors, method="laplace")
    assert np.ravel(approximate.interval(0.95).segments) == pytest.approx(
        np.ravel(bimodal.interval(0.95).segments), abs=2e-3
    )


def test_nuts_is_right_at_a_boundary_where_laplace_is_wrong_and_says_so():
    s, b = integrated(lambda s, b: stats.poisson.pmf(6, 2 * s + 3 * b) * np.exp(-b), (0, 15), (0, 10))
    model = on_off()
    sampled = posterior(model, model.observe([6]), "s", chains=2, draws=600, seed=1)
    assert sampled.valid
    assert_draws_follow(sampled, "s", s)
    assert_draws_follow(sampled, "b", b)
    interval = sampled.interval(0.9)
    exact = optimize.brentq(lambda upper: s(upper) - 0.9, 0, 15)
    assert interval.at_prior_edge
    assert 0 < interval.edge_errors[0][1] < 0.1
    assert interval.segments[0] == pytest.approx((0, exact), abs=4 * interval.edge_errors[0][1])

    with pytest.warns(HepuqWarning, match="at its bound"):
        approximate = posterior(model, model.observe([6]), "s", method="laplace")
    assert not approximate.interval().valid
    assert abs(approximate.marginal().cdf(3) - s(3)) > 0.1 > 5 * abs(sampled.marginal().cdf(3) - s(3))


def test_two_couplings_match_numerical_integration():
    counts, other = np.array([70, 49, 50, 45]), np.array([5, 3, -1, -2.0])
    samples = [
        Sample("sm", SM),
        Sample("c", LINEAR, [Scale("c")]),
        Sample("cc", QUADRATIC, [Scale("c", 2)]),
        Sample("d", other, [Scale("d")]),
        Sample("dd", np.full(4, 3.0), [Scale("d", 2)]),
    ]
    model = Model([Parameter("c", 0, (-20, 20)), Parameter("d", 0, (-20, 20))], samples)

    def density(c, d):
        c, d = c[..., None], d[..., None]
        return stats.poisson.pmf(counts, SM + c * LINEAR + c**2 * QUADRATIC + d * other + 3 * d**2).prod(axis=-1)

    result = posterior(model, model.observe(counts), ["c", "d"], chains=2, draws=400, seed=1)
    assert result.valid
    for name, cdf in zip("cd", integrated(density, (-5, 5), (-5, 5)), strict=True):
        assert_draws_follow(result, name, cdf)
        assert cdf(result.marginal(name).quantile([0.1, 0.5, 0.9])) == pytest.approx([0.1, 0.5, 0.9], abs=1e-3)


def test_a_coupling_that_only_changes_a_precisely_known_rate_mixes():
    rates = [Rate("n", 1.06, 1 / 1.06)]
    samples = [Sample("sm", [1e8], rates), Sample("quadratic", [1e7], [Scale("c", 2), *rates])]
    nuisances = [Parameter(name, 0, (-5, 5), NormalConstraint()) for name in "nb"]
    model = Model([Parameter("c", 0, (-10, 10)), *nuisances], [*samples, Sample("b", [2e7], [Rate("b", 1.2, 1 / 1.2)])])

    def density(c, b):
        """The count fixes n, and the integral over n leaves the inverse of the count's slope in it."""
        signal = 1.2e8 - 2e7 * 1.2**b
        return stats.norm.pdf(np.log(signal / (1e8 + 1e7 * c**2)) / np.log(1.06)) * stats.norm.pdf(b) / signal

    result = posterior(model, model.observe([1.2e8]), "c", chains=2, draws=400, seed=1)
    assert result.valid
    for name, cdf in zip("cb", integrated(density, (-3, 3), (-5, 5)), strict=True):
        assert_draws_follow(result, name, cdf)


@pytest.mark.parametrize(("model", "counts", "name"), [(eft(), TWO_MODES, "c"), (on_off(), [6], "s")])
def test_the_force_is_the_gradient_of_the_potential(model, counts, name):
    target, data = Target.of(model, {name: Prior(1, 2)}), model.observe(counts)
    potential = Potential(Coordinates.around(target, data, laplace(target, data), np.inf))
    for z in np.random.default_rng(1).normal(0, 2, (5, 2)):
        differences = [(potential(z + h)[0] - potential(z - h)[0]) / 2e-6 for h in 1e-6 * np.eye(2)]
        assert potential(z)[1] == pytest.approx(differences, rel=1e-5, abs=1e-5)


class WrongJumps(Jumps):
    """Leaves the proposal density out of the acceptance ratio."""

    def log_proposal(self, point):
        return 0.0


@pytest.mark.parametrize(("jumps", "calibrated"), [(Jumps, True), (WrongJumps, False)])
def test_jumps_pass_simulation_based_calibration(jumps, calibrated):
    rng, ranks = np.random.default_rng(1), []
    target = Target.of(eft(), {"c": Prior(0, 1)})
    # The proposal follows other data, so that only the acceptance ratio can make the chain right.
    move = jumps.following(laplace(Target.of(eft(scale=0.1), {"c": Prior(0.5, 1)}), target.model.observe([5, 4, 4, 2])))
    for truth in rng.normal(size=300):
        counts = rng.poisson(SM + truth * LINEAR + truth**2 * QUADRATIC)

        def log_density(c, counts=counts):
            yields = SM + c * LINEAR + c**2 * QUADRATIC
            return counts @ np.log(yields) - yields.sum() - c[0] ** 2 / 2

        chain = [move.point(rng.random(), rng)]
        for _ in range(5):
            chain.append(move.walk(chain[-1], log_density, 20, rng)[0])
        ranks.append(np.sum(np.array(chain[2:]) < truth))
    assert (stats.chisquare(np.bincount(ranks, minlength=5)).pvalue > 0.01) == calibrated


def test_a_short_chain_is_flagged_and_repeats_with_its_seed():
    run = partial(posterior, eft(), eft().observe(TWO_MODES), "c", chains=2, draws=20)
    with pytest.warns(HepuqWarning, match="effective sample size"):
        first, again, other = run(seed=1), run(seed=1), run(seed=2)
    assert not (first.valid or first.convergence.converged or first.interval().valid or predictive_check(first).valid)
    assert np.array_equal(first.draws["c"], again.draws["c"])
    assert not np.array_equal(first.draws["c"], other.draws["c"])


@pytest.mark.parametrize(("starts", "problem"), [([-2.5, 2.5], "R-hat of c"), ([2.5, 2.5], "hardly visit the mode")])
def test_chains_that_cannot_cross_between_the_modes_are_flagged(monkeypatch, starts, problem):
    monkeypatch.setattr(Jumps, "walk", lambda _, current, *rest: (current, 0))
    monkeypatch.setattr(Jumps, "point", lambda _, quantile, rng: np.array([starts[round(quantile)]]))
    with pytest.warns(HepuqWarning, match=problem):
        assert not posterior(eft(), eft().observe(TWO_MODES), "c", chains=2, draws=40).valid


def test_the_predictive_check_accepts_the_data_and_rejects_a_distortion(bimodal):
    check = predictive_check(bimodal)
    assert check.p_value > 0.2
    assert ((check.bands[1] < TWO_MODES) & (check.bands[3] > TWO_MODES)).all()
    assert predictive_check(replace(bimodal, data=bimodal.model.observe([64, 20, 80, 64]))).p_value < 0.01


def test_prior_sensitivity_of_an_empty_count_has_closed_forms():
    model = Model([Parameter("s", 1, (0, 100))], [Sample("signal", [1.0], [Scale("s")]), Sample("rest", [2.0])])
    result = posterior(model, model.observe([0]), "s", method="laplace")
    chosen, narrow, _, in_square = prior_sensitivity(result, 0.9, alternatives=[Prior(0, 1)])
    assert (chosen.prior, chosen.shift) == ("flat", 0)
    upper = stats.truncnorm.ppf(0.9, 1, np.inf, loc=-1)
    assert narrow.segments[0] == pytest.approx((0, upper), abs=0.01)
    assert narrow.shift == pytest.approx(1 - upper / np.log(10), abs=0.01)
    assert np.diff(stats.gamma.cdf(in_square.segments[0], 2)) == pytest.approx(0.9, abs=0.005)


def test_coverage_judges_the_interval_that_is_reported():
    model, rng = eft(), np.random.default_rng(1)
    truth = model.point({"c": 1.2})
    datasets = model.sample(truth, 150, rng)
    intervals = [posterior(model, datasets[i], "c", method="laplace").interval(0.6827).segments for i in range(150)]
    inside = [any(lower <= 1.2 <= upper for lower, upper in segments) for segments in intervals]
    assert 0.3 < np.mean(inside) < 0.9
    assert credible_covers(model, datasets, {"c": 1.2}, [0.6827], rng)[:, 0].tolist() == inside


@pytest.mark.parametrize(("prior", "covers"), [(Prior(), True), (Prior(0, 0.03), False)])
def test_a_flat_prior_covers_a_normal_measurement_and_a_wrong_prior_does_not(prior, covers):
    model, rng, trials = eft(scale=1e4), np.random.default_rng(2), 4000
    truth = model.point({"c": 0.1})
    datasets = model.sample(truth, trials, rng)
    found = credible_covers(model, datasets, {"c": 0.1}, [0.6827], rng, priors={"c": prior}).mean()
    assert (abs(found - 0.6827) < 4 * np.sqrt(0.6827 * 0.3173 / trials)) == covers


@pytest.mark.parametrize(
    ("priors", "options", "remedy"),
    [
        ("C", {}, "Did you mean 'c'"),
        ([], {}, "one coupling or two"),
        ("c", {"method": "mcmc"}, "'nuts' or 'laplace'"),
        ("c", {"chains": 1}, "at least 2 chains"),
    ],
)
def test_mistakes_are_explained(priors, options, remedy):
    with pytest.raises(InputError, match=remedy):
        posterior(eft(), eft().observe(TWO_MODES), priors, **options)
