"""Toys of published likelihoods: how often they fail, and their test statistics against iminuit from many starts.

Run `python -m analyses.studies.published_toys [NAME ...]`. iminuit's minima take about twenty minutes. They are saved
with their toys, and used again for as long as their files are there.
"""

import argparse
from functools import lru_cache
from typing import Any

import numpy as np
from iminuit import Minuit
from matplotlib.figure import Figure

from analyses.studies._published import PATCHES, specification, workspace
from analyses.studies._study import OUTPUT, canvas, save
from hepuq.frequentist import Data, Model, Statistic, compiled_gradient, fit, run_toys
from hepuq.plots import style

AGREEMENT = 0.02
FORBIDDEN = 1e12  # stands in for the infinite deviance of a negative total


class Migrad:
    """iminuit on the compiled likelihood and gradient, in coordinates that decorrelate the nuisances.

    One with a Poisson constraint is the square of its coordinate, so that it can reach 0 without a limit.
    """

    def __init__(self, model: Model, truth: np.ndarray) -> None:
        model = model.wider(model.open.any(axis=1))  # hepuq's fits go beyond bounds that are only defaults
        self.model, self.truth, self.squared = model, truth, np.isin(np.arange(len(truth)), model.poisson)
        self.origin, self.constrained = self._roots(truth), model.free() & ((model.precision > 0) | self.squared)
        slopes = np.where(self.squared, 2 * self.origin, 1.0)
        information = model.information(truth) * np.outer(slopes, slopes)
        own, rest = np.ix_(self.constrained, self.constrained), np.ix_(self.constrained, ~self.constrained)
        self.axes = np.eye(len(truth))
        self.axes[own] = np.linalg.cholesky(covariance := np.linalg.inv(information[own]))
        self.axes[rest] = -covariance @ information[rest]
        self.inverse = np.linalg.inv(self.axes)
        self.curvature = 2 * np.diag(self.axes.T @ information @ self.axes) + 1e-2

    def minima(self, toy: Data, start: np.ndarray, tested: dict[str, float]) -> tuple[float, float]:
        """The deviance with `tested` held, and from there with it free."""
        model, both = self.model, compiled_gradient(self.model, toy)

        @lru_cache(1)
        def at(key: bytes) -> tuple[float, np.ndarray]:
            x = self.origin + self.axes @ np.frombuffer(key)
            values = np.where(self.squared, x * x, x)
            deviance, gradient = both(values)  # which clips the values to their bounds
            inside = ~self.constrained | ((model.bounds[:, 0] <= values) & (values <= model.bounds[:, 1]))
            return min(deviance, FORBIDDEN), gradient * inside * np.where(self.squared, 2 * x, 1.0)

        minuit = Minuit(
            lambda z: at(z.tobytes())[0],
            self.inverse @ (self._roots(start) - self.origin),
            grad=lambda z: at(z.tobytes())[1] @ self.axes,
            g2=lambda _: self.curvature,
        )
        minuit.limits = np.where(self.constrained[:, None], [-np.inf, np.inf], model.bounds - self.truth[:, None])
        minuit.strategy, minuit.tol, found = 0, 0.05, []
        for free in (model.free(tested), model.free()):
            minuit.fixed, minuit.errors = ~free, (2 / self.curvature) ** 0.5
            found.append(minuit.migrad(ncall=600, iterate=2, use_simplex=False).fval)
        return found[0], found[1]

    def lowest(self, toy: Data, tested: dict[str, float], starts: int, rng: np.random.Generator) -> np.ndarray:
        """Those deviances from the true point, and from it with the Gaussian nuisances scattered by their widths."""
        model, found = self.model, [self.minima(toy, self.truth, tested)]
        widths = np.where(self.constrained & ~self.squared, model.precision, np.inf) ** -0.5
        for _ in range(starts - 1):
            shift = widths * rng.standard_normal(len(widths))
            while not model.deviance(self.truth + shift, toy) < 1e4:
                shift *= 0.7
            found.append(self.minima(toy, self.truth + shift, tested))
        return np.asarray(np.min(found, axis=0))

    def _roots(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.squared, np.sqrt(np.abs(values)), values)


def reference(
    name: str, model: Model, tested: dict[str, float], truth: np.ndarray, toys: int, starts: int
) -> tuple[Data, np.ndarray]:
    """Toys, and iminuit's two deviances for each."""
    path = OUTPUT / f"published_toys_{name}_{toys}_{starts}.npz"
    if not path.exists():
        rng, migrad = np.random.default_rng(2024), Migrad(model, truth)
        data = model.sample(truth, toys, rng)
        minima = [migrad.lowest(data[i], tested, starts, rng) for i in range(toys)]
        OUTPUT.mkdir(parents=True, exist_ok=True)
        np.savez(path, counts=data.counts, auxiliary=data.auxiliary, minima=minima)
    with np.load(path) as saved:
        return Data(saved["counts"], saved["auxiliary"]), saved["minima"]


def study(name: str, toys: int, starts: int, many: int) -> dict[str, Any]:
    found, tested = workspace(specification(name))
    model, best = found.model, fit(found.model, found.data)
    truth = fit(model, found.data, fixed=tested).values
    data, theirs = reference(name, model, tested, truth, toys, starts)
    compared, held = Statistic(model, tested, truth, drawn_near=True)(data, truth)
    ours = np.column_stack([compared.deviance + compared.t, compared.deviance])
    drawn = run_toys(model, tested, truth, toys=many, seed=1)
    return {
        "-2 ln L": best.twice_nll,
        "best": best[str(found.poi)],
        "t agrees with iminuit's": int((np.abs(compared.t + np.diff(theirs)[:, 0]) < AGREEMENT).sum()),
        "t agrees with that of the lowest minima": int(
            (np.abs(compared.t + np.diff(np.fmin(ours, theirs))[:, 0]) < AGREEMENT).sum()
        ),
        "iminuit is lower": int((~(ours < theirs + AGREEMENT)).any(axis=1).sum()),
        "hepuq is lower": int((ours < theirs - AGREEMENT).any(axis=1).sum()),
        "held fit is lower, also by the likelihood in numpy": [
            int((each < theirs[:, 0] - AGREEMENT).sum()) for each in (ours[:, 0], model.deviance(held, data))
        ],
        "retried": int(drawn.retried.sum()),
        "failed": int(drawn.failed.sum()),
        "excess": (ours - theirs).ravel(),
    }


@style()
def draw(results: dict[str, dict[str, Any]]) -> Figure:
    figure, axes = canvas()
    excesses = [result["excess"].clip(-1, 1) for result in results.values()]
    axes.hist(excesses, 51, range=(-1.02, 1.02), stacked=True, log=True, label=list(results))
    axes.set(xlabel="Deviance at hepuq's minimum, less that at iminuit's", ylabel="Fits")
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PATCHES))
    parser.add_argument("--toys", type=int, default=200, help="to compare with iminuit")
    parser.add_argument("--starts", type=int, default=8, help="of iminuit, for each toy")
    parser.add_argument("--many", type=int, default=30_000, help="toys in which to count failures")
    options, results = parser.parse_args(), {}
    for name in options.names:
        results[name] = study(name, options.toys, options.starts, options.many)
        print(name, {key: value for key, value in results[name].items() if key != "excess"}, flush=True)
    save("published_toys", {"format_version": 1, **vars(options), **results}, draw(results))


if __name__ == "__main__":
    main()
