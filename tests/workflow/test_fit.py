import json

import pytest


@pytest.fixture
def fit(command, reference):
    def run(*options, workspace=reference / "workspace_small.json"):
        status, out, err = command("fit", workspace, "--json", "--workers", 1, *options)
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def known(reference):
    return json.loads((reference / "workspace_pyhf_results.json").read_text())["workspaces"]["workspace_small.json"]


def test_the_default_is_pyhfs_best_fit(fit, known):
    result = fit()
    assert (result["format_version"], result["valid"]) == (2, True)
    assert result["best_fit"] == pytest.approx(known["best_fit"], abs=1e-4)
    assert result["twice_nll"] == pytest.approx(known["twice_nll_best_fit"], abs=1e-6)


def test_one_value_is_tested_with_exactly_the_toys_asked_for(fit, known):
    result = fit("--at", 1.5, "--toys", 3001)
    assert (result["toys"], result["failed_toys"]) == (3001, 0)
    assert result["t"] == pytest.approx(known["scan"][3]["t_mu"], abs=1e-5)
    assert result["p_value"] == pytest.approx(0.1166, abs=4 * result["p_error"])  # Wilks' theorem holds here
    assert fit("--at", 1.5, "--toys", 3001) == result
    assert fit("--at", 1.5, "--toys", 3001, "--seed", 0)["p_value"] != result["p_value"]


def test_asimov_data_fit_their_own_value_and_give_the_expected_limit(fit, known):
    assert fit("--asimov", 1.3)["best_fit"]["mu"] == pytest.approx(1.3, abs=1e-4)
    (limit,) = fit("--asimov", 0, "--limit")["limits"]
    assert limit["observed"] == pytest.approx(known["upper_limit_95_expected_median"], abs=1e-3)


def test_a_patch_changes_the_fit(fit, known, tmp_path, reference):
    signal = json.loads((reference / "workspace_small.json").read_text())["channels"][0]["samples"][0]["data"]
    doubled = {"op": "replace", "path": "/channels/0/samples/0/data", "value": [2 * count for count in signal]}
    (tmp_path / "patch.json").write_text(json.dumps([doubled]))
    assert 2 * fit("--patch", tmp_path / "patch.json")["best_fit"]["mu"] == pytest.approx(known["best_fit"]["mu"], 1e-4)


def test_every_question_reaches_the_terminal_the_json_and_the_page(command, reference, known, tmp_path):
    questions = "--feldman-cousins", "--coverage", "--limit", "--significance", "--goodness-of-fit", "--impacts"
    options = "--toys", 10_000, "--trials", 100, "--cl", 0.95, "--workers", 1, "-o", tmp_path
    status, out, _ = command("fit", reference / "workspace_small.json", *questions, *options)
    result, page = json.loads((tmp_path / "fit.json").read_text()), (tmp_path / "fit.html").read_text()
    assert status == 0
    for words in (
        "(Feldman-Cousins)",
        "Coverage of",
        "CLs limit (toys)",
        "Significance (toys)",
        "Goodness",
        "statistical",
    ):
        assert words in out
        assert words in page
    asymptotic, toys = result["limits"]
    assert asymptotic["observed"] == pytest.approx(known["upper_limit_95_observed"], abs=1e-4)
    assert toys["observed"] == pytest.approx(asymptotic["observed"], abs=4 * toys["errors"][0])
    postfit = result["channels"][0]["postfit"]["processes"]
    assert sum(postfit["signal"]) == pytest.approx(known["best_fit"]["mu"] * 40.3971, rel=1e-4)
    plots = {"scan", "belt", "coverage", "cls_asymptotic", "cls_toys", "postfit_SR", "impacts", "pulls", "correlations"}
    assert {path.stem for path in tmp_path.glob("plots/*.pdf")} == plots


def test_the_scan_of_another_parameter_ends_where_its_error_says(fit):
    result = fit("--scan", "--poi", "bkg_shape", "--cl", 0.6827)
    (estimate,) = (e for e in result["estimates"] if e["name"] == "bkg_shape")
    ((low, high),) = result["intervals"][0]["segments"]
    assert (high - low) / 2 == pytest.approx(estimate["error"], rel=0.03)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--at", -1), "outside its bounds"),
        (("--at", "nan"), "outside its bounds"),
        (("--toys", 5), "--toys needs"),
        (("--scan", "--cl", 95), "give 0.95"),
        (("--poi", "Mu"), "Did you mean 'mu'"),
        (("--poi", "bkg_norm", "--limit"), "free signal strength"),
        (("--patch", "absent.json"), "absent.json: cannot be read"),
    ],
)
def test_a_mistake_ends_in_one_message(command, reference, options, words):
    status, out, err = command("fit", reference / "workspace_small.json", "--json", "--workers", 1, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err


def test_a_malformed_workspace_is_named_down_to_the_modifier(command, reference, tmp_path):
    path = tmp_path / "broken.json"
    path.write_text((reference / "workspace_small.json").read_text().replace('"hi":', '"up":'))
    status, _, err = command("fit", path)
    assert status == 2
    assert f"{path}: channel 'SR', sample 'background', modifier 'bkg_norm' (normsys)" in err
