"""Maps a model's outputs to the mean of what they predict."""

import warnings
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression
from scipy.special import expit, log_softmax, logit, softmax

from hepuq.core import HepuqWarning, InputError, one_of
from hepuq.uncertainty._arrays import Floats, Indices, class_labels, event_weights, finite, probabilities
from hepuq.uncertainty._calibration.oddness import require_odd
from hepuq.uncertainty._calibration.odds_curve import OddsCurve
from hepuq.uncertainty._storage import Stored
from hepuq.uncertainty._weights import merged_for_means, minimise_log_loss, quantile_edges

Kind = Literal["logit", "probability", "value", "odd"]
Method = Literal["temperature", "platt", "histogram", "isotonic", "centered_isotonic"]
CLASSIFIERS = ("logit", "probability")

# A target that falls with the score by this many standard errors is taken to be reversed, not useless.
_REVERSED = 3.0


@dataclass(frozen=True, eq=False)
class Linear(Stored):
    """slope * score + intercept, on logits for a classifier."""

    slope: float
    intercept: Floats


@dataclass(frozen=True, eq=False)
class Steps(Stored):
    """One value per bin."""

    edges: Floats
    values: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(self.values[np.searchsorted(self.edges, scores)])


@dataclass(frozen=True, eq=False)
class Polyline(Stored):
    """Straight lines between knots, continued beyond them with `outer_slope`."""

    knots: Floats
    values: Floats
    outer_slope: float = 0.0

    def __call__(self, scores: Floats) -> Floats:
        beyond = scores - np.clip(scores, self.knots[0], self.knots[-1])
        return np.asarray(np.interp(scores, self.knots, self.values) + self.outer_slope * beyond)


Curve = Steps | Polyline | OddsCurve


@dataclass(frozen=True, eq=False)
class Calibration(Stored):
    """A map m with E[target | m(score)] = m(score), fitted on events that the model has not seen.

    `kind` says what the scores are:

    - `logit` or `probability`: of class 1 as a vector, or (events, classes). The result is a probability.
    - `value`: a regression.
    - `odd`: a regression that changes sign under CP. The map is sign(f) m(|f|), so it is exactly odd.

    `method` is one of:

    - `temperature`: score / T (Guo et al., arXiv:1706.04599), by log loss or least squares.
    - `platt`: the same with an intercept, which can correct a class prior.
    - `histogram`: the mean target in `bins` bins of equal weight.
    - `isotonic`: the best monotone fit. With positive weights it is scikit-learn's.
    - `centered_isotonic`: lines through the centres of the isotonic fit to `bins` bins. It has no plateaus, so it
      keeps the order of events and all the information in the score. For a classifier the lines join log odds.

    A target that falls with the score gives a falling map.

    >>> calibration = Calibration.fit([-2, -1, 1, 2], [-1, -0.5, 0.5, 1], kind="odd", method="temperature")
    >>> calibration([-3, 0, 3]).tolist(), calibration.temperature
    ([-1.5, 0.0, 1.5], 2.0)
    """

    kind: Kind
    method: Method
    shape: tuple[int, ...]
    """Shape of one event's score."""
    linear: Linear | None = None
    curves: tuple[Curve, ...] = ()
    zero: float = 0.0
    """An odd score this small is zero. One that vanishes by symmetry is rounding noise, which a step would amplify."""

    @classmethod
    def fit(
        cls,
        scores: ArrayLike,
        targets: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        kind: Kind,
        method: Method = "centered_isotonic",
        bins: int = 15,
        symmetric: bool = True,
    ) -> "Calibration":
        """Fit the map. `targets` are class labels from 0 for a classifier. Weights may be negative.

        An `odd` score is refused if its signs do not balance. `symmetric=False` says that the events are not
        CP-symmetric, so that they need not.
        """
        one_of(kind, get_args(Kind), "kind of score")
        one_of(method, get_args(Method), "calibration method")
        if bins < 1:
            raise InputError(f"bins is {bins}; give at least 1.")
        if (kind, method) == ("odd", "platt"):
            raise InputError("An intercept would make a CP-odd score asymmetric; use the method 'temperature'.")
        f = finite(scores, "scores", ndim=(1, 2) if kind in CLASSIFIERS else (1,))
        w = event_weights(weights, len(f))
        if kind == "odd" and symmetric:
            require_odd("scores", f, w, {})
        fit = _fit_classifier if kind in CLASSIFIERS else _fit_regressor
        y = finite(targets, "targets", rows=len(f))
        calibration = fit(f, y, w, kind, method, int(bins))
        _warn_if_uninformative(calibration, f, y, w)
        return calibration

    @property
    def temperature(self) -> float | None:
        """T of `temperature` and `platt`."""
        return 1 / self.linear.slope if self.linear and self.linear.slope else None

    def __call__(self, scores: ArrayLike) -> Floats:
        """Calibrated scores, in the shape of `scores`."""
        f = finite(scores, "scores", ndim=(1, 2))
        if f.shape[1:] != self.shape:
            raise InputError(f"Each score has shape {f.shape[1:]}, but had {self.shape} in the fit; pass the same.")
        if self.kind in CLASSIFIERS:
            return self._probabilities(f)
        if self.linear:
            return np.asarray(self.linear.slope * f + self.linear.intercept[0])
        if self.kind == "odd":
            return np.where(np.abs(f) > self.zero, np.sign(f) * self.curves[0](np.abs(f)), 0.0)
        return self.curves[0](f)

    def _probabilities(self, f: Floats) -> Floats:
        if self.linear:
            p = softmax(self.linear.slope * _logits(f, self.kind) + self.linear.intercept, axis=1)
            return np.asarray(p[:, 1] if f.ndim == 1 else p)
        raw = as_probabilities(f, self.kind)
        if f.ndim == 1:
            return self.curves[0](raw)
        p = np.column_stack([curve(column) for curve, column in zip(self.curves, raw.T, strict=True)])
        p[p.sum(axis=1) == 0] = 1.0
        return np.asarray(p / p.sum(axis=1, keepdims=True))


