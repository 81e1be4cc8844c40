"""Choosing where tasks run: in this process, in a local pool or on a Dask cluster."""

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from threadpoolctl import threadpool_limits

from hepuq.core._dask import Dask
from hepuq.core._errors import InputError, require
from hepuq.core._files import PARTIAL
from hepuq.core._job_cluster import Cluster, job_cluster
from hepuq.core._jobs import Jobs
from hepuq.core._parallel import Executor, local_executor
from hepuq.core._progress import WithProgress


@contextmanager
def opened_executor(
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: Cluster | None = None,
    folder: Path | None = None,
    *,
    inputs: Sequence[str] = (),
) -> Iterator[Executor]:
    """An executor with progress bars. A scheduler's address takes precedence over a `cluster` section.

    Workers elsewhere must see the `folder` and the `inputs`, which are local paths.
    """
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        if scheduler is None and cluster is None:
            yield WithProgress(local := local_executor(workers), getattr(local, "workers", 1))
            return
        distributed = require("distributed", "dask")
        if folder:  # another machine may have a folder of its own at the same path, but not this one inside it
            inputs = [stack.enter_context(TemporaryDirectory(prefix=PARTIAL, dir=folder)), *inputs]
        if cluster and not scheduler:
            farm = stack.enter_context(job_cluster(cluster, folder))
            client = stack.enter_context(distributed.Client(farm, set_as_default=False))
            jobs = stack.enter_context(closing(Jobs(farm, cluster.kind, cluster.jobs)))
            advice = f"The jobs have {cluster.memory}: try `memory: {_doubled(cluster.memory)}` under `cluster`"
            yield WithProgress(Dask(client, inputs, advice, jobs.tend), cluster.jobs * cluster.cores)
            return
        check_address(str(scheduler))
        try:
            client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from error
        yield WithProgress(Dask(client, inputs), max(sum(client.nthreads().values()), 1))


def _doubled(memory: str) -> str:
    return f"{2 * require('dask.utils', 'dask').parse_bytes(memory) / 1e9:.3g} GB"


def check_address(scheduler: str) -> None:
    """Refuse a scheduler on the network that does not ask who connects, unless Dask's own settings accept that."""
    if scheduler.startswith(("tls://", "wss://", "inproc://")):
        return
    with suppress(ValueError):
        host = urlsplit(scheduler if "://" in scheduler else f"//{scheduler}").hostname or ""
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    if require("dask", "dask").config.get("distributed.comm.require-encryption") is not False:
        raise InputError(
            f"Anyone who can reach {scheduler} can run code as you. Give a tls:// address, as docs/scaling.md shows. "
            "For a network that is yours alone, set DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=False."
        )
