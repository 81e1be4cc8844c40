"""Conjugate models, posteriors on couplings, decisions and graphical models, on plain arrays.

Sampling and graphs need the `bayes` extra, and say so when they are used without it.
"""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = [
    "BayesianNetwork",
    "Belief",
    "Beta",
    "Convergence",
    "CredibleInterval",
    "Decision",
    "Density",
    "DetailedConvergence",
    "Gamma",
    "HierarchicalEfficiency",
    "Jumps",
    "MarkovField",
    "Mode",
    "Posterior",
    "PredictiveCheck",
    "Prior",
    "PriorVariation",
    "Relevance",
    "Strategy",
    "WorkingPoint",
    "bayes_rule",
    "combine",
    "credible_covers",
    "decide",
    "expected_utility",
    "hierarchical_efficiency",
    "hmc",
    "input_relevance",
    "markov_chain",
    "posterior",
    "predictive_check",
    "prior_sensitivity",
    "shallow_network",
    "shift_prior",
    "solve_influence_diagram",
    "variational",
    "working_point",
]
