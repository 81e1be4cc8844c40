"""Random HistFactory workspaces, fitted by hepuq and by pyhf.

Run `python -m analyses.studies.random_workspaces [WORKSPACES]`. It compares -2 ln L at equal parameters and at each
tool's minimum, and counts the toy fits that fail.
"""

import sys
from typing import Any

import numpy as np
import pyhf

from analyses.studies._study import canvas, save
from hepuq.frequentist import fit, read_workspace, run_toys
from hepuq.plots import style

TOYS = 1000


def random_workspace(seed: int) -> dict[str, Any]:
    """One to three channels with any of the seven modifiers, from under one to thousands of events in a bin."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(["SR", "CR", "low mass"])[: rng.integers(1, 4)].tolist()
    channels = [_channel(name, rng, signal=name == names[0] or rng.random() < 0.5) for name in names]
    strength = rng.choice([0, 1, 2])
    observations = []
    for channel in channels:
        mean = sum(np.array(s["data"]) * (strength if s["name"] == "signal" else 1) for s in channel["samples"])
        counts = rng.poisson(mean * rng.lognormal(0, 0.05, np.shape(mean)))
        observations.append({"name": channel["name"], "data": counts.tolist()})
    config = {"poi": "mu", "parameters": _settings(channels, rng)}
    return {
        "channels": channels,
        "observations": observations,
        "measurements": [{"name": "random", "config": config}],
        "version": "1.0.0",
    }


def _channel(name: str, rng: np.random.Generator, signal: bool) -> dict[str, Any]:
    bins, scale = rng.integers(1, 8), 10 ** rng.uniform(0, 3.3)
    samples = []
    for sample in ["signal"] * signal + ["top", "jets", "fakes"][: rng.integers(1, 4)]:
        counts = scale * rng.uniform(0.2, 1, bins) * (0.3 if sample == "signal" else 1)
        if sample != "top":
            counts[rng.random(bins) < 0.1] = 0
        samples.append({"name": sample, "data": counts.tolist(), "modifiers": _modifiers(name, sample, counts, rng)})
    return {"name": name, "samples": samples}


def _modifiers(channel: str, sample: str, counts: np.ndarray, rng: np.random.Generator) -> list[dict[str, Any]]:
    def errors() -> list[float]:
        return (counts * rng.uniform(0.01, 0.3, len(counts)) * (rng.random(len(counts)) > 0.1)).tolist()

    def rate() -> dict[str, float]:
        up, down = rng.uniform(0.02, 0.25, 2) * rng.choice([1, -1]) * [1, rng.choice([-1, 1], p=[0.85, 0.15])]
        return {"hi": 1 + up, "lo": 1 + down}

    def shape() -> dict[str, list[float]]:
        shift, bend = rng.normal(0, 0.08, len(counts)), rng.normal(0, 0.03, len(counts))
        return {"hi_data": (counts * (1 + shift + bend)).tolist(), "lo_data": (counts * (1 - shift + bend)).tolist()}

    options = [
        (1.0 if sample == "signal" else 0, "normfactor", "mu", None),
        (0.25 if sample == "jets" else 0, "normfactor", "k_jets", None),
        (0.3 if sample == "fakes" else 0, "shapefactor", f"free_{len(counts)}", None),
        (0.4, "lumi", "lumi", None),
        (0.6, "staterror", f"staterror_{channel}", errors()),
        (0.25, "shapesys", f"shapesys_{channel}_{sample}", errors()),
        *((0.35, "normsys", name, rate()) for name in ("scale", "efficiency", f"theory_{sample}")),
        *((0.35, "histosys", name, shape()) for name in ("scale", "resolution", f"shower_{sample}")),
    ]
    return [{"name": name, "type": kind, "data": data} for chance, kind, name, data in options if rng.random() < chance]


def _settings(channels: list[dict[str, Any]], rng: np.random.Generator) -> list[dict[str, Any]]:
    modifiers = {m["name"]: m for c in channels for s in c["samples"] for m in s["modifiers"]}
    settings: list[dict[str, Any]] = [
        {"name": "lumi", "auxdata": [1.0], "sigmas": [0.03], "bounds": [[0.5, 1.5]], "inits": [1.0]},
        {"name": "mu", "bounds": [[rng.choice([0.0, -0.3]), 10.0]], "inits": [rng.uniform(0.5, 1.5)]},
    ]
    for name, modifier in modifiers.items():
        if rng.random() > 0.2:
            continue
        if modifier["type"] in ("normsys", "histosys"):
            choices: list[dict[str, Any]] = [
                {"fixed": True, "inits": [0.4]},
                {"auxdata": [rng.normal(0, 0.5)]},
                {"bounds": [[-1.0, 2.0]]},
            ]
            settings.append({"name": name, **choices[rng.integers(3)]})
        elif modifier["type"] == "staterror":
            settings.append({"name": name, "sigmas": rng.uniform(0.02, 0.2, len(modifier["data"])).tolist()})
        elif modifier["type"] == "shapesys":
            tau = rng.uniform(5, 100, len(modifier["data"]))
            settings.append({"name": name, "factors": tau.tolist(), "auxdata": (1.1 * tau).tolist()})
    return settings


def pyhf_model(spec: dict[str, Any]) -> tuple[Any, Any]:
    """pyhf's model and data for a workspace."""
    workspace = pyhf.Workspace(spec)
    model = workspace.model()
    return model, np.array(workspace.data(model))


