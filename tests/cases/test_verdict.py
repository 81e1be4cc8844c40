"""A result that fails a check is shown nowhere as the answer."""

import re
from pathlib import Path

import numpy as np
import pytest

import hepuq

QUICK = {"parameters": "c", "confidence": 0.95, "toys": 400, "precision": 0.2, "coverage": False}
DATA = {"data": {"files": "data.root", "data": True}}


def analysis(terms, bins=None, others=None, **inference):
    eft = {"terms": dict(zip(("sm", "c", "c^2"), terms, strict=True)), "parity": {"c": "even"}}
    return {
        "samples": {"s": {"files": "mc.root", "eft": eft}, **(others or {})},
        "observables": {"x": {"expression": "x", "bins": bins}},
        "inference": QUICK | inference,
    }


@pytest.fixture(autouse=True)
def simulation(scratch, write, rng):
    x, w = rng.normal(size=20_000), np.full(20_000, 0.1)
    x[0], w[0] = 2.5, 40
    write("mc.root", Events={"event": np.arange(20_000), "x": x, "w": w})


def checks(outcome):
    assert (outcome.status, outcome.results["valid"], outcome.interval()["valid"]) == (3, False, False)
    return {failure["check"] for failure in outcome.results["failures"] if failure["decisive"]}


def test_a_bad_fit_is_not_valid(run, write, rng, command):
    write("data.root", Events={"x": rng.normal(0.1, 0.7, 5000)})
    config = analysis((0.25, "0.025 * x", "0.0025 * x * x"), others=DATA) | {"bayes": {"nuts": "none"}}
    outcome = run(config, "--unblind")
    assert checks(outcome) == {"goodness_of_fit"}
    assert not outcome.interval(method="bayesian")["valid"]
    assert outcome.interval(data="expected")["valid"]
    upper = f"{outcome.interval()['segments'][0][1]:.2f}"[:-1]
    for shown in outcome.out, Path("run/report.html").read_text():
        assert "NOT VALID" in shown
        assert not re.search(rf"\[0\.\d+, {upper}\d*\]", shown)
    for name in "scan_x_c", "belt_x_c":
        assert all("NOT VALID" in axes.texts[0].get_text() for axes in hepuq.load("run").figures[name].axes)
    for tool in "pyhf", "combine", "root", "hepdata":
        status, _, error = command("export", "run", "--format", tool, "-o", "exported")
        assert (status, "not valid" in error, Path("exported").exists()) == (2, True, False)


def test_failed_coverage_is_the_headline(run):
    outcome = run(analysis(("w", "0.01 * x", "0.001 * x * x"), [-3, -1, 0, 1, 3], coverage=300))
    assert "coverage" in checks(outcome)
    assert "FAILED its coverage check: it covers 84.3% of 300" in outcome.out
    assert "of 1,200 fresh ones" in outcome.out
    assert "passed" not in outcome.out


@pytest.mark.parametrize("true_values", [{}, {"c": [0]}])
def test_coverage_is_measured_across_the_reported_interval(run, write, rng, true_values):
    write("data.root", Events={"x": rng.normal(0.4, 1, 20_000)})
    coverage = {"trials": 100, "sources": "model", "true_values": true_values}
    terms = 1, "0.2 * x", "0.02 * (x * x - 1) + 0.001"
    outcome = run(analysis(terms, others=DATA, coverage=coverage), "--unblind")
    tested = np.array([p["true_value"] for p in outcome.results["coverage"] if p["terms"] == "quadratic"])
    assert outcome.ends() == pytest.approx((1.9, 2.1), abs=0.15)
    assert all(np.abs(tested - end).min() < 0.03 for end in outcome.ends())


@pytest.mark.parametrize(("events", "valid"), [(3, False), (20, False), (400, True)])
def test_a_background_needs_enough_simulation(run, write, rng, events, valid):
    write("bkg.root", Events={"event": np.arange(events) + 10**6, "x": rng.normal(1.5, 1, events)})
    bins = [-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4]
    background = {"b": {"files": "bkg.root", "weight": 400 / events}}
    outcome = run(analysis((0.2, "0.02 * x", "0.0005 * x * x + 0.0004"), bins, background))
    if valid:
        assert outcome.status == 0
    else:
        assert checks(outcome) == {"simulation"}
        assert re.search(r"the sample 'b', most of all in the bin \[", outcome.out)


def test_an_interval_that_reaches_the_end_of_its_scan_is_not_valid(run):
    assert checks(run(analysis((0.1, "0.01 * x", "0.001 * x * x"), scan={"c": [-0.1, 5]}))) == {"scan"}
