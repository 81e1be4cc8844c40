"""Compiled loops against numpy, which they must match to the last bit."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays

from hepuq.reconstruction import Momentum, choose_reconstruction
from hepuq.reconstruction._fusion import fused, loop


@pytest.fixture
def loops(monkeypatch):
    """The numbers of events that compiled loops were run on."""
    calls, call = [], loop.Loop.__call__
    monkeypatch.setattr(loop.Loop, "__call__", lambda self, n, *inputs: calls.append(n) or call(self, n, *inputs))
    return calls


def formula(p, column, chosen, factor):
    mixed = np.where((p.px > column) & chosen, np.sqrt(abs(p.py)) * p.pz + p.px, -p.energy / column).clip(-3, np.inf)
    both = np.stack([mixed, np.log(abs(mixed) + 1) ** 2])[[1, 0]] - np.array([1.0, -1.0])[:, None, None]
    return {"sum": (both * factor + 1).sum(0), "low": (mixed <= 0) & (p.px == p.py)}, [
        p,
        (mixed < 1).astype(np.float64),
    ]


compiled = fused.fused(formula)


@settings(max_examples=30, deadline=None)
@given(st.integers(0, 21).flatmap(lambda events: arrays(np.float64, (events, 7))))
def test_any_numbers_and_any_count_of_events_give_what_numpy_does(numbers):
    p = Momentum(*numbers.T[:3], numbers.T[3:6])
    arguments = p, np.array([[0.5], [-2.0], [0.0]]), numbers[:, 6] > 0, 0.1
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(fused, "PATIENCE", 0)
        (ours, (_, last)), (theirs, (_, expected)) = compiled(*arguments), formula(*arguments)
    for one, other in ((ours["sum"], theirs["sum"]), (ours["low"], theirs["low"]), (last, expected)):
        np.testing.assert_array_equal(one, other, strict=True)


def test_only_much_work_is_compiled_and_constants_are_not_mixed_up(loops):
    line, x = fused.fused(lambda x, slope: x * slope + 1), np.arange(fused.PATIENCE / 2)
    for _ in range(2):
        line(x, 2.0)
    assert not loops
    np.testing.assert_array_equal(line(x[::-3], 2.0), x[::-3] * 2 + 1)
    np.testing.assert_array_equal(line(x, 3.0), x * 3 + 1)
    assert line(x.astype(np.float32), 2.0).dtype == np.float32
    assert loops == [len(x[::-3])]


@pytest.mark.parametrize(
    ("stem", "counts"),
    [
        ("ttbar_showered", {"Lepton": 2, "Jet": 3}),
        ("wz_showered", {"Lepton": 3}),
        ("ttgamma_1l", {"Lepton": 1, "Photon": 1, "Jet": 4}),
    ],
)
def test_the_reconstruction_is_the_same_when_compiled(polar, packed, loops, monkeypatch, stem, counts):
    layout, x = packed(polar(stem, **counts, MET=1))
    reconstruction = choose_reconstruction(layout, x[:43])
    with monkeypatch.context() as patch:
        patch.setattr(fused, "LANES", np.inf)
        loops.clear()
        expected = reconstruction.evaluate(layout, x[:43])
    assert not loops
    monkeypatch.setattr(fused, "PATIENCE", 0)
    np.testing.assert_array_equal(reconstruction.evaluate(layout, x[:43]), expected)
    assert loops
