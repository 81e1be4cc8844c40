"""What each calibration method, and the gate at each efficiency, cost in information on ctGIm.

Run `python -m analyses.calibration_cost`. The networks are those of configs/ttbar.yaml, trained once. Each fold has
its own map, so even a strictly rising one can cost information, by ordering the events of different folds wrongly.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from analyses._study import OUTPUT, save
from hepuq.config import ChainOptions, load_config
from hepuq.core import Serial
from hepuq.plots import BLUE, ORANGE, styled
from hepuq.symmetry import information
from hepuq.uncertainty import reliability
from hepuq.workflow import Run, fit_chains, needed_columns, read, train

METHODS = ("temperature", "centered_isotonic", "isotonic", "histogram")
EFFICIENCIES = (0.999, 0.995, 0.99, 0.95)


def with_options(run: Run, options: dict[str, Any]) -> Run:
    steps = ChainOptions.model_validate(options)
    observable = run.config.observables["cp_net"].model_copy(update={key: getattr(steps, key) for key in options})
    return replace(run, config=run.config.model_copy(update={"observables": {"cp_net": observable}}))


def measured() -> dict[str, dict[str, float]]:
    run = Run(load_config("configs/ttbar.yaml"), OUTPUT / "calibration_cost", Serial())
    events = read(run, needed_columns(run.config))
    trained, sample = train(run, events), events.samples["ttbar"]
    columns = {name: sample.nominal[name] for name in sample.nominal.names}
    outputs = trained["cp_net"].score(columns["inputs/cp_net"], columns["hash"])
    sm, linear = (columns["terms"][:, sample.monomials.index(monomial)] for monomial in ((), ("ctGIm",)))

    def figures(score: np.ndarray, kept: np.ndarray) -> dict[str, float]:
        found = information(score[kept], sm[kept], linear[kept]).value * sm[kept].sum() / sm.sum()
        check = reliability(score, linear / sm, sm, kind="odd")
        return {"information": found, "ece": check.ece, "ece_chance": check.ece_chance}

    everything = np.ones(len(sm), dtype=bool)
    rows, gates = {"raw": figures(outputs[:, 0], everything)}, {}
    for method, efficiency in zip(METHODS, EFFICIENCIES, strict=True):
        changed = with_options(run, {"calibration": method, "gate": {"efficiency": efficiency}})
        scored = fit_chains(changed, events, trained)["cp_net"].apply(outputs, columns)
        rows[method] = figures(scored["score"], everything)
        gates[f"gate at {efficiency:.1%}"] = figures(outputs[:, 0], ~scored["gated"])
    return rows | gates


@styled
def draw(rows: dict[str, dict[str, float]], lost: dict[str, float]) -> Figure:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.barh(list(lost)[1:], list(lost.values())[1:], color=BLUE)
    left.set_xlabel("Information on ctGIm lost [%]")
    right.barh(["raw", *METHODS], [1e3 * rows[name]["ece"] for name in ("raw", *METHODS)], color=ORANGE)
    right.axvline(1e3 * rows["raw"]["ece_chance"], color="black", linewidth=1, label="Chance")
    right.set_xlabel("Expected calibration error x 1000")
    right.legend(loc="lower right", frameon=True)
    for axes in (left, right):
        axes.invert_yaxis()
    return figure


def main() -> None:
    rows = measured()
    lost = {name: 100 * (1 - row["information"] / rows["raw"]["information"]) for name, row in rows.items()}
    for name, row in rows.items():
        print(f"{name:18} {lost[name]:+.2f}% lost;", *(f"{key} {value:.3g}" for key, value in row.items()))
    save("calibration_cost", {"format_version": 1, "steps": rows}, draw(rows, lost))


if __name__ == "__main__":
    main()
