"""Parquet columns of every type, and globs over folders that cannot all be listed."""

import functools
import http.server
import os
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hepuq.events._formats import files as _files

VIEWS = int(pa.__version__.split(".")[0]) >= 21  # earlier versions cannot write them
OTHERS = {
    "map": pa.array([[("jes", 1.0)], [], []], pa.map_(pa.string(), pa.float64())),
    "price": pa.array([Decimal("0.5"), 2, 3], pa.decimal128(5, 1)),
    "kind": pa.array(["a", "b", "a"], pa.string_view() if VIEWS else pa.large_string()),
    "blob": pa.array([b"a", b"b", b"c"], pa.binary_view() if VIEWS else pa.large_binary()),
    "day": pa.array([1, 2, 3], pa.date32()),
    "nothing": pa.nulls(3),
    "jet": pa.array(
        [[{"pt": 7.0, "tags": [("b", 1)]}], [], []],
        pa.list_(pa.struct({"pt": pa.float64(), "tags": pa.map_(pa.string(), pa.int8())})),
    ),
}


def first_and_last(outcome):
    assert outcome.status == 0, outcome.error
    rows = outcome.results["samples"]["s"]
    return rows[0]["events"], rows[-1]["events"]


@pytest.mark.parametrize(
    ("cut", "kept"), [("x > 1", 2), ("price < 0.6", 1), ("kind == 'a'", 2), ("sum(jet.pt) == 7", 1)]
)
def test_parquet_columns_of_rare_types(cutflow, cut, kept):
    pq.write_table(pa.table({"x": [1.0, 2.0, 3.0], **OTHERS}), "in.parquet", row_group_size=2)
    assert first_and_last(cutflow({"samples": {"s": {"files": "in.parquet"}}, "selection": {"c": cut}})) == (3, kept)


@pytest.mark.parametrize("name", ["map", "blob"])
def test_a_parquet_column_that_cannot_be_used_is_named(cutflow, command, name):
    pq.write_table(pa.table(OTHERS), "in.parquet")
    assert cutflow({"samples": {"s": {"files": "in.parquet"}}, "selection": {"c": f"{name} > 0"}}).refused(f"'{name}'")
    assert command("inspect", "in.parquet")[0] == 0


class Folders(http.server.SimpleHTTPRequestHandler):
    """Ignores Range, and hangs up on requests for one folder as often as its server says."""

    def do_GET(self):
        if self.path.rstrip("/") == "/data/C" and self.server.failures > 0:
            self.server.failures -= 1
            return None
        return super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def eras(write):
    for era in "BCD":
        write(f"data/{era}/part 1.root", Events={"x": np.arange(10.0) + ord(era) * 100})


@pytest.fixture
def server(eras, tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "RETRY_AFTER", (0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Folders, directory=tmp_path)) as running:
        running.failures, running.url = 0, f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def collisions(files):
    return {"samples": {"s": {"files": files, "data": True}}, "selection": {"any": "x > 0"}}


@pytest.mark.parametrize(
    ("pattern", "failures", "events"),
    [
        ("data/*/*.root", 0, 30),
        ("data/*/*.root", 2, 30),
        ("data/**/part *.root", 0, 30),
        ("data/[BC]/part 1.root", 0, 20),
        ("data/[BD]/*.root?token=1", 100, 20),
        ("data/B/part%201.root", 0, 10),
    ],
)
def test_remote_globs(server, cutflow, pattern, failures, events):
    server.failures = failures
    assert first_and_last(cutflow(collisions(f"{server.url}/{pattern}"))) == (events, events)


def test_a_remote_folder_that_cannot_be_listed(server, cutflow):
    server.failures = 100
    assert cutflow(collisions(f"{server.url}/data/*/*.root")).refused("Cannot list", "/data/C")


@pytest.mark.parametrize("pattern", ["data/*/*.root", "data/**/*.root"])
def test_a_local_folder_that_cannot_be_listed(eras, cutflow, monkeypatch, pattern):
    assert first_and_last(cutflow(collisions(pattern))) == (30, 30)

    def scandir(folder, scan=os.scandir):
        if not isinstance(folder, int) and Path(folder).name == "C":
            raise PermissionError(13, "Permission denied")
        return scan(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    assert cutflow(collisions(pattern)).refused("Cannot list", "data/C")
