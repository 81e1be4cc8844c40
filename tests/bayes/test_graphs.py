from itertools import product

import numpy as np
import pytest

from hepuq import HepuqWarning, InputError
from hepuq.bayes import BayesianNetwork, MarkovField, solve_influence_diagram

STATES = {name: [False, True] for name in "abcde"}
PARENTS = {"b": ["a"], "c": ["a"], "d": ["b", "c"], "e": ["c"]}
CHANCES = {"a": 0.2, "b": [0.2, 0.8], "c": [0.05, 0.2], "d": [[0.05, 0.8], [0.8, 0.8]], "e": [0.6, 0.8]}
TABLES = {name: np.stack([1 - np.array(p), p], axis=-1) for name, p in CHANCES.items()}


@pytest.fixture(scope="module")
def network():
    return BayesianNetwork(STATES, PARENTS, TABLES)


def test_the_five_node_network(network):
    assert [network.query(name)[True] for name in "bcde"] == pytest.approx([0.32, 0.08, 0.32, 0.616])
    assert network.query("a", {"d": True})[True] == pytest.approx(0.425)
    assert network.query("a", {"e": True, "d": False})[True] == pytest.approx(0.097276, abs=5e-7)


def test_a_common_cause_screens_off_and_a_common_effect_links(network):
    assert not network.independent("b", "c")
    assert network.independent("b", "c", given=["a"])
    assert not network.independent("b", "c", given=["a", "d"])
    assert network.independent(["a", "b", "d"], "e", given=["c"])


def test_table_axes_follow_the_order_of_the_parents_whatever_the_names():
    rng = np.random.default_rng(1)
    states = {"$y{1|2}": [10, 20], "x->z": list("pqr"), "z": [0, 1, 2, 3], "only": ["one"]}
    z, x, y = rng.dirichlet(np.ones(4), (3, 2)), rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(2))
    tables = {"z": z, "x->z": x, "$y{1|2}": y, "only": np.ones((4, 1))}
    network = BayesianNetwork(states, {"z": ["x->z", "$y{1|2}"], "only": ["z"]}, tables)
    joint = x * z[:, 1, 2]
    answer = network.query("x->z", {"z": 2, "$y{1|2}": 20, "only": "one"})
    assert list(answer.values()) == pytest.approx(joint / joint.sum())
    assert network.query("only") == {"one": 1.0}


def test_signed_weights_recover_the_tables():
    rng = np.random.default_rng(2)
    cause = rng.choice(["common", "rare"], 60_000)
    weights = np.where(cause == "rare", 1e-2, 1.0) * rng.choice([1, -1], len(cause), p=[0.8, 0.2])
    # Negative events pass 40% of the time and positive ones 70%: (0.8 * 0.7 - 0.2 * 0.4) / 0.6 = 0.8.
    passed = rng.random(len(cause)) < np.where(weights > 0, 0.7, 0.4)
    network = BayesianNetwork.learn({"cause": cause, "passed": passed}, {"passed": ["cause"]}, weights)
    assert network.pseudo
    assert network.tables["passed"][:, 1] == pytest.approx([0.8, 0.8], abs=4 * 0.0051)
    assert network.query("cause")["rare"] == pytest.approx(1 / 101, rel=0.05)


def test_a_given_table_replaces_the_learnt_one_and_an_unseen_row_is_uniform():
    events = {"x": [0, 0, 0], "y": ["u", "u", "v"]}
    network = BayesianNetwork.learn(events, {"y": ["x"]}, states={"x": [0, 1]}, tables={"x": [0.1, 0.9]})
    assert network.tables["y"] == pytest.approx(np.array([[2.5 / 4, 1.5 / 4], [0.5, 0.5]]))
    assert network.query("x")[1] == pytest.approx(0.9)
    assert not network.pseudo


def test_a_category_of_negative_weight_warns():
    with pytest.warns(HepuqWarning, match="table of 'x'"):
        BayesianNetwork.learn({"x": [0, 0, 1]}, {}, [1, 1, -1])


def test_a_markov_field_with_a_loop_matches_enumeration():
    rng = np.random.default_rng(3)
    sizes = {"a": 2, "b": 3, "c": 4, "d": 2, "alone": 2}
    factors = {tuple(pair): rng.random([sizes[name] for name in pair]) for pair in ("ba", "bc", "dc", "ad")}
    field = MarkovField({name: range(size) for name, size in sizes.items()}, factors)
    joint = np.einsum("ba,bc,dc,ad->bd", *factors.values())[:, 1]
    assert list(field.query("b", {"d": 1}).values()) == pytest.approx(joint / joint.sum())
    assert field.query("alone") == {0: 0.5, 1: 0.5}
    assert field.independent("a", "c", given=["b", "d"])
    assert not field.independent("a", "c", given=["b"])


@pytest.mark.parametrize("seed", range(4))
def test_an_influence_diagram_matches_a_search_over_every_strategy(seed):
    rng = np.random.default_rng(seed)
    truth, reading = rng.dirichlet(np.ones(3)), rng.dirichlet(np.full(2, 0.3), (2, 3))
    payoff, fee = rng.normal(size=(2, 3)), np.array([0.0, -0.05])

    def worth(test, actions):
        return fee[test] + sum(truth @ (reading[test, :, seen] * payoff[actions[seen]]) for seen in (0, 1))

    strategy = solve_influence_diagram(
        {"truth": range(3), "test": [0, 1], "reading": [0, 1], "act": [0, 1]},
        {"reading": ["test", "truth"], "act": ["reading"]},
        {"truth": truth, "reading": reading},
        decisions=["test", "act"],
        utilities={("act", "truth"): payoff, ("test",): fee},
    )
    best = max(worth(test, actions) for test in (0, 1) for actions in product((0, 1), repeat=2))
    test = strategy.policy["test"][()]
    assert strategy.known["act"] == ("test", "reading")
    assert strategy.expected_utility == pytest.approx(best)
    assert worth(test, [strategy.policy["act"][test, seen] for seen in (0, 1)]) == pytest.approx(best)


@pytest.mark.parametrize(
    "model",
    [
        lambda: BayesianNetwork({"x": [0, 1], "y": [0, 1]}, {}, {"x": [1, 0], "y": [0.5, 0.5]}),
        lambda: MarkovField({"x": [0, 1], "y": [0, 1]}, {("x",): [1, 0], ("y",): [1, 1]}),
    ],
)
def test_impossible_evidence_is_refused_even_where_it_is_irrelevant(model):
    with pytest.raises(InputError, match="probability 0"):
        model().query("y", {"x": 1})


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: BayesianNetwork(STATES, PARENTS | {"a": ["e"]}, TABLES), "cycle"),
        (lambda: BayesianNetwork(STATES, PARENTS, TABLES | {"b": [[0.8, 0.8], [0.2, 0.2]]}), "add up to 1"),
        (lambda: BayesianNetwork(STATES, PARENTS, TABLES | {"d": TABLES["b"]}), r"shape \(2, 2, 2\)"),
        (lambda: BayesianNetwork(STATES, PARENTS, TABLES).query("A"), "Did you mean 'a'"),
        (lambda: BayesianNetwork(STATES, PARENTS, TABLES).query("a", {"b": "yes"}), "Its states are"),
        (lambda: BayesianNetwork.learn({"x": [0.0, np.nan]}, {}), "not a number"),
        (lambda: BayesianNetwork.learn({"x": [0, 2]}, {}, states={"x": [0, 1]}), "no state 2"),
    ],
)
def test_mistakes_are_explained(mistake, remedy):
    with pytest.raises(InputError, match=remedy):
        mistake()
