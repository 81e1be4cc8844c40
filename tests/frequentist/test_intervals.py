import numpy as np
import pytest
from scipy import stats

from hepuq.core._errors import HepuqWarning, InputError
from hepuq.frequentist import (
    Model,
    Parameter,
    Sample,
    Scale,
    confidence_contours,
    feldman_cousins,
    feldman_cousins_gaussian,
    feldman_cousins_poisson,
    wilks,
)


def counting(signal, background, bounds=(0, 50)):
    return Model([Parameter("mu", 1.0, bounds)], [Sample("s", [signal], [Scale("mu")]), Sample("b", [background])])


def gaussian(bounds=(0, 50)):
    """mu is the mean of a unit Gaussian."""
    return counting(1e4, 1e8, bounds)


def squared():
    return Model([Parameter("c", 0, (-50, 50))], [Sample("sm", [1e8]), Sample("quad", [1e4], [Scale("c", 2)])])


def assert_within_errors(interval, exact, sigmas=4):
    assert interval.valid
    assert np.shape(interval.segments) == np.shape(exact)
    assert np.all(np.abs(np.subtract(interval.segments, exact)) <= sigmas * np.array(interval.edge_errors) + 1e-9)


@pytest.mark.parametrize(("observed", "background"), [(0, 3.0), (2, 0.0), (4, 1.0), (9, 3.0), (1, 5.0)])
def test_toys_reproduce_the_exact_poisson_construction_with_its_gap(observed, background):
    model = counting(1.0, background)
    result = feldman_cousins(model, model.observe([observed]), "mu", cls=[0.9], seed=1)
    exact = feldman_cousins_poisson(observed, background, cl=0.9).segments
    assert len(exact) == 1 + (background == 5)
    assert_within_errors(result.intervals[0.9], exact)


@pytest.mark.parametrize("x", [-2.0, 0.5, 4.0])
def test_toys_reproduce_the_gaussian_construction_at_a_boundary(x):
    result = feldman_cousins(gaussian(), gaussian().observe([1e8 + 1e4 * x]), "mu", seed=2, precision=0.02)
    for cl, interval in result.intervals.items():
        assert_within_errors(interval, feldman_cousins_gaussian(x, cl=cl).segments)
        assert interval.at_scan_end[0] == (interval.segments[0][0] == 0, False)


def test_wilks_is_far_from_it_there():
    upper = wilks(gaussian(), gaussian().observe([1e8 - 2e4]), "mu", cl=0.6827).segments[0][1]
    assert upper == pytest.approx(np.sqrt(5) - 2, abs=1e-3)
    assert upper > 2 * feldman_cousins_gaussian(-2.0, cl=0.6827).upper


def test_edge_errors_hold_the_scatter_between_seeds():
    model, z = gaussian((-50, 50)), stats.norm.isf(0.025)
    results = [feldman_cousins(model, model.asimov([0.0]), "mu", cls=[0.95], seed=s, precision=0.03) for s in range(15)]
    errors = np.array([result.intervals[0.95].edge_errors[0] for result in results])
    pulls = (np.array([result.intervals[0.95].segments[0] for result in results]) - [-z, z]) / errors
    assert errors.max() < 0.03 * 1.1 * z
    assert abs(pulls.mean()) < 4 / np.sqrt(pulls.size)
    assert 0.3 < pulls.std() < 1 + 4 / np.sqrt(2 * pulls.size)


def test_toys_go_to_the_edges():
    model = gaussian((-50, 50))
    result = feldman_cousins(model, model.asimov([0.0]), "mu", cls=[0.95], seed=1, precision=0.01)
    near = np.abs(np.abs(result.belt.values) - 1.96) < 0.2
    assert result.belt.toys[near].sum() > 0.75 * result.toys


def test_a_squared_coupling_gives_two_distant_segments():
    result = feldman_cousins(squared(), squared().asimov([20.0]), "c", cls=[0.95], seed=1, precision=0.03)
    low, high = np.sqrt(400 + 1.96 * np.sqrt(1.04) * np.array([-1, 1]))
    assert_within_errors(result.intervals[0.95], [(-high, -low), (low, high)])
    assert np.array(result.wilks[0.95].segments) == pytest.approx(np.array([(-high, -low), (low, high)]), abs=1e-4)


