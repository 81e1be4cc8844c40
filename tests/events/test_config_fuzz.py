"""Any value under any key about events ends in a cutflow or in our own error."""

import contextlib
import copy
import warnings

from hypothesis import given, settings, strategies as st

from hepuq.config import load_config
from hepuq.core import HepuqWarning, InputError, jsonable
from hepuq.events import cutflow

ARRAYS = {"Jet_pt": [[30.0, 50.0], []], "Jet_eta": [[0.0, 1.0], []], "Jet_phi": [[0.0, 1.0], []]}
ARRAYS |= {"w": [1.0, 2.0], "r": [[1.0, 2.0, 3.0]] * 2, "event": [1, 2], "text": ["a", "b"]}
BASE = {
    "luminosity": 1,
    "samples": {
        "s": {
            "arrays": ARRAYS,
            "weight": "w",
            "cross_section": 1,
            "sum_of_weights": "events",
            "period": "A",
            "scale_factors": {"f": "w"},
            "sentinels": {"w": -1},
            "defaults": {"z": 0},
            "eft": {"ratios": "r", "points": [{}, {"c": 1}, {"c": -1}], "parity": {"c": "odd"}},
        }
    },
    "objects": {"jet": {"from": "Jet", "where": "pt > z", "fields": {"mass": "pt / 10"}}},
    "define": {"n": "count(jet)"},
    "selection": {"cut": "n > 0 && sum(jet).mass > 0"},
    "systematics": {
        "a": {"shift": {"Jet_pt": {"up": "Jet_pt * 1.1"}}, "correlation": 0.5},
        "b": {"envelope": {"factors": "r", "length": 3}, "cross_section": "fixed"},
        "c": {"weight": "w"},
    },
}
FULL = jsonable(load_config(BASE))
FULL["samples"]["s"]["arrays"] = ARRAYS


def places(node, path=()):
    items = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, value in items:
        yield (*path, key)
        if key != "arrays":
            yield from places(value, (*path, key))


PLACES = list(places({key: FULL[key] for key in [*BASE, "regions", "corrections"]}))
WORDS = ["", "w", "r", "n", "jet", "Jet", "Jet_pt", "text", "s", "runs", "file", "nan", "jet[5]", "[", "\0", "a`b", "0"]
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, -1, 0.5, 1e308, 1e-320, 10**30, float("nan"), *WORDS]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["up", "pt", "c", *WORDS]), inner, max_size=2)
    ),
    max_leaves=3,
)


def test_a_dumped_config_is_the_same_config():
    assert cutflow(load_config(FULL)) == cutflow(load_config(BASE))


@settings(max_examples=400)
@given(st.sampled_from(PLACES), VALUES)
def test_any_value_anywhere(place, value):
    config = parent = copy.deepcopy(FULL)
    for step in place[:-1]:
        parent = parent[step]
    parent[place[-1]] = value
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore", category=HepuqWarning):
        assert cutflow(load_config(config)).samples
