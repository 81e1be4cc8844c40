"""Toys of a model in which the rates of one sample multiply to an astronomical number.

A sample of one or two simulated events can have dozens of variations that each multiply it by 20. At the auxiliary
measurements of a toy their product is then 1e20. If the polynomial that interpolates one of them has a root, the
likelihood is highest with that nuisance 1e-20 away from the root, where the sample takes any size at no cost. No
minimiser can follow so narrow a valley. So the sample gets a free size in place of its rates, and the nuisance is held
at the root.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from hepuq.frequentist._compiled import Fits, Jobs, Method, minimise
from hepuq.frequentist._interpolation import rate_values
from hepuq.frequentist._model import Model
from hepuq.frequentist._search import search
from hepuq.frequentist._solving import converge
from hepuq.frequentist._specification import Data, Floats, Parameter, Rate, Scale
from hepuq.frequentist._tables import owners

SIZE = "size of the runaway sample"
EXCESS = 100.0
"""How many times its bins' total a sample must reach in about one toy in a hundred, to count as running away."""
NARROW = 3e-3
"""A valley is followed in the model itself if the rate with the root is further from 0 than this."""
RESOLVED = 1e12
"""The largest product of the other rates, over the size, at which the nuisance can be written down finely enough."""
WALL_STEPS = 100


