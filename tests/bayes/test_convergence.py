import json

import numpy as np
import pytest
from scipy.signal import lfilter

from hepuq import InputError
from hepuq.bayes._convergence import diagnose
from hepuq.core import jsonable


def noise(*shape):
    return np.random.default_rng(3).normal(size=shape)


def test_effective_size_of_an_autoregressive_chain_matches_its_formula():
    rho = 0.8
    chains = lfilter([1.0], [1.0, -rho], noise(4, 20_000))
    assert diagnose({"x": chains}).ess == pytest.approx(chains.size * (1 - rho) / (1 + rho), rel=0.1)


@pytest.mark.parametrize(
    ("chains", "reason"),
    [
        (noise(4, 500) + np.array([[0], [0], [0], [1]]), "R-hat"),
        (noise(4, 500) * np.array([[1], [1], [1], [4]]), "R-hat"),
        (noise(4, 500).cumsum(axis=1), "effective sample size"),
        (np.zeros((4, 500)), "R-hat"),
        (np.where(noise(4, 500) > 3, np.nan, noise(4, 500)), "R-hat"),
    ],
    ids=["displaced", "wider", "random walk", "stuck", "not a number"],
)
def test_a_bad_chain_is_flagged_and_named(chains, reason):
    result = diagnose({"good": noise(4, 500, 2), "bad": chains})
    assert not result.converged
    assert any(reason in problem and "bad" in problem for problem in result.problems)
    json.dumps(jsonable(result.summary), allow_nan=False)


def test_one_divergence_spoils_good_chains():
    assert diagnose({"x": noise(4, 500)}).converged
    assert not diagnose({"x": noise(4, 500)}, divergences=1).converged


def test_a_two_valued_quantity_can_converge():
    assert diagnose({"size": np.tile([[0, 1, 1, 0]], (4, 200))}).converged


def test_one_chain_is_refused():
    with pytest.raises(InputError, match="at least 2 chains"):
        diagnose({"x": noise(1, 500)})
