"""`calibration`, `gate` and `conformal` in a config, from the event files to the templates and the friend tree."""

import json
import math
import pickle
import re
import shutil

import awkward as ak
import numpy as np
import pytest
import uproot

import hepuq
from hepuq import InputError
from hepuq.core import collected_warnings
from hepuq.models import Trained
from hepuq.report import Grid, sections
from hepuq.uncertainty import Safeguards

INPUTS = {"lep": 2, "jet": 2, "met": 1}
SMALL = {"inputs": INPUTS, "network": {"hidden": [16], "features": "geometric"}, "training": {"folds": 2, "epochs": 3}}
TRIPLE = {"expression": "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)", "parity": "odd"}
VISIBLE_MASS = {
    "expression": "(lep[0] + lep[1] + jet[0] + jet[1]).mass",
    "predicts": {"value": "Gen_mtt", "samples": "top"},
}
ONE_WIDTH = {"score": "absolute", "auto_slices": False, "fraction": 0.3}
CP_NET = {
    **SMALL,
    "learn": "ctGIm",
    "calibration": {"method": "isotonic", "fraction": 0.15},
    "gate": {"efficiency": 0.95, "fallback": "bin"},
    "conformal": {"score": "normalized", "categories": "lep[0].pt > 60", "slices": {"met.pt": 3}},
}
OBSERVABLES = {
    "tagger": {**SMALL, "classify": ["top", "dy"], "calibration": "platt", "conformal": {"by_class": True}},
    "three": {
        **SMALL,
        "classify": ["top", "dy", "twb"],
        "calibration": True,
        "gate": {"method": "energy", "efficiency": 0.9},
        "conformal": {"score": "adaptive", "method": "cv+", "fraction": 0.1},
    },
    "mass": {
        **SMALL,
        "regress": {"target": "Gen_mtt", "quantiles": [0.05, 0.5, 0.95]},
        "training": {**SMALL["training"], "samples": "top"},
        "event_features": ["(lep[0] + jet[0]).pt"],
        "gate": True,
        "conformal": {"slices": {"jet[1].pt": [40, 80], "count(lep) > 0 && sum(jet.btag) == 0": 2}},
        "groups": "sum(jet.btag)",
    },
    "visible": {**VISIBLE_MASS, "calibration": "histogram", "conformal": {"score": "relative", "fraction": 0.1}},
    "stored_bdt": {"expression": "MET_pt / (MET_pt + 30)", "predicts": {"process": "top"}, "calibration": "isotonic"},
    "crossed": {
        **SMALL,
        "regress": {"target": "Gen_crn_minus_cnr", "parity": "odd"},
        "training": {"folds": 3, "epochs": 1, "samples": "top"},
        "conformal": {"method": "cv+", "fraction": 0.1},
    },
    "plain": {**SMALL, "classify": ["top", "dy"], "training": {"folds": 2, "epochs": 1}},
    "gate_only": {**TRIPLE, "inputs": {"lep": 2}, "gate": {"method": "knn", "efficiency": 0.9}},
}


def write(path, events):
    with uproot.recreate(path) as file:
        columns = {name: events[name] for name in events.fields}
        file.mktree("Events", {name: values.type.content for name, values in columns.items()}).extend(columns)
    return str(path)


def conjugated(events):
    """The CP image as a file would hold it: phi is rounded to float32 again."""
    image = ak.Array({name: events[name] for name in events.fields})
    for name in ("Lepton_phi", "Jet_phi", "MET_phi"):
        image[name] = ak.values_astype(ak.where(events[name] > 0, -np.pi, np.pi) + events[name], np.float32)
    for name in ("Lepton_eta", "Jet_eta", "Lepton_charge", "Lepton_pdgId"):
        image[name] = -events[name]
    return image


