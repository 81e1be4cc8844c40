from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from hepuq.core._errors import HepuqWarning, InputError
from hepuq.frequentist import (
    Factor,
    Model,
    NormalConstraint,
    Parameter,
    Sample,
    Scale,
    Shape,
    confidence_contours,
    contour_coverage,
    coverage_verdict,
    feldman_cousins,
    feldman_cousins_gaussian,
    feldman_cousins_poisson,
    wilks,
)
from hepuq.frequentist._edges import suspects, suspects_beside_edges
from hepuq.frequentist._toys import Statistic
from hepuq.parameters import Formula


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


@pytest.mark.parametrize(("observed", "background"), [(0, 3.0), (2, 0.0), (4, 1.0), (9, 3.0)])
def test_toys_reproduce_the_exact_poisson_construction(observed, background):
    model = counting(1.0, background)
    result = feldman_cousins(model, model.observe([observed]), "mu", cls=[0.9], seed=1)
    assert_within_errors(result.intervals[0.9], feldman_cousins_poisson(observed, background, cl=0.9).segments)


def test_toys_mostly_find_a_shallow_gap_beside_an_edge():
    """In the gap p is only 0.005 below 0.1. Seven seeds in eight find it, and which they are differs by processor."""
    model, exact = counting(1.0, 5.0), feldman_cousins_poisson(1, 5.0, cl=0.9).segments
    (low, _), (_, high) = exact
    gaps = 0
    for seed in range(10):
        interval = feldman_cousins(model, model.observe([1]), "mu", cls=[0.9], seed=seed).intervals[0.9]
        assert_within_errors(interval, exact if len(interval.segments) == 2 else [(low, high)])
        gaps += len(interval.segments) == 2
    assert gaps >= 6


@pytest.mark.parametrize("direction", [1, -1], ids=["gap", "island"])
def test_a_doubtful_value_far_from_its_edge_is_suspected(direction):
    scores = direction * np.array([8, 1, -2, 1, 2, 2, 2, 3, 3, 3, 1, -1, -6.0])
    values, toys = np.arange(len(scores), dtype=float), np.full(len(scores), 2000.0)
    assert suspects(scores, toys) == []
    assert suspects_beside_edges(values, scores, toys, resolution=1.0) == [2]
    assert suspects_beside_edges(values, scores, toys, resolution=10.0) == []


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


def test_edge_errors_of_a_contour_hold_its_distance_from_the_circle():
    model, radius, pulls = plane(-50), np.sqrt(stats.chi2.ppf(0.9, 2)), []
    for seed in range(6):
        region = confidence_contours(
            model, model.asimov([0.0, 0.0]), ["a", "b"], cls=[0.9], seed=seed, toys=200, points=12
        )
        (line,), (shifts,) = region.lines[0.9], region.edge_errors[0.9]
        outward = np.linalg.norm(line + shifts, axis=1) - np.linalg.norm(line, axis=1)
        assert outward == pytest.approx(np.linalg.norm(shifts, axis=1), rel=0.01)
        assert outward.max() < 0.021 * radius
        pulls += list((np.linalg.norm(line, axis=1) - radius) / outward)
    assert 0.3 < np.sqrt(np.mean(np.square(pulls))) < 1.8


def test_failed_toys_widen_a_contour_and_make_it_not_valid(monkeypatch):
    exact, model = Statistic.__call__, plane(-50)

    def failing(statistic, data, start):
        toys, fits = exact(statistic, data, start)
        return replace(toys, t=np.where(np.arange(len(toys.t)) % 20, toys.t, np.nan)), fits

    monkeypatch.setattr(Statistic, "__call__", failing)
    with pytest.warns(HepuqWarning, match="count towards accepting"):
        region = confidence_contours(model, model.asimov([0.0, 0.0]), ["a", "b"], cls=[0.8], seed=1, points=12)
    radius = np.sqrt(stats.chi2.ppf(0.8 / 0.95, 2))
    assert np.linalg.norm(region.lines[0.8][0], axis=1).mean() == pytest.approx(radius, abs=0.04)
    assert not region.valid