class Runaway:
    """The model with a free size for one sample, and the roots of that sample's rates."""

    def __init__(self, model: Model, sample: int, rates: NDArray[np.void], room: float) -> None:
        own, self._rates, self._room = model.samples[sample], rates, room
        samples = list(model.samples)
        samples[sample] = replace(own, modifiers=[*(m for m in own.modifiers if not isinstance(m, Rate)), Scale(SIZE)])
        size = Parameter(SIZE, 1.0, (-EXCESS * room, EXCESS * room))
        self._relaxed = Model([*model.parameters, size], samples, model.bins)
        self._exact = model.with_parameters(model.parameters)
        self._root_rate, self._roots, self._slopes = map(np.array, zip(*_roots(rates), strict=True))

    def fit(
        self,
        data: Data,
        starts: Floats,
        free: NDArray[np.bool_],
        jumps: Floats,
        method: Method,
        held: Fits | None = None,
    ) -> Fits:
        """The lowest minimum for each row. In a valley too narrow for floating point, the values lie further up it.

        None ends above its row of `held`, which are fits with fewer free parameters.
        """
        more, loose, relaxed_starts = self._extended(data, starts, free)
        longer = np.pad(jumps, [(0, 0), (0, 1)], constant_values=np.nan)
        relaxed = search(self._relaxed, more, relaxed_starts, loose, longer, method)
        fits, root = self._at_roots(more, relaxed, loose, replace(method, warm=True, rivals=True))
        if held is not None and held.valley.size:
            self._along_valleys(more, held, fits, root, loose, method)
        rate, size = self._root_rate[root], fits.values[:, -1]
        retried, steps = fits.retried | relaxed.retried, fits.steps + relaxed.steps
        best = replace(fits, values=fits.values[:, :-1].copy(), retried=retried, steps=steps, valley=fits.values)
        wide = np.flatnonzero(np.abs(size) > NARROW * np.abs(self._product(best.values, rate)))
        best.values[:] = self._shrunk(best.values, RESOLVED * np.maximum(np.abs(size), 1.0), rate)
        offset = np.clip(size / self._product(best.values, rate) / self._slopes[root], -0.3, 0.3)
        best.values[np.arange(len(root)), self._rates["parameter"][rate]] += offset
        if wide.size:
            beside_roots = best.values[wide]
            found = search(self._exact, data[wide], starts[wide], free, jumps, method)
            best.deviance[wide] = np.inf
            _adopt(best, wide, found)
            self._exactly(data, best, wide, beside_roots, free, method)
        # Pulling all the rates back can be cheaper than any root. The constraints alone say when it cannot.
        logs = np.maximum(np.abs(self._rates["log_up"]), np.abs(self._rates["log_down"]))
        way = np.log(np.maximum(np.abs(self._product(relaxed.values)) / self._room, 1.0)) / np.linalg.norm(logs)
        if (rows := np.flatnonzero(relaxed.deviance + way**2 < best.deviance - 1e-3)).size:
            self._exactly(data, best, rows, self._shrunk(relaxed.values[rows, :-1], self._room / 3), free, method)
        if held is not None and (rows := np.flatnonzero(best.deviance > held.deviance)).size:
            self._exactly(data, best, rows, starts[rows], free, method, by=0.0)
        return best

    def rough(self, data: Data, starts: Floats, free: NDArray[np.bool_], method: Method) -> Fits:
        """As if the nearest root cost nothing."""
        more, loose, relaxed_starts = self._extended(data, starts, free)
        fits = minimise(self._relaxed.around(relaxed_starts), more, Jobs.every(relaxed_starts), loose, method)
        return replace(fits, values=fits.values[:, :-1])

    def _extended(self, data: Data, starts: Floats, free: NDArray[np.bool_]) -> tuple[Data, NDArray[np.bool_], Floats]:
        size = np.clip(self._product(starts), -self._room, self._room)
        more = replace(data, auxiliary=np.pad(data.auxiliary, [(0, 0), (0, 1)]))
        return more, np.append(free, True), np.column_stack([starts, size])

    def _at_roots(
        self, data: Data, relaxed: Fits, free: NDArray[np.bool_], method: Method
    ) -> tuple[Fits, NDArray[np.intp]]:
        """The best fit with a nuisance at a root, and which root that is. Those that are too far away are not tried."""
        parameters, rows = self._rates["parameter"][self._root_rate], np.arange(len(relaxed.valid))
        least = relaxed.deviance[:, None] + 0.7 * (relaxed.values[:, parameters] - self._roots) ** 2
        best, which = relaxed[rows], np.zeros(len(rows), np.intp)
        best.deviance[:], best.valid[:], best.steps[:] = np.inf, False, 0
        for root in np.argsort(least, axis=1).T:
            for parameter in np.unique(parameters):
                chosen = np.flatnonzero((parameters[root] == parameter) & (least[rows, root] < best.deviance))
                if chosen.size:
                    starts = relaxed.values[chosen]
                    starts[:, parameter] = self._roots[root[chosen]]
                    held = free & (np.arange(len(free)) != parameter)
                    found = converge(self._relaxed, data[chosen], Jobs.every(starts), held, method)
                    found.steps[:] = best.steps[chosen] = best.steps[chosen] + found.steps
                    lower = found.deviance < best.deviance[chosen]
                    best[chosen[lower]], which[chosen[lower]] = found[lower], root[chosen[lower]]
        return best, which

    def _along_valleys(
        self, data: Data, held: Fits, best: Fits, which: NDArray[np.intp], free: NDArray[np.bool_], method: Method
    ) -> None:
        """Where `held` is lower than `best`, go on from there at its own root."""
        for root, parameter in enumerate(self._rates["parameter"][self._root_rate]):
            rows = np.flatnonzero((held.valley[:, parameter] == self._roots[root]) & (held.deviance < best.deviance))
            if rows.size:
                others, jobs = free & (np.arange(len(free)) != parameter), Jobs.every(held.valley[rows])
                best[rows] = converge(self._relaxed, data[rows], jobs, others, replace(method, warm=True, rivals=True))
                which[rows] = root

    def _exactly(
        self,
        data: Data,
        best: Fits,
        rows: NDArray[np.intp],
        starts: Floats,
        free: NDArray[np.bool_],
        method: Method,
        by: float = 1e-3,
    ) -> None:
        """Fit these rows in the model itself, and keep what ends lower."""
        method = replace(method, warm=False, rivals=False)
        first = minimise(
            self._exact.around(starts), data[rows], Jobs.every(starts), free, replace(method, most_steps=WALL_STEPS)
        )
        best.steps[rows] += first.steps
        if (lower := first.deviance < best.deviance[rows] - by).any():
            _adopt(
                best,
                rows[lower],
                converge(self._exact, data[rows[lower]], Jobs.every(first.values[lower]), free, method),
            )

    def _product(self, values: Floats, without: NDArray[np.intp] | None = None) -> Floats:
        """That of the sample's rates in each row, or of all but one."""
        factors = rate_values(self._rates, values[:, self._rates["parameter"]])
        if without is not None:
            factors[np.arange(len(factors)), without] = 1.0
        return np.asarray(factors.prod(axis=1))

    def _shrunk(self, values: Floats, most: float | Floats, without: NDArray[np.intp] | None = None) -> Floats:
        """The values with the nuisances of large rates pulled towards 0, until the product is at most `most`."""
        pulled = np.tile(np.maximum(self._rates["log_up"], self._rates["log_down"]) > 0.5, (len(values), 1))
        if without is not None:
            pulled[np.arange(len(values)), without] = False
        values, columns = values.copy(), self._rates["parameter"]
        for _ in range(10):
            excess = np.log(np.maximum(np.abs(self._product(values, without)), most)) / np.log(most)
            if excess.max() <= 1:
                break
            values[:, columns] /= np.where(pulled & (excess[:, None] > 1), 1.05 * excess[:, None] ** 0.7, 1.0)
        return values


