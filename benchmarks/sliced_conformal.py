"""Conformal intervals in overlapping slices against the `conditionalconformal` package, on the same events.

That package is no dependency, and its version 0.0.5 fails with numpy 2.4. So give both a numpy that it can use:

    pip install --target runs/peers conditionalconformal "numpy<2.4"
    PYTHONPATH=runs/peers python -m benchmarks.sliced_conformal
"""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from benchmarks._table import Row, cpu_seconds, show
from hepuq.uncertainty import ConformalIntervals, Ranges

CALIBRATION, SHARED, MANY = 5_000, 400, 1_000_000
PEER = "conditionalconformal"


def sample(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Three correlated quantities, and an error that grows with the first two."""
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, 3)) + rng.normal(size=(n, 1))
    return x, rng.normal(0, np.exp(x[:, 0] / 4 + x[:, 1] / 8))


def measure() -> list[Row]:
    (x, y), (new, truth), (many, _) = sample(CALIBRATION), sample(SHARED), sample(MANY)
    tenths = [Ranges.fit(str(j), column) for j, column in enumerate(x.T)]

    def slices(x: np.ndarray) -> dict[str, np.ndarray]:
        return {name: rows for own, column in zip(tenths, x.T, strict=True) for name, rows in own(column).items()}

    def ours(fitted: ConformalIntervals, x: np.ndarray) -> np.ndarray:
        return fitted(np.zeros(len(x)), slices=slices(x)).upper

    peer = import_module(PEER).CondConf(lambda x, y: np.abs(y), lambda x: np.array([*slices(x).values()], float).T)
    peer.setup_problem(x, y)

    def theirs(cl: float, x: np.ndarray) -> np.ndarray:
        return np.ravel([peer.predict(cl, row[None], lambda threshold, _: threshold) for row in x])

    # At a level such as 0.9 a range of thresholds can be equally good, and the two may pick different ends of it.
    # The peer also skips steps below 1e-5, which moves a few of its thresholds by up to a percent.
    unique = ConformalIntervals.fit(0 * y, y, cl=0.90137, slices=slices(x))
    np.testing.assert_allclose(ours(unique, new[:20]), theirs(0.90137, new[:20]), rtol=0.02)
    fitted, found = ConformalIntervals.fit(0 * y, y, slices=slices(x)), list[np.ndarray]()
    theirs(0.9, new[:1])  # its own fit, which is not timed either
    times = np.array([cpu_seconds(partial(lambda row: found.append(theirs(0.9, row[None])), row)) for row in new])
    # Where the peer gives up, it returns infinity, perhaps after 10,000 steps. Those events do not count against it.
    solved = np.isfinite(limits := np.ravel(found))
    new, truth, limits, slow = new[solved], truth[solved], limits[solved], 1 / times[solved].mean()
    fast = len(new) / cpu_seconds(lambda: ours(fitted, new))
    bulk = MANY / cpu_seconds(lambda: ours(fitted, many))
    own = ours(fitted, new)
    shares = [100 * np.mean(np.abs(truth) <= one) for one in (own, limits)]
    return [
        Row(f"Intervals in 30 slices, the same {len(new)} events", "events/s", fast, PEER, slow, ">= 100"),
        Row(f"Intervals in 30 slices, {MANY:,} events", "events/s", bulk, f"{PEER} on {len(new)}", slow, ">= 100"),
        Row(f"Coverage of the same {len(new)} events", "%", shares[0], PEER, shares[1], "1"),
        Row(f"Mean width for the same {len(new)} events", "", 2 * own.mean(), PEER, 2 * limits.mean(), "1"),
    ]


if __name__ == "__main__":
    if find_spec(PEER) is None or np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        print(f"Skipped: this needs {PEER} and numpy below 2.4.\n{__doc__}", file=sys.stderr)
    else:
        show(measure())
