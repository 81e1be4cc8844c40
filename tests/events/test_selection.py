"""Objects, cuts, weights, bad values and the cache."""

import json
import os

import numpy as np
import pytest

from hepuq.config import load_config
from hepuq.core import HepuqWarning, InputError, Pool
from hepuq.events import Request, Wanted, cutflow, read_file
from hepuq.events._repeats import keys as repeated

TWO_FLAVOURS = {
    "Electron_pt": [[30.0], [], [15.0, 70.0]],
    "Electron_eta": [[0.0], [], [0.0, 1.0]],
    "Electron_phi": [[0.0], [], [0.0, 1.0]],
    "Electron_charge": [[1], [], [1, -1]],
    "Muon_pt": [[50.0], [], [20.0]],
    "Muon_eta": [[1.0], [], [2.0]],
    "Muon_phi": [[2.0], [], [2.0]],
    "Muon_pdgId": [[13], [], [-13]],
    "Jet_pt": [[40.0, 90.0], [25.0], []],
    "Jet_eta": [[0.1, -2.0], [0.0], []],
    "Jet_phi": [[0.1, 0.0], [0.0], []],
    "w": [2.0, -1.0, 0.0],
}


def values(events, texts, sample=None, **config):
    table = (
        events({"samples": {"s": {"arrays": TWO_FLAVOURS, **(sample or {})}}, **config}, *texts).samples["s"].nominal
    )
    return [table[f"value/{text}"].tolist() for text in texts]


def test_objects_are_merged_cleaned_and_derived(events):
    objects = {
        "jet": {"from": "Jet", "where": "min_delta_r(jet, lep) > 0.4", "fields": {"twice": "2 * pt"}},
        "lep": {"from": ["Electron", "Muon"], "where": "pt > threshold"},
        "plus": {"from": "lep", "where": "charge > 0"},
        "pair": {"from": "lep[0] + lep[1]"},
    }
    texts = ["count(jet)", "sum(jet.twice)", "default(lep[0].origin, -1)", "sum(plus.pt)", "count(pair)"]
    expected = [[1, 1, 0], [180, 50, 0], [1, -1, 0], [30, 0, 20], [1, 0, 1]]
    assert values(events, texts, objects=objects, define={"threshold": 18}) == expected


def test_a_field_given_by_hand_replaces_the_stored_one(events):
    cartesian = {"arrays": {"Jet_px": [[3e3]], "Jet_py": [[4e3]], "Jet_pz": [[0.0]], "Jet_ptcone20": [[500.0]]}}
    objects = {"jet": {"from": "Jet", "fields": {"pt": "2 * pt", "half": "pt / 2"}}}
    found = values(
        events,
        ["jet[0].px", "jet[0].ptcone20 + jet[0].half", "Jet_px[0]"],
        {**cartesian, "units": "MeV"},
        objects=objects,
    )
    assert found == [[pytest.approx(6)], [5.5], [3000]]


def test_a_sample_can_have_its_own_names_and_cuts(rows):
    sample = {
        "arrays": TWO_FLAVOURS,
        "objects": {"lep": "Muon"},
        "define": {"least": 40},
        "selection": {"own": "w > 0"},
    }
    shared = {"objects": {"lep": "Electron"}, "define": {"least": 0}, "selection": {"hard": "lep[0].pt > least"}}
    assert [events for events, _ in rows(sample, **shared)] == [3, 1, 1]


def test_negative_and_zero_weights_are_kept():
    (row,) = cutflow(load_config({"samples": {"s": {"arrays": TWO_FLAVOURS, "weight": "w"}}})).samples["s"].cutflow
    assert (row.events, row.weight, row.n_eff) == (3, 1, 1 / 5)


@pytest.mark.parametrize(
    ("normalisation", "expected"),
    [
        ({}, 20),
        ({"fraction": 0.5}, 20),
        ({"cross_section": 3, "sum_of_weights": "events"}, 6000),
        ({"cross_section": 3, "sum_of_weights": "events", "fraction": 0.3}, 6000),
        ({"cross_section": 3, "sum_of_weights": "runs"}, 6000 * 20 / (30 + 10 + 40)),
        ({"cross_section": 3, "sum_of_weights": "runs", "fraction": 0.5}, 6000 * 20 / 80),
        ({"cross_section": 3, "sum_of_weights": 200, "fraction": 0.1, "luminosity": 4}, 12000 * 20 / 200),
    ],
)
def test_normalisation_counts_empty_files_and_partial_reading(write, rows, events, normalisation, expected):
    full = write("full.root", Events={"w": np.full(10, 2.0)}, Runs={"genEventSumw": [30.0, 10.0]})
    empty = write("empty.root", Events={"w": np.zeros(0)}, Runs={"genEventSumw_": [40.0]})
    sample = {"files": [full, empty], "weight": "w", "scale_factors": {"half": "w / 4"}, **normalisation}
    sample["luminosity_in_weights"] = "cross_section" not in normalisation
    assert rows(sample, luminosity=2)[0][1] == pytest.approx(expected)
    terms = events({"luminosity": 2, "samples": {"s": sample}}).samples["s"].nominal["terms"]
    assert terms.sum() == pytest.approx(expected / 2)


