"""Random Standard Model analyses: how often a correct one is refused, and whether a faulty one fakes a signal.

python -m analyses.studies.random_analyses [CORRECT] [FAULTY]
"""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import uproot
from numpy.typing import NDArray

import hepuq

Columns = dict[str, NDArray[Any]]

FAULTS = ("asymmetric cut", "placeholder", "repeated events", "missing unit", "points in the wrong order")
POINTS: tuple[dict[str, int], ...] = ({}, {"c": 1}, {"c": -1})
LEPTONS = {"pt": ["pt1", "pt2"], "eta": ["eta1", "eta2"], "phi": ["phi1", "phi2"], "charge": ["q1", "q2"]}
OBSERVABLES = {
    "odd": ["tanh(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)", "triple"],
    "even": ["lep[0].pt + lep[1].pt", "abs(eta1 - eta2)"],
}


@dataclass(frozen=True)
class Outcome:
    seed: int
    fault: str | None
    verdict: str
    """`valid`, `not valid` or `refused`."""
    cause: str = ""
    excluded: float = 0.0
    """How many standard deviations the true value 0 lies from a valid interval's centre, if it is outside."""


def events(rng: np.random.Generator, size: int, first: int) -> Columns:
    columns: Columns = {
        "run": np.ones(size, int),
        "luminosityBlock": np.ones(size, int),
        "event": first + np.arange(size),
    }
    for i, charge in (1, 1), (2, -1):
        columns |= {f"pt{i}": 20 + rng.exponential(30, size), f"eta{i}": rng.normal(0, 1, size)}
        columns |= {f"phi{i}": rng.uniform(-np.pi, np.pi, size), f"q{i}": np.full(size, charge)}
    triple = np.tanh(columns["eta1"] - columns["eta2"]) * np.sin(columns["phi1"] - columns["phi2"])
    return columns | {"triple": triple, "iso": rng.exponential(1, size)}


def analysis(seed: int, fault: str | None) -> tuple[dict[str, Any], dict[str, Columns]]:
    """A config and its files: 1,000 to 50,000 simulated events, up to 20% of them negative, for 300 to 200,000."""
    rng = np.random.default_rng(seed)
    simulated, expected = (round(np.exp(rng.uniform(*np.log(ends)))) for ends in ((1000, 50_000), (300, 200_000)))
    negative, scatter, parity = rng.choice([0, 0.1, 0.2]), rng.choice([0, 0.3]), str(rng.choice(["odd", "even"]))
    parity = "odd" if fault == "asymmetric cut" else parity
    mc, data = events(rng, simulated, 0), events(rng, rng.poisson(expected), 10**6)
    signs = np.where(rng.random(simulated) < negative, -1, 1) / (1 - 2 * negative)
    mc["w"] = expected / simulated * signs * rng.lognormal(-(scatter**2) / 2, scatter, simulated)
    even = np.tanh((mc["pt1"] + mc["pt2"]) / 50 - 2) + np.tanh(np.abs(mc["eta1"] - mc["eta2"]) - 1)
    slope = 0.1 * (mc["triple"] if parity == "odd" else even)
    mc |= {f"r{i}": (1 + point.get("c", 0) * slope / 2) ** 2 for i, point in enumerate(POINTS)}
    eft = {"ratios": ["r0", "r1", "r2"], "points": list(POINTS), "parity": {"c": parity}}
    expression = str(rng.choice(OBSERVABLES[parity]))
    config: dict[str, Any] = {
        "seed": seed,
        "samples": {"mc": {"files": ["mc"], "weight": "w", "eft": eft}, "data": {"files": ["data"], "data": True}},
        "objects": {"lep": {"fields": LEPTONS, "where": "pt > 25 && abs(eta) < 2.5"}},
        "selection": {"two leptons": "count(lep) == 2", "isolated": "iso < 4"},
        "observables": {"f": {"expression": expression} | ({"parity": "odd"} if parity == "odd" else {})},
        "systematics": {"lumi": {"normalization": 1.02}, "id": {"weight": "1 + 0.01 * sum(abs(lep.eta))"}},
        "inference": {"parameters": "c", "confidence": 0.95, "toys": 400, "precision": 0.1, "coverage": 200},
    }
    if rng.random() < 0.5:
        del config["systematics"]
    files = {"mc": mc, "data": data}
    if fault:
        _break(np.random.default_rng([seed, 1]), fault, config, files)
    return config, files


