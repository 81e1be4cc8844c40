"""The maps, what each does to an object, and whether a quantity changes under one as it should."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Map = Literal["cp", "mirror", "beam_exchange"]

MAP_NAMES: dict[Map, str] = {"cp": "CP", "mirror": "the mirror", "beam_exchange": "beam exchange"}
NEGATED: dict[Map, set[str]] = {
    "cp": {"px", "py", "pz", "eta", "rapidity", "charge"},
    "mirror": {"px"},
    "beam_exchange": {"py", "pz", "eta", "rapidity", "phi"},
}
"""The fields of an object that each map reverses."""
ROUNDING = 1e-3
"""The share of events in which rounding may cross a boundary, or lead a hook to another solution of its equations."""


def unequal_share(found: NDArray[Any], expected: NDArray[Any], floor: float = 0.0) -> float:
    """The share of events in which two arrays differ, or 0 if rounding explains that. Differences below `floor` do not
    count, and neither do events in which both are 0.

    >>> x = np.linspace(1, 2, 4000)
    >>> unequal_share(np.where(x > 1, x, 0), x), unequal_share(np.where(x > 1.25, x, 0), x)
    (0.0, 0.25)
    """
    scale = np.abs(np.nan_to_num(expected)).mean() if len(expected) else 0
    wrong = ~np.isclose(found, expected, rtol=1e-4, atol=1e-5 * scale + floor, equal_nan=True)
    allowed = np.ceil(ROUNDING * np.count_nonzero((found != 0) | (expected != 0)) - 0.25)
    return float(wrong.mean()) if wrong.sum() > allowed else 0.0
