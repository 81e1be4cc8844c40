"""What both kinds of top pair share: the weight of a hypothesis by its production, and the quantities of the spins."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepuq.reconstruction._arrays import TINY, Array
from hepuq.reconstruction._emission import interference
from hepuq.reconstruction._event import Event, Particles
from hepuq.reconstruction._fusion.fused import fused
from hepuq.reconstruction._hypotheses import Assignments, Posterior
from hepuq.reconstruction._top_spin import Spins, luminosities, squared_amplitude
from hepuq.reconstruction._vectors import Momentum, RestFrame, Vector

MOST_JETS = 5
TAG_ODDS = 25.0
"""How much more often a jet with a tag is from a b quark than one without, as a ratio of odds."""
SLOW_HYPOTHESES = 4
"""How many hypotheses of an event get the matrix element of a top pair with a boson."""

Quantities = dict[str, Array]


def decay_odds(jets: Particles) -> Array:
    """The odds that each jet is from a decay and not radiated, up to a factor. Radiation falls steeply with pT."""
    pt = jets.momentum.pt * (1 / 50)
    return pt * pt * np.sqrt(pt)


def tag_odds(jets: Particles) -> Array:
    return 1 + (TAG_ODDS - 1) * jets.label


def light_enough(lepton: Momentum, jet: Momentum) -> Array:
    """From 1 to 0, as the mass of the two passes the 153 GeV that a top's lepton and b quark can have."""
    heavy = (lepton.dot(jet) * (2 / 150**2)) ** 2
    return (1 - heavy * (1 / 2.5)).clip(0, 1) / (1 + (heavy * heavy) ** 2)


@dataclass(frozen=True)
class TopPair:
    """Hypotheses for two tops. The direction of a lepton or a down-type quark shows the spin of its top in full."""

    first: Momentum
    second: Momentum
    analyser: Momentum
    """Of the first top."""
    mixture: list[tuple[Array, Momentum]]
    """The candidates for that of the second, each with its probability."""

    def weighed(
        self, event: Event, assignments: Assignments, density: Array, floor: float
    ) -> tuple[Posterior, Quantities, Quantities]:
        """Multiply the `density` by the rate of production, and give the means of the even and the odd quantities."""
        boson = None if event.others is None else assignments.momentum(event.others)
        weight, linear, even, odd = self._produced(boson, density)
        posterior = Posterior(assignments, weight, floor)
        if boson is None:
            estimate = posterior.ratio(linear)
        else:
            estimate = posterior.mean_of_few(lambda pick: self._with_boson(event, boson, pick), SLOW_HYPOTHESES)
        fit = {"log_rate": np.log(posterior.rate * (1 / floor)), "certainty": posterior.certainty}
        even, odd = ({name: posterior.ratio(value) for name, value in group.items()} for group in (even, odd))
        return posterior, fit | even, {"interference": estimate, **odd}

    @fused
    def _produced(self, boson: Momentum | None, density: Array) -> tuple[Array, Array, Quantities, Quantities]:
        """The weight of each hypothesis, its term linear in ctGIm, and the even and odd quantities times the weight."""
        pair = self.first + self.second
        frame = RestFrame(pair)
        top = frame(self.first)
        reverse, mass = Momentum.of(top.energy, -top.vector), top.mass
        a = _direction(frame(self.analyser).at_rest(top, mass), 1.0)
        b, *rest = (_direction(frame(each).at_rest(reverse, mass), share) for share, each in self.mixture)
        b = sum(rest, b)
        spins = Spins.of(top, a, b)
        flux, quarks = luminosities(pair if boson is None else pair + boson)
        standard, linear = squared_amplitude(spins, quarks)
        even, odd = _of_the_pair(spins)
        if boson is not None:
            more = _of_the_boson(top, a, b, frame(boson))
            if not rest:  # two leptons, of which neither is special
                both = zip(more, _of_the_boson(reverse, b, a, frame(boson)), strict=True)
                more = [{name: (one[name] + other[name]) * 0.5 for name in one} for one, other in both]
            even, odd = even | more[0], odd | more[1]
        density = density * flux
        weight = density * standard
        even, odd = ({name: weight * value for name, value in group.items()} for group in (even, odd))
        return weight, density * linear, even, odd

    def _with_boson(self, event: Event, boson: Momentum, pick: Callable[[Array], Array]) -> Array:
        first, second, emitted, analyser = (each.each(pick) for each in (self.first, self.second, boson, self.analyser))
        mixture = [(pick(share), each.each(pick)) for share, each in self.mixture]
        return interference(event.boson, first, second, emitted, analyser, mixture)


def _direction(massless: Momentum, length: Array) -> Vector:
    return massless.vector * (length / np.sqrt(massless.vector.dot(massless.vector) + TINY))


def _of_the_pair(spins: Spins) -> tuple[Quantities, Quantities]:
    """spin_k and spin_r are C_rn - C_nr and C_nk - C_kn (arXiv:1508.05271), with factors that make them smooth."""
    cos2 = spins.cos * spins.cos
    even = {"beta2": spins.beta2, "cos2": cos2, "cos_ab": spins.ab, "c_kk": spins.ak * spins.bk}
    odd = {
        "spin_k": spins.cross_k,
        "spin_r": spins.cross_r,
        "spin_k_beta2": spins.cross_k * spins.beta2,
        "spin_k_cos2": spins.cross_k * cos2,
        "spin_r_beta2": spins.cross_r * spins.beta2,
    }
    return even, odd


def _of_the_boson(top: Momentum, a: Vector, b: Vector, boson: Momentum) -> list[Quantities]:
    """The even and the odd quantities of a top pair and a boson, from momenta in the pair's frame.

    k, g and z are the directions of the first top, of the boson and of the beam. x_v is (a x b) . v, and s_uv_w is
    (a . n)(b . w) + (a . w)(b . n) with n = u x v. After a double underscore come factors, such as kz for k . z.
    """

    def symmetric(normal: Vector, axis: Vector) -> Array:
        return a.dot(normal) * b.dot(axis) + a.dot(axis) * b.dot(normal)

    k, g, z = top.vector.unit(), boson.vector.unit(), Vector(0.0, 0.0, 1.0)
    kg, kz, gz, x_g = k.dot(g), k.z, g.z, a.cross(b).dot(g)
    s_gz_z, s_kz_k, triple = symmetric(g.cross(z), z), symmetric(k.cross(z), k), k.cross(g).z * kz
    even = {"log_energy": np.log(abs(boson.energy) + 1), "kg": kg, "gz_gz": gz * gz, "kz_gz": kz * gz}
    odd = {
        **{"x_g__kg": x_g * kg, "x_g__kz_gz": x_g * kz * gz, "s_gz_z": s_gz_z, "s_gz_z__kz_kz": s_gz_z * kz * kz},
        **{"s_kz_k__gz": s_kz_k * gz, "s_kz_k__kz": s_kz_k * kz, "s_kg_k": symmetric(k.cross(g), k)},
        **{"triple__ab": triple * a.dot(b), "triple__ak_bk": triple * a.dot(k) * b.dot(k)},
    }
    return [even, odd]
