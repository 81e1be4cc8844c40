import json

import pytest


@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_the_race(small_analysis, command, tmp_path, monkeypatch):
    monkeypatch.setattr("hepuq.models._trial.CHECKS", 6)
    (tmp_path / "config.yaml").write_text(json.dumps(small_analysis()))
    arguments = "--seeds", 1, "--epochs", 2, "--workers", 1
    status, out, _ = command("compare", tmp_path / "config.yaml", "-o", tmp_path / "race", *arguments)
    assert (status, out.splitlines()[-1]) == (0, f"Page: {tmp_path}/race/compare.html")
    results = json.loads((tmp_path / "race/compare.json").read_text())
    entries = {entry["name"]: entry for entry in results["entries"]}
    assert len(entries) == 7
    assert "learnt nothing significant" in results["warnings"][0]
    assert "the target is trivial" in (tmp_path / "race/compare.html").read_text()
    start = small_analysis()["observables"]["cp_net"]["training"]["learning_rate"]
    for entry in entries.values():
        best = min(entry["search"], key=lambda s: s["validation_loss"])["learning_rate"]
        kept = [] if entry["name"] == "full" else [start]  # by one that has learnt nothing
        assert entry["learning_rate"] in [best, *kept]
        assert (entry["epochs"], entry["converged"]) == (2, False)
    plain, full = entries["unconstrained"], entries["full"]
    noise = full["runs"][0]["asymmetry_error"]
    assert full["false_asymmetry"]["median"] < 3 * noise < plain["false_asymmetry"]["median"]
    assert full["information"]["median"] > plain["information"]["median"]
    assert len(list((tmp_path / "race/plots").glob("*.pdf"))) == 4
