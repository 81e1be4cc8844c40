"""Measures whether scores mean what they say."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from hepuq.core import one_of
from hepuq.uncertainty._arrays import Floats, Indices, class_labels, event_weights, finite, probabilities
from hepuq.uncertainty._calibration.maps import CLASSIFIERS, Kind, as_probabilities
from hepuq.uncertainty._calibration.oddness import require_odd
from hepuq.uncertainty._weights import blocks_of, quantile_edges

Binning = Literal["uniform", "quantile"]


@dataclass(frozen=True, eq=False)
class Reliability:
    """The points of a reliability diagram, and its summaries."""

    predicted: Floats
    """Mean score in each bin."""
    observed: Floats
    """Mean target in each bin."""
    error: Floats
    """Standard error of `observed` - `predicted` for a calibrated score."""
    fraction: Floats
    """Share of the weight in each bin."""
    ece: float
    """Expected calibration error: sum of fraction * |observed - predicted|."""
    ece_chance: float
    """Mean ECE of a perfectly calibrated score on this many events: sqrt(2 / pi) * sum of fraction * error."""
    p_value: float
    """Of the chi-square of the bins. It needs about ten expected events of each class per bin."""
    brier: float
    """Mean squared error; summed over the classes when there are more than two."""
    log_loss: float | None
    """For classifiers, with probabilities held at 1e-15 or more."""
    sharpness: float
    """Variance of the score. Of two calibrated scores, the sharper says more."""


def reliability(
    scores: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    kind: Kind = "probability",
    bins: int = 15,
    binning: Binning | None = None,
    symmetric: bool = True,
) -> Reliability:
    """Compare scores with the weighted mean target in bins of the score.

    Bins are `uniform` for classifiers and `quantile` for regressions unless `binning` says otherwise. A bin with no
    positive weight is merged with its neighbour. An `odd` score is folded: |f| against sign(f) * target. With more
    than two classes the diagram is that of the most likely class. `symmetric` is that of `Calibration.fit`: folding
    would hide that a score is not odd.

    >>> round(reliability([0.1, 0.1, 1.0, 1.0], [0, 0, 1, 0]).ece, 3)
    0.3
    """
    one_of(kind, get_args(Kind), "kind of score")
    binning = binning or ("uniform" if kind in CLASSIFIERS else "quantile")
    one_of(binning, get_args(Binning), "binning")
    f = finite(scores, "scores", ndim=(1, 2) if kind in CLASSIFIERS else (1,))
    w = event_weights(weights, len(f))
    w = w / w.sum()
    if kind in CLASSIFIERS:
        return _of_classifier(probabilities(as_probabilities(f, kind)), targets, w, bins, binning)
    y = finite(targets, "targets", rows=len(f))
    brier, sharpness = float(w @ np.square(y - f)), _variance(f, w)
    if kind == "odd":
        if symmetric:
            require_odd("scores", f, w, {})
        f, y = np.abs(f), np.sign(f) * y
    block = _blocks(f, w, bins, binning, (f.min(), f.max()))
    bias = np.bincount(block, w * (y - f)) / np.bincount(block, w)
    return _summarise(f, y, w, block, np.square(y - f - bias[block]), (brier, None, sharpness))


def _of_classifier(p: Floats, targets: ArrayLike, w: Floats, bins: int, binning: Binning) -> Reliability:
    labels = class_labels(targets, p.shape[1], len(p))
    log_loss = -float(w @ np.log(np.maximum(p[np.arange(len(p)), labels], 1e-15)))
    brier = float(w @ np.square(p - np.eye(p.shape[1])[labels]).sum(axis=1))
    if p.shape[1] == 2:
        f, y, brier = p[:, 1], labels.astype(np.float64), brier / 2
    else:
        f, y = p.max(axis=1), (p.argmax(axis=1) == labels) * 1.0
    block = _blocks(f, w, bins, binning, (0.0, 1.0))
    return _summarise(f, y, w, block, f * (1 - f), (brier, log_loss, _variance(f, w)))


def _blocks(f: Floats, w: Floats, bins: int, binning: Binning, span: tuple[float, float]) -> Indices:
    edges = np.linspace(*span, bins + 1)[1:-1] if binning == "uniform" else quantile_edges(f, w, bins)
    return blocks_of(f, w, edges)


def _variance(f: Floats, w: Floats) -> float:
    return float(w @ np.square(f - w @ f))


def _summarise(
    f: Floats, y: Floats, w: Floats, block: Indices, variance: Floats, losses: tuple[float, float | None, float]
) -> Reliability:
    fraction = np.asarray(np.bincount(block, w), dtype=np.float64)
    predicted, observed = np.bincount(block, w * f) / fraction, np.bincount(block, w * y) / fraction
    error = np.sqrt(np.bincount(block, w**2 * variance)) / fraction
    gap = np.abs(observed - predicted)
    # A score that claims certainty has no error to divide by: any miss refutes it.
    pulls = np.divide(gap, error, out=np.where(gap > 1e-12, np.inf, 0.0), where=error > 0)
    p_value = float(chdtrc(len(pulls), pulls @ pulls))
    chance = math.sqrt(2 / math.pi) * float(fraction @ error)
    return Reliability(predicted, observed, error, fraction, float(fraction @ gap), chance, p_value, *losses)
