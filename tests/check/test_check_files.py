"""Bad files, sizes, duplicates and leaks, and the ways to hand over a manifest."""

import errno
import io
import json
import multiprocessing
import os
import shutil
import struct
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from painted import save
from PIL import Image

import seqloader as sl


def noise(seed, size=(16, 16)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def half_mask(size=(16, 16)):
    mask = np.zeros(size, np.uint8)
    mask[: size[0] // 2] = 1
    return mask


def photo_set(folder, rows):
    """Different photos, three views to a part. All have the same mask, which is no fault."""
    return pd.DataFrame(
        {
            "Mask": save(folder / f"mask{row}.png", half_mask()),
            "Photo": save(folder / f"photo{row}.png", noise(row)),
            "Name": f"part{row // 3}",
            "Angle": row % 3,
        }
        for row in range(rows)
    )


@pytest.fixture
def photos(tmp_path):
    """Too few to learn right pairs from, which is most of the time that a check takes."""
    return photo_set(tmp_path, 6)


@pytest.fixture
def many_photos(tmp_path):
    """More than one task takes."""
    return photo_set(tmp_path, 26)


def found(report):
    return list(report.problems.drop(columns=["path", "message"]).itertuples(index=False, name=None))


def test_a_sound_set_is_ok_and_cleaning_keeps_every_row(photos):
    report = sl.check_manifest(photos)
    assert report.ok and str(report).startswith("No problems in 6 rows.")
    assert list(report.problems.columns) == ["row", "column", "path", "kind", "message"]
    pd.testing.assert_frame_equal(report.clean(), photos)


def test_every_problem_is_reported_by_position(tmp_path):
    df = photo_set(tmp_path, 15).set_axis([7] * 15)
    paths = [Path(path) for path in df["Photo"]]
    paths[1].unlink()
    paths[3].write_text("not a picture")
    paths[5].write_bytes(paths[5].read_bytes()[:200])
    paths[7].write_bytes(b"")
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    data = paths[9].read_bytes()
    paths[9].write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    save(paths[11], noise(11, (16, 20)))
    save(paths[13], np.full((16, 16, 3), (9, 80, 200), np.uint8))
    save(paths[14], noise(0), format="BMP")
    os.remove(df["Mask"].iloc[1])

    report = sl.check_manifest(df)
    assert found(report) == [
        (1, "Mask", "missing"),
        (1, "Photo", "missing"),
        (3, "Photo", "unreadable"),
        (5, "Photo", "truncated"),
        (7, "Photo", "truncated"),
        (9, "Photo", "too_large"),
        (11, "Photo", "size"),
        (13, "Photo", "blank"),
        (14, "Photo", "duplicate"),
    ]
    assert report.problems["path"][2] == str(paths[3])
    assert "16×20" in report.problems["message"][6] and "row 0" in report.problems["message"][8]
    assert not report.ok and "9 problems in 8 of 15 rows" in str(report)
    assert len(report.clean()) == 7 and sl.check_manifest(report.clean()).ok
    assert json.loads(json.dumps(report.to_dict()))["counts"]["truncated"] == 2


def test_a_cell_without_a_path_is_a_problem(photos):
    cells = [*map(Path, photos["Photo"]), None, "", "  ", np.nan, pd.NA, 7]
    report = sl.check_manifest(pd.concat([photos, photos]).assign(Photo=cells))
    assert found(report) == [(row, "Photo", "missing") for row in range(6, 12)]
    assert report.problems["message"].str.contains("no path").all()


def test_faint_and_transparent_pictures_are_blank_only_if_nothing_shows(photos):
    white_shape = np.dstack([np.full((16, 16), 255, np.uint8), half_mask() * 255])
    save(Path(photos["Photo"][0]), white_shape)
    save(Path(photos["Photo"][1]), half_mask().astype(np.uint16) + 300)
    save(Path(photos["Photo"][2]), np.dstack([noise(2), np.zeros((16, 16), np.uint8)]))
    assert found(sl.check_manifest(photos)) == [(2, "Photo", "blank")]


def test_sizes_that_vary_by_design_get_a_note_and_only_odd_partners_are_problems(photos):
    for row in range(6):
        save(Path(photos["Photo"][row]), noise(row, (16, 16 + row)))
        save(Path(photos["Mask"][row]), half_mask((16, 16 + row + 3 * (row == 4))))
    report = sl.check_manifest(photos, columns=["Photo", "Mask"])
    assert found(report) == [(4, "Mask", "size")]
    assert any("'Photo' has 6 sizes" in note for note in report.notes)


def test_columns_that_always_differ_in_size_get_a_note(photos):
    for path in photos["Mask"]:
        save(Path(path), half_mask((8, 8)))
    report = sl.check_manifest(photos)
    assert report.ok and any("differ in size in 6 of 6" in note for note in report.notes)


def test_equal_views_of_one_part_are_no_duplicates_but_repeated_rows_are(photos, tmp_path):
    shutil.copy(photos["Photo"][0], photos["Photo"][1])
    report = sl.check_manifest(photos)
    assert report.ok and any("symmetric" in note for note in report.notes)
    assert found(sl.check_manifest(photos, group=None)) == [(1, "Photo", "duplicate")]

    copied = photos.iloc[[5]].assign(Photo=str(shutil.copy(photos["Photo"][5], tmp_path / "copy.png")))
    other_angle_same_file = photos.iloc[[3]].assign(Angle=9)
    repeated = pd.concat([photos, photos.iloc[[1]], copied, other_angle_same_file])
    report = sl.check_manifest(repeated)
    assert found(report) == [(row, "Photo", "duplicate") for row in (6, 7, 8)]
    pd.testing.assert_frame_equal(report.clean(), photos)


@pytest.mark.parametrize(("blur", "mask_format"), [(25, "bmp"), (1.5, "png")], ids=["big mask files", "fine texture"])
def test_duplicates_are_sought_among_the_photos_and_not_the_masks(tmp_path, blur, mask_format):
    def photo(seed):
        blurred = cv2.GaussianBlur(np.random.default_rng(seed).random((256, 256)), (0, 0), blur)
        return cv2.normalize(blurred, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)

    mask = save(tmp_path / f"mask.{mask_format}", np.pad(np.ones((140, 140), np.uint8), 58))
    df = pd.DataFrame({"Mask": mask, "Photo": save(tmp_path / f"{row}.jpg", photo(row % 4))} for row in range(5))
    assert found(sl.check_manifest(df)) == [(4, "Photo", "duplicate")]


def test_names_that_are_not_utf8_are_told_apart(photos):
    names = pd.Series(["caf\udce9", "caf\udce8", "caf\udce9"], dtype=object)
    df = photos[:3].assign(Name=names)
    assert found(sl.check_manifest([df[:1], df[1:]])) == [(1, 1, "Photo", "leak")]
    stats = sl.manifest_stats(df, by="Name")
    assert stats.counts["rows"].tolist() == [1, 2] and r"caf\udce9" in str(stats)


def test_a_named_index_counts_as_columns(photos):
    df = photos[:3].assign(Name=["a", "b", "a"]).set_index("Name")
    assert found(sl.check_manifest([df[:1], df[1:]])) == [(1, 1, "Photo", "leak")]
    assert sl.manifest_stats(df, by="Name").counts["rows"].tolist() == [2, 1]


def test_a_split_named_by_its_url_keeps_its_login_secret(photos, tmp_path):
    report = sl.check_manifest({"memory://a.csv?key=secret": photos[:1], "memory://me:secret@b.csv": photos[:1]})
    report.save(tmp_path / "report.html")
    shown = (tmp_path / "report.html").read_text("utf-8") + report._repr_html_() + json.dumps(report.to_dict())
    assert "b.csv" in shown and "secret" not in shown


def test_of_two_duplicates_a_sound_one_is_kept(photos):
    shutil.copy(photos["Photo"][4], photos["Photo"][0])
    os.remove(photos["Mask"][0])
    assert list(sl.check_manifest(photos).clean().index) == list(range(1, 6))


def test_a_part_or_picture_on_two_sides_is_a_leak_of_the_later_split(tmp_path):
    photos = photo_set(tmp_path, 8)
    shutil.copy(photos["Photo"][0], photos["Photo"][6])
    report = sl.check_manifest({"train": photos[:5], "val": photos[5:]})
    assert found(report) == [("val", 0, "Photo", "leak"), ("val", 1, "Photo", "leak")]
    assert "part is in row 3 of split 'train'" in report.problems["message"][0]
    assert "picture is in row 0 of split 'train'" in report.problems["message"][1]
    assert {name: len(df) for name, df in report.clean().items()} == {"train": 5, "val": 1}
    assert sl.check_manifest(report.clean()).ok


def test_splits_whose_parts_are_in_doubt_need_a_group(tmp_path):
    paths = [[tmp_path / f"camera{view}/bolt{part}.png" for part in range(4)] for view in range(2)]
    for seed, path in enumerate([*paths[0], *paths[1]]):
        save(path, noise(seed))
    splits = [pd.DataFrame({"Photo": list(map(str, some))}) for some in paths]
    with pytest.raises(sl.ManifestError, match="group="):
        sl.check_manifest(splits)
    assert sl.check_manifest(splits, group=None).ok and sl.check_manifest(pd.concat(splits)).ok
    assert sl.check_manifest(splits, group="{Part}.png").problems["kind"].tolist() == ["leak"] * 4


@pytest.mark.parametrize("container", [tuple, list])
def test_what_split_manifest_returns_has_no_leak(photos, container):
    splits = container(sl.split_manifest(photos, (0.6, 0.4)))
    report = sl.check_manifest(splits)
    assert report.ok and type(report.clean()) is container
    pd.testing.assert_frame_equal(report.clean()[1], splits[1])


def test_changing_the_manifest_afterwards_does_not_change_what_is_cleaned(photos):
    os.remove(photos["Photo"][0])
    report = sl.check_manifest(photos)
    photos.index = photos.index[::-1]
    assert list(report.clean().index) == list(range(1, 6))


def test_each_file_is_opened_once_but_for_a_look_at_its_column(many_photos, monkeypatch):
    opened, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.append(path) or real_open(path, *rest))
    sl.check_manifest(many_photos.assign(Name="one part with more views than a task takes"))
    again = Counter(opened) - Counter([*many_photos["Photo"], *many_photos["Mask"]])
    assert len(set(opened)) == 2 * len(many_photos) and again.total() <= 17


def test_a_failing_disk_is_not_blamed_on_the_files(photos, monkeypatch):
    def failing_open(path, *rest, real_open=os.open, **options):
        if path == photos["Photo"][4]:
            raise OSError(errno.EIO, "Input/output error")
        return real_open(path, *rest, **options)

    monkeypatch.setattr(os, "open", failing_open)
    with pytest.raises(sl.StorageError, match="disk or mount"):
        sl.check_manifest(photos)


def test_urls_are_read_and_written(tmp_path):
    files = pytest.importorskip("fsspec").filesystem("memory")
    folder, picture = f"memory://{tmp_path.name}", io.BytesIO()
    Image.fromarray(noise(0)).save(picture, "PNG")
    files.pipe(f"{folder}/a.png", picture.getvalue())
    gone = f"memory://me:secret@{tmp_path.name}/b.png"
    report = sl.check_manifest(pd.DataFrame({"Photo": [f"{folder}/a.png", gone]}))
    assert found(report) == [(1, "Photo", "missing")]
    report.save(f"{folder}/report.html")
    page = files.cat(f"{folder}/report.html").decode()
    assert "b.png" in page and "secret" not in page + str(report) + json.dumps(report.to_dict())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda df: sl.check_manifest("manifest.csv"), "load_manifest"),
        (lambda df: sl.check_manifest([]), "at least one"),
        (lambda df: sl.check_manifest({"a": df, "b": df[:0]}), "Split 'b'.*no rows"),
        (lambda df: sl.check_manifest((df, df.drop(columns="Mask"))), "Split 1.*no column 'Mask'"),
        (lambda df: sl.check_manifest(df[["Name"]]), "columns="),
        (lambda df: sl.check_manifest(df, columns="Foto"), "'Foto'.*'Photo'"),
        (lambda df: sl.check_manifest(df, group="Part"), "no column 'Part'"),
        (lambda df: sl.check_manifest(df.assign(Name=[[1]] * 6)), "Cannot group"),
        (lambda df: sl.check_manifest(df, executor=4), "executor"),
    ],
)
def test_bad_arguments_are_explained(photos, call, message):
    with pytest.raises(sl.SeqloaderError, match=message):
        call(photos)


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@contextmanager
def dask_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client.get_executor()


@pytest.mark.parametrize("pool", [process_pool, dask_cluster])
@pytest.mark.slow
def test_any_executor_gives_the_same_result(many_photos, pool):
    os.remove(many_photos["Photo"][25])
    with pool() as executor:
        assert sl.check_manifest(many_photos, executor=executor).to_dict() == sl.check_manifest(many_photos).to_dict()
        stats = sl.manifest_stats(many_photos[:25], executor=executor)
    assert stats.to_dict() == sl.manifest_stats(many_photos[:25]).to_dict()
