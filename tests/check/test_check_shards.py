"""Checking, measuring and showing a folder of shards, with the files that were packed gone."""

import json
import os
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from painted import save
from PIL import Image

import seqloader as sl
from seqloader.cli import main
from seqloader.demo import draw_parts

FIELDS = [sl.Image("Photo"), sl.Mask("Truth", ids={0: 0, 128: 1, 255: 2})]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def df(tmp_path):
    rng = np.random.default_rng(0)
    rows = []
    for row in range(6):
        mask = np.zeros((12, 16), np.uint8)
        mask[: row + 1], mask[-1] = 128, 255
        photo = rng.integers(0, 256, (12, 16, 3), np.uint8)
        rows.append((save(tmp_path / f"files/{row}.png", photo), save(tmp_path / f"files/{row}-mask.png", mask)))
    return pd.DataFrame(rows, columns=["Photo", "Truth"])


def rows_and_kinds(report):
    return sorted(set(report.problems[["row", "kind"]].itertuples(index=False, name=None)))


def flip_last_record(shard):
    with open(shard, "r+b") as file:
        file.seek(-40, os.SEEK_END)
        byte = file.read(1)[0]
        file.seek(-40, os.SEEK_END)
        file.write(bytes([byte ^ 255]))


@pytest.mark.parametrize("codec", ["zstd", "original"])
def test_statistics_equal_those_of_the_files(df, codec):
    expected = sl.manifest_stats(df, columns=FIELDS)
    sl.write_shards(df, "shards", fields=FIELDS, codec=codec, shard_size=4)
    shutil.rmtree("files")
    for columns in (None, ["Photo", "Truth"], FIELDS):
        stats = sl.manifest_stats("shards", columns=columns)
        assert stats.ids["id"].tolist() == [0, 1, 2]
        pd.testing.assert_frame_equal(stats.ids, expected.ids)
        pd.testing.assert_frame_equal(stats.sizes, expected.sizes)
        pd.testing.assert_frame_equal(stats.channels[:3], expected.channels[:3])


def test_damaged_cut_and_missing_shards_are_problems_of_their_rows(df):
    first, second, third = sl.write_shards(df, "shards", fields=FIELDS, shard_size=2)
    shutil.rmtree("files")
    assert sl.check_manifest("shards").ok
    flip_last_record(first)
    report = sl.check_manifest("shards")
    assert rows_and_kinds(report) == [(1, "unreadable")]
    assert f"record 1 of {first}" in report.problems["message"][0] and report.problems["path"][0] == df["Photo"][1]
    sequence = sl.TFRecordSequence("shards", 6, "val", inputs=FIELDS[0], targets=FIELDS[1])
    sequence.update(report.clean())
    assert len(sequence[0][0]) == 5

    os.truncate(second, os.path.getsize(second) - 10)
    os.remove(third)
    report = pickle.loads(pickle.dumps(sl.check_manifest("shards")))
    assert rows_and_kinds(report) == [(1, "unreadable"), (3, "truncated"), (4, "missing"), (5, "missing")]
    assert report.clean()["Photo"].tolist() == [df["Photo"][0], df["Photo"][2]]


def test_shards_and_manifests_are_splits_of_each_other(df):
    sl.write_shards(df[:4], "train", fields=FIELDS)
    sl.write_shards(df[3:], "val", fields=FIELDS, codec="original")
    for splits in (["train", "val"], ["train", df[3:]], [df[:4], "val"]):
        assert sl.check_manifest(splits).problems[["split", "row", "kind"]].values.tolist() == [[1, 0, "leak"]]


def test_halves_bands_and_read_functions_come_as_they_were_packed(df):
    scenes = np.random.default_rng(0).random((6, 9, 8, 5), np.float32)
    fields = [
        sl.Image("Photo", part="left", name="A"),
        sl.Image("Photo", part="right", name="B"),
        sl.Image("Runs", "bands", read=lambda runs: scenes[int(runs[0])]),
    ]
    sl.write_shards(df[["Photo"]].assign(Runs=[f"{row} 3 10 4 20 5" for row in range(6)]), "shards", fields=fields)
    stats = sl.manifest_stats("shards")
    assert stats.sizes.values.tolist() == [["A", 12, 8, 6], ["B", 12, 8, 6], ["Runs", 9, 8, 6]]
    assert stats.channels["mean"].tolist()[6:] == pytest.approx(scenes.mean(axis=(0, 1, 2)), 1e-4)
    assert main(["show", "shards"]) == 0


@pytest.mark.slow
def test_the_commands_find_and_show_what_they_did_in_the_files(tmp_path, capsys):
    df = sl.build_manifest(draw_parts(tmp_path / "cad", classes=2, parts=2, angles=4, size=96))
    shutil.copy(df["Wireframe"][15], df["Wireframe"][0])
    for line in ("pack cad -o shards --shard-size 5", "show cad -o files.png --overlay"):
        assert main(line.split()) == 0
    shutil.rmtree("cad")
    assert main(["show", "shards", "-o", "shards.png", "--overlay"]) == 0
    assert Image.open("shards.png").tobytes() == Image.open("files.png").tobytes()
    assert main(["show", "shards", "--size", "32", "--field", "Wireframe"]) == 0
    capsys.readouterr()
    assert main(["check", "shards", "--json", "--html", "report.html", "--clean", "clean.pkl"]) == 1
    (problem,) = json.loads(capsys.readouterr().out)["problems"]
    assert (problem["row"], problem["kind"], problem["path"]) == (0, "mismatch", df["Wireframe"][0])
    assert (tmp_path / "report.html").read_text().count("<img") >= 3
    sequence = sl.TFRecordSequence("shards", 16)
    with pytest.warns(sl.SeqloaderWarning, match="were not found"):
        sequence.update(sl.load_manifest("clean.pkl"))
    assert len(sequence[0][0]) == 15
    assert main(["stats", "shards", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["counts"][0]["rows"] == 2


def test_a_folder_of_pairs_that_also_holds_shards_is_read_as_pairs(tmp_path, capsys):
    df = sl.build_manifest(draw_parts(tmp_path / "cad", classes=1, parts=2, angles=2, size=32))
    sl.write_shards(df[:1], "cad")
    assert main(["stats", "cad", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 4


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("check shards --field Depth", "only of 'Photo', 'Truth'"),
        ("stats shards --field Photo:grayscale", "was stored with color_mode='rgb'"),
        ("show shards --root files", "holds shards"),
        ("split shards", "only check, stats, show and inspect"),
        ("check unfinished", "no seqloader.json"),
    ],
)
def test_what_shards_cannot_do_is_refused_in_a_line(df, line, cause, capsys):
    sl.write_shards(df, "shards", fields=FIELDS)
    shutil.copytree("shards", "unfinished", ignore=shutil.ignore_patterns("*.json"))
    capsys.readouterr()  # On a slow machine, packing has shown a progress bar.
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message


@pytest.mark.slow
def test_other_processes_give_the_same_result(df):
    flip_last_record(sl.write_shards(df, "shards", fields=FIELDS, shard_size=4)[0])
    shutil.rmtree("files")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.warns(sl.SeqloaderWarning, match="Left out 1"):
        for function in (sl.check_manifest, sl.manifest_stats):
            assert function("shards", executor=pool).to_dict() == function("shards").to_dict()
