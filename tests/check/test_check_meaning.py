"""The check and the statistics take a column to mean what a sequence does, and report what it would refuse."""

import ast
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqloader as sl

FIELDS = [sl.Image("Photo"), sl.Mask("Truth")]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def square(row, level=255):
    mask = np.zeros((32, 48), np.uint8)
    mask[8:24, 8 + row % 8 : 32] = level
    return mask


def pairs(masks, suffix="png"):
    rows = []
    for row, mask in enumerate(masks):
        rows.append((f"photo{row}.png", f"truth{row}.{suffix}"))
        Image.fromarray(np.random.default_rng(row).integers(0, 256, (32, 48, 3), np.uint8)).save(rows[-1][0])
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(rows[-1][1])
    return pd.DataFrame(rows, columns=["Photo", "Truth"])


def id_counts(stats):
    return dict(zip(stats.ids["id"], stats.ids["pixels"], strict=True))


def counts_in(ids):
    return dict(zip(*np.unique(ids, return_counts=True), strict=True))


def found(report):
    return report.problems[["row", "column", "kind"]].values.tolist()


@pytest.mark.parametrize(("blur", "suffix"), [(1, "png"), (3, "png"), (1, "jpg")], ids=["plain", "smoothed", "JPEG"])
def test_black_and_white_masks_count_as_0_and_1(blur, suffix):
    df = pairs([cv2.blur(square(row), (blur, blur)) for row in range(4)], suffix)
    expected = counts_in(sl.DataSequence(df, 4, "val", inputs=FIELDS[0], targets=FIELDS[1])[0][1])
    assert list(expected) == [0, 1]
    sl.write_shards(df, "packed", fields=FIELDS)
    sl.write_shards(df, "original", fields=FIELDS, codec="original")
    for data, columns in ((df, None), (df, FIELDS), ("packed", None), ("original", FIELDS)):
        assert id_counts(sl.manifest_stats(data, columns=columns)) == expected
        assert sl.check_manifest(data, columns=columns).ok


def test_arrays_of_levels_are_measured_like_uint8_even_if_one_is_nearly_black():
    levels = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3))
    levels[2] %= 2
    stats = sl.manifest_stats(pd.DataFrame({"Photo": list(levels.astype(np.float32))}))
    assert stats.channels["mean"].tolist() == pytest.approx(levels.mean(axis=(0, 1, 2)) / 255) and not stats.notes


def gray_levels(row):
    return square(row, 128) + np.uint8(127) * np.roll(square(row) > 0, 4, axis=0) * (square(row) > 0)


def painted(row):
    mask = Image.fromarray(square(row, 1 + row % 2))
    mask.putpalette([0, 0, 0, *([255, 0, 0, 0, 0, 255], [0, 0, 255, 255, 0, 0])[row % 2]])
    return mask


def transparent(row):
    return np.dstack([square(row), np.roll(square(row), 4, axis=0)])


@pytest.mark.parametrize(
    ("mask", "field", "remedy"),
    [
        (gray_levels, sl.Mask("Truth"), "ids={0: 0, 128: 1, 255: 2}"),
        (painted, sl.Mask("Truth"), "(red, green, blue)"),
        (transparent, sl.Mask("Truth"), "Flatten it"),
        (square, sl.Mask("Truth", ignore_id=255), "ids={0: 0, 255: 1}"),
        (lambda row: square(row, 1), sl.Mask("Truth", threshold=127), "threshold=0.5"),
        (lambda row: square(row, 1), sl.Image("Truth"), "Mask('Truth')"),
        (lambda row: square(row, 2), sl.Mask("Truth", one_hot=2), "Raise one_hot"),
        (lambda row: square(row)[:, : 32 + row], sl.Mask("Truth"), "own size="),
    ],
)
def test_a_column_that_a_sequence_refuses_is_reported_with_the_same_remedy_and_kept(mask, field, remedy):
    df = pairs(map(mask, range(4)))
    with pytest.raises(sl.SeqloaderError, match=re.escape(remedy)):
        sl.DataSequence(df, 4, "val", inputs=FIELDS[0], targets=field, size=16)[0]
    report = sl.check_manifest(df, columns=[FIELDS[0], field])
    assert found(report) == [[0, "Truth", "ambiguous"]] and remedy in report.problems["message"][0]
    assert len(report.clean()) == 4 and "cannot mend" in str(report)
    report.save("report.html")
    assert sl.check_manifest(df).ok


def test_the_remedy_for_gray_levels_works_in_the_check_and_the_statistics():
    df = pairs(map(gray_levels, range(4)))
    stats = sl.manifest_stats(df, columns=FIELDS)
    assert stats.ids.empty and stats.notes == sl.manifest_stats(df).notes
    fields = [FIELDS[0], sl.Mask("Truth", ids=ast.literal_eval(re.search(r"\{.*\}", stats.notes[0])[0]))]
    assert sl.check_manifest(df, columns=fields).ok
    assert list(id_counts(sl.manifest_stats(df, columns=fields))) == [0, 1, 2]


@pytest.mark.slow
def test_a_lone_row_that_contradicts_its_column_is_dropped_and_the_rest_loads():
    df = pairs([square(row, 7 if row == 39 else 255) for row in range(40)])
    report = sl.check_manifest(df, columns=FIELDS)
    assert found(report) == [[39, "Truth", "refused"]] and "Mask(ids=" in report.problems["message"][0]
    assert sl.DataSequence(report.clean(), 40, "val", inputs=FIELDS[0], targets=FIELDS[1])[0][1].max() == 1


def test_each_split_has_its_own_coding():
    df = pairs([square(row, 255 if row < 3 else 1) for row in range(6)])
    assert sl.check_manifest([df[:3], df[3:]], columns=FIELDS, group=None).ok


def test_the_remedies_for_other_proportions_work():
    df = pairs(map(square, range(4)))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(df["Photo"][1]).save(df["Photo"][1], exif=exif)
    assert found(sl.check_manifest(df, columns=FIELDS)) == [[1, "Photo", "size"]]
    assert sl.check_manifest(df, columns=[sl.Image("Photo", exif=False), FIELDS[1]]).ok
    assert sl.check_manifest(df, columns=[FIELDS[0], sl.Mask("Truth", size=8)]).ok


def test_the_masks_of_older_shards_count_as_a_sequence_gives_them():
    shards = shutil.copytree(Path(__file__).parents[1] / "fixtures/stored_1_1_0/masks", "masks")
    masks = sl.TFRecordSequence(shards, 2, "val", inputs=sl.Mask("TwoLevels"), targets=None)[0]
    stats = sl.manifest_stats(shards)
    assert id_counts(stats) == counts_in(masks) and list(stats.ids["id"]) == [0, 1]
    assert "'ThreeLevels'" in stats.notes[0] and "ids=" in stats.notes[0]
    report = sl.check_manifest(shards)
    assert found(report) == [[0, "ThreeLevels", "ambiguous"]] and len(report.clean()) == 2
    mapped = sl.Mask("ThreeLevels", ids=ast.literal_eval(re.search(r"\{.*\}", stats.notes[0])[0]))
    assert sl.check_manifest(shards, columns=mapped).ok
