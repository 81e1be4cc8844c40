"""Scores that are large for events unlike the training sample, and a threshold on them."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from hepuq.core import HepuqWarning, InputError, by_name, column_names, one_of, roc, weighted_quantiles
from hepuq.uncertainty._arrays import Flags, Floats, event_weights, finite, group_names, level, matrix, project
from hepuq.uncertainty._conformal.thresholds import Guarantee, Ranks, guarantee_for
from hepuq.uncertainty._storage import Stored

NoveltyMethod = Literal["mahalanobis", "knn", "range", "max_softmax", "energy"]
FROM_LOGITS = ("max_softmax", "energy")


@dataclass(frozen=True, eq=False)
class Novelty(Stored):
    """An out-of-distribution score. It is CP-even when its features are.

    - `mahalanobis`: distance to the nearest class mean under the pooled covariance (Lee et al., arXiv:1807.03888).
    - `knn`: distance to the `neighbours`-th nearest of at most `references` training events, after whitening. The
      cap keeps the cost per event fixed.
    - `range`: how far the most extreme single feature lies out; 1 at its 0.1% or 99.9% quantile. This is the
      baseline of a cut on each variable.
    - `max_softmax`, `energy`: 1 - max p and -log sum exp(z), with logits z as the features. One logit z is read as
      (-z/2, z/2), so both only measure |z|, and they call a far-away event that the network is sure of normal.

    >>> novelty = Novelty.fit([[-1.0], [1.0]])
    >>> novelty([[0.0], [3.0]]).round(3).tolist()
    [0.0, 3.0]
    """

    method: NoveltyMethod
    origin: Floats
    transform: Floats
    """The whitening matrix; for `range`, the distances from the origin down and up to the quantiles."""
    references: Floats
    """Whitened class means or training events."""
    neighbours: int = 1
    columns: tuple[str, ...] = ()
    """Of the data frame that it was fitted to. Another frame's are matched by name."""

    @classmethod
    def fit(
        cls,
        features: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        method: NoveltyMethod = "mahalanobis",
        classes: ArrayLike | None = None,
        neighbours: int = 5,
        references: int = 4096,
        seed: int = 0,
    ) -> "Novelty":
        """Describe the training events.

        The description uses |w|, which keeps the covariance positive. That biases nothing: a gate is valid for any
        fixed score, and sets its threshold with the signed weights.
        """
        one_of(method, get_args(NoveltyMethod), "novelty method")
        x, columns = matrix(features, "features"), column_names(features)
        w = np.abs(event_weights(weights, len(x)))
        if method in FROM_LOGITS:
            return cls(method, np.zeros(x.shape[1]), np.empty(0), np.empty(0), columns=columns)
        if method == "range":
            low, middle, high = np.array([weighted_quantiles(column, w, [0.001, 0.5, 0.999]) for column in x.T]).T
            return cls(
                method, middle, np.maximum([middle - low, high - middle], _spread(x)), np.empty(0), columns=columns
            )
        x, kept = x[w > 0], w > 0
        group = np.zeros(len(x), dtype=np.intp)
        if classes is not None:
            group = np.unique(group_names(classes, "classes", len(w))[kept], return_inverse=True)[1]
        w = w[kept] / w.sum()
        means = np.array([np.average(x[group == k], axis=0, weights=w[group == k]) for k in range(group.max() + 1)])
        origin, transform = w @ x, _whitening(x - means[group], w, _spread(x))
        if method == "mahalanobis":
            return cls(method, origin, transform, project(means - origin, transform), columns=columns)
        if not 1 <= neighbours <= min(references, len(x)):
            raise InputError(f"neighbours is {neighbours}; give from 1 to {min(references, len(x))}, the references.")
        chosen = np.random.default_rng(seed).choice(len(x), min(references, len(x)), replace=False, p=w)
        return cls(method, origin, transform, project(x[chosen] - origin, transform), neighbours, columns)

    def __call__(self, features: ArrayLike) -> Floats:
        """The score of each event. It does not depend on which other events are passed."""
        x = matrix(by_name(features, self.columns), "features", columns=len(self.origin))
        if self.method in FROM_LOGITS:
            z = np.hstack([-x / 2, x / 2]) if x.shape[1] == 1 else x
            return np.asarray(-logsumexp(z, axis=1) if self.method == "energy" else _other_classes(z))
        blocks = (self._distances(x[start : start + 2**14] - self.origin) for start in range(0, len(x), 2**14))
        return np.concatenate([np.empty(0), *blocks])

    def _distances(self, offsets: Floats) -> Floats:
        if self.method == "range":
            return np.asarray(np.maximum(-offsets / self.transform[0], offsets / self.transform[1]).max(axis=1))
        z = project(offsets, self.transform)
        if self.method == "mahalanobis":
            return np.asarray(np.min([np.linalg.norm(z - mean, axis=1) for mean in self.references], axis=0))
        # The search rounds by position in the block, so only its choice of neighbour is used.
        nearest = self._index.kneighbors(z, return_distance=False)[:, -1]
        return np.asarray(np.linalg.norm(z - self.references[nearest], axis=1))

    @cached_property
    def _index(self) -> Any:
        from sklearn.neighbors import NearestNeighbors  # a second to import, which the default gate need not pay

        return NearestNeighbors(n_neighbors=self.neighbours, algorithm="brute").fit(self.references)


