"""The CP and mirror images of events, and the layouts that follow from them."""

import awkward as ak
import numpy as np
import pytest

from hepuq.core import InputError
from hepuq.events import Inputs
from hepuq.symmetry import Feature

MAPS = ("cp", "mirror", "beam_exchange")
TRIPLE = "(Lepton_eta[0] - Lepton_eta[1]) * sin(lep[0].phi - lep[1].phi)"
BY_CHARGE = {"plus": {"from": "lep", "where": "charge > 0"}, "minus": {"from": "lep", "where": "charge < 0"}}


@pytest.fixture
def read(dileptons, analysis, events):
    def run(inputs, *values, objects=None, cuts=None):
        config = {"objects": analysis["objects"] | (objects or {}), "selection": analysis["selection"] | (cuts or {})}
        return events({"samples": {"s": {"arrays": dileptons}}, **config}, *values, inputs={"net": inputs})

    return run


def test_rebuilt_images_are_those_of_the_layout(read):
    extras = {"lep": (Feature("abs(pdgId)"), Feature("pdgId", cp=-1)), "jet": (Feature("btag"),)}
    inputs = Inputs({"lep": 2, "jet": 3, "met": 1}, extras, (Feature(TRIPLE, cp=-1, mirror=-1),), MAPS)
    events = read(inputs)
    layout, sample = events.layouts["net"], events.samples["s"]
    assert [(s.charged, s.transverse, s.partner) for s in layout.objects] == [
        (True, False, None),
        (False, False, None),
        (False, True, None),
    ]
    for map in MAPS:
        np.testing.assert_allclose(
            sample.images[map]["inputs/net"], layout.image(sample.nominal["inputs/net"], map), atol=1e-9
        )
        np.testing.assert_array_equal(sample.images[map]["hash"], sample.nominal["hash"])


def test_objects_chosen_by_charge_swap(read):
    layout = read(Inputs({"plus": 1, "minus": 1, "jet": 2}, maps=MAPS), objects=BY_CHARGE).layouts["net"]
    assert [slots.partner for slots in layout.objects] == ["minus", "plus", None]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (Inputs({"plus": 1, "jet": 2}, maps=MAPS), r"not closed under CP.*`plus\[0\].px`"),
        (Inputs({"forward": 1}, maps=("beam_exchange",)), "not closed under beam exchange"),
        (Inputs({"lep": 2}, {"lep": (Feature("pdgId"),)}, maps=MAPS), r"`lep\[0\].pdgId` is odd under CP"),
        (Inputs({"lep": 2}, features=(Feature("lep[0].eta"),), maps=MAPS), r"`lep\[0\].eta` is odd under CP"),
        (Inputs({"lep": 2}, features=(Feature("jet[2].pt"),)), "has no value"),
        (
            Inputs({"forward": 1}, {"forward": (Feature("side"),)}, maps=("mirror",)),
            r"`forward\[0\].side` is odd under the",
        ),
        (Inputs({"leps": 2}), "Did you mean 'lep'"),
    ],
)
def test_inputs_that_are_not_closed_are_refused(read, inputs, message):
    with pytest.raises(InputError, match=message):
        read(
            inputs, objects=BY_CHARGE | {"forward": {"from": "jet", "where": "eta > 0", "fields": {"side": "sign(px)"}}}
        )


def test_a_selection_that_is_not_invariant_selects_other_images(read):
    sample = read(Inputs({"lep": 2}), cuts={"forward": "Jet_eta[0] > 0"}).samples["s"]
    assert not set(sample.images["cp"]["entry"]) & set(sample.nominal["entry"])
    assert sample.images["mirror"]["entry"].tolist() == sample.nominal["entry"].tolist()
    assert [len(sample.paired(sample.images[map])[0]) for map in ("cp", "mirror")] == [0, len(sample.nominal)]


