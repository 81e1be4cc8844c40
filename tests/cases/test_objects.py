"""Objects, indices, corrections and event IDs as other people's files store them."""

import json
from pathlib import Path

import numpy as np
import pytest

from hepuq.core import InputError
from hepuq.events import evaluate
from hepuq.events._conventions import event_id_branches, run_branch


@pytest.fixture
def count(cutflow):
    def passing(objects, cut):
        result = cutflow({"samples": {"s": {"files": "in.root"}}, "objects": objects, "selection": {"cut": cut}})
        assert result.status == 0, result.error
        return result.results["samples"]["s"][-1]["events"]

    return passing


def test_padding_is_no_object_in_a_starter_config(write, command, cutflow):
    pad = -9999.0
    first = {"Lepton1_Pt": [40.0, 30, pad], "Lepton1_Eta": [0.1, 0.2, pad], "Lepton1_Phi": [0.0, 1, 0]}
    write("in.root", t=first | {"Lepton2_Pt": [25, pad, pad], "Lepton2_Eta": [1, pad, pad], "Lepton2_Phi": [2.0, 0, 0]})
    assert cutflow(command("inspect", "in.root", "--config")[1]).results["samples"]["sample"][-1]["events"] == 2


@pytest.mark.parametrize(
    "jets",
    [
        {"pt": [[50.0, -1], [-1, -1]], "eta": [[1.0, 0], [0, 0]], "phi": [[1.0, 0], [0, 0]]},
        {"pt": [[50.0, 0], [0, 0]], "eta": [[1.0, 0], [0, -999]], "phi": [[1.0, 0], [0, -999]]},
        {"px": [[50.0, -999], [0, 0]], "py": [[50.0, -999], [0, 0]], "pz": [[1.0, -999], [0, 0]]},
    ],
)
def test_other_padding(jets):
    assert evaluate("count(jet)", {f"Jet_{k}": v for k, v in jets.items()}, {"jet": "Jet"}).tolist() == [1, 0]


def test_a_cut_beside_padding_may_name_raw_branches(write, count):
    write("in.root", t={"Jet_pt": [[50.0, -999], [40, 30]], "tagged": [[1, 1], [1, 1]]})
    assert count({"jet": {"from": "Jet", "where": "tagged && log(pt) > 1"}}, "count(jet) == 2") == 1


def test_beams_and_particles_at_rest_are_no_padding():
    arrays = {"P_px": [[0.0, 0]], "P_py": [[0.0, 0]], "P_pz": [[100.0, 0]], "P_e": [[100.0, 91]]}
    assert evaluate("count(p)", arrays, {"p": "P"}).tolist() == [2]


def test_a_signed_pt_is_no_padding(write, rng, cutflow, count):
    write("in.root", t={"mu_pt": rng.uniform(20, 90, 100) * rng.choice([-1, 1], 100)})
    assert cutflow({"samples": {"s": {"files": "in.root"}}, "objects": {"mu": "mu"}}).refused("negative", "abs(")
    assert count({"mu": {"fields": {"pt": "abs(mu_pt)"}}}, "mu.pt > 10") == 100


def test_a_stored_index_follows_objects_through_cuts_and_sorting(write, rng, count):
    pt, eta, index = rng.uniform(30, 200, (300, 3)), rng.normal(size=(300, 3)), rng.integers(-1, 3, (300, 1))
    jets = {"Jet_pt": pt, "Jet_eta": eta, "Jet_btag": 1.0 * (np.arange(3) == index)}
    branches = jets | {"Muon_pt": np.full((300, 1), 25.0), "Muon_jetIdx": index, "one_based": index[:, 0] + 1}
    write("in.root", Events={name: values.tolist() for name, values in branches.items()})
    objects = {"jet": {"from": "Jet", "where": "abs(eta) < 1"}, "mu": "Muon", "again": {"from": "jet"}}
    right = ((np.arange(3) == index) & (np.abs(eta) < 1)).sum()
    for cut in ("any(take(jet.btag, mu.jetIdx) > 0.5)", "again[mu[0].jetIdx].btag > 0", "jet[one_based - 1].btag > 0"):
        assert count(objects, f"one_based != 7 && {cut}") == right


def test_an_index_into_another_list(write, cutflow):
    arrays, jets = {"Jet_pt": [[30.0, 80.0, 50.0]], "Jet_btag": [[0.9, 0.1, 0.5]]}, {"jet": "Jet"}
    for text, pt in {"jet[argmax(Jet_btag)]": 30, "jet[argmax(jet.btag)]": 30, "jet[argmax(jet[:2].btag)]": 50}.items():
        assert evaluate(f"{text}.pt", arrays, jets).tolist() == [pt]
    for text in ("Jet_pt[argmax(jet.btag)]", "jet[argmax(jet[1:].btag)].pt"):
        with pytest.raises(InputError, match="counts places in one list"):
            evaluate(text, arrays, jets)
    write("in.root", t={"El_pt": [[30.0]], "Mu_pt": [[40.0]], "best": [0]})
    config = {"samples": {"s": {"files": "in.root"}}, "objects": {"lep": {"from": ["El", "Mu"]}}}
    assert cutflow({**config, "selection": {"cut": "lep[best].pt > 35"}}).refused("merged")
    assert cutflow({**config, "selection": {"cut": "lep[1 * best].pt > 35"}}).results["samples"]["s"][-1]["events"] == 1


