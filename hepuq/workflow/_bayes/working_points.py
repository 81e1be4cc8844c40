"""Score cuts by posterior expected utility.

Every score comes from a network that never saw the event. One half of the simulation chooses the cut, and the other
half measures what it keeps, so the reported figures owe nothing to the choice.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.bayes import UTILITIES, Array, Beta, Utility, working_point
from hepuq.config import Config, Costs, WorkingPoint
from hepuq.core import InputError, suggest, warn
from hepuq.events import SelectedEvents, half_of, named_samples
from hepuq.workflow._bayes.efficiencies import summary
from hepuq.workflow._run import Run
from hepuq.workflow._scoring import Scores

FEWEST_BACKGROUND_EVENTS = 10


@dataclass(frozen=True)
class _Half:
    """Half of the simulated events that the cut could keep, weighted to the whole luminosity."""

    scores: Array
    weights: Array
    is_signal: NDArray[np.bool_]
    samples: NDArray[np.intp]


def check(config: Config) -> None:
    for name, observable in config.observables.items():
        if (options := observable.working_point) is None:
            continue
        key = ("observables", name, "working_point")
        if observable.keep_above is not None:
            raise InputError("`keep_above` already fixes the cut. Give one of the two.", key)
        if options.region is not None and options.region not in config.regions:
            hint = suggest(options.region, config.regions)
            raise InputError(f"There is no region '{options.region}'.{hint}", (*key, "region"))
        _signal(config, name, options)


def working_points(run: Run, events: SelectedEvents, scores: Scores) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """The threshold of each observable with a `working_point`, and the records for results.json."""
    records = [
        _chosen(run.config, events, scores, name, observable.working_point)
        for name, observable in run.config.observables.items()
        if observable.working_point is not None
    ]
    return {record["observable"]: record["threshold"] for record in records}, records


def _signal(config: Config, name: str, options: WorkingPoint) -> list[str]:
    observable, key = config.observables[name], ("observables", name, "working_point", "signal")
    names = options.signal or next(iter((observable.classify or {}).values()), None)
    if names is None and observable.predicts and observable.predicts.process:
        names = [observable.predicts.process]
    if names is None:
        raise InputError("Say which samples the cut should keep, such as `signal: [ttbar]`.", key)
    return named_samples(names, config.processes, key)


def _half(config: Config, events: SelectedEvents, scores: Scores, name: str, options: WorkingPoint, half: int) -> _Half:
    gate, signal, parts = config.observables[name].gate, _signal(config, name, options), []
    for number, sample in enumerate(events.simulation):
        score = scores.column(name, sample.name)
        used = (half_of(sample.nominal["hash"]) == half) & np.isfinite(score)
        if options.region is not None:
            used &= sample.nominal["region"] == events.regions.index(options.region)
        if gate is not None and gate.fallback != "flag":
            used &= ~scores.column(name, sample.name, "gated")
        labels = np.full(used.sum(), sample.name in signal), np.full(used.sum(), number)
        parts.append((score[used], 2 * sample.nominal["terms"][used, 0], *labels))
    return _Half(*map(np.concatenate, zip(*parts, strict=True)))


def _utility(options: WorkingPoint, events: _Half) -> Utility:
    if not isinstance(costs := options.utility, Costs):
        return UTILITIES[costs]
    signal = events.weights[events.is_signal].sum()
    return lambda s, b: -costs.miss * (signal - s) - costs.false_alarm * b


def _chosen(config: Config, events: SelectedEvents, scores: Scores, name: str, options: WorkingPoint) -> dict[str, Any]:
    choosing, checking = (_half(config, events, scores, name, options, half) for half in (0, 1))
    try:
        point = working_point(
            choosing.scores,
            choosing.is_signal,
            choosing.weights,
            utility=_utility(options, choosing),
            risk_aversion=options.risk_aversion,
            processes=choosing.samples,
        )
    except InputError as error:
        raise InputError(error.message, ("observables", name, "working_point")) from error
    passed = checking.scores > point.threshold
    signal, background = (
        _kept(passed[rows], checking.weights[rows]) for rows in (checking.is_signal, ~checking.is_signal)
    )
    if background["events"] < FEWEST_BACKGROUND_EVENTS:
        warn(
            f"The working point of '{name}' keeps only {background['events']} background events in half of the "
            "simulation, so that background is poorly known. Raise `risk_aversion`, or simulate more."
        )
    utility = _utility(options, checking)
    with np.errstate(all="ignore"):
        before, after = (utility(np.array(signal[key]), np.array(background[key])) for key in ("before", "after"))
    return {
        "observable": name,
        "utility": options.utility if isinstance(options.utility, str) else "costs",
        "risk_aversion": options.risk_aversion,
        "threshold": point.threshold,
        "expected_utility": point.utility,
        "curve": {"thresholds": point.thresholds, "utilities": point.utilities, "spreads": point.spreads},
        "checked": {"signal": signal, "background": background, "without_cut": before, "with_cut": after},
    }


def _kept(passed: NDArray[np.bool_], weights: Array) -> dict[str, Any]:
    efficiency = Beta().update_weighted(passed, weights)
    yields = {"before": weights.sum(), "after": weights[passed].sum(), "events": int(passed.sum())}
    return {**yields, "pseudo": efficiency.pseudo, **summary(efficiency)}
