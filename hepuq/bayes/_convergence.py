"""Whether Markov chains can be trusted: R-hat, effective sample size and divergences."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, require

_FEWEST_DRAWS = 8


@dataclass(frozen=True)
class Convergence:
    """Diagnostics of a set of chains. `problems` says in words why they are not `converged`."""

    rhat: float
    """The largest rank-normalised split R-hat of any quantity; infinite when a chain never moved."""
    ess: float
    """The smallest effective sample size, bulk or tail, of any quantity."""
    divergences: int
    problems: tuple[str, ...]
    quantities: Mapping[str, tuple[float, float]]
    """R-hat and effective sample size of each quantity."""

    @property
    def converged(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        """The summary as plain JSON, with `None` for an infinite R-hat."""
        return {
            "converged": self.converged,
            "rhat": self.rhat if np.isfinite(self.rhat) else None,
            "ess": self.ess,
            "divergences": self.divergences,
            "problems": list(self.problems),
        }


def diagnose(
    draws: Mapping[str, ArrayLike], *, divergences: int = 0, max_rhat: float = 1.01, min_ess: float = 400
) -> Convergence:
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
    return Convergence(rhat, ess, divergences, tuple(problems), quantities)


def _scalars(draws: Mapping[str, ArrayLike]) -> Iterator[tuple[str, NDArray[np.float64]]]:
    for name, values in draws.items():
        chains = np.asarray(values, dtype=float)
        if chains.ndim < 2 or chains.shape[0] < 2 or chains.shape[1] < _FEWEST_DRAWS:
            raise InputError(
                f"The draws of {name} have shape {chains.shape}. Convergence can only be judged from an array "
                f"(chains, draws, ...) with at least 2 chains of {_FEWEST_DRAWS} draws."
            )
        for index in np.ndindex(chains.shape[2:]):
            yield (f"{name}{list(index)}" if index else name), chains[(..., *index)]


def _rhat_and_ess(chains: NDArray[np.float64]) -> tuple[float, float]:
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
