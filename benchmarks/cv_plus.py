"""CV+ against MAPIE: the time for the same intervals, and the memory at a size that MAPIE cannot reach."""

import resource
from functools import partial
from typing import Any

import numpy as np
from mapie.regression import CrossConformalRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit

from benchmarks._table import Row, cpu_seconds, show
from hepuq.uncertainty import refit_intervals

FOLDS = 10


def sample(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(n)
    x = rng.normal(size=(2 * n, 10))
    return x[:n], x[:n].sum(axis=1) + rng.normal(size=n), x[n:]


def ours(found: list[np.ndarray], x: np.ndarray, y: np.ndarray, new: np.ndarray) -> None:
    def train(x: np.ndarray, y: np.ndarray, w: np.ndarray) -> Any:
        return LinearRegression().fit(x, y).predict

    intervals = refit_intervals(train, x, y, new, folds=FOLDS, seed=0)
    found.append(np.column_stack([intervals.lower, intervals.upper]))


def mapie(found: list[np.ndarray], x: np.ndarray, y: np.ndarray, new: np.ndarray) -> None:
    same_folds = PredefinedSplit(np.random.default_rng(0).permutation(len(y)) % FOLDS)
    regressor = CrossConformalRegressor(LinearRegression(), 0.9, cv=same_folds).fit_conformalize(x, y)
    found.append(regressor.predict_interval(new, aggregate_point_predictions=None)[1][:, :, 0])


def peak_megabytes() -> float:
    """Of the whole process so far, imports included. Linux counts it in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure() -> list[Row]:
    large = cpu_seconds(partial(ours, [], *sample(100_000)))
    memory = peak_megabytes()
    found: list[np.ndarray] = []
    times = [cpu_seconds(partial(method, found, *sample(5_000))) for method in (ours, mapie)]
    np.testing.assert_allclose(found[0], found[1], rtol=0, atol=1e-9)
    return [
        Row("CV+ speed, 5,000 x 5,000 events", "events/s", 5_000 / times[0], "MAPIE", 5_000 / times[1], ">= 10"),
        Row("CV+ time, 100,000 x 100,000 events", "s", large, "MAPIE at 5,000 x 5,000", times[1]),
        Row(
            "CV+ peak memory, 100,000 x 100,000", "MB", memory, "MAPIE at 5,000 x 5,000", peak_megabytes(), "< 1000 MB"
        ),
    ]


if __name__ == "__main__":
    show(measure())
