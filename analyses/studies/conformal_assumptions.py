"""What keeps and what breaks the coverage of 90% intervals on the true ttbar mass.

Run `python -m analyses.studies.conformal_assumptions`. One boosted-tree model is trained on 4,000 events. The four
panels vary the calibration events: honest ones, some leaked from training, a harder pT spectrum, and negative weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor

from analyses.studies._study import BLUE, GREY, save
from analyses.studies._ttbar_mass import Sample, ttbar_mass
from hepuq.plots import style
from hepuq.uncertainty import ConformalIntervals, DensityRatio

CL, TRAINED, CALIBRATED, REPEATS = 0.9, 4000, 4000, 30
SMALL, RANK = 100, 91
LAW = stats.beta(RANK, SMALL + 1 - RANK)
Curves = dict[str, dict[float, dict[str, float]]]


@dataclass(frozen=True)
class Study:
    sample: Sample
    residuals: np.ndarray
    rng: np.random.Generator

    @property
    def unseen(self) -> np.ndarray:
        return np.arange(TRAINED, len(self.residuals))

    def draw(self, count: int, weights: np.ndarray | None = None) -> np.ndarray:
        """Independent draws from the unseen events, which stand for the population."""
        return self.rng.choice(self.unseen, count, p=None if weights is None else weights / weights.sum())

    def coverage(self, calibration: np.ndarray, new: np.ndarray, weights: Any = None, ratio: Any = None) -> float:
        old_ratio, new_ratio = (None, None) if ratio is None else (ratio(calibration), ratio(new))
        fitted = ConformalIntervals.fit(0.0 * calibration, self.residuals[calibration], weights, cl=CL, ratio=old_ratio)
        return float(fitted(0.0 * new, ratio=new_ratio).covers(self.residuals[new]).mean())


def mean(coverages: list[float]) -> dict[str, float]:
    return {"coverage": float(np.mean(coverages)), "error": float(stats.sem(coverages))}


def leakage(study: Study) -> Curves:
    def once(leaked: int) -> float:
        rows = np.r_[study.rng.choice(TRAINED, leaked, replace=False), study.draw(CALIBRATED - leaked)]
        return study.coverage(rows, study.unseen)

    shares = (0, 0.1, 0.25, 0.5, 0.75, 1)
    return {"Plain": {share: mean([once(round(share * CALIBRATED)) for _ in range(REPEATS)]) for share in shares}}


def shifted(study: Study, power: float) -> dict[str, float]:
    x, weights = study.sample.features, study.sample.lepton_pt**power
    target = weights[study.unseen]
    learnt = DensityRatio.fit(x[study.draw(5000)], x[study.draw(5000, target)])
    old, new = study.draw(CALIBRATED), study.draw(5000, target)
    return {
        "Plain": study.coverage(old, new),
        "Weighted, learnt ratio": study.coverage(old, new, ratio=lambda rows: learnt(x[rows])),
        "Weighted, true ratio": study.coverage(old, new, ratio=weights.__getitem__),
    }


def signed(study: Study, share: float) -> dict[str, float]:
    """Pairs of weight +1 and -1 are added at small residuals. They cancel, and leave the physics unchanged."""
    size, pairs = np.abs(study.residuals[study.unseen]), round(CALIBRATED * share / (1 - 2 * share))
    rows = np.r_[study.draw(CALIBRATED), study.draw(2 * pairs, np.exp(-size / np.median(size)))]
    w = np.r_[np.ones(CALIBRATED + pairs), -np.ones(pairs)]
    treatments = {"Signed": w, "|w|": np.abs(w), "Dropping them": w.clip(0)}
    return {name: study.coverage(rows, study.unseen, weights) for name, weights in treatments.items()}


def scanned(trial: Any, study: Study, settings: tuple[float, ...]) -> Curves:
    trials = {setting: [trial(study, setting) for _ in range(REPEATS)] for setting in settings}
    names = trials[settings[0]][0]
    return {name: {setting: mean([one[name] for one in found]) for setting, found in trials.items()} for name in names}


def draw_curves(axes: Axes, curves: Curves, xlabel: str) -> None:
    axes.axhline(CL, color=GREY, linewidth=1)
    for name, points in curves.items():
        values, errors = ([point[key] for point in points.values()] for key in ("coverage", "error"))
        axes.errorbar(list(points), values, errors, fmt="o-", label=name)
        print(f"{xlabel}; {name}:", *(f"{at:g}: {p['coverage']:.4f}({p['error']:.4f})" for at, p in points.items()))
    axes.set(xlabel=xlabel, ylabel="Coverage")
    axes.legend(loc="lower left")


@style()
def draw(splits: list[float], curves: dict[str, Curves]) -> Figure:
    figure = Figure(figsize=(11, 8), layout="constrained")
    first, *others = figure.subplots(2, 2).ravel()
    first.hist(splits, 25, density=True, color=BLUE, label=f"{len(splits)} splits of {SMALL} events")
    grid = np.linspace(0.78, 1, 200)
    first.plot(grid, LAW.pdf(grid), color="black", label=f"Beta({RANK}, {SMALL + 1 - RANK})")
    first.set(xlabel="Coverage given the calibration events", ylabel="Density")
    first.legend(loc="upper left")
    for axes, (xlabel, found) in zip(others, curves.items(), strict=True):
        draw_curves(axes, found, xlabel)
    return figure


def main() -> None:
    sample = ttbar_mass()
    model = HistGradientBoostingRegressor(max_iter=60, random_state=0)
    model.fit(sample.features[:TRAINED], sample.mass[:TRAINED])
    study = Study(sample, sample.mass - model.predict(sample.features), np.random.default_rng(1))
    splits = [study.coverage(study.draw(SMALL), study.unseen) for _ in range(1000)]
    p_value = stats.kstest(splits, LAW.cdf).pvalue
    print(f"Beta law: mean {np.mean(splits):.4f} for {LAW.mean():.4f}, Kolmogorov-Smirnov p = {p_value:.2f}")
    curves = {
        "Share of calibration events leaked from training": leakage(study),
        "Power k of the reweighting by (leading lepton pT)^k": scanned(shifted, study, (0, 0.5, 1, 1.5)),
        "Share of negative weights": scanned(signed, study, (0, 0.1, 0.2, 0.3)),
    }
    results = {"format_version": 1, "beta_p_value": p_value, "curves": curves}
    save("conformal_assumptions", results, draw(splits, curves))


if __name__ == "__main__":
    main()
