"""Pictures and shards on a web server on loopback, and the remedies that storage errors give."""

import os
import re

import pytest
from painted import epoch_numbers, painted_manifest
from web_server import serving

import seqloader as sl
from seqloader.storage.access import retrying

pytest.importorskip("aiohttp")


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.fixture
def served(server):
    return painted_manifest(server.folder, 2).replace(re.escape(str(server.folder)), server.url, regex=True)


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_server_is_retried_and_then_blamed(server, served, status):
    server.faults = [status] * 3
    assert sl.load_image(served.Model[1]).any()
    server.faults = [status] * 100
    with pytest.raises(sl.StorageError, match=f"in 3 tries: {status}"):
        list(sl.DataSequence(served, on_error="replace"))


@pytest.mark.parametrize(
    "status, error, words",
    [(404, sl.SampleError, "does not exist"), (403, sl.StorageError, "credentials"), (400, sl.StorageError, "the URL")],
)
def test_a_lasting_answer_is_not_retried(server, status, error, words):
    server.status_if_absent = status
    with pytest.raises(error, match=words):
        sl.load_image(f"{server.url}/a.png")
    assert server.requests == 2  # HEAD, then GET


def test_a_cache_notices_last_modified(server, served):
    keywords = {"mode": "val", "cache": server.folder / "cache"}
    assert epoch_numbers(sl.DataSequence(served[:1], **keywords)) == [0]
    first, second = sorted(server.folder.glob("*/model/*/*.png"))
    size = max(first.stat().st_size, second.stat().st_size)
    first.write_bytes(first.read_bytes().ljust(size, b"\0"))
    assert epoch_numbers(sl.DataSequence(served[:1], **keywords)) == [0]
    first.write_bytes(second.read_bytes().ljust(size, b"\0"))
    os.utime(first, (1e9, 1e9))
    assert epoch_numbers(sl.DataSequence(served[:1], **keywords)) == [1]


@pytest.mark.parametrize("status_if_absent", [404, 403])
def test_shards_open_without_listings_or_indexes(server, df, status_if_absent):
    server.status_if_absent = status_if_absent
    shards = sl.write_shards(df[:4], server.folder / "shards", shard_size=2, progress=False)
    for index in (server.folder / "shards").glob(f"{os.path.basename(shards[0])}?*"):
        index.unlink()
    assert epoch_numbers(sl.TFRecordSequence(f"{server.url}/shards", 2, "val")) == [0, 1, 2, 3]


def test_a_server_that_ignores_ranges_is_named(server, df):
    server.honours_ranges = False
    sl.write_shards(df[:4], server.folder / "shards", progress=False)
    with pytest.raises(sl.StorageError, match="ignores range requests"):
        list(sl.TFRecordSequence(f"{server.url}/shards", 2, on_error="replace"))


def test_googles_403_is_a_refusal():
    def as_gcsfs_does():
        raise OSError("Forbidden: b/parts/o\nThe caller has no access.")

    with pytest.raises(sl.StorageError, match=r"a.png: Forbidden.*credentials.*anon"):
        retrying(as_gcsfs_does, "read", "gs://parts/a.png")


@pytest.mark.parametrize(
    "name, remedy", [("1 5 " * 2000, "a path and not data"), ("loop.png", "Mend the link")], ids=["long", "loop"]
)
def test_a_bad_path_is_not_blamed_on_the_disk(tmp_path, name, remedy):
    (tmp_path / "loop.png").symlink_to("loop.png")
    with pytest.raises(sl.SeqloaderError, match=remedy) as caught:
        sl.load_image(tmp_path / name)
    assert len(str(caught.value)) < 400
