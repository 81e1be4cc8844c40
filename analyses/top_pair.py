"""Dileptonic top pairs: spin observables, averaged over everything that the detector does not see.

Two neutrinos escape, either jet may belong to either lepton, and the jet energies are uncertain. Instead of picking
one solution, this integrates over all of them (neutrino weighting; D0, Phys. Rev. Lett. 80 (1998) 2063):

1. For a lepton and a jet, the W and top masses confine the neutrino to an ellipse. A lattice of points in the angle on
   that ellipse and in the jet's energy gives candidate tops.
2. A candidate top and antitop are weighted by how well they explain the missing momentum, and by the rate of gg -> tt.
3. Each observable is the weighted mean over all pairs of candidates.

The result is a continuous function of the momenta with an exact parity. The weights only have to be roughly right:
a poor weight costs sensitivity, and cannot bias a measurement.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

Array = NDArray[np.float64]

M_TOP, M_W, SQRT_S = 172.76, 80.387, 13000.0
POINTS = 96
"""Candidates for each lepton and jet. The cost grows with its square."""
REACH, REACH_PER_PT = 30.0, 0.14
"""The largest mismatch in the missing momentum, in GeV. It covers the resolution and the spacing of the lattice."""

EVEN = ("log_rate", "crossed", "beta2", "cos2", "cos_leptons", "c_kk", "c_zz", "spin_k2")
ODD = ("spin_k", "spin_k_beta2", "spin_k_cos2", "spin_k_beta2_cos2", "spin_r", "spin_r_beta2")

compiled = numba.njit(fastmath=True, error_model="numpy")


def reconstruct(events: Any) -> dict[str, Array]:
    """The hook. It needs two leptons `lep`, two jets `jet` and `met`.

    With a and b the directions of the leptons in the rest frames of their tops, k that of the top in the pair's frame
    and z that of the beam, the CP-odd correlations are spin_k = (a x b) . k and spin_r = k_z (a x b) . (z - k_z k)
    (C_rn - C_nr and C_nk - C_kn of arXiv:1508.05271), each times powers of the top's speed and of k_z.
    """
    leptons, jets = (
        np.stack([np.asarray(getattr(objects[:, :2], axis)) for axis in ("px", "py", "pz")], axis=-1)
        for objects in (events.lep, events.jet)
    )
    missing = np.stack([np.asarray(events.met.px), np.asarray(events.met.py)], axis=-1)
    return averages(leptons, jets, missing)


def averages(leptons: Array, jets: Array, missing: Array) -> dict[str, Array]:
    """From momenta (events, 2, 3) and (events, 2). Exchanging the leptons changes only `crossed`."""
    pair_pt = missing + (leptons + jets).sum(axis=1)[:, :2]
    sums = np.zeros((len(leptons), len(EVEN + ODD)))
    _integrate(leptons, jets, pair_pt, _lattice(), np.empty((2, 5, POINTS)), np.empty((8, POINTS**2)), sums)
    rate = sums[:, 0] + 1e-9  # an event with no solution gets zeros
    return dict(zip(EVEN + ODD, [np.log(rate), *(sums.T[1:] / rate)], strict=True))


def _lattice() -> Array:
    """Rows: the jet's energy in standard deviations, cos and sin of the angle. The mirror maps it onto itself."""
    index = np.arange(POINTS // 2)
    pull, angle = ndtri((index + 0.5) / len(index)), np.pi * ((index * (math.sqrt(5) - 1) / 2 + 0.3) % 1)
    return np.hstack([[pull, np.cos(angle), sign * np.sin(angle)] for sign in (1, -1)])


@compiled
def _integrate(
    leptons: Array, jets: Array, pair_pt: Array, lattice: Array, tops: Array, pairs: Array, sums: Array
) -> None:
    """`tops` and `pairs` are working space."""
    for event in range(len(leptons)):
        for crossed in range(2):
            _candidates(leptons[event, 0], jets[event, crossed], lattice, tops[0])
            _candidates(leptons[event, 1], jets[event, 1 - crossed], lattice, tops[1])
            count = _matches(tops[0], tops[1], pair_pt[event, 0], pair_pt[event, 1], pairs)
            _accumulate(pairs, count, leptons[event], crossed, sums[event])


@compiled
def _candidates(lepton: Array, jet: Array, lattice: Array, tops: Array) -> None:
    """Fill the rows px, py, pz, energy and weight.

    The neutrino is a sum of the lepton, the jet, and a point on a circle in the plane that is normal to both.
    """
    lx, ly, lz, jx, jy, jz = lepton[0], lepton[1], lepton[2], jet[0], jet[1], jet[2]
    le, je = math.sqrt(lx * lx + ly * ly + lz * lz), math.sqrt(jx * jx + jy * jy + jz * jz)
    resolution = min(math.sqrt(0.05**2 + 0.8**2 / math.sqrt(jx * jx + jy * jy)), 0.3)
    dot = max(le * je - lx * jx - ly * jy - lz * jz, 1e-6)
    e1 = math.sqrt(max(2 * le * je / dot - 1, 1e-12))  # the time axis, less its parts along l and j
    nx, ny, nz = ly * jz - lz * jy, lz * jx - lx * jz, lx * jy - ly * jx
    norm = math.sqrt(nx * nx + ny * ny + nz * nz + 1e-12)
    for point in range(POINTS):
        scale = 1 + resolution * lattice[0, point]
        m2 = 2 * scale * dot
        room = max(M_TOP**2 - M_W**2 - m2, 0.0) / m2
        radius = M_W * math.sqrt(room)
        u, v = radius * lattice[1, point] / e1, radius * lattice[2, point] / norm
        a, b = 1 + room - u * je / dot, scale * (1 + M_W**2 / m2) - u * le / dot
        tops[0, point] = a * lx + b * jx + v * nx
        tops[1, point] = a * ly + b * jy + v * ny
        tops[2, point] = a * lz + b * jz + v * nz
        tops[3, point] = a * le + b * je + u
        tops[4, point] = scale * (m2 + M_W**2) * room / M_W**2  # phase space times the decay's matrix element


@compiled
def _matches(first: Array, second: Array, pair_px: float, pair_py: float, pairs: Array) -> int:
    """List the candidates whose sum has about the pair's pT, and return their number.

    The rows are half the difference in px and py, pz and energy of each, and the weight. The last is working space.
    """
    count, closeness = 0, pairs[7]
    for i in range(POINTS):
        if first[4, i] == 0:
            continue
        for j in range(POINTS):
            dx, dy = first[0, i] + second[0, j] - pair_px, first[1, i] + second[1, j] - pair_py
            kx, ky = first[0, i] - second[0, j], first[1, i] - second[1, j]
            closeness[j] = REACH**2 + (REACH_PER_PT / 2) ** 2 * (kx * kx + ky * ky) - dx * dx - dy * dy
        for j in range(POINTS):
            if closeness[j] > 0 and second[4, j] > 0:
                pairs[0, count], pairs[1, count] = (first[0, i] - second[0, j]) / 2, (first[1, i] - second[1, j]) / 2
                pairs[2, count], pairs[3, count] = first[2, i], first[3, i]
                pairs[4, count], pairs[5, count] = second[2, j], second[3, j]
                pairs[6, count] = first[4, i] * second[4, j] * closeness[j] * closeness[j] * closeness[j]
                count += 1
    return count


@compiled
def _accumulate(pairs: Array, count: int, leptons: Array, crossed: int, sums: Array) -> None:
    """Add each match's weight times the observables to `sums`, in the order of EVEN + ODD."""
    rate = beta2 = cos2 = cos_leptons = c_kk = c_zz = spin_k2 = k0 = k1 = k2 = k3 = r0 = r1 = 0.0
    ax, ay, az, bx, by, bz = leptons[0, 0], leptons[0, 1], leptons[0, 2], leptons[1, 0], leptons[1, 1], leptons[1, 2]
    ae, be = math.sqrt(ax * ax + ay * ay + az * az), math.sqrt(bx * bx + by * by + bz * bz)
    for n in range(count):
        pz, energy = pairs[2, n] + pairs[4, n], pairs[3, n] + pairs[5, n]
        per_mass = 1 / math.sqrt(energy * energy - pz * pz)
        sinh, cosh = pz * per_mass, energy * per_mass  # the boost along the beam into the pair's frame
        kx, ky = pairs[0, n], pairs[1, n]
        kz = (cosh * (pairs[2, n] - pairs[4, n]) - sinh * (pairs[3, n] - pairs[5, n])) / 2
        reach2, p2 = REACH**2 + REACH_PER_PT**2 * (kx * kx + ky * ky), kx * kx + ky * ky + kz * kz + 1e-9
        top_energy, per_p = math.sqrt(p2 + M_TOP**2), 1 / math.sqrt(p2)
        ux, uy, uz = _direction(ax, ay, cosh * az - sinh * ae, cosh * ae - sinh * az, kx, ky, kz, top_energy)
        vx, vy, vz = _direction(bx, by, cosh * bz - sinh * be, cosh * be - sinh * bz, -kx, -ky, -kz, top_energy)
        kx, ky, kz, b2 = kx * per_p, ky * per_p, kz * per_p, p2 / (p2 + M_TOP**2)
        cross_z, c2 = ux * vy - uy * vx, kz * kz
        spin_k = (uy * vz - uz * vy) * kx + (uz * vx - ux * vz) * ky + cross_z * kz
        gluons = max(1 - (energy + pz) / SQRT_S, 0.0) * max(1 - (energy - pz) / SQRT_S, 0.0)
        flux = gluons**8 * (2 * M_TOP * per_mass) ** 5 * (7 + 9 * b2 * c2)
        weight = pairs[6, n] * flux / (reach2 * reach2 * (1 - b2 * c2)) ** 2
        odd = weight * math.sqrt(b2)  # the interference lacks the last factor of the Standard Model's rate
        weight *= 1 + 2 * b2 * (1 - c2) - b2 * b2 * (1 + (1 - c2) ** 2)
        rate, beta2, cos2 = rate + weight, beta2 + weight * b2, cos2 + weight * c2
        cos_leptons, c_zz = cos_leptons + weight * (ux * vx + uy * vy + uz * vz), c_zz + weight * uz * vz
        c_kk += weight * (ux * kx + uy * ky + uz * kz) * (vx * kx + vy * ky + vz * kz)
        spin_k2 += weight * spin_k * spin_k
        k, r = odd * spin_k, odd * kz * (cross_z - kz * spin_k)
        k0, k1, k2, k3, r0, r1 = k0 + k, k1 + k * b2, k2 + k * c2, k3 + k * b2 * c2, r0 + r, r1 + r * b2
    totals = rate, rate * crossed, beta2, cos2, cos_leptons, c_kk, c_zz, spin_k2, k0, k1, k2, k3, r0, r1
    for index in range(len(totals)):
        sums[index] += totals[index]


@numba.njit(fastmath=True, error_model="numpy", inline="always")
def _direction(
    x: float, y: float, z: float, energy: float, kx: float, ky: float, kz: float, top_energy: float
) -> tuple[float, float, float]:
    """The direction of a massless particle in the rest frame of a top with momentum k."""
    at_rest = (energy * top_energy - x * kx - y * ky - z * kz) / M_TOP
    shift, scale = (energy + at_rest) / (top_energy + M_TOP), 1 / at_rest
    return (x - shift * kx) * scale, (y - shift * ky) * scale, (z - shift * kz) * scale
