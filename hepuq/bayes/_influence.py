"""Influence diagrams: a Bayesian network with decisions and utilities, solved by pyAgrum."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

from numpy.typing import ArrayLike

from hepuq.bayes._graph_variables import Parents, States, Variables, agrum
from hepuq.core import InputError


@dataclass(frozen=True)
class Strategy:
    """The best way through an influence diagram."""

    expected_utility: float
    known: Mapping[str, tuple[str, ...]]
    """The variables that are known at each decision."""
    policy: Mapping[str, Mapping[tuple[Hashable, ...], Hashable]]
    """For each decision, the best choice for every combination of states of those variables."""


def solve_influence_diagram(
    states: States,
    parents: Parents,
    tables: Mapping[str, ArrayLike],
    *,
    decisions: Sequence[str],
    utilities: Mapping[tuple[str, ...], ArrayLike],
) -> Strategy:
    """The strategy with the largest expected sum of `utilities`, each a table over the variables in its key.

    `states`, `parents` and `tables` are those of a `BayesianNetwork`, except that the `decisions` have no table.
    They are taken in the order given. Each one knows its parents, the earlier decisions and all that those knew.

    >>> solve_influence_diagram(
    ...     {"fault": [False, True], "run": ["go", "stop"]}, {}, {"fault": [0.9, 0.1]},
    ...     decisions=["run"], utilities={("fault", "run"): [[1, 0], [-20, 0]]},
    ... ).policy
    {'run': {(): 'stop'}}
    """
    variables = Variables(states)
    variables.aliases([*decisions, *tables])
    if missing := [name for name in variables.states if name not in decisions and name not in tables]:
        raise InputError(f"The variable {missing[0]!r} needs a table, or a place among the decisions.")
    if not decisions or not utilities:
        raise InputError("An influence diagram needs at least one decision and one utility.")
    arrows = variables.acyclic(_remembering(parents, decisions))
    diagram = _diagram(variables, arrows, tables)
    for index, (names, values) in enumerate(utilities.items()):
        table = variables.table(names, values)
        node = diagram.addUtilityNode(agrum().RangeVariable(f"u{index}", "", 0, 0))
        for alias in variables.aliases(names):
            diagram.addArc(alias, f"u{index}")
        variables.write(diagram.utility(node), names, table)

    inference = agrum("influence_diagram").ShaferShenoyLIMIDInference(diagram)
    inference.makeInference()
    known = {name: arrows[name] for name in decisions}
    policy = {name: _policy(variables, inference, name, known[name]) for name in decisions}
    return Strategy(float(inference.MEU()["mean"]), known, policy)


def _remembering(parents: Parents, decisions: Sequence[str]) -> Parents:
    arrows = dict(parents)
    for earlier, later in pairwise(decisions):
        arrows[later] = list(dict.fromkeys([*arrows.get(earlier, ()), earlier, *arrows.get(later, ())]))
    return arrows


def _diagram(variables: Variables, arrows: Parents, tables: Mapping[str, ArrayLike]) -> Any:
    diagram = agrum("influence_diagram").InfluenceDiagram()
    for name, causes in arrows.items():
        node = (diagram.addChanceNode if name in tables else diagram.addDecisionNode)(variables.variable(name))
        for alias in variables.aliases(causes):
            diagram.addArc(alias, variables.alias(name))
        if name in tables:
            variables.write(diagram.cpt(node), [*causes, name], variables.conditional_table(name, causes, tables[name]))
    return diagram


def _policy(
    variables: Variables, inference: Any, name: str, known: Sequence[str]
) -> dict[tuple[Hashable, ...], Hashable]:
    best = variables.read(inference.optimalDecision(variables.alias(name)), [*known, name]).argmax(axis=-1)
    situations = product(*(variables.states[other] for other in known))
    return {case: variables.states[name][choice] for case, choice in zip(situations, best.flat, strict=True)}
