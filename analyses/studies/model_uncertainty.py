"""Whether each method's band holds the true function, and what the method costs.

Run `python -m analyses.studies.model_uncertainty [METHOD ...] [--functions NAME ...] [--sets 20]`. Every method has its
default settings. The methods share one trained network for each training set, whose time is not counted.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import norm
from threadpoolctl import threadpool_limits
from torch import nn

from analyses.studies._known_functions import FUNCTIONS, Floats, Known
from analyses.studies._study import BLUE, GREY, ORANGE, save
from hepuq import HepuqWarning, bayes, uncertainty
from hepuq.models import CrossEntropy, Examples, SquaredError, fit
from hepuq.plots import style
from hepuq.uncertainty import Dataset, WeightPosterior, staged

SETS, TEST_EVENTS, HOLDOUT_SHARE = 20, 1000, 0.4
CL, WIDE, DROPOUT = 0.9, 2.0, 0.1

Row = dict[str, float]
Summary = dict[str, tuple[float, float]]


@dataclass
class TrainingSet:
    """One training set of a function, with the networks that are trained on it."""

    known: Known
    seed: int

    def __post_init__(self) -> None:
        rng, known = np.random.default_rng(self.seed), self.known
        self.training, _ = known.sample(known.events, rng)
        self.holdout, _ = known.sample(int(HOLDOUT_SHARE * known.events), rng)
        self.tests = {"near": known.sample(TEST_EVENTS, rng), "wide": known.sample(TEST_EVENTS, rng, WIDE)}
        self.training_seconds = 0.0

    @cached_property
    def network(self) -> nn.Module:
        return self._trained(0.0)

    @cached_property
    def with_dropout(self) -> nn.Module:
        return self._trained(DROPOUT)

    def _trained(self, dropout: float) -> nn.Module:
        start, module = time.process_time(), self.known.build(self.seed, dropout)
        seen, stopping = (Examples(data.x, data.y, data.weights) for data in (self.training, self.holdout))
        loss = SquaredError() if self.known.noise else CrossEntropy()
        fit(staged(module), seen, validation=stopping, loss=loss, training=self.known.settings, seed=self.seed)
        self.training_seconds += time.process_time() - start
        return module


Method = Callable[[TrainingSet], WeightPosterior]


def _of_network(function: Callable[..., WeightPosterior], which: str = "network", **options: Any) -> Method:
    return lambda one: function(getattr(one, which), one.training, holdout=one.holdout, seed=one.seed, **options)


def _ensemble(one: TrainingSet) -> WeightPosterior:
    known = one.known
    return uncertainty.deep_ensemble(
        known.build, one.training, holdout=one.holdout, settings=known.settings, seed=one.seed
    )


def _shallow(one: TrainingSet, **options: Any) -> WeightPosterior:
    return bayes.shallow_network(one.training, holdout=one.holdout, signs=one.known.signs, seed=one.seed, **options)


METHODS: dict[str, Method] = {
    "linearised_laplace": _of_network(uncertainty.linearised_laplace),
    "last_layer_laplace": _of_network(uncertainty.last_layer_laplace),
    "kronecker_laplace": _of_network(uncertainty.kronecker_laplace),
    "mc_dropout": _of_network(uncertainty.mc_dropout, "with_dropout"),
    "swa": _of_network(uncertainty.swa),
    "swag": _of_network(uncertainty.swag),
    "ensemble": _ensemble,
    "hmc": _of_network(bayes.hmc),
    "variational": _of_network(bayes.variational),
    "shallow_network": _shallow,
    "reversible_jump": partial(_shallow, variable_size=True),
}
SAMPLERS = ("hmc", "variational", "shallow_network", "reversible_jump")
REGRESSION_ONLY = ("shallow_network", "reversible_jump")


def band(posterior: WeightPosterior, test: Dataset, truth: Floats) -> Row:
    """The mean plus and minus 1.645 standard deviations of the draws. A classifier's are those of a probability."""
    draws = posterior.predict(test.x).draws
    draws = draws if draws.ndim == 2 else draws[..., 1]
    miss, spread = draws.mean(axis=0) - truth, draws.std(axis=0, ddof=1)
    return {
        "error": np.sqrt(np.mean(miss**2)),
        "epistemic": np.sqrt(np.mean(spread**2)),
        "coverage": np.mean(np.abs(miss) <= norm.ppf((1 + CL) / 2) * spread),
    }


