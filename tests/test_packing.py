"""Packing: what a column means, a folder that holds a set already, and a Dask cluster."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from painted import contents, random_manifest
from processes import wait_until

import seqloader as sl
from seqloader.cli import main

IDS = np.repeat([0, 1, 2], 16 * 48).reshape(48, 48).astype("uint8")
DF = pd.DataFrame({"Photo": [np.full((48, 48, 3), 90, "uint8")], "Ids": [IDS], "Other": [IDS]})
PHOTO, AS_IMAGE = sl.Image("Photo"), sl.Image("Ids", "grayscale")


def test_a_mask_is_refused_as_an_image_target(tmp_path):
    with pytest.raises(sl.ConfigError, match=r"Mask\('Ids'\)"):
        sl.write_shards(DF, tmp_path, fields=(PHOTO, AS_IMAGE))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "fields",
    [(AS_IMAGE, PHOTO), (PHOTO, AS_IMAGE, sl.Mask("Other")), ((PHOTO, AS_IMAGE),), {"inputs": (PHOTO, AS_IMAGE)}],
)
def test_a_map_of_ids_may_be_one_of_the_inputs(tmp_path, fields):
    sl.write_shards(DF, tmp_path, fields=fields)
    packed = sl.TFRecordSequence(tmp_path, inputs=AS_IMAGE, targets=PHOTO)[0][0]
    np.testing.assert_allclose(packed[0, ..., 0], IDS / 255, atol=1e-6)


def test_every_shard_reads_a_mask_by_the_whole_column(tmp_path):
    void = np.where(IDS == 0, 0, 255).astype("uint8")  # Alone, it would be a mask of 0 and white.
    df = pd.concat([DF, DF]).assign(Ids=[IDS, void])
    sl.write_shards(df, tmp_path, fields=(PHOTO, sl.Mask("Ids")), shard_size=1)
    keywords = {"mode": "val", "inputs": PHOTO, "targets": sl.Mask("Ids")}
    np.testing.assert_array_equal(sl.TFRecordSequence(tmp_path, **keywords)[0][1][..., 0], [IDS, void])


@pytest.mark.parametrize("other", [slice(4, 8), slice(0, 3), slice(0, 5)], ids=["others", "fewer", "more"])
def test_other_rows_need_overwrite(df, tmp_path, other):
    sl.write_shards(df[:4], tmp_path)
    before = contents(tmp_path)
    with pytest.raises(sl.ConfigError, match=r"set of 4 rows.*overwrite=True"):
        sl.write_shards(df[other], tmp_path)
    assert contents(tmp_path) == before
    sl.write_shards(df[other], tmp_path, overwrite=True)
    assert sl.TFRecordSequence(tmp_path).df["Model"].tolist() == df["Model"][other].tolist()


def test_the_same_rows_need_none_in_any_order_or_size_or_after_damage(df, tmp_path):
    (shard,) = sl.write_shards(df[:4], tmp_path)
    open(shard, "wb").close()
    sl.write_shards(df[3::-1].assign(Extra=1), tmp_path, size=2)
    assert sl.TFRecordSequence(tmp_path)[0][0].shape == (4, 2, 2, 3)


def test_pictures_in_cells_are_known_by_their_content(tmp_path):
    def pack(level):
        cells = pd.DataFrame({"Model": [np.full((2, 2, 3), level, "uint8")]})
        sl.write_shards(cells, tmp_path, fields=sl.Image("Model"))

    pack(1)
    pack(1)
    with pytest.raises(sl.ConfigError, match="overwrite=True"):
        pack(2)


def test_a_set_that_cannot_be_read_needs_overwrite(df, tmp_path):
    sl.write_shards(df[:4], tmp_path)
    (tmp_path / "seqloader.json").write_text("{")
    with pytest.raises(sl.ConfigError, match=r"is damaged.*overwrite=True"):
        sl.write_shards(df[4:8], tmp_path)
    sl.write_shards(df[4:8], tmp_path, overwrite=True)
    assert len(contents(tmp_path)) == 3


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.slow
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


@pytest.mark.slow
def test_commands_take_a_schedulers_address(client, tmp_path, capsys):
    df, manifest = random_manifest(tmp_path, 9), str(tmp_path / "rows.pkl")
    sl.save_manifest(df, manifest)
    on_cluster = ["--scheduler", client.scheduler.address]
    with pytest.importorskip("distributed").get_task_stream(client) as tasks:
        assert main(["pack", manifest, "-o", str(tmp_path / "dask"), "--shard-size", "3", *on_cluster]) == 0
    assert len(tasks.data) == 3
    assert main(["pack", manifest, "-o", str(tmp_path / "local"), "--shard-size", "3"]) == 0
    assert contents(tmp_path / "dask") == contents(tmp_path / "local")

    os.remove(df.Model[4])
    assert main(["check", manifest, *on_cluster]) == 1
    assert "missing" in capsys.readouterr().out
    assert main(["pack", manifest, "-o", str(tmp_path / "dask"), *on_cluster]) == 2
    assert "Row 4, column 'Model'" in capsys.readouterr().err
