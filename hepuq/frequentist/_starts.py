"""Where fits start, so that they find the lowest of several minima."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from hepuq.frequentist._model import Model
from hepuq.frequentist._specification import Floats, Scale

# A second minimum is not looked for in toys that would need a fluctuation of this many standard deviations to have one.
CONVEX_MARGIN = 5.0
# The same for a nuisance, whose second minimum is shallow: it only begins to form at that fluctuation.
LOPSIDED_MARGIN = 3.5
MOST_LOPSIDED = 3


@dataclass(frozen=True)
class Quartic:
    """The expected deviance a d^2 + 2 b d^3 + c d^4 at a distance d along one parameter, with the others profiled.

    It is exact for Gaussian bins that are quadratic in that parameter and linear in the others.
    """

    a: float
    b: float
    c: float

    @property
    def width(self) -> float:
        """Roughly the distance at which the deviance reaches 1; inf if the counts say nothing of the parameter."""
        sharpness = self.a + np.sqrt(self.c)
        return float(sharpness**-0.5) if sharpness > 0 else np.inf

    @property
    def convex(self) -> bool:
        """Whether toys have one minimum: a fluctuation z changes the least curvature 2a - 3b^2/c by 4z sqrt(c)."""
        return self.c == 0 or 2 * self.a - 3 * self.b**2 / self.c > 4 * CONVEX_MARGIN * np.sqrt(self.c)

    @property
    def flanks(self) -> tuple[float, float]:
        """A distance beyond each of the two possible minima, which lie near 0 and -b/c."""
        ridge = -self.b / (2 * self.c)
        return ridge - abs(ridge) - self.c**-0.25, ridge + abs(ridge) + self.c**-0.25


def quartic(model: Model, point: Floats, index: int, free: NDArray[np.bool_]) -> Quartic:
    """The shape of the deviance along parameter `index`, for data that were drawn at `point`."""
    step = np.zeros_like(point)
    step[index] = np.ptp(model.bounds[index]) / 100
    down, counts, up = model.expected([point - step, point, point + step])
    weights = np.divide(1, counts, out=np.zeros_like(counts), where=counts > 1e-12)
    jacobian = model.jacobian(point)
    bend = (up + down - 2 * counts) / (2 * step[index] ** 2) * (index in squared(model))
    terms = np.stack([jacobian[:, index], bend])
    others = free & (step == 0)
    overlap = terms * weights @ jacobian[:, others]
    plain = terms * weights @ terms.T
    (a, b), (_, c) = plain - overlap @ inverse(model.information(point)[np.ix_(others, others)]) @ overlap.T
    # What the other parameters absorb completely is left over as rounding noise.
    return Quartic(a if a > 1e-11 * plain[0, 0] else 0.0, b, c if c > 1e-11 * plain[1, 1] else 0.0)


def inverse(information: Floats) -> Floats:
    """The pseudo-inverse of an information matrix, whatever the units of its parameters."""
    diagonal = np.diag(information)
    scale = np.sqrt(np.outer(*[np.where(diagonal > 0, diagonal, 1.0)] * 2))
    return np.asarray(np.linalg.pinv(information / scale, rtol=1e-13, hermitian=True) / scale)


def squared(model: Model) -> list[int]:
    """The parameters that scale some sample by their square or a higher power."""
    modifiers = (m for sample in model.samples for m in sample.modifiers)
    return sorted({model.index(m.parameter) for m in modifiers if isinstance(m, Scale) and m.power > 1})


def coupling_jumps(model: Model, point: Floats, free: NDArray[np.bool_], *, toys: bool = False) -> Floats:
    """Rows of starting values, NaN where a fit keeps its own: none changed, then each flank of each squared parameter.

    With `toys`, the data are known to be drawn near `point`, and starts that they cannot need are left out.
    """
    indices = [index for index in squared(model) if free[index]]
    choices = []
    for index in indices:
        # The other couplings are held: their own curvature makes a linear profile over them meaningless.
        others = free.copy()
        others[indices] = False
        shape = quartic(model, point, index, others)
        single = shape.c == 0 or (toys and len(indices) == 1 and shape.convex)
        # Two couplings can trade against each other along a ring, which reaches further than either does alone.
        flanks = np.array(() if single else shape.flanks) * (1 if len(indices) == 1 else 2)
        choices.append(np.clip(point[index] + flanks, *model.bounds[index]))
    combinations = [[np.nan] * len(indices)]
    for axis, flanks in enumerate(choices):
        combinations += [[flank if i == axis else np.nan for i in range(len(indices))] for flank in flanks]
    if len(indices) == 2:
        combinations += map(list, product(*choices))
    jumps = np.full((len(combinations), len(point)), np.nan)
    jumps[:, indices] = combinations
    return jumps


def toy_jumps(model: Model, point: Floats, free: NDArray[np.bool_], *, drawn_here: bool) -> Floats:
    """Each of `coupling_jumps` as it is, and with each lopsided nuisance at -1 and at +1."""
    jumps = coupling_jumps(model, point, free, toys=drawn_here)
    variants = [jumps]
    for index, value in product(_lopsided(model, point, free), (-1.0, 1.0)):
        variants.append(jumps.copy())
        variants[-1][:, index] = np.clip(value, *model.bounds[index])
    return np.vstack(variants)


def _lopsided(model: Model, point: Floats, free: NDArray[np.bool_]) -> list[int]:
    """The nuisances along which toys drawn at `point` are likeliest to have two minima.

    If a nuisance changes the counts by D(x), half the deviance has the curvature 1 + |D'|^2 - (r - D) . D'' for a
    residual r, in the metric that profiles the other parameters. The margin is the fluctuation of r that makes it zero.
    """
    shifts, factors = model.tables.shifts, model.tables.factors
    uneven = shifts["parameter"][np.abs(shifts["even"]) > 1e-6 * np.abs(shifts["odd"])]
    uneven = np.union1d(uneven, factors["parameter"][np.abs(factors["log_up"] + factors["log_down"]) > 1e-9])
    if not free[uneven].any():
        return []
    counts = model.expected(point)
    weights = np.divide(1, counts, out=np.zeros_like(counts), where=counts > 1e-12)
    covariance = inverse(model.information(point)[np.ix_(free, free)])
    weighted = weights[:, None] * model.jacobian(point)[:, free]
    gain = weighted @ covariance
    grid, step = np.linspace(-1, 1, 11, retstep=True)
    margins = {}
    for index in uneven[free[uneven]].tolist():
        change = model.expected(model.point({model.names[index]: grid}, np.tile(point, (len(grid), 1)))) - counts
        terms = np.stack([change[1:-1], (change[2:] - change[:-2]) / (2 * step), np.diff(change, 2, axis=0) / step**2])
        k = np.count_nonzero(free[:index])
        # Profiling every parameter and giving back this one's share is cheaper than a new inverse.
        own = gain[:, k] / np.sqrt(covariance[k, k] or 1.0)
        projected = terms * weights - terms @ gain @ weighted.T + (terms @ own)[..., None] * own
        inner = np.einsum("igb,jgb->ijg", terms, projected)
        curvature = model.precision[index] + inner[1, 1] + inner[0, 2]
        margins[index] = (curvature / np.sqrt(np.abs(inner[2, 2]) + 1e-30)).min()
    return sorted((i for i in margins if margins[i] < LOPSIDED_MARGIN), key=margins.__getitem__)[:MOST_LOPSIDED]


def scattered_jumps(model: Model, free: NDArray[np.bool_], count: int) -> Floats:
    """Starts with the Gaussian nuisances spread over their constraints: a lopsided variation can give two minima."""
    chosen = model.normal[free[model.normal]]
    jumps = np.full((count if chosen.size else 0, len(free)), np.nan)
    noise = np.random.default_rng(0).standard_normal((len(jumps), len(chosen)))
    noise[1::2] = -noise[: len(jumps) // 2 * 2 : 2]
    jumps[:, chosen] = np.clip(
        model.auxiliary[chosen] + noise / np.sqrt(model.precision[chosen]), *model.bounds[chosen].T
    )
    return jumps
