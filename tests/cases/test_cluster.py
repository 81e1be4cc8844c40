"""Who can reach a run's scheduler. Everything here listens on 127.0.0.1."""

import re
import urllib.error
import urllib.request
from pathlib import Path

import dask
import pytest
from distributed import Client, Security

from hepuq import InputError
from hepuq.core import Cluster
from hepuq.core._cluster import check_address
from hepuq.core._job_cluster import job_cluster

LOCAL = {"scheduler_options": {"host": "127.0.0.1"}}


@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
def test_a_cluster_section_admits_only_its_own_key_and_serves_no_page(tmp_path, kind):
    with job_cluster(Cluster(kind=kind, options=LOCAL), tmp_path) as cluster:
        address, server, script = cluster.scheduler_address, cluster.scheduler.http_server, cluster.job_script()
        assert address.startswith("tls://127.0.0.1:")
        with Client(cluster, set_as_default=False) as client:
            assert client.scheduler_info()["address"] == address
        stranger = Security.temporary()
        stranger.tls_ca_file = cluster.security.tls_ca_file
        with pytest.raises(OSError, match=r"SSL|Timed out|Stream is closed|ConnectionReset"):
            Client(address, security=stranger, timeout=0.3, set_as_default=False)
        assert server.address == "127.0.0.1"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="404") as missing:
            direct.open(f"http://127.0.0.1:{server.port}/json/identity.json")
        missing.value.close()
        assert "--no-dashboard --dashboard-address 127.0.0.1:0" in script
        key = Path(re.search(r"--tls-key ([^\s'\"]+)", script)[1])
        assert key.stat().st_mode & 0o077 == 0
    assert not key.exists()


def test_a_config_can_do_without_tls(tmp_path):
    with job_cluster(Cluster(kind="slurm", options=LOCAL | {"security": False}), tmp_path) as cluster:
        assert cluster.scheduler_address.startswith("tcp://127.0.0.1:")


def test_the_text_of_an_address_says_whether_it_is_safe():
    for address in ("tls://HOST:8786", "tcp://127.0.0.1:8786", "localhost:8786", "tcp://[::1]:8786"):
        check_address(address)
    for address in ("tcp://HOST:8786", "HOST:8786"):
        with pytest.raises(InputError, match="tls://"):
            check_address(address)
        with dask.config.set({"distributed.comm.require-encryption": False}):
            check_address(address)
