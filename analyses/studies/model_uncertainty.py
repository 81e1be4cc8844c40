"""What each model-uncertainty method costs, and whether its epistemic interval holds the true function.

Run `python -m analyses.studies.model_uncertainty`. Every method keeps its default settings unless its entry below gives
others, and none was tuned. The time includes training the network that a method starts from.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import norm
from threadpoolctl import threadpool_limits
from torch import nn

from analyses.studies._odd_toy import INPUTS, SIGNS, Odd, events, truth
from analyses.studies._study import BLUE, GREY, ORANGE, save
from hepuq import HepuqWarning, bayes, uncertainty
from hepuq.models import Examples, Training, fit, perceptron
from hepuq.plots import style
from hepuq.uncertainty import Dataset, WeightPosterior, staged

REPLICAS, TRAINING_EVENTS, HOLDOUT_EVENTS, TEST_EVENTS = 4, 500, 200, 2000
CL, FAR = 0.9, 2.0
HIDDEN = (16, 8)
SETTINGS = Training(epochs=40, batch_size=50, learning_rate=1e-2, patience=None, device="cpu")
FURTHER = Training(epochs=20, batch_size=50, learning_rate=1e-2, device="cpu")


def build(seed: int, dropout: float = 0.0) -> nn.Module:
    torch.manual_seed(seed)
    return Odd(perceptron([INPUTS, *HIDDEN], dropout), HIDDEN[-1])


def after_training(method: Callable[..., WeightPosterior], dropout: float = 0.0, **options: Any) -> Any:
    def run(training: Dataset, *, holdout: Dataset, seed: int) -> WeightPosterior:
        module = build(seed, dropout)
        seen, stopping = (Examples(data.x, data.y) for data in (training, holdout))
        fit(staged(module), seen, validation=stopping, training=SETTINGS, seed=seed)
        return method(module, training, holdout=holdout, seed=seed, **options)

    return run


ENSEMBLE = partial(uncertainty.deep_ensemble, build, settings=SETTINGS)
METHODS: dict[str, Callable[..., WeightPosterior]] = {
    "Last-layer Laplace": after_training(uncertainty.last_layer_laplace),
    "Kronecker Laplace": after_training(uncertainty.kronecker_laplace),
    "MC dropout": after_training(uncertainty.mc_dropout, dropout=0.1),
    "SWA": after_training(uncertainty.swa, settings=FURTHER),
    "SWAG": after_training(uncertainty.swag, settings=FURTHER),
    "Ensemble": ENSEMBLE,
    "Ensemble, bagged": partial(ENSEMBLE, bagging=True),
    "Ensemble, adversarial": partial(ENSEMBLE, adversarial=0.01),
    "Variational": after_training(bayes.variational),
    "HMC": after_training(bayes.hmc, warmup=100, samples=200, tree_depth=5),
    "Shallow network": partial(bayes.shallow_network, signs=SIGNS, samples=1000),
    "Reversible jump": partial(bayes.shallow_network, signs=SIGNS, samples=1000, variable_size=True),
}


def measure(method: Callable[..., WeightPosterior], replica: int) -> dict[str, float]:
    rng = np.random.default_rng(replica)
    training, holdout, near = (events(count, rng) for count in (TRAINING_EVENTS, HOLDOUT_EVENTS, TEST_EVENTS))
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=HepuqWarning):
        posterior = method(training, holdout=holdout, seed=replica)
    found = {"seconds": time.process_time() - start, "valid": float(posterior.valid)}
    for region, test in (("near", near), ("far", events(TEST_EVENTS, rng, FAR))):
        predictive = posterior.predict(test.x)
        miss, spread = predictive.mean - truth(test), predictive.epistemic
        inside = np.where(np.isnan(spread), np.nan, np.abs(miss) <= norm.ppf((1 + CL) / 2) * spread)
        found |= {
            f"{region}_error": np.sqrt(np.mean(miss**2)),
            f"{region}_epistemic": np.sqrt(np.mean(spread**2)),
            f"{region}_coverage": inside.mean(),
        }
    return found


def averaged(replicas: list[dict[str, float]]) -> dict[str, tuple[float, float]]:
    """The mean over training sets and its standard error."""
    columns = {key: np.array([replica[key] for replica in replicas]) for key in replicas[0]}
    return {key: (values.mean(), values.std(ddof=1) / np.sqrt(len(values))) for key, values in columns.items()}


@style()
def figure(found: dict[str, dict[str, tuple[float, float]]]) -> Figure:
    result = Figure(figsize=(12, 5.2), layout="constrained")
    cost, error, coverage = result.subplots(1, 3, sharey=True)
    places = np.arange(len(found))

    def column(key: str) -> np.ndarray:
        return np.array([row[key] for row in found.values()], dtype=float).T

    cost.barh(places, column("seconds")[0], color=GREY)
    for axes, key in ((error, "error"), (coverage, "coverage")):
        for region, label, colour, shift in (
            ("near", "As in training", BLUE, -0.12),
            ("far", "Twice as wide", ORANGE, 0.12),
        ):
            mean, uncertain = column(f"{region}_{key}")
            axes.errorbar(mean, places + shift, xerr=uncertain, fmt="o", color=colour, label=label)
    flags = np.rint((1 - column("valid")[0]) * REPLICAS).astype(int)
    cost.set_yticks(places, [name + (f" ({n} flagged)" if n else "") for name, n in zip(found, flags, strict=True)])
    cost.set(xscale="log", xlabel="CPU seconds")
    cost.invert_yaxis()
    error.set(xlabel="RMS distance from the truth", xlim=(0, None))
    coverage.axvline(CL, color="black", linestyle=":")
    coverage.set(xlabel=f"Coverage of the truth at {CL:.0%}", xlim=(0, 1.03))
    for axes in (cost, error, coverage):
        axes.tick_params(axis="y", which="both", length=0)
    result.legend(*error.get_legend_handles_labels(), loc="outside upper right", ncols=2, title="Test inputs")
    return result


def main() -> None:
    torch.set_num_threads(1)
    found = {}
    with threadpool_limits(1):
        measure(METHODS["Last-layer Laplace"], 0)  # the first training of a process pays for imports
        for name, method in METHODS.items():
            found[name] = averaged([measure(method, replica) for replica in range(REPLICAS)])
            figures = (f"{key} {mean:.3g}({error:.1g})" for key, (mean, error) in found[name].items())
            print(f"{name:22}", *figures, sep="  ")
    save("model_uncertainty", {"format_version": 1, "cl": CL, "replicas": REPLICAS, "methods": found}, figure(found))


if __name__ == "__main__":
    main()
