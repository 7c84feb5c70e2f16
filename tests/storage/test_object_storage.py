"""Folders, manifests, images and shards on a real S3 server on loopback."""

import logging
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from faulty_proxy import FaultyProxy
from painted import assert_same, epoch_numbers, painted_manifest
from processes import free_port, is_listening, running, wait_until

import seqloader as sl
from seqloader import storage
from seqloader.tfrecord.metadata import INDEX_SUFFIX

pytestmark = pytest.mark.slow
fsspec = pytest.importorskip("fsspec")
s3fs = pytest.importorskip("s3fs")
pytest.importorskip("moto")

KEY, SECRET = "AKIDTESTONLY", "not-a-real-secret"


@pytest.fixture(scope="module")
def server():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_until(lambda: is_listening(port))
        yield port


@pytest.fixture
def proxy(server, monkeypatch):
    with FaultyProxy(server) as proxy:
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            # The client's own retries would hide seqloader's, and take minutes.
            "AWS_MAX_ATTEMPTS": "1",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        yield proxy


@pytest.fixture
def bucket(proxy):
    name = f"test-{uuid.uuid4().hex}"
    s3fs.S3FileSystem().mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr("seqloader.storage.access._REMOTE_PAUSES", (0.01, 0.02))


def names_in(folder):
    return s3fs.S3FileSystem(use_listings_cache=False).find(folder)


