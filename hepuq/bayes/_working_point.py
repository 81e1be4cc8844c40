"""The cut on a classifier's score with the largest posterior expected utility."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from hepuq.bayes._belief import Array, Estimate, quadrature
from hepuq.bayes._conjugate import Beta
from hepuq.bayes._decisions import certainty_equivalent
from hepuq.bayes._effective import event_weights, sums_of_weights
from hepuq.core import InputError, as_array, as_floats, as_vector

Utility = Callable[[Array, Array], Array]

UTILITIES: dict[str, Utility] = {
    "measurement": lambda s, b: s / np.sqrt(s + b),
    "discovery": lambda s, b: np.sqrt(2 * np.maximum((s + b) * np.log1p(s / b) - s, 0)),
}
_SIGNAL_QUANTILES = np.concatenate([np.geomspace(1e-4, 0.01, 12, endpoint=False), np.arange(1, 101) / 100])
_NODES = 29


@dataclass(frozen=True, eq=False)
class WorkingPoint:
    """The chosen cut, which keeps events with score > `threshold`, and the alternatives that it beat."""

    threshold: float
    utility: float
    signal_efficiency: Beta
    background_efficiency: Beta
    thresholds: Array = field(repr=False)
    """Every candidate; the first keeps all the events."""
    utilities: Array = field(repr=False)
    """The posterior expected utility of each candidate, or its certainty equivalent under risk aversion."""
    spreads: Array = field(repr=False)
    """The posterior standard deviation of each candidate's utility."""


@dataclass(frozen=True)
class CutEfficiency(Estimate):
    """The efficiency of a cut, with the yields `before` and `after` it, and the simulated `events` that pass."""

    before: float
    after: float
    events: int
    pseudo: bool


@dataclass(frozen=True)
class CutCheck:
    """What a cut keeps of events that had no part in its choice, and their utility without it and with it."""

    signal: CutEfficiency
    background: CutEfficiency
    without_cut: float
    with_cut: float


def working_point(
    scores: ArrayLike,
    is_signal: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    utility: Literal["measurement", "discovery"] | Utility = "measurement",
    risk_aversion: float = 0.0,
    processes: ArrayLike | None = None,
) -> WorkingPoint:
    """Choose a cut from simulated events that the classifier was not trained on, weighted to expected yields.

    The signal and background yields s and b that pass a cut have gamma pseudo-posteriors, with the mean sum w and the
    variance sum w^2. Each background process (one label per event in `processes`) adds one event of its typical weight,
    as a flat prior does. So a cut that happens to remove the last simulated background event does not look perfect.

    `measurement` is s / sqrt(s + b), the inverse relative error of a rate or an asymmetry. `discovery` is the median
    significance sqrt(2 [(s + b) ln(1 + s / b) - s]). Any function of arrays (s, b) serves too.
    """
    score, signal = _checked_events(scores, is_signal)
    w = event_weights(weights, len(score))
    if not (w[signal].sum() > 0 and w[~signal].sum() > 0):
        raise InputError("A working point needs signal events and background events, each of positive total weight.")
    # Each candidate lies just below a score, so that events which share it, as on a calibrated plateau, all pass.
    lowest_kept = [score.min(), *np.quantile(score[signal], _SIGNAL_QUANTILES, method="lower")]
    thresholds = np.nextafter(np.unique(lowest_kept), -np.inf)

    s_mean, s_variance = _passing(score[signal], w[signal], thresholds)
    b_mean, b_variance = _passing(score[~signal], w[~signal], thresholds)
    unseen = _typical_weights(w, ~signal, processes)
    # Negative weights can leave a tight cut with no signal at all, and then it is no candidate.
    kept = s_mean > 0
    s = _gamma_nodes(s_mean[kept], s_variance[kept])
    b = _gamma_nodes(np.maximum(b_mean[kept], 0) + unseen.sum(), b_variance[kept] + unseen @ unseen)
    utilities, spreads = _integrate(_utility_function(utility), s, b, risk_aversion)

    best = int(np.argmax(utilities))
    threshold = float(thresholds[kept][best])
    return WorkingPoint(
        threshold=threshold,
        utility=float(utilities[best]),
        signal_efficiency=Beta().update_weighted(score[signal] > threshold, w[signal]),
        background_efficiency=Beta().update_weighted(score[~signal] > threshold, w[~signal]),
        thresholds=thresholds[kept],
        utilities=utilities,
        spreads=spreads,
    )


