"""A W or a Z boson that decays to leptons, with a second boson or anything else that recoils against it.

Quantities are means over the assignments of the leptons and, with a W, over both neutrino solutions and the resolution
of the missing momentum. Most are products of spherical harmonics of the decays: a basis for the correlations of two
spin-1 particles, and so for the interference of any coupling.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product

import numpy as np

from hepuq.reconstruction._arrays import TINY, Array, asinh, indicator
from hepuq.reconstruction._boson_spin import squared_amplitudes
from hepuq.reconstruction._bosons import Pairs, smeared_neutrinos
from hepuq.reconstruction._constants import momentum_fractions
from hepuq.reconstruction._event import Detector, Event, Found, in_chunks
from hepuq.reconstruction._fusion.fused import fused
from hepuq.reconstruction._hypotheses import Assignments, Posterior, likeliest, pulls, shares, steps
from hepuq.reconstruction._vectors import DecayAngles, Momentum, Vector

CHUNK = 8000
W_SPREAD = 3.0
"""The full width of the W's peak in GeV, with the errors that the points leave out."""
FLOOR = 1e-30


@dataclass(frozen=True)
class _Harmonic:
    name: str
    value: Array
    mirror_odd: bool = False
    beam_odd: bool = False
    linear: bool = False
    """Whether the two daughters give it opposite signs."""


def _harmonics(prefix: str, d: Vector) -> list[_Harmonic]:
    return [
        _Harmonic(f"{prefix}_rn", d.x * d.y, mirror_odd=True),
        _Harmonic(f"{prefix}_n", d.y, mirror_odd=True, beam_odd=True, linear=True),
        _Harmonic(f"{prefix}_nk", d.y * d.z, mirror_odd=True, beam_odd=True),
        _Harmonic(f"{prefix}_k", d.z, linear=True),
        _Harmonic(f"{prefix}_kk", d.z * d.z - 1 / 3),
        _Harmonic(f"{prefix}_rr", d.x * d.x - d.y * d.y),
        _Harmonic(f"{prefix}_r", d.x, beam_odd=True, linear=True),
        _Harmonic(f"{prefix}_rk", d.x * d.z, beam_odd=True),
    ]


def _basis(angles: DecayAngles, cos: Array, boost: Array) -> Iterator[_Harmonic]:
    """What beam exchange reverses is multiplied by the scattering angle's cosine, or by the system's speed."""
    first, second = _harmonics("a", angles.a), [] if angles.b is None else _harmonics("b", angles.b)
    for one in first + second:
        factors = {"_cos": cos, "_boost": boost} if one.beam_odd else {"": 1.0, "_cos_boost": cos * boost}
        for suffix, factor in list(factors.items())[: 2 if one.mirror_odd else 1]:
            yield _Harmonic(one.name + suffix, one.value * factor, one.mirror_odd, linear=one.linear)
    for one, other in product(first, second):
        if one.mirror_odd != other.mirror_odd:
            value, name, linear = one.value * other.value, f"{one.name}_{other.name}", one.linear != other.linear
            if one.beam_odd != other.beam_odd:
                value, name = value * cos, f"{name}_cos"
            yield _Harmonic(name, value, True, linear=linear)


def _described(angles: DecayAngles, posterior: Posterior, *, by_charge: bool) -> Found:
    """With `by_charge` the daughters are the positive ones, which CP turns into their sisters."""
    cos, boost = angles.first.vector.unit().z, angles.system.pz / (angles.system.energy + TINY)
    even = {
        "log_mass": np.log(angles.system.mass + 1),
        "log_pt": np.log(angles.second.pt + 1),
        "cos2": cos * cos,
        "cos_boost": cos * boost,
        "boost2": boost * boost,
    }
    decays = {"a": angles.a} | ({} if angles.b is None else {"b": angles.b})
    odd = {f"sin2phi_{name}": 2 * d.x * d.y / (d.x * d.x + d.y * d.y + TINY) for name, d in decays.items()}
    groups: dict[tuple[bool, bool], dict[str, Array]] = {(False, False): even, (True, False): odd}
    for harmonic in _basis(angles, cos, boost):
        groups.setdefault((harmonic.mirror_odd, harmonic.linear and by_charge), {})[harmonic.name] = harmonic.value
    means = {key: posterior.means(group) for key, group in groups.items()}
    return Found(
        posterior.solved,
        even={"certainty": posterior.certainty, **means[False, False]},
        odd=means[True, False],
        mirror_odd=means.get((True, True), {}),
        cp_odd=means.get((False, True), {}),
    )


