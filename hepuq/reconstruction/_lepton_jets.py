"""Top pairs in which one W decays to a lepton and the other to quarks.

For each assignment of the jets, those of the hadronic top are rescaled toward the masses of the W and the top. The
leptonic top lies on an ellipse, whose points are weighted by how well they balance the rest. Quantities are means over
all assignments and points.
"""

from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np

from hepuq.reconstruction._arrays import Array, indicator
from hepuq.reconstruction._constants import M_TOP, M_W
from hepuq.reconstruction._event import Detector, Event, Found, Particles, in_chunks
from hepuq.reconstruction._fusion.fused import fused
from hepuq.reconstruction._hypotheses import Assignments, by_role, peak, shares
from hepuq.reconstruction._top_pair import MOST_JETS, TopPair, decay_odds, light_enough, tag_odds
from hepuq.reconstruction._two_neutrinos import Ellipse
from hepuq.reconstruction._vectors import Momentum

FITTED_SPREAD, LOST_SPREAD = 4.0, 20.0
"""In GeV: the error of the hadronic top's px after the fit, and the typical px of a parton that is lost."""
LOST_B = 0.75
"""The odds of losing the hadronic top's b quark, against losing a light quark of typical energy."""
FLOOR = 1e-12
CHUNK = 4800


def semileptonic_tops(event: Event, *, points: int = 12, momenta: bool = True) -> Found:
    """Reconstruct a top pair from the leading lepton, up to five jets and the missing momentum.

    An event is solved if it has three jets or more, of which one is light enough with the lepton for a top. With three,
    one parton of the hadronic top is taken to be lost. `points` directions of the neutrino are tried.
    """
    jets = min(max(len(event.given_jets), 4), MOST_JETS)
    return in_chunks(partial(_tops, jets=jets, points=points, momenta=momenta), event, CHUNK, points)


@dataclass(frozen=True)
class _Hadronic:
    """The partons of the hadronic top. The b quark or the second light one may be lost, and is then 0."""

    b: Momentum
    first: Momentum
    second: Momentum

    @fused
    def fitted(self, detector: Detector) -> tuple["_Hadronic", Array]:
        """After one step of a fit in the logarithms of the energies, and the likelihood of the W and top masses."""
        b, first, second = self.b * detector.b_scale(self.b.pt), self.first, self.second
        vb, v1, v2 = (detector.jet_resolution(jet.pt) ** 2 for jet in (b, first, second))
        has_w, has_b = second.energy > 0, b.energy > 0
        w_gap, w_variance = np.log(M_W**2 / (abs(2 * first.dot(second)) + 1)) * indicator(has_w), v1 + v2 + 0.06**2
        first, second = first * np.exp(w_gap * v1 / w_variance), second * np.exp(w_gap * v2 / w_variance)
        # The shares of m_t^2 - m_W^2 that the b quark makes with each light one. They should add up to 1.
        x1, x2 = (abs(b.dot(jet)) * (2 / (M_TOP**2 - M_W**2)) for jet in (first, second))
        x = x1 + x2 + 1e-4
        top_gap, top_variance = (
            -np.log(x) * indicator(has_w & has_b),
            vb + ((x1 - x2) / x) ** 2 * v1 * v2 / w_variance + 0.04**2,
        )
        w_fit, top_fit = (
            peak(gap * gap / var) / np.sqrt(var) for gap, var in ((w_gap, w_variance), (top_gap, top_variance))
        )
        lost_light = 4 * (x * (1 - x)).clip(0, 1) + 0.3 * peak(4 * x * x)
        likelihood = np.where(has_w, w_fit * np.where(has_b, top_fit, LOST_B), lost_light)
        return _Hadronic(b * np.exp(top_gap * vb / top_variance), first, second), likelihood

    def picked(self, assignments: Assignments) -> "_Hadronic":
        return _Hadronic(*map(assignments.momentum, (self.b, self.first, self.second)))

    @property
    def sum(self) -> Momentum:
        return self.b + self.first + self.second

    @property
    def lost(self) -> Array:
        return indicator(self.b.energy * self.second.energy <= 0)

    @fused
    def top(self, gap_x: Array, gap_y: Array) -> Momentum:
        """Half of what imbalance is left goes to a lost parton. The top gets its mass back at the same rapidity."""
        seen, share = self.sum, self.lost * 0.5
        px, py = seen.px + gap_x * share, seen.py + gap_y * share
        stretch = np.sqrt((M_TOP**2 + px * px + py * py) / (abs(seen.energy**2 - seen.pz**2) + 1e-6))
        return Momentum(seen.energy * stretch, px, py, seen.pz * stretch)

    @fused
    def analysers(self, top: Momentum) -> tuple[list[tuple[Array, Momentum]], Array]:
        """The light quarks with their probabilities to be the down-type one, and the decay's squared matrix element.

        That is x (1 - x), where x is twice that quark's energy in the top's frame over the top's mass.
        """
        absent = indicator(self.second.energy <= 0)
        x1, x2 = (jet.dot(top) * (2 / M_TOP**2) for jet in (self.first, self.second))
        x2 = x2 + absent * (1 + (M_W / M_TOP) ** 2 - x1).clip(0.2, 1)
        p1, p2 = ((x * (1 - x)).clip(0.01, 1) for x in (x1, x2))
        second = (self.second + (top - self.sum) * absent).with_mass(0.0)
        return [(p1 / (p1 + p2), self.first), (p2 / (p1 + p2), second)], p1 + p2


