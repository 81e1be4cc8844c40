"""The figure of merit of an observable: the Fisher information in its histogram."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from hepuq.core import InputError, as_floats, as_vector, one_of, weighted_quantiles

LEVELS = 1 - (np.arange(7, 0, -1) / 8) ** 2


@dataclass(frozen=True)
class Information:
    """Fisher information on a coefficient per selected event. Twice as much is worth twice the luminosity."""

    value: float
    error: float
    """The standard error from the finite number of simulated events."""
    bias: float
    """What simulation noise alone would have given. It has been subtracted from `value`."""
    valid: bool
    """False when a bin has no positive Standard Model weight, and so had to be left out."""


def information(
    score: ArrayLike, w_sm: ArrayLike, w_lin: ArrayLike, *, parity: Literal["odd", "even"] = "odd"
) -> Information:
    """The information in a histogram of `score`, for event weights w(c) = w_sm + c w_lin + ...

    I = sum over bins of [(sum w_lin)^2 - sum w_lin^2] / sum w_sm, divided by the total w_sm. The second term removes
    the bias from simulation noise. Pass only events that the score was not trained on.

    For an odd coefficient the histogram is folded about 0, with the edges of |score| at the weighted quantiles
    1 - (j/8)^2, j = 7 ... 1. For an even one it is not folded, and each tail gets those edges.

    >>> ratio = np.random.default_rng(1).normal(0, 0.1, 100_000)
    >>> round(information(ratio, np.ones(100_000), ratio).value, 3)
    0.01
    """
    f, sm, lin = (as_vector(as_floats(*given)) for given in ((score, "score"), (w_sm, "w_sm"), (w_lin, "w_lin")))
    if not (f.ndim == 1 and f.shape == sm.shape == lin.shape and np.isfinite(f + sm + lin).all() and sm.sum() > 0):
        raise InputError("The information needs one finite score and two weights per event, with a positive total.")
    one_of(parity, ("odd", "even"), "parity")
    if parity == "odd":
        # Events at exactly 0 have no sign: they get a bin of their own.
        bins = np.searchsorted(np.append(0.0, weighted_quantiles(np.abs(f), sm, LEVELS)), np.abs(f))
        lin = np.sign(f) * lin
    else:
        bins = np.searchsorted(weighted_quantiles(f, sm, np.concatenate([1 - LEVELS[::-1], [1], 1 + LEVELS]) / 2), f)
    bin_sm, bin_lin, noise = (np.bincount(bins, weights) for weights in (sm, lin, lin**2))
    inverse = np.divide(1, bin_sm, out=np.zeros_like(bin_sm), where=bin_sm > 0)
    total = sm.sum()
    value = ((bin_lin**2 - noise) * inverse).sum() / total
    ratio = (bin_lin * inverse)[bins]
    influence = (2 * ratio * lin - (ratio**2 + value) * sm) / total
    return Information(
        value=float(value),
        error=float(np.sqrt((influence**2).sum())),
        bias=float((noise * inverse).sum() / total),
        valid=bool(((bin_sm > 0) | (noise == 0)).all()),
    )
