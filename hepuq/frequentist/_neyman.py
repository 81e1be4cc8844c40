"""The Neyman construction for any model with one parameter and one observable, and exact coverage sums."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, as_array, as_floats, as_number, as_vector
from hepuq.frequentist._binomial import check_cl

Ordering = Literal["likelihood_ratio", "central", "upper", "lower"]
Density = Callable[[NDArray[Any], Any], ArrayLike]
"""`density(x, theta)`: the probability (density) of each outcome in the array x, such as `scipy.stats.poisson.pmf`."""

_TIE = 1e-10
"""Likelihood ratios that differ by less than this, relatively, rank equally."""


@dataclass(frozen=True)
class BeltInterval:
    """The accepted values of a parameter: a union of segments, which may have gaps or be empty."""

    segments: tuple[tuple[float, float], ...]
    cl: float
    touches_ends: tuple[bool, bool] = (False, False)
    """Whether the first and the last tested value are accepted. Unless that end is physical, the set goes on."""

    @property
    def lower(self) -> float:
        """The lower end of the hull; NaN for an empty set."""
        return self.segments[0][0] if self.segments else np.nan

    @property
    def upper(self) -> float:
        """The upper end of the hull; NaN for an empty set."""
        return self.segments[-1][1] if self.segments else np.nan

    def contains(self, value: ArrayLike) -> Any:
        """Whether `value` lies in a segment, ends included."""
        points = as_floats(value, "value")
        inside = np.zeros(points.shape, dtype=bool)
        for low, high in self.segments:
            inside |= (low <= points) & (points <= high)
        return inside[()]


@dataclass(frozen=True, eq=False)
class Belt:
    """A confidence belt: the p-value of every outcome (columns) at every value of the parameter (rows)."""

    values: NDArray[np.float64]
    outcomes: NDArray[Any]
    p_values: NDArray[np.float64]
    cl: float
    ordering: Ordering

    @property
    def accepted(self) -> NDArray[np.bool_]:
        """Each row is the acceptance region of one value."""
        return self.p_values > 1 - self.cl

    def interval(self, observed: float) -> BeltInterval:
        """The values whose acceptance region holds `observed`. Edges are interpolated, and good to one grid step."""
        excess = self._column(as_number(observed, "observed")) - (1 - self.cl)
        inside = excess > 0
        flips = np.flatnonzero(inside[1:] != inside[:-1])
        crossings = self.values[flips] + np.diff(self.values)[flips] * excess[flips] / -np.diff(excess)[flips]
        edges = np.concatenate([self.values[:1][inside[:1]], crossings, self.values[-1:][inside[-1:]]]).tolist()
        segments = tuple(zip(edges[::2], edges[1::2], strict=True))
        return BeltInterval(segments, self.cl, (bool(inside[0]), bool(inside[-1])))

    def _column(self, observed: float) -> NDArray[np.float64]:
        if not self.outcomes[0] <= observed <= self.outcomes[-1] or (
            _is_discrete(self.outcomes) and observed not in self.outcomes
        ):
            raise InputError(
                f"{observed:g} is not among the belt's outcomes, {self.outcomes[0]:g} to {self.outcomes[-1]:g}."
            )
        right = max(1, int(np.searchsorted(self.outcomes, observed)))
        share = (observed - self.outcomes[right - 1]) / (self.outcomes[right] - self.outcomes[right - 1])
        return np.asarray((1 - share) * self.p_values[:, right - 1] + share * self.p_values[:, right])


def neyman_belt(
    density: Density,
    values: ArrayLike,
    outcomes: ArrayLike,
    *,
    cl: float = 0.6827,
    ordering: Ordering = "likelihood_ratio",
    best_fit: Callable[[NDArray[Any]], ArrayLike] | None = None,
) -> Belt:
    """Build the confidence belt of a model (Neyman, Phil. Trans. R. Soc. A 236 (1937) 333).

    Args:
        density: `density(x, theta)`, vectorised in x.
        values: The increasing grid of theta to test.
        outcomes: The increasing grid of x. Integers make the model discrete; floats make `density` a density.
            They must hold all but a negligible part of the probability at every value.
        cl: The confidence level.
        ordering: `likelihood_ratio` ranks x by P(x | theta) / P(x | best fit) (Feldman and Cousins,
            Phys. Rev. D 57 (1998) 3873). `central` cuts equal tails. `upper` and `lower` give those limits on theta.
            The last three need x to grow with theta.
        best_fit: The allowed theta that makes each x most likely. The default is the best of `values`, which treats
            both ends of that grid as physical boundaries: the belt still covers, but bends near them.

    >>> from scipy.stats import poisson
    >>> belt = neyman_belt(poisson.pmf, np.linspace(0, 10, 501), np.arange(40), cl=0.9, ordering="upper")
    >>> round(belt.interval(0).upper, 2)
    2.3
    """
    check_cl(cl := as_number(cl, "cl"))
    if ordering not in get_args(Ordering):
        raise InputError(f"There is no ordering {ordering!r}. Choose from {', '.join(get_args(Ordering))}.")
    thetas, xs = _grid(as_floats(values, "values"), "values"), _grid(outcomes, "outcomes")
    densities = _densities(density, thetas, xs)
    masses = _masses(densities, thetas, xs, tolerance=0.01 * (1 - cl))
    # A continuous outcome sits in the middle of its cell, so half of that cell is less extreme than it is.
    own_half = 0.0 if _is_discrete(xs) else masses / 2
    # Probability beyond the grid may be on either side; counting it against rejection keeps the coverage.
    offset = np.maximum(1 - masses.sum(axis=1, keepdims=True), 0) - own_half
    if ordering == "likelihood_ratio":
        best = densities.max(axis=0)
        if best_fit is not None:
            best = np.array([np.asarray(density(x, t)).item() for x, t in zip(xs, np.ravel(best_fit(xs)), strict=True)])
        ratios = np.divide(densities, best, out=np.zeros_like(densities), where=best > 0)
        p_values = np.array([_mass_ranked_below(*row) for row in zip(ratios, masses, strict=True)]) + offset
    else:
        below, above = _tails(masses, xs)
        tails = {"upper": below + offset, "lower": above + offset, "central": 2 * (np.minimum(below, above) + offset)}
        p_values = tails[ordering]
    return Belt(thetas, xs, np.minimum(p_values, 1.0), cl, ordering)


def exact_coverage(
    interval: Callable[[int], Any], probability: Density, values: ArrayLike, outcomes: ArrayLike
) -> NDArray[np.float64]:
    """The coverage of any interval method in a discrete model: the sum of P(x | theta) over the x that cover theta.

    Args:
        interval: Gives for one outcome a pair (lower, upper), or any result that has `contains`.
        probability: `probability(x, theta)`, vectorised in x.
        values: The true values of theta.
        outcomes: The integers x, which must hold all but 1e-9 of the probability.

    >>> from scipy.stats import poisson
    >>> exact_coverage(lambda n: (n - n**0.5, n + n**0.5), poisson.pmf, [0.5], range(30)).round(4)
    array([0.3033])
    """
    thetas, xs = np.ravel(as_floats(values, "values")), _grid(outcomes, "outcomes")
    if not _is_discrete(xs):
        raise InputError("An exact sum needs a discrete model: give the outcomes as integers.")
    masses = _masses(_densities(probability, thetas, xs), thetas, xs, tolerance=1e-9)
    covers = np.array([_covers(interval(int(x)), thetas) for x in xs])
    return np.asarray((masses * covers.T).sum(axis=1))


def _covers(interval: Any, values: NDArray[np.float64]) -> Any:
    if isinstance(interval, tuple | list | np.ndarray):
        lower, upper = interval
        return (lower <= values) & (values <= upper)
    return interval.contains(values)


def _is_discrete(outcomes: NDArray[Any]) -> bool:
    return bool(np.issubdtype(outcomes.dtype, np.integer))


def _grid(given: ArrayLike, name: str) -> NDArray[Any]:
    """As int64 or float64, so that the arithmetic of a user's density neither wraps round nor loses digits."""
    points = as_vector(as_array(given, name))
    points = points.astype(np.int64) if _is_discrete(points) else as_floats(points, name)
    if points.ndim != 1 or len(points) < 2 or not np.all(np.isfinite(points)) or np.any(points[1:] <= points[:-1]):
        raise InputError(f"`{name}` must be at least two finite numbers in increasing order.")
    return points


