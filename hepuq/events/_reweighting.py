"""The points that a file's weights were computed at, as far as the file says."""

import re
from collections.abc import Iterable

from hepuq.events._lhe import Header

Point = dict[str, float]

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def _parameters(header: Header) -> dict[tuple[str, str], tuple[str, float]]:
    """The name and generated value of each entry of the parameter card, by block and number."""
    parameters, block = {}, ""
    for line in "".join(re.findall(r"<slha>.*?</slha>", header.text, re.S)).splitlines():
        if start := re.match(r"\s*block\s+(\w+)", line, re.I):
            block = start[1].lower()
        elif entry := re.match(rf"\s*(\d+)\s+({_NUMBER})\s*#\s*(\w+)", line):
            parameters[block, entry[1]] = entry[3], float(entry[2])
    return parameters


def lhe_points(header: Header) -> dict[str, Point]:
    """By weight ID, from MadGraph's `set` lines. What a point does not set keeps its generated value."""
    parameters = _parameters(header)
    generated = dict(parameters.values())
    changes: dict[str, Point] = {}
    for weight in header.reweighted:
        changes[weight] = {}
        for block, number, value in re.findall(
            rf"set\s+(?:param_card\s+)?(\w+)\s+(?:(\d+)\s+)?({_NUMBER})\s*(?:#.*)?$", header.weights[weight], re.M
        ):
            name = parameters.get((block.lower(), number), (f"{block}_{number}" if number else block,))[0]
            changes[weight][name] = float(value)
    names = sorted({name for point in changes.values() for name in point})
    points = {weight: {n: point.get(n, generated.get(n, 0.0)) for n in names} for weight, point in changes.items()}
    return {weight: {n: c for n, c in point.items() if c} for weight, point in points.items()} if names else {}


def named_points(names: Iterable[str]) -> dict[str, Point]:
    """From weights whose names spell their points out.

    >>> named_points(["LHEWeight_cW_m1p5_cHB_2", "LHEWeight_sm", "genWeight"])
    {'LHEWeight_cW_m1p5_cHB_2': {'cW': -1.5, 'cHB': 2.0}, 'LHEWeight_sm': {}}
    """
    points: dict[str, Point] = {}
    for name in filter(re.compile(r"weight|wgt|^c[A-Z]\w*_|^sm$", re.I).search, names):
        pairs = re.findall(r"(?:^|_)(c[A-Za-z0-9]*[A-Za-z][A-Za-z0-9]*)_(m|min|-)?(\d+(?:[p.]\d+)?)(?=_|$)", name)
        if pairs or re.search(r"(^|_)sm(_point)?$", name, re.I):
            values = {c: float(size.replace("p", ".")) * (-1 if minus else 1) for c, minus, size in pairs}
            points[name] = {coefficient: value for coefficient, value in values.items() if value}
    return points if any(points.values()) else {}
