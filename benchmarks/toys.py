"""Toys per second. One toy is drawn at the conditional best fit for mu = 1, and fitted with mu fixed and with mu free.

Compilation is left out on all sides. Every row but the last is CPU time on one thread.
"""

import os

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyhf
from iminuit import Minuit
from threadpoolctl import threadpool_limits

from benchmarks._table import Row, cpu_seconds, show
from hepuq.core import Executor, Pool, Serial
from hepuq.frequentist import Data, Model, Statistic, compiled_gradient, fit, read_workspace, run_toys

REFERENCE = Path(__file__).parent.parent / "tests" / "reference"
TESTED = {"mu": 1.0}
SECONDS = 2.0  # spent on each figure
Spec = dict[str, Any]
Fitter = Callable[[Data], float]


def pyhf_fitter(spec: Spec, model: Model, truth: np.ndarray, *, stitch: bool) -> Fitter:
    """pyhf with jax and SLSQP, started like ours from the true point and then from the conditional fit."""
    pyhf.set_backend("jax", "scipy", precision="64b")
    pdf = pyhf.Workspace(spec).model()
    order = [model.index(name) for name in pdf.config.par_names]
    constrained = [i for name in pdf.config.auxdata_order for i in order[pdf.config.par_slice(name)]]

    def statistic(toy: Data) -> float:
        data = pyhf.tensorlib.astensor(np.concatenate([toy.counts, toy.auxiliary[constrained]]))
        options = {"return_fitted_val": True, "do_stitch": stitch}
        point, held = pyhf.infer.mle.fixed_poi_fit(1.0, data, pdf, truth[order].tolist(), **options)
        start = np.clip(point, *model.bounds[order].T).tolist()
        return float(held - pyhf.infer.mle.fit(data, pdf, start, **options)[1])

    return statistic


def minuit_fitter(model: Model, truth: np.ndarray) -> Fitter:
    """The loop that a careful analyst writes: Migrad at strategy 0, on a compiled likelihood with its gradient."""
    errors = np.diag(model.information(truth)) ** -0.5

    def statistic(toy: Data) -> float:
        both = compiled_gradient(model, toy)
        minuit = Minuit(lambda values: both(values)[0], truth, grad=lambda values: both(values)[1])
        minuit.limits, minuit.errors, minuit.strategy = model.bounds, errors, 0
        minuit.fixed = ~model.free(TESTED)
        held = minuit.migrad().fval
        minuit.fixed = False
        return float(held - minuit.migrad().fval)

    return statistic


def peer_rate(fitter: Fitter, model: Model, truth: np.ndarray) -> float:
    """A peer's toys per second. Its statistics must be ours, or the comparison means nothing."""
    toys = model.sample(truth, 3000, np.random.default_rng(1))
    fitter(toys[0])
    theirs: list[float] = []
    start = time.process_time()
    while len(theirs) < 3 or (time.process_time() - start < SECONDS and len(theirs) < len(toys.counts)):
        theirs.append(fitter(toys[len(theirs)]))
    rate = len(theirs) / (time.process_time() - start)
    ours = Statistic(model, TESTED, truth, drawn_near=True)(toys[: len(theirs)], truth)[0].t
    if not np.median(np.abs(ours - theirs)) < 1e-2:
        raise AssertionError("The peer's test statistics differ from ours.")
    return rate


def our_rate(model: Model, truth: np.ndarray) -> float:
    run_toys(model, TESTED, truth, toys=16, seed=0)
    toys = 200
    while (seconds := cpu_seconds(lambda: run_toys(model, TESTED, truth, toys=toys, seed=1))) < SECONDS / 3:  # noqa: B023
        toys *= 4
    return toys / seconds


def grown_workspace(bins: int, nuisances: int) -> Spec:
    """Three samples. Half of the nuisances are rates and half are shapes, and each bin has a `staterror` besides."""
    rng, x = np.random.default_rng(bins + nuisances), np.linspace(0, 1, bins)
    yields = {"signal": 10 * np.exp(-((x - 0.6) ** 2) / 0.02) + 0.1, "a": 200 * np.exp(-2 * x), "b": 40 + 20 * x}
    modifiers: dict[str, list[Spec]] = {
        name: [{"name": "stat", "type": "staterror", "data": (0.05 * y).tolist()}] for name, y in yields.items()
    }
    modifiers["signal"].append({"name": "mu", "type": "normfactor", "data": None})
    for k in range(nuisances):
        name = list(yields)[k % 3]
        y, size = yields[name], rng.uniform(0.01, 0.05)
        tilt = size * np.cos(rng.uniform(1, 12) * x + rng.uniform(0, 6))
        shape = {
            "type": "histosys",
            "data": {"hi_data": (y * (1 + tilt)).tolist(), "lo_data": (y / (1 + tilt)).tolist()},
        }
        rate = {"type": "normsys", "data": {"hi": 1 + size, "lo": 1 - size}}
        modifiers[name].append({"name": f"systematic_{k}", **(shape if k % 2 else rate)})
    samples = [{"name": name, "data": y.tolist(), "modifiers": modifiers[name]} for name, y in yields.items()]
    return {
        "channels": [{"name": "region", "samples": samples}],
        "observations": [{"name": "region", "data": np.round(sum(yields.values())).tolist()}],
        "measurements": [{"name": "measurement", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def against_peers(what: str, spec: Spec, *, reference: bool) -> list[Row]:
    workspace = read_workspace(spec)
    model = workspace.model
    truth = fit(model, workspace.data, fixed=TESTED).values
    ours = our_rate(model, truth)
    fastest = max(peer_rate(pyhf_fitter(spec, model, truth, stitch=s), model, truth) for s in (False, True))
    rows = [Row(what, "toys/s", ours, "pyhf, jax + SLSQP", fastest, ">= 200" if reference else "")]
    if reference:
        rows.append(Row(what, "toys/s", ours, "iminuit loop", peer_rate(minuit_fitter(model, truth), model, truth)))
    return rows


def two_cores() -> Row:
    """Wall time, so it needs two idle cores."""
    model = read_workspace(REFERENCE / "workspace_medium.json").model

    def rate(executor: Executor) -> float:
        run_toys(model, TESTED, model.initial, toys=40_000, seed=0, executor=executor)
        start = time.perf_counter()
        run_toys(model, TESTED, model.initial, toys=400_000, seed=1, executor=executor)
        return 400_000 / (time.perf_counter() - start)

    return Row("Toys on two cores, medium workspace", "toys/s", rate(Pool(2)), "one core", rate(Serial()), ">= 1.7")


def measure() -> list[Row]:
    rows = []
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # SLSQP reports each step that it clips to a bound
        for name in ("small", "medium"):
            spec = json.loads((REFERENCE / f"workspace_{name}.json").read_text())
            rows += against_peers(f"Toys, {name} workspace", spec, reference=True)
        for bins, nuisances in ((50, 25), (100, 50), (200, 100)):
            what = f"Toys, {bins} bins and {nuisances} + {bins} nuisances"
            rows += against_peers(what, grown_workspace(bins, nuisances), reference=False)
        return [*rows, two_cores()]


if __name__ == "__main__":
    show(measure())
