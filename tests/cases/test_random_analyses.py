"""Seeded random analyses of Standard Model data. `python -m analyses.studies.random_analyses` runs hundreds."""

import pytest

from analyses.studies import random_analyses
from analyses.studies.random_analyses import FAULTS, outcome


@pytest.mark.parametrize("seed", range(4))
def test_a_correct_analysis_is_valid(seed):
    found = outcome((seed, None))
    assert found.verdict == "valid", found.cause


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_gives_a_valid_signal(fault, seed):
    assert outcome((100 * FAULTS.index(fault) + seed, fault)).excluded < 4


def test_a_signal_would_be_noticed(monkeypatch):
    def lose_data_as_the_coupling_would(rng, fault, config, files):
        data = files["data"]
        kept = rng.random(len(data["triple"])) < 0.95 + 0.05 * data["triple"]
        files["data"] = {branch: values[kept] for branch, values in data.items()}

    monkeypatch.setattr(random_analyses, "_break", lose_data_as_the_coupling_would)
    assert outcome((1, "asymmetric cut")).excluded > 4
