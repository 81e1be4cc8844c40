"""Discrete Bayesian networks and Markov fields, with exact inference by pyAgrum's junction trees."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.bayes._belief import Array
from hepuq.bayes._effective import effective_counts, event_weights, sums_of_weights, unequal
from hepuq.bayes._graph_variables import Parents, States, Variables, agrum
from hepuq.core import InputError, as_array, as_vector

Codes = Mapping[str, NDArray[np.intp]]
"""For each variable, each event's position among its states."""

# A disagreement counts when chance cannot explain it and it is large enough to matter.
_STANDARD_ERRORS, _NOTICEABLE = 4.0, 0.01


@dataclass(frozen=True, eq=False)
class Category:
    """The probability of each state of a target in one category of events: from a network, and counted with errors."""

    given: dict[str, int]
    """The position of each given variable's state."""
    yield_: float
    network: Array
    counted: Array
    errors: Array
    agrees: bool


class _Graph:
    """The questions that directed and undirected models both answer."""

    def __init__(self, states: States, graph: Any, engine: Any) -> None:
        self._variables, self._graph, self._engine = Variables(states), graph, engine
        self.states = self._variables.states
        for name in self.states:
            graph.add(self._variables.variable(name))

    def query(self, target: str, given: Mapping[str, Hashable] | None = None) -> dict[Hashable, float]:
        """The probability of each state of `target`, given the states of other variables."""
        alias, inference = self._variables.alias(target), self._engine(self._graph)
        inference.setNumberOfThreads(1)
        impossible = InputError(f"The model gives {dict(given or {})} probability 0, so nothing follows from it.")
        try:
            inference.setEvidence(self._variables.evidence(given))
            # pyAgrum skips evidence that cannot affect the target, even if that evidence is impossible.
            if not inference.evidenceProbability() > 0:
                raise impossible
            probabilities = inference.posterior(alias).toarray()
        except agrum().IncompatibleEvidence as error:
            raise impossible from error
        return dict(zip(self.states[target], probabilities.tolist(), strict=True))

    def independent(self, first: str | Sequence[str], second: str | Sequence[str], given: Sequence[str] = ()) -> bool:
        """Whether the graph alone makes `first` independent of `second` once `given` are known, whatever the tables."""
        groups = [self._variables.aliases(names) for names in (first, second, given)]
        if len(set().union(*groups)) < sum(map(len, groups)):
            raise InputError("A variable can be in only one of `first`, `second` and `given`.")
        return bool(self._graph.isIndependent(*groups))


