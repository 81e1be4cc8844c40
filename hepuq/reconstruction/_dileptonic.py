"""Top pairs in which both W bosons decay to leptons.

Two neutrinos escape, any jet may belong to either lepton, and jet energies are uncertain. For each assignment of the
jets, and for a fixed set of jet energies and recoils within the resolution, the masses leave up to four solutions. Each
is weighted by the rate at which the Standard Model gives it, and quantities are means over them all.
"""

from functools import partial
from itertools import permutations

import numpy as np

from hepuq.reconstruction._arrays import Array, indicator
from hepuq.reconstruction._constants import M_TOP
from hepuq.reconstruction._event import Detector, Event, Found, Particles, in_chunks
from hepuq.reconstruction._fusion.fused import fused
from hepuq.reconstruction._hypotheses import Assignments, Posterior, by_role, pulls, shares, steps
from hepuq.reconstruction._top_pair import MOST_JETS, TopPair, decay_odds, light_enough, tag_odds
from hepuq.reconstruction._two_neutrinos import Ellipse, crossings
from hepuq.reconstruction._vectors import Momentum

NEAR_MISS, FLATTEST = 8.0, 4000.0
"""Ellipses that miss each other by about this many GeV still count, and no Jacobian counts as below this many GeV^2.
Both stand in for the points in between those that are tried."""
TILT = 1.001
"""Stored rapidities are rounded, so a lepton and a jet often have the same. This keeps their ellipse from edge-on."""
FLOOR = 1e-3
"""About 1/30,000 of the summed weight of a typical event."""
CHUNK = 8400

_SIDES = ("top", "antitop"), ("b", "antib"), ("lepton_plus", "lepton_minus"), ("neutrino", "antineutrino")


def dileptonic_tops(event: Event, *, points: int | None = None, momenta: bool = True) -> Found:
    """Reconstruct a top pair from the two leading leptons, up to five jets and the missing momentum.

    An event is solved if those leptons have opposite charges, and two jets are light enough with them for two tops.
    `points` sets of jet energies are tried: the time grows with their number, and what is lost falls as its inverse.
    The default is 24, or 12 for events without a shower, whose resolution is better.
    """
    points = (24 if event.detector.recoil else 12) if points is None else points
    jets = min(max(len(event.given_jets), 2), MOST_JETS)
    method = partial(_tops, jets=jets, points=points, momenta=momenta)
    return in_chunks(method, event, CHUNK // (1 if jets == 2 else 2), points)


def _tops(event: Event, jets: int, points: int, momenta: bool) -> Found:
    leptons, candidates, detector = event.leptons.leading(2), event.given_jets.leading(jets), event.detector
    roles = by_role(permutations(range(jets), 2))
    assignments = _assignments(leptons, candidates, roles)
    lepton = [assignments.momentum(leptons.massless[side]) for side in range(2)]
    jet = [assignments.momentum(candidates.massless[role]) for role in roles]
    missing = [assignments.pick(component) for component in event.missing]
    tops, scale, density = _solutions(lepton, jet, missing, list(pulls(points)), detector, points)
    pair = TopPair(tops[0], tops[1], lepton[0], [(1.0, lepton[1])])
    posterior, even, odd = pair.weighed(event, assignments, density, FLOOR)
    if jets > 2:
        even |= {f"b_probability_{index}": value for index, value in enumerate(posterior.taken(roles, jets))}
    sides = zip(tops, lepton, jet, scale, strict=True)
    found = _by_charge(leptons.charge[0], *(_side(posterior, *side) for side in sides)) if momenta else {}
    return Found(posterior.solved, even, odd, momenta=found)


@fused
def _solutions(
    lepton: list[Momentum],
    jet: list[Momentum],
    missing: list[Array],
    pull: list[Array],
    detector: Detector,
    points: int,
) -> tuple[list[Momentum], list[Array], Array]:
    """Both tops and the scales of their jets, at each point and solution, and the density of their decays there."""
    tilted = [jet[0], Momentum.massless(jet[1].px, jet[1].py, jet[1].pz * TILT)]
    scale = [detector.b_scale(b.pt) * np.exp(detector.jet_resolution(b.pt) * pull[side]) for side, b in enumerate(jet)]
    first, second = (Ellipse.of(*parts) for parts in zip(lepton, tilted, scale, strict=True))
    # A jet's error is also in the missing momentum, so it cancels in the pair's.
    seen = lepton[0] + lepton[1] + jet[0] + jet[1]
    step_x, step_y = steps(lepton[0], lepton[1] + jet[0] * 2 + jet[1] * 3, pull[2], pull[3])
    px = seen.px + missing[0] + detector.recoil_resolution * step_x
    py = seen.py + missing[1] + detector.recoil_resolution * step_y
    tops = crossings(first, second, px, py)

    miss = 1 + tops.miss2 * (0.5 / NEAR_MISS**2)
    decays = first.density * second.density * (scale[0] * scale[1]) ** 2 * (1e-4 / points)
    density = decays * tops.trust / (miss * miss * np.sqrt(tops.slope * tops.slope + FLATTEST**2))
    return [tops.first, tops.second], scale, density


def _assignments(leptons: Particles, jets: Particles, roles: list[list[int]]) -> Assignments:
    odds = decay_odds(jets) * tag_odds(jets)
    prior = shares(odds[roles[0]] * odds[roles[1]]) * indicator(leptons.charge[0] * leptons.charge[1] < 0)
    light = light_enough(leptons.massless[:, None], jets.massless)
    return Assignments(prior, prior * light[0][roles[0]] * light[1][roles[1]])


def _side(posterior: Posterior, top: Momentum, lepton: Momentum, jet: Momentum, scale: Array) -> list[Momentum]:
    """The particles of the most probable assignment. The top and the neutrino are means, put on their mass shells."""
    neutrino = posterior.at_best(top - lepton - jet * scale).with_mass(0.0)
    return [posterior.at_best(top).with_mass(M_TOP), posterior.at_best(jet), posterior.at_best(lepton), neutrino]


def _by_charge(charge: Array, first: list[Momentum], second: list[Momentum]) -> dict[str, Momentum]:
    plus, minus = indicator(charge > 0), indicator(charge < 0)
    found: dict[str, Momentum] = {}
    for (particle, antiparticle), one, other in zip(_SIDES, first, second, strict=True):
        found |= {particle: one * plus + other * minus, antiparticle: one * minus + other * plus}
    return found
