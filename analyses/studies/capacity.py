"""Double descent: bias, variance, calibration and coverage of an odd network as its hidden layer widens.

Run `python -m analyses.studies.capacity`. The hidden layer keeps its random weights, so the last layer can be solved
exactly and no optimiser blurs the peak where there are as many units as events (Belkin et al., arXiv:1812.11118).
"""

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import norm
from sklearn.linear_model import RidgeCV
from torch import nn

from analyses.studies._odd_toy import INPUTS, NOISE, Odd, events, truth
from analyses.studies._study import BLUE, GREY, ORANGE, RED, save
from hepuq.plots import style
from hepuq.uncertainty import ConformalIntervals, Dataset, last_layer_laplace, reliability

TRAINING_EVENTS, HOLDOUT_EVENTS, TEST_EVENTS, REPLICAS = 50, 199, 500, 40
WIDTHS = (2, 4, 8, 16, 28, 40, 46, 50, 55, 65, 90, 150, 300)
CL = 0.9
FITS = ("Unregularised", "Ridge")

Floats = NDArray[np.float64]
Curves = dict[str, list[float]]


class Sine(nn.Module):
    """Random Fourier features. A random ReLU can be all but dead in training, which adds spikes of its own."""

    def forward(self, z: torch.Tensor) -> torch.Tensor:
        return z.sin()


@torch.no_grad()
def solved(width: int, training: Dataset, ridge: bool, seed: int) -> nn.Module:
    """The last layer by least squares of least norm, or with the ridge that leave-one-out errors prefer."""
    torch.manual_seed(seed)
    hidden = nn.Linear(INPUTS, width)
    for weights in hidden.parameters():
        nn.init.normal_(weights, std=0.8)
    module = Odd(nn.Sequential(hidden, Sine()), width).double()
    features = module.embed(torch.tensor(training.x)).numpy()
    if ridge:
        row = RidgeCV(np.logspace(-2, 4, 13), fit_intercept=False).fit(features, training.y).coef_
    else:
        row = np.linalg.lstsq(features, training.y)[0]
    module.head.weight.copy_(torch.tensor(row))
    return module


@torch.no_grad()
def replica(width: int, ridge: bool, seed: int, test: Dataset) -> tuple[Floats, dict[str, float]]:
    """The prediction on the test events from one training set, and how its calibration and intervals do."""
    rng = np.random.default_rng(seed)
    training, holdout = events(TRAINING_EVENTS, rng), events(HOLDOUT_EVENTS, rng)
    module = solved(width, training, ridge, seed)
    seen, held, predicted = (module(torch.tensor(data.x))[:, 0].numpy() for data in (training, holdout, test))
    y = rng.normal(truth(test), NOISE)
    laplace = last_layer_laplace(module, training, holdout=holdout, scaled=False, seed=seed).predict(test.x)
    z = norm.ppf((1 + CL) / 2)
    half_widths = {
        "Training residuals": z * np.sqrt(np.mean((training.y - seen) ** 2)),
        "Laplace": z * np.hypot(laplace.epistemic, laplace.aleatoric),
        "Conformal": ConformalIntervals.fit(held, holdout.y, cl=CL)(predicted).upper - predicted,
    }
    calibration = reliability(predicted, y, kind="odd", bins=8)
    found = {"ece": calibration.ece}
    for name, half in half_widths.items():
        found |= {f"coverage/{name}": np.mean(np.abs(y - predicted) <= half), f"width/{name}": 2 * np.mean(half)}
    return predicted, found


def sweep(ridge: bool) -> Curves:
    """Bias and variance are over training sets and hidden layers. Sizes are medians, since the peak has heavy tails."""
    test = events(TEST_EVENTS, np.random.default_rng(REPLICAS))
    curves: Curves = {}
    for width in WIDTHS:
        predictions, rows = zip(*(replica(width, ridge, seed, test) for seed in range(REPLICAS)), strict=True)
        variance = np.var(predictions, axis=0, ddof=1).mean()
        error = np.mean((np.array(predictions) - truth(test)) ** 2)
        point = {"error": error, "variance": variance, "bias": error - variance}
        for key in rows[0]:
            point[key] = (np.mean if key.startswith("coverage") else np.median)([row[key] for row in rows])
        for key, value in point.items():
            curves.setdefault(key, []).append(float(value))
    return curves


@style()
def figure(found: dict[str, Curves]) -> Figure:
    result = Figure(figsize=(11, 8), layout="constrained")
    (error, calibration), (coverage, width) = panels = result.subplots(2, 2, sharex=True)
    for (name, curves), line in zip(found.items(), ("-", "--"), strict=True):
        first = line == "-"
        error.plot(WIDTHS, curves["error"], line, color="black", label="Total" if first else None)
        error.plot(WIDTHS, curves["variance"], line, color=BLUE, label="Variance" if first else None)
        # Near the peak the variance of 40 fits swamps the estimate of their bias.
        resolved = np.array(curves["bias"]) > 2 * np.array(curves["variance"]) / REPLICAS
        bias = np.where(resolved, curves["bias"], np.nan)
        error.plot(WIDTHS, bias, line, marker=".", color=ORANGE, label="Squared bias" if first else None)
        calibration.plot(WIDTHS, curves["ece"], line, color="black", label=name)
        for interval, colour in (("Training residuals", RED), ("Laplace", BLUE), ("Conformal", ORANGE)):
            coverage.plot(WIDTHS, curves[f"coverage/{interval}"], line, color=colour, label=interval if first else None)
            width.plot(WIDTHS, curves[f"width/{interval}"], line, color=colour)
    error.set(ylabel="Squared distance from the truth", yscale="log", xscale="log")
    calibration.set(ylabel="Expected calibration error", yscale="log")
    coverage.axhline(CL, color=GREY, linewidth=1)
    coverage.set(xlabel="Hidden units", ylabel=f"Coverage of {CL:.0%} intervals", ylim=(-0.02, 1.02))
    width.set(xlabel="Hidden units", ylabel="Width of the intervals", yscale="log", ylim=(0.1, None))
    for axes in panels.flat:
        axes.axvline(TRAINING_EVENTS, color=GREY, linestyle=":")
    for axes, place in ((error, "upper left"), (calibration, "upper left"), (coverage, "lower left")):
        axes.legend(loc=place)
    return result


def main() -> None:
    torch.set_num_threads(1)
    found = {name: sweep(name == "Ridge") for name in FITS}
    print("units", *WIDTHS)
    for name, curves in found.items():
        for key, values in curves.items():
            print(name, key, *(f"{value:.3g}" for value in values))
    summary = {"format_version": 1, "cl": CL, "training_events": TRAINING_EVENTS, "widths": WIDTHS, "fits": found}
    save("capacity", summary, figure(found))


if __name__ == "__main__":
    main()
