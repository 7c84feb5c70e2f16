import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from painted import contents, random_manifest
from processes import wait_until

import seqloader as sl
from seqloader.cli import main

pytestmark = pytest.mark.slow
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_shards_are_byte_identical_also_when_a_worker_is_killed(client, tmp_path):
    df = pd.concat([random_manifest(tmp_path, 30, size=(96, 96))] * 40)
    workers = client.run(os.getpid)
    with ThreadPoolExecutor(1) as background:
        packing = background.submit(
            sl.write_shards, df, tmp_path / "dask", size=200, shard_size=100, executor=client.get_executor()
        )
        wait_until(lambda: any(tmp_path.glob("dask/*/*/*.staged")))
        os.kill(next(iter(workers.values())), signal.SIGKILL)
        assert not packing.done()
        packing.result(300)
    sl.write_shards(df, tmp_path / "local", size=200, shard_size=100)
    assert contents(tmp_path / "dask") == contents(tmp_path / "local")


def test_commands_take_a_schedulers_address(client, tmp_path, capsys):
    df, manifest = random_manifest(tmp_path, 9), str(tmp_path / "rows.pkl")
    sl.save_manifest(df, manifest)
    on_cluster = ["--scheduler", client.scheduler.address]
    with distributed.get_task_stream(client) as tasks:
        assert main(["pack", manifest, "-o", str(tmp_path / "dask"), "--shard-size", "3", *on_cluster]) == 0
    assert len(tasks.data) == 3
    assert main(["pack", manifest, "-o", str(tmp_path / "local"), "--shard-size", "3"]) == 0
    assert contents(tmp_path / "dask") == contents(tmp_path / "local")

    os.remove(df.Model[4])
    assert main(["check", manifest, *on_cluster]) == 1
    assert "missing" in capsys.readouterr().out
    assert main(["pack", manifest, "-o", str(tmp_path / "dask"), *on_cluster]) == 2
    assert "Row 4, column 'Model'" in capsys.readouterr().err
