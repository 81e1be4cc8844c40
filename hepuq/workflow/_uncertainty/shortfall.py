"""Whether a gate or a conformal step keeps its promise on unseen events."""

from scipy.special import betainc

from hepuq.core import InputError, Key

# Far below the share of runs that may be refused by chance, since unequal weights make the tail approximate.
CHANCE = 1e-6


def require_level(measured: float, level: float, error: float, what: str, key: Key) -> None:
    """Refuse a share that falls short of `level` by more than chance explains.

    The share that a threshold from n events keeps follows Beta(level n, (1 - level) n), which has a long lower tail.
    `error` is its standard deviation.
    """
    events = level * (1 - level) / error**2
    if measured < level and betainc(level * events, (1 - level) * events, max(measured, 0)) < CHANCE:
        raise InputError(
            f"This {what} {measured:.2%} ± {error:.2%} of unseen events, less than the {level:.2%} asked for, so its "
            "guarantee does not hold. Look for a few very large weights, and raise `fraction`.",
            key,
        )
