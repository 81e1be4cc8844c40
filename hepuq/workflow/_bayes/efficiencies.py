"""Beta posteriors in a run: the efficiencies that the config asks for, and the asymmetry of each odd observable."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepuq.bayes import Belief, Beta, partly_pooled
from hepuq.config import Bayes, Config, Efficiency
from hepuq.core import InputError
from hepuq.events import EventSample, Request, SelectedEvents, Wanted, named_samples
from hepuq.inference import Problem
from hepuq.templates import FitTemplates

MAX_PERIODS = 200


def summary(belief: Belief) -> dict[str, Any]:
    """The median with its central 68.27% credible interval."""
    lower, upper = belief.interval()
    return {"median": belief.median, "lower": lower, "upper": upper}


def request(config: Config, options: Bayes) -> Request:
    return Request(
        tuple(
            Wanted(expression, ("bayes", "efficiencies", name, key), tuple(_samples(config, name, efficiency)))
            for name, efficiency in options.efficiencies.items()
            for key, expression in (("passed", efficiency.passed), ("periods", efficiency.periods))
            if expression is not None
        )
    )


def efficiencies(config: Config, options: Bayes, events: SelectedEvents) -> list[dict[str, Any]]:
    """One record for each efficiency and process. Blind collision events are not in `events`."""
    records = []
    for name, efficiency in options.efficiencies.items():
        chosen = [events.samples[sample] for sample in _samples(config, name, efficiency)]
        for process in dict.fromkeys(sample.process for sample in chosen if len(sample.nominal)):
            samples = [sample for sample in chosen if sample.process == process]
            records.append({"name": name, "process": process, **_measured(name, efficiency, samples)})
    return records


def asymmetries(config: Config, binned: Sequence[FitTemplates]) -> list[dict[str, Any]]:
    """(N+ - N-) / (N+ + N-) under a flat prior, in each dataset that inference may see."""
    if config.inference is None:
        return []
    records = []
    for histograms in binned:
        name = histograms.observable
        # A control region may histogram another observable, whose signs are not this one's.
        signs = np.concatenate([c.signs * (config.observable_in(c.name, name) == name) for c in histograms.channels])
        if not signs.any():
            continue
        for kind, data in Problem(config, histograms, config.inference.parameters[0], "quadratic").datasets.items():
            positive, negative = float(data.counts[signs > 0].sum()), float(data.counts[signs < 0].sum())
            fraction = Beta(1 + positive, 1 + negative)
            records.append(
                {"observable": name, "data": kind, "positive": positive, "negative": negative}
                | {key: 2 * value - 1 for key, value in summary(fraction).items()}
                | {"probability_positive": fraction.probability(above=0.5)}
            )
    return records


def _samples(config: Config, name: str, efficiency: Efficiency) -> list[str]:
    key = ("bayes", "efficiencies", name, "samples")
    return named_samples(efficiency.samples or list(config.samples), config.processes, key)


def _measured(name: str, efficiency: Efficiency, samples: Sequence[EventSample]) -> dict[str, Any]:
    def column(expression: str) -> np.ndarray:
        return np.concatenate([sample.nominal[f"value/{expression}"] for sample in samples])

    key = ("bayes", "efficiencies", name)
    weights = np.concatenate([sample.nominal["terms"][:, 0] for sample in samples])
    weights = -weights if weights.sum() < 0 else weights  # a subtraction has an efficiency like any other sample
    passed = column(efficiency.passed)
    if not np.isin(passed, (0, 1)).all():
        raise InputError("This must be true or false for every selected event, such as `x > 1`.", (*key, "passed"))
    overall = Beta().update_weighted(passed, weights)
    record = {"events": len(weights), "pseudo": overall.pseudo, **summary(overall), "periods": [], "scatter": None}
    if efficiency.periods is None:
        return record
    periods, index = np.unique(column(efficiency.periods), return_inverse=True)
    if len(periods) > MAX_PERIODS or np.isnan(periods).any():
        raise InputError(f"Every event needs one of at most {MAX_PERIODS} periods. Group the runs.", (*key, "periods"))
    if len(periods) < 2:
        return record
    alone = [Beta().update_weighted(passed[index == i], weights[index == i]) for i in range(len(periods))]
    successes, failures = np.array([(beta.a - 1, beta.b - 1) for beta in alone]).T
    pooled = partly_pooled(successes, successes + failures)
    rows = zip(periods.tolist(), np.bincount(index).tolist(), pooled.periods, alone, strict=True)
    return record | {
        "periods": [{"period": p, "events": n, **summary(shrunk), "alone": summary(own)} for p, n, shrunk, own in rows],
        "scatter": pooled.scatter,
    }
