"""What precedes the events of a Les Houches file: `<init>`, the names of weights, and MadGraph's cards."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?"
# The attribute that names a weight, up to the end of its tag.
WEIGHT_ID = r"""(?:[^<>]*?\s)?id\s*=\s*['"]?\s*([^'"<>]*?)\s*(?:['"][^<>]*?)?"""

# The run card's switches for MLM, FxFx and UNLOPS, and its two merging scales for CKKW-L.
_MERGING = ("ickkw", "ktdurham", "ptlund")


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
