"""Whatever kills a run or its workers, the numbers are those of an undisturbed run in one process."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest

PATIENCE = 600  # seconds, after which a process counts as hung


@contextmanager
def started(*arguments, **options):
    """A Python module in a process group of its own, which is killed with all its children at the end."""
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, "it ended early"
        assert time.monotonic() < deadline
        time.sleep(0.005)


def finished_work(folder):
    """Stages and blocks of toys, with the times at which they were stored."""
    paths = [*folder.glob("cache/[a-z]*"), *folder.glob("cache/blocks-*/[0-9a-f]*.npz")]
    return {path: path.stat().st_mtime_ns for path in paths if not path.name.startswith("blocks-")}


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def config(small_analysis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    (folder / "hook.py").write_text("def hardness(events):\n    return events.jet.pt[:, 0]\n")
    analysis = small_analysis(define={"hardness": {"hook": "hook.py:hardness"}})
    analysis["observables"]["cp_net"] |= {"event_features": "hardness", "inputs": {"lep": 2}}
    analysis["inference"]["coverage"] = {"trials": 100, "sources": "model", "true_values": {"ctGIm": 0}}
    (folder / "config.yaml").write_text(json.dumps(analysis))
    return folder / "config.yaml"


@pytest.fixture(scope="module")
def undisturbed(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with started("hepuq", "run", config, "-o", folder, "--workers", 1) as run:
        assert run.wait(PATIENCE) == 0
    assert results(folder)["coverage"]
    return folder


def test_ten_kills(config, undisturbed, tmp_path):
    rng, kept = np.random.default_rng(1), {}
    work = list(finished_work(undisturbed).items())
    stages = [n for n, (path, _) in enumerate(sorted(work, key=lambda item: item[1])) if path.is_dir()]
    # Six moments among the stages and three among the toys. The tenth comes while the report is being written.
    moments = sorted([*rng.choice(stages, 6, replace=False), *rng.integers(len(work), size=3)])
    conditions = [lambda n=n: len(finished_work(tmp_path)) >= n for n in moments]
    for condition in (*conditions, lambda: any(tmp_path.glob(".partial-*/plots/*"))):
        with started("hepuq", "run", config, "-o", tmp_path, "--workers", 1) as run:
            wait_until(condition, run)
            time.sleep(rng.uniform(0, 0.3))
        assert run.returncode == -signal.SIGKILL
        kept = finished_work(tmp_path) | kept
    with started("hepuq", "run", config, "-o", tmp_path, "--workers", 2) as run:
        assert run.wait(PATIENCE) == 0
    assert results(tmp_path) == results(undisturbed)
    assert finished_work(tmp_path) == kept


def test_a_dask_cluster_that_loses_a_worker(config, undisturbed, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, folder = f"tcp://127.0.0.1:{port}", tmp_path / "run"
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    worker = ("dask", "worker", address, "--nthreads", 1, "--no-nanny", *local)
    with (
        started("dask", "scheduler", "--port", port, *local, cwd=tmp_path),
        started(*worker, cwd=tmp_path) as first,
        started(*worker, cwd=tmp_path),
        started("hepuq", "run", config, "-o", folder, "--scheduler", address) as run,
    ):
        wait_until(lambda: any(folder.glob("cache/fold-*")), run)
        first.kill()
        assert run.wait(PATIENCE) == 0
    assert results(folder) == results(undisturbed)


def test_a_cluster_section_submits_jobs(small_analysis, command, tmp_path):
    """`sbatch` and `scancel` are stand-ins that run the job script on this machine."""
    scripts = {
        "sbatch": f'cp "$1" {tmp_path}/job; bash {tmp_path}/job >/dev/null 2>&1 & echo "Submitted $!"',
        "scancel": ":",
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    options = {
        "queue": "short",
        "scheduler_options": {"host": "127.0.0.1"},
        "worker_extra_args": ["--host", "127.0.0.1"],
    }
    for name, cluster in (("farm", {"kind": "slurm", "jobs": 1, "options": options}), ("local", None)):
        (tmp_path / f"{name}.yaml").write_text(json.dumps(small_analysis(cluster=cluster)))
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with started("hepuq", "cutflow", tmp_path / "farm.yaml", "--json", env=environment, stdout=subprocess.PIPE) as run:
        printed = run.communicate(timeout=PATIENCE)[0].decode()
    assert all(text in (tmp_path / "job").read_text() for text in ("#SBATCH -p short", " tls://127.0.0.1:"))
    assert printed == command("cutflow", tmp_path / "local.yaml", "--json", "--workers", 1)[1]
