"""The options for a batch farm."""

from typing import Any, Literal

from pydantic import Field

from hepuq.core import Strict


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
