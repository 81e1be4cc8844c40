"""What follows from a particle's number in the PDG scheme."""

import numpy as np

from hepuq.expressions import Array

_CHARGES = np.zeros(41)
_CHARGES[[1, 3, 5, 7]] = -1 / 3
_CHARGES[[2, 4, 6, 8]] = 2 / 3
_CHARGES[[11, 13, 15, 17]] = -1
_CHARGES[[24, 34, 37]] = 1

_NEUTRAL_BOSONS = (21, 22, 23, 25, 32, 33, 35, 36, 39, 130, 310)

NEUTRINOS = (12, 14, 16)
PARTONS = (1, 2, 3, 4, 5, 21)
# A fourth neutrino, gravitons, the numbers for dark matter and those of the DMsimp models, and neutral superpartners.
DARK = (18, 39, 5000039, 51, 52, 53, 5000511, 5000512, 5000521, 1000012, 1000014, 1000016, 1000022, 1000039)


def electric_charge(pdg_id: Array) -> Array:
    """The charge of elementary particles. It is NaN for hadrons and new particles."""
    size = np.abs(pdg_id).astype(np.int64)
    return np.where(size < len(_CHARGES), np.sign(pdg_id) * _CHARGES.take(size, mode="clip"), np.nan)


def visible_charge(pdg_id: Array) -> Array:
    """The charge that a detector sees. A quark becomes a jet, which shows none.

    >>> visible_charge(np.array([11, 2, -5, 24])).tolist()
    [-1.0, 0.0, 0.0, 1.0]
    """
    return np.where(np.isin(np.abs(pdg_id), PARTONS), 0.0, electric_charge(pdg_id))


def is_standard(pdg_id: Array) -> Array:
    """Whether it is a particle of the Standard Model, a hadron or a nucleus.

    >>> is_standard(np.array([6, -15, 25, 130, 2212, 1000822080, 55, 1000022, 9000006])).tolist()
    [True, True, True, True, True, True, False, False, False]
    """
    size = np.abs(pdg_id).astype(np.int64)
    hadron = (size // 10 % 10 > 0) & (size // 100 % 10 > 0) & np.isin(size // 10**6, (0, 9))
    return np.asarray(np.isin(size, (*range(1, 7), *range(11, 17), *range(21, 26))) | hadron | (size >= 10**9))


def antiparticle(pdg_id: Array) -> Array:
    """
    >>> antiparticle(np.array([11, -5, 22, 111, 211])).tolist()
    [-11, 5, 22, 111, -211]
    """
    quarkonium = (pdg_id > 100) & (pdg_id // 1000 % 10 == 0) & (pdg_id // 100 % 10 == pdg_id // 10 % 10)
    return np.where(np.isin(pdg_id, _NEUTRAL_BOSONS) | quarkonium, pdg_id, -pdg_id)
