"""The Bayesian networks of a config, learnt from simulation and checked against plain counting."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepuq.bayes import BayesianNetwork, Variables, agrum
from hepuq.config import PROCESS, Bayes, Config, Graph, GraphVariable
from hepuq.core import InputError, Key, suggest, warn
from hepuq.events import Request, SelectedEvents, Wanted
from hepuq.workflow._scoring import Scores

MAX_STATES = 20
MAX_CASES = 60
# A disagreement counts when chance cannot explain it and it is large enough to matter.
STANDARD_ERRORS, NOTICEABLE = 4.0, 0.01

Codes = NDArray[np.intp]


def request(config: Config, options: Bayes) -> Request:
    simulation = tuple(name for name, sample in config.samples.items() if not sample.data)
    gated = [name for name, observable in config.observables.items() if observable.gate]
    values = []
    for graph_name, graph in options.graphs.items():
        key = ("bayes", "graphs", graph_name)
        if not simulation:
            raise InputError("The tables are learnt from simulation, and there is none. Add a sample.", key)
        try:
            agrum()
            Variables(dict.fromkeys([PROCESS, *graph.variables], (0,))).acyclic(_parents(graph))
        except InputError as error:
            raise InputError(error.message, key) from error
        for name, variable in graph.variables.items():
            if variable.expression is not None:
                values.append(Wanted(variable.expression, (*key, "variables", name), simulation))
            elif variable.gate not in gated:
                message = f"'{variable.gate}' is not an observable with a `gate`.{suggest(variable.gate or '', gated)}"
                raise InputError(message, (*key, "variables", name, "gate"))
    return Request(tuple(values))


def graphs(options: Bayes, events: SelectedEvents, scores: Scores) -> list[dict[str, Any]]:
    return [_learnt(name, graph, events, scores) for name, graph in options.graphs.items()]


def _parents(graph: Graph) -> dict[str, list[str]]:
    return {name: variable.parents for name, variable in graph.variables.items()}


def _learnt(name: str, graph: Graph, events: SelectedEvents, scores: Scores) -> dict[str, Any]:
    samples = events.simulation
    processes = list(dict.fromkeys(sample.process for sample in samples))
    states = {PROCESS: processes}
    codes = {PROCESS: np.repeat([processes.index(s.process) for s in samples], [len(s.nominal) for s in samples])}
    for each, variable in graph.variables.items():
        states[each], codes[each] = _categories(variable, events, scores, ("bayes", "graphs", name, "variables", each))
    weights = np.concatenate([sample.nominal["terms"][:, 0] for sample in samples])
    network = BayesianNetwork.learn(
        codes, _parents(graph), weights, states={each: range(len(labels)) for each, labels in states.items()}
    )
    given = [each for each in graph.variables if each != graph.target] if graph.given is None else graph.given
    cases = _cases(network, graph.target, list(dict.fromkeys(given)), codes, weights)
    if misses := sum(not case["agrees"] for case in cases):
        warn(
            f"The network '{name}' disagrees with plain counting in {misses} of {len(cases)} categories, so it is not "
            "valid: its variables depend on each other in ways that its arrows leave out. Add `parents`."
        )
    return {
        "name": name,
        "target": graph.target,
        "states": states,
        "parents": network.parents,
        "tables": network.tables,
        "pseudo": network.pseudo,
        "valid": not misses,
        "categories": len(cases),
        "cases": sorted(cases[:MAX_CASES], key=lambda case: list(case["given"].values())),
    }


def _categories(variable: GraphVariable, events: SelectedEvents, scores: Scores, key: Key) -> tuple[list[str], Codes]:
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


def _cases(
    network: BayesianNetwork,
    target: str,
    given: Sequence[str],
    codes: Mapping[str, Codes],
    weights: NDArray[np.float64],
) -> list[dict[str, Any]]:
    """For each combination of the given states that occurs, the network's answer and the counted one. Largest first."""
    index = np.zeros(len(weights), np.intp)
    for name in given:
        index = np.unique(index * len(network.states[name]) + codes[name], return_inverse=True)[1]
    first = np.unique(index, return_index=True)[1]
    size = len(network.states[target])
    sums, squares = (
        np.bincount(index * size + codes[target], power, len(first) * size).reshape(-1, size)
        for power in (weights, weights**2)
    )
    cases = []
    for case in (case for case in np.argsort(-sums.sum(axis=1)) if sums[case].sum() > 0):
        evidence = {name: int(codes[name][first[case]]) for name in given}
        answer, total = np.array(list(network.query(target, evidence).values())), sums[case].sum()
        counted = sums[case] / total
        # The variance of a ratio of sums of weights; at least that of one event, which may just be missing.
        variance = (1 - counted) ** 2 * squares[case] + counted**2 * (squares[case].sum() - squares[case])
        errors = np.sqrt(variance + (squares[case].sum() / total) ** 2) / total
        agrees = bool((np.abs(answer - counted) <= np.maximum(STANDARD_ERRORS * errors, NOTICEABLE)).all())
        cases.append(
            {
                "given": evidence,
                "yield": total,
                "network": answer,
                "counted": counted,
                "errors": errors,
                "agrees": agrees,
            }
        )
    return cases
