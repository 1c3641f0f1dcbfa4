import os
import shutil
import subprocess
import sys

import geopandas
import numpy as np
import pytest
from distributed import LocalCluster

import stream_cssl
from stream_cssl import UserError
from stream_cssl.daemon.role import RoleContext
from tests.support.feeds import Feed, digital_numbers
from tests.support.servers import free_port


def test_torchrun_trains_what_one_process_trains(trained, tmp_path):
    trained.add()
    trained.add()
    trained.configure(train={"steps": 2})
    trained.ingest()
    alone = Feed(tmp_path / "alone")
    alone.configure(train={"steps": 2})
    shutil.copytree(trained.state.root, alone.state.root)
    alone.learn()
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    learner = ["-m", "stream_cssl", "run", trained.config_file, "--role", "learn", "--until-idle"]
    result = subprocess.run(
        [*launcher, f"--master-port={free_port()}", *learner],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "rank 1: task 4" in result.stderr
    assert trained.status["serving"] == "v0004"
    assert trained.card("v0003")["losses"] == pytest.approx(alone.card("v0003")["losses"], rel=0.02)


def test_a_dask_cluster_ingests_and_embeds_as_this_machine_does(trained, tmp_path):
    remote = Feed(tmp_path / "remote")
    remote.add()
    remote.add()
    remote.add("two bands", digital_numbers(0)[:2])
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        remote.run("ingest", RoleContext(until_idle=True, cluster=address))
        np.testing.assert_array_equal(remote.buffer[:], trained.buffer[:])
        assert list(remote.reasons) == ["two bands"]
        assert cluster.scheduler.n_tasks == 3

        wanted = stream_cssl.load_encoder(trained.state.encoders / "v0002")(trained.buffer[:])
        for inputs in ("sources", "buffer"):
            jobs = cluster.scheduler.n_tasks
            stream_cssl.embed(trained.config_file, inputs, tmp_path / "out.parquet", cluster=address)
            rows = geopandas.read_parquet(tmp_path / "out.parquet")
            np.testing.assert_allclose(np.stack(rows.embedding), wanted, atol=1e-4)
            assert cluster.scheduler.n_tasks > jobs


def test_a_missing_scheduler_is_named(trained, monkeypatch):
    monkeypatch.setattr("stream_cssl.cluster._PATIENCE_SECONDS", 0.2)
    with pytest.raises(UserError, match="no Dask scheduler answers"):
        trained.run("ingest", RoleContext(until_idle=True, cluster=f"tcp://127.0.0.1:{free_port()}"))