def compare(seed: int, toys: int = TOYS) -> dict[str, Any]:
    """The differences from pyhf in -2 ln L for one workspace, and the number of failed toys."""
    spec = random_workspace(seed)
    ours, (theirs, data) = read_workspace(spec), pyhf_model(spec)
    best = fit(ours.model, ours.data)
    at_our_minimum = -2 * theirs.logpdf([best[name] for name in theirs.config.par_names], data)[0]
    try:
        with np.errstate(all="ignore"):
            their_minimum = float(pyhf.infer.mle.fit(data, theirs, return_fitted_val=True, tolerance=1e-10)[1])
    except pyhf.exceptions.FailedMinimization:
        their_minimum = np.nan
    truth = fit(ours.model, ours.data, fixed={"mu": 1.0})
    drawn = run_toys(ours.model, {"mu": 1.0}, truth.values, toys=toys, seed=seed)
    return {
        "seed": seed,
        "parameters": len(best.names),
        "valid": best.valid,
        "at_equal_parameters": float(best.twice_nll - at_our_minimum),
        "minimum_minus_pyhf": best.twice_nll - their_minimum,
        "failed_toys": int(drawn.failed.sum()),
    }


def main(workspaces: int = 200) -> None:
    rows = [compare(seed) for seed in range(workspaces)]
    gaps = np.array([row["minimum_minus_pyhf"] for row in rows])
    summary = {
        "workspaces": workspaces,
        "largest_difference_at_equal_parameters": max(abs(row["at_equal_parameters"]) for row in rows),
        "worst_minimum_minus_pyhf": float(np.nanmax(gaps)),
        "better_than_pyhf_by_1e-3": int((gaps < -1e-3).sum()),
        "pyhf_failed": int(np.isnan(gaps).sum()),
        "invalid_fits": sum(not row["valid"] for row in rows),
        "toys": TOYS * workspaces,
        "failed_toys": sum(row["failed_toys"] for row in rows),
    }
    with style():
        figure, axes = canvas()
        axes.plot([row["parameters"] for row in rows], gaps, "o")
        axes.set_yscale("symlog", linthresh=1e-6)
        axes.set(xlabel="Parameters", ylabel=r"Minimum of $-2\ln L$: hepuq $-$ pyhf")
    save("random_workspaces", {"format_version": 1, **summary, "rows": rows}, figure)
    for key, value in summary.items():
        print(f"{key}: {value:.6g}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
