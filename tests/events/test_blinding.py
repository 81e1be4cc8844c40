"""Blind collision events reach no table, and no number or difference of numbers gives their yield away."""

import itertools
import re

import numpy as np
import pytest

from hepuq.config import load_config
from hepuq.core import InputError, dumps
from hepuq.events import cutflow, select

BLIND, CONTROL, SAME_SIGN = 317, 58, 1000
KIND = np.repeat([0, 1, 2], [BLIND, CONTROL, SAME_SIGN])
COLLISIONS = {"kind": KIND, "x": np.where(KIND == 0, 1234.5, 1.0)}
REGIONS = {"signal": "x > 5", "control": {"where": "x <= 5", "blind": False}}


def config(arrays=COLLISIONS, regions=REGIONS, **samples):
    eft = {"terms": {"sm": "1", "c": "x"}, "parity": {"c": "even"}}
    return {
        "samples": {
            "mc": {"arrays": {"kind": [0, 1], "x": [9.0, 1.0]}, "eft": eft},
            "data": {"arrays": arrays, "data": True, "sentinels": {"kind": 7}},
            **samples,
        },
        "selection": {"nothing": "x > 0", "sign": "kind != 2", "nothing again": "x < 1e9"},
        "observables": {"x": {"expression": "x"}},
        "inference": {"parameters": ["c"]},
        **({"regions": regions} if regions else {}),
    }


def leaks(output, secret):
    numbers = {0, *(float(text) for text in re.findall(r"\d+\.?\d*", dumps(output)))}
    return any(abs(a - b) == secret for a, b in itertools.product(numbers, repeat=2))


@pytest.mark.parametrize("rejected", [SAME_SIGN, 3, 0])
@pytest.mark.parametrize("regions", [REGIONS, None])
def test_cutflows_hide_the_yield_even_if_cuts_remove_nothing(rejected, regions):
    arrays = {name: values[: BLIND + CONTROL + rejected] for name, values in COLLISIONS.items()}
    secret, analysis = BLIND if regions else BLIND + CONTROL, load_config(config(arrays, regions))
    result = cutflow(analysis)
    assert not leaks(result, secret)
    assert [row.events is not None for row in result.samples["data"].cutflow] == [rejected == SAME_SIGN] * 2 + [
        False
    ] * 2
    assert leaks(cutflow(analysis, unblind=True), secret)


def test_without_inference_a_region_is_open_by_default():
    assert leaks(cutflow(load_config({**config(), "inference": None})), BLIND)


def test_blind_events_are_not_written_down(events, tmp_path):
    def written():
        return b"".join(path.read_bytes() for path in (tmp_path / "tables").rglob("*") if path.is_file())

    read = events(config(), "x")
    assert (read.blind, len(read.samples["data"].nominal)) == (("signal",), CONTROL)
    assert np.float64(1234.5).tobytes() not in written()
    assert not leaks(read.summary, BLIND)
    assert len(events(config(), "x", unblind=True).samples["data"].nominal) == BLIND + CONTROL
    assert np.float64(1234.5).tobytes() in written()


def test_event_sections_alone_are_blind_where_a_region_says_so(tmp_path):
    regions = {"signal": {"where": "x > 5", "blind": True}, "control": "x <= 5"}
    sections = {key: config(regions=regions)[key] for key in ("samples", "selection", "regions")}
    found = select(sections, tmp_path)
    assert (len(found.samples["data"].nominal), found.summary) == (CONTROL, cutflow(sections))
    assert not leaks(found.summary, BLIND)
    with pytest.raises(InputError, match="Unknown key 'inference'"):
        select(sections | {"inference": {"parameters": ["c"]}}, tmp_path)


def test_a_background_from_reweighted_collisions(events):
    fakes = {
        "arrays": COLLISIONS,
        "data_driven": True,
        "selection": {"sign": "kind == 2"},
        "scale_factors": {"f": 0.25},
    }
    given = config(fakes=fakes) | {"systematics": {"lumi": {"normalization": 1.02}}}
    read = events(given)
    sample = read.samples["fakes"]
    assert (sample.is_data, sample.nominal["terms"].sum(), sample.normalizations) == (False, SAME_SIGN / 4, {})
    # All events, minus the inverted ones, minus the control region, would be the blind yield.
    shown = [row.events for name in ("data", "fakes") for row in read.summary.samples[name].cutflow]
    assert set(shown) == {None, SAME_SIGN}
    fakes["selection"]["sign"] = "true"
    with pytest.raises(InputError, match="the data would predict itself"):
        events(given)
