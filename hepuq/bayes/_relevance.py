"""How much the functions of a posterior depend on each input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hepuq.core import InputError
from hepuq.uncertainty import Floats, WeightPosterior, event_weights, finite, level


@dataclass(frozen=True)
class Relevance:
    """For each input, the posterior median of its relevance and a central credible interval."""

    median: Floats
    lower: Floats
    upper: Floats
    cl: float
    valid: bool
    """That of the posterior."""


def input_relevance(
    posterior: WeightPosterior, x: ArrayLike, weights: ArrayLike | None = None, *, cl: float = 0.9, seed: int
) -> Relevance:
    """The share of the prediction's variance that each input, along the last axis of `x`, takes part in.

    For each draw f this is Sobol's total index, E[(f(x) - f(x'))^2] / (2 Var f), where x' has that input from another
    event (Jansen, Comput. Phys. Commun. 117 (1999) 35). All images of an event take it from the same other event. For
    independent inputs it runs from 0 to 1. It says what the model uses: of two copies of an input, one may get it all.
    """
    events = finite(x, "x", ndim=range(2, 6))
    w = event_weights(weights, len(events))
    cl = level(cl)
    tail = (1 - cl) / 2
    order = np.random.default_rng(seed).permutation(len(events))
    donors = np.empty_like(order)
    donors[order] = np.roll(order, 1)

    def predictions(inputs: Floats) -> Floats:
        return np.atleast_3d(posterior.predict(inputs).draws)

    def squares(changes: Floats) -> Floats:
        """A pair of events has the product of their weights."""
        return np.asarray(np.square(changes).sum(axis=2) @ (w * w[donors]))

    original = predictions(events)
    whole = squares(original - original[:, donors])  # exchanging every input gives 2 Var f
    if not (whole > 0).all():
        raise InputError("The prediction does not vary over these events, so no input is relevant. Give more events.")
    shares = []
    for column in range(events.shape[-1]):
        mixed = events.copy()
        mixed[..., column] = events[donors, ..., column]
        shares.append(squares(predictions(mixed) - original) / whole)
    median, lower, upper = np.quantile(shares, [0.5, tail, 1 - tail], axis=1)
    return Relevance(median, lower, upper, cl, posterior.valid)