def _adopt(best: Fits, rows: NDArray[np.intp], found: Fits) -> None:
    best.values[rows], best.deviance[rows], best.valid[rows] = found.values, found.deviance, found.valid
    best.valley[rows] = np.nan
    best.retried[rows] |= found.retried
    best.steps[rows] += found.steps


_KNOWN: WeakKeyDictionary[Model, tuple[Runaway, NDArray[np.int32]] | None] = WeakKeyDictionary()


def runaway_of(model: Model, free: NDArray[np.bool_]) -> Runaway | None:
    """For the sample that runs furthest, if there is one with a root and all its nuisances are free."""
    if model not in _KNOWN:
        _KNOWN[model] = _find(model)
    known = _KNOWN[model]
    return known[0] if known and free[known[1]].all() else None


def _find(model: Model) -> tuple[Runaway, NDArray[np.int32]] | None:
    factors, sample = model.tables.factors, owners(model.tables.samples, "factor")
    rated = np.isfinite(factors["limit"])
    large = rated & (np.maximum(factors["log_up"], factors["log_down"]) > 0.5)
    if not large.any():
        return None
    nodes, weights = np.polynomial.hermite_e.hermegauss(16)
    logs = np.log(np.abs(rate_values(factors[large], nodes[:, None])) + 1e-300)
    mean = np.average(logs, axis=0, weights=weights)
    variance = np.average((logs - mean) ** 2, axis=0, weights=weights)
    # One large rate alone makes a valley that is wide enough, so the largest of each sample does not count.
    order = np.lexsort([variance, sample[large]])
    rest = order[np.diff(sample[large][order], append=-1) == 0]
    mean, variance = (np.bincount(sample[large][rest], part[rest], len(model.samples)) for part in (mean, variance))
    reach = mean + 2.5 * np.sqrt(variance)
    counts = np.abs(model.expected_by_sample(model.initial))
    share = np.maximum((counts / (counts.sum(axis=0) + 1e-300)).max(axis=1), 1e-300)
    for s in np.argsort(-(excess := reach + np.log(share))):
        if excess[s] < np.log(EXCESS):
            break
        if _roots(rates := factors[rated & (sample == s)]):
            return Runaway(model, int(s), rates, max(1 / share[s], 10.0)), rates["parameter"][
                model.free()[rates["parameter"]]
            ]
    return None


def _roots(rates: NDArray[np.void]) -> list[tuple[int, float, float]]:
    """The row, the place and the slope of each root of the polynomials between -1 and 1."""
    found: list[tuple[int, float, float]] = []
    for row in np.flatnonzero(rate_values(rates, np.linspace(-1, 1, 201)[:, None]).min(axis=0) < 0).tolist():
        polynomial = Polynomial(rates["polynomial"][row])
        roots = np.asarray(polynomial.roots(), complex)
        places = roots.real[(roots.imag == 0) & (np.abs(roots) < 1)]
        slopes = polynomial.deriv()(places)
        places -= polynomial(places) / slopes  # eigenvalues miss the last digits, and the valley is as narrow as those
        found += [(row, place, slope) for place, slope in zip(places.tolist(), slopes.tolist(), strict=True)]
    return found
