"""Many variations of a set of bins as a few nuisances, which keep their signs and their correlations between bins.

`deviations` is (bins, members): what each member adds to each bin, in units of that bin's error. Each function gives
the matrices (members, nuisances) that mix the members into the variations at +1 and -1 standard deviations.
"""

import numpy as np

from hepuq.frequentist._specification import Floats

# What is left out is below 5% of the bins' errors and 10% of the whole variation, so it would widen neither by 1%.
_OF_ERROR, _OF_WHOLE = 0.05, 0.1


def _negligible(whole: float) -> float:
    return max(min(_OF_ERROR, _OF_WHOLE * whole), 1e-7 * whole)


def principal_components(deviations: Floats) -> tuple[Floats, Floats]:
    """For members that are independent variations of one standard deviation. The covariance stays D D^T.

    >>> deviations = np.array([[3.0, 4.0], [-3.0, -4.0]])
    >>> np.abs(deviations @ principal_components(deviations)[0]).round(6).tolist()
    [[5.0], [5.0]]
    """
    _, sizes, axes = np.linalg.svd(deviations, full_matrices=False)
    from_here = np.sqrt(np.cumsum(sizes[::-1] ** 2)[::-1])
    up = axes[: max(1, int(np.sum(from_here > _negligible(from_here[0]))))].T
    return up, -up


def extreme_components(deviations: Floats) -> tuple[Floats, Floats]:
    """For members that bound a variation, as scale choices do.

    The largest member is one side of a nuisance. The other is the member that opposes it most, or else its mirror
    image. What the two do not explain of the other members is treated likewise.

    >>> deviations = np.array([[3.0, 1.5, -2.0]])
    >>> [(deviations @ side).tolist() for side in extreme_components(deviations)]
    [[[3.0]], [[-2.0]]]
    """
    mixing, sides = np.eye(deviations.shape[1]), []
    limit = _negligible(float(np.linalg.norm(deviations, axis=0).max()))
    while True:
        left = deviations @ mixing
        sizes = np.linalg.norm(left, axis=0)
        first = int(sizes.argmax())
        if sizes[first] <= limit:
            break
        along = left[:, first] @ left / sizes[first]
        opposed = along < -0.5 * np.maximum(sizes, limit)
        up = mixing[:, first]
        down = mixing[:, np.where(opposed, along, 0).argmin()] if opposed.any() else -up
        sides.append((up, down))
        nearer = np.where(along >= 0, up[:, None], down[:, None])
        shapes = deviations @ nearer
        mixing = mixing - nearer * np.sum(left * shapes, axis=0) / np.sum(shapes**2, axis=0)
    ups, downs = np.array(sides or [(mixing[0], -mixing[0])]).transpose(1, 2, 0)
    return ups, downs
