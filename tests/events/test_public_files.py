"""Other people's files give the values that plain uproot, awkward, vector and pylhe give."""

import json
from pathlib import Path

import numpy as np
import pytest

from hepuq.config import load_config
from hepuq.core import HepuqWarning, InputError
from hepuq.events import cutflow, describe

PAIR = "(mu[0] + mu[1]).mass"
RUN2012 = "Run2012BC_DoubleMuParked_Muons_1000evts_rntuple_v1-0-0-0.root"
JETS = "pylhe-testfile-madgraph5-3.5.8-pp_to_jj.lhe.gz"
FXFX = "pylhe-testfile-madgraph-2.2.1-Z-fxfx.lhe.gz"
REPEATS = pytest.mark.filterwarnings("ignore:.*repeat an earlier")


def close(value):
    return pytest.approx(value, rel=1e-6)


def dimuon(source="Muon"):
    return {
        "objects": {"mu": {"from": source, "where": "pt > 20 && abs(eta) < 2.4"}},
        "selection": {"two": "count(mu) == 2", "opposite": "sum(mu.charge) == 0"},
    }


@pytest.mark.parametrize(
    ("name", "source", "weight", "entries", "total", "selected", "selected_weight", "mass"),
    [
        ("nano_dy.root", "Muon", "genWeight", 40, 578762.4355, 4, 105324.8047, 90.51196),
        ("nano_dy_rntuple.root", "Muon", "genWeight", 40, 578762.4355, 4, 105324.8047, 90.51196),
        ("nano_dimuon.root", "Muon", None, 40, 40, 5, 5, 82.77826),
        (RUN2012, "Muon", None, 1000, 1000, 119, 119, 84.80269),
        ("uproot-HZZ.root", "Muon", "EventWeight", 2421, 16.922521, 1223, 8.766206, 92.48157),
        ("uproot-HZZ-objects.root", "muonp4", "eventweight", 2421, 16.922521, 1223, 8.766206, 92.48157),
    ],
)
def test_dimuons(public_files, events, name, source, weight, entries, total, selected, selected_weight, mass):
    read = events({"samples": {"s": {"files": public_files / name, "weight": weight}}, **dimuon(source)}, PAIR)
    first, *_, last = read.summary.samples["s"].cutflow
    assert (first.events, first.weight) == (entries, close(total))
    assert (last.events, last.weight) == (selected, close(selected_weight))
    assert read.samples["s"].nominal[f"value/{PAIR}"].mean() == close(mass)


@pytest.mark.parametrize(
    ("name", "weight", "cut", "first", "last"),
    [
        ("nano_dy.root", "genWeight", "genWeight < 0", (40, 578762.4355), 9),
        ("nano_dy.root", "count(Electron_mass < 0)", "true", (40, 13), 40),
        ("nano_dy_rntuple.root", None, "MET_pt > 30", (40, 40), 18),
        ("nano_dimuon.root", "count(Muon_pt)", "run == 315267", (40, 84), 40),
        ("nanoAOD_2015_CMS_Open_Data_ttbar.root", "genWeight", "genWeight < 0", (200, 33432083.06), 26),
        (RUN2012, "nMuon", "true", (1000, 2372), 1000),
        ("uproot-HZZ.root", "len(Muon_Px)", "EventWeight == 0", (2421, 3825), 10),
        ("uproot-issue513.root", "Event.Weight", "Event.Weight[0] == 1", (10, 10), 10),
        ("uproot-issue513.root", "count(Jet.PT)", "len(Particle.PID) > 0", (10, 60), 10),
        ("tree_cycles_hist.root", "count(Jet_pt)", "abs(max(Jet_pt) - 27.32459) < 1e-5", (6, 4), 1),
        (JETS, None, "true", (1000, 6.9967067e11), 1000),
        (JETS, "`1`", "true", (1000, 7.9814320e11), 1000),
        (JETS, "`145`", "len(LHEWeights) == 145", (1000, 6.9036535e11), 1000),
    ],
)
def test_counts_and_sums(public_files, rows, name, weight, cut, first, last):
    found = rows({"files": public_files / name, "weight": weight}, selection={"cut": cut})
    assert (found[0], found[1][0]) == (close(first), last)


def test_no_dimuons_is_a_result(public_files, rows):
    assert rows({"files": public_files / "nano_dy_empty.root", "weight": "genWeight"}, **dimuon()) == [(0, 0)] * 3
    assert rows({"files": public_files / "nanoAOD_2015_CMS_Open_Data_ttbar.root"}, **dimuon())[-1] == (0, 0)


def test_good_jets(public_files, rows):
    good = {"objects": {"jet": {"from": "Jet", "where": "pt > 30 && abs(eta) < 2.4"}}}
    sample = {"files": public_files / "nanoAOD_2015_CMS_Open_Data_ttbar.root", "weight": "count(jet)"}
    found = rows(sample, **good, selection={"two": "count(jet) >= 2"})
    assert (found[0][1], found[1][0]) == (132, 25)
    for weight, expected in {"count(jet)": 48, "sum(jet.pt)": 3397.502}.items():
        assert rows({"files": public_files / "uproot-issue513.root", "weight": weight}, **good)[0][1] == close(expected)


def test_runs_with_a_trailing_underscore_and_sentinels(public_files):
    sample = {
        "files": public_files / "nano_dy.root",
        "weight": "genWeight",
        "cross_section": 2,
        "sum_of_weights": "runs",
    }
    sample["sentinels"] = {"Jet_btag*": -10}
    config = {"luminosity": 3, "samples": {"s": sample}, "selection": {"none left": "!any(Jet_btagCSVV2 < -9)"}}
    result = cutflow(load_config(config))
    assert result.samples["s"].cutflow[0].weight == close(6000 * 578762.4355 / 15166686735.86)
    assert result.samples["s"].masked["Jet_btagCSVV2"] > 0


