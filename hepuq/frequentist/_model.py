"""The binned likelihood, in plain numpy. It defines what the compiled fitter must minimise."""

import pickle
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

from hepuq.core import InputError, as_floats, as_vector, suggest
from hepuq.frequentist._specification import (
    BinScale,
    Data,
    DefaultBounds,
    Floats,
    NormalConstraint,
    Parameter,
    PoissonConstraint,
    Rate,
    Sample,
    Scale,
    Shape,
)
from hepuq.frequentist._tables import DEGREE, owners, tabulate

# A product's derivative is the product times f'/f. Moving a parameter this far off zero keeps that finite.
NUDGE = 1e-30
MAX_PARAMETERS = 5000
FURTHEST = 1e10
"""How far a fit follows a parameter beyond its default bounds."""


class Model:
    """A product of Poisson bins and constraint terms, with HistFactory's modifiers and signed templates.

    L = prod_b Poisson(n_b | nu_b(theta)) prod_p constraint(a_p | theta_p), with nu_b the sum over samples of
    factors * (nominal + shifts) (Cranmer et al., CERN-OPEN-2012-016). Interpolation and constants are pyhf's.
    A sample may be negative; the likelihood is zero where the total is. Arrays of parameter values follow `names`,
    and may have leading axes unless a method says otherwise.

    >>> signal = Sample("signal", [5.0, 1.0], [Scale("mu")])
    >>> model = Model([Parameter("mu", 1.0, (0, 10))], [signal, Sample("background", [10.0, 20.0])])
    >>> model.expected(model.point({"mu": 2}))
    array([20., 22.])
    """

    def __init__(
        self, parameters: Sequence[Parameter], samples: Sequence[Sample], bins: Sequence[str] | None = None
    ) -> None:
        parameters = [_holding(p, p.initial, p.initial) for p in parameters]
        self.parameters, self.samples = tuple(parameters), tuple(samples)
        self.names = tuple(p.name for p in parameters)
        self._index = {name: i for i, name in enumerate(self.names)}
        _check_parameters(self.parameters)
        for sample in samples:
            _check_sample(sample, self._index)
        size = max((s.first_bin + np.size(s.nominal) for s in samples), default=0)
        self.bins = tuple(bins) if bins is not None else tuple(f"bin {i}" for i in range(size))
        if not 0 < size <= len(self.bins):
            raise InputError(f"The samples fill {size} bins and {len(self.bins)} are named. Name every bin.")

        self.initial = np.array([p.initial for p in parameters], dtype=float)
        self.bounds = np.array([p.bounds for p in parameters], dtype=float)
        # Which bounds are only defaults, and the range that each parameter can therefore take.
        self.open = np.array([[isinstance(p.bounds, DefaultBounds)] for p in parameters]) & (self.bounds * [-1, 1] > 0)
        self.limits = np.where(self.open, [-FURTHEST, FURTHEST], self.bounds)
        self._wider: dict[bytes, Model] = {}
        self.fixed = np.array([p.fixed for p in parameters], dtype=bool)
        constraints = [p.constraint for p in parameters]
        self.auxiliary = np.array([c.observed if c else 0.0 for c in constraints], dtype=float)
        self.precision = np.array([c.width**-2.0 if isinstance(c, NormalConstraint) else 0.0 for c in constraints])
        self.normal = np.flatnonzero(self.precision)
        self.poisson = np.flatnonzero([isinstance(c, PoissonConstraint) for c in constraints])
        self.tau = np.array([c.tau for c in constraints if isinstance(c, PoissonConstraint)], dtype=float)

        self.tables = tables = tabulate(samples, self._index)
        cells = len(tables.cells)
        self._cell_sample = owners(tables.samples, "cell")
        self._factor_sample = owners(tables.samples, "factor")
        self._scale_cell = owners(tables.cells, "scale")
        place = (owners(tables.cells, "shift"), tables.shifts["parameter"])
        self._odd = sparse.csr_array((tables.shifts["odd"], place), shape=(cells, len(parameters)))
        self._even = sparse.csr_array((tables.shifts["even"], place), shape=(cells, len(parameters)))
        self._to_bins = sparse.csr_array(
            (np.ones(cells), (tables.cells["bin"], np.arange(cells))), shape=(len(self.bins), cells)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Every block of toys carries its model to a worker and is hashed for resuming. One string is quick for both.
        return _rebuilt, (self._declaration,)

    @cached_property
    def _declaration(self) -> bytes:
        return pickle.dumps((self.parameters, self.samples, self.bins))

    def wider(self, chosen: NDArray[np.bool_]) -> "Model":
        """This model with the default bounds of the chosen parameters ten times as far out."""
        if (key := chosen.tobytes()) not in self._wider:
            bounds = np.where(self.open & chosen[:, None], np.clip(10 * self.bounds, -FURTHEST, FURTHEST), self.bounds)
            self._wider[key] = self if np.array_equal(bounds, self.bounds) else self.reaching(*bounds.T)
        return self._wider[key]

    def reaching(self, lows: Floats, highs: Floats) -> "Model":
        """This model with its default bounds moved out as far as these values of its parameters."""
        ends = zip(self.parameters, lows.tolist(), highs.tolist(), strict=True)
        return Model([_holding(*row) for row in ends], self.samples, self.bins)

    def around(self, values: Floats) -> "Model":
        """This model, or a wider one, in whose bounds the values lie."""
        beyond = (self.open[:, 0] & (values < self.bounds[:, 0])) | (self.open[:, 1] & (values > self.bounds[:, 1]))
        wider = self.wider(np.asarray(np.atleast_2d(beyond).any(axis=0))) if beyond.any() else self
        return self if wider is self else wider.around(values)

    def with_parameter(self, name: str, **changes: Any) -> "Model":
        """This model with some fields of one `Parameter` replaced, such as `bounds`."""
        parameters = list(self.parameters)
        parameters[self.index(name)] = replace(parameters[self.index(name)], **changes)
        return Model(parameters, self.samples, self.bins)

    def index(self, name: str) -> int:
        """The position of a parameter."""
        if name not in self._index:
            raise InputError(f"The model has no parameter {name!r}.{suggest(str(name), self.names)}")
        return self._index[name]

    def point(self, values: Mapping[str, ArrayLike] | None = None, base: ArrayLike | None = None) -> Floats:
        """A copy of `base` (default: the initial values) with the named parameters set."""
        point = as_floats(self.initial if base is None else base, "values").copy()
        for name, value in (values or {}).items():
            point[..., self.index(name)] = as_floats(value, name)
        return point

    def free(self, fixed: Iterable[str] = ()) -> NDArray[np.bool_]:
        """Which parameters a fit varies when `fixed` are held, besides those declared fixed."""
        free = ~self.fixed & (self.bounds[:, 0] < self.bounds[:, 1])
        free[[self.index(name) for name in fixed]] = False
        return free

    def expected(self, values: ArrayLike) -> Floats:
        """The total count in each bin."""
        theta = as_floats(values, "values")
        multiplier, base = self._cells(theta.reshape(-1, len(self.names)))
        return np.asarray(self._to_bins @ (multiplier * base).T).T.reshape(*theta.shape[:-1], -1)

    def expected_by_sample(self, values: ArrayLike) -> Floats:
        """The counts (samples, bins) at one point."""
        multiplier, base = self._cells(np.asarray(values, dtype=float)[None])
        counts = np.zeros((len(self.samples), len(self.bins)))
        counts[self._cell_sample, self.tables.cells["bin"]] = (multiplier * base)[0]
        return counts

    def jacobian(self, values: ArrayLike) -> Floats:
        """The derivatives (bins, parameters) of the counts at one point."""
        theta = np.array(values, dtype=float)
        theta[np.abs(theta) < NUDGE] = NUDGE
        multiplier, base = (part[0] for part in self._cells(theta[None]))
        factor, slope = (part[0] for part in self._factors(theta[None]))
        per_sample = np.zeros((len(self.samples), len(theta)))
        per_sample[self._factor_sample, self.tables.factors["parameter"]] = slope / factor
        relative = per_sample[self._cell_sample]
        np.add.at(relative, (self._scale_cell, self.tables.scales), 1 / theta[self.tables.scales])
        shifts = self._odd.toarray() + self._even.toarray() * _smooth_abs_slope(theta)
        return np.asarray(self._to_bins @ (multiplier[:, None] * (base[:, None] * relative + shifts)))

    def observe(self, counts: ArrayLike) -> Data:
        """These bin counts, with the auxiliary measurements as declared."""
        n = as_floats(counts, "counts")
        n = as_vector(n) if len(self.bins) > 1 else n
        if n.shape[-1:] != (len(self.bins),):
            raise InputError(f"The model has {len(self.bins)} bins, but the counts have shape {n.shape}.")
        if (bad := np.argwhere(~(np.isfinite(n) & (n >= 0)))).size:
            raise InputError(f"The count in {self.bins[bad[0, -1]]} is {n[tuple(bad[0])]}. It must be 0 or more.")
        return Data(n, np.tile(self.auxiliary, (*n.shape[:-1], 1)))

    def asimov(self, values: ArrayLike) -> Data:
        """The data in which every count and auxiliary measurement equals its expectation."""
        theta = np.asarray(values, dtype=float)
        counts = self.expected(theta)
        if (bad := np.argwhere(~(counts >= -1e-6))).size:
            raise InputError(
                f"The total prediction in {self.bins[bad[0, -1]]} is {counts[tuple(bad[0])]:.4g}, so no data can be "
                "drawn. Merge the bin with a neighbour, or choose a smaller coupling."
            )
        auxiliary = np.where(self.precision > 0, theta, 0.0)
        auxiliary[..., self.poisson] = theta[..., self.poisson] * self.tau
        return Data(np.maximum(counts, 0.0), auxiliary)

    def sample(self, values: ArrayLike, size: int, rng: np.random.Generator) -> Data:
        """`size` pseudo-experiments, auxiliary measurements included, at one point or at one point each."""
        return self.fluctuate(self.asimov(values), size, rng)

    def fluctuate(self, mean: Data, size: int, rng: np.random.Generator) -> Data:
        """`size` pseudo-experiments around the expectation `mean`."""
        counts = rng.poisson(mean.counts, (size, len(self.bins))).astype(float)
        auxiliary = np.zeros((size, len(self.names)))
        noise = rng.standard_normal((size, len(self.normal))) / np.sqrt(self.precision[self.normal])
        auxiliary[:, self.normal] = mean.auxiliary[..., self.normal] + noise
        auxiliary[:, self.poisson] = rng.poisson(mean.auxiliary[..., self.poisson], (size, len(self.poisson)))
        return Data(counts, auxiliary)

    def deviance(self, values: ArrayLike, data: Data) -> Floats:
        """-2 ln L less its value for a model that matches every count and auxiliary measurement; inf if L = 0."""
        theta = np.asarray(values, dtype=float)
        rates = theta[..., self.poisson] * self.tau
        return np.asarray(
            2 * special.kl_div(data.counts, self.expected(theta)).sum(-1)
            + 2 * special.kl_div(data.auxiliary[..., self.poisson], rates).sum(-1)
            + (self.precision * (theta - data.auxiliary) ** 2).sum(-1)
        )

    def saturated(self, data: Data) -> Floats:
        """The constant `twice_nll - deviance`: ln n! and the normal densities' normalisation."""
        n = np.concatenate([data.counts, data.auxiliary[..., self.poisson]], axis=-1)
        poisson = (n - special.xlogy(n, n) + special.gammaln(n + 1)).sum(-1)
        return np.asarray(2 * poisson + np.log(2 * np.pi / self.precision[self.normal]).sum())

    def twice_nll(self, values: ArrayLike, data: Data) -> Floats:
        """-2 ln L with all its constants."""
        return self.deviance(values, data) + self.saturated(data)

    def gradient(self, values: ArrayLike, data: Data) -> Floats:
        """The gradient of `twice_nll` at one point, for one experiment."""
        theta = np.asarray(values, dtype=float)
        half = (1 - _ratio(data.counts, self.expected(theta))) @ self.jacobian(theta)
        half += self.precision * (theta - data.auxiliary)
        half[self.poisson] += self.tau - _ratio(data.auxiliary[self.poisson], theta[self.poisson])
        return np.asarray(2 * half)

    def information(self, values: ArrayLike) -> Floats:
        """The Fisher information matrix at one point, constraints included."""
        theta = np.asarray(values, dtype=float)
        counts, jacobian = self.expected(theta), self.jacobian(theta)
        constraints = self.precision.copy()
        constraints[self.poisson] = _ratio(self.tau, theta[self.poisson])
        return np.asarray(jacobian.T * _ratio((counts > 0).astype(float), counts) @ jacobian + np.diag(constraints))

    def _cells(self, theta: Floats) -> tuple[Floats, Floats]:
        """Each cell's product of factors, and its shifted count, for rows of parameter values."""
        per_sample = np.ones((len(theta), len(self.samples)))
        np.multiply.at(per_sample.T, self._factor_sample, self._factors(theta)[0].T)
        multiplier = per_sample[:, self._cell_sample]
        np.multiply.at(multiplier.T, self._scale_cell, theta.T[self.tables.scales])
        return multiplier, self.tables.cells["nominal"] + (self._odd @ theta.T + self._even @ _smooth_abs(theta).T).T

    def _factors(self, theta: Floats) -> tuple[Floats, Floats]:
        """The value and slope of every sample-wide factor."""
        factors = self.tables.factors
        x = theta[:, factors["parameter"]]
        value, slope = np.zeros_like(x), np.zeros_like(x)
        for coefficient in factors["polynomial"].T[::-1]:
            value, slope = value * x + coefficient, slope * x + value
        rate = np.where(x > 0, factors["log_up"], -factors["log_down"])
        inside, tail = np.abs(x) < factors["limit"], np.exp(rate * x)
        return np.where(inside, value, tail), np.where(inside, slope, rate * tail)


@lru_cache(maxsize=4)
def _rebuilt(declaration: bytes) -> Model:
    return Model(*pickle.loads(declaration))


def _holding(parameter: Parameter, low: float, high: float) -> Parameter:
    bounds = parameter.bounds
    return replace(parameter, bounds=bounds.holding(low, high)) if isinstance(bounds, DefaultBounds) else parameter


def _smooth_abs(x: Floats) -> Floats:
    square = x * x
    return np.where(square < 1, square * (15 + square * (3 * square - 10)) / 8, np.abs(x))


def _smooth_abs_slope(x: Floats) -> Floats:
    square = x * x
    return np.where(square < 1, x * (30 + square * (18 * square - 40)) / 8, np.sign(x))


def _ratio(count: Floats, rate: Floats) -> Floats:
    """count / rate, with 0 / 0 = 0."""
    with np.errstate(divide="ignore"):
        return np.divide(count, rate, out=np.zeros_like(rate), where=count != 0)


def _check_parameters(parameters: Sequence[Parameter]) -> None:
    if not 0 < len(parameters) <= MAX_PARAMETERS:
        raise InputError(f"The model has {len(parameters)} parameters. It needs between 1 and {MAX_PARAMETERS}.")
    for name, times in Counter(p.name for p in parameters).items():
        if times > 1:
            raise InputError(f"Parameter {name!r} is declared {times} times. Give each its own name.")
    for p in parameters:
        if not (np.isfinite(p.bounds).all() and p.bounds[0] <= p.initial <= p.bounds[1]):
            raise InputError(f"Parameter {p.name!r} needs finite bounds around its start {p.initial}, not {p.bounds}.")
        if isinstance(p.constraint, NormalConstraint) and not 0 < p.constraint.width < np.inf:
            raise InputError(f"The constraint on {p.name!r} has width {p.constraint.width}. It must be positive.")
        if isinstance(p.constraint, PoissonConstraint) and not (p.constraint.tau > 0 <= p.constraint.observed):
            raise InputError(f"{p.constraint} on {p.name!r} needs a positive tau and a count of 0 or more.")


def _check_sample(sample: Sample, index: Mapping[str, int]) -> None:
    where = f"Sample {sample.name!r}"
    shape = np.shape(sample.nominal)
    if len(shape) != 1 or not np.isfinite(sample.nominal).all() or sample.first_bin < 0:
        raise InputError(f"{where} needs a flat list of finite counts, from bin 0 or later.")
    for m in sample.modifiers:
        for name in m.parameters if isinstance(m, BinScale) else [m.parameter]:
            if name is not None and name not in index:
                raise InputError(f"{where} uses the undeclared parameter {name!r}.{suggest(name, list(index))}")
        if isinstance(m, Scale) and m.power not in range(1, DEGREE + 1):
            raise InputError(f"{where} raises {m.parameter!r} to the power {m.power}. Use 1 to {DEGREE}.")
        if isinstance(m, Rate) and not (0 < m.up < np.inf and 0 < m.down < np.inf):
            raise InputError(
                f"{where}: the factors of {m.parameter!r} must be positive, not {m.up} and {m.down}. For a variation "
                "that removes the sample, give a tiny one such as 1e-9."
            )
        if isinstance(m, Shape) and not all(np.shape(v) == shape and np.isfinite(v).all() for v in (m.up, m.down)):
            raise InputError(f"{where}: the variations of {m.parameter!r} need {shape[0]} finite counts each.")
        if isinstance(m, BinScale) and len(m.parameters) != shape[0]:
            raise InputError(f"{where} has {shape[0]} bins, but a bin scale names {len(m.parameters)} parameters.")
    for name, times in Counter(m.parameter for m in sample.modifiers if isinstance(m, Scale | Rate)).items():
        if times > 1:
            raise InputError(f"{where} is scaled {times} times by {name!r}. List it once; `Scale` takes a power.")