def _densities(density: Density, values: NDArray[np.float64], outcomes: NDArray[Any]) -> NDArray[np.float64]:
    table = np.array([density(outcomes, value) for value in values], dtype=float)
    if table.shape != (len(values), len(outcomes)):
        raise InputError("The model must return one probability for each outcome in the array that it is given.")
    for row, column in np.argwhere(~(np.isfinite(table) & (table >= 0)))[:1]:
        raise InputError(
            f"The model gives the probability {table[row, column]:g} to the outcome {outcomes[column]:g} at the value "
            f"{values[row]:g}. Keep to the values and outcomes where it is defined."
        )
    return table


def _masses(
    densities: NDArray[np.float64], values: NDArray[np.float64], outcomes: NDArray[Any], tolerance: float
) -> NDArray[np.float64]:
    masses = densities
    if not _is_discrete(outcomes):
        cells = np.concatenate([outcomes[:1], (outcomes[1:] + outcomes[:-1]) / 2, outcomes[-1:]])
        masses = densities * np.diff(cells)
    totals = masses.sum(axis=1)
    worst = np.argmax(np.abs(totals - 1))
    if abs(totals[worst] - 1) > tolerance:
        raise InputError(
            f"At the value {values[worst]:g} the outcomes hold a probability of {totals[worst]:.10g}, not 1. "
            "Widen or refine `outcomes` (integers for a discrete model, floats for a density), or normalise the model."
        )
    return masses


def _tails(masses: NDArray[np.float64], outcomes: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """P(X <= x) and P(X >= x)."""
    if masses[-1] @ outcomes < masses[0] @ outcomes:
        raise InputError(
            "The outcome falls as the parameter grows, which would swap upper and lower limits. "
            "Negate the outcome, or use the likelihood_ratio ordering."
        )
    return np.cumsum(masses, axis=1), np.cumsum(masses[:, ::-1], axis=1)[:, ::-1]


def _mass_ranked_below(ratios: NDArray[np.float64], masses: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each outcome, the probability of those that rank no higher."""
    order = np.argsort(ratios)
    return np.cumsum(masses[order])[np.searchsorted(ratios[order], ratios * (1 + _TIE), side="right") - 1]
