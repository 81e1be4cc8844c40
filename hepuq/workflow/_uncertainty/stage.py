"""Calibration, gates and conformal intervals for every observable that asks for them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from hepuq.events import SelectedEvents
from hepuq.workflow._run import Run
from hepuq.workflow._scoring import Scores
from hepuq.workflow._training.trained import Trained
from hepuq.workflow._uncertainty.fitting import ChainTask, write_chain
from hepuq.workflow._uncertainty.options import has_steps
from hepuq.workflow._uncertainty.results import summarise
from hepuq.workflow._uncertainty.stored import Chain


def fit_chains(run: Run, events: SelectedEvents, trained: Mapping[str, Trained]) -> dict[str, Chain]:
    """The chain of each learnt observable, and of each expression that has a step."""
    return {
        name: Chain.load(run.cache.folder("chain", task.identity, partial(write_chain, run, task)))
        for name, task in _tasks(run, events, trained).items()
    }


def results(
    run: Run,
    events: SelectedEvents,
    trained: Mapping[str, Trained],
    chains: Mapping[str, Chain],
    scores: Scores,
    cuts: Mapping[str, float],
) -> dict[str, Any]:
    """What goes under `uncertainty` in results.json: how each chain does on events that it never saw.

    A classifier's error rates are for its entry in `cuts`, or else for a probability above one half.
    """
    found = {}
    for name, task in _tasks(run, events, trained).items():
        cut = cuts.get(name, 0.5)
        tables = [scores.table(name, sample).folder.name for sample in events.samples]
        inputs = [chains[name].folder.name, tables, task.observable.groups, cut]
        found[name] = run.cache.json(
            "chain-checks", inputs, partial(summarise, task, chains[name], events, scores, cut)
        )
    return found


def _tasks(run: Run, events: SelectedEvents, trained: Mapping[str, Trained]) -> dict[str, ChainTask]:
    names = [name for name, observable in run.config.observables.items() if observable.learnt or has_steps(observable)]
    return {name: ChainTask.of(run, events, name, trained.get(name)) for name in names}
