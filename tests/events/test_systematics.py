import numpy as np
import pytest
import uproot

from hepuq.core import InputError
from hepuq.events import YieldRatios

JETS = {"Jet_pt": {"up": "Jet_pt * 1.1", "down": "Jet_pt * 0.9"}}


@pytest.mark.parametrize("event_id", [None, []])
def test_a_shift_selects_anew_and_keeps_each_hash(dileptons, analysis, events, two_jets, event_id):
    sample = {"arrays": dileptons, "event_id": event_id}
    config = {"samples": {"s": sample}, **analysis, "systematics": {"scale": {"shift": JETS}}}
    read = events(config, "jet[0].pt").samples["s"]
    everything = events({**config, "selection": {}, "systematics": {}}).samples["s"].nominal["hash"]
    assert len(np.unique(everything)) == 600
    for direction, scale in {"up": 1.1, "down": 0.9}.items():
        table = read.shifted["scale", direction]
        assert table["entry"].tolist() == np.flatnonzero(two_jets(scale)).tolist() != read.nominal["entry"].tolist()
        np.testing.assert_array_equal(table["hash"], everything[table["entry"]])
        own, theirs = read.paired(table)
        assert len(own) == np.sum(two_jets(scale) & two_jets())
        np.testing.assert_array_equal(read.hashes[own], table["hash"][theirs])
        np.testing.assert_allclose(table["value/jet[0].pt"], scale * dileptons["Jet_pt"][table["entry"], 0], rtol=1e-6)


def test_a_file_is_opened_once_for_all_systematics(dileptons, analysis, write, events, monkeypatch):
    path = write("a.root", Events=dileptons, other=dileptons, Runs={"genEventSumw": [1.0]})
    opened, decoded = [], []
    real_open, real_array = uproot.open, uproot.TBranch.array
    monkeypatch.setattr(uproot, "open", lambda *given, **more: opened.append(given) or real_open(*given, **more))
    monkeypatch.setattr(
        uproot.TBranch, "array", lambda b, **more: decoded.append(b.object_path) or real_array(b, **more)
    )
    systematics = {"a": {"shift": JETS}, "b": {"weight": "1 + jet[0].eta / 100"}, "c": {"tree": "other"}}
    sample = {"files": path, "weight": "genWeight", "cross_section": 1, "sum_of_weights": "runs"}
    events({"luminosity": 1, "samples": {"s": sample}, **analysis, "systematics": systematics})
    assert (len(opened), len(decoded)) == (1, len(set(decoded)))
    assert not any("btag" in name or "Reweighting" in name for name in decoded)


def test_other_trees_share_the_normalisation_and_other_files_have_their_own(write, events):
    nominal = write("a.root", Events={"x": [1.0] * 4}, low={"x": [0.9] * 2}, high={"x": [1.1] * 5})
    other = write("b.root", Events={"x": [2.0] * 6 + [-1.0] * 2})
    sample = {"files": nominal, "cross_section": 1, "sum_of_weights": "events"}
    systematics = {"tree": {"tree": {"up": "high", "down": "low"}}, "model": {"files": other}}
    config = {"luminosity": 1, "samples": {"s": sample}, "selection": {"x": "x > 0"}, "systematics": systematics}
    read = events(config)
    yields = {key: table["terms"].sum() for key, table in read.samples["s"].shifted.items()}
    assert yields == {("tree", "up"): 1250, ("tree", "down"): 500, ("model", "up"): 750, ("model", "down"): 1250}
    assert read.summary.samples["s"].systematics["model"] == YieldRatios(up=0.75, down=1.25)
    sample["sum_of_weights"] = 4
    with pytest.raises(InputError, match="give `sum_of_weights` for these files"):
        events(config)
    systematics["model"]["sum_of_weights"] = 12
    assert events(config).samples["s"].shifted["model", "up"]["terms"].sum() == pytest.approx(500)


