"""The points that a file's weights were computed at, as far as the file says."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hepuq.events._formats.lhe_header import NUMBER, Header, real
from hepuq.expressions import Array

Point = dict[str, float]

_SET = re.compile(rf"set\s+(?:param_card\s+)?(\w+)\s+(?:(\d+)\s+)?({NUMBER})\s*(?:#\s*orig:\s*({NUMBER})|#.*)?\s*$")
# A coefficient in TeV^-n, where the card has it in GeV^-n.
_UNITS = (1.0, 1e3, 1e6, 1e12)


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
