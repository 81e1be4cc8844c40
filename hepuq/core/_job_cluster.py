"""The settings of batch jobs, and the scheduler that dask-jobqueue starts from them."""

import os
import re
import shlex
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pydantic import Field

from hepuq.core._errors import InputError, require
from hepuq.core._files import PARTIAL
from hepuq.core._schema import Strict

# Dask always starts an HTTP server, which has no authentication.
_LOOPBACK = "127.0.0.1:0"
# Dask would have every freed array handed back to the system, which doubles the time of reconstruction and scoring.
_MALLOC = "export MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456"
# Which compiled routines the libraries choose, and so their last digits. HTCondor passes on no variables by itself.
_ARITHMETIC = re.compile(
    "OPENBLAS_(CORETYPE|L2_SIZE)|MKL_(CBWR|ENABLE_INSTRUCTIONS)|(NPY_(EN|DIS)ABLE|NUMBA)_CPU_(FEATURES|NAME)"
    "|ATEN_CPU_CAPABILITY|(ONEDNN|DNNL)_MAX_CPU_ISA"
)
# `Dask.map` tries a task again by itself, and a worker inside compiled code can be silent for long.
_SCHEDULER = {"distributed.scheduler.allowed-failures": 1, "distributed.scheduler.worker-ttl": "2 hours"}
# Dask watches each of its processes up to 100 times a second, for a dashboard. That takes a tenth of a core.
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}


class Cluster(Strict):
    """Batch jobs that a run starts through dask-jobqueue, and ends when it is done."""

    kind: Literal["htcondor", "slurm"]
    """The batch system."""
    jobs: int = Field(10, ge=1, le=10_000)
    """The number of jobs. One that the farm kills is replaced."""
    cores: int = Field(1, ge=1, le=1024)
    """Cores per job. Each runs one worker."""
    memory: str = "4 GB"
    """Memory per job."""
    options: dict[str, Any] = {}
    """Further arguments of `HTCondorCluster` or `SLURMCluster`, such as `queue`, `walltime` or `disk`. Connections
    use TLS with a key made for the run, unless this says `security: false`."""


@contextmanager
def job_cluster(cluster: Cluster, folder: Path | None) -> Iterator[Any]:
    """A scheduler and jobs that talk through TLS, with a key made for this run, and serve no pages to the network."""
    kind, settings = _cluster_class(cluster.kind), require("dask", "dask").config
    options = _with_defaults(cluster)
    with ExitStack() as stack:
        if "log_directory" not in options:
            scratch = partial(TemporaryDirectory, prefix=PARTIAL, dir=Path.cwd(), ignore_cleanup_errors=True)
            options["log_directory"] = str(folder / "logs") if folder else stack.enter_context(scratch())
        stack.enter_context(settings.set(_SCHEDULER | _UNWATCHED))
        if options["security"] is True:
            shared = options.get("shared_temp_directory") or folder or "."
            options["security"] = stack.enter_context(_new_key(Path(os.path.expandvars(str(shared))).expanduser()))
        options["security"] = options["security"] or None  # dask-jobqueue takes False for a request for TLS
        try:
            site = settings.get(f"jobqueue.{cluster.kind}")
            scheduler = dict(options.get("scheduler_options", site["scheduler-options"]))
            if not scheduler.get("dashboard_address"):
                scheduler |= {"dashboard": False, "dashboard_address": _LOOPBACK}
                stack.enter_context(settings.set({"distributed.scheduler.http.routes": []}))
            started = kind(**options | _job_script(options, site) | {"scheduler_options": scheduler})
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"dask-jobqueue refuses these settings: {error}", ("cluster",)) from error
        yield stack.enter_context(started)


def _cluster_class(kind: str) -> Any:
    on_interrupt = signal.getsignal(signal.SIGINT)
    jobqueue = require("dask_jobqueue", "dask")
    if signal.getsignal(signal.SIGINT) != on_interrupt:  # importing it makes Ctrl-C a silent exit with status 0
        signal.signal(signal.SIGINT, on_interrupt)
    return jobqueue.SLURMCluster if kind == "slurm" else jobqueue.HTCondorCluster


def _with_defaults(cluster: Cluster) -> dict[str, Any]:
    defaults = {"cores": cluster.cores, "processes": cluster.cores, "memory": cluster.memory, "security": True}
    defaults["silence_logs"] = "critical"  # `Jobs` and `Dask` say what went wrong
    if cluster.kind == "htcondor":
        defaults["disk"] = "1 GB"
    return {**defaults, **cluster.options}


def _job_script(options: dict[str, Any], site: dict[str, Any]) -> dict[str, list[str]]:
    """hepuq's lines and arguments, and then those of the config or of the `site`'s Dask settings."""
    given = options.get("worker_extra_args") or site["worker-extra-args"]
    before = options.get("job_script_prologue") or options.get("env_extra") or site["job-script-prologue"] or []
    variables = {f"DASK_{key.upper().replace('.', '__').replace('-', '_')}": value for key, value in _UNWATCHED.items()}
    variables |= {key: value for key, value in os.environ.items() if _ARITHMETIC.fullmatch(key)}
    exports = [f"export {key}={shlex.quote(str(value))}" for key, value in variables.items()]
    # Dask counts the pages of a memory map as used, and would kill the worker. The batch system knows better.
    workers = ["--no-dashboard", "--dashboard-address", _LOOPBACK, "--memory-limit", "0", *given]
    return {"worker_extra_args": workers, "job_script_prologue": [_MALLOC, *exports, *before]}


@contextmanager
def _new_key(shared: Path) -> Iterator[Any]:
    """Dask's `Security` with a self-signed key, in a folder that the jobs see and other users do not."""
    require("cryptography", "dask")
    security = require("distributed", "dask").Security
    with TemporaryDirectory(prefix=PARTIAL, dir=shared.absolute(), ignore_cleanup_errors=True) as folder:
        if re.search(r"[^\w@%+=:,./-]", folder):
            raise InputError(
                f"The key for the jobs would lie in {shared.absolute()}, and dask-jobqueue cannot pass on a path with "
                "spaces or such signs. Name another folder with `options: {shared_temp_directory: PATH}`.",
                ("cluster",),
            )
        made, key, certificate = security.temporary(), Path(folder, "key.pem"), Path(folder, "certificate.pem")
        key.touch(mode=0o600)
        key.write_text(made.tls_worker_key, encoding="ascii")
        certificate.write_text(made.tls_worker_cert, encoding="ascii")
        files = {"key": str(key), "cert": str(certificate)}
        roles = {f"tls_{role}_{part}": files[part] for role in ("client", "scheduler", "worker") for part in files}
        yield security(require_encryption=True, tls_ca_file=str(certificate), **roles)
