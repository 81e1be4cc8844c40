"""Whether Markov chains can be trusted: R-hat, effective sample size and divergences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.bayes._belief import Array
from hepuq.core import InputError, require

FEWEST_DRAWS = 8
MAX_RHAT, MIN_ESS = 1.05, 100
"""The limits for networks. A spread is wanted to about 7%, which 100 independent draws give, and no tail quantile."""
_PROBE_EVENTS, _JUDGED_EVENTS = 64, 8

State = TypeVar("State")


@dataclass(frozen=True)
class Convergence:
    """Diagnostics of a set of chains. `problems` says in words why they are not `converged`."""

    converged: bool
    rhat: float
    """The largest rank-normalised split R-hat of any quantity; infinite when a chain never moved."""
    ess: float
    """The smallest effective sample size, bulk or tail, of any quantity."""
    divergences: int
    problems: tuple[str, ...]


@dataclass(frozen=True)
class DetailedConvergence(Convergence):
    """The same, with the R-hat and the effective sample size of each of the `quantities`."""

    quantities: Mapping[str, tuple[float, float]]

    @property
    def summary(self) -> Convergence:
        return Convergence(self.converged, self.rhat, self.ess, self.divergences, self.problems)


def diagnose(
    draws: Mapping[str, ArrayLike], *, divergences: int = 0, max_rhat: float = 1.01, min_ess: float = 400
) -> DetailedConvergence:
    """Judge chains given as `{name: array of shape (chains, draws, ...)}`.

    The statistics and the default limits are those of Vehtari et al., Bayesian Analysis 16 (2021) 667. Any divergent
    transition is a problem. So is a quantity that never changes, since a stuck chain looks just like that.

    >>> rng = np.random.default_rng(1)
    >>> diagnose({"c": rng.normal(size=(4, 500))}).converged
    True
    >>> diagnose({"c": rng.normal(size=(4, 500)) + [[0], [0], [0], [3]]}).converged
    False
    """
    quantities = {name: _rhat_and_ess(chains) for name, chains in _scalars(draws)}
    if not quantities:
        raise InputError("There are no draws to diagnose. Give at least one quantity.")
    least_mixed = max(quantities, key=lambda name: quantities[name][0])
    scarcest = min(quantities, key=lambda name: quantities[name][1])
    rhat, ess = quantities[least_mixed][0], quantities[scarcest][1]
    problems = []
    if rhat > max_rhat:
        problems.append(f"R-hat of {least_mixed} is {rhat:.3f}, above {max_rhat:g}")
    if ess < min_ess:
        problems.append(f"the effective sample size of {scarcest} is {ess:.0f}, below {min_ess:g}")
    if divergences:
        problems.append(f"{divergences} of the transitions diverged")
    return DetailedConvergence(not problems, rhat, ess, divergences, tuple(problems), quantities)


def diagnose_networks(predictions: Array, others: Mapping[str, Array], divergences: int = 0) -> Convergence:
    """Diagnose `predictions`, (chains, samples, values), from the median spread up to the widest, and `others`.

    Weights are no guide: exchanging two hidden units changes them all and leaves the function as it was. The narrower
    half is left out because every draw of an odd network is 0 for an event that is its own image.
    """
    by_spread = np.argsort(predictions.std(axis=(0, 1)))
    judged = by_spread[np.unique(np.linspace(len(by_spread) // 2, len(by_spread) - 1, _JUDGED_EVENTS).astype(int))]
    quantities = {"prediction": predictions[..., judged], **others}
    return diagnose(quantities, divergences=divergences, max_rhat=MAX_RHAT, min_ess=MIN_ESS).summary


def probe_rows(events: int) -> NDArray[np.int64]:
    """The training events on which chains over networks are compared."""
    return np.array(thinned(range(events), _PROBE_EVENTS))


def check_lengths(chains: int, warmup: int, samples: int) -> None:
    if chains < 2 or samples < FEWEST_DRAWS or warmup < 0:
        raise InputError(
            f"Convergence cannot be judged from {chains} chain(s) of {samples} samples after {warmup} of warm-up. "
            f"Ask for at least 2 chains of {FEWEST_DRAWS} samples."
        )


def thinned(states: Sequence[State], draws: int) -> list[State]:
    """At most `draws` of the states, evenly spaced."""
    return [states[index] for index in np.unique(np.linspace(0, len(states) - 1, draws).astype(int))]


def require_sampler() -> None:
    """Say what to install before any work is done."""
    require("arviz_stats", "bayes")


def _scalars(draws: Mapping[str, ArrayLike]) -> Iterator[tuple[str, Array]]:
    for name, values in draws.items():
        chains = np.asarray(values, dtype=float)
        if chains.ndim < 2 or chains.shape[0] < 2 or chains.shape[1] < FEWEST_DRAWS:
            raise InputError(
                f"The draws of {name} have shape {chains.shape}. Convergence can only be judged from an array "
                f"(chains, draws, ...) with at least 2 chains of {FEWEST_DRAWS} draws."
            )
        for index in np.ndindex(chains.shape[2:]):
            yield (f"{name}{list(index)}" if index else name), chains[(..., *index)]


def _rhat_and_ess(chains: Array) -> tuple[float, float]:
    require("arviz_stats", "bayes")
    from arviz_stats.base import array_stats

    if not np.isfinite(chains).all() or not np.ptp(chains, axis=1).any():
        return np.inf, 0.0
    # The folded R-hat of a two-valued quantity is 0/0; arviz then returns the bulk value.
    with np.errstate(invalid="ignore", divide="ignore"):
        rhat = array_stats.rhat(chains)
        bulk = array_stats.ess(chains, method="bulk")
        tail = array_stats.ess(chains, method="tail", prob=(0.05, 0.95))
    return float(np.nan_to_num(rhat, nan=np.inf, posinf=np.inf)), float(np.nan_to_num(min(bulk, tail)))
