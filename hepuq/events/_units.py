"""The unit that stored momenta, and the numbers that they are compared with, seem to be in."""

from typing import Literal

import numpy as np

from hepuq.expressions import NINES, Array

BEAM_ENERGY = 7000.0
"""Of the LHC, in GeV."""
POSSIBLE_PT = (1e-3, 50_000.0)
"""Of any collider's typical particle, in GeV."""


def spectrum(values: Array) -> Array:
    """The distinct positive values in rising order, so that zeros, padding and placeholders carry no weight."""
    return np.unique(values[(values > 0) & (values < 1e9) & ~np.isin(values, NINES)])


def likely_unit(pt: Array, momentum: Array) -> Literal["GeV", "MeV", "TeV"]:
    """From one collection's stored pT and |p|. Forward spectrometers have a low pT even in MeV, but not a low |p|.

    >>> likely_unit(np.array([900.0, 1500.0]), np.array([12_000.0, 40_000.0]))
    'MeV'
    """
    pt, momentum = spectrum(pt), spectrum(momentum)
    if not len(pt):
        return "GeV"
    median, highest = np.quantile(pt, [0.5, 0.99])
    forward = len(momentum) > 0 and np.median(momentum) > BEAM_ENERGY / 2
    if median > 3000 or (median > 100 and (forward or (highest > BEAM_ENERGY and len(pt) >= 100))):
        return "MeV"
    return "TeV" if 1e-4 < median < 0.2 and highest < 1 and len(pt) >= 10 else "GeV"


def is_too_small(limit: float, values: Array) -> bool:
    """Whether a limit is far below nearly all of a `spectrum`, and would lie among them if 1000 times larger."""
    low, median = np.quantile(values, [0.05, 0.5])
    return bool(limit < low / 10 and values[0] < 1000 * limit and (1000 * limit < values[-1] or median > 10_000))


def is_too_large(limit: float, values: Array) -> bool:
    """Whether a limit is far above a `spectrum`, and would lie among them if it were 1000 times smaller."""
    return bool(limit > 10 * values[-1] and values[0] < limit / 1000 < values[-1] and limit not in NINES)


def is_narrow(values: Array) -> bool:
    """Whether a `spectrum` has a typical size, as momenta do and discriminants need not."""
    return len(values) >= 10 and bool(values[len(values) * 3 // 4] < 10 * values[len(values) // 4])
