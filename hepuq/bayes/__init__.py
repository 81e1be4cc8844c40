"""Conjugate models, posteriors on couplings, decisions and graphical models, on plain arrays.

Sampling and graphs need the `bayes` extra, and say so when they are used without it.
"""

from typing import TYPE_CHECKING

from hepuq._lazy import lazy_names
from hepuq.bayes._conjugate import Beta, Gamma
from hepuq.bayes._decisions import bayes_rule, combine, decide, expected_utility, shift_prior
from hepuq.bayes._graphs import BayesianNetwork, MarkovField
from hepuq.bayes._hierarchical import hierarchical_efficiency
from hepuq.bayes._influence import solve_influence_diagram
from hepuq.bayes._prior import Prior
from hepuq.bayes._working_point import working_point

if TYPE_CHECKING:
    from hepuq.bayes._neural import hmc, variational
    from hepuq.bayes._posterior import credible_covers, posterior
    from hepuq.bayes._posterior_checks import predictive_check, prior_sensitivity
    from hepuq.bayes._relevance import input_relevance
    from hepuq.bayes._shallow import shallow_network

__all__ = [
    "BayesianNetwork",
    "Beta",
    "Gamma",
    "MarkovField",
    "Prior",
    "bayes_rule",
    "combine",
    "credible_covers",
    "decide",
    "expected_utility",
    "hierarchical_efficiency",
    "hmc",
    "input_relevance",
    "posterior",
    "predictive_check",
    "prior_sensitivity",
    "shallow_network",
    "shift_prior",
    "solve_influence_diagram",
    "variational",
    "working_point",
]

# These load torch or the compiled fitter, which takes seconds.
_LAZY: dict[str, str] = {
    "posterior": "_posterior",
    "credible_covers": "_posterior",
    "predictive_check": "_posterior_checks",
    "prior_sensitivity": "_posterior_checks",
    "hmc": "_neural",
    "variational": "_neural",
    "shallow_network": "_shallow",
    "input_relevance": "_relevance",
}
__getattr__ = lazy_names(__name__, _LAZY)
