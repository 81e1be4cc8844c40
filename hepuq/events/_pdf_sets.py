"""How the members of a set of weights make an uncertainty, by the PDF4LHC rules (arXiv:1510.03865, section 6)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from hepuq.core import InputError
from hepuq.events._formats.lhe import Lhe
from hepuq.events._formats.source import Source
from hepuq.expressions import Array

Combine = Literal["envelope", "hessian", "paired", "replicas"]
ONE_SIGMA = 0.6827


@dataclass(frozen=True)
class Rule:
    """The roles of the entries of a list of weights."""

    combine: Combine
    members: tuple[int, ...]
    central: int | None = None
    """The entry that the members are variations of. Without one, that is the nominal weight."""
    alpha_s: tuple[int, ...] = ()
    """The entries with a lower and a higher strong coupling."""
    confidence: float = ONE_SIGMA
    pdf_set: int = 0
    """The LHAPDF ID of the set, if it is known."""

    def deviations(self, means: Array) -> tuple[Array, Array]:
        """The matrix and the offset that make relative deviations of factors f: `f @ matrix - offset`.

        Except for an envelope, these are independent variations of one standard deviation. `means` has the average
        of each entry over the events.

        >>> factors = np.array([0.5, 0.53, 0.46])
        >>> matrix, offset = Rule("hessian", (1, 2), central=0).deviations(factors)
        >>> (factors @ matrix - offset).round(6).tolist()
        [0.06, -0.08]
        """
        entries = np.eye(len(means))
        matrix = entries[:, list(self.members)]
        centre = None if self.central is None else entries[:, self.central]
        offset = 0.0
        if self.combine == "replicas":
            centre = matrix.mean(axis=1)
            matrix = (matrix - centre[:, None]) / np.sqrt(len(self.members) - 1)
        elif self.combine == "paired":
            matrix = (matrix[:, 0::2] - matrix[:, 1::2]) / 2
        elif centre is None:
            offset = 1.0
        else:
            matrix = matrix - centre[:, None]
        sigmas = 1.0 if self.confidence == ONE_SIGMA else NormalDist().inv_cdf((1 + self.confidence) / 2)
        matrix, offsets = matrix / sigmas, np.full(matrix.shape[1], offset / sigmas)
        if self.alpha_s:
            lower, higher = self.alpha_s
            matrix = np.column_stack([matrix, (entries[:, higher] - entries[:, lower]) / 2])
            offsets = np.append(offsets, 0.0)
        return matrix / (1.0 if centre is None else means @ centre), offsets


@dataclass(frozen=True)
class _Family:
    """Sets of one build: a central member, `members` others, and perhaps two for the strong coupling."""

    ids: Sequence[int]
    combine: Combine
    members: int
    alpha_s: bool = False
    confidence: float = ONE_SIGMA


_FAMILIES = (
    _Family((10550,), "paired", 44, confidence=0.9),  # CTEQ6.6
    _Family((10800, 10900, 11000, 11100), "paired", 52, confidence=0.9),  # CT10 at NLO
    _Family((11200,), "paired", 50, confidence=0.9),  # CT10 at NNLO
    _Family((13000, 13100), "paired", 56, confidence=0.9),  # CT14
    _Family(range(14000, 14800, 100), "paired", 58, confidence=0.9),  # CT18
    _Family((21000, 21100, 21200), "paired", 40),  # MSTW2008
    _Family((21050, 21150, 21250), "paired", 40, confidence=0.9),
    _Family((25000, 25100, 25200, 25300), "paired", 50),  # MMHT2014
    _Family((27100, 27400), "paired", 64),  # MSHT20
    _Family((90000, 91000), "replicas", 100, alpha_s=True),  # PDF4LHC15
    _Family((90200, 91200), "hessian", 100, alpha_s=True),
    _Family((90400, 91400), "hessian", 30, alpha_s=True),
    _Family((90500, 91500), "replicas", 100),
    _Family((90700, 91700), "hessian", 100),
    _Family((90900, 91900), "hessian", 30),
    _Family((93300,), "hessian", 40, alpha_s=True),  # PDF4LHC21
    _Family(range(229000, 247600, 200), "replicas", 100),  # NNPDF2.3
    _Family(range(260000, 285600, 200), "replicas", 100),  # NNPDF3.0
    _Family(range(292000, 292800, 200), "replicas", 100, alpha_s=True),
    _Family((303000, 303200), "hessian", 100),
    _Family((303400, 303600, 315000, 315200, 316200, 320500, 320900), "replicas", 100),  # NNPDF3.1
    _Family((304200, 304400, 325500), "hessian", 100),
    _Family((305800, 306000, 325300), "hessian", 100, alpha_s=True),
    _Family((331100, 331700), "replicas", 100),  # NNPDF4.0
    _Family((331500,), "hessian", 50),
)


def pdf_ids(source: Source, factors: str | Sequence[str]) -> tuple[int, ...]:
    """The LHAPDF ID of each weight, where a NanoAOD branch's title or an LHE header gives them all."""
    if isinstance(factors, str):
        title = source.title(factors) if factors in source.names else ""
        span = re.search(r"LHA IDs (\d+) - (\d+)", title)
        return tuple(range(int(span[1]), int(span[2]) + 1)) if span else ()
    described = source.header.weights if isinstance(source, Lhe) else {}
    found = [re.search(r"pdf(?:set)?\s*=\s*(\d+)(?:\s+MemberID=(\d+))?", described.get(f, ""), re.I) for f in factors]
    ids = [int(match[1]) + int(match[2] or 0) for match in found if match]
    if len(ids) > 1 and len(ids) == len(found) - 1 and not found[0]:  # MadGraph does not describe the central member
        ids.insert(0, ids[0] - 1)
    return tuple(ids) if len(set(ids)) == len(found) else ()


def pdf_rule(ids: Sequence[int], chosen: Sequence[int] | None = None) -> Rule | None:
    """The rule of the set that these LHAPDF IDs belong to, for all its entries or the chosen ones. None if unknown.

    >>> rule = pdf_rule(range(91400, 91433))
    >>> rule.combine, rule.central, len(rule.members), rule.alpha_s
    ('hessian', 0, 30, (31, 32))
    """
    for family in _FAMILIES if ids else ():
        for start in family.ids:
            if start <= min(ids) and max(ids) <= start + family.members + 2 * family.alpha_s:
                return _rule_of(family, start, ids, range(len(ids)) if chosen is None else chosen)
    return None


def _rule_of(family: _Family, start: int, ids: Sequence[int], chosen: Sequence[int]) -> Rule:
    used = sorted(chosen, key=ids.__getitem__)
    members = tuple(entry for entry in used if 0 < ids[entry] - start <= family.members)
    alpha_s = tuple(entry for entry in used if ids[entry] - start > family.members)
    central = ids.index(start) if start in ids else None
    return Rule(family.combine, members, central, alpha_s, family.confidence, start)


def require_complete(rule: Rule) -> None:
    if len(rule.alpha_s) not in (0, 2):
        raise InputError("Of the two members for the strong coupling, give both under `members`, or neither.")
    if rule.combine == "paired" and len(rule.members) % 2:
        raise InputError("A paired set has an even number of members. Name its central one under `central`.")
    if len(rule.members) < (2 if rule.combine == "replicas" else 0 if rule.alpha_s else 1):
        raise InputError(f"These are too few members for `combine: {rule.combine}`.")
