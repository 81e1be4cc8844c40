"""Testing that the templates of an odd observable are even or odd, and making them exactly so where they are.

Without this, simulation noise poses as CP violation. With it applied blindly, a real asymmetry would be erased.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import chi2

from hepuq.workflow._histograms.binning import LEFT_OUT, Binning, Floats
from hepuq.workflow._histograms.filling import Filled, Locate, standard_model, varied_events
from hepuq.workflow._selected import Monomial, Selected

FALSE_ALARM = 1e-3


def monomial_signs(monomials: Sequence[Monomial], parities: Mapping[str, str]) -> Floats:
    """-1 for a monomial with an odd number of CP-odd coefficients, otherwise +1."""
    return np.array([(-1.0) ** sum(parities.get(name) == "odd" for name in monomial) for monomial in monomials])


def symmetry_p_value(yields: Floats, variance: Floats, binning: Binning, sign: float = 1.0) -> float:
    """The chi-square probability that mirror bins are equal (or opposite, for `sign` -1) within simulation noise."""
    upper = np.flatnonzero(binning.signs > 0)
    lower = binning.mirror[upper]
    noise = variance[upper] + variance[lower]
    filled = noise > 0
    excess = (yields[upper] - sign * yields[lower])[filled]
    return float(chi2.sf(np.sum(excess**2 / noise[filled]), filled.sum())) if filled.any() else 1.0


def asymmetric_systematics(sample: Selected, locate: Locate, binning: Binning) -> list[str]:
    """The systematics that change the asymmetry of the Standard Model yield by more than noise would.

    A variation mostly holds the nominal events, so the noise is that of the event-by-event difference. An event that
    moves takes from one bin what it gives to another, so the test needs the covariance between bins.
    """
    index = locate(sample, None)
    nominal = _asymmetries(index, standard_model(sample, sample.nominal), binning)
    entries, hashes = sample.nominal["entry"], sample.nominal["hash"]
    squares = (nominal.T @ nominal).toarray()
    p_values: dict[str, float] = {}
    for (name, _), table, other_index, other_weights in varied_events(sample, locate, standard_model, index):
        varied = _asymmetries(other_index, other_weights, binning)
        _, ours, theirs = np.intersect1d(entries, table["entry"], return_indices=True)
        same = hashes[ours] == table["hash"][theirs]
        shared = (nominal[ours[same]].T @ varied[theirs[same]]).toarray()
        both = squares + (varied.T @ varied).toarray()
        variances, axes = np.linalg.eigh(both - shared - shared.T)
        moved = variances > 1e-12 * both.max()  # along the other axes the variation changes nothing but rounding
        change = (varied.sum(axis=0) - nominal.sum(axis=0)) @ axes[:, moved]
        p = chi2.sf(np.sum(change**2 / variances[moved]), moved.sum()) if moved.any() else 1.0
        p_values[name] = min(p_values.get(name, 1.0), p)
    return [name for name, p in p_values.items() if p < FALSE_ALARM / (2 * len(p_values))]


def _asymmetries(index: NDArray[np.int64], weights: Floats, binning: Binning) -> csr_array:
    """What each event adds to the excess of each upper bin over its mirror bin, as a matrix (events, bins)."""
    rows = np.flatnonzero(index != LEFT_OUT)
    signs = binning.signs[index[rows]]
    upper = np.where(signs > 0, index[rows], binning.mirror[index[rows]])
    return csr_array((signs * weights[rows, 0].astype(float), (rows, upper)), shape=(len(index), binning.size))


def symmetrised(filled: Filled, binning: Binning, signs: Floats, asymmetric: Collection[str]) -> Filled:
    """Each template averaged with its mirror image. An `asymmetric` systematic keeps its whole effect."""

    def project(yields: Floats) -> Floats:
        return (yields + signs * yields[binning.mirror]) / 2

    def vary(name: str, yields: Floats) -> Floats:
        return project(filled.nominal) + yields - filled.nominal if name in asymmetric else project(yields)

    paired = (filled.covariance + np.outer(signs, signs) * filled.covariance[binning.mirror]) / 4
    alone = filled.covariance * np.outer(signs > 0, signs > 0)
    return Filled(
        project(filled.nominal),
        np.where(binning.signs[:, None, None] == 0, alone, paired),
        {name: (vary(name, up), vary(name, down)) for name, (up, down) in filled.varied.items()},
    )