@pytest.fixture(scope="module")
def files(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def first(name, count):
        with uproot.open(samples / f"{name}.root") as file:
            return file["Events"].arrays(filter_name=lambda branch: not branch.startswith("n"), entry_stop=count)

    top = first("ttbar_dilepton", 36000)
    top, later, few = top[:20000], top[20000:], top[20000:22000]
    late = ak.Array({name: later[name] for name in later.fields})
    late["run"] = np.repeat([1, 2, 3, 4], 4000)
    late["Jet_pt"] = later["Jet_pt"] * np.where(late["run"] == 3, 1.2, 1)
    parts = {
        "top": top,
        "later": later,
        "joined": ak.concatenate([few, conjugated(few)]),
        "periods": late,
        "dy": first("dy_bb", 5000),
        "twb": first("twb_dilepton", 5000),
    }
    return {name: write(folder / f"{name}.root", events) for name, events in parts.items()}


@pytest.fixture(scope="module")
def config(files):
    points = [{}, {"ctGIm": 1}, {"ctGIm": -1}, {"ctGRe": 1}, {"ctGRe": -1}, {"ctGIm": 1, "ctGRe": 1}]
    eft = {
        "ratios": "LHEReweightingWeight",
        "points": [*points, {"ctGIm": -2, "ctGRe": 0.5}],
        "parity": {"ctGIm": "odd", "ctGRe": "even"},
    }

    def build(observables, **samples):
        return {
            "samples": {"top": {"files": files["top"], "eft": eft}, "dy": {"files": files["dy"]}, **samples},
            "objects": {"lep": {"from": "Lepton"}, "jet": {"from": "Jet"}, "met": {"from": "MET"}},
            "observables": observables,
        }

    return build


def analyse(config, folder):
    with collected_warnings():
        return hepuq.run(config, folder, workers=1, unblind=True, report=False)


def stored(results, name):
    """An observable's safeguards, and a function from columns to its outputs."""
    places = {part: results.folder / place for part, place in results.data["models"][name].items()}
    safeguards = Safeguards.load(places["chain"])
    if "networks" not in places:
        return safeguards, lambda columns: (columns["hash"][:, None] % 97 + 1) / 100
    trained = Trained.load(places["networks"])
    return safeguards, lambda columns: trained.score(columns[f"inputs/{name}"], columns["hash"])


@pytest.fixture
def friends(command, tmp_path):
    """The branches that `hepuq apply` writes for a file, and what it says on the standard error."""

    def apply(results, file, *flags):
        status, _, error = command("apply", results.folder, file, "-o", tmp_path / "friend.root", *flags)
        assert status == 0, error
        with uproot.open(tmp_path / "friend.root") as written:
            return written["Friends"].arrays(library="np"), error

    return apply


@pytest.fixture(scope="module")
def every_kind(config, files, tmp_path_factory):
    return analyse(config(OBSERVABLES, twb={"files": files["twb"], "weight": "0.5"}), tmp_path_factory.mktemp("kinds"))


@pytest.fixture(scope="module")
def checks(every_kind):
    return every_kind.data["uncertainty"]


@pytest.fixture(scope="module")
def finished(config, files, tmp_path_factory):
    given = config({"cp_net": CP_NET}, joined={"files": files["joined"], "data": True})
    for name in ("top", "dy"):
        given["samples"][name]["weight"] = "0.16"
    given["inference"] = {"parameters": "ctGIm", "confidence": 0.68, "toys": 100, "precision": 0.5, "coverage": False}
    return analyse(given, tmp_path_factory.mktemp("run"))


def random_columns(inputs, events=600):
    """Columns that fit an observable's inputs."""
    rng = np.random.default_rng(1)
    columns = {"hash": rng.integers(0, 2**63, events).astype(np.uint64)}
    if inputs.categories:
        columns[f"value/{inputs.categories}"] = rng.random(events) < 0.5
    for axis in (axis for axis in inputs.slices if axis.source == "expression"):
        columns[f"value/{axis.name}"] = rng.uniform(0, 2 * axis.edges[-1], events)
    if layout := inputs.layout:
        objects = {
            slots.name: {name: rng.normal(0, 50, (events, slots.count)) for name in ("px", "py", "pz")}
            | {"charge": np.resize([1.0, -1.0], slots.count) * slots.charged, "mass": 0.0 if slots.charged else 8.0}
            for slots in layout.objects
        }
        if "met" in objects:  # the gate would stop every event whose momenta do not balance
            met = objects.pop("met")
            objects["met"] = {
                k: met[k] / 10 - sum(o[k].sum(1)[:, None] for o in objects.values()) for k in ("px", "py")
            }
        columns[inputs.column] = layout.pack(
            objects, {one.name: rng.exponential(80, events) for one in layout.features}
        )
    return columns


@pytest.mark.parametrize("name", ["tagger", "three", "mass", "visible", "crossed"])
def test_each_kind_of_observable_is_covered(checks, name):
    found = checks[name]["conformal"]
    assert found["error"] < 0.012
    assert -3 * found["error"] < found["coverage"] - 0.9 < 3 * found["error"] + 0.005  # slices add a little
    assert found["guarantee"]["kind"] == ("asymptotic" if name == "three" else "finite_sample")  # CV+ with weights


def test_new_events_are_covered_in_each_tenth_where_one_width_fails(every_kind, checks, files, friends):
    found = friends(every_kind, files["later"], "--sample", "top")[0]
    with uproot.open(files["later"]) as file:
        mass, lep, jet = file["Events"].arrays(["Gen_mtt", "Lepton_pt", "Jet_pt"], how=tuple)
    mass, passed = mass.to_numpy(), ~found["mass_gated"]
    pt = np.maximum(lep[:, 0], jet[:, 0]).to_numpy()
    errors = np.abs(mass - found["mass"])
    ours, plain = (found["mass_lower"] <= mass) & (mass <= found["mass_upper"]), errors < np.quantile(errors, 0.9)

    def pulls(covered):
        tenths = [rows for x in (pt, found["mass"]) for rows in np.array_split(np.argsort(x[passed]), 10)]
        return np.array([covered[passed][rows].mean() - 0.9 for rows in tenths]) / np.sqrt(0.09 / 1600 + 0.09 / 2000)

    assert np.abs(pulls(ours)).max() < 4 and pulls(plain).min() < -10
    assert np.mean((found["mass_upper"] - found["mass_lower"])[passed]) < 2 * np.quantile(errors[passed], 0.9)
    slices = checks["mass"]["conformal"]["slices"]
    assert [len(own) for own in slices.values()] == [10, 10, 10, 3, 2]
    assert slices["jet[1].pt"][1]["label"] == "40 <= jet[1].pt < 80"
    assert found["crossed_cv_plus"].all() and np.array_equal(found["three_cv_plus"], ~found["three_gated"])


def test_cv_plus_is_its_definition_mirrors_and_spares_what_the_networks_have_seen(every_kind):
    safeguards, outputs = stored(every_kind, "crossed")
    trained = Trained.load(every_kind.folder / every_kind.data["models"]["crossed"]["networks"])
    columns, cross = random_columns(safeguards.inputs, 20), safeguards.cv_plus.cross
    columns["hash"][0] = safeguards.cv_plus.seen[5]
    x, own = columns["inputs/crossed"], safeguards.apply(outputs(columns), columns)
    each = [network.score(x) for network in trained.networks]
    found = safeguards.with_cv_plus(own, columns, lambda x, fold: each[fold][1:])
    assert found["cv_plus"].tolist() == [False] + [True] * 19 and found["upper"][0] == own["upper"][0]
    features, ends = safeguards.inputs.features(columns).values, []
    for f, pipeline, scores in zip(
        each, safeguards.pipelines.fitted, np.split(cross.scores, cross.starts[1:-1]), strict=True
    ):
        ends.append(f + pipeline.scale(np.abs(f[:, 0]), features)[:, None] * scores)
    expected = np.sort(np.hstack(ends))[:, math.ceil(0.9 * (len(cross.scores) + 1)) - 1]
    assert found["upper"][1:] == pytest.approx(expected[1:], rel=1e-12)
    mirrored = {**columns, "inputs/crossed": safeguards.inputs.layout.image(x, "cp")}
    image = safeguards.with_cv_plus(own, mirrored, lambda x, fold: -each[fold][1:])
    assert np.array_equal(image["lower"][1:], -found["upper"][1:])
    seen = safeguards.cv_plus.seen
    assert len(cross.scores) == len(seen) == pytest.approx(18000, abs=4 * np.sqrt(20000 * 0.09))
    assert all(trained.splits.mask(seen, fold, "conformal").sum() == 0 for fold in range(3))


def test_sets_by_class_cover_the_rare_class_and_report_their_sizes(checks):
    found = checks["tagger"]["conformal"]
    (rare,) = (row for row in found["groups"] if row["group"] == "class dy")
    assert abs(rare["coverage"] - 0.9) < 3 * np.sqrt(0.09 / (5000 * 0.05))
    assert len(found["set_sizes"]) == 3 and sum(found["set_sizes"]) == pytest.approx(1)


@pytest.mark.parametrize("name", ["tagger", "three", "visible", "stored_bdt"])
def test_calibration_mends_what_is_miscalibrated(checks, name):
    found = checks[name]["calibration"]
    assert found["after"]["ece"] < 2 * found["ece_of_fit"] < found["before"]["ece"]


def test_the_default_gate_catches_wrong_units_and_beats_a_range_cut_on_swapped_jets(checks):
    gate = checks["mass"]["gate"]
    probes = {probe["name"]: probe for probe in gate["probes"]}
    swapped = probes["jet swapped between events"]
    assert abs(gate["passed"] - 0.995) < 3 * gate["error"]
    assert probes["MeV taken for GeV"]["auroc"] >= 0.95
    assert swapped["auroc"] > 0.9 and swapped["gated"] > 0.5
    assert swapped["range_single"]["auroc"] == pytest.approx(0.5, abs=0.02)
    assert probes["dy"]["kind"] == probes["twb"]["kind"] == "other sample"


def test_the_gate_looks_at_the_objects_and_not_at_what_is_derived_from_them(every_kind):
    safeguards, outputs = stored(every_kind, "mass")
    columns = random_columns(safeguards.inputs)
    given = outputs(columns)
    before = safeguards.apply(given, columns)["gate_score"]
    columns["inputs/mass"][:, -1] *= 1000
    assert np.array_equal(safeguards.apply(given, columns)["gate_score"], before)


def test_error_rates_are_those_of_the_scores_and_without_a_step_those_are_raw(every_kind, checks, files, friends):
    everything = checks["tagger"]["error_rates"]["groups"][0]
    dy, top = (friends(every_kind, files[name])[0] for name in ("dy", "top"))
    assert everything["false_positive"]["value"] == pytest.approx((dy["tagger"] > 0.5).mean())
    assert everything["false_negative"]["value"] == pytest.approx((top["tagger"] <= 0.5).mean())
    assert np.array_equal(top["plain"], top["plain_raw"])


def test_safeguards_work_from_a_copy_of_their_folder_in_any_chunks(every_kind, tmp_path):
    for name in OBSERVABLES:
        safeguards, outputs = stored(every_kind, name)
        columns = random_columns(safeguards.inputs)
        whole = safeguards.apply(given := outputs(columns), columns)
        copy = pickle.loads(pickle.dumps(Safeguards.load(shutil.copytree(safeguards.folder, tmp_path / name))))
        for rows in (slice(0, 0), slice(7, 8), slice(100, 400)):
            found = copy.apply(given[rows], {column: values[rows] for column, values in columns.items()})
            np.testing.assert_equal(found, {column: values[rows] for column, values in whole.items()})


def test_the_report_has_every_part(every_kind):
    assert {"tagger_reliability", "three_gate", "mass_conformal", "gate_only_gate"} <= set(every_kind.figures)
    labels = [axes.get_xlabel() for axes in every_kind.figures["mass_conformal"].axes]
    assert labels[:3] == ["Leading pT [GeV]", "Visible mass [GeV]", "mass"]
    (section,) = (section for section in sections(every_kind.record) if section.title == "Model card")
    cards = [block for block in section.blocks if block.caption.startswith("Model card")]
    assert len(cards) == len(OBSERVABLES) and all(isinstance(card, Grid) for card in cards)
    assert "top: 20,000 events" in dict(cards[0].rows)["Data"]


def test_a_sample_joined_with_its_image_has_equal_mirror_bins_and_the_gated_have_their_own(finished):
    (binned,) = finished.data["templates"]
    (channel,), (axis,) = binned["channels"], binned["axes"]
    observed = np.array(channel["observed"])
    assert observed.sum() == 4000 and np.count_nonzero(channel["signs"]) >= 6
    assert np.array_equal(observed, observed[channel["mirror"]])
    assert axis["extra"][-1] == "gated"
    (top,) = (one["yields"] for one in channel["templates"] if (one["name"], one["monomial"]) == ("top", []))
    assert top[-1] / sum(top) == pytest.approx(1 - finished.record.uncertainty["cp_net"].gate.passed)


def test_an_image_read_from_a_file_gets_the_mirror_result(finished, files, friends):
    found = {name: values.reshape(2, -1) for name, values in friends(finished, files["joined"], "--unblind")[0].items()}
    assert found["cp_net_gated"].any()
    assert np.array_equal(*found["cp_net_gated"])
    # The image's phi differs by float32 rounding, and every result by as little.
    assert found["cp_net"][0] == pytest.approx(-found["cp_net"][1], abs=1e-4)
    assert found["cp_net_lower"][0] == pytest.approx(-found["cp_net_upper"][1], abs=1e-4)


def test_an_exact_image_gets_exactly_the_mirror_result(finished):
    safeguards, outputs = stored(finished, "cp_net")
    columns = random_columns(safeguards.inputs, 6000)
    found = safeguards.apply(given := outputs(columns), columns)
    assert (~found["gated"]).sum() > 30
    for name in ("cp", "mirror"):
        mirrored = {**columns, "inputs/cp_net": safeguards.inputs.layout.image(columns["inputs/cp_net"], name)}
        image = safeguards.apply(-given, mirrored)
        assert np.array_equal(found["score"], -image["score"])
        assert np.array_equal(found["gate_score"], image["gate_score"])
        assert np.array_equal(found["lower"], -image["upper"])
        # The network itself is odd to the rounding of a sum in double precision.
        assert safeguards.apply(outputs(mirrored), mirrored)["upper"] == pytest.approx(-found["lower"], abs=1e-12)


def test_apply_finds_the_period_that_drifted(finished, files, friends, tmp_path):
    said = friends(finished, files["periods"], "--sample", "top")[1]
    assert re.search("1 of 4 periods differ .* period 3", said)
    periods = json.loads((tmp_path / "friend.drift.json").read_text())["drift"]["cp_net"]
    assert [(row["period"], row["drifted"]) for row in periods] == [
        ("1", False),
        ("2", False),
        ("3", True),
        ("4", False),
    ]
    assert periods[2]["gated"] > 1.3 * periods[0]["gated"]
    assert periods[2]["against_other_periods"]["p_value"] < 1e-6


def test_shift_to_regains_the_coverage_on_a_harder_spectrum(config, files, friends, tmp_path):
    hard = {"files": files["later"], "weight": "min(lep[0].pt / 100, 2)^2"}
    predicts = {**VISIBLE_MASS, "expression": "450", "inputs": {"lep": 2}}
    observables = {
        "plain": {**predicts, "conformal": ONE_WIDTH},
        "aimed": {**predicts, "conformal": {**ONE_WIDTH, "shift_to": "hard"}},
    }
    found = friends(analyse(config(observables, hard=hard), tmp_path / "run"), files["later"])[0]
    with uproot.open(files["later"]) as file:
        truth, pt = file["Events"]["Gen_mtt"].array(library="np"), file["Events"]["Lepton_pt"].array()
    weights = np.minimum(ak.max(pt, axis=1).to_numpy() / 100, 2) ** 2

    def coverage(name):
        covered = (found[f"{name}_lower"] <= truth) & (truth <= found[f"{name}_upper"])
        return np.average(covered, weights=weights)

    error = np.sqrt(0.09 * 4 * (1 / 6000 + 1 / 16000))  # the uncovered events weigh about four times the mean
    assert abs(coverage("aimed") - 0.9) < 3 * error < 0.9 - coverage("plain")


@pytest.fixture(scope="module")
def signed(config, tmp_path_factory):
    options = {**VISIBLE_MASS, "conformal": {**ONE_WIDTH, "confidence": 0.7}}
    given = config({"it": {**options, "expression": "450"}, "visible": options})
    given["samples"]["top"]["weight"] = "Gen_mtt < 500 && event % 5 < 2 ? -1 : 1"
    return analyse(given, tmp_path_factory.mktemp("signed"))


def test_negative_weights_reach_the_threshold(signed, files, friends):
    with uproot.open(files["top"]) as file:
        mass, event = file["Events"].arrays(["Gen_mtt", "event"], library="np", how=tuple)
    found, w = signed.data["uncertainty"]["it"]["conformal"], np.where((mass < 500) & (event % 5 < 2), -1, 1)
    covered = np.abs(mass.astype(float) - 450) <= friends(signed, files["top"])[0]["it_upper"] - 450
    assert (w < 0).mean() > 0.2 and found["guarantee"]["kind"] == "asymptotic"
    assert found["coverage"] == pytest.approx(np.average(covered, weights=w))
    assert abs(found["coverage"] - 0.7) < 3 * found["error"] < covered.mean() - 0.7


def test_drift_counts_events_with_their_weights(signed, files, friends, tmp_path):
    def drift(file, *flags):
        said = friends(signed, files[file], *flags)[1]
        report = json.loads((tmp_path / "friend.drift.json").read_text())
        return report["weighted"], report["drift"]["visible"][0]["drifted"], "once" in said

    assert drift("later", "--sample", "top") == (True, False, False)
    assert drift("later") == (False, True, True)  # it could as well be Drell-Yan, which has no weights
    assert drift("twb", "--sample", "top") == (False, True, True)  # it has no Gen_mtt


def test_a_changed_model_resets_the_threshold_and_a_changed_label_does_not(config, files, tmp_path):
    def fitted(**options):
        given = config({"net": {**OBSERVABLES["tagger"], **options}}, top={"files": files["twb"]})
        results = analyse(given, tmp_path)
        return results.data["models"]["net"]["chain"], results.record.uncertainty["net"].calibration.temperatures[0]

    first, relabelled, retrained = fitted(), fitted(label="Tagger"), fitted(training={"folds": 2, "epochs": 1})
    assert first == relabelled
    assert first[0] != retrained[0] and first[1] != retrained[1]


@pytest.mark.parametrize(
    ("observable", "message"),
    [
        ({**TRIPLE, "calibration": True}, "it.calibration: .* under `predicts`"),
        ({**TRIPLE, "gate": True}, "it.gate: .* needs the observable's `inputs`"),
        ({**CP_NET, "calibration": "platt"}, "it.calibration: An intercept"),
        ({**CP_NET, "gate": "energy"}, "needs a classifier's logits"),
        ({**CP_NET, "conformal": "quantile"}, "at least two `quantiles`"),
        ({**CP_NET, "conformal": "hinge"}, "for a regression"),
        ({**CP_NET, "conformal": {"shift_to": "tpo"}}, "it.conformal.shift_to: .* Did you mean 'top'"),
        ({**CP_NET, "predicts": "Gen_mtt"}, "it.predicts: A network estimates"),
        ({**TRIPLE, "predicts": {"coefficient": "ctGRe"}, "conformal": True}, "CP-even"),
        ({"expression": "MET_pt", "predicts": {"process": "top"}, "calibration": True}, "between 0 and 1"),
        ({**VISIBLE_MASS, "conformal": {"method": "cv+"}}, "it.conformal.method: .* trains none"),
        ({**CP_NET, "conformal": {"method": "cv+", "slices": "met.pt"}}, "it.conformal.slices: CV. only promises"),
        ({**CP_NET, "conformal": {"method": "within_fold", "fraction": 0.1}}, "it.conformal.fraction: .* no events"),
        ({**CP_NET, "conformal": {"slices": {"met.pt": [50, 20]}}}, "edges must increase"),
        (
            {**TRIPLE, "predicts": {"coefficient": "ctGIm"}, "conformal": {"slices": ["lep[0].eta"]}},
            "it.conformal.slices.* would not mirror",
        ),
        ({**VISIBLE_MASS, "conformal": {"categories": "MET_pt"}}, "it.conformal.categories: .* whole numbers"),
        (
            {**TRIPLE, "predicts": {"coefficient": "ctGIm"}, "conformal": {"categories": "lep[0].eta > 0"}},
            "it.conformal.categories: .* would not mirror",
        ),
    ],
)
def test_options_that_cannot_work_are_refused(config, tmp_path, observable, message):
    with pytest.raises(InputError, match=message):
        analyse(config({"it": observable}), tmp_path)


def test_a_region_cannot_cut_on_a_cv_plus_interval(config, tmp_path):
    given = config({"it": OBSERVABLES["crossed"]}) | {"regions": {"sure": {"where": "it.lower > 0"}}}
    with pytest.raises(InputError, match="treat simulation and data differently"):
        analyse(given, tmp_path)
