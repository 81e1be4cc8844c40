"""Each way in which a job fails, with scripts in place of Slurm's commands. Jobs run on this machine."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from hepuq.core import _dask, _jobs
from tests.farm.conftest import selected
from tests.farm.services import PATIENCE, hepuq, until, workers_under

ACCEPT = "echo Submitted batch job 7\n"
START = 'cp "$1" job.sh\ntimeout -s KILL $LIFE bash job.sh > worker.log 2>&1 &\necho $! >> jobs\necho "Submitted $!"\n'
CANCEL = 'echo "$@" >> cancelled\nfor job; do grep -qs job.sh "/proc/$job/cmdline" && kill "$job"; done\n'


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    def install(**programs):
        for name, text in ({"scancel": CANCEL, "squeue": "echo cannot connect >&2; exit 1"} | programs).items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
            (tmp_path / "bin" / name).chmod(0o755)

    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    yield install
    until(lambda: not workers_under(tmp_path), 60)


@pytest.mark.parametrize(
    ("programs", "words"),
    [
        ({"sbatch": "echo 'sbatch: error: invalid partition' >&2; exit 1"}, "sbatch: error: invalid partition"),
        ({"sbatch": "echo Down for maintenance"}, "Down for maintenance"),
        ({"sbatch": ACCEPT}, "cannot tell whether it still waits (cannot connect)"),
        ({"sbatch": ACCEPT, "squeue": "echo 7 PENDING PartitionTimeLimit"}, "held back (PartitionTimeLimit)"),
        (
            {"sbatch": f"""echo no python > $(sed -n 's/#SBATCH -e //; T; s/%J/7/p' "$1")\n{ACCEPT}""", "squeue": ":"},
            "dask-worker-7.err, ends:\n  no python",
        ),
    ],
)
def test_a_job_that_never_works_ends_the_run_with_its_cause(farm_config, slurm, command, monkeypatch, programs, words):
    monkeypatch.setattr(_jobs, "FIRST_SILENCE", 0)
    slurm(**programs)
    status, _, error = command("cutflow", farm_config())
    assert (status, words in error, error.count("Error: ")) == (2, True, 1), error


def test_a_machine_without_the_batch_system(farm_config, command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, error = command("cutflow", farm_config(kind="htcondor"))
    assert (status, "There is no `condor_submit` here" in error) == (2, True), error


def test_waiting_is_shown_and_a_signal_cancels_the_jobs(farm_config, slurm, command, monkeypatch):
    monkeypatch.setattr(_jobs, "FIRST_NOTICE", 0)
    slurm(sbatch=ACCEPT, squeue="echo 7 PENDING Priority; (sleep 0.5; kill -TERM $PPID) >/dev/null 2>&1 &")
    status, _, error = command("cutflow", farm_config())
    assert (status, Path("cancelled").read_text()) == (128 + signal.SIGTERM, "7\n")
    assert "Waiting in the queue: 1 of 1 jobs" in error and "(Priority)" in error and "the same command again" in error


def test_a_job_that_ends_is_replaced_and_its_tasks_are_run_again(farm_config, slurm, command, monkeypatch):
    """The first job is killed as soon as it has read a file."""
    monkeypatch.setenv("MKL_CBWR", "AUTO")
    watch = "(until ls hepuq-*/*/* >/dev/null 2>&1; do sleep 0.1; done; kill -KILL -- -$job) >/dev/null 2>&1 &"
    slurm(
        sbatch=f"LIFE={PATIENCE}\n{START}job=$!\n[ $(wc -l < jobs) = 1 ] || exit 0\n{watch}",
        squeue='for job in $(cat jobs); do grep -qs job.sh "/proc/$job/cmdline" && echo $job RUNNING None; done; true',
    )
    status, printed, error = command("cutflow", farm_config(pause=0.1, options={"queue": "short"}), "--json")
    assert (status, selected(printed), "Another takes its place" in error) == (0, 76, True), error
    assert all(
        text in Path("job.sh").read_text() for text in ("#SBATCH -p short", " tls://127.0.0.1:", "MKL_CBWR=AUTO")
    )


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(processes=False, protocol="tcp", n_workers=1, threads_per_worker=2, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_short_tasks_travel_in_batches_and_come_back_in_order(client, monkeypatch):
    submitted, submit = [], client.submit
    monkeypatch.setattr(client, "submit", lambda *given, **options: submitted.append(1) or submit(*given, **options))
    assert list(_dask.Dask(client).map(abs, range(-1000, 0))) == list(range(1000, 0, -1))
    assert len(submitted) < 150


def test_dask_forgets_a_result_that_waits_for_its_turn(client):
    """It would compute it again if its worker died, and so rewrite files that the run is reading."""
    results = _dask.Dask(client).map(abs, [-1, -2, -3])
    assert next(results) == 1
    until(lambda: not client.cluster.scheduler.tasks, 20)
    assert list(results) == [2, 3]


@pytest.mark.parametrize("fault", ["another version of hepuq", "has numpy", "does not see"])
def test_an_unfit_worker_is_found_before_any_task(client, tmp_path, monkeypatch, fault):
    with monkeypatch.context() as patch:
        patch.setattr(_dask, "library_versions", lambda: {"numpy": "1.0"} if "numpy" in fault else {})
        executor = _dask.Dask(client, [str(tmp_path / "absent")] if "see" in fault else [])
    if "hepuq" in fault:
        monkeypatch.setattr(_dask, "source_hash", lambda: "another")
    with pytest.raises(OSError, match=fault):
        list(executor.map(Path.touch, [tmp_path / "done"]))
    assert not (tmp_path / "done").exists()


@pytest.mark.farm
@pytest.mark.parametrize(
    ("first_life", "options"),
    [(20, {"cores": 2, "pause": 6}), (PATIENCE, {"hook": "mapped", "memory": "500 MB"})],
    ids=["two cores run out of time", "a map larger than the memory"],
)
def test_without_squeue(farm_config, slurm, tmp_path, first_life, options):
    slurm(sbatch=f"[ -e jobs ] && LIFE={PATIENCE} || LIFE={first_life}\n{START}")
    with (tmp_path / "large.bin").open("wb") as file:
        file.truncate(600_000_000)
    with hepuq("cutflow", farm_config(**options), "--json") as run:
        assert selected(run.communicate(timeout=PATIENCE)[0]) == 76
    assert len(Path("jobs").read_text().split()) == 1 + (first_life < PATIENCE)


@pytest.mark.farm
def test_the_task_that_kills_its_worker_is_named_and_not_its_neighbours(farm_config, slurm):
    slurm(sbatch=f"LIFE={PATIENCE}\n{START}")
    with hepuq("cutflow", farm_config("crash"), stderr=subprocess.PIPE) as run:
        error = run.communicate(timeout=PATIENCE)[1]
        assert (run.returncode, "Traceback" in error) == (2, False), error
    assert "in2.root" in error and "memory: 8 GB" in error


@pytest.mark.farm
def test_a_worker_without_hepuq_is_named(farm_config, slurm, tmp_path):
    (tmp_path / "old" / "hepuq").mkdir(parents=True)
    (tmp_path / "old" / "hepuq" / "__init__.py").touch()
    slurm(sbatch=f"LIFE={PATIENCE}\n{START}")
    config = farm_config(options={"job_script_prologue": [f"export PYTHONPATH={tmp_path / 'old'}"]})
    with hepuq("cutflow", config, stderr=subprocess.PIPE) as run:
        error = run.communicate(timeout=PATIENCE)[1]
        assert (run.returncode, "another version of hepuq" in error, sys.executable in error) == (2, True, True), error
