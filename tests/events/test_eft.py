import numpy as np
import pytest

from hepuq.core import InputError
from hepuq.events import EftBasis
from hepuq.events._hash import hash_of_ids


def polynomial(terms, monomials, point):
    return sum(terms[:, i] * np.prod([point.get(name, 0) for name in m]) for i, m in enumerate(monomials))


@pytest.mark.parametrize("coefficients", [1, 2, 5, 16])
def test_terms_are_recovered_from_random_points_of_any_scale(coefficients):
    rng = np.random.default_rng(coefficients)
    scales = {f"c{i}": 10.0 ** rng.integers(-6, 3) for i in range(coefficients)}
    count = (coefficients + 1) * (coefficients + 2) // 2
    points = [{name: scale * rng.normal() for name, scale in scales.items()} for _ in range(count + count // 5 + 1)]
    basis = EftBasis.from_points(points)
    truth = rng.normal(size=(7, count)) / [np.prod([scales[name] for name in m]) for m in basis.monomials]
    weights = np.stack([polynomial(truth, basis.monomials, point) for point in points], axis=1)
    np.testing.assert_allclose(basis.terms(weights), truth, rtol=1e-6)
    assert basis.misfit(weights).max() < 1e-9
    weights[:, -1] *= 2
    assert basis.misfit(weights).max() > 1e-2


def test_points_that_leave_a_term_free_are_refused():
    with pytest.raises(InputError, match=r"do not determine a\*b\."):
        EftBasis.from_points([{}, {"a": 1}, {"a": -1}, {"b": 1}, {"b": -1}, {"a": 2}])
    with pytest.raises(InputError, match=r"do not determine a, a\^2"):
        EftBasis.from_points([{}, {"a": 1}, {"a": 1}])


def test_the_hash_is_splitmix64_and_never_changes():
    def mix(word):
        word = (word + 0x9E3779B97F4A7C15) % 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    ids = [np.array([315267]), np.array([12]), np.array([2**62 + 5])]
    assert int(hash_of_ids(ids, 1)[0]) == mix(mix(mix(315267) ^ 12) ^ 2**62 + 5)