def test_the_whole_path_in_a_bucket(bucket, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    painted_manifest(tmp_path / "cad", 12)
    local = sl.build_manifest(tmp_path / "cad")
    s3fs.S3FileSystem().put(str(tmp_path / "cad"), f"{bucket}/cad", recursive=True)

    df = sl.build_manifest(f"{bucket}/cad")
    for name, relative in [("rows.pkl", False), ("rows.csv", True), ("rows.parquet", False)]:
        sl.save_manifest(df, f"{bucket}/{name}", relative=relative)
        pd.testing.assert_frame_equal(sl.load_manifest(f"{bucket}/{name}"), df)
    assert "missing" not in set(sl.check_manifest(df).problems.kind)
    sl.write_shards(df, f"{bucket}/shards", shard_size=5)

    expected = list(sl.DataSequence(local, 5, seed=0))
    assert_same(list(sl.DataSequence(df, 5, seed=0)), expected)
    assert_same(list(sl.DataSequence(df, 5, seed=0, cache="memory")), expected)
    for place in ("shards", "shards/*.tfrecord"):
        assert_same(list(sl.TFRecordSequence(f"{bucket}/{place}", 5, seed=0)), expected)
    stored = b"".join(s3fs.S3FileSystem().cat(names_in(bucket)).values()).decode("latin-1")
    assert not any(secret in stored + caplog.text for secret in (KEY, SECRET))


def test_another_writers_shards_are_indexed_without_writing_to_the_bucket(bucket, real_data):
    s3fs.S3FileSystem().put(str(real_data / "tfrecords" / "pose_env_test_data.tfrecord"), f"{bucket}/pose")
    keywords = {"inputs": sl.Image("state/image"), "targets": sl.Values("pose")}
    assert [len(poses) for _, poses in sl.TFRecordSequence(bucket, 64, **keywords)] == [64, 36]
    assert len(names_in(bucket)) == 1


def test_records_are_read_concurrently_and_with_a_cache_only_once(bucket, proxy, df, tmp_path):
    sl.write_shards(df, bucket, shard_size=20)
    sequence = sl.TFRecordSequence(bucket, 16, cache=tmp_path)
    proxy.delay = 0.2
    assert sorted(epoch_numbers(sequence)) == list(range(48))
    assert proxy.most_at_once > 12
    requests = proxy.requests
    sequence.on_epoch_end()
    assert sorted(epoch_numbers(sequence)) == list(range(48))
    assert proxy.requests == requests


def signatures_in_an_epoch(sequence, proxy):
    """For each request that the epoch makes, the signature in its URL, or nothing if the ordinary client made it."""
    proxy.request_lines.clear()
    assert epoch_numbers(sequence) == list(range(48))
    return [line.partition("X-Amz-Signature=")[2][:64] for line in proxy.request_lines]


def test_records_come_through_signed_urls_that_no_log_shows(bucket, proxy, df, caplog):
    sl.write_shards(df, bucket, shard_size=20)
    sequence = sl.TFRecordSequence(bucket, 16, "val")
    caplog.set_level(logging.DEBUG, "urllib3")
    signatures = signatures_in_an_epoch(sequence, proxy)
    assert len(signatures) >= 48 and all(signatures)
    assert not any(secret in caplog.text for secret in (KEY, *signatures))


def test_behind_a_proxy_the_ordinary_client_reads_the_records(bucket, proxy, df, monkeypatch):
    sl.write_shards(df, bucket)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
    signatures = signatures_in_an_epoch(sl.TFRecordSequence(bucket, 16, "val"), proxy)
    assert len(signatures) >= 48 and not any(signatures)


def test_readers_share_their_connections_until_the_last_one_closes(bucket, proxy):
    def connections():
        return sum(bool(link.raddr) and link.raddr.port == proxy.port for link in psutil.Process().net_connections())

    storage.write_bytes(f"{bucket}/digits", b"0123456789")
    readers = [storage.RangeReader() for _ in range(16)]
    before = connections()
    assert [reader.read(f"{bucket}/digits", 2, 3) for reader in readers] == [b"234"] * 16
    assert connections() == before + 1
    for reader in readers:
        reader.close()
    assert connections() == before


@pytest.mark.parametrize("fault", ["drop", "cut", "500", "503"])
def test_passing_faults_are_retried(bucket, proxy, df, fault):
    proxy.faults = [None, fault] * 4
    sl.write_shards(df, bucket, shard_size=30)
    proxy.faults = [fault, None] * 2
    sequence = sl.TFRecordSequence(bucket, 16, "val")
    proxy.faults = [fault, None, None] * 8
    assert epoch_numbers(sequence) == list(range(48))
    assert not proxy.faults


def test_a_server_restart_is_waited_out(bucket, proxy, df):
    sl.write_shards(df, bucket)
    sequence = sl.TFRecordSequence(bucket, 4, "val")
    sequence[0]
    proxy.stop()
    restart = threading.Timer(2, proxy.start)
    restart.start()
    assert epoch_numbers(sequence) == list(range(48))
    restart.join()


@pytest.mark.parametrize("fault", ["drop", "503", "403"])
def test_a_lasting_fault_blames_the_storage_and_replaces_nothing(bucket, proxy, df, short_pauses, fault):
    sl.write_shards(df, bucket)
    sequence = sl.TFRecordSequence(bucket, 4, on_error="replace")
    proxy.faults = [fault] * 10_000
    with pytest.raises(sl.StorageError, match=f"Row .*failed to read {bucket}/shard-") as caught:
        list(sequence)
    assert sequence.replaced.empty
    assert SECRET not in str(caught.value) and KEY not in str(caught.value)
    with pytest.raises(sl.StorageError):
        sl.TFRecordSequence(bucket)


@pytest.mark.parametrize("good_requests", [3, 9, 15])
def test_a_set_appears_whole_or_not_at_all(bucket, proxy, df, short_pauses, good_requests):
    sl.write_shards(df[:5], bucket)
    proxy.faults = [None] * good_requests + ["drop"] * 10_000
    with pytest.raises(sl.StorageError):
        sl.write_shards(df, bucket, shard_size=16, overwrite=True)
    proxy.faults = []
    for place in (bucket, f"{bucket}/*.tfrecord"):
        assert epoch_numbers(sl.TFRecordSequence(place, mode="val")) == list(range(5))
    sl.write_shards(df, bucket, shard_size=16, overwrite=True)
    assert len(names_in(bucket)) == 7


def test_a_login_in_a_url_reaches_no_file_and_no_message(df, tmp_path):
    df.loc[3, "Model"] = f"memory://{KEY}:{SECRET}@bucket/a.png"
    for action in (
        lambda: sl.write_shards(df, tmp_path),
        lambda: sl.save_manifest(df, tmp_path / "rows.csv"),
        lambda: list(sl.DataSequence(df)),
    ):
        with pytest.raises(sl.SeqloaderError) as caught:
            action()
        assert SECRET not in f"{caught.value} {caught.value!r} {vars(caught.value)}"
    assert not os.listdir(tmp_path)


def test_all_threads_share_one_client(bucket):
    s3fs.S3FileSystem.clear_instance_cache()
    with ThreadPoolExecutor(8) as threads:
        assert not any(threads.map(storage.is_file, [f"{bucket}/{number}" for number in range(16)]))
    assert len(s3fs.S3FileSystem._cache) == 1


def test_a_public_bucket_names_anon_and_opens_with_it(bucket, df, monkeypatch):
    sl.write_shards(df[:4], f"{bucket}/shards")
    for name in names_in(bucket):
        s3fs.S3FileSystem().chmod(name, "public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.raises(sl.StorageError, match=r"shards: Unable to locate credentials.*FSSPEC_S3_ANON=true"):
        sl.TFRecordSequence(f"{bucket}/shards")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": "true"})  # What that variable gives at import.
    assert epoch_numbers(sl.TFRecordSequence(f"{bucket}/shards", 4, "val")) == [0, 1, 2, 3]


def test_a_bucket_that_forbids_listing_opens(bucket, proxy, df):
    shard, *_ = sl.write_shards(df[:4], f"{bucket}/shards")
    storage.remove(shard + INDEX_SUFFIX)
    proxy.allows_listing = False
    assert epoch_numbers(sl.TFRecordSequence(f"{bucket}/shards", 4, "val")) == [0, 1, 2, 3]
    with pytest.raises(sl.StorageError, match=r"a\.png: .*credentials, and that the file exists"):
        sl.load_image(f"{bucket}/a.png")