def test_envelopes_check_their_length(events):
    arrays = {
        "w": [2.0, 4.0],
        "scales": [[0.9, 5, 1.2], [0.8, 5, 1.1]],
        "1": [3.0, 2.0],
        "short": [[1.0] * 3, [1.0] * 2],
    }
    systematics = {
        "scale": {"envelope": {"factors": "scales", "length": 3, "members": [0, 2]}},
        "pdf": {"envelope": {"factors": [1, "w"], "divide_by": "w", "combine": "hessian"}},
    }
    config = {"samples": {"s": {"arrays": arrays}}, "systematics": systematics}
    read = events(config).samples["s"]
    assert read.envelopes == {"scale": "envelope", "pdf": "hessian"}
    assert read.nominal["factors/scale"].tolist() == [[0.9, 1.2], [0.8, 1.1]]
    assert read.nominal["factors/pdf"].tolist() == [[1.5, 1], [0.5, 1]]
    systematics["scale"]["envelope"]["factors"] = "short"
    with pytest.raises(InputError, match=r"2 entries instead of 3 .* entry 1"):
        events(config)


def test_periods_get_the_stated_correlation(write, events):
    path = write("a.root", Events={"x": [10.0]}, varied={"x": [10.0, 10.0]})
    kinds = {
        "rate": {"normalization": 1.1},
        "w": {"weight": 1.2},
        "x": {"shift": {"x": "x + 3"}},
        "t": {"tree": "varied"},
    }
    config = {
        "samples": {str(year): {"files": path, "period": year, "process": "top"} for year in (2017, 2018)},
        "systematics": {name: {**kind, "correlation": 0.36, "samples": "top"} for name, kind in kinds.items()},
    }
    samples = events(config, "x").samples.values()
    responses = {
        "rate": lambda s, name: np.log(s.normalizations.get(name, [1])[0]) / np.log(1.1),
        "w": lambda s, name: (s.nominal[f"factor/{name}/up"][0] - 1) / 0.2 if name in s.reweighted else 0,
        "x": lambda s, name: (10 - s.shifted.get((name, "down"), s.nominal)["value/x"][0]) / 3,
        "t": lambda s, name: s.shifted.get((name, "up"), s.nominal)["terms"].sum() - 1,
    }
    for name, response in responses.items():
        slopes = np.array([[response(s, name + own) for own in ("", "_2017", "_2018")] for s in samples])
        np.testing.assert_allclose(slopes @ slopes.T, [[1, 0.36], [0.36, 1]])


def test_systematics_of_different_sizes_can_share_a_nuisance(events):
    sample = {"arrays": {"x": [1.0]}}
    systematics = {
        "early": {"normalization": 1.01, "samples": "a", "nuisance": "lumi"},
        "late": {"normalization": {"up": 1.03, "down": 0.99}, "samples": "b", "nuisance": "lumi"},
    }
    config = {"samples": {"a": sample, "b": sample}, "systematics": systematics}
    found = [each.normalizations for each in events(config).samples.values()]
    assert found == [{"lumi": (1.01, 1 / 1.01)}, {"lumi": (1.03, 0.99)}]
    systematics["late"]["samples"] = None
    with pytest.raises(InputError, match="both give 'a' the nuisance 'lumi'"):
        events(config)


@pytest.mark.parametrize(
    ("systematic", "message"),
    [
        ({"shift": {"MET_pt": "MET_pt * 1.1"}}, "varies nothing"),
        ({"weight": "genWeight * 1.1"}, "must be factors"),
    ],
)
def test_doubtful_systematics_are_refused(dileptons, rows, systematic, message):
    with pytest.raises(InputError, match=message):
        rows({"arrays": dileptons}, systematics={"doubtful": systematic})


def test_a_shift_must_fit_its_branch(dileptons, analysis, rows):
    for shift, message in [({"Jet_Pt": "1"}, "Did you mean 'Jet_pt'"), ({"Jet_pt": "jet.pt"}, "do not line up")]:
        with pytest.raises(InputError, match=message):
            rows({"arrays": dileptons}, **analysis, systematics={"scale": {"shift": shift}})
