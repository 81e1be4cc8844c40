"""Coverage of 90% intervals on the top-pair mass in each tenth of several quantities, and their mean width.

`true` regresses the generated mass. Only the sample without a shower stores that: a third of it is run, and the rest is
scored by `hepuq apply`. `showered` regresses the mass of the reconstructed pair, from the objects alone. That sample is
too small to split, so its own events are scored, each by networks and thresholds that never saw it.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import uproot
from matplotlib.figure import Figure

import hepuq
from analyses.studies._study import ROOT, command, save, shipped_config
from hepuq.config import load_config
from hepuq.events import select
from hepuq.uncertainty import Ranges

PAIR = "(top.top + top.antitop).mass"
AXES = {
    "Leading pT": "max(lep[0].pt, jet[0].pt)",
    "Lepton pT": "lep[0].pt",
    "Missing pT": "met.pt",
    "Visible mass": "(lep[0] + lep[1] + jet[0] + jet[1]).mass",
}
ON_AVERAGE = {"method": "split", "auto_slices": False}
QUANTILES = [0.05, 0.5, 0.95]
METHODS = {
    "one_width": (None, {**ON_AVERAGE, "score": "absolute"}),
    "cqr": (QUANTILES, {**ON_AVERAGE, "score": "quantile"}),
    "default": (None, True),
    "default_with_quantiles": (QUANTILES, True),
    "cv_plus": (None, "cv+"),
}
RUN_EVENTS = 60_000


def config_of(case: str, file: Path) -> dict[str, Any]:
    shipped = shipped_config("ttbar_showered")
    config = {key: shipped[key] for key in ("seed", "objects", "define", "selection")}
    target = "Gen_mtt" if case == "true" else PAIR
    if case == "showered":
        config["selection"]["top pair"] = "top.solved"
    # The default features hold the reconstructed mass itself.
    network = {"features": "reconstructed" if case == "true" else "geometric"}
    config["observables"] = {
        name: {
            "regress": {"target": target, "quantiles": quantiles},
            "inputs": {"lep": 2, "jet": 2, "met": 1},
            "network": network,
            "conformal": {"method": options} if isinstance(options, str) else options,
        }
        for name, (quantiles, options) in METHODS.items()
        if case == "true" or name != "cv_plus"
    }
    return config | {"samples": {"ttbar": {"files": str(file)}}}


def split(source: Path, folder: Path) -> tuple[Path, Path]:
    with uproot.open(source) as file:
        events = file["Events"].arrays(filter_name=lambda name: not name.startswith(("n", "LHE", "Photon")))
    for name, part in (("run", events[:RUN_EVENTS]), ("new", events[RUN_EVENTS:])):
        with uproot.recreate(folder / f"{name}.root", compression=None) as file:
            columns = {field: part[field] for field in part.fields}
            file.mktree("Events", {field: values.type.content for field, values in columns.items()}).extend(columns)
    return folder / "run.root", folder / "new.root"


def measure(case: str, folder: Path) -> dict[str, Any]:
    samples = ROOT / "data_samples"
    run, new = (
        split(samples / "ttbar_dilepton.root", folder) if case == "true" else [samples / "ttbar_showered.root"] * 2
    )
    config = config_of(case, run)
    hepuq.run(config, folder / "run", workers=1, report=False)
    command("apply", folder / "run", new, "--sample", "ttbar", "-o", folder / "friend.root")
    with uproot.open(folder / "friend.root") as file:
        scored = file["Friends"].arrays(library="np")
    target = config["observables"]["default"]["regress"]["target"]
    axes = AXES | (
        {"Mass of the reconstructed pair": f"default({PAIR}, 0)", "True top pT": "Gen_top_pt"} if case == "true" else {}
    )
    events = select(load_config(config_of(case, new)), folder / "events", [target, *axes.values()]).samples["ttbar"]
    rows, truth = np.array(events.nominal["entry"]), np.array(events.nominal[f"value/{target}"])
    found = {}
    for name in config["observables"]:
        lower, upper = scored[f"{name}_lower"][rows], scored[f"{name}_upper"][rows]
        covered = (lower <= truth) & (truth <= upper)
        along = {label: np.array(events.nominal[f"value/{text}"]) for label, text in axes.items()}
        along = {"Estimated mass": scored[name][rows], **along}
        tenths = {label: [covered[m].mean() for m in Ranges.fit(label, x)(x).values()] for label, x in along.items()}
        found[name] = {
            "events": len(rows),
            "coverage": covered.mean(),
            "width": np.mean(upper - lower),
            "tenths": tenths,
        }
        spans = ", ".join(f"{label} {min(own):.1%} to {max(own):.1%}" for label, own in tenths.items())
        print(
            f"{case}, {name}: {len(rows)} events, {covered.mean():.2%}, {np.mean(upper - lower):.1f} GeV; {spans}",
            flush=True,
        )
    return found


def draw(results: dict[str, Any]) -> Figure:
    shown = ["Leading pT", "Visible mass", "Estimated mass"]
    figure = Figure(figsize=(11, 3.2 * len(results)), layout="constrained")
    rows = figure.subplots(len(results), len(shown), sharey="row", squeeze=False)
    for row, (case, methods) in zip(rows, results.items(), strict=True):
        for axes, label in zip(row, shown, strict=True):
            axes.axhspan(88, 92, color="0.9")
            for name, found in methods.items():
                axes.plot(np.arange(1, 11), 100 * np.array(found["tenths"][label]), "o-", markersize=3, label=name)
            axes.set_xlabel(f"Tenth of {label[0].lower()}{label[1:]}")
        row[0].set_ylabel(f"Coverage [%], {case}")
        row[0].legend()
    return figure


if __name__ == "__main__":
    results = {}
    for case in sys.argv[1:] or ["true", "showered"]:
        with TemporaryDirectory() as folder:
            results[case] = measure(case, Path(folder))
    save("conformal_slices", results, draw(results))
