import numpy as np
import pytest

from hepuq.bayes import Prior, posterior
from hepuq.core import collected_warnings
from hepuq.frequentist import Channel, Template
from hepuq.inference import Inference, Problem, credible_intervals
from hepuq.templates import Axis, FitTemplates


@pytest.mark.parametrize(("prior", "bounded"), [(Prior(), False), (Prior(std=1), True)])
def test_an_interval_that_only_the_default_range_of_the_prior_sets_is_flagged(prior, bounded):
    """ctGRe raises both bins by 1, which is known to +-5."""
    terms = {(): [400, 400], ("ctGIm",): [-20, 20], ("ctGRe",): [1, 1]}
    templates = tuple(Template("top", monomial, np.array(yields, float)) for monomial, yields in terms.items())
    covariance = np.array([np.diag([0.0, 0.0, 25.0])] * 2)
    channel = Channel("signal", templates, tuple(terms), covariance, np.zeros(2, int), np.array([1, 0]))
    binned = FitTemplates("triple", "none", (channel,), (Axis("x", (0, 1, 2)),))
    problem = Problem(Inference(parameters="ctGRe", confidence=0.6827), binned, "ctGRe", "quadratic")
    with collected_warnings() as messages:
        result = posterior(problem.model, problem.datasets["expected"], {"ctGRe": prior}, method="laplace")
        (row,) = credible_intervals(problem, "expected", result)
    assert row.valid == bounded and not row.at_prior_edge
    assert any("do not bound ctGRe" in message for message in messages) != bounded