def as_probabilities(scores: Floats, kind: Kind) -> Floats:
    """A classifier's uncalibrated probabilities, in the shape of its scores."""
    if kind == "probability":
        probabilities(scores)
        return scores
    return np.asarray(expit(scores) if scores.ndim == 1 else softmax(scores, axis=1))


def _logits(scores: Floats, kind: Kind) -> Floats:
    """(events, classes) logits."""
    if kind == "probability":
        p = np.clip(as_probabilities(scores, kind), 1e-12, 1 - 1e-12)
        scores = logit(p) if p.ndim == 1 else np.log(p)
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores


def _fit_classifier(f: Floats, y: Floats, w: Floats, kind: Kind, method: Method, bins: int) -> Calibration:
    classes = 2 if f.ndim == 1 else f.shape[1]
    labels = class_labels(y, classes, len(f))
    missing = np.flatnonzero(np.bincount(labels, w, classes) <= 0)
    if len(missing):
        raise InputError(f"Class {missing[0]} has no weight among the {len(f)} calibration events; add events of it.")
    if method in ("temperature", "platt"):
        return Calibration(kind, method, f.shape[1:], _fit_logits(_logits(f, kind), labels, w, method == "platt"))
    p = as_probabilities(f, kind)
    columns = {1: p} if f.ndim == 1 else dict(enumerate(p.T))
    curves = [_fit_curve(column, (labels == k) * 1.0, w, "probability", method, bins) for k, column in columns.items()]
    return Calibration(kind, method, f.shape[1:], curves=tuple(curves))


def _fit_logits(z: Floats, labels: Indices, w: Floats, with_intercept: bool) -> Linear:
    classes = z.shape[1]
    z = z - z.mean(axis=1, keepdims=True)
    scale = float(z.std()) or 1.0
    z, w, truth = z / scale, w / w.sum(), np.eye(classes)[labels]

    def intercepts(parameters: Floats) -> Floats:
        return np.concatenate([[0.0], parameters[1:]]) if with_intercept else np.zeros(classes)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        log_p = log_softmax(parameters[0] * z + intercepts(parameters), axis=1)
        excess = w[:, None] * (np.exp(log_p) - truth)
        gradient = np.concatenate([[(excess * z).sum()], excess.sum(axis=0)[1:]])
        return -float(w @ (log_p * truth).sum(axis=1)), gradient[: len(parameters)]

    best = minimise_log_loss(loss, np.zeros(classes if with_intercept else 1), "Add events, or use an isotonic method.")
    return Linear(float(best[0]) / scale, intercepts(best))


