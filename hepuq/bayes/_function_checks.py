"""Convergence of chains over networks, judged by what the networks predict.

Weights are no guide: exchanging two hidden units changes them all and leaves the function as it was.
"""

from collections.abc import Mapping

import numpy as np

from hepuq.bayes._convergence import Convergence, diagnose
from hepuq.core import InputError
from hepuq.uncertainty import Floats

PROBE_EVENTS = 64
"""How many training events the chains' predictions are recorded for."""

_JUDGED_EVENTS = 8
_FEWEST_SAMPLES = 8
# A spread is wanted to about 7%, which 100 independent draws give; no tail quantile is read off.
_MAX_RHAT, _MIN_ESS = 1.05, 100


def judge(predictions: Floats, others: Mapping[str, Floats], divergences: int = 0) -> Convergence:
    """Diagnose `predictions`, (chains, samples, values), from the median spread up to the widest, and `others`.

    The narrower half is left out because every draw of an odd network is 0 for an event that is its own image.
    """
    by_spread = np.argsort(predictions.std(axis=(0, 1)))
    judged = by_spread[np.unique(np.linspace(len(by_spread) // 2, len(by_spread) - 1, _JUDGED_EVENTS).astype(int))]
    quantities = {"prediction": predictions[..., judged], **others}
    return diagnose(quantities, divergences=divergences, max_rhat=_MAX_RHAT, min_ess=_MIN_ESS)


def check_lengths(chains: int, warmup: int, samples: int) -> None:
    if chains < 2 or samples < _FEWEST_SAMPLES or warmup < 0:
        raise InputError(
            f"Convergence cannot be judged from {chains} chain(s) of {samples} samples after {warmup} of warm-up. "
            f"Ask for at least 2 chains of {_FEWEST_SAMPLES} samples."
        )


def thinned(samples: Floats, draws: int) -> Floats:
    """At most `draws` of `samples`, (chains, samples, ...), evenly spaced along all chains."""
    pooled = samples.reshape(-1, *samples.shape[2:])
    return pooled[np.unique(np.linspace(0, len(pooled) - 1, draws).astype(int))]