@pytest.mark.parametrize("name", ["missingET", "MET"])
@pytest.mark.parametrize("polar", [False, True])
def test_missing_momentum_keeps_a_stored_pz(write, rng, count, name, polar):
    px, py, pz = rng.normal(0, 30, (3, 300))
    pt, p = np.hypot(px, py), np.sqrt(px**2 + py**2 + pz**2)
    fields = {"px": px, "py": py, "pz": pz, "e": np.hypot(p, 91)}
    if polar:
        fields = {"pt": pt, "eta": np.arcsinh(pz / pt), "phi": np.arctan2(py, px), "m": np.full(300, 91.0)}
    write("in.root", events={f"{name}_{field}": values for field, values in fields.items()})
    assert count({"miss": name}, "abs(miss.pz / miss.p) < 0.8 && miss.mass > 80") == (np.abs(pz / p) < 0.8).sum()


def test_the_direction_of_transverse_momentum_is_not_made_up(write, cutflow, count):
    write("in.root", Delphes={"MissingET.MET": [[30.0]], "MissingET.Eta": [[2.0]], "MissingET.Phi": [[1.0]]})
    assert count({"met": "MissingET"}, "abs(sum(met).energy - 30) < 0.001") == 1
    config = {"samples": {"s": {"files": "in.root"}}, "objects": {"met": "MissingET"}}
    assert cutflow({**config, "selection": {"central": "abs(met[0].eta) < 1"}}).refused("MissingET.Eta")
    assert count({"met": {"from": "MissingET", "fields": {"eta": "MissingET.Eta"}}}, "met[0].eta > 1") == 1


def test_a_transverse_object_keeps_its_mass(write, count):
    write("in.root", t={"a": [30.0], "b": [1.0], "c": [91.0]})
    assert count({"z": {"fields": {"pt": "a", "phi": "b", "mass": "c"}}}, "z.mass == 91") == 1


def test_collections_of_other_programs(write, count):
    particles = {"momentum.x": [[30.0], [3.0]], "momentum.y": [[0.0], [4.0]], "momentum.z": [[1.0], [1.0]]}
    jets = {f"Jets.fCoordinates.f{name}": [[50.0], [40.0]] for name in ("Pt", "Eta", "Phi")} | {"Jets_ID": [[1], [0]]}
    write("in.root", events={f"ReconstructedParticles.{name}": values for name, values in particles.items()} | jets)
    assert count({"p": {"from": "ReconstructedParticles", "where": "pt > 20"}}, "count(p) >= 1") == 1
    assert count({"jet": {"from": "Jets", "where": "ID"}}, "count(jet) >= 1") == 1


@pytest.fixture
def tagged(write, cutflow):
    """The cutflow with a scale factor from corrections that each cover only some jets."""
    pytest.importorskip("correctionlib")

    def table(name, variable, kind, data):
        inputs, output = [{"name": variable, "type": kind}], {"name": "sf", "type": "real"}
        return {"name": name, "version": 1, "inputs": inputs, "output": output, "data": {"input": variable, **data}}

    def category(name, values):
        content = [{"key": key, "value": value} for key, value in values.items()]
        return table(name, "flavour", "int", {"nodetype": "category", "content": content})

    hard = table(
        "hard", "pt", "real", {"nodetype": "binning", "edges": [45.0, 99.0], "content": [2.0], "flow": "error"}
    )
    tables = [category("heavy", {5: 0.9, 4: 0.8}), category("light", {0: 1.2}), hard]
    Path("sf.json").write_text(json.dumps({"schema_version": 2, "corrections": tables}))
    write("in.root", Events={"Jet_pt": [[50.0, 40], [60.0]], "Jet_flavour": [[5, 0], [4]]})
    config = {
        "corrections": {each["name"]: {"file": "sf.json", "name": each["name"]} for each in tables},
        "objects": {"jet": "Jet"},
        "define": {"sf": "heavy(jet.flavour)"},
    }
    return lambda factor: cutflow({**config, "samples": {"s": {"files": "in.root", "scale_factors": {"tag": factor}}}})


@pytest.mark.parametrize(
    ("factor", "total"),
    [
        ("prod(jet.flavour == 0 ? light(jet.flavour) : heavy(jet.flavour))", 1.88),
        ("prod(where(jet.flavour == 0, 1, sf))", 1.7),
        ("prod(sf[jet.flavour != 0])", 1.7),
        ("count(jet.pt > 45 && hard(jet.pt) > 1)", 2),
        ("count(jet.pt < 45 || hard(jet.pt) > 1)", 3),
        ("default(jet[0].pt, hard(0))", 110),
    ],
)
def test_a_correction_is_needed_only_where_it_is_used(tagged, factor, total):
    assert tagged(factor).results["details"]["s"]["regions"]["signal"]["weight"] == pytest.approx(total)


@pytest.mark.parametrize("factor", ["prod(sf)", "count(sf > 0)", "max(sf)", "prod(jet.pt > 0 ? sf : 1)"])
def test_a_correction_that_is_needed_must_cover_its_inputs(tagged, factor):
    assert tagged(factor).refused("'heavy' failed", "scale_factors.tag")


def test_belle2_candidates_share_their_event(write, cutflow):
    ids = {"__experiment__": [0] * 3, "__run__": [0] * 3, "__event__": [1, 1, 2]}
    write("in.root", tree=ids | {"__candidate__": [0, 1, 0], "Mbc": [5.28, 5.27, 5.25]})
    details = cutflow({"samples": {"s": {"files": "in.root"}}}).results["details"]["s"]
    assert (details["event_id"], details["repeated_ids"]) == (list(ids), 1)
    assert run_branch(ids) == "__run__"


@pytest.mark.parametrize(
    "ids",
    [
        ("run", "luminosityBlock", "event"),
        ("run", "subrun", "event"),
        ("run_number", "event_number"),
        ("RunNum", "EvtNum"),
        ("EventHeader.runNumber", "EventHeader.eventNumber"),
        ("Event.Number",),
    ],
)
def test_event_ids_of_other_experiments(ids):
    assert event_id_branches(["x", *reversed(ids)]) == ids
