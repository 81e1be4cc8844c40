"""What precedes the events of a Les Houches file: `<init>`, MadGraph's cards, and the weights with their points."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepuq.expressions import Array

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?"
# The attribute that names a weight, up to the end of its tag.
WEIGHT_ID = r"""(?:[^<>]*?\s)?id\s*=\s*['"]?\s*([^'"<>]*?)\s*(?:['"][^<>]*?)?"""

# The run card's switches for MLM, FxFx and UNLOPS, and its two merging scales for CKKW-L.
_MERGING = ("ickkw", "ktdurham", "ptlund")
Point = dict[str, float]

_SET = re.compile(rf"set\s+(?:param_card\s+)?(\w+)\s+(?:(\d+)\s+)?({NUMBER})\s*(?:#\s*orig:\s*({NUMBER})|#.*)?\s*$")
# A coefficient in TeV^-n, where the card has it in GeV^-n.
_UNITS = (1.0, 1e3, 1e6, 1e12)


def real(text: str) -> float:
    """Fortran may write exponents with a D."""
    return float(text.lower().replace("d", "e"))


@dataclass(frozen=True)
class Init:
    """The `<init>` block, summed over its processes."""

    beams: tuple[tuple[int, float], ...]
    """The PDG number and the energy of each."""
    strategy: int
    """|IDWTUP|. With 4, the weights average to the cross section."""
    cross_section: float
    error: float


@dataclass(frozen=True)
class Header:
    """All that precedes the first event."""

    text: str

    @cached_property
    def weights(self) -> dict[str, str]:
        """The description of each weight, by ID."""
        found = re.findall(rf"<weight\s{WEIGHT_ID}(?:/>|>(.*?)(?=</weight>|<weight\s|\Z))", self.text, re.S)
        found = found or re.findall(r"""<weightinfo\s[^<>]*?\bname\s*=\s*['"]([^'"]*)['"]([^<>]*)>""", self.text)
        return {name: description.strip() for name, description in found}

    @cached_property
    def reweighted(self) -> list[str]:
        """The IDs of the weights from MadGraph's reweighting to other couplings."""
        groups = "".join(re.findall(r"<weightgroup[^<>]*mg_reweighting.*?(?:</weightgroup>|\Z)", self.text, re.S))
        listed = Header(groups).weights
        return [name for name, text in self.weights.items() if name in listed or "set param_card" in text]

    @cached_property
    def _init_lines(self) -> list[list[str]]:
        blocks = re.findall(r"<init(?:\s[^<>]*)?>([^<]*)", self.text)[-1:]
        return [words for line in "".join(blocks).splitlines() if (words := line.partition("#")[0].split())]

    @property
    def has_lepton_beams(self) -> bool:
        return any({word.lstrip("+-") for word in line[:2]} <= {"11", "13"} for line in self._init_lines[:1])

    @cached_property
    def init(self) -> Init:
        first, *rest = self._init_lines
        processes = [rest[index] for index in range(abs(int(first[9])))]
        return Init(
            tuple(sorted((int(first[side]), real(first[2 + side])) for side in (0, 1))),
            abs(int(first[8])),
            sum(real(process[0]) for process in processes),
            math.hypot(*(real(process[1]) for process in processes)),
        )

    def setting(self, name: str) -> str:
        """A value of MadGraph's run card, whose lines read `value = name ! comment`. Empty if there is none."""
        for found in re.finditer(rf"=[ \t]*{name}\b", self.text, re.I):
            before = self.text[max(found.start() - 200, 0) : found.start()].rpartition("\n")[2]
            if not re.search("[#!]", before) and (words := re.findall(r"[\w.+-]+", before)):
                return str(words[-1]).lower()
        return ""

    @property
    def merging(self) -> str | None:
        """The line of the run card which says that a shower is to veto some of the events."""
        values = {name: self.setting(name) for name in _MERGING}
        return next((f"{v} = {name}" for name, v in values.items() if re.fullmatch(NUMBER, v) and real(v) > 0), None)

    @cached_property
    def parameters(self) -> dict[tuple[str, str], tuple[str, float]]:
        """The name and generated value of each entry of the parameter card, by block and number."""
        parameters, block = {}, ""
        for line in self.text.partition("<slha>")[2].partition("</slha>")[0].splitlines():
            if start := re.match(r"\s*(?:block\s+(\w+)|decay\s)", line, re.I):
                block = (start[1] or "decay").lower()
            elif entry := re.match(rf"\s*(\d+)\s+({NUMBER})\s*(?:#\s*(\w+)|$)", line):
                parameters[block, entry[1]] = entry[3] or f"{block}_{entry[1]}", real(entry[2])
        return parameters

    @cached_property
    def unstable(self) -> set[int]:
        """The particles to which the parameter card gives a width."""
        widths = re.findall(rf"^[ \t]*decay\s+(\d+)\s+({NUMBER})", self.text, re.I | re.M)
        return {int(number) for number, width in widths if real(width) > 0}

    @cached_property
    def neutral(self) -> set[int]:
        """The new particles whose QNUMBERS block gives them neither charge (entry 1) nor colour (entry 3)."""
        blocks = re.findall(r"^[ \t]*block\s+qnumbers\s+(\d+).*\n((?:[ \t]*\d.*\n)+)", self.text, re.I | re.M)
        entries = {int(number): dict(re.findall(r"^\s*(\d)\s+(\S+)", lines, re.M)) for number, lines in blocks}
        return {number for number, entry in entries.items() if (entry.get("1"), entry.get("3")) == ("0", "1")}


