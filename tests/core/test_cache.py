import numpy as np
import pytest

from hepuq import HepuqWarning
from hepuq.core import Cache, Resumable, Serial, warn


def test_a_stage_is_computed_once_and_repeats_its_warnings(tmp_path):
    calls = []

    def compute():
        calls.append(1)
        warn("few events")
        return {"value": np.arange(2)}

    for inputs in ("a", "a", "b"):
        with pytest.warns(HepuqWarning, match="few events"):
            assert Cache(tmp_path).json("stage", inputs, compute) == {"value": [0, 1]}
    assert len(calls) == 2


def unseeded(size):
    return np.random.default_rng().random(size)


def test_finished_blocks_are_not_drawn_again(tmp_path):
    executor = Resumable(Serial(), Cache(tmp_path))
    first = list(executor.map(unseeded, [2, 3]))
    again = list(executor.map(unseeded, [2, 3, 4]))
    assert [a.tolist() for a in again[:2]] == [a.tolist() for a in first]
