"""Fits of many toys that lie near one point."""

from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hepuq.frequentist._compiled import Fits, Jobs, Method, minimise
from hepuq.frequentist._linearised import inverse
from hepuq.frequentist._model import Model
from hepuq.frequentist._plan import plans_of
from hepuq.frequentist._runaway import runaway_of
from hepuq.frequentist._search import search
from hepuq.frequentist._specification import Data, Floats
from hepuq.frequentist._starts import coupling_jumps, curved

# Newton decrements, which estimate how far the deviance is above its minimum. With few parameters, counts repeat
# themselves from toy to toy, and such ties must be recognised.
SMALL_TOLERANCE, LARGE_TOLERANCE, ROUGH_TOLERANCE = 1e-6, 1e-4, 3e-2
SMALL = 20
ROUGH_STEPS = 8
LEAST_SHARING_GAIN = 2.5
FEWEST_SHARING_EVENTS = 10.0
FAR = 100.0
"""A second minimum of the expected deviance that is higher than this is out of the reach of toys."""


class Fitter:
    """Finds the lowest minimum over the `free` parameters for experiments near `point`.

    With `drawn_here` they are known to be drawn at that very point, and starts that they cannot need are left out.
    """

    def __init__(self, model: Model, point: Floats, free: NDArray[np.bool_], *, drawn_here: bool) -> None:
        self.model, self.point, self.free, self._drawn_here = model, point, free, drawn_here
        self._runaway = runaway_of(model, free)

    def __call__(self, data: Data, starts: Floats, *, warm: bool = False) -> Fits:
        """Fit each row from its start. `warm` says that those come from fits of the same rows, as in a scan."""
        starts = np.broadcast_to(starts, data.auxiliary.shape)
        method = replace(self._method, warm=warm and len(self._jumps) == 1)
        if self._runaway:
            return self._runaway.fit(data, starts, self.free, self._jumps, method)
        return search(self.model, data, starts, self.free, self._jumps, method)

    def onward(self, data: Data, held: Fits) -> Fits:
        """From fits of the same rows that held more parameters, so that these can only end lower."""
        if self._runaway:
            method = replace(self._method, warm=len(self._jumps) == 1)
            return self._runaway.fit(data, held.values, self.free, self._jumps, method, held)
        return self(data, held.values, warm=True)

    def rough(self, data: Data, starts: Floats, *, warm: bool = False) -> Fits:
        """A few steps from one start, which come near the minimum for most rows. `valid` means little."""
        starts = np.broadcast_to(starts, data.auxiliary.shape)
        method = replace(self._method, warm=warm, tolerance=ROUGH_TOLERANCE, most_steps=ROUGH_STEPS)
        if self._runaway:
            return self._runaway.rough(data, starts, self.free, method)
        return minimise(self.model.around(starts), data, Jobs.every(starts), self.free, method)

    @cached_property
    def _jumps(self) -> Floats:
        return (
            needed_jumps(self.model, self.point, self.free)
            if self._drawn_here
            else coupling_jumps(self.model, self.point, self.free)
        )

    @cached_property
    def _method(self) -> Method:
        return Method(SMALL_TOLERANCE if self.free.sum() <= SMALL else LARGE_TOLERANCE, covariance=self._shared())

    def _shared(self) -> Floats | None:
        """The inverse Hessian at the point, if it is much cheaper than each toy's own, and nearly as good."""
        model, plans, chosen = self.model, plans_of(self.model), np.ix_(self.free, self.free)
        if self.free.sum() <= SMALL or plans.cusps or self._runaway or plans.sharing_gain < LEAST_SHARING_GAIN:
            return None
        counts = np.append(model.expected(self.point), model.tau * self.point[model.poisson])
        if counts.min() < FEWEST_SHARING_EVENTS or len(self._jumps) > 1:
            return None
        information, covariance = model.information(self.point)[chosen], np.zeros((len(self.free),) * 2)
        covariance[chosen] = inverse(information)
        # A fit would never move in a direction that has no information here.
        return covariance if np.allclose(np.einsum("ij,ji->i", covariance[chosen], information), 1) else None


def needed_jumps(model: Model, point: Floats, free: NDArray[np.bool_]) -> Floats:
    """Those of `coupling_jumps` that data which are drawn at `point` can need."""
    several = np.count_nonzero(free[curved(model)]) > 1
    return coupling_jumps(model, point, free, toys=not (several and _folds(model)))


_FOLDS: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()


def _folds(model: Model) -> bool:
    """Whether other couplings give nearly the counts of the initial ones, as when they turn an amplitude's sign."""
    if model not in _FOLDS:
        _FOLDS[model] = True
        if model.expected(model.initial).min() >= 0:
            jobs = Jobs.every(model.initial[None], coupling_jumps(model, model.initial, model.free()))
            fits = minimise(model, model.asimov(jobs.starts), jobs, model.free(), Method(SMALL_TOLERANCE))
            shifts = fits.values - model.initial
            elsewhere = np.einsum("ij,jk,ik->i", shifts, model.information(model.initial), shifts) > 0.01
            _FOLDS[model] = bool((elsewhere & (fits.deviance < FAR)).any())
    return _FOLDS[model]
