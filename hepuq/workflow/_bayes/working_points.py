"""Score cuts by posterior expected utility.

Every score comes from a network that never saw the event. One half of the simulation chooses the cut, and the other
half measures what it keeps, so the reported figures owe nothing to the choice.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hepuq.bayes import UTILITIES, Array, Utility, check_cut, negative_cost, working_point
from hepuq.config import Config, Costs, WorkingPoint
from hepuq.core import InputError, suggest, warn
from hepuq.events import Scores, SelectedEvents, blamed, half_of, named_samples
from hepuq.results import UtilityCurve, WorkingPointRecord
from hepuq.workflow._run import Run

FEWEST_BACKGROUND_EVENTS = 10


@dataclass(frozen=True)
class _Half:
    """Half of the simulated events that the cut could keep, weighted to the whole luminosity."""

    scores: Array
    weights: Array
    is_signal: NDArray[np.bool_]
    samples: NDArray[np.intp]
    utility: Utility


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


def working_points(
    run: Run, events: SelectedEvents, scores: Scores
) -> tuple[dict[str, float], list[WorkingPointRecord]]:
    """The threshold of each observable with a `working_point`, and the records for results.json."""
    records = [
        _chosen(name, options, *(_half(run.config, events, scores, name, options, half) for half in (0, 1)))
        for name, observable in run.config.observables.items()
        if (options := observable.working_point) is not None
    ]
    return {record.observable: record.threshold for record in records}, records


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
        parts.append((score[used], 2 * sample.weight()[used], *labels))
    values, weights, is_signal, samples = map(np.concatenate, zip(*parts, strict=True))
    if isinstance(costs := options.utility, Costs):
        utility = negative_cost(costs.miss, costs.false_alarm, weights[is_signal].sum())
    else:
        utility = UTILITIES[costs]
    return _Half(values, weights, is_signal, samples, utility)


def _chosen(name: str, options: WorkingPoint, choosing: _Half, checking: _Half) -> WorkingPointRecord:
    with blamed(("observables", name, "working_point")):
        point = working_point(
            choosing.scores,
            choosing.is_signal,
            choosing.weights,
            utility=choosing.utility,
            risk_aversion=options.risk_aversion,
            processes=choosing.samples,
        )
    checked = check_cut(checking.scores > point.threshold, checking.is_signal, checking.weights, checking.utility)
    if checked.background.events < FEWEST_BACKGROUND_EVENTS:
        warn(
            f"The working point of '{name}' keeps only {checked.background.events} background events in half of the "
            "simulation, so that background is poorly known. Raise `risk_aversion`, or simulate more."
        )
    curve = UtilityCurve(point.thresholds, point.utilities, point.spreads)
    utility = "costs" if isinstance(options.utility, Costs) else options.utility
    return WorkingPointRecord(name, utility, options.risk_aversion, point.threshold, point.utility, curve, checked)
