"""Error rates of a yes-or-no decision, by group."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hepuq.frequentist import weighted_clopper_pearson
from hepuq.uncertainty._arrays import Floats, class_labels, event_weights, finite, group_names, level


@dataclass(frozen=True)
class Rate:
    """A weighted fraction with its interval."""

    value: float
    lower: float
    upper: float
    bootstrapped: bool
    """False for Clopper-Pearson, which is used where a handful of events would give the bootstrap nothing to vary."""


@dataclass(frozen=True)
class ErrorRates:
    """The four rates of one group. A rate is None when its denominator has no weight."""

    group: str
    events: int
    false_positive: Rate | None
    """FP / (FP + TN): the background that is accepted."""
    false_negative: Rate | None
    """FN / (FN + TP): the signal that is lost."""
    false_discovery: Rate | None
    """FP / (FP + TP): the background among accepted events."""
    false_omission: Rate | None
    """FN / (FN + TN): the signal among rejected events."""


def error_rates(
    labels: ArrayLike,
    accepted: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    cl: float = 0.95,
    replicas: int = 400,
    seed: int = 0,
) -> list[ErrorRates]:
    """The rates of all events, then of each group, with percentile intervals from a Poisson bootstrap.

    `labels` are 1 for signal and 0 for background.

    >>> error_rates([0, 0, 0, 0, 1], [1, 0, 0, 0, 1])[0].false_positive.value
    0.25
    """
    rows = len(finite(labels, "labels"))
    cell = 2 * class_labels(labels, 2, rows) + class_labels(accepted, 2, rows)
    w = event_weights(weights, rows)
    members = {"all": np.ones(rows, dtype=bool)}
    if groups is not None:
        given = group_names(groups, "groups", rows)
        members |= {f"group {name}": given == name for name in np.unique(given).tolist()}
    rng, results = np.random.default_rng(seed), []
    for name, member in members.items():
        tn, fp, fn, tp = (_Cell.of(w[member & (cell == k)], replicas, rng) for k in range(4))
        rates = (_rate(wrong, right, level(cl)) for wrong, right in ((fp, tn), (fn, tp), (fp, tp), (fn, tn)))
        results.append(ErrorRates(name.removeprefix("group "), int(member.sum()), *rates))
    return results


@dataclass(frozen=True, eq=False)
class _Cell:
    weights: Floats
    resampled: Floats

    @classmethod
    def of(cls, weights: Floats, replicas: int, rng: np.random.Generator) -> "_Cell":
        # Events of one weight are resampled together: a sum of Poisson counts is a Poisson count.
        distinct, counts = np.unique(weights, return_counts=True)
        return cls(weights, np.array([rng.poisson(counts) @ distinct for _ in range(replicas)]))


def _rate(wrong: _Cell, right: _Cell, cl: float) -> Rate | None:
    total = wrong.weights.sum() + right.weights.sum()
    if total <= 0:
        return None
    value, totals = float(wrong.weights.sum() / total), wrong.resampled + right.resampled
    if min(len(wrong.weights), len(right.weights)) >= 10 and totals.min() > 0:
        lower, upper = np.quantile(wrong.resampled / totals, [(1 - cl) / 2, (1 + cl) / 2])
        return Rate(value, float(lower), float(upper), bootstrapped=True)
    if not 0 <= value <= 1:  # a few negative weights, which say nothing about the rate
        return Rate(value, 0.0, 1.0, bootstrapped=False)
    interval = weighted_clopper_pearson(wrong.weights, right.weights, cl=cl)
    return Rate(value, float(interval.lower), float(interval.upper), bootstrapped=False)