def test_eft_forms_agree_and_coefficients_go_by_name(dileptons, events, points):
    ratio, weight = np.asarray(dileptons["LHEReweightingWeight"], float), np.asarray(dileptons["genWeight"], float)
    columns = {"lin": weight * (ratio[:, 1] - ratio[:, 2]) / 2, "quad": weight * ((ratio[:, 1] + ratio[:, 2]) / 2 - 1)}
    parity = {"ctGIm": "odd", "ctGRe": "even"}
    forms = {
        "ratios": {"ratios": "LHEReweightingWeight", "points": points, "parity": parity},
        "weights": {
            "weights": [f"genWeight * LHEReweightingWeight[{i}]" for i in range(6, -1, -1)],
            "points": points[::-1],
        },
        "terms": {"terms": {"ctGIm^2": "quad", "ctGIm": "lin", "sm": "genWeight"}},
    }
    common = {"arrays": dileptons | columns, "cross_section": 1, "sum_of_weights": "events"}
    given = {
        name: {**common, "eft": eft, "weight": "genWeight" if name == "ratios" else None} for name, eft in forms.items()
    }
    read = events({"luminosity": 1, "samples": given})
    assert read.parities == parity
    for sample in read.samples.values():
        for monomial, column in {(): weight, ("ctGIm",): columns["lin"], ("ctGIm", "ctGIm"): columns["quad"]}.items():
            found = sample.nominal["terms"][:, sample.parametrisation.terms.index(monomial)]
            np.testing.assert_allclose(found, 1000 * column / weight.sum(), atol=1e-3)


def test_eft_weights_are_checked(dileptons, rows, points):
    def with_points(listed, **more):
        return rows({"arrays": dileptons, "eft": {"ratios": "LHEReweightingWeight", "points": listed, **more}})

    with pytest.raises(InputError, match="not quadratic in these points"):
        with_points([points[0], points[2], points[1], *points[3:]])
    with pytest.raises(InputError, match=r"has 7 entries instead of 6 in 600 event\(s\)"):
        with_points(points[:6])
    with pytest.warns(HepuqWarning, match="'ctGRe' has no effect"):
        with_points(points[:6], ratios=[f"LHEReweightingWeight[{i}]" for i in (0, 1, 2, 0, 0, 1)])


def test_bad_values_are_refused_or_masked(write, rows):
    path = write("a.root", Events={"Jet_pt": [[30.0], [-999.9, 50.0], [np.nan, np.inf]], "x": [1.0, -1.0, 4.0]})
    config = {"objects": {"jet": "Jet"}, "selection": {"one": "count(jet) == 1"}}
    with pytest.raises(InputError, match=r"a\.root, the branch 'Jet_pt' has 2 NaN .* first in entry 2"):
        rows({"files": path}, **config)
    result = cutflow(load_config({"samples": {"s": {"files": path, "sentinels": {"*_pt": [-999.9, "nan"]}}}, **config}))
    assert (result.samples["s"].cutflow[1].events, result.samples["s"].masked) == (2, {"Jet_pt": 3})
    with pytest.raises(InputError, match=r"`sqrt\(x\) > 1` is NaN in 1 event.*entry 1"):
        rows({"files": path}, selection={"root": "sqrt(x) > 1"})
    assert rows({"files": path}, selection={"guard": "x > 0", "root": "sqrt(x) > 1"})[-1] == (1, 1)


