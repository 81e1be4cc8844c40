import csv

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from hepuq.core._errors import InputError
from hepuq.frequentist._neyman import exact_coverage
from hepuq.frequentist._unified import feldman_cousins_gaussian, feldman_cousins_poisson


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def accepts(n, b, signal, cl):
    """The paper's recipe: add counts in order of rank until they hold the confidence level."""
    counts = np.arange(int(signal + b + 12 * np.sqrt(signal + b) + n + 40))
    probability = stats.poisson.logpmf(counts, signal + b)
    order = np.argsort(stats.poisson.logpmf(counts, np.maximum(counts, b)) - probability)
    return n in order[: np.searchsorted(np.cumsum(np.exp(probability[order])), cl) + 1]


def test_poisson_table_in_both_conventions_with_gaps(reference):
    table = rows(reference / "fc_poisson.csv")
    assert len(table) == 210
    for row in table:
        result = feldman_cousins_poisson(int(row["n"]), float(row["b"]), cl=float(row["cl"]))
        found = (result.lower, result.upper, result.upper_monotone, len(result.segments), result.segments[0][1])
        keys = ("lower", "upper_plain", "upper_monotone", "n_segments", "first_segment_upper")
        assert found == pytest.approx([float(row[key]) for key in keys], abs=1e-4), row


def test_gaussian_table(reference):
    table = rows(reference / "fc_gaussian.csv")
    assert len(table) == 124
    for row in table:
        result = feldman_cousins_gaussian(float(row["x"]), cl=float(row["cl"]))
        assert (result.lower, result.upper) == pytest.approx((float(row["lower"]), float(row["upper"])), abs=1e-5)


@given(st.integers(0, 60), st.sampled_from([0, 0.01, 0.7, 3, 8.5, 15, 40.2, 90]), st.floats(0.2, 0.99999))
def test_poisson_segments_are_what_the_recipe_accepts(n, b, cl):
    result = feldman_cousins_poisson(n, b, cl=cl)
    edges = np.ravel(result.segments)
    signals = np.concatenate([edges - 1e-6, edges + 1e-6, np.linspace(0.013, 1.5 * result.upper + 1, 12)])
    for signal in signals[signals > 0]:
        assert result.contains(signal) == accepts(n, b, signal, cl)


@pytest.mark.parametrize(("n", "b", "cl"), [(0, 6.0, 0.6827), (2, 9.0, 0.99), (12, 30.0, 0.9)])
def test_monotone_limit_is_the_highest_plain_limit_at_larger_backgrounds(n, b, cl):
    highest = max(feldman_cousins_poisson(n, b + more, cl=cl).upper for more in np.arange(0, 1.5, 0.02))
    assert highest <= feldman_cousins_poisson(n, b, cl=cl).upper_monotone <= highest + 0.02


@pytest.mark.parametrize("x", [-2.0, 0.5, 5.0])
def test_large_counts_approach_the_gaussian_interval(x):
    poisson = feldman_cousins_poisson(10**6 + int(1000 * x), 1e6, cl=0.9)
    gaussian = feldman_cousins_gaussian(1000 * x, np.sqrt(1e6 + 1000 * x), cl=0.9)
    assert (poisson.lower, poisson.upper) == pytest.approx((gaussian.lower, gaussian.upper), abs=3)


def test_five_sigma_holds_for_a_large_count():
    result = feldman_cousins_poisson(10**8, cl=1 - 2 * stats.norm.sf(5))
    assert (result.lower, result.upper) == pytest.approx((1e8 - 5e4, 1e8 + 5e4), abs=10)


def test_poisson_intervals_cover_gaps_and_all():
    coverage = exact_coverage(
        lambda n: feldman_cousins_poisson(n, 3.5, cl=0.9),
        lambda n, s: stats.poisson.pmf(n, s + 3.5),
        np.linspace(0, 10, 401),
        range(50),
    )
    assert 0.9 <= coverage.min() < 0.902


@pytest.mark.parametrize("cl", [0.3, 0.6827, 0.99])
@pytest.mark.parametrize("mu", [0.05, 0.8, 4.0])
def test_gaussian_intervals_cover_exactly(mu, cl):
    quantiles = mu + stats.norm.ppf((np.arange(500) + 0.5) / 500)
    covered = [feldman_cousins_gaussian(x, cl=cl).contains(mu) for x in quantiles]
    assert np.mean(covered) == pytest.approx(cl, abs=1 / 500)


def test_far_below_the_boundary_the_limit_falls_as_one_over_x():
    assert feldman_cousins_gaussian(-1e6, cl=0.9).upper == pytest.approx(stats.norm.ppf(0.9) ** 2 / 2e6)


@pytest.mark.parametrize(("n", "b"), [(-1, 0), (1.5, 0), (1, -0.1), (1, np.nan), (np.inf, 0)])
def test_impossible_poisson_input_is_refused(n, b):
    with pytest.raises(InputError, match="must be"):
        feldman_cousins_poisson(n, b)
