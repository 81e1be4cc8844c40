"""What events tell about the order of their reweighting points. Each test takes sums that add up over chunks."""

import numpy as np

from hepuq.events._frame import LARGEST
from hepuq.expressions import Array

ROUNDING = 1e-3
# The Standard Model ratio of a CP-odd interference to its magnitude is 0, up to absorptive parts of a few percent.
ODD_SHARE, ODD_SIGMAS = 0.1, 6.0
# At NLO a few events have a quadratic term of the other sign than their weight.
NEGATIVE_SHARE, ENOUGH_EVENTS = 0.25, 20


def ratio_sums(weights: Array, nominal: Array) -> Array:
    """(4, points): the number of events, and the sums of |r - 1|, |r| and r^2 for r = weight / nominal."""
    usable = np.abs(nominal) > 1 / LARGEST
    ratios = weights[usable] / nominal[usable, None]
    return np.array([each.sum(axis=0) for each in (np.ones_like(ratios), abs(ratios - 1), abs(ratios), ratios**2)])


def generated_point(sums: Array, claimed: int, noise: float = 0.0) -> int | None:
    """The point at which the events were generated, if it is not the `claimed` one.

    There the ratio is 1 in every event or, for a nominal weight that is known only up to a factor, constant. `noise`
    is the error of the ratio at the claimed point, where that is interpolated.

    >>> generated_point(ratio_sums(np.array([[0.9, 1, 1.2], [1.3, 1, 0.8]]), np.ones(2)), claimed=0)
    1
    """
    events = sums[0, 0]
    if not events:
        return None
    distance, mean, square = sums[1:] / events
    spread = np.divide(np.sqrt(np.maximum(square - mean**2, 0)), mean, out=np.ones_like(mean), where=mean > 0)
    # A handful of events can agree to the rounding by chance.
    close = ROUNDING if events >= 5 else 1e-7
    for measure in (distance, spread):
        best = int(measure.argmin())
        if measure[best] <= close:
            return best if measure[claimed] > 10 * measure[best] + ROUNDING / 10 + noise else None
    return None


def square_sums(sm: Array, squares: Array) -> Array:
    """(2, coefficients): the size of each quadratic term, and of its part whose sign is not that of the SM term."""
    return np.array([np.abs(squares).sum(axis=0), np.maximum(-np.sign(sm)[:, None] * squares, 0).sum(axis=0)])


def negative_squares(sums: Array, negligible: Array) -> Array:
    """Which quadratic terms cannot be the squared amplitudes that they stand for."""
    return np.asarray((sums[1] > NEGATIVE_SHARE * sums[0]) & (sums[1] > negligible))


def linear_sums(linear: Array) -> Array:
    return np.array([linear.sum(), np.abs(linear).sum(), (linear**2).sum()])


def changes_rate(sums: Array, negligible: float) -> bool:
    """Whether a linear term changes the total rate, which that of a CP-odd coefficient cannot."""
    total, size, squares = sums
    return bool(abs(total) > max(ODD_SHARE * size, ODD_SIGMAS * np.sqrt(squares), negligible))
