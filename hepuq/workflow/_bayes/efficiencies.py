"""The efficiencies that a config asks for."""

from collections.abc import Sequence

import numpy as np

from hepuq.bayes import Beta, period_efficiencies
from hepuq.config import Bayes, Config, Efficiency
from hepuq.core import InputError
from hepuq.events import EventSample, Request, SelectedEvents, Wanted, named_samples
from hepuq.results import EfficiencyRecord

MAX_PERIODS = 200


def request(config: Config, options: Bayes) -> Request:
    return Request(
        tuple(
            Wanted(expression, ("bayes", "efficiencies", name, key), tuple(_samples(config, name, efficiency)))
            for name, efficiency in options.efficiencies.items()
            for key, expression in (("passed", efficiency.passed), ("periods", efficiency.periods))
            if expression is not None
        )
    )


def efficiencies(config: Config, options: Bayes, events: SelectedEvents) -> list[EfficiencyRecord]:
    """One record for each efficiency and process. Blind collision events are not in `events`."""
    records = []
    for name, efficiency in options.efficiencies.items():
        chosen = [events.samples[sample] for sample in _samples(config, name, efficiency)]
        for process in dict.fromkeys(sample.process for sample in chosen if len(sample.nominal)):
            records.append(_measured(name, efficiency, [sample for sample in chosen if sample.process == process]))
    return records


def _samples(config: Config, name: str, efficiency: Efficiency) -> list[str]:
    key = ("bayes", "efficiencies", name, "samples")
    return named_samples(efficiency.samples or list(config.samples), config.processes, key)


def _measured(name: str, efficiency: Efficiency, samples: Sequence[EventSample]) -> EfficiencyRecord:
    def column(expression: str) -> np.ndarray:
        return np.concatenate([sample.nominal[f"value/{expression}"] for sample in samples])

    key = ("bayes", "efficiencies", name)
    weights = np.concatenate([sample.weight() for sample in samples])
    weights = -weights if weights.sum() < 0 else weights  # a subtraction has an efficiency like any other sample
    passed = column(efficiency.passed)
    if not np.isin(passed, (0, 1)).all():
        raise InputError("This must be true or false for every selected event, such as `x > 1`.", (*key, "passed"))
    periods = np.zeros(len(weights)) if efficiency.periods is None else column(efficiency.periods)
    if len(np.unique(periods)) > MAX_PERIODS or np.isnan(periods).any():
        raise InputError(f"Every event needs one of at most {MAX_PERIODS} periods. Group the runs.", (*key, "periods"))
    overall = Beta().update_weighted(passed, weights)
    pooled = period_efficiencies(passed, weights, periods)
    return EfficiencyRecord(*overall.estimate, name, samples[0].process, len(weights), overall.pseudo, *pooled)
