"""Which choices make `cp_net` more sensitive? Run `python -m analyses.network_search [ttbar wz ttgamma]`.

Each variant of a shipped config is trained on the first 64% of the signal file and measured on the next 21%. The
shipped choices were made on those events. The last 15% played no part in that: only the shipped network is measured
there.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from analyses._study import save
from hepuq.config import Observable, load_config
from hepuq.core import Serial, collected_warnings
from hepuq.models import Examples, fit
from hepuq.plots import BLUE, ORANGE, plain, styled
from hepuq.symmetry import information
from hepuq.workflow import FoldTask, Run, read, request
from hepuq.workflow._training import stage as training_stage

ROOT = Path(__file__).parent.parent
TRAIN_BELOW, CHOOSE_BELOW = 0.64, 0.85
MEMBERS = 3

DEFAULTS: dict[str, Any] = {"event_features": {}, "network": {}, "training": {}}
NARROW = [32, 32]
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "ttbar": {
        "no hook, defaults": DEFAULTS,
        "no hook, set": DEFAULTS | {"network": {"backbone": "set", "hidden": NARROW}},
        "no hook, attention": DEFAULTS | {"network": {"backbone": "attention", "hidden": NARROW}},
        "b-tags and flavour": {"object_features": {"jet": ["btag"], "lep": ["abs(pdgId)"]}},
        "symmetry mirror": {"symmetry": "mirror"},
    },
    "wz": {
        "no hook, defaults, mirror": DEFAULTS | {"inputs": {"lep": 3, "met": 1}},
        "no hook, defaults, full": DEFAULTS | {"inputs": {"lep": 3, "met": 1}, "symmetry": "full"},
        "no hook, mirror, untamed": DEFAULTS | {"inputs": {"lep": 3, "met": 1}, "training": {"tame_tails": False}},
    },
    "ttgamma": {
        "no hook, defaults": DEFAULTS,
        "no hook, attention": DEFAULTS | {"network": {"backbone": "attention", "hidden": NARROW}},
        "default network": {"network": {}, "training": {}},
        "no b-tags": {"object_features": {}},
        "symmetry mirror": {"symmetry": "mirror"},
    },
}


def study(name: str) -> list[dict[str, Any]]:
    config = load_config(ROOT / "configs" / f"{name}.yaml")
    keys = {"learn", "inputs", "object_features", "event_features", "symmetry", "network", "training"}
    shipped = config.observables["cp_net"].model_dump(include=keys)
    observables = {label: Observable(**shipped | change) for label, change in {"shipped": {}, **VARIANTS[name]}.items()}
    signal = {label: sample for label, sample in config.samples.items() if sample.eft}
    config = config.model_copy(update={"observables": observables, "samples": signal, "systematics": {}})
    with tempfile.TemporaryDirectory() as folder, collected_warnings():
        run = Run(config, Path(folder), Serial())
        events = read(run, request(config))
        entry = events.simulation[0].nominal["entry"]
        parts = np.digitize(entry / (entry.max() + 1), [TRAIN_BELOW, CHOOSE_BELOW])
        return [row for label in observables for row in _rows(training_stage.fold_tasks(run, events, label)[0], parts)]


def _rows(task: FoldTask, parts: np.ndarray) -> Iterator[dict[str, Any]]:
    x, target, weight = (task.data.table[column] for column in ("x", "target", "weight"))

    def trained(seed: int) -> tuple[np.ndarray, float]:
        network = task.network(seed)
        examples = Examples(x, target, weight, np.flatnonzero(parts == 0))
        history = fit(network, examples, training=replace(task.training, device="cpu"), seed=seed)
        return network.score(x)[:, 0], history.best.cpu_seconds

    def row(label: str, score: np.ndarray, seconds: float, part: int = 1) -> dict[str, Any]:
        found = information(*(values[parts == part] for values in (score, weight, weight * target[:, 0])))
        print(f"{label:36} {found.value:.3e} +- {found.error:.1e}  {seconds:5.1f} s", flush=True)
        return {"variant": label, **asdict(found), "cpu_seconds": seconds}

    score, seconds = trained(0)
    yield row(task.name, score, seconds)
    if task.name == "shipped":
        yield row("shipped, on the last 15%", score, seconds, part=2)
        members = [score, *(trained(seed)[0] for seed in range(1, MEMBERS))]
        yield row(f"ensemble of {MEMBERS}", np.mean(members, axis=0), MEMBERS * seconds)


@styled
def draw(name: str, rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    colours = [ORANGE if row["variant"].startswith("shipped") else BLUE for row in rows]
    labels, values, errors = ([row[key] for row in rows] for key in ("variant", "value", "error"))
    axes.barh([plain(label) for label in labels], values, xerr=errors, color=colours)
    axes.tick_params(axis="y", which="both", length=0)
    axes.invert_yaxis()
    axes.set_xlabel("Information per event", loc="center")
    axes.set_title(name)
    return figure


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    for name in names or VARIANTS:
        print(name)
        rows = study(name)
        save(f"network_search_{name}", {"rows": rows}, draw(name, rows))


if __name__ == "__main__":
    main(sys.argv[1:])
