"""The coverage of binomial intervals: exact sums for plain counts, and pseudo-experiments for weighted ones.

Run `python -m analyses.studies.binomial_coverage`.
"""

from functools import partial

import numpy as np
from scipy import stats

from analyses.studies._study import canvas, save
from hepuq import InputError
from hepuq.frequentist import clopper_pearson, exact_coverage, wald, weighted_clopper_pearson, wilson
from hepuq.plots import style

CL = 0.95
TRIALS = 40
EXPERIMENTS = 4000
WEIGHTS = {
    "exponential": lambda rng, n: rng.exponential(size=n),
    "15% negative": lambda rng, n: np.where(rng.random(n) < 0.15, -1.0, 1.0),
    "log-normal, σ = 1.5": lambda rng, n: rng.lognormal(0, 1.5, n),
}


def weighted_coverage(kind: str, fraction: float, events: int = 200) -> float:
    """An experiment whose weights give no fraction between 0 and 1 is refused, and counts as not covering."""
    rng, covered = np.random.default_rng(1), 0
    for _ in range(EXPERIMENTS):
        weights, passed = WEIGHTS[kind](rng, events), rng.random(events) < fraction
        try:
            covered += weighted_clopper_pearson(weights[passed], weights[~passed], cl=CL).contains(fraction)
        except InputError:
            continue
    return covered / EXPERIMENTS


def main() -> None:
    fractions = np.linspace(0.0005, 0.9995, 1000)
    curves = {
        name: exact_coverage(
            partial(method, trials=TRIALS, cl=CL),
            lambda k, p: stats.binom.pmf(k, TRIALS, p),
            fractions,
            range(TRIALS + 1),
        )
        for name, method in (("Clopper-Pearson", clopper_pearson), ("Wilson", wilson), ("Wald", wald))
    }
    weighted = {kind: {p: weighted_coverage(kind, p) for p in (0.03, 0.1, 0.5)} for kind in WEIGHTS}
    record = {"cl": CL, "trials": TRIALS, "fractions": fractions, "coverage": curves, "weighted": weighted}
    with style():
        figure, axes = canvas()
        for name, curve in curves.items():
            axes.plot(fractions, curve, label=name, linewidth=1.1)
            print(f"{name}: lowest coverage {curve.min():.4f}, mean {curve.mean():.4f}")
        axes.axhline(CL, color="black", linestyle=":")
        axes.set(
            xlabel="True fraction", ylabel=f"Coverage of 95% intervals, {TRIALS} trials", xlim=(0, 1), ylim=(0.75, 1)
        )
        axes.legend(loc="lower center")
    save("binomial_coverage", {"format_version": 1, **record}, figure)
    for kind, row in weighted.items():
        print(f"Weights {kind}: " + ", ".join(f"{value:.3f} at p = {p}" for p, value in row.items()))


if __name__ == "__main__":
    main()
