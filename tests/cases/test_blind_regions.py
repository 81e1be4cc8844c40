"""A region that says `blind: true` is blind, whether or not anything is fitted."""

import re
from pathlib import Path

import numpy as np

HIDDEN, SECRET = 1317, 12.3456789


def test_blind_true_is_honoured_without_inference(write, run, cutflow, rng):
    write("mc.root", Events={"x": rng.uniform(0, 20, 500)})
    write("data.root", Events={"x": np.r_[np.full(HIDDEN, SECRET), rng.uniform(0, 10, 200)]})
    config = {
        "samples": {"s": {"files": "mc.root"}, "data": {"files": "data.root", "data": True}},
        "regions": {"SR": {"where": "x > 10", "blind": True}, "CR": "x <= 10"},
        "observables": {"x": {"expression": "x"}},
    }
    telling = re.compile(rf"(?<![\w.])(1,?317|1,?517)(\.0)?(?![\w.])|{SECRET}".encode())

    def shown(*flags):
        outcomes = [run(config, *flags), cutflow(config, *flags)]
        assert [outcome.status for outcome in outcomes] == [0, 0]
        assert outcomes[1].results["details"]["data"]["regions"]["CR"]["events"] == 200
        written = [path.read_bytes() for path in Path("run").rglob("*") if path.is_file()]
        written += [(outcome.out + outcome.error).encode() for outcome in outcomes]
        return any(telling.search(text) or np.float64(SECRET).tobytes() in text for text in written)

    assert not shown()
    assert shown("--unblind")
