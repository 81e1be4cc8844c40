"""A model's samples as flat tables, which both the numpy likelihood and the compiled fitter read.

A cell is one bin of one sample. Its count is (product of factors) * (product of bin scales) * (nominal + shifts).
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepuq.frequentist._specification import BinScale, Floats, Rate, Sample, Scale, Shape

DEGREE = 6
Row = tuple[Any, ...]

# Each `first_*`, `end_*` pair is a half-open range of rows in another table.
SAMPLE = np.dtype([(name, "i4") for name in ("first_factor", "end_factor", "first_cell", "end_cell")], align=True)
CELL = np.dtype(
    [("nominal", "f8")] + [(name, "i4") for name in ("bin", "first_shift", "end_shift", "first_scale", "end_scale")],
    align=True,
)
# A polynomial for |theta| < limit, and exp(log_up * theta) or exp(-log_down * theta) beyond it.
FACTOR = np.dtype(
    [("parameter", "i4"), ("limit", "f8"), ("log_up", "f8"), ("log_down", "f8"), ("polynomial", "f8", DEGREE + 1)],
    align=True,
)
# Adds odd * theta + even * |theta|, with the kink of |theta| smoothed inside +-1.
SHIFT = np.dtype([("parameter", "i4"), ("odd", "f8"), ("even", "f8")], align=True)


class Tables(NamedTuple):
    samples: NDArray[np.void]
    factors: NDArray[np.void]
    cells: NDArray[np.void]
    shifts: NDArray[np.void]
    scales: NDArray[np.int32]


def tabulate(samples: Sequence[Sample], index: Mapping[str, int]) -> Tables:
    """Flatten `samples`; `index` gives each parameter's position."""
    rows: list[Row] = []
    factors: list[Row] = []
    cells: list[Row] = []
    shifts: list[Row] = []
    scales: list[int] = []
    for sample in samples:
        nominal = np.asarray(sample.nominal, dtype=float)
        own = [_factor(m, index[m.parameter]) for m in sample.modifiers if isinstance(m, Scale | Rate)]
        rows.append((len(factors), len(factors) + len(own), len(cells), len(cells) + len(nominal)))
        factors += own
        shapes = [(index[m.parameter], *_odd_and_even(m, nominal)) for m in sample.modifiers if isinstance(m, Shape)]
        per_bin = [m.parameters for m in sample.modifiers if isinstance(m, BinScale)]
        for i, count in enumerate(nominal):
            first_shift, first_scale = len(shifts), len(scales)
            shifts += [(parameter, odd[i], even[i]) for parameter, odd, even in shapes if odd[i] or even[i]]
            scales += [index[name] for names in per_bin if (name := names[i]) is not None]
            cells.append((count, sample.first_bin + i, first_shift, len(shifts), first_scale, len(scales)))
    return Tables(
        np.array(rows, SAMPLE),
        np.array(factors, FACTOR),
        np.array(cells, CELL),
        np.array(shifts, SHIFT),
        np.array(scales, np.int32),
    )


def owners(table: NDArray[np.void], child: str) -> NDArray[np.intp]:
    """For each row of the table `child`, the row of `table` whose range holds it."""
    return np.repeat(np.arange(len(table)), table[f"end_{child}"] - table[f"first_{child}"])


def _odd_and_even(shape: Shape, nominal: Floats) -> tuple[Floats, Floats]:
    up, down = np.asarray(shape.up, dtype=float), np.asarray(shape.down, dtype=float)
    return (up - down) / 2, (up + down) / 2 - nominal


def _factor(modifier: Scale | Rate, parameter: int) -> Row:
    if isinstance(modifier, Scale):
        return parameter, np.inf, 0.0, 0.0, np.eye(DEGREE + 1)[modifier.power]
    return parameter, 1.0, np.log(modifier.up), np.log(modifier.down), _code4(modifier.up, modifier.down)


def _code4(up: float, down: float) -> Floats:
    """The polynomial that is 1 at 0 and meets up**theta and down**-theta at +-1 in value, slope and curvature."""
    k = np.arange(1, DEGREE + 1)
    at_one = np.array([np.ones(DEGREE), k, k * (k - 1)])
    at_minus_one = at_one * (-1.0) ** (k - np.arange(3)[:, None])
    log_up, log_down = np.log(up), np.log(down)
    targets = [up - 1, up * log_up, up * log_up**2, down - 1, -down * log_down, down * log_down**2]
    return np.append(1.0, np.linalg.solve(np.vstack([at_one, at_minus_one]), targets))
