"""`calibration`, `gate` and `conformal` in a config, from the event files to the templates and the friend tree."""

import json
import pickle
import shutil

import awkward as ak
import numpy as np
import pytest
import uproot

from hepuq.config import load_config
from hepuq.core._errors import HepuqWarning, InputError, collected_warnings
from hepuq.core._parallel import Serial
from hepuq.report import _model_card, _uncertainty
from hepuq.report._blocks import Grid, Plot
from hepuq.templates._region import RegionEvents
from hepuq.workflow._apply import apply
from hepuq.workflow._pipeline import needed_columns, run
from hepuq.workflow._reading import read
from hepuq.workflow._run import Run
from hepuq.workflow._scorer import Scorer
from hepuq.workflow._scoring import score
from hepuq.workflow._templates import build_templates
from hepuq.workflow._training import stage as training_stage
from hepuq.workflow._uncertainty import stage as chain_stage
from hepuq.workflow._uncertainty.stored import Chain

INPUTS = {"lep": 2, "jet": 2, "met": 1}
SMALL = {"inputs": INPUTS, "network": {"hidden": [16]}, "training": {"folds": 2, "epochs": 3}}
TRIPLE = {"expression": "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)", "parity": "odd"}
VISIBLE_MASS = {
    "expression": "(lep[0] + lep[1] + jet[0] + jet[1]).mass",
    "predicts": {"value": "Gen_mtt", "samples": "top"},
}
CP_NET = {
    **SMALL,
    "learn": "ctGIm",
    "calibration": {"method": "isotonic", "fraction": 0.15},
    "gate": {"efficiency": 0.95, "fallback": "bin"},
    "conformal": {"score": "normalized", "categories": "lep[0].pt > 60", "fraction": 0.1},
}
OBSERVABLES = {
    "tagger": {**SMALL, "classify": ["top", "dy"], "calibration": "platt", "conformal": {"by_class": True}},
    "three": {
        **SMALL,
        "classify": ["top", "dy", "twb"],
        "calibration": True,
        "gate": {"method": "energy", "efficiency": 0.9},
        "conformal": "adaptive",
    },
    "mass": {
        **SMALL,
        "regress": {"target": "Gen_mtt", "quantiles": [0.05, 0.5, 0.95]},
        "training": {**SMALL["training"], "samples": "top"},
        "event_features": ["(lep[0] + jet[0]).pt"],
        "gate": True,
        "conformal": True,
        "groups": "sum(jet.btag)",
    },
    "visible": {**VISIBLE_MASS, "calibration": "histogram", "conformal": "relative"},
    "stored_bdt": {"expression": "MET_pt / (MET_pt + 30)", "predicts": {"process": "top"}, "calibration": "isotonic"},
    "plain": {**SMALL, "classify": ["top", "dy"]},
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
    started = Run(load_config(config), folder, Serial(), unblind=True)
    with collected_warnings():
        events = read(started, needed_columns(started.config))
        trained = training_stage.train(started, events)
        chains = chain_stage.fit_chains(started, events, trained)
        scorers = {n: Scorer.of(started.config, n, networks=trained.get(n), chain=chains[n]) for n in chains}
        scores = score(started, events, scorers)
        return events, chains, scores, chain_stage.results(started, events, trained, chains, scores, {})


@pytest.fixture(scope="module")
def every_kind(config, files, tmp_path_factory):
    return analyse(config(OBSERVABLES, twb={"files": files["twb"], "weight": "0.5"}), tmp_path_factory.mktemp("kinds"))


@pytest.fixture(scope="module")
def finished(config, tmp_path_factory):
    with collected_warnings():
        return run(config({"cp_net": CP_NET}), tmp_path_factory.mktemp("run"), workers=1)


@pytest.mark.parametrize("name", ["tagger", "three", "mass", "visible"])
def test_each_kind_of_observable_is_covered(every_kind, name):
    found = every_kind[3][name]["conformal"]
    assert found["error"] < 0.012
    assert abs(found["coverage"] - 0.9) < 3 * found["error"]
    assert found["guarantee"]["kind"] == "finite_sample"


def test_sets_by_class_cover_the_rare_class_and_report_their_sizes(every_kind):
    found = every_kind[3]["tagger"]["conformal"]
    (rare,) = (row for row in found["groups"] if row["group"] == "class dy")
    assert abs(rare["coverage"] - 0.9) < 3 * np.sqrt(0.09 / (5000 * 0.05))
    assert len(found["set_sizes"]) == 3 and sum(found["set_sizes"]) == pytest.approx(1)


@pytest.mark.parametrize("name", ["tagger", "three", "visible", "stored_bdt"])
def test_calibration_mends_what_is_miscalibrated(every_kind, name):
    found = every_kind[3][name]["calibration"]
    assert found["after"]["ece"] < 2 * found["ece_of_fit"] < found["before"]["ece"]


def test_the_default_gate_catches_wrong_units_and_beats_a_range_cut_on_swapped_jets(every_kind):
    gate = every_kind[3]["mass"]["gate"]
    probes = {probe["name"]: probe for probe in gate["probes"]}
    swapped = probes["jet swapped between events"]
    assert abs(gate["passed"] - 0.995) < 3 * gate["error"]
    assert probes["MeV taken for GeV"]["auroc"] >= 0.95
    assert swapped["auroc"] > 0.9 and swapped["gated"] > 0.5
    assert swapped["range_single"]["auroc"] == pytest.approx(0.5, abs=0.02)
    assert probes["dy"]["kind"] == probes["twb"]["kind"] == "other sample"


def test_the_gate_looks_at_the_objects_and_not_at_what_is_derived_from_them(every_kind):
    events, chains, scores, _ = every_kind
    columns = {name: np.array(events.samples["dy"].nominal[name]) for name in chains["mass"].reading.needs}
    columns["inputs/mass"][:, -1] *= 1000
    found = chains["mass"].apply(scores.column("mass", "dy", "outputs"), columns)
    assert np.array_equal(found["gate_score"], scores.column("mass", "dy", "gate_score"))


def test_error_rates_are_those_of_the_scores(every_kind):
    _, _, scores, results = every_kind
    everything = results["tagger"]["error_rates"]["groups"][0]
    assert everything["false_positive"]["value"] == pytest.approx((scores.column("tagger", "dy") > 0.5).mean())
    assert everything["false_negative"]["value"] == pytest.approx((scores.column("tagger", "top") <= 0.5).mean())


def test_a_chain_works_from_a_copy_of_its_folder_in_any_chunks(every_kind, tmp_path):
    events, chains, scores, _ = every_kind
    table = events.samples["dy"].nominal
    for name, chain in chains.items():
        copy = pickle.loads(pickle.dumps(Chain.load(shutil.copytree(chain.folder, tmp_path / name))))
        for rows in (slice(0, 0), slice(7, 8), slice(100, 400)):
            columns = {column: table[column][rows] for column in table.names}
            found = copy.apply(scores.column(name, "dy", "outputs")[rows], columns)
            assert set(found) == set(scores.table(name, "dy").names) - {"outputs", "raw"}
            for column, values in found.items():
                np.testing.assert_array_equal(values, scores.column(name, "dy", column)[rows])


def test_without_a_step_the_score_is_the_raw_one(every_kind):
    scores = every_kind[2]
    assert np.array_equal(scores.column("plain", "top"), scores.column("plain", "top", "raw"))


def test_the_report_has_every_part(every_kind):
    results = {"uncertainty": every_kind[3]}
    plots = {block.name: block for block in _uncertainty.section(results).blocks if isinstance(block, Plot)}
    assert {"tagger_reliability", "three_gate", "mass_conformal", "gate_only_gate"} <= set(plots)
    labels = [axes.get_xlabel() for axes in plots["mass_conformal"].draw().axes]
    assert labels[:3] == ["Leading pT [GeV]", "Visible mass [GeV]", "mass"]
    cards = [block for block in _model_card.section(results).blocks if block.caption.startswith("Model card")]
    assert len(cards) == len(OBSERVABLES) and all(isinstance(card, Grid) for card in cards)
    assert "top: 20,000 events" in dict(cards[0].rows)["Data"]


def test_a_sample_joined_with_its_image_has_equal_mirror_bins_and_the_gated_have_their_own(finished, config, files):
    given = config({"cp_net": CP_NET}, joined={"files": files["joined"], "data": True})
    given["inference"] = {"parameters": ["ctGIm"]}
    events, chains, scores, results = analyse(given, finished.folder)
    views = [RegionEvents(events, scores, events.regions[0], {}, {"cp_net": chains["cp_net"].fallback})]
    (binned,) = build_templates(load_config(given), views, {"cp_net": "odd"})
    (channel,), (axis,) = binned.channels, binned.axes
    assert channel.observed.sum() == 4000 and np.count_nonzero(channel.signs) >= 6
    assert np.array_equal(channel.observed, channel.observed[channel.mirror])
    assert axis.extra[-1] == "gated"
    (top,) = (template.yields for template in channel.templates if (template.name, template.monomial) == ("top", ()))
    assert top[-1] / top.sum() == pytest.approx(1 - results["cp_net"]["gate"]["passed"])


def test_an_image_read_from_a_file_gets_the_mirror_result(finished, files, tmp_path):
    with collected_warnings():
        apply(finished.folder, files["joined"], tmp_path / "friend.root")
    with uproot.open(tmp_path / "friend.root") as file:
        found = {name: values.reshape(2, -1) for name, values in file["Friends"].arrays(library="np").items()}
    assert found["cp_net_gated"].any()
    assert np.array_equal(*found["cp_net_gated"])
    # The image's phi differs by float32 rounding, and every result by as little.
    assert found["cp_net"][0] == pytest.approx(-found["cp_net"][1], abs=1e-4)
    assert found["cp_net_lower"][0] == pytest.approx(-found["cp_net_upper"][1], abs=1e-4)


def test_an_exact_image_gets_exactly_the_mirror_result(finished, config, tmp_path):
    started = Run(load_config(config({"cp_net": CP_NET})), tmp_path, Serial())
    events = read(started, needed_columns(started.config))
    scorer = Scorer.restored(started.config, "cp_net", finished.folder, finished.data["models"]["cp_net"])
    columns = {name: events.samples["dy"].nominal[name] for name in scorer.chain.reading.needs}
    found = scorer(columns)
    for name in ("cp", "mirror"):
        mirrored = {**columns, "inputs/cp_net": events.layouts["cp_net"].image(columns["inputs/cp_net"], name)}
        image = scorer.chain.apply(-found["outputs"], mirrored)
        assert np.array_equal(found["score"], -image["score"])
        assert np.array_equal(found["gate_score"], image["gate_score"])
        assert np.array_equal(found["lower"], -image["upper"])
        # The network itself is odd to the rounding of a sum in double precision.
        assert scorer(mirrored)["upper"] == pytest.approx(-found["lower"], abs=1e-12)


def test_apply_finds_the_period_that_drifted(finished, files, tmp_path):
    with pytest.warns(HepuqWarning, match="1 of 4 periods differ .* period 3"):
        apply(finished.folder, files["periods"], tmp_path / "friend.root")
    periods = json.loads((tmp_path / "friend.drift.json").read_text())["drift"]["cp_net"]
    assert [(row["period"], row["drifted"]) for row in periods] == [
        ("1", False),
        ("2", False),
        ("3", True),
        ("4", False),
    ]
    assert periods[2]["gated"] > 1.3 * periods[0]["gated"]
    assert periods[2]["against_other_periods"]["p_value"] < 1e-6


def test_shift_to_regains_the_coverage_on_a_harder_spectrum(config, files, tmp_path):
    hard = {"files": files["later"], "weight": "min(lep[0].pt / 100, 2)^2"}
    predicts = {**VISIBLE_MASS, "expression": "450", "inputs": {"lep": 2}}
    observables = {
        "plain": {**predicts, "conformal": {"fraction": 0.3}},
        "aimed": {**predicts, "conformal": {"fraction": 0.3, "shift_to": "hard"}},
    }
    events, _, scores, _ = analyse(config(observables, hard=hard), tmp_path)
    with uproot.open(files["later"]) as file:
        truth = file["Events"]["Gen_mtt"].array(library="np")
    weights = events.samples["hard"].nominal["terms"][:, 0]

    def coverage(name):
        covered = (scores.column(name, "hard", "lower") <= truth) & (truth <= scores.column(name, "hard", "upper"))
        return np.average(covered, weights=weights)

    error = np.sqrt(0.09 * 4 * (1 / 6000 + 1 / 16000))  # the uncovered events weigh about four times the mean
    assert abs(coverage("aimed") - 0.9) < 3 * error < 0.9 - coverage("plain")


def test_negative_weights_reach_the_threshold(config, files, tmp_path):
    given = config({"it": {**VISIBLE_MASS, "expression": "450", "conformal": {"confidence": 0.7, "fraction": 0.3}}})
    given["samples"]["top"]["weight"] = "Gen_mtt < 500 && event % 5 < 2 ? -1 : 1"
    events, _, scores, results = analyse(given, tmp_path)
    table, found = events.samples["top"].nominal, results["it"]["conformal"]
    covered, w = np.abs(table["value/Gen_mtt"] - 450) <= scores.column("it", "top", "upper") - 450, table["terms"][:, 0]
    assert (w < 0).mean() > 0.2 and found["guarantee"]["kind"] == "asymptotic"
    assert found["coverage"] == pytest.approx(np.average(covered, weights=w))
    assert abs(found["coverage"] - 0.7) < 3 * found["error"] < covered.mean() - 0.7


def test_a_changed_model_resets_the_threshold_and_a_changed_label_does_not(config, tmp_path):
    def chain(**options):
        started = Run(load_config(config({"net": {**OBSERVABLES["tagger"], **options}})), tmp_path, Serial())
        events = read(started, needed_columns(started.config))
        return chain_stage.fit_chains(started, events, training_stage.train(started, events))["net"]

    first, relabelled, retrained = chain(), chain(label="Tagger"), chain(training={"folds": 2, "epochs": 1})
    assert first.folder == relabelled.folder != retrained.folder
    assert first.pipelines[0].calibration.temperature != retrained.pipelines[0].calibration.temperature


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
