"""A shift moves what depends on the object, reaches the result, and has both its sides."""

import awkward as ak
import numpy as np
import pytest

N = 4000


def scaled(*branches, by=0.05):
    return {"shift": {name: {"up": f"`{name}` * {1 + by}", "down": f"`{name}` * {1 - by}"} for name in branches}}


@pytest.fixture
def shift(cutflow):
    """The outcome of a cutflow with one systematic, with its `changes` of the yield."""

    def count(systematic, cut, objects=None, sample=None, **more):
        config = {"samples": {"s": sample or {"files": "mc.root"}}, "objects": objects or {}, "selection": {"cut": cut}}
        outcome = cutflow(config | {"systematics": {"scale": systematic}} | more)
        assert outcome.status in (0, 2), outcome.error
        if outcome.results:
            outcome.changes = list(outcome.results["details"]["s"]["systematics"]["scale"].values())
        return outcome

    return count


@pytest.fixture
def jets(rng):
    """Two jets in each event, as (events, 2), and the missing momentum as a complex number."""
    pt, eta, phi = 20 + rng.exponential(40, (N, 2)), rng.normal(size=(N, 2)), rng.uniform(-np.pi, np.pi, (N, 2))
    momentum, mass = pt * np.exp(1j * phi), pt * rng.uniform(0.05, 0.2, (N, 2))
    met = -momentum.sum(axis=1) / 2 + rng.normal(0, 20, N) + 1j * rng.normal(0, 20, N)
    fields = {"pt": pt, "eta": eta, "phi": phi, "mass": mass, "px": momentum.real, "py": momentum.imag}
    return fields | {"pz": pt * np.sinh(eta), "energy": np.hypot(pt * np.cosh(eta), mass), "met": met}


def recoiled(jets):
    gain = (jets["px"] + 1j * jets["py"]).sum(axis=1)
    return [np.sum(abs(jets["met"] - step * gain) > 60) / np.sum(abs(jets["met"]) > 60) for step in (0.05, -0.05)]


def heavier(jets):
    leading = np.take_along_axis(jets["mass"], jets["pt"].argmax(axis=1)[:, None], axis=1)
    return [np.sum(scale * leading > 10) / np.sum(leading > 10) for scale in (1.05, 0.95)]


def stored(jets, names, unit=1.0):
    """Branches from a mapping of their names to fields, or to a field and a place."""
    met = jets["met"]
    values = jets | {"met": abs(met), "met phi": np.angle(met), "met x": met.real, "met y": met.imag}
    branches = {}
    for name, given in names.items():
        field, place = given if isinstance(given, tuple) else (given, slice(None))
        column = (values[field] * (1 if field in ("eta", "phi", "met phi") else unit))[..., place]
        branches[name] = ak.from_regular(column) if column.ndim == 2 else column
    return branches


