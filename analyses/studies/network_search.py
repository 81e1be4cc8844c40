"""Which choices make `cp_net` more sensitive? Run `python -m analyses.studies.network_search [ttbar wz ttgamma]`.

Each variant of a shipped config is trained on the first 64% of the signal file and measured on the next 21%. The
shipped choices were made on those events. The last 15% played no part in that: only the shipped network is measured
there.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from analyses.studies._study import BLUE, ORANGE, save, shipped_config
from hepuq import HepuqWarning
from hepuq.config import Config, load_config
from hepuq.events import SelectedEvents, select
from hepuq.models import Examples, Network, fit
from hepuq.plots import style
from hepuq.symmetry import information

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
    given = shipped_config(name)
    keys = {"learn", "inputs", "object_features", "event_features", "symmetry", "network", "training"}
    shipped = {key: value for key, value in given["observables"]["cp_net"].items() if key in keys}
    observables = {label: shipped | change for label, change in {"shipped": {}, **VARIANTS[name]}.items()}
    signal = {label: sample for label, sample in given["samples"].items() if "eft" in sample}
    given |= {"systematics": {}, "inference": None, "bayes": None}
    config = load_config(given | {"observables": observables, "samples": signal})
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=HepuqWarning):
        events = select(config, folder, inputs={label: o.network_inputs for label, o in config.observables.items()})
        return [row for label in observables for row in _rows(config, events, label)]


def _rows(config: Config, events: SelectedEvents, name: str) -> Iterator[dict[str, Any]]:
    (sample,), observable = events.simulation, config.observables[name]
    x, entry, weight = sample.nominal[f"inputs/{name}"], sample.nominal["entry"], sample.weight()
    (coefficient,) = observable.learn or []
    target = np.divide(sample.slope(coefficient), weight, out=np.zeros_like(weight), where=weight != 0)[:, None]
    parts = np.digitize(entry / (entry.max() + 1), [TRAIN_BELOW, CHOOSE_BELOW])
    examples = Examples(x, target, weight, np.flatnonzero(parts == 0))
    settings = replace(observable.training_settings(len(examples)), device="cpu")

    def trained(seed: int) -> tuple[np.ndarray, float]:
        network = Network(events.layouts[name], observable.architecture, parity="odd", seed=seed)
        history = fit(network, examples, training=settings, seed=seed)
        return network.score(x)[:, 0], history.best.cpu_seconds

    def row(label: str, score: np.ndarray, seconds: float, part: int = 1) -> dict[str, Any]:
        found = information(*(values[parts == part] for values in (score, weight, weight * target[:, 0])))
        print(f"{label:36} {found.value:.3e} +- {found.error:.1e}  {seconds:5.1f} s", flush=True)
        return {"variant": label, **asdict(found), "cpu_seconds": seconds}

    score, seconds = trained(0)
    yield row(name, score, seconds)
    if name == "shipped":
        yield row("shipped, on the last 15%", score, seconds, part=2)
        members = [score, *(trained(seed)[0] for seed in range(1, MEMBERS))]
        yield row(f"ensemble of {MEMBERS}", np.mean(members, axis=0), MEMBERS * seconds)


@style()
def draw(name: str, rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    colours = [ORANGE if row["variant"].startswith("shipped") else BLUE for row in rows]
    labels, values, errors = ([row[key] for row in rows] for key in ("variant", "value", "error"))
    axes.barh(labels, values, xerr=errors, color=colours)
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
