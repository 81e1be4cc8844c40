"""The compiled fitter against iminuit on random models that are hard to fit, and how often its toys fail.

Run `python -m analyses.studies.toy_fitter`. It takes a few minutes, nearly all of them in iminuit.
"""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize

from analyses.studies._study import canvas, save
from hepuq.frequentist import (
    BinScale,
    Data,
    Model,
    NormalConstraint,
    Parameter,
    PoissonConstraint,
    Rate,
    Sample,
    Scale,
    Shape,
    Statistic,
    fit,
    minuit_fit,
    positive_start,
    run_toys,
)
from hepuq.plots import style

KINDS = ("boundary", "two minima", "no interference", "empty bins", "negative totals", "two couplings")


def random_model(kind: str, rng: np.random.Generator) -> tuple[Model, np.ndarray]:
    """A model in `c` with nuisances of every type, and a point at which its totals are positive."""
    bins = int(rng.integers(2, 9))
    few = kind in ("empty bins", "negative totals")
    sm = rng.uniform(0.3, 3, bins) * (1 if few else 10 ** rng.uniform(0.7, 4))
    linear, quadratic = np.sqrt(sm) * rng.normal(0, 0.6, bins), np.sqrt(sm) * rng.uniform(0.1, 1.5, bins)
    shifted = [sm * (1 + sign * rng.normal(0.03, 0.04, bins)) for sign in (1, -1)]
    rate = Rate("rate", rng.uniform(1.02, 1.3), rng.uniform(0.8, 0.99))
    gammas = [f"gamma {i // 2}" for i in range(bins)]
    parameters = [Parameter("c", 0.0, (0.0 if kind in ("boundary", "empty bins") else -20.0, 20.0))]
    parameters += [Parameter(name, constraint=NormalConstraint()) for name in ("rate", "shape", "signal rate")]
    for name in dict.fromkeys(gammas):
        tau = 10 ** rng.uniform(1, 3.5)
        constraint = PoissonConstraint(tau, tau) if rng.random() < 0.5 else NormalConstraint(1.0, tau**-0.5)
        parameters.append(Parameter(name, 1.0, (1e-10, 10.0), constraint))
    samples = [Sample("sm", sm, [rate, Shape("shape", *shifted), BinScale(gammas)])]
    signal = Rate("signal rate", 1.1, 0.92)
    if kind in ("boundary", "empty bins"):
        samples.append(Sample("signal", quadratic, [Scale("c"), signal]))
    elif kind != "no interference":
        samples.append(Sample("linear", linear - quadratic * rng.integers(0, 3), [Scale("c"), signal]))
    if kind in ("two minima", "no interference", "two couplings"):
        samples.append(Sample("quadratic", quadratic, [Scale("c", 2), signal]))
    if kind == "two couplings":
        parameters.append(Parameter("d", 0.0, (-20.0, 20.0)))
        other = np.sqrt(sm) * rng.uniform(0.1, 1.5, bins)
        samples.append(Sample("d", np.sqrt(sm) * rng.normal(0, 1, bins), [Scale("d")]))
        samples.append(Sample("d^2", other, [Scale("d", 2)]))
        samples.append(Sample("c d", np.sqrt(other * quadratic) * rng.uniform(-1, 1, bins), [Scale("c"), Scale("d")]))
    model = Model(parameters, samples)
    value = max(rng.normal(0, 1.2), model.bounds[0, 0])
    while model.expected(model.point({"c": value})).min() < 0.1:
        value /= 2
    return model, model.point({"c": value})


