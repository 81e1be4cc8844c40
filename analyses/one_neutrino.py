"""Rest-frame angles for final states with one leptonic W: WZ and semileptonic ttgamma.

The W mass gives two solutions for the neutrino, and the other objects can be assigned in several ways. No hypothesis is
picked: each quantity is a weighted mean over all of them, so it is continuous and has an exact parity. Poor weights
cost sensitivity, and cannot bias a measurement.

Four-vectors are arrays (4, solutions, assignments, events) with the energy first; other axes broadcast.
"""

from itertools import permutations
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

M_W, M_Z, M_TOP, SQRT_S = 80.387, 91.1876, 172.76, 13000.0
BEAM = np.array([0.0, 0.0, 1.0])[:, None, None, None]


def wz(events: Any) -> dict[str, Array]:
    """The hook for three leptons `lep` with a total charge of +1 or -1, and `met`."""
    return _wz(events.lep, np.asarray(events.met.px), np.asarray(events.met.py))


def wz_without_jets(events: Any) -> dict[str, Array]:
    """As `wz`, but the neutrino balances the leptons. Where nothing else recoils, that is sharper than `met`."""
    _, px, py, _ = _momenta(events.lep, 3).sum(axis=1)
    return _wz(events.lep, -px, -py)


def _wz(leptons: Any, missing_px: Array, missing_py: Array) -> dict[str, Array]:
    """The directions w and z of the W's lepton, and of the Z's lepton with the same charge, in the bosons' frames.

    Their components are along the Z in the WZ frame (k), normal to the scattering plane (n) and within it (r). The
    CP-odd interference is mostly z_n z_r = sin^2(theta) sin(2 phi) / 2 (Panico, Riva and Wulzer, arXiv:1708.07823).
    """
    charge = _padded(leptons.charge, 3)
    order = np.argsort(charge != charge.sum(0), axis=0, kind="stable")  # the two of like charge first
    momenta = np.take_along_axis(_momenta(leptons, 3), order[None], axis=1)
    flavour = np.take_along_axis(np.abs(_padded(leptons.pdgId, 3)), order, axis=0)
    from_w, from_z, opposite = (momenta[:, None, choice] for choice in ([0, 1], [1, 0], [2, 2]))
    neutrino, shrink = _neutrinos(from_w, missing_px, missing_py)
    boson_w, boson_z = from_w + neutrino, from_z + opposite
    pair = boson_w + boson_z
    x1, x2 = (pair[0] + pair[3]) / SQRT_S, (pair[0] - pair[3]) / SQRT_S
    flux = (np.clip(1 - x1, 0.01, 1) * np.clip(1 - x2, 0.01, 1) / _mass(pair)) ** 4
    mean = _Mean(((flavour[[1, 0]] == flavour[2]) + 1e-9) / ((_mass(boson_z) - M_Z) ** 2 + 4) * shrink**8 * flux)

    k = _unit(_at_rest(boson_z, pair)[1:])
    n = _unit(_cross(BEAM, k))
    directions = _decay_direction(from_w, boson_w, pair), _decay_direction(from_z, boson_z, pair)
    wk, wn, wr, zk, zn, zr = (_dot(direction, axis) for direction in directions for axis in (k, n, _cross(n, k)))
    cos, forward = k[2], pair[3] / pair[0]  # both change sign with the beams, as n and r do
    even = {
        "log_mass": np.log(_mass(pair)),
        "log_pt": np.log1p(np.hypot(boson_z[1], boson_z[2])),
        "cos2": cos**2,
        "cos_forward": cos * forward,
        **{"wk": wk, "zk": zk, "wk_wk": wk**2, "zk_zk": zk**2, "wn_wn": wn**2, "zn_zn": zn**2},
        **{"wn_zn": wn * zn, "wr_zr": wr * zr, "wr_cos": wr * cos, "zr_cos": zr * cos},
    }
    odd = {
        **{"zn_zr": zn * zr, "wn_wr": wn * wr, "wn_zr": wn * zr, "wr_zn": wr * zn},
        **{"wn_cos": wn * cos, "zn_cos": zn * cos, "wn_wk_cos": wn * wk * cos, "zn_zk_cos": zn * zk * cos},
        **{"wn_zr_kk": wn * zr * wk * zk, "wr_zn_kk": wr * zn * wk * zk},
        **{"wn_forward": wn * forward, "zn_forward": zn * forward},
        **{"wn_wk_forward": wn * wk * forward, "zn_zk_forward": zn * zk * forward},
        **{"wn_zk_forward": wn * zk * forward, "zn_wk_forward": zn * wk * forward},
        **{"zn_zr_cos_forward": zn * zr * cos * forward, "wn_wr_cos_forward": wn * wr * cos * forward},
        "sin2phi_w": -2 * wn * wr / (wn**2 + wr**2 + 1e-12),  # about the direction of the W, which is -k
        "sin2phi_z": 2 * zn * zr / (zn**2 + zr**2 + 1e-12),
    }
    return {"certainty": mean.certainty} | {name: mean(value) for name, value in (even | odd).items()}