NANO = {f"Jet_{field}": field for field in ("pt", "eta", "phi", "mass")} | {"MET_pt": "met", "MET_phi": "met phi"}
FLAT = {f"{field}{i}": (field, i) for field in ("pt", "eta", "phi", "mass") for i in (0, 1)}
BY_HAND = {"fields": {field: [f"{field}0", f"{field}1"] for field in ("pt", "eta", "phi", "mass")}}
FORMATS = {
    "nano": (NANO, {"jet": "Jet", "met": "MET"}, ["Jet_pt"]),
    "declared twice": (NANO, {"jet": "Jet", "b": {"from": "Jet", "where": "eta > 0"}, "met": "MET"}, ["Jet_pt"]),
    "mass listed": (NANO, {"jet": "Jet", "met": "MET"}, ["Jet_pt", "Jet_mass"]),
    "stored twice": (
        NANO | {f"Lepton_{field}": field for field in ("pt", "eta", "phi")},
        {"jet": "Jet", "lep": "Lepton", "met": "MET"},
        ["Jet_pt", "Lepton_pt"],
    ),
    "delphes": (
        {"Jet.PT": "pt", "Jet.Eta": "eta", "Jet.Phi": "phi", "Jet.Mass": "mass"}
        | {"MissingET.MET": "met", "MissingET.Phi": "met phi"},
        {"jet": "Jet", "met": "MissingET"},
        ["Jet.PT"],
    ),
    "MeV": (
        {"lep_pt": "pt", "lep_eta": "eta", "lep_phi": "phi", "lep_E": "energy", "met_et": "met", "met_phi": "met phi"},
        {"jet": "lep", "met": "met"},
        ["lep_pt"],
    ),
    "cartesian": (
        {"Jet_Px": "px", "Jet_Py": "py", "Jet_Pz": "pz", "Jet_E": "energy", "MET_px": "met x", "MET_py": "met y"},
        {"jet": "Jet", "met": "MET"},
        ["Jet_Px", "Jet_Py", "Jet_Pz"],
    ),
    "flat": (
        FLAT | {"etm": "met", "angle": "met phi"},
        {"jet": BY_HAND, "met": {"fields": {"pt": "etm", "phi": "angle"}}},
        ["pt0", "pt1"],
    ),
    "formulas": (
        NANO,
        {
            "jet": {"from": "Jet", "fields": {"pt": "Jet_pt * 1"}},
            "met": {"fields": {"pt": "1 * MET_pt", "phi": "MET_phi"}},
        },
        ["Jet_pt"],
    ),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_the_mass_and_the_missing_momentum_follow(shift, write, jets, kind):
    names, objects, branches = FORMATS[kind]
    write("mc.root", Events=stored(jets, names, 1000 if kind == "MeV" else 1))
    sample = {"files": "mc.root", "units": "MeV" if kind == "MeV" else "GeV"}
    assert shift(scaled(*branches), "met.pt > 60", objects, sample).changes == pytest.approx(recoiled(jets))
    assert shift(scaled(*branches), "jet[0].mass > 10", objects, sample).changes == pytest.approx(heavier(jets))


@pytest.mark.parametrize(
    ("cut", "right"), [("jet[0].pt > 10 && met.pt > 100", [1.112, 0.895]), ("jet[0].mass > 10.25", [1.105, 0.906])]
)
def test_the_jet_scale_of_the_shipped_sample(shift, samples, cut, right):
    sample = {"files": str(samples / "ttbar_dilepton.root")}
    assert shift(scaled("Jet_pt"), cut, {"jet": "Jet", "met": "MET"}, sample).changes == pytest.approx(right, abs=1e-3)


def test_raw_branches_follow_unless_they_are_listed_or_generated(shift, write, jets):
    write("mc.root", Events=stored(jets, NANO | {"GenMET_pt": "met", "GenMET_phi": "met phi"}))
    assert shift(scaled("Jet_pt"), "MET_pt > 60").changes == pytest.approx(recoiled(jets))
    assert shift(scaled("Jet_pt"), "GenMET_pt > 60 && Jet_pt[0] > 0").changes == [1, 1]
    held = {"shift": scaled("Jet_pt")["shift"] | {"MET_pt": "MET_pt"}}
    assert shift(held, "MET_pt > 60 && MET_phi > 0 && Jet_pt[0] > 0").changes == [1, 1]


def test_a_pt_that_is_in_no_collection_moves_the_missing_momentum(shift, write, jets):
    write("mc.root", Events=stored(jets, NANO | FLAT | {"Jet_pt_nom": "pt"}))
    for branches in (["pt0", "pt1"], ["Jet_pt_nom"]):
        assert shift(scaled(*branches), "MET_pt > 60").changes == pytest.approx(recoiled(jets))


def test_objects_that_are_only_counted_need_a_cut(shift, write, jets):
    write("mc.root", Events=stored(jets, NANO))
    assert shift(scaled("Jet_pt"), "count(jet) >= 2", {"jet": "Jet"}).refused("only counted", "where: pt > 30")
    assert shift(scaled("Jet_pt"), "count(jet) >= 2", {"jet": {"from": "Jet", "where": "pt > 30"}}).changes[0] > 1.03


def test_padding_does_not_recoil(shift, write, jets):
    branches = stored(jets, NANO)
    for name in (name for name in branches if name.startswith("Jet")):
        branches[name] = ak.concatenate([branches[name], np.full((N, 1), -999.0)], axis=1)
    write("mc.root", Events=branches)
    assert shift(scaled("Jet_pt"), "met.pt > 60", {"met": "MET"}).changes == pytest.approx(recoiled(jets))


def test_a_missing_momentum_that_cannot_follow_is_refused(shift, write, jets):
    write("mc.root", Events=stored(jets, {"Jet_pt": "pt", "Jet_eta": "eta", "Jet_phi": "phi", "met": "met"}))
    assert shift(scaled("Jet_pt"), "met > 60").refused("direction is not stored", "list its new values")
    assert shift(scaled("Jet_pt"), "Jet_pt[0] > 60").changes[0] > 1.03


@pytest.fixture
def spectrum(rng):
    pt = 20 + rng.exponential(20, 20000)
    return {"Jet_pt": pt, "Jet_eta": rng.normal(size=len(pt)), "Jet_phi": rng.uniform(-np.pi, np.pi, len(pt))}


def test_a_shift_that_misses_the_analysis_is_refused(shift, write, spectrum):
    pt = spectrum["Jet_pt"]
    write(
        "mc.root", Events=spectrum | {"Jet_pt": 0.99 * pt, "Jet_pt_nom": pt, "Jet_mass": pt / 10, "copy": pt, "x": pt}
    )
    objects = {"jet": {"fields": {"pt": "Jet_pt_nom", "eta": "Jet_eta", "phi": "Jet_phi", "mass": "Jet_mass"}}}
    mass = {"mass": {"expression": "jet.mass"}}
    for declared in (objects, {"jet": {"from": "Jet", "fields": {"pt": "Jet_pt_nom"}}}):
        missed = shift(scaled("Jet_pt", "Jet_mass"), "jet.pt > 50", declared, observables=mass)
        assert missed.refused("does not read 'Jet_pt'", "Jet_pt_nom")
    assert shift(scaled("Jet_pt"), "Jet_pt_nom > 50 && Jet_mass > 1").refused("Jet_pt_nom")
    assert shift(scaled("x"), "jet.pt > 50", objects).refused("depends on x", "`samples`")
    assert shift({"shift": {"x": "copy"}}, "x > 50").refused("equal the nominal")
    right = [np.sum(scale * pt > 50) / np.sum(pt > 50) for scale in (1.05, 0.95)]
    assert shift(scaled("Jet_pt_nom", "Jet_mass"), "jet.pt > 50", objects).changes == pytest.approx(right)
    assert shift(scaled("x"), "jet.pt > 50", objects, observables={"x": {"expression": "x"}}).changes == [1, 1]
    assert shift({"shift": {"x": "x < 0 ? 1.05 * x : x"}}, "x > 50").changes == [1, 1]


def test_a_sample_without_jets_is_not_refused(shift, write, jets):
    branches = stored(jets, NANO)
    write("mc.root", Events={name: values[:, :0] if values.ndim == 2 else values for name, values in branches.items()})
    assert shift(scaled("Jet_pt"), "count(jet) == 0 && met.pt > 60", {"jet": "Jet", "met": "MET"}).changes == [1, 1]


@pytest.mark.parametrize(
    ("cut", "where", "threshold"),
    [
        ("jet.pt > 30", None, 30),
        ("jet.pt > 30", None, 29.5),
        ("30 < Jet_pt < 1000", None, 30),
        ("exists(jet.pt)", "pt > 30", 30),
        ("hard", None, 30),
    ],
)
def test_the_side_below_a_stored_threshold_is_taken_from_the_other(shift, write, spectrum, cut, where, threshold):
    objects, define = {"jet": {"from": "Jet", "where": where}}, {"hard": "jet.pt > 30"}
    write("mc.root", Events=spectrum)
    whole = shift(scaled("Jet_pt"), cut, objects, define=define).changes
    pt = spectrum["Jet_pt"]
    assert whole == pytest.approx([np.sum(scale * pt > 30) / np.sum(pt > 30) for scale in (1.05, 0.95)])
    write("mc.root", Events={name: values[pt > threshold] for name, values in spectrum.items()})
    skim = shift(scaled("Jet_pt"), cut, objects, define=define).changes
    assert skim == pytest.approx([2 - whole[1], whole[1]])
    assert skim[0] == pytest.approx(whole[0], abs=0.01)


def test_a_threshold_is_found_in_many_pieces_and_beside_an_empty_file(shift, write, rng, monkeypatch):
    monkeypatch.setattr("hepuq.events._selection.parts.PART_BYTES", 100_000)
    write("a.root", Events={"pt": 30 + rng.exponential(20, 60_000)})
    write("b.root", Events={"pt": np.empty(0)})
    up, down = shift(scaled("pt"), "pt > 30", sample={"files": "*.root"}).changes
    assert up - 1 == pytest.approx(1 - down) == pytest.approx(0.076, abs=0.005)


def test_the_fit_gets_both_sides_of_a_shift_at_the_threshold(run, write, spectrum):
    write("mc.root", Events={"pt": spectrum["Jet_pt"]})
    config = {"samples": {"s": {"files": "mc.root"}}, "selection": {"hard": "pt > 20"}}
    config |= {"observables": {"pt": {"expression": "pt", "bins": [20, 1000]}}, "systematics": {"scale": scaled("pt")}}
    (shown,) = run(config).results["distributions"]
    assert shown["error_up"] == pytest.approx(shown["error_down"])
    assert shown["error_up"][0] == pytest.approx(np.sum(0.95 * spectrum["Jet_pt"] < 20), rel=0.02)


def test_a_threshold_that_decides_nothing_changes_nothing(shift, write, jets):
    write("mc.root", Events=stored(jets, NANO))
    objects = {"jet": {"from": "Jet", "where": "pt > 20"}, "met": "MET"}
    changes = shift(scaled("Jet_pt"), "met.pt > 60 && count(jet) >= 0", objects).changes
    assert changes == pytest.approx(recoiled(jets))


def test_one_sided_effects_stay_as_they_are(shift, write, rng, spectrum):
    mass, noise = rng.normal(91, 2, 20000), rng.normal(size=20000)
    write("mc.root", Events={"mass": mass, "noise": noise, "pt": spectrum["Jet_pt"]})
    inside = [np.mean(abs(values - 91) < 9) for values in (mass, 1.05 * mass, 0.95 * mass, mass + 3 * noise)]
    assert shift(scaled("mass"), "82 < mass < 100").changes == pytest.approx(np.divide(inside[1:3], inside[0]))
    smeared = {"shift": {"mass": {"up": "mass + 3 * noise", "down": "mass"}}}
    assert shift(smeared, "82 < mass < 100").changes == pytest.approx([inside[3] / inside[0], 1])
    both = {"shift": {"pt": "pt + 2 * noise"}}
    assert shift(both, "pt > 20").refused("`pt > 20` in the cut 'cut'", "as_given")
    assert max(shift(both | {"as_given": True}, "pt > 20").changes) < 0.98


@pytest.mark.parametrize("name", ["KK_mass", "Phi_mass"])
def test_a_name_with_phi_in_it_is_no_angle(shift, write, rng, name):
    mass = rng.normal(1020, 5, 20000)
    write("mc.root", Events={name: mass})
    right = [np.sum(mass + step > 1020) / np.sum(mass > 1020) for step in (5, -5)]
    assert shift({"shift": {name: f"{name} + 5"}}, f"{name} > 1020").changes == pytest.approx(right)


def test_the_mirror_image_of_a_wrapped_azimuth_is_a_small_step(shift, write, spectrum):
    phi = spectrum["Jet_phi"]
    write("mc.root", Events=spectrum | {"turned": np.angle(np.exp(1j * (phi + 0.1)))})
    down = shift({"shift": {"Jet_phi": "turned"}}, "2.9 < Jet_phi < 3.1").changes[1]
    assert down == pytest.approx(np.sum(phi > 3) / np.sum(abs(phi - 3) < 0.1))


def test_the_nominal_events_are_no_variation(shift, write, spectrum):
    harder = spectrum | {"Jet_pt": 1.05 * spectrum["Jet_pt"]}
    write("mc.root", Events=spectrum, harder=harder)
    assert shift({"tree": "Events"}, "Jet_pt > 30").refused("nominal events")
    assert shift({"files": "*.root"}, "Jet_pt > 30").refused("nominal events")
    assert shift({"tree": {"up": "harder", "down": "Events"}}, "Jet_pt > 30").changes[1] == 1


def test_varied_trees_need_event_ids_to_meet_a_network(run, write, spectrum):
    write("mc.root", Events=spectrum, harder=spectrum | {"Jet_pt": 1.05 * spectrum["Jet_pt"]})
    sample = {"files": "mc.root", "eft": {"terms": {"sm": 1, "c": "Jet_pt / 100"}, "parity": {"c": "even"}}}
    config = {"samples": {"s": sample}, "objects": {"jet": "Jet"}, "systematics": {"scale": {"tree": "harder"}}}
    assert run(config | {"observables": {"net": {"learn": "c", "inputs": {"jet": 1}}}}).refused("`event_id`")