def measure(method: Method, one: TrainingSet) -> Row:
    start = time.process_time() - one.training_seconds
    with warnings.catch_warnings(action="ignore", category=HepuqWarning):
        posterior = method(one)
    found = {"seconds": time.process_time() - one.training_seconds - start, "valid": float(posterior.valid)}
    for region, test in one.tests.items():
        found |= {f"{region}_{key}": value for key, value in band(posterior, *test).items()}
    return found


def averaged(rows: list[Row]) -> Summary:
    """The mean over training sets and its standard error. A result that is not valid has no band to judge."""
    found = {}
    for key in rows[0]:
        values = np.array([row[key] for row in rows if row["valid"] or key in ("seconds", "valid")])
        enough = len(values) > 1
        found[key] = (values.mean(), values.std(ddof=1) / np.sqrt(len(values))) if enough else (np.nan, np.nan)
    return found


def study(known: Known, names: list[str], sets: int) -> dict[str, Summary]:
    rows: dict[str, list[Row]] = {name: [] for name in names if known.noise or name not in REGRESSION_ONLY}
    for seed in range(sets):
        one = TrainingSet(known, seed)
        for name, found in rows.items():
            found.append(measure(METHODS[name], one))
    return {name: averaged(found) for name, found in rows.items()}


@style()
def figure(found: dict[str, dict[str, Summary]], names: list[str]) -> Figure:
    result = Figure(figsize=(2 + 3 * len(found), 1.8 + 0.4 * len(names)), layout="constrained")
    panels = result.subplots(1, len(found), sharey=True, squeeze=False)[0]
    for axes, (function, rows) in zip(panels, found.items(), strict=True):
        places = np.array([names.index(name) for name in rows])
        axes.axvspan(0.83, 0.97, color=GREY, alpha=0.25, linewidth=0)
        for region, label, colour, shift in (
            ("near", "As in training", BLUE, -0.12),
            ("wide", "Twice as wide", ORANGE, 0.12),
        ):
            mean, error = np.reshape([row[f"{region}_coverage"] for row in rows.values()], (-1, 2)).T
            axes.errorbar(mean, places + shift, xerr=error, fmt="o", color=colour, label=label)
        axes.axvline(CL, color="black", linestyle=":")
        axes.set(title=function, xlabel=f"Coverage at {CL:.0%}", xlim=(0.5, 1.01), ylim=(len(names) - 0.5, -0.5))
        axes.tick_params(axis="y", which="both", length=0)
    panels[0].set_yticks(range(len(names)), names)
    result.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, title="Test inputs")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", help=f"of {', '.join(METHODS)}; by default all but the samplers")
    parser.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS))
    parser.add_argument("--sets", type=int, default=SETS)
    given = parser.parse_args()
    names = given.methods or [name for name in METHODS if name not in SAMPLERS]
    torch.set_num_threads(1)
    found = {}
    with threadpool_limits(1):
        for function in given.functions:
            found[function] = study(FUNCTIONS[function], names, given.sets)
            for name, row in found[function].items():
                figures = (f"{key} {mean:.3g}({error:.1g})" for key, (mean, error) in row.items())
                print(f"{function:11} {name:20}", *figures, sep="  ", flush=True)
    summary = {"format_version": 2, "cl": CL, "sets": given.sets, "functions": found}
    save("_".join(["model_uncertainty", *given.methods]), summary, figure(found, names))


if __name__ == "__main__":
    main()