def ttgamma(events: Any) -> dict[str, Array]:
    """The hook for one lepton `lep`, one `photon`, three or more jets `jet` with `btag`, and `met`.

    At tree level a CP-odd dipole shows only in correlations between the two top spins. The lepton's direction a
    measures one, and a weighted mean b of the two light jets the other (Tweedie, arXiv:1401.3021). The odd features
    are their products with the directions of the leptonic top (k), the photon (g) and the beam (z) in the tt frame.
    """
    lepton, photon = (_momenta(objects, 1)[:, None] for objects in (events.lep, events.photon))
    roles = np.array([role for role in permutations(range(4)) if role[2] < role[3]]).T
    jets, tags = _momenta(events.jet, 4)[:, None], _padded(events.jet.btag, 4)
    b_lepton, b_hadron, first, second = (jets[:, :, role] for role in roles)
    top = lepton + b_lepton + _neutrinos(lepton, np.asarray(events.met.px), np.asarray(events.met.py))[0]
    seen = b_hadron + first + second
    b_odds = np.where(jets[0, 0] > 0, np.where(tags > 0, 0.7 / 0.04, 0.3 / 0.96), 0.3)
    masses = _mass_weight(top, b_lepton, seen, first + second, jets[0, 0, 3] > 0, second[0] > 0)
    mean = _Mean(b_odds[roles[0]] * b_odds[roles[1]] * masses / _mass(top + seen + photon) ** 4)

    # Where a parton is lost, the hadronic top gets its mass back at the same rapidity.
    stretch = np.sqrt((M_TOP**2 + seen[1] ** 2 + seen[2] ** 2) / (seen[0] ** 2 - seen[3] ** 2))
    other = np.stack([seen[0] * stretch, seen[1], seen[2], seen[3] * stretch])
    pair = top + other
    a, b = _decay_direction(lepton, top, pair), _hadronic_analyser(first, second, seen, other, pair)
    moving, light = _at_rest(top, pair), _at_rest(photon, pair)
    k, g = _unit(moving[1:]), _unit(light[1:])
    even = {
        "speed": np.sqrt(_dot(moving[1:], moving[1:])) / moving[0],
        "log_energy": np.log(light[0]),
        "log_g_top": np.log(_minkowski(top, photon)),
        "log_g_other": np.log(_minkowski(other, photon)),
        **{"kg": _dot(k, g), "kz_kz": k[2] ** 2, "gz_gz": g[2] ** 2, "kz_gz": k[2] * g[2], "ab": _dot(a, b)},
    }
    quantities = even | _spin_correlations(a, b, k, g)
    return {"certainty": mean.certainty} | {name: mean(value) for name, value in quantities.items()}


def _mass_weight(top: Array, b_lepton: Array, seen: Array, light: Array, complete: Array, both: Array) -> Array:
    """How well an assignment fits the top and W masses. With three jets, the lost one is not the leptonic top's."""
    leptonic = (b_lepton[0] > 0) * _peak(_mass(top), M_TOP, np.where(complete, 16, 28))
    hadronic = np.where(
        complete, _peak(_mass(seen) - _mass(light), M_TOP - M_W, 14), 1 / (1 + (_mass(seen) / 160) ** 10)
    )
    return leptonic * hadronic * np.where(both, _peak(_mass(light), M_W, 9), 0.012)


def _hadronic_analyser(first: Array, second: Array, seen: Array, top: Array, pair: Array) -> Array:
    """The light jets' directions, each weighted by x (1 - x), the spectrum of the down-type quark."""
    x1 = 2 * _minkowski(first, top) / M_TOP**2
    x2 = np.where(second[0] > 0, 2 * _minkowski(second, top) / M_TOP**2, np.clip(1 + (M_W / M_TOP) ** 2 - x1, 0.2, 1))
    p1, p2 = (np.maximum(x * (1 - x), 0.01) for x in (x1, x2))
    u1, u2 = (_decay_direction(jet, top, pair) for jet in (first, np.where(second[0] > 0, second, top - seen)))
    return (p1 * u1 + p2 * u2) / (p1 + p2)