class BayesianNetwork(_Graph):
    """P(all variables) = product of P(variable | its parents).

    `tables[name]` has one axis per parent, in the order of `parents[name]`, and last one for the variable itself.

    >>> network = BayesianNetwork(
    ...     states={"flavour": ["light", "b"], "tag": [False, True]},
    ...     parents={"tag": ["flavour"]},
    ...     tables={"flavour": [0.9, 0.1], "tag": [[0.99, 0.01], [0.3, 0.7]]},
    ... )
    >>> round(network.query("flavour", {"tag": True})["b"], 4)
    0.8861
    """

    pseudo = False
    """Whether unequal weights went into the tables, which makes them the means of a pseudo-posterior."""

    def __init__(self, states: States, parents: Parents, tables: Mapping[str, ArrayLike]) -> None:
        super().__init__(states, agrum().BayesNet(), agrum().LazyPropagation)
        variables = self._variables
        self.parents = variables.acyclic(parents)
        variables.aliases(tables)
        self.tables: dict[str, Array] = {}
        for name, causes in self.parents.items():
            if name not in tables:
                raise InputError(f"The variable {name!r} has no table. Give one, or use BayesianNetwork.learn.")
            self.tables[name] = variables.conditional_table(name, causes, tables[name])
            for cause in causes:
                self._graph.addArc(variables.alias(cause), variables.alias(name))
            variables.write(self._graph.cpt(variables.alias(name)), [*causes, name], self.tables[name])

    @classmethod
    def learn(
        cls,
        events: Mapping[str, ArrayLike],
        parents: Parents,
        weights: ArrayLike | None = None,
        *,
        states: States | None = None,
        tables: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """Learn the tables from one column of categories per variable. Those in `tables` are taken as given.

        Each row of a table is the mean of a Dirichlet posterior, whose prior is one event spread over the states.
        The row's weights are first rescaled to add up to their N_eff, so the prior counts for little in a process that
        is rare but well simulated. The states default to the values that occur, sorted.
        """
        columns = {name: as_vector(as_array(values, name)) for name, values in events.items()}
        if len({column.shape for column in columns.values()}) != 1 or any(c.ndim != 1 for c in columns.values()):
            raise InputError("Give one column per variable, each with one category per event.")
        found = {name: np.unique(column, return_inverse=True) for name, column in columns.items()}
        variables = Variables({name: values.tolist() for name, (values, _) in found.items()} | dict(states or {}))
        codes = {name: _positions(variables, name, values)[index] for name, (values, index) in found.items()}
        w = event_weights(weights, len(next(iter(columns.values()))))
        learnt = {
            name: _learnt_table(variables, [*causes, name], codes, w)
            for name, causes in variables.acyclic(parents).items()
            if name not in (tables or {})
        }
        network = cls(variables.states, parents, {**learnt, **(tables or {})})
        network.pseudo = bool(learnt) and unequal(w)
        return network

    def against_counting(self, target: str, given: Sequence[str], codes: Codes, weights: Array) -> list[Category]:
        """Each combination of the given states that occurs among these events, the largest first."""
        index = np.zeros(len(weights), np.intp)
        for name in given:
            index = np.unique(index * len(self.states[name]) + codes[name], return_inverse=True)[1]
        first, size = np.unique(index, return_index=True)[1], len(self.states[target])
        sums, squares = sums_of_weights(index * size + codes[target], weights, (len(first), size))
        categories = []
        for row in (row for row in np.argsort(-sums.sum(axis=1)) if sums[row].sum() > 0):
            positions = {name: int(codes[name][first[row]]) for name in given}
            evidence = {name: self.states[name][position] for name, position in positions.items()}
            answer, total = np.array(list(self.query(target, evidence).values())), sums[row].sum()
            counted = sums[row] / total
            # The variance of a ratio of sums of weights; at least that of one event, which may just be missing.
            variance = (1 - counted) ** 2 * squares[row] + counted**2 * (squares[row].sum() - squares[row])
            errors = np.sqrt(variance + (squares[row].sum() / total) ** 2) / total
            agrees = bool((np.abs(answer - counted) <= np.maximum(_STANDARD_ERRORS * errors, _NOTICEABLE)).all())
            categories.append(Category(positions, total, answer, counted, errors, agrees))
        return categories


class MarkovField(_Graph):
    """P(all variables) proportional to a product of factors, each a table with one axis per variable in its key.

    >>> agree = [[3, 1], [1, 3]]
    >>> field = MarkovField({name: [0, 1] for name in "abc"}, {("a", "b"): agree, ("b", "c"): agree})
    >>> round(field.query("c", {"a": 1})[1], 3), field.independent("a", "c", given=["b"])
    (0.625, True)
    """

    def __init__(self, states: States, factors: Mapping[tuple[str, ...], ArrayLike]) -> None:
        markov = agrum("markov_random_field")
        super().__init__(states, markov.MarkovRandomField(), markov.ShaferShenoyMRFInference)
        if len(set(map(frozenset, factors))) < len(factors):
            raise InputError("Two factors have the same variables. Multiply them into one.")
        alone = {(name,): np.ones(len(self.states[name])) for name in set(self.states).difference(*factors)}
        for names, values in (*factors.items(), *alone.items()):
            table = self._variables.table(names, values)
            if (table < 0).any() or not table.any():
                raise InputError(f"The factor over {list(names)} must be zero or more, and not zero everywhere.")
            self._variables.write(self._graph.addFactor(self._variables.aliases(names)), names, table / table.max())


def _positions(variables: Variables, name: str, values: NDArray[Any]) -> NDArray[np.intp]:
    if (values != values).any():
        raise InputError(f"{name!r} is not a number for some events. Give every event a category.")
    variables.shape([name])
    return np.array([variables.position(name, value) for value in values.tolist()], dtype=np.intp)


def _learnt_table(variables: Variables, names: list[str], codes: Codes, w: Array) -> Array:
    if missing := [name for name in names if name not in codes]:
        raise InputError(f"The table of {names[-1]!r} cannot be learnt: the events have no column {missing[0]!r}.")
    shape = variables.shape(names)
    sums, squares = sums_of_weights(np.ravel_multi_index([codes[name] for name in names], shape), w, shape)
    counts = effective_counts(sums, squares, what=f"the table of {names[-1]!r}") + 1 / shape[-1]
    table: Array = counts / counts.sum(axis=-1, keepdims=True)
    return table
