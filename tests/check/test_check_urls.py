"""Checking a folder of shards on a web server on loopback."""

import os

import pytest
from web_server import serving

import seqloader as sl
from seqloader.cli import main
from seqloader.demo import draw_parts

pytest.importorskip("aiohttp")


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        server.url += "/shards"
        yield server


@pytest.fixture
def shards(tmp_path):
    df = sl.build_manifest(draw_parts(tmp_path / "cad", classes=1, parts=3, angles=2, size=64))
    df.loc[0, "Wireframe"] = df["Model"][0]
    return sl.write_shards(df, tmp_path / "shards", shard_size=2)


def test_shards_at_a_url_give_the_report_of_their_folder(server, shards, tmp_path):
    remote, local = sl.check_manifest(server.url), sl.check_manifest(tmp_path / "shards")
    assert remote.to_dict() == local.to_dict() and remote.problems["row"].tolist() == [0]
    assert main(["check", server.url, "--html", str(tmp_path / "remote.html")]) == 1
    local.save(tmp_path / "local.html")
    assert (tmp_path / "remote.html").read_bytes() == (tmp_path / "local.html").read_bytes()


def test_cut_and_absent_shards_at_a_url_are_problems_of_their_rows(server, shards):
    os.truncate(shards[1], 100)
    os.remove(shards[2])
    problems = sl.check_manifest(server.url).problems.query("row > 0 and column == 'Model'")
    assert problems[["row", "kind"]].values.tolist() == [
        [2, "truncated"],
        [3, "truncated"],
        [4, "missing"],
        [5, "missing"],
    ]


def test_a_failing_server_is_no_bad_row(server, shards):
    server.failing = os.path.basename(shards[1])
    with pytest.raises(sl.StorageError, match="503"):
        sl.check_manifest(server.url)