def test_flat_pairs_repeat_their_ids(public_files, events):
    fields = {"pt": ["pt1", "pt2"], "eta": ["eta1", "eta2"], "phi": ["phi1", "phi2"], "charge": ["Q1", "Q2"]}
    config = {"samples": {"s": {"files": public_files / "uproot-Zmumu.root", "data": True}}}
    with pytest.warns(HepuqWarning, match=r"1804 selected rows repeat an earlier \(Run, Event\)"):
        assert len(np.unique(events(config).samples["s"].nominal["hash"])) == 500
    config |= dimuon()
    config["objects"]["mu"] |= {"from": [], "fields": fields}
    for cut, count, mass in [("true", 2004, 89.15881), ('Type == "GG"', 501, 89.10268)]:
        config["selection"]["type"] = cut
        with pytest.warns(HepuqWarning, match="repeat"):
            table = events(config, "M").samples["s"].nominal
        assert (len(table), table["value/M"].mean()) == (count, close(mass))


@pytest.fixture
def atlas(public_files, tmp_path):
    """The shipped config, with the files where it tells users to put them."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "atlas_4lep").symlink_to(public_files)
    (tmp_path / "configs").mkdir()
    copy = tmp_path / "configs" / "atlas_4lep.yaml"
    copy.write_bytes((Path(__file__).parents[2] / "configs" / copy.name).read_bytes())
    return copy


def test_atlas_four_leptons(atlas, events):
    table = events(atlas, "sum(lep[:4]).mass").samples["collisions"].nominal
    mass, period = table["value/sum(lep[:4]).mass"], np.searchsorted(np.cumsum([39, 156, 237]), table["entry"], "right")
    assert np.bincount(period).tolist() == [27, 86, 146, 248]
    assert np.bincount(period[(mass > 120) & (mass < 130)]).tolist() == [2, 5, 9, 20]
    assert mass[period == 3].mean() == close(206.1120)
    assert (table["terms"] == 1).all()


def test_atlas_from_config_to_plot(atlas, command, tmp_path):
    assert command("run", atlas, "-o", tmp_path / "run", "--workers", 1)[0] == 0
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert results["events"]["samples"]["collisions"]["regions"]["signal"]["events"] == 507
    assert len(list((tmp_path / "run" / "plots").glob("*m4l*.png"))) == 1


def test_mev_taken_for_gev_is_noticed(public_files, rows):
    with pytest.raises(InputError, match=r"median pT of 'lep'.*`units: MeV`"):
        rows({"files": public_files / "data_B.4lep.root"}, objects={"lep": "lep"})


def test_nlo_les_houches_events(public_files, events):
    read = events({"samples": {"s": {"files": public_files / FXFX}}, "objects": {"lep": "Lepton"}}, "sum(lep).mass")
    table = read.samples["s"].nominal
    assert (len(table), (table["terms"] < 0).sum(), table["terms"].mean()) == (10_000, 1852, close(3396.3334))
    assert table["value/sum(lep).mass"].mean() == close(83.63705)


@REPEATS
@pytest.mark.parametrize(
    ("name", "entries", "recognised"),
    [
        ("nano_dy.root", 40, ["weight: genWeight", "muon: {from: Muon}", "sum_of_weights: runs"]),
        ("nano_dy_rntuple.root", 40, ["RNTuple", "weight: genWeight", "met: {from: MET}"]),
        ("nano_dy_empty.root", 0, ["weight: genWeight"]),
        ("nano_dimuon.root", 40, ["\n    data: true"]),
        ("nanoAOD_2015_CMS_Open_Data_ttbar.root", 200, ["LHEScaleWeight, length: 9"]),
        (RUN2012, 1000, ["muon: {from: Muon}"]),
        ("uproot-Zmumu.root", 2304, ["pt: [pt1, pt2]", "charge: [Q1, Q2]"]),
        ("uproot-HZZ.root", 2421, ["weight: EventWeight", "muon: {from: Muon}"]),
        ("uproot-HZZ-objects.root", 2421, ["weight: eventweight", "muon: {from: muon}", "met: {from: MET}"]),
        ("uproot-issue513.root", 10, ["weight: Event.Weight", "jet: {from: Jet}"]),
        *(
            (f"data_{p}.4lep.root", n, ["units: MeV", "\n    data: true"])
            for p, n in zip("ABCD", (39, 156, 237, 400), strict=True)
        ),
        ("tree_cycles_hist.root", 6, ["jet: {from: Jet}"]),
        (JETS, 1000, ['factors: ["1", "6", "16", "25", "35", "40"]']),
        (FXFX, 10_000, ["lepton: {from: Lepton}"]),
    ],
)
def test_starter_configs_run_unedited(public_files, tmp_path, command, name, entries, recognised):
    unnamed = tmp_path / "évents [1]: #copy"
    unnamed.symlink_to(public_files / name)
    status, text, _ = command("inspect", unnamed, "--config")
    assert (status, [line for line in recognised if line not in text]) == (0, [])
    (tmp_path / "starter.yaml").write_text(text)
    status, output, _ = command("cutflow", tmp_path / "starter.yaml", "--json", "--workers", 1)
    (found,) = json.loads(output)["samples"].values()
    assert (status, found[0]["events"], found[-1]["events"] > 0) == (0, entries, entries > 0)


def test_a_description_names_trees_and_fields(public_files):
    text = " ".join(describe(public_files / "data_A.4lep.root").split())
    for fact in ("ATLAS style, collision data", "mini (39 entries)", "Units MeV", "from: met pt phi", "trigE"):
        assert fact in text