def wz(event: Event, *, points: int = 8, momenta: bool = True) -> Found:
    """Reconstruct a W and a Z from the three leading leptons and the missing momentum.

    An event is solved if two of them have opposite charges and the same flavour. The decay `a` is that of the W's
    lepton, and `b` that of the Z's lepton with the same charge.
    """
    return in_chunks(partial(_wz, points=points, momenta=momenta), event, CHUNK, points)


def _wz(event: Event, points: int, momenta: bool) -> Found:
    leptons = event.leptons.leading(3)
    pairs = Pairs.of(leptons, [(1, 2), (0, 2), (0, 1)])
    prior = shares(pairs.like_z() * leptons.present)
    assignments = Assignments(prior, prior**0.7)  # the W's transverse mass may yet favour a poorer Z
    sign = assignments.pick(pairs.charge * leptons.charge)
    decay = assignments.momentum(pairs.lepton), sign
    lepton, z = assignments.momentum(leptons.massless), assignments.momentum(pairs.boson)
    return _with_w(event, assignments, lepton, z, decay, leptons.charge.sum(0), points, "z" if momenta else None)


def w_and_other(event: Event, *, points: int = 8, momenta: bool = True) -> Found:
    """Reconstruct a W from the leading lepton and the missing momentum, beside `event.others`.

    An event is solved if it has both. The hypotheses are weighted as if the other were a photon.
    """
    return in_chunks(partial(_w_and_other, points=points, momenta=momenta), event, CHUNK, points)


def _w_and_other(event: Event, points: int, momenta: bool) -> Found:
    leptons = event.leptons.leading(1)
    prior = leptons.present * indicator(event.given_others.energy > 0)
    assignments = Assignments(prior, prior)
    lepton, other = assignments.momentum(leptons.massless), assignments.momentum(event.given_others)
    return _with_w(event, assignments, lepton, other, None, leptons.charge[0], points, "other" if momenta else None)


def _with_w(
    event: Event,
    assignments: Assignments,
    lepton: Momentum,
    other: Momentum,
    decay: tuple[Momentum, Array] | None,
    charge: Array,
    points: int,
    name: str | None,
) -> Found:
    """`name` is that of the other body among the four-vectors, if they are wanted."""
    missing = [assignments.pick(component) for component in event.missing]
    neutrino, angles, rates, slopes = _neutrinos(lepton, other, decay, missing, list(pulls(points)), event.detector)
    plus, minus = (assignments.sums(rate).sum(0) + FLOOR for rate in rates)
    ratios = [assignments.sums(slope).sum(0) / rate for slope, rate in zip(slopes, (plus, minus), strict=True)]
    as_plus, as_minus = (asinh(10 * ratio) for ratio in ratios)
    weight = rates[0] + rates[1]
    found = _described(angles, Posterior(assignments, weight, FLOOR), by_charge=False)
    momenta = {}
    if name is not None:
        # The mean of both solutions would not make a W, so this is the more probable one.
        posterior = Posterior(assignments, weight * likeliest(weight.sum(1))[:, None], FLOOR)
        mean, charged = posterior.at_best(neutrino).with_mass(0.0), posterior.at_best(lepton)
        momenta = {"w": charged + mean, name: posterior.at_best(other), "lepton": charged, "neutrino": mean}
    return Found(
        found.solved,
        even={**found.even, "valence": (plus - minus) / (plus + minus)},
        odd={"interference": (as_plus + as_minus) * 0.5, **found.odd},
        mirror_odd={"interference_valence": charge * (as_plus - as_minus) * 0.5},
        cp_odd={"charge": charge},
        momenta=momenta,
    )


