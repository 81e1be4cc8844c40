"""The Bayesian stage: what it needs from the files, and what it adds to results.json."""

from collections.abc import Sequence
from typing import Any

from hepuq.workflow import _bayes_efficiencies, _bayes_graphs, _bayes_posteriors, _bayes_working_points
from hepuq.workflow._bayes_working_points import working_points
from hepuq.workflow._binned import Binned
from hepuq.workflow._run import Run
from hepuq.workflow._scoring import Scores
from hepuq.workflow._selected import Events, Request
from hepuq.workflow.config import Config

__all__ = ["bayesian", "request", "working_points"]


def request(config: Config) -> Request:
    """The columns that are needed. Wrong names and a missing extra are refused here, before any training."""
    _bayes_working_points.check(config)
    if config.bayes is None:
        return Request()
    _bayes_posteriors.check(config, config.bayes)
    return _bayes_efficiencies.request(config, config.bayes) | _bayes_graphs.request(config, config.bayes)


def bayesian(run: Run, events: Events, scores: Scores, binned: Sequence[Binned]) -> dict[str, Any]:
    """Rows to append to `intervals`, `coverage` and `verdicts`, and under `bayes` the details, or None."""
    if (options := run.config.bayes) is None:
        return {"intervals": [], "coverage": [], "verdicts": [], "bayes": None}
    found = _bayes_posteriors.posteriors(run, options, binned)
    details = {
        "posteriors": found.pop("posteriors"),
        "asymmetries": _bayes_efficiencies.asymmetries(run.config, binned),
        "efficiencies": _bayes_efficiencies.efficiencies(run.config, options, events),
        "graphs": _bayes_graphs.graphs(options, events, scores),
    }
    return {**found, "bayes": details}
