"""Tasks on the workers of a Dask scheduler."""

import functools
import math
import pickle
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from hepuq.core._errors import require
from hepuq.core._files import PARTIAL
from hepuq.core._parallel import Result, Task, reissued, with_notes
from hepuq.core._software import library_versions, source_hash

BATCHES_AHEAD = 4  # per worker; this bounds the results that wait in memory
BATCH_SECONDS = 2.0  # short tasks travel together, so that the scheduler's few milliseconds for each do not count
MOST_IN_A_BATCH = 256
_TICK = 1.0  # seconds between looks at the workers
_ONE_AT_A_TIME = threading.Lock()  # the random state of torch and the style of matplotlib are shared by a process


class Dask:
    """Runs tasks on the workers of a client, once each has shown that it has this software and sees the `shared` paths.

    `tend` is called with the names of the workers for as long as results are awaited. `advice` says how to get memory.
    """

    def __init__(
        self,
        client: Any,
        shared: Sequence[str] = (),
        advice: str = "Give the workers more",
        tend: Callable[[Collection[str]], None] | None = None,
    ) -> None:
        self._client, self._advice, self._tend = client, advice, tend
        self._needs = _Needs(tuple(library_versions().items()), tuple(shared))
        self._distributed = require("distributed", "dask")
        self._threads, self._looked, self._checked = 0, -math.inf, False

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str = "") -> Iterator[Result]:
        running: deque[tuple[range, futures.Future[Any]]] = deque()
        sent, size = 0, 1
        while sent < len(tasks) or running:
            self._look()
            while sent < len(tasks) and len(running) < BATCHES_AHEAD * self._threads:
                share = math.ceil((len(tasks) - sent) / (BATCHES_AHEAD * self._threads))
                places = range(sent, sent := sent + min(size, share))
                running.append((places, self._submit(function, [tasks[place] for place in places])))
            if not running:
                time.sleep(_TICK)
            elif futures.wait([running[0][1]], _TICK).done:
                places, future = running.popleft()
                try:
                    outcomes, seconds = future.result()
                    size = max(1, min(int(BATCH_SECONDS * len(places) / (seconds + 1e-6)), 2 * size, MOST_IN_A_BATCH))
                except self._distributed.KilledWorker:
                    if len(tasks) == 1:
                        raise self._fatal(tasks, 0, label) from None
                    # Dask blames every task that a dying worker held. One that runs alone can only blame itself.
                    for _, other in running:
                        self._wait(other)
                    outcomes = [self._alone(function, tasks, place, label) for place in places]
                yield from map(reissued, outcomes)

    def _submit(self, function: Callable[[Any], Any], tasks: Sequence[Any], **options: Any) -> futures.Future[Any]:
        batch = self._distributed.protocol.pickle.dumps(functools.partial(_run_batch, self._needs, function, tasks))
        fetched: futures.Future[Any] = futures.Future()
        remote = self._client.submit(_entry(), source_hash(), batch, pure=False, **options)
        remote.add_done_callback(functools.partial(_fetch, fetched))
        return fetched

    def _alone(self, function: Callable[[Task], Any], tasks: Sequence[Task], place: int, label: str) -> Any:
        try:
            return self._wait(self._submit(function, [tasks[place]])).result()[0][0]
        except self._distributed.KilledWorker:
            raise self._fatal(tasks, place, label) from None

    def _fatal(self, tasks: Sequence[object], place: int, label: str) -> OSError:
        task = tasks[place]
        details = [label, f"{task!s:.300}" if type(task).__str__ is not object.__str__ else ""]
        return OSError(
            f"Task {place + 1} of {len(tasks)} ({': '.join(filter(None, details)) or 'unnamed'}) ends every worker "
            f"that runs it, most often for lack of memory. {self._advice}. If it takes longer than a job may run, ask "
            "for more time. Finished work is kept."
        )

    def _wait(self, future: futures.Future[Any]) -> futures.Future[Any]:
        while not futures.wait([future], _TICK).done:
            self._look()
        return future

    def _look(self) -> None:
        if time.monotonic() - self._looked < _TICK:
            return
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        if self._tend:
            self._tend([str(worker["name"]) for worker in workers.values()])
        elif not workers and (self._threads or self._looked == -math.inf):
            print("Waiting for a worker to join the scheduler.", file=sys.stderr)
        self._threads, self._looked = sum(worker["nthreads"] for worker in workers.values()), time.monotonic()
        if workers and not self._checked:
            self._checked = True
            for probe in [self._submit(id, [], workers=[each], allow_other_workers=True) for each in workers]:
                self._wait(probe).result()


def _fetch(fetched: futures.Future[Any], remote: Any) -> None:
    """Bring a result home at once. Dask must then forget it, or it would run the task again when that worker dies."""
    try:
        fetched.set_result(remote.result())
    except BaseException as error:
        fetched.set_exception(error)
    finally:
        remote.release()


@functools.cache
def _entry() -> Callable[[str, bytes], Any]:
    """A local function travels as its code, so that it runs also where hepuq is missing or another."""

    def hepuq_task(source: str, batch: bytes) -> Any:
        try:
            from hepuq.core._software import source_hash as own_source
        except ImportError:
            own_source = str  # type: ignore[assignment]
        if own_source() != source:
            raise OSError(
                f"The worker on {socket.gethostname()} has another version of hepuq than this run, or none. It uses "
                f"{sys.executable}. Start the workers in the environment of this run."
            )
        from hepuq.core._garbage import collect_seldom

        collect_seldom()
        return pickle.loads(batch)()

    return hepuq_task


@dataclass(frozen=True)
class _Needs:
    versions: tuple[tuple[str, str], ...]
    paths: tuple[str, ...]


@functools.cache
def _require(needs: _Needs) -> None:
    worker = f"The worker on {socket.gethostname()}"
    for name, version in needs.versions:
        own = library_versions().get(name, version)  # a library that it lacks fails loudly, if it is needed at all
        parts = 2 if name == "python" else None
        if own.split(".")[:parts] != version.split(".")[:parts]:
            raise OSError(
                f"{worker} has {name} {own}, and this run has {version}, so their numbers may differ. Start the "
                "workers in the environment of this run."
            )
    for path in (Path(path) for path in needs.paths):
        if not path.exists():
            raise OSError(
                f"{worker} does not see {path.parent if path.name.startswith(PARTIAL) else path}. Keep the inputs and "
                "the output folder on a file system that the workers share, or give URLs for the inputs."
            )


def _run_batch(needs: _Needs, function: Callable[[Any], Any], tasks: Sequence[Any]) -> tuple[list[Any], float]:
    _require(needs)
    with _ONE_AT_A_TIME, threadpool_limits(1):
        start = time.monotonic()
        return [with_notes(function, task) for task in tasks], time.monotonic() - start
