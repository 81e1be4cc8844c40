"""The options for Bayesian answers."""

from hepuq.workflow.config._base import Strict


class Bayes(Strict):
    pass


class WorkingPointOptions(Strict):
    pass
