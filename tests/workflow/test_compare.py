import json

import pytest

from hepuq.core._files import jsonable
from hepuq.report._compare import ratios, table
from hepuq.workflow._compare.race import _doubts, summarised


def outcome(*losses):
    steps = [10, 20, 30]
    clocks = {"step": steps, "seconds": [0.1 * s for s in steps], "cpu_seconds": [0.1 * s for s in steps]}
    return {**clocks, "validation_loss": losses, "information": 1.0, "asymmetry": [0.3, -0.4], "asymmetry_error": 0.01}


def test_a_seed_that_never_reaches_the_target_counts_against_its_entry():
    fast, slow, never = outcome(1, 1, 1), outcome(3, 2, 1), outcome(3, 2, 2)
    mostly = jsonable(summarised([fast, slow, never], target=1))
    assert (mostly["reached"], mostly["iterations"]) == (2, {"median": 30, "low": 10, "high": None})
    rarely = jsonable(summarised([fast, never, never], target=1))
    entries = [
        {"name": name, "learning_rate": 0.01, "runs": [fast], **(rarely if name == "cp" else mostly)}
        for name in ("unconstrained", "cp", "geometric features", "full")
    ]
    assert table({"seeds": 3, "entries": entries}).rows[1][2:4] == ["1 of 3", "never (10 to never)"]
    assert [row[2] for row in ratios({"entries": entries}).rows] == [1, None, 1, 1]


def test_a_baseline_that_has_learnt_is_not_doubted():
    assert not _doubts([{"information": value, "information_error": 1.0} for value in (0.0, 4.0, 5.0)])


@pytest.mark.filterwarnings("ignore::hepuq.HepuqWarning")
def test_the_race(small_analysis, command, tmp_path, monkeypatch):
    monkeypatch.setattr("hepuq.workflow._compare.trial.CHECKS", 6)
    (tmp_path / "config.yaml").write_text(json.dumps(small_analysis()))
    arguments = "--seeds", 1, "--epochs", 4, "--workers", 1
    status, out, _ = command("compare", tmp_path / "config.yaml", "-o", tmp_path / "race", *arguments)
    assert (status, out.splitlines()[-1]) == (0, f"Page: {tmp_path}/race/compare.html")
    results = json.loads((tmp_path / "race/compare.json").read_text())
    entries = {entry["name"]: entry for entry in results["entries"]}
    assert len(entries) == 6
    assert "learnt nothing significant" in results["warnings"][0]
    assert "the target is trivial" in (tmp_path / "race/compare.html").read_text()
    for entry in entries.values():
        assert entry["learning_rate"] == min(entry["search"], key=lambda s: s["validation_loss"])["learning_rate"]
        assert entry["runs"][0]["step"] == entries["full"]["runs"][0]["step"]
    plain, full = entries["unconstrained"], entries["full"]
    noise = full["runs"][0]["asymmetry_error"]
    assert full["false_asymmetry"]["median"] < 3 * noise < plain["false_asymmetry"]["median"]
    assert full["information"]["median"] > plain["information"]["median"]
    assert len(list((tmp_path / "race/plots").glob("*.pdf"))) == 4
