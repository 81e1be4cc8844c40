"""The Bayesian stage: what it needs from the files, and what it adds to results.json."""

from collections.abc import Sequence
from typing import Any

from hepuq.config import Config
from hepuq.events import Request, SelectedEvents
from hepuq.templates import FitTemplates
from hepuq.workflow._bayes import efficiencies, graphs, posteriors, working_points
from hepuq.workflow._run import Run
from hepuq.workflow._scoring import Scores


def request(config: Config) -> Request:
    """The columns that are needed. Wrong names and a missing extra are refused here, before any training."""
    working_points.check(config)
    if config.bayes is None:
        return Request()
    posteriors.check(config, config.bayes)
    return efficiencies.request(config, config.bayes) | graphs.request(config, config.bayes)


def bayesian(run: Run, events: SelectedEvents, scores: Scores, binned: Sequence[FitTemplates]) -> dict[str, Any]:
    """Rows to append to `intervals`, `coverage` and `verdicts`, and under `bayes` the details, or None."""
    if (options := run.config.bayes) is None:
        return {"intervals": [], "coverage": [], "verdicts": [], "bayes": None}
    found = posteriors.posteriors(run, options, binned)
    details = {
        "posteriors": found.pop("posteriors"),
        "asymmetries": efficiencies.asymmetries(run.config, binned),
        "efficiencies": efficiencies.efficiencies(run.config, options, events),
        "graphs": graphs.graphs(options, events, scores),
    }
    return {**found, "bayes": details}