def _spin_correlations(a: Array, b: Array, k: Array, g: Array) -> dict[str, Array]:
    """x_v is (a x b) . v, and s_uv_w is (a . n)(b . w) + (a . w)(b . n) with n = u x v.

    What follows a double underscore are factors: scalar products, such as kz = k . z.
    """

    def symmetric(normal: Array, axis: Array) -> Array:
        return _dot(a, normal) * _dot(b, axis) + _dot(a, axis) * _dot(b, normal)

    kz, gz, x = k[2], g[2], _cross(a, b)
    s_gz_z, s_kz_k, triple = symmetric(_cross(g, BEAM), BEAM), symmetric(_cross(k, BEAM), k), _cross(k, g)[2] * kz
    return {
        **{"x_k": _dot(x, k), "x_k__kz_kz": _dot(x, k) * kz**2, "x_z__kz": x[2] * kz},
        **{"x_g__kg": _dot(x, g) * _dot(k, g), "x_g__kz_gz": _dot(x, g) * kz * gz},
        **{"s_gz_z": s_gz_z, "s_gz_z__kz_kz": s_gz_z * kz**2, "s_kz_k__gz": s_kz_k * gz, "s_kz_k__kz": s_kz_k * kz},
        "s_kg_k": symmetric(_cross(k, g), k),
        "triple__ab": triple * _dot(a, b),
        "triple__ak_bk": triple * _dot(a, k) * _dot(b, k),
    }


class _Mean:
    """The mean over hypotheses, with these weights."""

    def __init__(self, weight: Array) -> None:
        self.weight = weight / weight.sum(axis=(0, 1))
        self.certainty = self(self.weight)

    def __call__(self, value: Array) -> Array:
        return (self.weight * value).sum(axis=(0, 1))


def _neutrinos(lepton: Array, px: Array, py: Array) -> tuple[Array, Array]:
    """Both solutions of m(l, nu) = m_W, and the factor by which the missing momentum had to shrink to have one."""
    pt2 = lepton[1] ** 2 + lepton[2] ** 2
    missing, along = np.hypot(px, py), lepton[1] * px + lepton[2] * py
    shrink = M_W**2 / np.maximum(2 * (np.sqrt(pt2) * missing - along), M_W**2)
    # The discriminant is mu^2 - (pT missing)^2. Its smaller factor is written so that it is exactly 0 after shrinking.
    mu, room = M_W**2 / 2 + shrink * along, np.maximum(M_W**2 / 2 + along - np.sqrt(pt2) * missing, 0)
    root = np.array([-1, 1])[:, None, None] * np.sqrt(room * (mu + np.sqrt(pt2) * shrink * missing))
    pz = (mu * lepton[3] + root * lepton[0]) / pt2
    return np.stack(np.broadcast_arrays(np.hypot(shrink * missing, pz), shrink * px, shrink * py, pz)), shrink


def _padded(values: Any, count: int) -> Array:
    """(count, events), with zeros for absent objects."""
    return ak.to_numpy(ak.fill_none(ak.pad_none(values, count, clip=True), 0)).astype(np.float64).T


def _momenta(objects: Any, count: int) -> Array:
    """The leading objects as massless four-vectors (4, count, events)."""
    momentum = np.stack([_padded(component, count) for component in (objects.px, objects.py, objects.pz)])
    return np.concatenate([np.sqrt(_dot(momentum, momentum))[None], momentum])


def _peak(mass: Array, centre: float, width: Array | float) -> Array:
    """Student's t with four degrees of freedom."""
    return (1 + ((mass - centre) / width) ** 2 / 4) ** -2.5 / width


def _decay_direction(particle: Array, parent: Array, frame: Array) -> Array:
    """The direction in the parent's rest frame, reached by way of `frame`."""
    return _unit(_at_rest(_at_rest(particle, frame), _at_rest(parent, frame))[1:])


def _at_rest(p: Array, frame: Array) -> Array:
    mass = _mass(frame)
    energy = _minkowski(p, frame) / mass
    return np.concatenate([energy[None], p[1:] - frame[1:] * (p[0] + energy) / (frame[0] + mass)])


def _minkowski(p: Array, q: Array) -> Array:
    return p[0] * q[0] - _dot(p[1:], q[1:])


def _mass(p: Array) -> Array:
    return np.sqrt(np.maximum(_minkowski(p, p), 1e-6))


def _dot(u: Array, v: Array) -> Array:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


def _cross(u: Array, v: Array) -> Array:
    return np.stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]])


def _unit(v: Array) -> Array:
    return v / np.sqrt(_dot(v, v) + 1e-12)
