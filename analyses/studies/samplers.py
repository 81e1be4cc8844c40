"""Whether the samplers converge on collision events, and how long they take.

Run `python -m analyses.studies.samplers [METHOD ...] [--seeds 2]`. Each seed is a run of configs/ttbar.yaml on one
core, and each of its five folds has its own network, events and random numbers. The methods share the trained networks,
and have their default settings.
"""

import argparse
import time
import warnings
from dataclasses import dataclass

from matplotlib.figure import Figure

import hepuq
from analyses.studies._study import OUTPUT, save, shipped_config
from hepuq.plots import style

METHODS = ("hmc", "shallow_network", "reversible_jump")
MAX_RHAT, MIN_ESS = 1.05, 100


@dataclass(frozen=True)
class Fit:
    converged: bool
    rhat: float
    ess: float
    length: int
    """The samples of each chain, or the steps of each variational fit."""
    seconds: float
    """CPU time, as the mean over the folds of the run."""


def timed_run(method: str | None, seed: int) -> tuple[hepuq.Results, float]:
    config = shipped_config("ttbar") | {"systematics": {}, "inference": None, "bayes": None}
    config["observables"] = {"cp_net": config["observables"]["cp_net"] | {"model_uncertainty": method}}
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=hepuq.HepuqWarning):
        results = hepuq.run(config, OUTPUT / "samplers" / str(seed), seed=seed, workers=1, report=False)
    return results, time.process_time() - start


def fits(method: str, seed: int) -> list[Fit]:
    """The time is right only while the run's folder does not hold these posteriors."""
    results, seconds = timed_run(method, seed)
    folds = results.record.model_uncertainty["cp_net"].folds
    return [
        Fit(
            fold["convergence"]["converged"],
            fold["convergence"]["rhat"] or float("inf"),
            fold["convergence"]["ess"],
            fold.get("samples") or fold["steps"],
            seconds / len(folds),
        )
        for fold in folds
    ]


@style()
def figure(found: dict[str, list[Fit]]) -> Figure:
    result = Figure(figsize=(6.4, 4.8), layout="constrained")
    axes = result.subplots()
    for method, rows in found.items():
        axes.plot([row.ess for row in rows], [row.rhat for row in rows], "o", label=method)
    axes.axhline(MAX_RHAT, color="black", linestyle=":", label="Limits")
    axes.axvline(MIN_ESS, color="black", linestyle=":")
    axes.set(xlabel="Smallest effective sample size", ylabel="Largest R-hat", xlim=(0, None))
    axes.legend(loc="upper right", bbox_to_anchor=(1, 0.93))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    found: dict[str, list[Fit]] = {method: [] for method in options.methods}
    for seed in range(1, options.seeds + 1):
        timed_run(None, seed)
        for method, rows in found.items():
            rows += (new := fits(method, seed))
            print(f"{method}, seed {seed}:", *new, sep="\n  ", flush=True)
    for method, rows in found.items():
        print(f"{method}: {sum(row.converged for row in rows)} of {len(rows)} converged")
    save("samplers", {"format_version": 1, "methods": found}, figure(found))


if __name__ == "__main__":
    main()
