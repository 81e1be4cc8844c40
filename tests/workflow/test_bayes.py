import json
from dataclasses import replace

import numpy as np
import pytest
import uproot

import hepuq
from hepuq.report import Grid, Section, Text, sections, write_page

pytestmark = pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")

TRIPLE = {"expression": "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)", "parity": "odd", "bins": 2}
SAME_FLAVOUR = "abs(lep[0].pdgId) == abs(lep[1].pdgId)"


def analysed(config, folder, **options):
    """results.json without the report, whose plots take longer than the analysis."""
    return hepuq.run(config, folder, workers=1, report=False, **options).data


def matching(rows, **values):
    return [row for row in rows if all(row.get(key) == value for key, value in values.items())]


def blocks_by_title(record):
    return {section.title: section.blocks for section in sections(record)}


def warnings_in(blocks):
    return " ".join(block.text for block in blocks if isinstance(block, Text) and block.tone == "warning")


@pytest.fixture(scope="module")
def config(small_analysis, samples):
    base = small_analysis()
    drell_yan = {"files": str(samples / "dy_bb.root"), "weight": "genWeight", "sum_of_weights": "runs"}
    return base | {
        "luminosity": 30,
        "samples": {
            "ttbar": base["samples"]["ttbar"],
            "dy": {**drell_yan, "cross_section": 7.35},
            "collisions": {"files": str(samples / "twb_dilepton.root"), "data": True},
        },
        "observables": {
            "triple": TRIPLE,
            "met_cut": {"expression": "met.pt", "working_point": {"signal": "ttbar"}},
            "ht": {"expression": "sum(jet.pt)", "inputs": {"jet": 2}, "gate": True, "fit": False},
        },
        "inference": base["inference"] | {"coverage": {"trials": 200, "sources": "model", "true_values": {"ctGIm": 0}}},
        "bayes": {
            "chains": 2,
            "draws": 400,
            "efficiencies": {"tag": {"passed": "jet[0].btag > 0", "periods": "event % 3"}},
            "graphs": {
                "origin": {"variables": {"same": SAME_FLAVOUR, "tags": "sum(jet.btag)", "gate": {"gate": "ht"}}},
                "naive": {"variables": {"tags": "sum(jet.btag)", "first": "jet[0].btag"}, "target": "first"},
                "linked": {
                    "variables": {
                        "first": "jet[0].btag",
                        "tags": {"expression": "sum(jet.btag)", "edges": [1, 2], "parents": ["first", "process"]},
                    },
                    "target": "first",
                },
            },
        },
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bayes")


@pytest.fixture(scope="module")
def finished(config, folder):
    return hepuq.run(config, folder, workers=1, report=False)


@pytest.fixture(scope="module")
def results(finished):
    return finished.data


@pytest.fixture(scope="module")
def drell_yan(samples):
    with uproot.open(samples / "dy_bb.root") as file:
        events = file["Events"].arrays(["Jet_pt", "Jet_btag", "MET_pt"])
    return events[np.all(events.Jet_pt > 25, axis=1)]


def test_each_confidence_interval_has_a_credible_one_that_a_flat_prior_makes_alike(results):
    confidence = matching(results["intervals"], method="wilks")
    assert len(confidence) == 2
    for wilks in confidence:
        (credible,) = matching(results["intervals"], method="bayesian", terms=wilks["terms"], cl=wilks["cl"])
        assert credible["valid"]
        assert credible["marginalisation"] == ("nuts" if wilks["terms"] == "quadratic" else "laplace")
        assert np.ravel(credible["segments"]) == pytest.approx(np.ravel(wilks["segments"]), rel=0.15)
    sampled = results["bayes"]["posteriors"][0]
    assert sampled["convergence"]["converged"] and sampled["laplace"]["agrees"]


def test_credible_intervals_meet_the_same_pseudo_experiments(results):
    wilks, credible = (matching(results["coverage"], method=method) for method in ("wilks", "bayesian"))
    keys = ("terms", "source", "cl", "true_value", "displaced", "trials")
    assert [[p[key] for key in keys] for p in credible] == [[p[key] for key in keys] for p in wilks] != []
    assert all(verdict["passed"] for verdict in matching(results["verdicts"], method="bayesian"))


def test_the_report_has_both_intervals_with_the_coverage_of_each(finished, tmp_path):
    record = finished.record
    shown = blocks_by_title(replace(record, bayes=replace(record.bayes, graphs=record.bayes.graphs[:1])))
    table = next(block for block in shown["Credible intervals"] if isinstance(block, Grid))
    assert table.header[5:9] == ["Feldman-Cousins", "Coverage", "Credible", "Coverage"]
    assert all(row[5].startswith("[") and row[7].startswith("[") and "%" in row[6] + row[8] for row in table.rows)
    ours = ("Credible intervals", "Probabilities from counts", "Working points")
    write_page(tmp_path / "report.html", "Bayes", [Section(title, shown[title]) for title in ours])
    page = (tmp_path / "report.html").read_text()
    assert table.rows[0][7] in page and "largest R-hat" in page
    drawn = {path.name.split("_")[0] for path in (tmp_path / "plots").glob("*.png")}
    assert {"posterior", "corner", "predictive", "credible", "working", "graph"} <= drawn


def test_the_working_point_is_the_cut_and_keeps_what_it_says(results, drell_yan):
    (point,) = results["working_points"]
    assert results["cuts"] == {"met_cut": point["threshold"]}
    assert point["checked"]["with_cut"] > point["checked"]["without_cut"]
    kept = point["checked"]["background"]
    counted = np.mean(drell_yan.MET_pt > point["threshold"])
    assert kept["median"] == pytest.approx(counted, abs=2 * (kept["upper"] - kept["lower"]))


def test_an_efficiency_is_that_of_the_file_and_periods_that_agree_are_pooled(results, drell_yan):
    (record,) = matching(results["bayes"]["efficiencies"], process="dy")
    assert record["events"] == len(drell_yan)
    assert record["median"] == pytest.approx(np.mean(drell_yan.Jet_btag[:, 0] > 0), abs=1e-4)
    assert sum(period["events"] for period in record["periods"]) == len(drell_yan)
    assert all(p["upper"] - p["lower"] < p["alone"]["upper"] - p["alone"]["lower"] for p in record["periods"])


def test_the_network_knows_that_drell_yan_has_one_flavour(results):
    (origin,) = matching(results["bayes"]["graphs"], name="origin")
    assert origin["states"]["process"] == ["ttbar", "dy"]
    for case in (case for case in origin["cases"] if case["given"]["gate"] == 0):
        assert case["network"][1] > 0.1 if case["given"]["same"] else case["network"][1] < 1e-3


def test_a_network_with_a_missing_arrow_is_flagged_and_a_complete_one_is_not(results, finished):
    valid = {graph["name"]: graph["valid"] for graph in results["bayes"]["graphs"]}
    assert valid["linked"] and not valid["naive"]
    assert any("'naive' disagrees" in message for message in results["warnings"])
    assert "not valid" in warnings_in(blocks_by_title(finished.record)["Probabilities from counts"])


def test_blind_data_stay_out_until_they_are_unblinded(results, config, tmp_path):
    def traces(found):
        records = [*found["intervals"], *found["bayes"]["posteriors"], *found["bayes"]["asymmetries"]]
        counted = matching(found["bayes"]["efficiencies"], process="collisions")
        return [bool(matching(records, data="observed", method=method)) for method in ("bayesian", None)], bool(counted)

    assert traces(results) == ([False, False], False)
    quick = {
        "luminosity": 1,
        "inference": config["inference"] | {"coverage": False},
        "bayes": {"nuts": "none", "efficiencies": config["bayes"]["efficiencies"]},
    }
    assert traces(analysed(config | quick, tmp_path, unblind=True)) == ([True, True], True)


def test_short_chains_and_a_wrong_prior_are_flagged(results, config, folder):
    bayes = {"chains": 2, "draws": 10, "priors": {"ctGIm": {"mean": 2, "std": 0.1}}, "observables": "triple"}
    found = analysed(config | {"bayes": bayes}, folder)
    assert not any(row["valid"] for row in matching(found["intervals"], method="bayesian", terms="quadratic"))
    assert any("Raise bayes.draws" in message for message in found["warnings"])
    warnings = warnings_in(blocks_by_title(hepuq.load(folder).record)["Credible intervals"])
    assert "not valid" in warnings and "undercovers" in warnings


def test_two_couplings_share_one_posterior(tmp_path):
    """ctGIm tilts two bins of 400 events, and ctGRe raises both."""
    side = np.repeat([-1, 1], 40_000)
    terms = {"sm": "0.01", "ctGIm": "0.0005 * side", "ctGRe": "0.005"}
    eft = {"terms": terms, "parity": {"ctGIm": "even", "ctGRe": "even"}}
    quick = {"confidence": 0.6827, "toys": 100, "precision": 0.5, "coverage": False}
    config = {
        "samples": {"top": {"arrays": {"side": side}, "weight": 0.01, "eft": eft}},
        "observables": {"side": {"expression": "side", "bins": [-2, 0, 2]}},
        "inference": {"parameters": ["ctGIm", "ctGRe"], "joint": True, **quick},
        "bayes": {"nuts": "none", "priors": {"ctGIm": {"range": [-8, 8]}, "ctGRe": {"range": [0, 1]}}},
    }
    rows = matching(analysed(config, tmp_path)["intervals"], method="bayesian", terms="quadratic")
    odd, even = matching(rows, others="profiled")
    assert odd["segments"][0] == pytest.approx([-0.707, 0.707], rel=0.05)
    assert even["valid"] and even["at_prior_edge"] and not odd["at_prior_edge"]


def test_fit_gives_a_posterior_that_is_flagged_when_its_chains_are_short(command, reference):
    status, output, _ = command("fit", reference / "workspace_small.json", "--posterior", "--draws", 20, "--json")
    found = json.loads(output)
    assert status == 3
    assert not found["posterior"]["convergence"]["converged"]
    for interval in (intervals := matching(found["intervals"], method="bayesian")):
        ((lower, upper),) = interval["segments"]
        assert lower < found["best_fit"]["mu"] < upper and not interval["valid"]
    assert intervals


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bayes": {"observables": "tripel"}}, "bayes.observables: .* Did you mean 'triple'"),
        ({"bayes": {"priors": {"ctGim": {}}}}, "bayes.priors.ctGim: .* Did you mean 'ctGIm'"),
        ({"bayes": {"priors": {"ctGIm": {"mean": 1}}}}, "Give `std` too"),
        ({"bayes": True, "inference": None}, "Add an `inference` section"),
        ({"bayes": {"graphs": {"g": {"variables": {"x": {"gate": "triple"}}}}}}, "not an observable with a `gate`"),
        ({"bayes": {"graphs": {"g": {"variables": {"x": {"expression": "1", "parents": "x"}}}}}}, "graphs.g: .* cycle"),
        ({"observables": {"triple": TRIPLE, "c": {"expression": "met.pt", "working_point": True}}}, "which samples"),
    ],
)
def test_mistakes_are_refused_before_any_event_is_read(config, change, message, tmp_path):
    (tmp_path / "empty.root").touch()
    unreadable = {name: sample | {"files": str(tmp_path / "empty.root")} for name, sample in config["samples"].items()}
    with pytest.raises(hepuq.InputError, match=message):
        analysed(config | {"samples": unreadable} | change, tmp_path / "run")
