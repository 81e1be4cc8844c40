"""Whether the posterior on a coupling is right, and how its credible interval covers.

python -m analyses.studies.posterior_calibration
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from analyses.studies._study import ROOT, save
from hepuq.bayes import Jumps, Prior, credible_covers, markov_chain, posterior
from hepuq.frequentist import (
    Model,
    NormalConstraint,
    Parameter,
    Rate,
    Sample,
    Scale,
    coverage_study,
    feldman_cousins_covers,
    read_workspace,
)
from hepuq.plots import style

WORKSPACE = ROOT / "tests" / "reference" / "workspace_medium.json"
SIMULATIONS, DRAWS, THINNING = 200, 4, 3
PRIOR_WIDTH = 2.0
LABELS = {"feldman_cousins": "Feldman-Cousins", "bayesian": "Credible"}
TRUE_VALUES, TRIALS, CL = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0), 2000, 0.6827


class WrongJumps(Jumps):
    """Leaves the proposal density out of the acceptance ratio."""

    def log_proposal(self, point: np.ndarray) -> float:
        return 0.0


def quadratic_model() -> Model:
    """Four bins with a weak interference and a 10% normalisation. The posterior has two modes when |c| is above 1."""
    rate = Rate("rate", 1.1, 1 / 1.1)
    return Model(
        [Parameter("c", 0, (-20, 20)), Parameter("rate", 0, (-8, 8), NormalConstraint())],
        [
            Sample("sm", [500, 400, 400, 500], [rate]),
            Sample("linear", [-9, -4, 4, 9], [Scale("c"), rate]),
            Sample("quadratic", [30, 10, 10, 30], [Scale("c", 2), rate]),
        ],
    )


def ranks(jumps: type[Jumps]) -> dict[str, Any]:
    """Simulation-based calibration of the whole chain: the truth must have a uniform rank among its draws.

    They are ranked by c, and by the posterior density at c, which is more sensitive to a posterior that is too narrow.
    """
    rng, found = np.random.default_rng(1), []
    model = quadratic_model()
    for index, truth in enumerate(rng.normal(0, [PRIOR_WIDTH, 1], (SIMULATIONS, 2))):
        data = model.observe(rng.poisson(model.expected(truth)))
        approximate = posterior(model, data, {"c": Prior(0, PRIOR_WIDTH)}, method="laplace")
        chain = markov_chain(approximate, draws=DRAWS * THINNING, start=rng.random(), seed=(1, index), jumps=jumps)
        c = np.append(chain[::THINNING, 0], truth[0])
        density = np.interp(c, approximate.axes[0], approximate.density)
        found.append([np.sum(values[:-1] < values[-1]) for values in (c, density)])
    counts = [np.bincount(column, minlength=DRAWS + 1) for column in np.transpose(found)]
    p_values = stats.chisquare(counts, axis=1).pvalue
    return {"by_c": counts[0], "p_by_c": p_values[0], "by_density": counts[1], "p_by_density": p_values[1]}


def nuts_against_laplace() -> dict[str, Any]:
    workspace = read_workspace(WORKSPACE)
    sampled = posterior(workspace.model, workspace.data, "mu", seed=1)
    approximate = posterior(workspace.model, workspace.data, "mu", method="laplace")
    return {"convergence": sampled.convergence, "nuts": sampled.interval(0.95), "laplace": approximate.interval(0.95)}


def coverage() -> dict[str, list[float]]:
    points = coverage_study(
        quadratic_model(),
        "c",
        TRUE_VALUES,
        methods={"feldman_cousins": feldman_cousins_covers, "bayesian": credible_covers},
        cls=[CL],
        trials=TRIALS,
        seed=1,
    )
    return {
        name: [p.covered / p.trials for p in points if p.method == name] for name in ("feldman_cousins", "bayesian")
    }


@style()
def draw(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(11.5, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, found in results["ranks"].items():
        left.stairs(
            found["by_density"], np.arange(DRAWS + 2) - 0.5, lw=2, label=f"{name}: p = {found['p_by_density']:.2g}"
        )
    left.axhline(SIMULATIONS / (DRAWS + 1), color="black", linewidth=1)
    left.set(
        xlabel=f"Rank of the truth among {DRAWS} draws, by density", ylabel="Simulations", ylim=(0, SIMULATIONS / 2)
    )
    for name, fractions in results["coverage"].items():
        covered = np.array(fractions)
        right.errorbar(TRUE_VALUES, covered, np.sqrt(covered * (1 - covered) / TRIALS), fmt="o-", label=LABELS[name])
    right.axhline(CL, color="black", linewidth=1)
    right.set(xlabel="True c", ylabel="Coverage of the 68.3% interval")
    for axes in (left, right):
        axes.legend()
    return figure


if __name__ == "__main__":
    results = {
        "true_values": TRUE_VALUES,
        "coverage": coverage(),
        "medium_workspace": nuts_against_laplace(),
        "ranks": {"Right acceptance": ranks(Jumps), "Wrong acceptance": ranks(WrongJumps)},
    }
    save("posterior_calibration", results, draw(results))
