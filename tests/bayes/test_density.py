import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from hepuq.bayes._density import Density, marginalised, normalised
from hepuq.bayes._panels import tabulate


def density_of(log_density, *bounds, axis=0):
    table = tabulate(lambda points: log_density(*points.T)[None], np.array(bounds, dtype=float))
    assert table.resolved
    return Density(
        table.axes[axis], marginalised(table.axes, normalised(table.axes, np.exp(table.log_density[0])), axis)
    )


@given(st.floats(-50, 50), st.floats(-7, 0.5))
def test_a_peak_of_any_width_is_found_anywhere_in_the_range(mean, log_width):
    width = 10**log_width
    density = density_of(lambda x: -0.5 * ((x - mean) / width) ** 2, (-100, 100))
    assert density.segments(0.95)[0] == pytest.approx(stats.norm.interval(0.95, mean, width), abs=2e-3 * width)


@given(st.floats(0.5, 20), st.floats(-3, 3), st.floats(3, 8))
def test_two_narrow_peaks_get_their_weights(position, tilt, log_sharpness):
    def log_density(x):
        x = x - 0.37
        return -(10**log_sharpness) * ((x / position) ** 2 - 1) ** 2 + tilt * x / position / 2

    left, right = density_of(log_density, (-70, 100)).modes()
    assert np.log(right.probability / left.probability) == pytest.approx(tilt, abs=5e-3)


def test_two_narrow_peaks_in_the_plane_get_their_weights():
    def log_density(x, y):
        return -1e4 * (x**2 - 2) ** 2 - 1e4 * (y - 0.3 * x - 0.1) ** 2 + x / np.sqrt(8)

    below, above = density_of(log_density, (-9, 10), (-7, 8), axis=1).modes()
    assert above.probability / below.probability == pytest.approx(np.e, rel=2e-3)


def test_a_ring_has_the_arcsine_marginal():
    density = density_of(lambda x, y: -400 * (x**2 + y**2 - 1) ** 2, (-5, 5), (-5, 5))
    assert density.cdf([-0.5, 0.7]) == pytest.approx(stats.arcsine.cdf([-0.5, 0.7], -1, 2), abs=1e-3)


def test_a_density_that_ends_at_a_wall():
    density = density_of(lambda x: np.where(x > 0.123, 0.123 - x, -np.inf), (-30, 100))
    assert density.segments(0.9)[0] == pytest.approx((0.123, 0.123 + np.log(10)), abs=5e-3)


def test_a_skewed_density_that_vanishes_at_its_bound():
    density = density_of(lambda x: stats.gamma.logpdf(x, 2), (0, 1000))
    assert density.quantile([0.05, 0.95]) == pytest.approx(stats.gamma.ppf([0.05, 0.95], 2), rel=2e-3)
    assert (density.mean, density.std) == pytest.approx((2, np.sqrt(2)), rel=2e-3)


def test_a_flat_density_excludes_nothing():
    density = density_of(np.zeros_like, (-2, 3))
    assert density.segments(0.68) == ((-2, 3),)
    assert [mode.probability for mode in density.modes()] == pytest.approx([1])


def test_endless_structure_is_reported(monkeypatch):
    monkeypatch.setattr("hepuq.bayes._panels._MAX_NODES", 2000)
    table = tabulate(lambda points: 20 * np.sin(1e7 * points.T**2), np.array([[0.0, 1.0]]))
    assert not table.resolved
