import csv

import numpy as np
import pytest
from scipy import stats

from analyses.studies.flip_flopping import coverage, flip_flop
from hepuq.core._errors import InputError
from hepuq.frequentist._binomial import clopper_pearson
from hepuq.frequentist._neyman import exact_coverage, neyman_belt
from hepuq.frequentist._unified import feldman_cousins_gaussian, feldman_cousins_poisson
from hepuq.plots import plot_belt


def ends(result):
    return result.lower, result.upper


def test_central_binomial_belt_is_clopper_pearson():
    belt = neyman_belt(lambda k, p: stats.binom.pmf(k, 10, p), np.linspace(0, 1, 501), range(11), ordering="central")
    for k in range(11):
        assert ends(belt.interval(k)) == pytest.approx(ends(clopper_pearson(k, 10)), abs=1e-4)


def test_likelihood_ratio_belt_finds_the_gap_of_feldman_cousins():
    belt = neyman_belt(
        lambda n, s: stats.poisson.pmf(n, s + 3.5),
        np.linspace(0, 4, 801),
        range(40),
        cl=0.9,
        best_fit=lambda n: np.maximum(n - 3.5, 0),
    )
    exact = feldman_cousins_poisson(0, 3.5, cl=0.9).segments
    assert len(exact) == 2
    np.testing.assert_allclose(belt.interval(0).segments, exact, atol=0.005)
    assert belt.interval(10).touches_ends == (False, True)


@pytest.mark.parametrize("x", [-2.0, 0.333, 2.5])
def test_continuous_belt_is_the_gaussian_feldman_cousins(x):
    belt = neyman_belt(stats.norm.pdf, np.linspace(0, 8, 401), np.linspace(-6, 14, 2001), cl=0.9)
    assert ends(belt.interval(x)) == pytest.approx(ends(feldman_cousins_gaussian(x, cl=0.9)), abs=0.02)


@pytest.mark.parametrize(
    ("ordering", "expected"),
    [
        ("upper", (0.2, 1 / -np.log(0.8))),
        ("lower", (1 / -np.log(0.2), 12)),
        ("central", (1 / -np.log(0.1), 1 / -np.log(0.9))),
    ],
)
def test_lifetime_from_one_decay(ordering, expected):
    belt = neyman_belt(
        lambda t, tau: np.exp(-t / tau) / tau,
        np.geomspace(0.2, 12, 200),
        np.geomspace(1e-6, 200, 2000),
        cl=0.8,
        ordering=ordering,
    )
    assert ends(belt.interval(1.0)) == pytest.approx(expected, rel=1e-3)


def test_an_upper_limit_can_be_empty():
    belt = neyman_belt(
        lambda n, s: stats.poisson.pmf(n, s + 3), np.linspace(0, 5, 51), range(40), cl=0.9, ordering="upper"
    )
    assert belt.interval(0).segments == ()
    assert not belt.interval(0).contains(0.0)


def test_flip_flopping_covers_85_percent(reference):
    rows = list(csv.DictReader((reference / "flip_flop_coverage.csv").read_text().splitlines()))
    found = coverage(flip_flop, [float(row["mu"]) for row in rows])
    np.testing.assert_allclose(found, [float(row["coverage"]) for row in rows], atol=2e-4)


def test_an_exact_sum_that_misses_probability_is_refused():
    with pytest.raises(InputError, match="Widen"):
        exact_coverage(lambda n: (0, n), stats.poisson.pmf, [3.0], range(10))


def test_the_belt_plot_shows_the_interval():
    belt = neyman_belt(stats.poisson.pmf, np.linspace(0, 10, 201), range(40), cl=0.9, ordering="upper")
    assert [text.get_text() for text in plot_belt(belt, 0).legends[0].texts][1] == "Interval: [0, 2.3]"


@pytest.mark.parametrize(
    ("density", "outcomes", "options", "words"),
    [
        (stats.poisson.pmf, range(5), {}, "Widen"),
        (stats.poisson.pmf, [3, 2, 1], {}, "increasing"),
        (stats.poisson.pmf, range(40), {"ordering": "shortest"}, "no ordering"),
        (lambda n, s: stats.poisson.pmf(n, s - 1), range(40), {}, "where it is defined"),
        (lambda n, s: stats.poisson.pmf(n, 6 - s), range(40), {"ordering": "upper"}, "swap"),
    ],
)
def test_a_belt_that_would_be_wrong_is_refused(density, outcomes, options, words):
    with pytest.raises(InputError, match=words):
        neyman_belt(density, np.linspace(0, 5, 6), outcomes, **options)


@pytest.mark.parametrize("observed", [1.5, 99])
def test_an_impossible_observation_is_refused(observed):
    with pytest.raises(InputError, match="not among"):
        neyman_belt(stats.poisson.pmf, [1, 2], range(30)).interval(observed)
