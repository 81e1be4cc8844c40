"""`hepuq compare`: equivariant against unconstrained training, on the same events, budget and search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

import numpy as np

from hepuq.core import InputError, jsonable, suggest, warn, write_json
from hepuq.events import Request, Splits
from hepuq.report import compare_sections, write_page
from hepuq.workflow._compare.trial import ENTRIES, Trial, run_trial
from hepuq.workflow._folder import published
from hepuq.workflow._reading import read
from hepuq.workflow._run import Run
from hepuq.workflow._run_folder import provenance
from hepuq.workflow._training.examples import request
from hepuq.workflow._training.fold import FoldTask
from hepuq.workflow._training.stage import fold_tasks

FORMAT_VERSION = 1
LEARNING_RATES = (1e-3, 3e-3, 1e-2, 3e-2)
SPLITS = Splits(folds=5, stop=0.15)
SMALLER = {1 / 16: 4, 1 / 4: 2}  # a share of the training events, and the factor on its epochs
SEEDS_PER_SIZE = 3
LEARNT_SIGMAS = 3
Outcome = Mapping[str, Any]


def compare(run: Run, observable: str | None, seeds: int, epochs: int) -> dict[str, Any]:
    """Run the race, and write compare.json, compare.html and the plots."""
    base = _base(run, observable)

    def trained(trials: Mapping[Any, Trial], label: str) -> dict[Any, Outcome]:
        return dict(zip(trials, run.executor.map(run_trial, list(trials.values()), label=label), strict=True))

    tried = {(e, r): Trial(base, e, r, run.seed("search"), epochs) for e in ENTRIES for r in LEARNING_RATES}
    search = {key: min(found["validation_loss"]) for key, found in trained(tried, "Searching learning rates").items()}
    rates = {entry: min((search[entry, rate], rate) for rate in LEARNING_RATES)[1] for entry in ENTRIES}
    trials = {
        (entry, fraction, n): Trial(base, entry, rates[entry], run.seed("race", n), epochs * factor, fraction)
        for fraction, factor in {1.0: 1, **SMALLER}.items()
        for n in range(seeds if fraction == 1 else min(seeds, SEEDS_PER_SIZE))
        for entry in ENTRIES
    }
    outcomes = trained(trials, "Training with each seed")
    runs = {entry: [outcomes[entry, 1.0, n] for n in range(seeds)] for entry in ENTRIES}
    target = median_low(min(outcome["validation_loss"]) for outcome in runs[ENTRIES[0]])
    warnings = _doubts(runs[ENTRIES[0]])
    entries = [
        {
            **jsonable(entry),
            "learning_rate": rates[entry],
            "search": [{"learning_rate": rate, "validation_loss": search[entry, rate]} for rate in LEARNING_RATES],
            "learnt": _learnt(runs[entry]),
            # Noise reaches a target by chance, and so does anything if the target is noise.
            **summarised(runs[entry], target if _learnt(runs[entry]) and not warnings else -math.inf),
            "sizes": [
                _size([outcome for key, outcome in outcomes.items() if key[:2] == (entry, fraction)])
                for fraction in (*SMALLER, 1.0)
            ],
            "runs": runs[entry],
        }
        for entry in ENTRIES
    ]
    results = jsonable(
        {
            "format_version": FORMAT_VERSION,
            "observable": base.name,
            "parameter": base.data.target.outputs[0],
            "events": {role: len(base.rows(role)) for role in ("train", "stop", "test")},
            "epochs": epochs,
            "seeds": seeds,
            "target_loss": target,
            "entries": entries,
            "warnings": warnings,
            **provenance(run.config),
        }
    )
    with published(run.folder, "compare") as staging:
        write_json(staging / "compare.json", results)
        write_page(
            staging / "compare.html",
            "Equivariant against unconstrained training",
            compare_sections(results),
            run.executor,
        )
    warn(*warnings)
    return results


def _learnt(runs: Sequence[Outcome]) -> bool:
    return bool(median_low(run["information"] - LEARNT_SIGMAS * run["information_error"] for run in runs) > 0)


def _doubts(baseline: Sequence[Outcome]) -> list[str]:
    """The target is the median seed's, so that one must have learnt something."""
    if _learnt(baseline):
        return []
    return [
        "The unconstrained network has learnt nothing significant, so the target is trivial and no iterations or "
        "times are compared. Raise --epochs, or give more events."
    ]


def summarised(runs: Sequence[Outcome], target: float) -> dict[str, Any]:
    """The spread over seeds. A seed that never reaches the target takes infinitely long, which is stored as null."""
    firsts = [next((i for i, loss in enumerate(run["validation_loss"]) if loss <= target), None) for run in runs]

    def until_target(key: str) -> dict[str, float]:
        return _spread([math.inf if i is None else run[key][i] for run, i in zip(runs, firsts, strict=True)])

    return {
        "reached": sum(first is not None for first in firsts),
        "iterations": until_target("step"),
        "seconds": until_target("seconds"),
        "cpu_seconds": until_target("cpu_seconds"),
        "information": _spread([run["information"] for run in runs]),
        "false_asymmetry": _spread([float(np.sqrt(np.mean(np.square(run["asymmetry"])))) for run in runs]),
    }


def _spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": median_low(values), "low": min(values), "high": max(values)}


def _size(runs: Sequence[Outcome]) -> dict[str, Any]:
    return {"events": runs[0]["events"], "information": _spread([run["information"] for run in runs])}


def _base(run: Run, name: str | None) -> FoldTask:
    learnt = [other for other, observable in run.config.observables.items() if observable.learn]
    if not learnt or (name is not None and name not in learnt):
        wanted = f"'{name}' is none.{suggest(name, learnt)}" if name else "The config has none."
        raise InputError(f"compare needs an observable with `learn`. {wanted}", ("observables",))
    name = name or learnt[0]
    # Event features are physics put in by hand, at a cost in time that the race could not count.
    inputs = replace(request(run.config).inputs[name], features=())
    if not inputs.objects:
        raise InputError("compare needs objects as `inputs`.", ("observables", name))
    events = read(run, Request(inputs={name: inputs}))
    base = replace(fold_tasks(run, events, name)[0], splits=SPLITS)
    if base.data.target.parity != "odd":
        raise InputError("compare needs a CP-odd coefficient.", ("observables", name))
    base.check()
    return base