def test_a_branch_that_some_files_lack(write, rows):
    files = [write("new.root", Events={"HLT_Mu24": [True, False]}), write("old.root", Events={"HLT_Mu20": [True]})]
    with pytest.raises(InputError, match=r"old\.root has no branch 'HLT_Mu24'.*Did you mean 'HLT_Mu20'.*`defaults`"):
        rows({"files": files}, selection={"trigger": "HLT_Mu24"})
    sample = {"files": files, "defaults": {"HLT_Mu24": False, "HLT_Mu20": False}}
    assert rows(sample, selection={"trigger": "HLT_Mu24 || HLT_Mu20"})[-1] == (2, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"objects": {"lep": {"from": "Muon", "where": "pT > 1"}}},
            "objects.lep.where: Muon has no field 'pT'. Did you mean 'pt'",
        ),
        ({"objects": {"lep": {"from": "Muon", "fields": {"iso": "Muon_iso"}}}}, "objects.lep.fields.iso: "),
        ({"objects": {"lep": {"fields": {"pt": "w", "E": "w"}}}}, "Call this field 'energy'"),
        ({"objects": {"lep": "Muons"}}, "objects.lep.from: .* no collection 'Muons'.*Did you mean 'Muon'"),
        ({"selection": {"hard": "Jet_pt > 30"}}, r"selection.hard: .*any\(...\), all\(...\) or count"),
        ({"selection": {"some": "w > -5", "none": "w > 5"}}, "selection.none: .*removes the last 3"),
        ({"define": {"a": "b", "b": "a + 1"}, "selection": {"c": "a"}}, "a -> b -> a"),
        ({"regions": {"low": "w < 1", "high": "w > -0.5"}}, "regions.high: Some events are both here and in 'low'"),
        ({"regions": {"low": "w < 5", "high": "w > 5"}}, "regions.high: No simulated event"),
        ({"samples": {"s": {"arrays": TWO_FLAVOURS, "weight": "Muon_pt[0]"}}}, "has no value in 1 event"),
        ({"samples": {"s": {"arrays": TWO_FLAVOURS, "weight": "1 / w"}}}, "is NaN or infinite in 1 event"),
        ({"samples": {"s": {"arrays": TWO_FLAVOURS, "weight": "w", "data": True}}}, "no simulation weights"),
        ({"samples": {"s": {"arrays": TWO_FLAVOURS, "cross_section": 1}}}, "needs `sum_of_weights`"),
        ({"samples": {"s": {"arrays": {"a": [1], "b": [1, 2]}}}}, "equal length"),
        ({"systematics": {"lumi": {"normalization": 0.016}}}, "write 1.016 for 1.6%"),
        ({"systematics": {"rate": {"normalization": 1.1, "samples": "ss"}}}, "no sample or process 'ss'"),
    ],
)
def test_mistakes_name_their_key(events, change, message):
    with pytest.raises(InputError, match=message):
        events({"samples": {"s": {"arrays": TWO_FLAVOURS}}, **change})


HOOK = """
import awkward as ak

def pair(events):
    assert ak.all(ak.num(events.lep) >= 2) and len(events) > 0
    both = events.lep[:, 0] + events.lep[:, 1]
    return {"p4": both, "flavours": ak.sum(events.lep.origin, axis=1), "scaled": events.lep.pt * events["w"]}

def short(events):
    return events.w[:1]
"""


def test_hooks_see_only_the_events_that_are_left(events, tmp_path, rows):
    (tmp_path / "hooks.py").write_text(HOOK)
    define = {name: {"hook": f"{tmp_path}/hooks.py:{name}"} for name in ("pair", "short")}
    config = {"objects": {"lep": ["Electron", "Muon"], "z": "pair.p4"}, "define": define}
    texts = ["z.mass - (lep[0] + lep[1]).mass", "pair.flavours", "sum(pair.scaled / lep.pt)"]
    found = values(events, texts, **config, selection={"two": "count(lep) >= 2"})
    assert found == [pytest.approx([0, 0], abs=1e-9), [1, 1], [4, 0]]
    assert rows({"arrays": TWO_FLAVOURS}, **config, selection={"none": "false", "z": "z.mass > 0"})[-1] == (0, 0)
    with pytest.raises(InputError, match=r"define.short: .*one entry per event"):
        rows({"arrays": TWO_FLAVOURS}, **config, selection={"short": "short"})