def test_the_belt_holds_the_best_fits_of_the_accepted_toys():
    model = gaussian((-50, 50))
    belt = feldman_cousins(model, model.asimov([0.0]), "mu", cls=[0.6827], seed=1, precision=0.1).belt
    lowest, below, above, highest = (belt.estimates[0] - belt.values[:, None]).T
    assert np.array_equal(below, above)
    assert np.concatenate([-lowest, highest]) == pytest.approx(1, abs=5 * 0.022)


def test_an_interval_ends_where_a_total_turns_negative():
    model = Model([Parameter("c")], [Sample("sm", [1.0, 5.0]), Sample("lin", [-1.0, 1.0], [Scale("c")])])
    result = feldman_cousins(model, model.observe([0, 6]), "c", cls=[0.9], seed=1, precision=0.03)
    for interval in result.intervals[0.9], result.wilks[0.9]:
        assert interval.segments[-1][1] == pytest.approx(1, abs=0.01)
        assert interval.at_scan_end[-1][1] is False


def test_an_interval_cut_by_the_scan_is_flagged():
    model = gaussian((-50, 50))
    interval = feldman_cousins(model, model.asimov([0.0]), "mu", cls=[0.95], seed=1, scan=(-5, 1), precision=0.05)
    assert interval.intervals[0.95].segments[0][1] == 1
    assert interval.intervals[0.95].at_scan_end == ((False, True),)
    assert not interval.intervals[0.95].valid
    assert not interval.wilks[0.95].valid


def test_a_scan_that_misses_the_interval_is_not_valid():
    model = gaussian((-50, 50))
    interval = feldman_cousins(model, model.asimov([0.0]), "mu", cls=[0.95], seed=1, scan=(10, 20)).intervals[0.95]
    assert (interval.segments, interval.valid) == ((), False)


def test_a_scan_that_leaves_out_a_second_minimum_is_not_valid():
    result = feldman_cousins(squared(), squared().asimov([20.0]), "c", cls=[0.95], seed=1, scan=(0, 30), precision=0.1)
    assert len(result.intervals[0.95].segments) == 1
    assert not result.intervals[0.95].valid


def test_running_out_of_toys_is_said():
    with pytest.warns(HepuqWarning, match="Raise `max_toys`"):
        feldman_cousins(gaussian(), gaussian().asimov([3.0]), "mu", seed=1, max_toys=1000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cls": [95]}, "give 0.95"),
        ({"cls": [0.9999997]}, "up to 0.9999"),
        ({"cls": [0.99], "toys": 500}, "at least 2000 toys"),
        ({"scan": (60, 70)}, "holds nothing"),
        ({"precision": 0}, "between 0 and 1"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        feldman_cousins(gaussian(), gaussian().asimov([1.0]), "mu", seed=1, **options)


def plane(lowest):
    """a and b are the means of two unit Gaussians."""
    samples = [Sample("sm", [1e8, 1e8]), Sample("a", [1e4, 0], [Scale("a")]), Sample("b", [0, 1e4], [Scale("b")])]
    return Model([Parameter(name, 0.0, (lowest, 50)) for name in "ab"], samples)


def test_gaussian_contours_are_circles():
    model = plane(-50)
    region = confidence_contours(model, model.asimov([1.0, -2.0]), ["a", "b"], cls=[0.9], seed=1, points=30)
    radius, error = np.sqrt(stats.chi2.ppf(0.9, 2)), 0.031  # of one quantile from 2,000 toys
    assert region.valid
    for (line,), tolerance in (region.lines[0.9], 4 * error), (region.wilks[0.9], 0.005):
        assert np.linalg.norm(line - [1, -2], axis=1) == pytest.approx(radius, abs=tolerance)


def test_a_contour_near_a_boundary_follows_the_toys_and_not_wilks():
    model = plane(0)
    region = confidence_contours(model, model.asimov([0.0, 0.0]), ["a", "b"], cls=[0.9], seed=1, toys=4000, points=30)
    (line,) = region.lines[0.9]
    end = line[line[:, 1].argmin(), 0]
    x, y = np.random.default_rng(1).normal([[end], [0]], 1, (2, 100_000))
    t = (x - end) ** 2 - np.minimum(x, 0) ** 2 + np.maximum(y, 0) ** 2
    assert end == pytest.approx(np.sqrt(np.quantile(t, 0.9)), abs=4 * 0.023)
    assert end < np.sqrt(stats.chi2.ppf(0.9, 2)) - 0.1
