"""The Bayesian networks of a config, learnt from simulation and checked against plain counting."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hepuq.bayes import BayesianNetwork, Variables, agrum
from hepuq.config import PROCESS, Bayes, Config, Graph, GraphVariable
from hepuq.core import InputError, Key, suggest, warn
from hepuq.events import Request, Scores, SelectedEvents, Wanted, blamed
from hepuq.results import GraphRecord

MAX_STATES = 20
MAX_CASES = 60

Codes = NDArray[np.intp]


def request(config: Config, options: Bayes) -> Request:
    simulation = tuple(name for name, sample in config.samples.items() if not sample.data)
    gated = [name for name, observable in config.observables.items() if observable.gate]
    values = []
    for graph_name, graph in options.graphs.items():
        key = ("bayes", "graphs", graph_name)
        if not simulation:
            raise InputError("The tables are learnt from simulation, and there is none. Add a sample.", key)
        with blamed(key):
            agrum()
            Variables(dict.fromkeys([PROCESS, *graph.variables], (0,))).acyclic(_parents(graph))
        for name, variable in graph.variables.items():
            if variable.expression is not None:
                values.append(Wanted(variable.expression, (*key, "variables", name), simulation))
            elif variable.gate not in gated:
                message = f"'{variable.gate}' is not an observable with a `gate`.{suggest(variable.gate or '', gated)}"
                raise InputError(message, (*key, "variables", name, "gate"))
    return Request(tuple(values))


def _parents(graph: Graph) -> dict[str, list[str]]:
    return {name: variable.parents for name, variable in graph.variables.items()}


def learnt(name: str, graph: Graph, events: SelectedEvents, scores: Scores) -> GraphRecord:
    samples = events.simulation
    processes = list(dict.fromkeys(sample.process for sample in samples))
    states = {PROCESS: processes}
    codes = {PROCESS: np.repeat([processes.index(s.process) for s in samples], [len(s.nominal) for s in samples])}
    for each, variable in graph.variables.items():
        states[each], codes[each] = _states(variable, events, scores, ("bayes", "graphs", name, "variables", each))
    weights = np.concatenate([sample.weight() for sample in samples])
    network = BayesianNetwork.learn(
        codes, _parents(graph), weights, states={each: range(len(labels)) for each, labels in states.items()}
    )
    given = [each for each in graph.variables if each != graph.target] if graph.given is None else graph.given
    cases = network.against_counting(graph.target, list(dict.fromkeys(given)), codes, weights)
    if misses := sum(not case.agrees for case in cases):
        warn(
            f"The network '{name}' disagrees with plain counting in {misses} of {len(cases)} categories, so it is not "
            "valid: its variables depend on each other in ways that its arrows leave out. Add `parents`."
        )
    shown = sorted(cases[:MAX_CASES], key=lambda case: list(case.given.values()))
    tables = network.parents, network.tables, network.pseudo
    return GraphRecord(name, graph.target, states, *tables, valid=not misses, categories=len(cases), cases=shown)


def _states(variable: GraphVariable, events: SelectedEvents, scores: Scores, key: Key) -> tuple[list[str], Codes]:
    """The names of the states, and each simulated event's position among them."""
    if variable.gate is not None:
        gated = [scores.column(variable.gate, sample.name, "gated") for sample in events.simulation]
        return ["passed", "stopped"], np.concatenate(gated).astype(np.intp)
    values = np.concatenate([sample.nominal[f"value/{variable.expression}"] for sample in events.simulation])
    if missing := int(np.isnan(values).sum()):
        raise InputError(f"This has no value for {missing} selected events. Give them one with `a ? b : c`.", key)
    if edges := variable.edges:
        between = (f"{low:g} to < {high:g}" for low, high in pairwise(edges))
        return [f"< {edges[0]:g}", *between, f"≥ {edges[-1]:g}"], np.searchsorted(edges, values, side="right")
    found, codes = np.unique(values, return_inverse=True)
    if len(found) > MAX_STATES:
        raise InputError(f"This takes {len(found)} values, and a variable may have {MAX_STATES}. Give `edges`.", key)
    return [f"{value:.10g}" for value in found], codes