def reference_deviance(model: Model, data: Data, truth: np.ndarray, fixed: list[str]) -> float:
    """The lowest deviance that iminuit finds from a grid in the free couplings, and from each corner of two nuisances.

    Migrad cannot follow the edge at which an empty bin's total reaches zero, so SLSQP with that constraint goes on.
    """
    free = model.free(fixed)
    couplings = [model.index(name) for name in ("c", "d") if name in model.names and name not in fixed]
    axis = (-3.0, -1.0, 0.2, 1.5, 4.0) if len(couplings) == 1 else (-2.0, 0.2, 2.5)
    minima = []
    for *values, rate, shape in product(*[axis] * len(couplings), (-0.8, 0.8), (-0.8, 0.8)):
        start = model.point({"rate": rate, "shape": shape}, truth)
        start[couplings] = np.clip(values, model.bounds[couplings, 0] + 0.01, None)
        if (inside := positive_start(model, data, start, free)) is None:
            continue
        minima.append(minuit_fit(model, data, inside, free))
    point, lowest, _ = min(minima, key=lambda minimum: minimum[1])
    return min(lowest, _constrained(model, data, point, free)) if (data.counts == 0).any() else lowest


def _constrained(model: Model, data: Data, start: np.ndarray, free: np.ndarray) -> float:
    def deviance(values: np.ndarray) -> float:
        counts = model.expected(values)
        filled = data.counts > 0
        main = counts - data.counts - data.counts * np.log(np.where(filled, counts.clip(1e-9) / data.counts.clip(1), 1))
        rates = values[model.poisson] * model.tau
        n = data.auxiliary[model.poisson]
        poisson = rates - n - n * np.log(rates / n.clip(1))
        return float(2 * main.sum() + 2 * poisson.sum() + model.precision @ (values - data.auxiliary) ** 2)

    positive = {"type": "ineq", "fun": model.expected, "jac": model.jacobian}
    bounds = np.where(free[:, None], model.bounds, start[:, None])
    result = optimize.minimize(deviance, start, method="SLSQP", bounds=bounds, constraints=positive, tol=1e-10)
    return float(result.fun) if model.expected(result.x).min() > -1e-7 else np.inf


def differences(kind: str, seed: int, toys: int) -> np.ndarray:
    """Our t less the reference's, for toys of one random model."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    model, truth = random_model(kind, rng)
    data = model.sample(truth, toys, rng)
    ours = Statistic(model, {"c": truth[0]}, truth, drawn_near=True)(data, truth)[0].t
    theirs = [
        reference_deviance(model, data[i], truth, ["c"]) - reference_deviance(model, data[i], truth, [])
        for i in range(toys)
    ]
    return ours - theirs


def failures(kind: str, models: int, toys: int) -> dict[str, int]:
    """Toys are drawn at the fit to one experiment, as an interval's are. That can be on a bound, or at a total of 0."""
    counts = {"toys": models * toys, "retried": 0, "failed": 0}
    for seed in range(models):
        rng = np.random.default_rng([seed, KINDS.index(kind)])
        model, truth = random_model(kind, rng)
        best = fit(model, model.sample(truth, 1, rng)[0])
        drawn = run_toys(model, {"c": best["c"]}, best.values, toys=toys, seed=seed)
        counts["retried"] += int(drawn.retried.sum())
        counts["failed"] += int(drawn.failed.sum())
    return counts


@style()
def draw(found: dict[str, np.ndarray]) -> Figure:
    figure, axes = canvas()
    sizes = [np.log10(np.abs(values).clip(1e-10)) for values in found.values()]
    axes.hist(sizes, 22, range=(-10, 1), stacked=True, label=list(found))
    axes.axvline(-3, color="black", linestyle=":")
    axes.set(xlabel=r"$\log_{10} |t - t_\mathrm{iminuit}|$", ylabel="Toys")
    axes.legend()
    return figure


def main() -> None:
    found = {kind: np.concatenate([differences(kind, seed, 1) for seed in range(20)]) for kind in KINDS}
    summary: dict[str, Any] = {"format_version": 1}
    for kind, values in found.items():
        summary[kind] = {
            "compared": len(values),
            "beyond 1e-3": values[np.abs(values) > 1e-3],
            "median": np.median(np.abs(values)),
            **failures(kind, 100, 1000),
        }
        print(kind, summary[kind], flush=True)
    save("toy_fitter", summary, draw(found))


if __name__ == "__main__":
    main()
