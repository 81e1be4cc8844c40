"""Choosing between an upper limit and a central interval after seeing the data undercovers. Feldman-Cousins does not.

Run `python -m analyses.studies.flip_flopping`. The measurement is x ~ Normal(mu, 1) with mu >= 0, at 90%.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from analyses.studies._study import canvas, save
from hepuq.frequentist import exact_coverage, feldman_cousins_gaussian
from hepuq.plots import style

CL = 0.9
STEP = 0.001


def flip_flop(x: float) -> tuple[float, float]:
    """An upper limit below three standard deviations, and a central interval from there on."""
    if x < 3:
        return 0.0, max(x, 0) + ndtri(CL)
    return x - ndtri((1 + CL) / 2), x + ndtri((1 + CL) / 2)


def coverage(method: Callable[[float], Any], means: ArrayLike) -> np.ndarray:
    """The coverage at means from 0 to 7, summed over cells of x. Their width limits its accuracy to 2e-4."""
    return exact_coverage(
        lambda cell: method((cell + 0.5) * STEP),
        lambda cell, mu: ndtr((cell + 1) * STEP - mu) - ndtr(cell * STEP - mu),
        means,
        range(round(-7 / STEP), round(14 / STEP)),
    )


def main() -> None:
    means = np.linspace(0.01, 7, 350)
    curves = {
        "Flip-flopping at 3σ": coverage(flip_flop, means),
        "Feldman-Cousins": coverage(lambda x: feldman_cousins_gaussian(x, cl=CL), means),
    }
    with style():
        figure, axes = canvas()
        for name, curve in curves.items():
            axes.plot(means, curve, label=name)
            print(f"{name}: lowest coverage {curve.min():.4f}")
        axes.set(xlabel="True mean / σ", ylabel="Coverage of 90% intervals", xlim=(0, 7), ylim=(0.8, 1.01))
        axes.legend()
    save("flip_flopping", {"format_version": 1, "cl": CL, "means": means, "coverage": curves}, figure)


if __name__ == "__main__":
    main()