@dataclass(frozen=True)
class ReweightCard:
    """What MadGraph's `set` lines say."""

    points: dict[str, Point]
    """By weight ID, the value of each parameter that any point sets."""
    generated: Point
    """The values at which the events were generated. A point keeps those that it does not set."""

    @classmethod
    def of(cls, header: Header) -> "ReweightCard":
        # Masses are labelled by their particles, as `c` and `a`, which are likely names for a coefficient too.
        generated = dict(entry for (block, _), entry in header.parameters.items() if block not in ("mass", "qnumbers"))
        spelling = {name.lower(): name for name in generated}
        changes: dict[str, Point] = {}
        for weight in header.reweighted:
            lines = [line for text in header.weights[weight].splitlines() if (line := _SET.search(text))]
            if lines or not header.weights[weight]:
                changes[weight] = {}
            # A width follows from the couplings, and is none itself.
            for block, number, value, original in (line.groups() for line in lines if line[1].lower() != "decay"):
                unlisted = f"{block}_{number}" if number else block, real(original or "0")
                name, before = header.parameters.get((block.lower(), number), unlisted)
                name = spelling.setdefault(name.lower(), name)
                changes[weight][name] = real(value)
                generated.setdefault(name, before)
        names = sorted({name for point in changes.values() for name in point})
        points = {weight: {n: point.get(n, generated[n]) for n in names} for weight, point in changes.items()}
        return cls(points if names else {}, generated)

    @property
    def listed(self) -> dict[str, Point]:
        """The points as a config lists them."""
        return {weight: {n: c for n, c in point.items() if c} for weight, point in self.points.items()}

    def contradicts(self, ids: Sequence[str], claimed: Sequence[Mapping[str, float]]) -> bool:
        """Whether these weights were computed at other points than the claimed ones.

        A coefficient with the name of a parameter has its values. One with a name of its own may be rescaled or move
        several parameters, but the parameters must be linear in it, and it must not merely reverse their sign.
        """
        stated = {name.lower(): np.full(len(ids), value) for name, value in self.generated.items()}
        varied = {name: np.array([self.points[each][name] for each in ids]) for name in self.points[ids[0]]}
        stated |= {name.lower(): values for name, values in varied.items()}
        given = {name: np.array([point.get(name, 0.0) for point in claimed]) for each in claimed for name in each}
        for name, values in given.items():
            if name.lower() in stated and not any(_same(values, unit * stated[name.lower()]) for unit in _UNITS):
                return True
        design = np.transpose([values / (np.abs(values).max() or 1.0) for values in given.values()])
        slopes = []
        for name, values in varied.items():
            origins = (values - origin for origin in (0.0, self.generated[name]))
            fits = ((shift, np.linalg.lstsq(design, shift)[0]) for shift in origins)
            if (slope := next((slope for shift, slope in fits if _same(design @ slope, shift)), None)) is None:
                return True
            slopes.append(np.sign(slope) * (np.abs(slope) > 1e-3 * np.abs(slope).max()))
        return bool(((np.max(slopes, axis=0) <= 0) & (np.min(slopes, axis=0) < 0)).any())


def _same(first: Array, second: Array) -> bool:
    """To the digits that one copies. Cards write 1e-99 for a zero that MadGraph must not remove."""
    return bool(np.allclose(first, second, rtol=0, atol=2e-3 * np.abs(second).max() + 1e-50))


def named_points(names: Iterable[str]) -> dict[str, Point]:
    """From weights whose names spell their points out.

    >>> named_points(["LHEWeight_cW_m1p5_cHB_2", "LHEWeight_sm", "genWeight"])
    {'LHEWeight_cW_m1p5_cHB_2': {'cW': -1.5, 'cHB': 2.0}, 'LHEWeight_sm': {}}
    """
    points: dict[str, Point] = {}
    # TauSpinner's `weight_cp_0p25` and so on are factors for a mixing angle, in which nothing is a polynomial.
    for name in filter(re.compile(r"^(?!.*spinner)(.*weight|.*wgt|c[A-Z]\w*_|sm$)", re.I).match, names):
        pairs = re.findall(r"(?:^|_)(c[A-Za-z0-9]*[A-Za-z][A-Za-z0-9]*)_(m|min|minus|-)?(\d+(?:[p.]\d+)?)(?=_|$)", name)
        if pairs or re.search(r"(^|_)sm(_point)?$", name, re.I):
            values = {c: float(size.replace("p", ".")) * (-1 if minus else 1) for c, minus, size in pairs}
            points[name] = {coefficient: value for coefficient, value in values.items() if value}
    return points if any(points.values()) else {}
