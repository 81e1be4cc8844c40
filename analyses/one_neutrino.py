"""Reconstruction of final states with one leptonic W: WZ and semileptonic ttgamma.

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

Array = NDArray[Any]  # currents are complex

M_W, M_Z, M_TOP, SQRT_S = 80.387, 91.1876, 172.76, 13000.0
G_WEAK = 0.6530
BEAM = np.array([0.0, 0.0, 1.0])[:, None, None, None]


def wz(events: Any) -> dict[str, Array]:
    """The hook for three leptons `lep` with a total charge of +1 or -1, and `met`."""
    return _wz(events.lep, np.asarray(events.met.px), np.asarray(events.met.py))


def wz_without_jets(events: Any) -> dict[str, Array]:
    """As `wz`, but the neutrino balances the leptons. Where nothing else recoils, that is sharper than `met`."""
    _, px, py, _ = _momenta(events.lep, 3).sum(axis=1)
    return _wz(events.lep, -px, -py)


def _wz(leptons: Any, missing_px: Array, missing_py: Array) -> dict[str, Array]:
    """The kinematics of the boson pair, the azimuths of the decays, and a matrix-element estimate of w_lin / w_sm.

    The azimuths are those of the W's lepton and of the Z's lepton with the same charge, about each boson's direction
    and from the scattering plane (Panico, Riva and Wulzer, arXiv:1708.07823).
    """
    charge = _padded(leptons.charge, 3)
    order = np.argsort(charge != charge.sum(0), axis=0, kind="stable")  # the two of like charge first
    momenta = np.take_along_axis(_momenta(leptons, 3), order[None], axis=1)
    flavour = np.take_along_axis(np.abs(_padded(leptons.pdgId, 3)), order, axis=0)
    from_w, from_z, opposite = (momenta[:, None, choice] for choice in ([0, 1], [1, 0], [2, 2]))
    neutrino, shrink = _neutrinos(from_w, missing_px, missing_py)
    boson_w, boson_z = from_w + neutrino, from_z + opposite
    pair = boson_w + boson_z
    x1, x2 = (np.minimum((pair[0] + sign * pair[3]) / SQRT_S, 0.9) for sign in (1, -1))
    fit = ((flavour[[1, 0]] == flavour[2]) + 1e-9) / ((_mass(boson_z) - M_Z) ** 2 + 4) * shrink**8 / _mass(pair) ** 4
    k = _unit(_at_rest(boson_z, pair)[1:])
    quantities = {
        "log_mass": np.log(_mass(pair)),
        "log_pt": np.log1p(np.hypot(boson_z[1], boson_z[2])),
        "cos2": k[2] ** 2,
        "cos_forward": k[2] * pair[3] / pair[0],
        "sin2phi_w": _sin2phi(_decay_direction(from_w, boson_w, pair), -k),
        "sin2phi_z": _sin2phi(_decay_direction(from_z, boson_z, pair), k),
    }
    decays = [_at_rest(p, pair) for p in (from_w, neutrino, from_z, opposite)]
    estimate = _interference(decays, np.sign(charge.sum(0)), fit, x1, x2)
    return _means(fit * ((1 - x1) * (1 - x2)) ** 4, quantities) | estimate


def _sin2phi(direction: Array, axis: Array) -> Array:
    normal = _unit(_cross(BEAM, axis))
    sin, cos = _dot(direction, normal), _dot(direction, _cross(normal, axis))
    return 2 * sin * cos / (sin**2 + cos**2 + 1e-12)


def _interference(decays: list[Array], charge: Array, fit: Array, x1: Array, x2: Array) -> dict[str, Array]:
    """asinh(10 w_lin / w_sm) from the tree-level matrix element, summed over the hypotheses and both beam directions.

    A W- event is taken as the CP image of a W+ event, in which the valence quark has become the antiquark. So the
    result has a part `interference` that is odd under CP and the mirror, and a part `interference_valence` that is
    odd under the mirror alone. Their sum is the estimate.
    """
    decays = [np.concatenate([p[:1], p[1:] * charge]) for p in decays]
    energy = np.sum([p[0] for p in decays], axis=0) / 2
    along = np.concatenate([energy[None], BEAM * energy * charge])
    against = np.concatenate([along[:1], -along[1:]])
    first, second = _wz_matrix_element(along, against, *decays), _wz_matrix_element(against, along, *decays)
    # Rough parton densities, as quark over antiquark: only their ratio between the two beams matters much.
    excess1, excess2 = (1 + 11.5 * x**0.8 / (1 - x) ** 4.5 for x in (x1, x2))
    weight = fit * (x1 * x2) ** -0.3 * ((1 - x1) * (1 - x2)) ** 9
    sums = [(weight * (a * excess1 + b * excess2)).sum(axis=(1, 2)) for a, b in ((first, second), (second, first))]
    plus, minus = (charge * np.arcsinh(10 * linear / sm) for sm, linear in sums)
    return {"interference": (plus + minus) / 2, "interference_valence": charge * (plus - minus) / 2}


def _wz_matrix_element(up: Array, down: Array, lepton: Array, neutrino: Array, plus: Array, minus: Array) -> Array:
    """|M|^2 of u dbar -> W+ Z -> l+ nu l+ l-, and its term linear in cWtil (in TeV^-2), up to a common factor."""
    sin2 = 1 - (M_W / M_Z) ** 2
    w, z, total = lepton + neutrino, plus + minus, up + down
    quarks, j_w, j_left = _current(down, up), _current(neutrino, lepton), _current(minus, plus)
    propagator = 1 / (_minkowski(total, total) - M_W**2)
    terms = np.zeros((2, *propagator.shape))
    for j_z, coupling in ((j_left, sin2 - 0.5), (j_left.conj(), sin2)):
        vertex = _minkowski(j_w, j_z) * (w - z) + 2 * j_z * _minkowski(z, j_w) - 2 * j_w * _minkowski(w, j_z)
        amplitude = (
            (sin2 / 3 - 0.5) * _quark_line(quarks, j_z, up - w, j_w)
            + (0.5 - 2 * sin2 / 3) * _quark_line(quarks, j_w, up - z, j_z)
            - (1 - sin2) * _minkowski(quarks, vertex) * propagator
        )
        # The operator couples three fields of one helicity, through the triple product of their E +- iB.
        fields = [[_field(p, j, sign) for p, j in ((total, quarks), (w, j_w), (z, j_z))] for sign in (1, -1)]
        new = sum(_dot(a, _cross(b, c)) for a, b, c in fields) * propagator * 6e-6 * (1 - sin2) / G_WEAK
        terms += coupling**2 * np.stack([np.abs(amplitude) ** 2, (amplitude.conj() * new).real])
    return terms


def _current(outgoing: Array, incoming: Array) -> Array:
    """The left-handed current between massless fermions. Spinors are quantised along x, away from the beams."""
    roots = [np.sqrt(p[0] + p[1] + 1e-12) for p in (outgoing, incoming)]
    a0, a1 = -(outgoing[2] + 1j * outgoing[3]) / roots[0], roots[0]
    b0, b1 = -(incoming[2] - 1j * incoming[3]) / roots[1], roots[1]
    return np.stack([a0 * b0 + a1 * b1, a1 * b1 - a0 * b0, -a0 * b1 - a1 * b0, 1j * (a0 * b1 - a1 * b0)])


def _quark_line(j: Array, a: Array, q: Array, b: Array) -> Array:
    """a-slash q-slash b-slash / q^2 between the spinors of the current j, by the Chisholm identity."""
    qb, ja = _cross(q[1:], b[1:]), _cross(j[1:], a[1:])
    epsilon = _dot(j[0] * a[1:] - a[0] * j[1:], qb) + _dot(q[0] * b[1:] - b[0] * q[1:], ja)
    products = _minkowski(a, q) * _minkowski(j, b) + _minkowski(q, b) * _minkowski(j, a)
    return (products - _minkowski(a, b) * _minkowski(j, q) - 1j * epsilon) / _minkowski(q, q)


def _field(p: Array, j: Array, sign: int) -> Array:
    return p[0] * j[1:] - j[0] * p[1:] + sign * 1j * _cross(p[1:], j[1:])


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
    weight = b_odds[roles[0]] * b_odds[roles[1]] * masses / _mass(top + seen + photon) ** 4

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
    return _means(weight, even | _spin_correlations(a, b, k, g))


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


def _means(weight: Array, quantities: dict[str, Array]) -> dict[str, Array]:
    """The means over the hypotheses. `certainty` is 1 when a single one has all the weight."""
    share = weight / weight.sum(axis=(0, 1))
    return {name: (share * value).sum(axis=(0, 1)) for name, value in {"certainty": share, **quantities}.items()}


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
