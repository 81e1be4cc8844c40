"""Choosing where tasks run: in this process, in a local pool or on a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from hepuq._errors import InputError, require
from hepuq._parallel import Executor, Result, Task, local_executor, reissued, with_warnings
from hepuq.workflow._progress import WithProgress
from hepuq.workflow.config._cluster import Cluster

TASKS_AHEAD = 4  # per worker; this bounds the results that wait in memory
_ONE_AT_A_TIME = threading.Lock()  # the random state of torch and the style of matplotlib are shared by a process


@contextmanager
def opened_executor(
    workers: int | None = None, scheduler: str | None = None, cluster: Cluster | None = None, logs: Path | None = None
) -> Iterator[Executor]:
    """An executor with progress bars. A scheduler's address takes precedence over a `cluster` section."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        if scheduler is None and cluster is None:
            yield WithProgress(local_executor(workers))
            return
        distributed = require("distributed", "dask")
        target: Any = scheduler
        if scheduler is None and cluster is not None:
            target = stack.enter_context(job_cluster(cluster, logs))
            target.adapt(minimum_jobs=cluster.jobs, maximum_jobs=cluster.jobs)
        try:
            client = stack.enter_context(distributed.Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from error
        yield WithProgress(Dask(client))


def job_cluster(cluster: Cluster, logs: Path | None) -> Any:
    jobqueue = require("dask_jobqueue", "dask")
    kind = jobqueue.SLURMCluster if cluster.kind == "slurm" else jobqueue.HTCondorCluster
    defaults = {"cores": cluster.cores, "processes": cluster.cores, "memory": cluster.memory}
    if cluster.kind == "htcondor":
        defaults["disk"] = "1 GB"
    try:
        return kind(**{**defaults, "log_directory": logs and str(logs), **cluster.options})
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"dask-jobqueue refuses these settings: {error}", ("cluster",)) from error


@dataclass(frozen=True)
class Dask:
    """Runs tasks on the workers of a Dask client. Dask runs the tasks of a lost worker again."""

    client: Any

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str = "") -> Iterator[Result]:
        waiting = iter(tasks)
        running: deque[Any] = deque()
        for _ in tasks:
            room = TASKS_AHEAD * max(sum(self.client.nthreads().values()), 1) - len(running)
            for task in islice(waiting, max(room, 0)):
                running.append(self.client.submit(_Call(function, task), pure=False))
            yield reissued(running.popleft().result())


class _Call:
    """A task as one opaque object: Dask would otherwise take its dataclasses and containers apart."""

    def __init__(self, function: Callable[[Any], Any], task: Any) -> None:
        self.function, self.task = function, task

    def __call__(self) -> tuple[Any, list[str]]:
        with _ONE_AT_A_TIME, threadpool_limits(1):
            return with_warnings(self.function, self.task)