def test_a_contour_covers_at_its_corner_where_wilks_overcovers():
    model = plane(0)
    region = confidence_contours(
        model, model.asimov([0.0, 0.0]), ["a", "b"], cls=[0.6], seed=1, points=12, precision=0.1
    )
    points = contour_coverage(model, region, ["a", "b"], cls=[0.6], trials=400, seed=1)
    toys, wilks = (coverage_verdict([p for p in points if p.method == m]) for m in ("feldman_cousins", "wilks"))
    assert (toys.points, toys.passed, toys.overcovers, wilks.overcovers) == (5, True, False, True)
    assert (points[0].true_value, points[0].jointly) == (0, {"b": 0})


@pytest.mark.parametrize("width", [1.0, 0.25])
def test_a_parameter_that_a_nuisance_can_switch_off_is_found_unbounded_with_few_toys(width):
    """t levels off at 1 / width^2 per bin, where the nuisance has removed the signal."""
    signal = np.full(1, 100.0)
    samples = [
        Sample("b", [1e6]),
        Sample("s", signal, [Scale("c"), Shape("n", signal * (1 + width), signal * (1 - width))]),
    ]
    model = Model([Parameter("c", 0.0, (-4000, 4000)), Parameter("n", constraint=NormalConstraint())], samples)
    result = feldman_cousins(model, model.asimov([0.0, 0.0]), "c", seed=1, scan=(-2000, 2000), precision=0.1)
    assert [interval.valid for interval in result.intervals.values()] == [width < 1] * 2
    assert (result.toys < 100) == (width == 1)


def mixing_angle(signal, bins=8):
    """The decay planes of H -> tau tau follow 1 - 0.6 cos(phi - 2 alpha)."""
    phi, flat = (np.arange(bins) + 0.5) * 2 * np.pi / bins, np.full(bins, signal / bins)
    terms = {"1": flat, "cos(2*alpha)": -0.6 * flat * np.cos(phi), "sin(2*alpha)": -0.6 * flat * np.sin(phi)}
    samples = [Sample(text, size, [Scale("mu"), Factor(Formula.parse(text))]) for text, size in terms.items()]
    angle = Parameter("alpha", 0.0, (-np.pi / 2, np.pi / 2), period=np.pi)
    return Model([angle, Parameter("mu", 1.0, (0, 20))], [*samples, Sample("b", flat)])


def test_an_interval_across_the_end_of_a_period_is_two_segments():
    model = mixing_angle(2e4)
    error = np.sqrt(np.linalg.inv(model.information([1.56, 1.0]))[0, 0])
    result = feldman_cousins(model, model.asimov([1.56, 1.0]), "alpha", cls=[0.95], seed=1, precision=0.1, toys=400)
    exact = [(-np.pi / 2, 1.56 + 1.96 * error - np.pi), (1.56 - 1.96 * error, np.pi / 2)]
    assert_within_errors(result.intervals[0.95], exact)
    assert result.belt.p_values[0] == result.belt.p_values[-1]


def test_without_a_signal_the_interval_on_an_angle_is_the_whole_circle():
    model = mixing_angle(40)
    interval = feldman_cousins(model, model.asimov([0.3, 0.0]), "alpha", cls=[0.9], seed=1, toys=200).intervals[0.9]
    assert_within_errors(interval, [(-np.pi / 2, np.pi / 2)])


def test_a_fraction_with_an_infinite_slope_gets_the_square_of_its_roots_interval():
    term = Sample("interference", [1e6, -1e6], [Factor(Formula.parse("sign(f) * sqrt(abs(f))"))])
    model, error = Model([Parameter("f", 0.0, (-1, 1))], [Sample("sm", [2e8, 2e8]), term]), 0.01
    interval = feldman_cousins(model, model.asimov([0.0]), "f", cls=[0.95], seed=1, precision=0.1).intervals[0.95]
    assert_within_errors(interval, [(-((1.96 * error) ** 2), (1.96 * error) ** 2)])
