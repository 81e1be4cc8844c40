import pytest

import hepuq


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 95}, "give 0.95"),
        ({"confidence": 0.99}, "at least 2000 toys"),
        ({"parameters": ["ctGIm", "ctGIm"]}, "listed twice"),
        ({"scan": {"ctgim": [0, 1]}}, "Did you mean 'ctGIm'"),
        ({"bounds": {"ctGIm": [1, 0]}}, "low < high"),
        ({"bounds": {"ctGIm": [0, 1]}, "inject": {"ctGIm": -1}}, "outside these bounds"),
        ({"joint": True}, "two or more"),
        ({"fluctuate": True}, "no pseudo-data"),
        ({"coverage": {"observables": "cpnet"}}, "Did you mean 'cp_net'"),
        ({"coverage": 10**9}, "1000000"),
    ],
)
def test_options_that_cannot_work_are_refused(small_analysis, tmp_path, options, message):
    config = small_analysis()
    config["inference"] |= options
    with pytest.raises(hepuq.InputError, match=message):
        hepuq.run(config, tmp_path, workers=1, report=False)
