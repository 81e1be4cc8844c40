"""A collision counts once, simulation that is stored twice is refused, and other rows with one ID are kept."""

import shutil

import numpy as np
import pytest

from hepuq.events._repeats import keys
from hepuq.events._selection import parts

pytestmark = pytest.mark.filterwarnings("ignore:.*repeat (a collision|an earlier)")

EFT = {"terms": {"sm": 0.25, "c": "0.025*x", "c^2": "0.0025*x*x"}, "parity": {"c": "even"}}
FIT = {
    "observables": {"x": {"expression": "x"}},
    "inference": {"parameters": ["c"], "confidence": 0.95, "toys": 400, "precision": 0.2, "coverage": False},
}


def stream(rng, n, run=316000, first=0):
    return {"run": np.full(n, run), "event": first + np.arange(n), "x": rng.normal(size=n)}


def part(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


def data(*files, **more):
    return {"files": list(files), "data": True, **more}


def counts(outcome):
    """For each sample, the events before any cut and in the region, and the rows that were dropped."""
    assert outcome.status == 0, outcome.error
    samples, details = outcome.results["samples"], outcome.results["details"]
    return [
        (rows[0]["events"], details[name]["regions"]["signal"]["events"], details[name]["repeats_dropped"])
        for name, rows in samples.items()
    ]


def test_collisions_in_two_streams_give_the_interval_of_one(write, run, rng):
    write("mc.root", Events={"event": np.arange(8000), "x": rng.normal(size=8000)})
    collisions = stream(rng, 2000, run=1)
    write("a.root", Events=collisions)
    write("b.root", Events=part(collisions, collisions["x"] > 1.5))
    samples = {"s": {"files": "mc.root", "eft": EFT}, "a": data("a.root")}
    once = run({"samples": samples, **FIT}, "--unblind")
    twice = run({"samples": samples | {"b": data("b.root")}, **FIT}, "--unblind")
    assert twice.ends(data="observed") == once.ends(data="observed")
    assert twice.results["events"]["samples"]["b"]["repeats_dropped"] == (collisions["x"] > 1.5).sum()
    samples |= {"again": {"files": "mc.root", "weight": 0.1}}
    assert run({"samples": samples, **FIT}, "--unblind").refused("samples.again.files", "allow_repeats")


def test_ids_alone_match_collisions_across_samples(write, cutflow):
    write("eg.root", Events={"run": [316000] * 3, "luminosityBlock": [1, 1, 2], "event": [1, 2, 3]})
    write("mu.root", Events={"run": [316000] * 2, "luminosityBlock": [1, 1], "event": [2, 9]})
    found = cutflow({"samples": {"eg": data("eg.root"), "mu": data("mu.root"), "again": data("eg.root")}})
    assert counts(found) == [(3, 3, 0), (1, 1, 1), (0, 0, 3)]
    assert found.results["details"]["mu"]["repeated_ids"] == 1


@pytest.mark.parametrize("ids", [("run", "event"), ("event",)])
def test_repeats_within_a_file_in_any_chunks_and_memory(write, cutflow, rng, monkeypatch, ids):
    stored = stream(rng, 300) | {"jet_pt": np.array(rng.exponential(30, (300, 2)))}
    stored = {name: values for name, values in stored.items() if name in (*ids, "x", "jet_pt")}
    mixed = part(stored, rng.permutation(np.r_[np.arange(300), rng.integers(0, 300, 90)]))
    write("a.root", Events=mixed | {"jet_pt": mixed["jet_pt"].tolist()})
    config = {"samples": {"d": data("a.root")}, "selection": {"high": "x > 0"}}
    expected = [(300, (stored["x"] > 0).sum(), 90)]
    assert counts(cutflow(config)) == expected
    monkeypatch.setattr(keys, "IN_MEMORY", 120)
    monkeypatch.setattr(parts, "CHUNK", 70)
    monkeypatch.setattr(parts, "PART_BYTES", 8000)
    assert counts(cutflow(config)) == expected


@pytest.mark.parametrize("run_number", [1, 316000])
def test_another_reconstruction_is_the_same_collision_and_the_selected_copy_counts(write, cutflow, rng, run_number):
    first = stream(rng, 200, run_number)
    write("a.root", Events=first)
    write("b.root", Events=first | {"x": first["x"] + 0.02, "other": np.ones(200)})
    found = cutflow({"samples": {"d": data("a.root", "b.root")}, "selection": {"high": "x > 0"}})
    assert counts(found) == [(200, (first["x"] > -0.02).sum(), 200)]
    write("merged.root", Events=part(first, np.tile(np.arange(200), 2)) | {"x": np.r_[first["x"], first["x"] + 0.02]})
    assert cutflow({"samples": {"d": data("merged.root")}}).refused("merged.root", "allow_repeats")


def test_samples_with_their_own_cuts_lose_no_collision(write, cutflow, rng):
    write("a.root", Events=stream(rng, 100) | {"x": np.arange(100.0)})
    low, high = (data("a.root", selection={"own": cut}) for cut in ("x < 40", "x >= 30"))
    assert counts(cutflow({"samples": {"low": low, "high": high}})) == [(100, 40, 0), (90, 60, 10)]


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_numbers_that_restart_name_different_events(write, cutflow, rng, decimals):
    for name in "ab":
        write(f"{name}.root", Events=stream(rng, 500, run=1) | {"x": rng.normal(size=500).round(decimals)})
    for settings in ({"data": True}, {}):
        assert counts(cutflow({"samples": {"s": {"files": "?.root", **settings}}})) == [(1000, 1000, 0)]


def test_a_real_run_with_unrelated_values_must_be_explained(write, cutflow, rng):
    for name in "ab":
        write(f"{name}.root", Events=stream(rng, 100))
    assert cutflow({"samples": {"d": data("?.root")}}).refused("event_id: []")
    assert counts(cutflow({"samples": {"d": data("?.root", event_id=["run", "event"])}})) == [(100, 100, 100)]
    assert counts(cutflow({"samples": {"d": data("?.root", event_id=[])}})) == [(200, 200, 0)]


def test_candidates_of_one_collision_are_kept_even_across_a_file_boundary(write, cutflow, rng):
    candidates = stream(rng, 90) | {"event": np.arange(90) // 3}
    write("a.root", Events=part(candidates, slice(40)))
    write("b.root", Events=part(candidates, slice(40, None)))
    write("again.root", Events=part(candidates, slice(9)))
    assert counts(cutflow({"samples": {"d": data("a.root", "b.root", "again.root")}})) == [(90, 90, 9)]


def test_files_with_different_id_branches_are_matched_by_those_they_share(write, cutflow, rng):
    stored = stream(rng, 50)
    write("a.root", Events=stored | {"luminosityBlock": np.arange(50) // 10})
    write("b.root", Events=part(stored, slice(20)))
    assert counts(cutflow({"samples": {"d": data("?.root")}})) == [(50, 50, 20)]


def test_a_data_driven_background_counts_each_collision_once(write, cutflow, rng):
    stored = stream(rng, 100) | {"x": np.arange(100.0)}
    write("a.root", Events=stored)
    write("b.root", Events=part(stored, slice(30)))
    fakes = {"files": "?.root", "data_driven": True, "selection": {"x": "x < 50"}, "scale_factors": {"f": 0.5}}
    found = cutflow({"samples": {"d": data("?.root"), "fakes": fakes}, "selection": {"x": "x >= 50"}})
    assert counts(found) == [(100, 50, 30), (100, 50, 30)]
    assert found.results["details"]["fakes"]["regions"]["signal"]["weight"] == 25


def test_the_count_of_repeats_reveals_no_blind_yield(write, cutflow, rng):
    write("a.root", Events=stream(rng, 317))
    shutil.copy("a.root", "b.root")
    found = cutflow({"samples": {"d": data("?.root")}, "regions": {"signal": {"blind": True}}})
    assert counts(found) == [(None, None, None)]
    assert "317" not in found.out + found.error


@pytest.mark.parametrize(("settings", "branches"), [({}, "xy"), ({"data": True}, "x")])
def test_rows_without_ids_are_refused_if_they_are_copies(write, cutflow, rng, settings, branches):
    stored = {name: rng.normal(size=400) for name in branches}
    write("a.root", Events=stored)
    write("b.root", Events=part(stored, stored["x"] > 1.5))
    assert cutflow({"samples": {"s": {"files": "?.root", **settings}}}).refused("a.root", "b.root", "count twice")
    assert cutflow({"samples": {"s": {"files": "?.root", "allow_repeats": True, **settings}}}).status == 0


@pytest.mark.parametrize(
    "rounded",
    [np.float32, np.float16, lambda x: x.round(1), lambda x: x.round(4), lambda x: np.where(x > 1, x, 0)],
)
def test_rows_that_are_equal_by_chance_are_kept(write, cutflow, rng, rounded):
    x = rounded(rng.exponential(size=30_000)).astype(float)
    write("a.root", Events={"x": x, "square": (x - 1) ** 2, "w": rng.choice([-0.5, 0.5], len(x))})
    assert counts(cutflow({"samples": {"s": {"files": "a.root"}}})) == [(30_000, 30_000, 0)]


def test_simulation_that_is_stored_twice_is_refused(write, cutflow, rng):
    stored = stream(rng, 200, run=1)
    write("a.root", Events=stored)
    write("b.root", Events=part(stored, slice(30)))
    assert cutflow({"samples": {"s": {"files": "?.root"}}}).refused("samples.s.files", "a.root", "b.root")
    assert cutflow({"samples": {"s": {"files": "a.root"}, "t": {"files": "b.root"}}}).refused("sample 's'")
    write("plain.root", Events={"w": [1.0, 1.0]})
    shutil.copy("plain.root", "copy.root")
    assert cutflow({"samples": {"s": {"files": ["plain.root", "copy.root"]}}}).refused("count twice")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"selection": {"x": "x > 0"}}, {"selection": {"x": "x <= 0"}}),
        ({"period": "2017"}, {"period": "2018"}),
        ({}, {"eft": {"terms": {"sm": 0, "c": "x"}}}),
        ({}, {"scale_factors": {"subtracted": -0.1}}),
        ({}, {"allow_repeats": True}),
    ],
)
def test_one_simulated_file_may_serve_two_samples(write, cutflow, rng, first, second):
    write("a.root", Events=stream(rng, 200, run=1))
    samples = {"s": {"files": "a.root", **first}, "t": {"files": "a.root", **second}}
    assert [events for events, *_ in counts(cutflow({"samples": samples, **FIT}))] == [200, 200]