def test_flat_branches_that_are_labelled_by_charge(dileptons, events):
    fields = ("pt", "eta", "phi")
    signs = {"lp": 1, "lm": -1}
    arrays = {
        f"{name}_{field}": ak.flatten(dileptons[f"Lepton_{field}"][dileptons["Lepton_charge"] == sign])
        for name, sign in signs.items()
        for field in fields
    }
    objects = {name: {"from": name, "fields": {"charge": sign}} for name, sign in signs.items()}
    config, inputs = (
        {"samples": {"s": {"arrays": arrays}}, "objects": objects},
        {"net": Inputs({"lp": 1, "lm": 1}, maps=MAPS)},
    )
    with pytest.raises(InputError, match="Every 'lp' has the same charge"):
        events(config, inputs=inputs)
    objects["lp"]["conjugate"], objects["lm"]["conjugate"] = "lm", "lp"
    read = events(config, "lp_eta", inputs=inputs)
    assert [slots.partner for slots in read.layouts["net"].objects] == ["lm", "lp"]
    np.testing.assert_array_equal(read.samples["s"].images["cp"]["value/lp_eta"], -arrays["lm_eta"])


def test_without_ids_an_event_and_its_stored_image_share_a_hash(dileptons, analysis, write, events):
    plain = {name: values for name, values in dileptons.items() if "_" in name}
    image = {name: -values if name.endswith(("eta", "charge", "phi")) else values for name, values in plain.items()}
    samples = {"a": {"files": write("a.root", Events=plain)}, "b": {"arrays": ak.Array(image)[::-1]}}
    first, second = (sample.nominal["hash"] for sample in events({"samples": samples, **analysis}).samples.values())
    assert first.tolist() == second[::-1].tolist()
    assert len(set(first)) == len(first)


def test_a_stored_quantity_has_the_parity_that_it_is_declared_with(read):
    inputs = Inputs({"jet": 2}, {"jet": (Feature("btag", mirror=-1),)}, (Feature("genWeight / 2", cp=-1),), MAPS)
    assert read(inputs).layouts["net"].features[0].cp == -1
    with pytest.raises(InputError, match="`MET_phi > 0` is even under the mirror"):
        read(Inputs({"jet": 2}, features=(Feature("MET_phi > 0", mirror=-1),), maps=("mirror",)))


def test_a_conjugate_that_cp_does_not_reach_is_refused(read):
    pair = {"b": ("btag > 0", "other"), "other": ("btag == 0", "b")}
    objects = {name: {"from": "Jet", "where": cut, "conjugate": partner} for name, (cut, partner) in pair.items()}
    with pytest.raises(InputError, match=r"objects\.b\.conjugate: In the CP image"):
        read(Inputs({"b": 1, "other": 1}, maps=MAPS), objects=objects)


def test_an_object_may_be_named_like_its_branch(events):
    config = {"samples": {"s": {"arrays": {"met": [30.0], "angle": [0.5]}}}}
    sample = events({**config, "objects": {"met": {"fields": {"pt": "met", "phi": "angle"}}}}, "met.px").samples["s"]
    assert sample.images["mirror"]["value/met.px"][0] == pytest.approx(-30 * np.cos(0.5))


def test_the_probe_reaches_the_first_selected_events(dileptons, analysis, write, events, monkeypatch):
    monkeypatch.setattr("hepuq.events._selection.parts.RUN_CHUNK", 100)
    monkeypatch.setattr("hepuq.events._tables.passes.PROBE", 10)
    monkeypatch.setattr("hepuq.events._tables.passes.PROBE_SELECTED", 60)
    columns = {**dileptons, "place": np.arange(600)}
    files = [write("empty.root", Events={n: v[:0] for n, v in columns.items()}), write("a.root", Events=columns)]
    config = {"samples": {"s": {"files": files}}, "objects": analysis["objects"] | BY_CHARGE}
    inputs = {"net": Inputs({"plus": 1, "minus": 1}, maps=MAPS)}
    read = events({**config, "selection": {"late": "place >= 250"}}, inputs=inputs)
    assert (read.samples["s"].probed, read.layouts["net"].objects[0].partner) == (310, "minus")
    with pytest.raises(InputError, match="cannot be imposed"):
        events({**config, "selection": {"charge": "lep[0].charge > 0"}}, inputs=inputs)
