"""Workspaces on which `hepuq fit` could give a wrong number, or refuse a right one."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

from hepuq import InputError, frequentist as hf
from hepuq.frequentist import _patches
from hepuq.frequentist._diagnostics import with_room


def sample(counts, *modifiers):
    return {"data": counts, "modifiers": list(modifiers)}


def modifier(name, kind="normfactor", data=None):
    return {"name": name, "type": kind, "data": data}


def workspace(observed, *samples, **bounds):
    settings = [{"name": name, "bounds": [pair]} for name, pair in bounds.items()]
    return {
        "channels": [{"name": "SR", "samples": [{"name": f"s{i}", **s} for i, s in enumerate(samples)]}],
        "observations": [{"name": "SR", "data": observed}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": settings}}],
        "version": "1.0.0",
    }


def counting(observed, background, signal=1.0, **bounds):
    return workspace([observed], sample([signal], modifier("mu")), sample([background]), **bounds)


def problem(spec):
    read = hf.read_workspace(spec)
    return read.model, read.data, read.poi


@pytest.fixture
def ask(command):
    def run(spec, *options):
        Path("w.json").write_text(json.dumps(spec))
        return command("fit", "w.json", "--workers", 1, *options)

    return run


@pytest.fixture
def fit(ask):
    def run(spec, *options, status=0):
        found, out, error = ask(spec, "--json", *options)
        assert found == status, out + error
        results = json.loads(out)
        assert results["valid"] == (status == 0) == (not results["failures"])
        return results

    return run


def free_background(**bounds):
    return workspace([20, 150], sample([5, 0.1], modifier("mu")), sample([1, 10], modifier("nb")), **bounds)


def large_signal(**bounds):
    return workspace([200], sample([1], modifier("mu")), sample([100], modifier("b", "shapesys", [1])), **bounds)


@pytest.mark.parametrize(("spec", "sigma"), [(free_background(), 1.17), (large_signal(), 8.73)])
def test_a_default_bound_does_not_hold_a_significance(fit, spec, sigma):
    results = fit(spec, "--significance")
    assert results["significances"][0]["significance"] == pytest.approx(sigma, abs=0.01)
    assert not any(estimate["at_bound"] for estimate in results["estimates"])


def test_default_bounds_hold_no_other_answer(fit):
    options = "--limit", "--feldman-cousins", "--at", 80, "--impacts", "--cl", 0.9, "--toys", 1000
    default, wide = (fit(large_signal(**bounds), *options) for bounds in ({}, {"mu": [0, 500]}))
    for answer in (
        lambda r: r["estimates"][0]["error"],
        lambda r: r["limits"][0]["observed"],
        lambda r: r["p_value"],
        lambda r: r["breakdown"]["total"],
    ):
        assert answer(default) == pytest.approx(answer(wide), rel=1e-3)
    for ours, theirs in zip(default["intervals"], wide["intervals"], strict=True):
        assert ours["segments"][0] == pytest.approx(theirs["segments"][0], abs=2.0)


@pytest.mark.parametrize(
    ("kind", "data", "name", "observed", "value"),
    [
        ("normfactor", None, "k", 1e8, 1e6),
        ("shapefactor", None, "k[0]", 5000, 50),
        ("staterror", [1e4], "k[0]", 2000, 19.996),
        ("histosys", {"hi_data": [110], "lo_data": [90]}, "k", 400, 8.87),
        ("normsys", {"hi": 0.5, "lo": 2}, "k", 6400, -6.0),
    ],
)
def test_every_kind_of_default_bound_gives_way(kind, data, name, observed, value):
    model, counts, _ = problem(workspace([observed], sample([100], modifier("k", kind, data))))
    best = hf.fit(model, counts)
    wide = hf.fit(model.with_parameter(name, bounds=(-50 * (value < 10), 2e6)), counts)
    assert best.valid
    assert best[name] == pytest.approx(wide[name], rel=1e-4)
    assert best[name] == pytest.approx(value, rel=0.2)


def test_the_library_has_no_bounds_unless_they_are_given():
    model = hf.Model([hf.Parameter("c")], [hf.Sample("s", [100], [hf.Scale("c")]), hf.Sample("b", [10_000])])
    problem = model, model.observe([8100]), "c"
    assert hf.wilks(*problem).segments[0] == pytest.approx((-19.9, -18.1), abs=0.01)
    assert with_room(*problem).bounds[0, 0] < -23


def test_a_written_bound_is_kept_and_named(fit, ask):
    spec = counting(130, 100, mu=[0, 20])
    results = fit(spec, "--significance")
    assert (results["best_fit"]["mu"], results["estimates"][0]["at_bound"]) == (20, True)
    assert results["significances"][0]["at_bound"] == ["mu"]
    out = ask(spec, "--significance", "--scan")[1]
    assert all(words in out for words in ("at its bound", "mu lies on its bound", "ends on a bound"))
    assert "nb lies on its bound 10" in fit(free_background(nb=[0, 10]), status=3)["failures"][0]["message"]


def test_a_strength_that_nothing_bounds_has_no_interval(fit):
    spec = workspace([100], sample([10], modifier("mu"), modifier("k")), sample([50]))
    assert [failure["check"] for failure in fit(spec, "--scan", "--toys", 400, status=3)["failures"]] == ["interval"]


@pytest.mark.parametrize(("observed", "background"), [(0, 0.1), (3, 4.0)])
def test_few_events_get_the_exact_limit(fit, observed, background):
    def cls(signal):
        return stats.poisson.cdf(observed, signal + background) / stats.poisson.cdf(observed, background)

    (limit,) = fit(counting(observed, background), "--limit")["limits"]
    assert limit["method"] == "toys"
    assert limit["observed"] == pytest.approx(optimize.brentq(lambda s: cls(s) - 0.05, 0, 30), rel=0.04)


def test_few_events_get_toys_for_significances_and_intervals(fit):
    spec = counting(4, 1.0)
    results = fit(spec, "--significance", "--scan", "--cl", 0.9)
    (test,) = results["significances"]
    assert test["p_value"] == pytest.approx(stats.poisson.sf(3, 1.0), abs=4 * test["p_error"])
    exact, wilks = results["intervals"]
    assert exact["segments"][0] == pytest.approx([0.74, 7.60], abs=0.25)  # Feldman and Cousins, table IV
    assert (exact["valid"], wilks["valid"], hf.wilks(*problem(spec)).valid) == (True, False, False)
    rows = fit(spec, "--significance", "--toys", 1000)["significances"]
    assert [(row["method"], row["valid"]) for row in rows] == [("toys", True), ("asymptotic", False)]
    assert hf.cls_test(*problem(counting(0, 0.1)), 3.0).observed == pytest.approx(np.exp(-3), rel=0.15)


def test_the_bins_that_matter_decide_between_toys_and_formulae():
    def method(signal, background):
        spec = workspace([round(b) for b in background], sample(signal, modifier("mu")), sample(background))
        return hf.discovery_significance(*problem(spec)).method

    assert method([3, 1], [0.5, 1e4]) == "toys"
    assert method([1e-3, 100], [0.5, 1e4]) == "asymptotic"
    assert method([1] * 50, [1] * 50) == "asymptotic"
    large = hf.discovery_significance(*problem(counting(30, 5)))
    assert large.significance == pytest.approx(stats.norm.isf(stats.poisson.sf(29, 5)), abs=0.2)


def test_a_background_only_workspace_is_fitted(fit, ask):
    spec = workspace([12], sample([10], modifier("nb")))
    assert fit(spec)["best_fit"] == fit(spec, "--poi", "nb")["best_fit"] == {"nb": pytest.approx(1.2)}
    status, _, error = ask(spec, "--limit")
    assert (status, "--patch" in error, "--poi" in error) == (2, True, True)


@pytest.mark.parametrize("factors", [{"hi": 2, "lo": 0}, {"hi": 0, "lo": 1.5}])
def test_a_normsys_may_remove_its_sample(fit, factors):
    fakes = sample([2], modifier("fakes", "normsys", factors))
    spec = workspace([17], sample([5], modifier("mu")), sample([10]), fakes)
    assert fit(spec)["best_fit"]["mu"] == pytest.approx(1, abs=1e-4)


def test_a_poor_fit_is_no_answer_anywhere(fit, ask):
    spec = workspace([1300, 800, 1250, 900], sample([100] * 4, modifier("mu")), sample([1000] * 4))
    results = fit(spec, "--scan", "--limit", status=3)
    assert [failure["check"] for failure in results["failures"]] == ["goodness_of_fit"]
    assert not any(row["valid"] for row in results["intervals"] + results["limits"])
    status, out, _ = ask(spec, "--scan", "--limit", "-o", "out")
    assert status == 3
    for text in out, Path("out/fit.html").read_text(encoding="utf-8"):
        assert "does not describe the data" in text
        assert not any(words in text for words in ("0.625", "interval on", "CLs limit"))
    assert fit(spec, "--scan", "--asimov", 1)["valid"]


def test_undercoverage_fails_only_the_interval_that_is_the_answer(fit, monkeypatch):
    def never(model, data, tested, cls, rng):
        return np.zeros((len(data.counts), len(cls)))

    monkeypatch.setattr("hepuq.inference._workspace.wilks_covers", never)
    spec, options = counting(150, 100), ("--coverage", "--trials", 20, "--cl", 0.6827)
    results = fit(spec, "--scan", *options, status=3)
    assert "--feldman-cousins" in results["failures"][0]["message"]
    tested = [row["true_value"] for row in results["coverage"]]
    assert [min(tested), max(tested)] == pytest.approx(results["intervals"][0]["segments"][0], abs=0.1)
    intervals = fit(spec, "--feldman-cousins", "--toys", 200, *options)["intervals"]
    assert {row["method"]: row["valid"] for row in intervals} == {"feldman_cousins": True, "wilks": False}


DOUBLINGS = json.dumps([{"op": "copy", "from": "/channels", "path": "/channels/-"}] * 60)


@pytest.mark.parametrize("as_patch", [False, True])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[" * 200_000, "nested too deeply"),
        ('{"channels": ' + "9" * 5000 + "}", "thousands of digits"),
        ('[{"op": "add", "path": "/x", "value": ' + "[" * 900 + "]" * 900 + '}, {"op": "test"}]', "Error"),
        ('[{"op": "remove", "path": "/channels/' + "9" * 5000 + '"}]', "Error"),
        (DOUBLINGS, "Error"),
    ],
    ids=["deep", "long integer", "deep value", "long index", "doublings"],
)
def test_extreme_json_is_refused(command, as_patch, text, words):
    Path("w.json").write_text(json.dumps(counting(3, 3)))
    Path("bad.json").write_text(text)
    status, _, error = command("fit", *["w.json", "--patch"] * as_patch, "bad.json")
    assert (status, words in error, error.count("\n")) == (2, True, 1)


def test_gzipped_json_is_read_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(_patches, "MAX_BYTES", 2**20)
    text = json.dumps(counting(3, 3)).encode()
    Path("w.json.gz").write_bytes(gzip.compress(text))
    assert hf.read_workspace("w.json.gz").poi == "mu"
    for content, words in (gzip.compress(text + b" " * 2**21), "limit of 1 MiB"), (gzip.compress(text)[:40], "be read"):
        Path("w.json.gz").write_bytes(content)
        with pytest.raises(InputError, match=words):
            hf.read_workspace("w.json.gz")


def test_arrays_of_any_type_give_the_same_results():
    def density(x, mean):
        return stats.poisson.pmf(np.abs(x - 1) * (x - 1 >= 0) + (x > 0), mean)  # x - 1 must not wrap round

    belts = [hf.neyman_belt(density, np.linspace(0, 8, 50), np.arange(40, dtype=t), cl=0.9) for t in (int, np.uint8)]
    assert belts[0].interval(2) == belts[1].interval(np.uint8(2))
    assert hf.feldman_cousins_poisson(np.uint8(1), np.uint8(3), cl=np.float32(0.9)) == hf.feldman_cousins_poisson(
        1, 3, cl=0.9
    )
    model = hf.Model([hf.Parameter("mu", 1, (0, 9))], [hf.Sample("s", np.array([[4], [6]], "u1"), [hf.Scale("mu")])])
    assert hf.fit(model, model.observe(np.array([[8], [12]], "u1")))["mu"] == pytest.approx(2)
    for use in model.observe, lambda counts: hf.Sample("s", counts):
        with pytest.raises(InputError, match="masked"):
            use(np.ma.array([8, 999], mask=[False, True]))