def check_cut(passed: NDArray[np.bool_], is_signal: NDArray[np.bool_], weights: Array, utility: Utility) -> CutCheck:
    def kept(rows: NDArray[np.bool_]) -> CutEfficiency:
        beta, after = Beta().update_weighted(passed[rows], weights[rows]), weights[rows & passed]
        return CutEfficiency(*beta.estimate, weights[rows].sum(), after.sum(), len(after), beta.pseudo)

    s, b = kept(is_signal), kept(~is_signal)
    with np.errstate(all="ignore"):
        return CutCheck(s, b, *utility(np.array([s.before, s.after]), np.array([b.before, b.after])))


def negative_cost(miss: float, false_alarm: float, signal: float) -> Utility:
    """The utility when each of `signal` events costs `miss` if it is cut, and kept background `false_alarm`."""
    return lambda s, b: -miss * (signal - s) - false_alarm * b


def _checked_events(scores: ArrayLike, is_signal: ArrayLike) -> tuple[Array, NDArray[np.bool_]]:
    score, label = as_vector(as_floats(scores, "scores")), as_vector(as_floats(is_signal, "is_signal"))
    if score.ndim != 1 or label.shape != score.shape or not (np.isfinite(score).all() and np.isin(label, (0, 1)).all()):
        raise InputError("Give one finite score and one label, true for signal and false for background, per event.")
    return score, label.astype(bool)


def _utility_function(utility: str | Utility) -> Utility:
    if callable(utility):
        return utility
    if utility not in UTILITIES:
        raise InputError(f"There is no utility {utility!r}. Use {' or '.join(UTILITIES)}, or a function of (s, b).")
    return UTILITIES[utility]


def _passing(score: Array, weights: Array, thresholds: Array) -> tuple[Array, Array]:
    """The sums of weights and of squared weights above each threshold."""
    tightest = np.searchsorted(thresholds, score, side="left") - 1
    sums, squares = (each[::-1].cumsum()[::-1] for each in sums_of_weights(tightest, weights, thresholds.shape))
    return sums, squares


def _typical_weights(weights: Array, background: NDArray[np.bool_], processes: ArrayLike | None) -> Array:
    """sum w^2 / sum |w| for each background process."""
    labels = np.zeros(len(weights)) if processes is None else as_vector(as_array(processes, "processes"))
    if labels.shape != weights.shape:
        raise InputError(f"There are {len(weights)} events but `processes` has shape {labels.shape}.")
    counted = background & (weights != 0)
    group = np.unique(labels[counted], return_inverse=True)[1]
    return np.bincount(group, weights[counted] ** 2) / np.bincount(group, np.abs(weights[counted]))


def _gamma_nodes(mean: Array, variance: Array) -> Array:
    nodes = special.gammaincinv((mean**2 / variance)[:, None], quadrature(_NODES)[0]) * (variance / mean)[:, None]
    # The lowest quantiles of a shape far below 1 underflow to 0, where the utilities are 0/0.
    return np.asarray(np.maximum(nodes, 1e-30 * mean[:, None]))


def _integrate(utility: Utility, s: Array, b: Array, risk_aversion: float) -> tuple[Array, Array]:
    weights = quadrature(_NODES)[1]
    joint = np.outer(weights, weights).ravel()
    values = np.asarray(utility(np.repeat(s, _NODES, axis=1), np.tile(b, _NODES)), dtype=float)
    if values.shape != (len(s), len(joint)) or not np.isfinite(values).all():
        raise InputError("`utility` must turn arrays of yields (s, b) into finite numbers of the same shape.")
    spreads = np.sqrt((values - (values @ joint)[:, None]) ** 2 @ joint)
    return certainty_equivalent(values, joint, risk_aversion), spreads
