"""The Feldman-Cousins interval on the templates of a finished ttbar run: does it cover, and can that check fail?

Run `make demo`, then `python -m analyses.studies.ttbar_coverage [runs/ttbar]`. It takes a few minutes.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hepuq
from analyses.studies._study import save
from hepuq.frequentist import (
    Channel,
    CoveragePoint,
    Model,
    Shape,
    coverage_study,
    coverage_verdict,
    eft_model,
    feldman_cousins,
    feldman_cousins_covers,
    hypothesis_test,
    wilks,
)
from hepuq.plots import style

NAME = "ctGIm"
CLS = (0.6827, 0.95)
METHODS = {"feldman_cousins": feldman_cousins_covers}


def halved_interference(channels: Sequence[Channel]) -> tuple[Model, Model]:
    """The model, and a generator whose linear term is half as large."""
    model = eft_model(channels, [NAME])
    samples = [
        replace(s, nominal=np.divide(s.nominal, 2), modifiers=[m for m in s.modifiers if not isinstance(m, Shape)])
        if s.name.endswith(f" {NAME}")
        else s
        for s in model.samples
    ]
    return model, Model(model.parameters, samples, model.bins)


def agreement(model: Model, truth: float, *, experiments: int, precision: float, toys: int) -> dict[str, int]:
    """Compare the reported segments of pseudo-experiments with a test at the true value that has its own toys.

    The two can differ by toy noise, so a disagreement is `beyond_errors` only if the true value is more than three
    errors from the nearest edge and the p-value more than three errors from 1 - cl.
    """
    data = model.sample(model.point({NAME: truth}), experiments, np.random.default_rng(1))
    counts = {"compared": 0, "covered": 0, "disagree": 0, "beyond_errors": 0}
    for i in range(experiments):
        result = feldman_cousins(model, data[i], NAME, cls=CLS, seed=i, precision=precision, toys=400)
        test = hypothesis_test(model, data[i], {NAME: truth}, toys=toys, seed=experiments + i)
        for cl, interval in result.intervals.items():
            differ = interval.contains(truth) != (test.p_value > 1 - cl)
            far = np.all(np.abs(np.array(interval.segments) - truth) > 3 * np.array(interval.edge_errors))
            counts["compared"] += 1
            counts["covered"] += interval.contains(truth)
            counts["disagree"] += differ
            counts["beyond_errors"] += bool(differ and far and abs(test.p_value - (1 - cl)) > 3 * test.error)
    return counts


def pull(point: CoveragePoint) -> float:
    return float((point.covered / point.trials - point.cl) / np.sqrt(point.cl * (1 - point.cl) / point.trials))


def summarise(points: Sequence[CoveragePoint]) -> dict[str, Any]:
    pooled = {cl: float(np.mean([p.covered / p.trials for p in points if p.cl == cl])) for cl in CLS}
    return {
        "passed": coverage_verdict(points).passed,
        "largest_pull": max(map(pull, points), key=abs),
        "pooled": pooled,
    }


@style()
def draw(studies: dict[str, list[CoveragePoint]]) -> Figure:
    figure = Figure(figsize=(11.5, 6), layout="constrained")
    for column, (title, points) in zip(figure.subplots(len(CLS), len(studies)).T, studies.items(), strict=True):
        for axes, cl in zip(column, CLS, strict=True):
            values, covered, trials = np.array([(p.true_value, p.covered, p.trials) for p in points if p.cl == cl]).T
            axes.errorbar(values, covered / trials, np.sqrt(cl * (1 - cl) / trials), fmt="o")
            axes.axhline(cl, color="black", linewidth=1)
            axes.set_ylabel(f"Coverage of {cl:.1%}")
        column[0].set_title(title)
        column[-1].set_xlabel(f"True {NAME}")
    return figure


def main(folder: Path) -> None:
    (binned,) = (each for each in hepuq.load(folder).record.templates if each.observable == "cp_net")
    model, wrong = halved_interference(binned.channels)
    edge = round(wilks(model, model.asimov(model.initial), NAME, cl=0.95).segments[0][1], 3)
    values = [edge * fraction for fraction in (-1, -0.5, 0, 0.5, 1)]
    studies = {
        "As modelled": coverage_study(model, NAME, values, methods=METHODS, trials=10_000, seed=1),
        "Interference halved in the generator": coverage_study(
            model, NAME, values, methods=METHODS, seed=2, source=wrong
        ),
    }
    # The worst of ten points is bound to stand out. Only new experiments can tell whether it is a bias.
    worst = max(studies["As modelled"], key=lambda point: abs(pull(point))).true_value
    again = coverage_study(model, NAME, [worst], methods=METHODS, trials=100_000, seed=4)
    injected = feldman_cousins(model, model.asimov(model.point({NAME: 0.1})), NAME, seed=3)
    summary = {
        **{title: summarise(points) for title, points in studies.items()},
        "the worst point again": {"true_value": worst, **summarise(again)},
        "injected 0.1": {"best_fit": injected.best[NAME], "segments": injected.intervals[0.95].segments},
        "segments against the test": agreement(model, edge, experiments=200, precision=0.05, toys=4000),
    }
    for title, outcome in summary.items():
        print(f"{title}: {outcome}")
    save("ttbar_coverage", {"format_version": 1, **summary, "points": studies}, draw(studies))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/ttbar"))