def auroc(
    normal: ArrayLike,
    novel: ArrayLike,
    normal_weights: ArrayLike | None = None,
    novel_weights: ArrayLike | None = None,
) -> float:
    """Probability that a novel event scores above a normal one, with ties as one half. Weights may be negative.

    >>> auroc([0, 1], [1, 2])
    0.875
    """
    a, b = finite(normal, "normal"), finite(novel, "novel")
    wa, wb = event_weights(normal_weights, len(a)), event_weights(novel_weights, len(b))
    return roc(np.r_[a, b], np.arange(len(a) + len(b)) >= len(a), np.r_[wa, wb]).area


def _other_classes(logits: Floats) -> Floats:
    """1 - max p, summed from the small terms so that confident events do not all round to 0."""
    return np.asarray(np.sort(softmax(logits, axis=1), axis=1)[:, :-1].sum(axis=1))


def _spread(x: Floats) -> Floats:
    """Standard deviations, with a floor that lets a constant feature differ by float32 rounding but no more."""
    return np.asarray(np.maximum(x.std(axis=0), 1e-3 * np.abs(x).max(axis=0).clip(min=1e-6) * (np.ptp(x, axis=0) == 0)))


def _whitening(deviations: Floats, w: Floats, spread: Floats) -> Floats:
    z = deviations / spread
    variances, axes = np.linalg.eigh((z.T * w) @ z)
    # Features that are exactly dependent would otherwise turn rounding into a large distance.
    return np.asarray(axes / np.sqrt(np.maximum(variances, 1e-4)) / spread[:, None])


@dataclass(frozen=True)
class Gate(Stored):
    """Lets through at least the fraction `efficiency` of events like those it was fitted on.

    The threshold is the conformal quantile of any score that is large for unusual events, such as a `Novelty`.

    >>> gate = Gate.fit(range(1, 100), efficiency=0.95)
    >>> gate.threshold, gate([95, 96]).tolist()
    (95.0, [False, True])
    """

    efficiency: float
    threshold: float
    guarantee: Guarantee

    @classmethod
    def fit(cls, scores: ArrayLike, weights: ArrayLike | None = None, *, efficiency: float = 0.995) -> "Gate":
        """Set the threshold on normal events that neither the model nor the score was fitted to."""
        values = finite(scores, "scores")
        w = event_weights(weights, len(values))
        efficiency = level(efficiency, "efficiency")
        threshold = float(Ranks.of(values, w).threshold(efficiency))
        if math.isinf(threshold):
            warnings.warn(
                f"{len(values)} events are too few to set a gate of efficiency {efficiency:g}, so it lets everything "
                "through. Add events or lower the efficiency.",
                HepuqWarning,
                stacklevel=2,
            )
        return cls(efficiency, threshold, guarantee_for(w, efficiency))

    def __call__(self, scores: ArrayLike) -> Flags:
        """True for the events that are gated, that is, refused."""
        return finite(scores, "scores") > self.threshold