def _fit_regressor(f: Floats, y: Floats, w: Floats, kind: Kind, method: Method, bins: int) -> Calibration:
    if method in ("temperature", "platt"):
        f0, y0 = (np.average(f, weights=w), np.average(y, weights=w)) if method == "platt" else (0.0, 0.0)
        spread = w @ np.square(f - f0)
        if spread <= 0:
            raise InputError("The scores have no weighted spread, so no slope can be fitted; check the model.")
        slope = float(w @ ((f - f0) * (y - y0)) / spread)
        return Calibration(kind, method, (), Linear(slope, np.array([y0 - slope * f0])))
    if kind != "odd":
        return Calibration(kind, method, (), curves=(_fit_curve(f, y, w, kind, method, bins),))
    zero = 1e-10 * float(np.abs(f).mean())
    signed = np.abs(f) > zero
    if not signed.any():
        raise InputError("Every score is zero, so there is nothing to calibrate; check the model.")
    f, y, w = np.abs(f[signed]), (np.sign(f) * y)[signed], event_weights(w[signed], int(signed.sum()))
    return Calibration(kind, method, (), curves=(_fit_curve(f, y, w, kind, method, bins),), zero=zero)


def _fit_curve(f: Floats, y: Floats, w: Floats, kind: Kind, method: Method, bins: int) -> Curve:
    if (kind, method) == ("probability", "centered_isotonic"):
        return OddsCurve.fit(f, y, w, bins)
    if method == "isotonic":
        distinct = np.unique(f[w != 0])
        edges = (distinct[1:] + distinct[:-1]) / 2
    else:
        edges = quantile_edges(f, w, bins)
    cells = np.searchsorted(edges, f)
    blocks = merged_for_means(cells, w)
    block = blocks[cells]
    totals = np.bincount(block, w)
    means = np.bincount(block, w * y) / totals
    rising = not _falls(f, y, w, kind)
    odd = (0.0, np.inf) if rising else (-np.inf, 0.0)
    low, high = {"probability": (0.0, 1.0), "odd": odd}.get(kind, (-np.inf, np.inf))
    if method == "histogram":
        values = np.clip(means, low, high) if kind == "probability" else means
        return Steps(edges[np.flatnonzero(np.diff(blocks))], values)
    levels = np.clip(isotonic_regression(means, weights=totals, increasing=rising).x, low, high)
    values, plateau = np.unique(levels[block[w != 0]], return_inverse=True)
    if not rising:
        values, plateau = values[::-1], len(values) - 1 - plateau
    f, w = f[w != 0], np.abs(w[w != 0])
    if method == "isotonic":
        return _plateaus(f, plateau, values)
    return _through_centres(np.bincount(plateau, w * f) / np.bincount(plateau, w), values, kind)


def _falls(f: Floats, y: Floats, w: Floats, kind: Kind) -> bool:
    """Whether the target clearly falls with the score. An odd one is 0 where the score is."""
    if kind != "odd":
        f, y = f - np.average(f, weights=w), y - np.average(y, weights=w)
    terms = w * f * y
    return bool(terms.sum() < -_REVERSED * np.linalg.norm(terms))


def _plateaus(f: Floats, plateau: Indices, values: Floats) -> Polyline:
    ends = np.array([np.full(len(values), np.inf), np.full(len(values), -np.inf)])
    np.minimum.at(ends[0], plateau, f)
    np.maximum.at(ends[1], plateau, f)
    knots, first = np.unique(ends.T.ravel(), return_index=True)
    return Polyline(knots, np.repeat(values, 2)[first])


def _through_centres(centres: Floats, values: Floats, kind: Kind) -> Polyline:
    """A strictly monotone line. That of an odd score starts at the origin."""
    if kind == "value":
        slope = (values[-1] - values[0]) / (centres[-1] - centres[0]) if len(values) > 1 else 0.0
        return Polyline(centres, values, float(slope))
    inner = values != 0
    return Polyline(np.r_[0.0, centres[inner]], np.r_[0.0, values[inner]], float(values[-1] / centres[-1]))


def _warn_if_uninformative(calibration: Calibration, scores: Floats, y: Floats, w: Floats) -> None:
    falling = calibration.linear is not None and calibration.linear.slope <= 0
    falling |= scores.ndim == 1 and _falls(scores, y, w, calibration.kind)
    if falling or not np.ptp(calibration(scores), axis=0).any():
        warnings.warn(
            f"On the {len(scores)} calibration events the target does not rise with the score, so the calibrated "
            "score is constant or reversed. Check the model and the labels, or add events.",
            HepuqWarning,
            stacklevel=3,
        )