def test_scale_factors_from_correctionlib(events, tmp_path):
    def binned(*content):
        return {"nodetype": "binning", "input": "pt", "edges": [10.0, 25.0, 80.0], "content": content, "flow": "error"}

    content = [{"key": "nominal", "value": binned(0.5, 0.8)}, {"key": "up", "value": binned(1.0, 1.0)}]
    table = {"name": "ID", "version": 1, "output": {"name": "sf", "type": "real"}}
    table["inputs"] = [{"name": "pt", "type": "real"}, {"name": "which", "type": "string"}]
    table["data"] = {"nodetype": "category", "input": "which", "content": content}
    (tmp_path / "sf.json").write_text(json.dumps({"schema_version": 2, "corrections": [table]}))
    config = {
        "samples": {"s": {"arrays": TWO_FLAVOURS, "scale_factors": {"id": "prod(sf(Electron_pt, 'nominal'))"}}},
        "corrections": {"sf": {"file": tmp_path / "sf.json", "name": "ID"}},
        "systematics": {"id": {"weight": "prod(sf(Electron_pt, 'up') / sf(Electron_pt, 'nominal'))"}},
    }
    found = events(config).samples["s"].nominal
    assert (found["terms"][:, 0].tolist(), found["factor/id/up"].tolist()) == ([0.8, 1, 0.4], [1.25, 1, 2.5])
    config["samples"]["s"]["scale_factors"]["id"] = "prod(sf(Jet_pt, 'nominal'))"
    with pytest.raises(InputError, match=r"scale_factors.id: 'ID' failed.*clip"):
        events(config)


@pytest.mark.parametrize("limit", [10, 1000])
def test_repeats_are_counted_in_any_amount_of_memory(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(repeated, "IN_MEMORY", limit)
    hashes = np.random.default_rng(1).integers(0, 2**64, 40, np.uint64)
    for name, part in {"a": hashes, "b": hashes[:7], "c": hashes[:1].repeat(12)}.items():
        repeated.note_rows(tmp_path / name, part)
    assert repeated.count_repeats([tmp_path / name for name in "abcd"]) == 19


def test_only_what_changed_is_read_again(dileptons, analysis, write, events):
    paths = {name: write(f"{name}.root", Events=dileptons) for name in "ab"}
    config = {"samples": {name: {"files": path, "allow_repeats": True} for name, path in paths.items()}, **analysis}

    def keys():
        return [sample.key for sample in events(config).samples.values()]

    a, b = keys()
    config["samples"]["a"]["process"] = "A label"
    config |= {"seed": 5, "systematics": {"rate": {"normalization": 1.1}}}
    assert keys() == [a, b]
    config["systematics"]["w"] = {"weight": "1.1", "samples": "a"}
    changed, same = keys()
    assert (changed != a, same) == (True, b)
    os.utime(paths["b"], ns=(1, 1))
    same, rewritten = keys()
    assert (same, rewritten != b) == (changed, True)


def test_workers_change_nothing(dileptons, analysis, write, events):
    parts = [write(f"{i}.root", Events={name: v[i::3] for name, v in dileptons.items()}) for i in range(3)]
    config = {
        "luminosity": 1,
        "samples": {"s": {"files": parts, "cross_section": 1, "sum_of_weights": "events"}},
        **analysis,
    }
    alone, pooled = (events(config, "met.pt", executor=each).samples["s"].nominal for each in (None, Pool(2)))
    for name in alone.names:
        np.testing.assert_array_equal(alone[name], pooled[name])


def test_a_foreign_file_needs_no_weights(dileptons, analysis, write, events, two_jets):
    sample = {"files": write("mc.root", Events=dileptons), "weight": "genWeight"}
    config = {"samples": {"s": sample}, **analysis}
    foreign = write("data.root", Events={name: v for name, v in dileptons.items() if "Weight" not in name})
    ((entries, found),) = read_file(load_config(config), "s", foreign, Request((Wanted("met.pt", ()),)))
    assert (entries, found["entry"].tolist()) == (range(600), np.flatnonzero(two_jets()).tolist())
    np.testing.assert_array_equal(found["hash"], events(config).samples["s"].nominal["hash"])


def test_the_ttbar_sample_has_its_stated_cross_section_and_interference(samples, events, points):
    path = samples / "ttbar_dilepton.root"
    eft = {"ratios": "LHEReweightingWeight", "points": points, "parity": {"ctGIm": "odd", "ctGRe": "even"}}
    sample = {"files": path, "weight": "genWeight", "cross_section": 23.581, "sum_of_weights": "runs", "eft": eft}
    terms = events({"luminosity": 1e-3, "samples": {"s": sample}}).samples["s"].nominal["terms"]
    assert (terms[:, 0].sum(), terms[:, 2].sum() / terms[:, 0].sum()) == pytest.approx((13.57, -0.2686), rel=5e-4)
