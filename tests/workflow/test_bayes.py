import json

import numpy as np
import pytest
import uproot

from hepuq._errors import InputError, collected_warnings
from hepuq._parallel import Serial
from hepuq.frequentist import Channel, Template
from hepuq.workflow import _pipeline
from hepuq.workflow._bayes.posteriors import posteriors
from hepuq.workflow._files import jsonable
from hepuq.workflow._histograms.binned import Axis, Binned
from hepuq.workflow._inference.records import matching
from hepuq.workflow._run import Run
from hepuq.workflow.config import load_config
from hepuq.workflow.report import _bayes, _bayes_counts
from hepuq.workflow.report._blocks import Grid, Text
from hepuq.workflow.report._contents import sections
from hepuq.workflow.report._page import write_page

TRIPLE = {"expression": "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)", "parity": "odd", "bins": 2}
SAME_FLAVOUR = "abs(lep[0].pdgId) == abs(lep[1].pdgId)"


def analysed(config, folder, *, unblind=False):
    """results.json without the report, whose plots take longer than the analysis."""
    with _pipeline.opened_run(config, folder, workers=1, unblind=unblind) as run, collected_warnings() as messages:
        return jsonable({**_pipeline.analyse(run)[0], "warnings": messages})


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
def results(config, folder):
    return analysed(config, folder)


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


def test_the_report_has_both_intervals_with_the_coverage_of_each(results, folder):
    table = next(block for block in _bayes.section(results).blocks if isinstance(block, Grid))
    assert table.header[5:9] == ["Feldman-Cousins", "Coverage", "Credible", "Coverage"]
    assert all(row[5].startswith("[") and row[7].startswith("[") and "%" in row[6] + row[8] for row in table.rows)
    one_graph = results | {"bayes": results["bayes"] | {"graphs": results["bayes"]["graphs"][:1]}}
    ours = (_bayes.section, _bayes_counts.section, _bayes_counts.working_point_section)
    assert {make(results).title for make in ours} <= {section.title for section in sections(results)}
    write_page(folder / "report.html", "Bayes", [make(one_graph) for make in ours])
    page = (folder / "report.html").read_text()
    assert table.rows[0][7] in page and "largest R-hat" in page
    drawn = {path.name.split("_")[0] for path in (folder / "plots").glob("*.png")}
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


def test_a_network_with_a_missing_arrow_is_flagged_and_a_complete_one_is_not(results):
    valid = {graph["name"]: graph["valid"] for graph in results["bayes"]["graphs"]}
    assert valid["linked"] and not valid["naive"]
    assert any("'naive' disagrees" in message for message in results["warnings"])
    assert any(isinstance(b, Text) and b.tone == "warning" for b in _bayes_counts.section(results).blocks)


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
    warnings = " ".join(b.text for b in _bayes.section(found).blocks if isinstance(b, Text) and b.tone == "warning")
    assert "not valid" in warnings and "undercovers" in warnings


def two_bins(config, folder, slope, inference, priors):
    """The credible intervals when ctGIm tilts two bins, and ctGRe raises both by `slope`, which is known to +-5."""
    terms = {(): [400, 400], ("ctGIm",): [-20, 20], ("ctGRe",): [slope, slope]}
    templates = tuple(Template("top", monomial, np.array(yields, float)) for monomial, yields in terms.items())
    covariance = np.array([np.diag([0.0, 0.0, 25.0])] * 2)
    channel = Channel("signal", templates, tuple(terms), covariance, np.zeros(2, int), np.array([1, 0]))
    sections = {
        "inference": {"confidence": 0.6827, "coverage": False, **inference},
        "bayes": {"nuts": "none", "priors": priors},
    }
    run = Run(load_config(config | sections), folder, Serial())
    binned = Binned("triple", "none", (channel,), (Axis("x", (0, 1, 2)),))
    return matching(posteriors(run, run.config.bayes, [binned])["intervals"], terms="quadratic")


def test_two_couplings_share_one_posterior(config, tmp_path):
    priors = {"ctGIm": {"range": [-8, 8]}, "ctGRe": {"range": [0, 1]}}
    rows = two_bins(config, tmp_path, 200, {"parameters": ["ctGIm", "ctGRe"], "joint": True}, priors)
    odd, even = matching(rows, others="profiled")
    assert odd["segments"][0] == pytest.approx([-0.707, 0.707], rel=0.05)
    assert even["valid"] and even["at_prior_edge"] and not odd["at_prior_edge"]


def test_an_interval_that_only_the_default_range_of_the_prior_sets_is_flagged(config, tmp_path):
    with collected_warnings() as messages:
        (row,) = two_bins(config, tmp_path, 1, {"parameters": "ctGRe"}, {})
    assert not row["valid"] and not row["at_prior_edge"]
    assert any("do not bound ctGRe" in message for message in messages)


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
def test_mistakes_are_refused_before_any_event_is_read(config, change, message):
    with pytest.raises(InputError, match=message):
        _pipeline.request(load_config(config | change))