def _break(rng: np.random.Generator, fault: str, config: dict[str, Any], files: dict[str, Columns]) -> None:
    chosen = [[files["data"]], [files["mc"]], [files["data"], files["mc"]]][rng.integers(3)]
    if fault == "asymmetric cut":
        config["selection"]["one side"] = f"{rng.choice(OBSERVABLES['odd'])} > {-1 + np.exp(rng.uniform(-5, -0.5))}"
    elif fault == "placeholder":
        branch, value = rng.choice(["triple", "iso", "phi2", "eta1", "pt2"]), rng.choice([-999, -99, -9999, 999, -10])
        for columns in chosen:
            columns[branch][rng.random(len(columns[branch])) < np.exp(rng.uniform(-6, -2))] = value
    elif fault == "repeated events":
        data = files["data"]
        quantity = data["triple"] if "parity" in config["observables"]["f"] else data["pt1"] + data["pt2"]
        twice = quantity > np.quantile(quantity, rng.uniform(0.5, 0.99))
        files["stream"] = {branch: values[twice] for branch, values in data.items()}
        config["samples"]["data"]["files"].append("stream")
    elif fault == "missing unit":
        for columns in chosen:
            columns |= {branch: 1000 * columns[branch] for branch in ("pt1", "pt2")}
    else:
        config["samples"]["mc"]["eft"]["points"] = list(list(permutations(POINTS))[rng.integers(1, 6)])


def outcome(task: tuple[int, str | None]) -> Outcome:
    config, files = analysis(*task)
    if task[1]:
        config["inference"]["coverage"] = False  # so that no fault is caught by luck
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=hepuq.HepuqWarning):
        for name, columns in files.items():
            with uproot.recreate(Path(folder, f"{name}.root")) as file:
                file.mktree("Events", {branch: values.dtype for branch, values in columns.items()}).extend(columns)
        for sample in config["samples"].values():
            sample["files"] = [f"{folder}/{name}.root" for name in sample["files"]]
        try:
            results = hepuq.run(config, Path(folder, "run"), workers=1, unblind=True, report=False)
        except hepuq.InputError as error:
            return Outcome(*task, "refused", str(error))
    if not results.valid:
        return Outcome(*task, "not valid", next(f["message"] for f in results.failures if f["decisive"]))
    reported = (
        i for i in results.intervals if i["valid"] and (i["data"], i["method"]) == ("observed", "feldman_cousins")
    )
    distances = (min(1.96 * abs(high + low) / (high - low) for low, high in i["segments"]) for i in reported)
    return Outcome(*task, "valid", excluded=max(distance * (distance > 1.96) for distance in distances))


def main(correct: int = 200, faulty: int = 200) -> None:
    tasks = [(seed, None) for seed in range(correct)] + [(10**6 + i, FAULTS[i % len(FAULTS)]) for i in range(faulty)]
    outcomes = joblib.Parallel(n_jobs=-1)(map(joblib.delayed(outcome), tasks))
    for fault in None, *FAULTS:
        own = [each for each in outcomes if each.fault == fault]
        worst, outside = max((each.excluded for each in own), default=0), sum(each.excluded > 0 for each in own)
        print(
            f"{fault or 'correct'}: {dict(Counter(o.verdict for o in own))}; {outside} exclude 0, by up to {worst:.1f}σ"
        )
    for each in outcomes:
        if (each.fault is None and each.verdict != "valid") or each.excluded > 4:
            print(each)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
