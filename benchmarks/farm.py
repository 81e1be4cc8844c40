"""How reading and toys scale from one batch job to two, and what the scheduler costs for 10,000 tasks.

The jobs are processes on this machine, which needs two idle cores. The scheduler and TLS are those of a real farm.
"""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks._table import Row, show
from hepuq import HepuqWarning
from hepuq.core import Cluster, Executor, opened_executor
from hepuq.events import cutflow
from hepuq.frequentist import coverage_study, read_workspace

ROOT = Path(__file__).parent.parent
FILES = 40
TRIALS = 4000
ROUNDS = 3
TASKS, TASK_SECONDS = 10_000, 0.01
PROGRAMS = {"sbatch": 'cp "$1" "$0.$$"; setsid bash "$0.$$" &>/dev/null & echo $!', "scancel": 'kill -- "${@/#/-}"'}
LOOPBACK = {"scheduler_options": {"host": "127.0.0.1"}, "worker_extra_args": ["--host", "127.0.0.1"]}


@contextmanager
def jobs(number: int, folder: Path) -> Iterator[Executor]:
    with opened_executor(
        cluster=Cluster(kind="slurm", jobs=number, cores=1, options=LOOPBACK), folder=folder
    ) as executor:
        while len(set(executor.map(_process, [0.2] * 4 * number))) < number:
            pass
        yield executor


def _process(seconds: float) -> int:
    time.sleep(seconds)
    return os.getpid()


def _busy(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def read(executor: Executor, folder: Path, files: int) -> int:
    """The number of events, through a selection of leptons and jets."""
    config = {
        "samples": {"ttbar": {"files": [str(folder / f"{n}.root") for n in range(files)], "allow_repeats": True}},
        "objects": {"lep": {"from": "Lepton", "where": "pt > 25"}, "jet": {"from": "Jet", "where": "pt > 30"}},
        "selection": {"leptons": "count(lep) == 2", "jets": "count(jet) >= 2", "mass": "(lep[0] + lep[1]).mass > 20"},
    }
    return cutflow(config, executor=executor, scratch=folder).samples["ttbar"].cutflow[0].events or 0


def cover(executor: Executor, trials: int) -> int:
    workspace = read_workspace(ROOT / "tests/reference/workspace_medium.json")
    coverage_study(workspace.model, str(workspace.poi), [0.5, 1.0], trials=trials, seed=1, executor=executor)
    return 2 * trials


def rate(work: Callable[[], int]) -> float:
    start = time.perf_counter()
    return work() / (time.perf_counter() - start)


def in_turn(work: Callable[[Executor], int], one: Executor, two: Executor) -> dict[int, float]:
    """The median rates of one job and of two. They alternate, since a machine's speed drifts."""
    rounds = [[rate(partial(work, executor)) for executor in (one, two)] for _ in range(ROUNDS)]
    return dict(enumerate(map(median, zip(*rounds, strict=True)), start=1))


def measure() -> list[Row]:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, text in PROGRAMS.items():
            (folder / name).write_text(f"#!/bin/bash\n{text}\n")
            (folder / name).chmod(0o755)
        os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
        for number in range(FILES):
            (folder / f"{number}.root").write_bytes((ROOT / "data_samples/ttbar_dilepton.root").read_bytes())
        with jobs(1, folder) as one, jobs(2, folder) as two:
            for executor in one, two:
                read(executor, folder, 4), cover(executor, 500)  # the workers import what they need
            reading = in_turn(partial(read, folder=folder, files=FILES), one, two)
            toys = in_turn(partial(cover, trials=TRIALS), one, two)
            tasks = rate(lambda: len(list(two.map(_busy, [TASK_SECONDS] * TASKS))))
    return [
        Row("Reading on two jobs", "events/s", reading[2], "one job", reading[1], ">= 1.8"),
        Row("Coverage from toys on two jobs", "experiments/s", toys[2], "one job", toys[1], ">= 1.8"),
        Row(
            f"{TASKS:,} tasks of 10 ms on two jobs",
            "s",
            TASKS / tasks,
            "no overhead",
            TASKS * TASK_SECONDS / 2,
            "<= 1.1",
        ),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", HepuqWarning)  # the files are copies
    show(measure())
