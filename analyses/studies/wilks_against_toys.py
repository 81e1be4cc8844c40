"""Wilks' theorem fails for a coupling that enters squared. Feldman-Cousins with toys does not.

Run `python -m analyses.studies.wilks_against_toys`. The model has four Poisson bins with means
sm + c linear + c^2 quadratic.
"""

import csv
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from analyses.studies._study import ROOT, save
from hepuq.frequentist import Model, Parameter, Sample, Scale, run_toys
from hepuq.plots import style

REFERENCE = ROOT / "tests" / "reference" / "eft_wilks_coverage.csv"
LINEAR = {"quadratic_only": [0.0] * 4, "linear_and_quadratic": [-9.0, -4.0, 4.0, 9.0]}
LEVELS = {"68": 0.6827, "95": 0.95}
TOYS = 50_000
TIE = 1e-4  # statistics that differ by less than the fits' precision are equal


def measure(kind: str, value: float) -> dict[str, Any]:
    """Critical values from one set of toys, and the coverage of both methods on an independent set."""
    samples = [
        Sample("sm", [500.0, 400.0, 400.0, 500.0]),
        Sample("linear", LINEAR[kind], [Scale("c")]),
        Sample("quadratic", [30.0, 10.0, 10.0, 30.0], [Scale("c", 2)]),
    ]
    model = Model([Parameter("c", 0.0, (-4.0, 4.0))], samples)
    belt, trials = (run_toys(model, {"c": value}, [value], toys=TOYS, seed=2 * round(100 * value) + i) for i in (0, 1))
    row = {"model": kind, "c_true": value, "failed_toys": int(belt.failed.sum() + trials.failed.sum())}
    for name, cl in LEVELS.items():
        row[f"critical_t_{name}"] = belt.critical(cl)
        row[f"wilks_coverage_{name}"] = float(np.mean(trials.t <= stats.chi2.ppf(cl, 1)))
        row[f"toy_coverage_{name}"] = float(np.mean(trials.t <= belt.critical(cl) + TIE))
    return row


def largest_pull(rows: list[dict[str, Any]]) -> float:
    """The largest difference in Wilks' coverage from the independently computed table, in standard errors."""
    pulls = []
    for known in csv.DictReader(REFERENCE.read_text().splitlines()):
        (row,) = (row for row in rows if (row["model"], row["c_true"]) == (known["model"], float(known["c_true"])))
        for key in (f"wilks_coverage_{name}" for name in LEVELS):
            p = float(known[key])
            pulls.append(abs(row[key] - p) / np.sqrt(p * (1 - p) * (1 / TOYS + 1 / int(known["n_toys"]))))
    return max(pulls)


def main() -> None:
    rows = [measure(kind, step / 4) for kind in LINEAR for step in range(11)]
    with style():
        figure = Figure(figsize=(10, 6), layout="constrained")
        for column, kind in zip(figure.subplots(2, 2, sharex=True, sharey="row").T, LINEAR, strict=True):
            own = [row for row in rows if row["model"] == kind]
            for axes, (name, cl) in zip(column, LEVELS.items(), strict=True):
                for method, label in (("toy", "Feldman-Cousins"), ("wilks", "Wilks")):
                    coverage = [row[f"{method}_coverage_{name}"] for row in own]
                    axes.plot([row["c_true"] for row in own], coverage, "o-", label=label)
                    print(f"{kind}, {label}, nominal {cl}: coverage {min(coverage):.3f} to {max(coverage):.3f}")
                axes.axhline(cl, color="black", linestyle=":")
                axes.set_ylabel(f"Coverage of {name}%")
            column[0].set_title(kind.replace("_", " ").capitalize())
            column[1].set_xlabel("True c")
        figure.axes[0].legend()
    save("wilks_against_toys", {"format_version": 1, "toys": TOYS, "rows": rows}, figure)
    print(f"Failed toys: {sum(row['failed_toys'] for row in rows)}")
    print(f"Largest difference from {REFERENCE.name}: {largest_pull(rows):.1f} standard errors")


if __name__ == "__main__":
    main()