def _tops(event: Event, jets: int, points: int, momenta: bool) -> Found:
    leptons, candidates, detector = event.leptons.leading(1), event.given_jets.leading(jets), event.detector
    roles = by_role(each for each in permutations(range(jets), 4) if each[2] < each[3])
    own, measured = candidates.massless[roles[0]], _Hadronic(*(candidates.massless[role] for role in roles[1:]))
    fitted, likelihood = measured.fitted(detector)
    prior = _odds(candidates, roles) * likelihood * leptons.present
    assignments = Assignments(prior, prior * light_enough(leptons.massless, candidates.massless)[roles[0]])
    lepton, jet, hadronic = (
        assignments.momentum(leptons.massless[0]),
        assignments.momentum(own),
        fitted.picked(assignments),
    )

    # What the fit adds to the jets comes out of the missing momentum.
    seen, (missing_x, missing_y) = lepton + jet + assignments.momentum(measured.sum - fitted.sum), event.missing
    px, py = seen.px + assignments.pick(missing_x), seen.py + assignments.pick(missing_y)
    variance = detector.recoil_resolution**2 + FITTED_SPREAD**2 + hadronic.lost * LOST_SPREAD**2
    leptonic, scale, density = _leptonic(lepton, jet, px, py, variance, detector, points)
    other = hadronic.top(px - leptonic.px, py - leptonic.py)
    mixture, decay = hadronic.analysers(other)
    posterior, even, odd = TopPair(leptonic, other, lepton, mixture).weighed(event, assignments, density * decay, FLOOR)
    even |= {f"b_probability_{index}": value for index, value in enumerate(posterior.taken(roles[:2], jets))}
    if not momenta:
        return Found(posterior.solved, even, odd)
    partons = measured.picked(assignments)
    found = {
        "leptonic_top": posterior.at_best(leptonic).with_mass(M_TOP),
        "hadronic_top": posterior.at_best(other).with_mass(M_TOP),
        "leptonic_b": posterior.at_best(jet),
        "hadronic_b": posterior.at_best(partons.b),
        "hadronic_w": posterior.at_best((partons.first + partons.second) * indicator(partons.second.energy > 0)),
        "neutrino": posterior.at_best(leptonic - lepton - jet * scale).with_mass(0.0),
    }
    return Found(posterior.solved, even, odd, momenta=found)


def _odds(jets: Particles, roles: list[list[int]]) -> Array:
    """Of each assignment, from pT and tags. An absent fourth jet stands for a parton of the hadronic top."""
    fourth = np.array([index == 3 for index in range(len(jets))], float)[:, None]
    light = decay_odds(jets) + fourth * (1 - jets.present)
    heavy = light * tag_odds(jets)
    return shares((heavy * jets.present)[roles[0]] * heavy[roles[1]] * light[roles[2]] * light[roles[3]])


@fused
def _leptonic(
    lepton: Momentum, jet: Momentum, px: Array, py: Array, variance: Array, detector: Detector, points: int
) -> tuple[Momentum, Array, Array]:
    """Tops (2, points / 2, ...) around the ellipse, the scale of the jet at which each comes closest to (px, py), and
    its density. The top is taken as linear in the jet's pull, which is then integrated in closed form.
    """
    half = (points + 1) // 2
    angle = np.pi * (np.arange(half) + 0.5) / half
    cos, sin = np.cos(angle)[:, None], np.array([np.sin(angle), -np.sin(angle)], float)[:, :, None]
    resolution, scale = detector.jet_resolution(jet.pt), detector.b_scale(jet.pt)
    low, high = (
        Ellipse.of(lepton, jet, scale * np.exp(-resolution)),
        Ellipse.of(lepton, jet, scale * np.exp(resolution)),
    )
    start, end = low.at(cos, sin), high.at(cos, sin)
    middle, along = (start + end) * 0.5, (end - start) * 0.5
    variance = variance + (low.radius * (1 / half)) ** 2  # for the gaps between the points
    gap_x, gap_y = px - middle.px, py - middle.py
    spread, overlap = variance + along.px**2 + along.py**2, gap_x * along.px + gap_y * along.py
    pull = overlap / spread
    balance = peak((gap_x * gap_x + gap_y * gap_y - overlap * pull) / variance) / np.sqrt(variance * spread)
    pull = pull.clip(-2, 2)
    density = (low.density + high.density) * balance * (1 / half)
    return (middle + along * pull).with_mass(M_TOP), scale * np.exp(resolution * pull), density
