"""Coverage, width and cost of each conformal method, with few events and with ten times as many.

Run `python -m analyses.studies.conformal_methods`. The model is a nearly unpenalised linear regression of the true
ttbar mass on 34 features, so 40 events make it unstable. Every method gets the same events; the split methods train on
half.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import sem
from sklearn.linear_model import QuantileRegressor

from analyses.studies._study import BLUE, ORANGE, save
from analyses.studies._ttbar_mass import Sample, ttbar_mass
from hepuq.plots import style
from hepuq.uncertainty import ConformalIntervals, CrossConformal, full_conformal, refit_intervals

CL, SIZES, REPEATS, TESTED = 0.9, (40, 400), 40, 200
GRID = np.arange(-1500.0, 2500.0, 20.0)
Outcome = tuple[np.ndarray, np.ndarray]  # whether each new event is covered, and the widths


def ridge(x: np.ndarray, y: np.ndarray, w: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The events all have the same weight."""
    centre = x.mean(axis=0)
    slopes = np.linalg.solve((x - centre).T @ (x - centre) + 1e-3 * np.eye(x.shape[1]), (x - centre).T @ y)
    return lambda new: (new - centre) @ slopes + y.mean()


def refitted(method: Any, x: np.ndarray, y: np.ndarray, new: np.ndarray, truth: np.ndarray) -> Outcome:
    intervals = refit_intervals(ridge, x, y, new, method=method, cl=CL)
    return intervals.covers(truth), intervals.upper - intervals.lower


def split(score: Any, x: np.ndarray, y: np.ndarray, new: np.ndarray, truth: np.ndarray) -> Outcome:
    if score == "quantile":
        tails = [QuantileRegressor(quantile=q, alpha=1e-3).fit(x[::2], y[::2]) for q in (0.5 - CL / 2, 0.5 + CL / 2)]
        held_out, predicted = (np.column_stack([tail.predict(rows) for tail in tails]) for rows in (x[1::2], new))
    else:
        held_out, predicted = map(ridge(x[::2], y[::2], np.ones(0)), (x[1::2], new))
    intervals = ConformalIntervals.fit(held_out, y[1::2], cl=CL, score=score)(predicted)
    return intervals.covers(truth), intervals.upper - intervals.lower


def cross(x: np.ndarray, y: np.ndarray, new: np.ndarray, truth: np.ndarray) -> Outcome:
    folds = np.arange(len(y)) % 10
    models = [ridge(x[folds != k], y[folds != k], np.ones(0)) for k in range(10)]
    fitted = CrossConformal.fit(np.choose(folds, [model(x) for model in models]), y, folds=folds, cl=CL)
    members = fitted.sets(models, new, candidates=np.r_[truth, GRID]).members
    return members.diagonal(), members[:, len(truth) :].sum(axis=1) * (GRID[1] - GRID[0])


def full(x: np.ndarray, y: np.ndarray, new: np.ndarray, truth: np.ndarray) -> Outcome:
    """Coverage from every new event, and the width from one, since each of its candidates is a training."""
    each = [full_conformal(ridge, x, y, new[[i]], candidates=truth[[i]], cl=CL) for i in range(len(truth))]
    members = full_conformal(ridge, x, y, new[:1], candidates=GRID, cl=CL).members
    return np.array([sets.members.item() for sets in each]), members.sum(axis=1) * (GRID[1] - GRID[0])


METHODS: dict[str, Callable[..., Outcome]] = {
    **{method: partial(refitted, method) for method in ("naive", "jackknife", "jackknife+", "jackknife-minmax", "cv+")},
    "cross-conformal": cross,
    "split": partial(split, "absolute"),
    "split CQR": partial(split, "quantile"),
    "full": full,
}


def measured(sample: Sample, name: str, size: int) -> dict[str, float]:
    widths: list[float] = []
    coverages, start = [], time.process_time()
    for seed in range(REPEATS):
        rows = np.random.default_rng(seed).choice(len(sample.mass), size + TESTED, replace=False)
        x, y = sample.features[rows], sample.mass[rows]
        covered, width = METHODS[name](x[:size], y[:size], x[size:], y[size:])
        coverages.append(covered.mean())
        widths.extend(width)
    seconds = (time.process_time() - start) / REPEATS
    # Full conformal made TESTED + len(GRID) trainings here, and needs TESTED * len(GRID) for all the sets.
    seconds *= TESTED * len(GRID) / (TESTED + len(GRID)) if name == "full" else 1
    return {"coverage": np.mean(coverages), "error": sem(coverages), "width": np.median(widths), "seconds": seconds}


@style()
def draw(found: dict[int, dict[str, dict[str, float]]]) -> Figure:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for (size, rows), colour, offset in zip(found.items(), (ORANGE, BLUE), (-0.12, 0.12), strict=True):
        for axes, key in zip(panels, ("coverage", "width", "seconds"), strict=True):
            errors = [row["error"] for row in rows.values()] if key == "coverage" else None
            values, places = [row[key] for row in rows.values()], np.arange(len(rows)) + offset
            axes.errorbar(values, places, xerr=errors, fmt="o", color=colour, label=f"{size} events")
    panels[0].axvline(CL, color="black", linewidth=0.8)
    panels[0].set(xlabel="Coverage", yticks=range(len(METHODS)), yticklabels=list(METHODS))
    panels[0].invert_yaxis()
    panels[0].legend(loc="lower left")
    panels[1].set(xlabel="Median width [GeV]", xlim=(0, None))
    panels[2].set(xlabel=f"CPU seconds for {TESTED} new events", xscale="log")
    return figure


def main() -> None:
    sample = ttbar_mass()
    found = {size: {name: measured(sample, name, size) for name in METHODS} for size in SIZES}
    for size, rows in found.items():
        for name, row in rows.items():
            print(f"{size:4} {name:17}", *(f"{key} {value:.4g}" for key, value in row.items()))
    save("conformal_methods", {"format_version": 1, "cl": CL, "events": found}, draw(found))


if __name__ == "__main__":
    main()
