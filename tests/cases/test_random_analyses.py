"""Seeded random analyses of Standard Model data. `python -m analyses.random_analyses` runs hundreds."""

import pytest

from analyses import random_analyses
from analyses.random_analyses import FAULTS, outcome
from hepuq.workflow import _symmetry, _templates as templates


@pytest.mark.parametrize("seed", range(4))
def test_a_correct_analysis_is_valid(seed):
    found = outcome((seed, None))
    assert found.verdict == "valid", found.cause


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_gives_a_valid_signal(fault, seed):
    assert outcome((100 * FAULTS.index(fault) + seed, fault)).excluded < 4


def test_a_signal_would_be_noticed(monkeypatch):
    def cut(rng, fault, config, files):
        config["selection"]["one side"] = "triple > -0.9"
        config["observables"]["f"]["bins"] = 1

    monkeypatch.setattr(random_analyses, "_break", cut)
    monkeypatch.setattr(_symmetry, "_unequal", lambda *_: None)
    monkeypatch.setattr(templates, "FALSE_ALARM", 0)
    assert outcome((1, "asymmetric cut")).excluded > 4
