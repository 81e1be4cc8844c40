"""What follows from a particle's number in the PDG scheme."""

import numpy as np

from hepuq.events._column import Array

_CHARGES = np.zeros(41)
_CHARGES[[1, 3, 5, 7]] = -1 / 3
_CHARGES[[2, 4, 6, 8]] = 2 / 3
_CHARGES[[11, 13, 15, 17]] = -1
_CHARGES[[24, 34, 37]] = 1

_NEUTRAL_BOSONS = (21, 22, 23, 25, 32, 33, 35, 36, 39, 130, 310)


def electric_charge(pdg_id: Array) -> Array:
    """The charge of elementary particles. It is NaN for hadrons and new particles."""
    size = np.abs(pdg_id).astype(np.int64)
    return np.where(size < len(_CHARGES), np.sign(pdg_id) * _CHARGES.take(size, mode="clip"), np.nan)


def antiparticle(pdg_id: Array) -> Array:
    """
    >>> antiparticle(np.array([11, -5, 22, 111, 211])).tolist()
    [-11, 5, 22, 111, -211]
    """
    quarkonium = (pdg_id > 100) & (pdg_id // 1000 % 10 == 0) & (pdg_id // 100 % 10 == pdg_id // 10 % 10)
    return np.where(np.isin(pdg_id, _NEUTRAL_BOSONS) | quarkonium, pdg_id, -pdg_id)
