"""Templates from events made in memory, whose symmetry is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from hepuq import HepuqWarning, InputError
from hepuq.config import load_config
from hepuq.core._parallel import Serial
from hepuq.templates import _mirroring as mirroring
from hepuq.templates._binning import Binning
from hepuq.templates._region import RegionEvents
from hepuq.workflow._pipeline import needed_columns
from hepuq.workflow._reading import read
from hepuq.workflow._run import Run
from hepuq.workflow._scorer import Scorer
from hepuq.workflow._scoring import score
from hepuq.workflow._symmetry import check_parities, symmetry_checks
from hepuq.workflow._templates import build_templates

SIZE = 20_000
RNG = np.random.default_rng(1)
EVENTS = {
    "event": np.arange(SIZE),
    "l_pt": RNG.uniform(20, 100, SIZE),
    "l_eta": RNG.normal(size=SIZE),
    "l_phi": RNG.uniform(-np.pi, np.pi, SIZE),
    "w": np.where(RNG.random(SIZE) < 0.2, -1.0, 1.0),
}
ETA = {"expression": "l.eta", "parity": "odd", "bins": [0, 1, 5]}


@pytest.fixture
def templates(tmp_path):
    def make(weight="w", linear="0.1 * w * l_eta", parity="odd", cuts=None, **sections):
        eft = {"terms": {"sm": weight, "c": linear, "c^2": "0.02 * w"}, "parity": {"c": parity}}
        config = load_config(
            {
                "samples": {"mc": {"arrays": EVENTS, "eft": eft}},
                "objects": {"l": "l"},
                "observables": {"eta": ETA},
                "inference": {"parameters": "c"},
                **sections,
            }
        )
        run = Run(config, tmp_path, Serial())
        events = read(run, needed_columns(config))
        odd = check_parities(run, events)
        scorers = {name: Scorer.of(config, name) for name in config.observables}
        scores = score(run, events, scorers)
        checks = symmetry_checks(run, events, scores, odd, list(cuts or {}))
        views = [
            RegionEvents(events, scores, r, cuts or {}, dict.fromkeys(scorers), checks.broken_in(r))
            for r in events.regions
        ]
        (binned,) = build_templates(config, views, {name: scorer.parity for name, scorer in scorers.items()})
        return binned

    return make


def test_even_and_odd_templates_are_exact_and_keep_negative_weights(templates):
    binned = templates()
    (channel,) = binned.channels
    assert np.array_equal(channel.total(), channel.total()[::-1])
    assert np.array_equal(channel.total(("c",)), -channel.total(("c",))[::-1])
    assert channel.total().sum() == EVENTS["w"].sum()
    assert channel.total(("c",))[2:].sum() == pytest.approx(0.05 * np.sum(EVENTS["w"] * np.abs(EVENTS["l_eta"])))
    first, second = (half[0].total() for half in binned.halves)
    assert (first + second) / 2 == pytest.approx(channel.total())
    assert not np.allclose(first, second)


def test_a_real_asymmetry_is_not_erased(templates):
    with pytest.warns(HepuqWarning, match="used as they are"):
        (channel,) = templates(weight="w * (l_eta > 0 ? 1.2 : 1)").channels
    assert channel.total()[2:].sum() / channel.total()[:2].sum() == pytest.approx(1.2, abs=0.08)
    assert channel.mirror.tolist() == [0, 1, 2, 3]


def test_a_wrong_coefficient_parity_is_noticed(templates):
    with pytest.warns(HepuqWarning, match="the c template is not even"):
        templates(parity="even")


@pytest.mark.parametrize(
    "systematic",
    [{"weight": {"up": "1 + 0.003 * l.eta"}}, {"shift": {"l_eta": {"up": "l_eta + 0.01", "down": "l_eta - 0.01"}}}],
)
def test_a_systematic_that_breaks_the_symmetry_keeps_its_asymmetry(templates, systematic):
    with pytest.warns(HepuqWarning, match="'tilt' changes the asymmetry"):
        (channel,) = templates(systematics={"tilt": systematic}).channels
    up, down = channel.templates[0].shapes["tilt"]
    assert up @ channel.signs > 10 > -10 > down @ channel.signs


def test_one_that_respects_it_is_symmetrised(templates):
    stretch = {"shift": {"l_eta": {"up": "l_eta * 1.05", "down": "l_eta * 0.95"}}}
    (channel,) = templates(systematics={"stretch": stretch}).channels
    up, _ = channel.templates[0].shapes["stretch"]
    assert up[0] == up[3] > channel.total()[3]


def test_events_that_move_between_neighbouring_bins_raise_no_more_false_alarms_than_stated(monkeypatch):
    monkeypatch.setattr(mirroring, "FALSE_ALARM", 0.04)  # 1% for each direction and each of two tests
    binning, rng, entries, trials = (
        Binning(np.linspace(0, 1, 5), odd=True),
        np.random.default_rng(2),
        np.arange(2000),
        1500,
    )
    rows = {"entry": entries, "hash": entries, "terms": np.ones((len(entries), 1))}

    def values(sample, variation):
        return (sample.shifted[variation] if variation else sample.nominal)["value"]

    def locate(sample, variation):
        return binning.index(values(sample, variation))

    alarms = 0
    for value in rng.uniform(-1, 1, (trials, 2000)):
        shifted = {("stretch", "up"): rows | {"value": value + 0.1 * np.sign(value)}}
        sample = SimpleNamespace(nominal=rows | {"value": value}, shifted=shifted, reweighted=())
        alarms += len(mirroring.asymmetric_systematics(sample, locate, values, binning))
    assert alarms == pytest.approx(0.02 * trials, abs=3 * np.sqrt(0.02 * trials))


def test_a_declared_parity_is_checked(templates):
    with pytest.raises(InputError, match="odd under neither"):
        templates(observables={"eta": ETA | {"expression": "abs(l.eta) - 0.7"}})


def test_a_selection_that_is_not_invariant_is_not_symmetrised(templates):
    with pytest.warns(HepuqWarning, match="not invariant under CP"):
        (channel,) = templates(selection={"one-sided": "l.eta < 2.8"}).channels
    assert channel.mirror.tolist() == [0, 1, 2, 3]


def test_a_control_region_is_fitted_in_its_own_observable(templates):
    regions = {"signal": "l.pt > 50", "control": {"where": "l.pt <= 50", "observable": "pt", "blind": False}}
    binned = templates(regions=regions, observables={"eta": ETA, "pt": {"expression": "l.pt", "bins": [20, 30, 50]}})
    expected = np.histogram(EVENTS["l_pt"], [20, 30, 50], weights=EVENTS["w"])[0]
    assert [channel.name for channel in binned.channels] == ["signal", "control"]
    assert binned.channels[1].total().tolist() == expected.tolist()


def test_score_cuts_and_the_validity_scan(templates):
    binned = templates(
        observables={"eta": ETA, "pt": {"expression": "l.pt", "keep_above": 40}},
        inference={"parameters": "c", "validity": {"mass": "l.pt", "cuts": [60]}},
        cuts={"pt": 40},
    )
    (below,), pt, w = binned.truncated[60], EVENTS["l_pt"], EVENTS["w"]
    assert below.total().sum() == w[pt > 40].sum()
    assert below.total(("c", "c")).sum() == pytest.approx(0.02 * w[(pt > 40) & (pt < 60)].sum())