@fused
def _neutrinos(
    lepton: Momentum,
    other: Momentum,
    decay: tuple[Momentum, Array] | None,
    missing: list[Array],
    pull: list[Array],
    detector: Detector,
) -> tuple[Momentum, DecayAngles, list[Array], list[Array]]:
    """Both solutions at each point, with their angles, and for a W+ and a W- their rates and terms linear in cWtil."""
    (px, py), (step_x, step_y) = missing, steps(lepton, other, pull[0], pull[1])
    recoil = Momentum(0.0, px + lepton.px + other.px, py + lepton.py + other.py, 0.0).pt
    resolution = np.sqrt(0.5 * detector.recoil_resolution**2 + recoil)  # jets add about sqrt(pT / GeV)
    neutrino, jacobian = smeared_neutrinos(lepton, px + resolution * step_x, py + resolution * step_y, W_SPREAD)
    angles = DecayAngles.of(lepton + neutrino, other, lepton, *(decay or ()))
    standard, linear = squared_amplitudes(angles.first, angles.second, angles.a, angles.b)

    # Rough densities of the sea, and of quarks over antiquarks in each proton. In W+ the u is the quark, in W- the d.
    x1, x2 = momentum_fractions(angles.system)
    density = jacobian * np.exp(9 * np.log((1 - x1) * (1 - x2)) - 2.3 * np.log(x1 * x2 * 1e4))
    excess = np.stack([1 + 11.5 * np.exp(0.8 * np.log(x) - 4.5 * np.log(1 - x)) for x in (x1, x2)])
    weights = density * excess, density * excess[[1, 0]]
    rates, slopes = ([(weight * term).sum(0) for weight in weights] for term in (standard, linear))
    return neutrino, angles, rates, slopes


def zz(event: Event) -> Found:
    """Reconstruct two Z bosons from the four leading leptons. The second may be far off its mass shell.

    An event is solved if they make two pairs of opposite charges and the same flavour. The decays are those of the
    positive leptons.
    """
    return in_chunks(_zz, event, CHUNK)


def _zz(event: Event) -> Found:
    leptons, choices = event.leptons.leading(4), list(combinations(range(4), 2))
    first, second = Pairs.of(leptons, choices), Pairs.of(leptons, choices[::-1])
    prior = shares(first.like_z() * (second.like_z(4.0) + 0.01 * second.allowed))
    return _without_neutrino(Assignments(prior, prior), first, second.boson, second, "second")


def z_and_other(event: Event) -> Found:
    """Reconstruct a Z from the two leading leptons, beside `event.others`.

    An event is solved if it has both. The decay is that of the positive lepton.
    """
    return in_chunks(_z_and_other, event, CHUNK)


def _z_and_other(event: Event) -> Found:
    pair = Pairs.of(event.leptons.leading(2), [(0, 1)])
    prior = pair.allowed * indicator(event.given_others.energy > 0)
    return _without_neutrino(Assignments(prior, prior), pair, event.given_others, None, "other")


def _without_neutrino(assignments: Assignments, z: Pairs, other: Momentum, decay: Pairs | None, name: str) -> Found:
    first, second, charge = assignments.momentum(z.boson), assignments.momentum(other), assignments.pick(z.charge)
    b = () if decay is None else (assignments.momentum(decay.lepton), assignments.pick(decay.charge))
    angles = DecayAngles.of(first, second, assignments.momentum(z.lepton), *b)
    posterior = Posterior(assignments, abs(charge), FLOOR)
    found = _described(replace(angles, a=angles.a * charge), posterior, by_charge=True)
    masses = posterior.means({"z_mass": first.mass, f"{name}_mass": second.mass})
    momenta = {"z": posterior.at_best(first), name: posterior.at_best(second)}
    return replace(found, even={**found.even, **masses}, momenta=momenta)
